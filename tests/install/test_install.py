"""The manual's commands, as it prints them, on the real sources and a real TensorFlow.

Each runs in a new environment and in a copy of the checkout with a space in its name. To save
time, the copy starts with this checkout's objects, and pip's environments borrow the TensorFlow
that runs the tests. The tests named `from_scratch` take minutes.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import zipfile

import pytest
import tensorflow as tf
from support import ROOT
from support.environments import Environment, manual_commands

import tf_custom_ops as tfco

pytestmark = pytest.mark.install


@pytest.fixture
def scratch(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # pytest would keep these gigabytes.


@pytest.fixture
def environment(scratch):
    """An environment with TensorFlow, and with the pip that came with this Python."""
    environment = Environment.create(scratch / "an environment")
    (environment.packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return environment


@pytest.fixture
def checkout(scratch):
    folder = scratch / "a checkout"
    names = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=ROOT)
    for name in os.fsdecode(names).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    for built in [*ROOT.glob(f"build/tensorflow-{tf.__version__}-*"), ROOT / "build" / "versions"]:
        shutil.copytree(built, folder / "build" / built.name)
    return folder


def check_works(environment):
    """There is one TensorFlow, and the manual's check passes."""
    assert len(environment.tensorflows()) == 1
    [(_, version, _)] = environment.installed("tf.custom.ops")
    output = environment.shell(manual_commands("Check that it works"))
    assert output.splitlines()[-1] == f"{version} [0 1 2]"
    assert version == tfco.__version__


def required_tensorflow(metadata):
    [requirement] = re.findall(r"^Requires-Dist: (tensorflow[^;\n]*)$", metadata, re.M)
    return requirement


def test_pip(environment, checkout):
    before = environment.tensorflows()
    environment.shell(manual_commands("With pip"), cwd=checkout)
    assert environment.tensorflows() == before
    check_works(environment)


def test_uv_on_the_newest_python(scratch, checkout):
    subprocess.run([ROOT / "tools" / "create_env", scratch / "python", "3.13"], check=True)
    user = Environment((scratch / "python" / "bin" / "python").resolve().parents[1])
    user.variables |= {"UV_PYTHON": "3.13", "VIRTUAL_ENV": ""}
    user.variables["UV_CONSTRAINT"] = (ROOT / "requirements/locks/python3.13.txt").as_uri()
    user.shell(manual_commands("With uv"), cwd=checkout)

    environment = Environment(checkout / ".venv")
    assert environment.packages.parent.name == "python3.13"
    check_works(environment)


def test_editable(environment, checkout):
    environment.shell(manual_commands("To work on the package"), cwd=checkout)
    code = "import tf_custom_ops; print(tf_custom_ops.library_path())"
    assert str(checkout) in environment.run(environment.python, "-c", code)


def test_wheel_and_sdist(environment, checkout):
    # What builds for another TensorFlow, or of an older commit, leave behind.
    platform = f"{sysconfig.get_platform()}-{sys.implementation.cache_tag}"
    for package in (checkout, checkout / "build" / f"lib.{platform}"):
        (package / "tf_custom_ops").mkdir(parents=True, exist_ok=True)
        (package / "tf_custom_ops" / "libtfco-tf2.15.1.so").touch()
    environment.shell(manual_commands("Build once, install on many machines"), cwd=checkout)

    [wheel] = checkout.glob("dist/*-linux_*.whl")
    [(name, version, _)] = environment.tensorflows()
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(f"tf_custom_ops-{tfco.__version__}.dist-info/METADATA").decode()
        files = [file for file in archive.namelist() if ".dist-info/" not in file]
    assert required_tensorflow(metadata) == f"{name.replace('_', '-')}=={version}"
    data = sorted(file.removeprefix("tf_custom_ops/") for file in files if not file.endswith(".py"))
    assert data == [
        "boosted_trees.binpb",
        "boosted_trees.proto",
        f"libtfco-tf{tf.__version__}.so",
        "py.typed",
    ]
    assert all(file.startswith("tf_custom_ops/") for file in files)

    [sdist] = checkout.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".o"))]
        metadata = archive.extractfile(f"tf_custom_ops-{tfco.__version__}/PKG-INFO").read().decode()
    assert ">=2.16" in required_tensorflow(metadata)
    assert "dynamic: requires-dist" in metadata.lower()  # Or uv would take it as final.

    wheel = shutil.move(wheel, environment.folder)
    shutil.rmtree(checkout)
    environment.shell(f"CXX=no-such-c++ pip install '{wheel}'")
    check_works(environment)


def test_conda_from_scratch(checkout):
    environment = Environment(checkout / "env")
    del environment.variables["VIRTUAL_ENV"]
    environment.shell(manual_commands("With conda"), cwd=checkout)
    [installer] = environment.packages.glob("tensorflow-*/INSTALLER")
    assert installer.read_text().strip() == "conda"
    check_works(environment)


def test_empty_environment_from_scratch(scratch, checkout):
    shutil.rmtree(checkout / "build")
    environment = Environment.create(scratch / "an environment")
    environment.shell(manual_commands("With pip"), cwd=checkout)
    check_works(environment)


def test_first_demo_from_scratch(scratch, checkout):
    shutil.rmtree(checkout / "build")
    user = Environment(scratch)
    user.variables["TF_ENABLE_ONEDNN_OPTS"] = "1"  # As on processors with AVX-512.
    before, demo = user.shell("make demo", cwd=checkout).split(
        "Running examples/flight_delays.py\n"
    )
    assert "Downloading and installing" in before
    assert re.search(r"compile (\d+) of \1:", before)
    assert "absl::InitializeLog" not in before
    assert demo.startswith("336,776 flights")
    assert len([line for line in demo.splitlines() if not line.startswith("make")]) == 11
