"""A requirement that its lock lacks would silently get the newest version."""

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

FOLDER = ROOT / "requirements"
SHARED = ["demo", "test", "jax", "ydf", "dev", "install", "bench"]
SOURCES = {
    "installers": ["installers"],
    "stock": ["stock"],
    "transform": ["transform"],
    "oldest": ["oldest", "test", "install"],
    **{f"python3.{minor}": SHARED for minor in range(10, 15)},
}


def read(name):
    lines = [x.partition("#")[0] for x in (FOLDER / f"{name}.txt").read_text().splitlines()]
    return [Requirement(line) for line in lines if line.strip()]


def test_every_file_has_a_lock():
    assert {file.stem for file in FOLDER.glob("*.txt")} == set().union(*SOURCES.values())
    assert {file.stem for file in FOLDER.glob("locks/*")} == set(SOURCES)


@pytest.mark.parametrize("lock", SOURCES)
def test_lock_meets_the_requirements(lock):
    versions = {}
    for pin in read(f"locks/{lock}"):
        [exact] = pin.specifier
        assert exact.operator == "=="
        versions[pin.name] = exact.version
    for source in SOURCES[lock]:
        for requirement in read(source):
            python = {"python_version": lock.removeprefix("python")}
            if requirement.marker and not requirement.marker.evaluate(python):
                continue
            version = versions.get(canonicalize_name(requirement.name))
            assert version and version in requirement.specifier, "Run `make lock UPGRADE=`"
