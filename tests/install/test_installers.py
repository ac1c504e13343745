"""pip and uv build for the TensorFlow that Python imports, wherever it is, and add no other.

The installers are real. TensorFlow is a stand-in, and so is all but setuptools in their index.
"""

import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support.environments import Environment, manual_commands
from support.stand_ins import (
    LOAD_LIBRARY,
    distribution,
    small_checkout,
    tensorflow,
    write,
    write_wheel,
)

pytestmark = pytest.mark.install

PIP = "python -m pip install --no-compile"
VENV_ISOLATION = f"{PIP} --use-feature venv-isolation"
UV = "uv pip install"
SELF_BUILT = tensorflow("2.20.0-dev0+selfbuilt", in_metadata="2.20.0.dev0+selfbuilt")


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    """A folder of wheels. Its `pip` is the current pip, unpacked."""
    folder = tmp_path_factory.mktemp("index")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "pip", "setuptools"]
    subprocess.run(download, cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("pip-*.whl"))) as wheel:
        wheel.extractall(folder / "pip")
    for name in ("tensorflow", "tensorflow_cpu"):
        write_wheel(folder, tensorflow("2.19.1", name))
        write_wheel(folder, tensorflow("2.22.0", name))
    for name in ("keras", "nanoarrow", "narwhals"):
        write_wheel(folder, distribution(name, "99"))
    write_wheel(folder, distribution("numpy", "2.5.5"))
    write_wheel(folder, distribution("numpy", "2.6.0", {"too_new.py": ""}))
    return folder


@pytest.fixture
def checkout(tmp_path):
    return small_checkout(tmp_path / "a checkout")


@pytest.fixture
def system(tmp_path):
    """This Python over again, so that the tests can add to its system-wide packages."""
    library, folder = Path(sysconfig.get_path("stdlib")), tmp_path / "system"
    copy = folder / "lib" / library.name
    copy.mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name != "site-packages":
            (copy / entry.name).symlink_to(entry)
    (folder / "bin").mkdir()
    shutil.copy(sys.executable, folder / "bin" / "python")
    return Environment(folder)


@pytest.fixture
def environment(tmp_path, index, system):
    folder = tmp_path / "an environment"
    options = ["--without-pip", "--system-site-packages"]
    environment = Environment.create(folder, *options, python=system.python)
    script = f'#!/bin/sh\nexec {shlex.quote(str(environment.python))} -m pip "$@"\n'
    write(folder, {"bin/pip": script}).joinpath("bin/pip").chmod(0o755)
    write(environment.packages, {"pip.pth": str(index / "pip")})
    write(tmp_path, {"uv.toml": f"no-index = true\nfind-links = ['{index}']\n"})
    environment.variables |= {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(index),
        "PIP_NO_CACHE_DIR": "1",
        "UV_CONFIG_FILE": str(tmp_path / "uv.toml"),
        "UV_CACHE_DIR": str(tmp_path / "cache"),
        "UV_NO_WRAP": "1",
        "PYTHONUSERBASE": str(tmp_path / "user"),
    }
    return environment


@pytest.fixture
def put(environment, system, tmp_path):
    """Gives a function that puts an installed TensorFlow, with Keras and NumPy, in a place."""

    def ask(python, expression):
        return Path(environment.run(python, "-c", f"import site; print({expression})").strip())

    def put(place, files, keras="keras"):
        folder = tmp_path / "a module"
        if place == "environment":
            folder = environment.packages
        elif place == "PYTHONPATH":
            environment.variables["PYTHONPATH"] = str(folder)
        elif place == "pth":
            write(environment.packages, {"module.pth": str(folder)})
        elif place == "user":
            folder = ask(environment.python, "site.getusersitepackages()")
        elif place == "system":
            folder = ask(system.python, "site.getsitepackages()[0]")
        write(folder, files | distribution(keras, "3.99") | distribution("numpy", "1.26"))

    return put


def loaded(environment):
    return environment.run(environment.python, "-c", LOAD_LIBRARY).splitlines()[-1]


def check_install(environment, commands, checkout, version):
    """The commands must build for `version`, and leave TensorFlow and what it brought alone."""
    theirs = r"tensorflow.*|tf.nightly|keras.*|numpy"
    before = environment.installed(theirs)
    environment.shell(commands, cwd=checkout)
    assert environment.installed(theirs) == before
    assert loaded(environment) == version


@pytest.mark.parametrize(
    ("installer", "place"),
    [
        *[(PIP, place) for place in ("PYTHONPATH", "user", "system")],
        *[(VENV_ISOLATION, place) for place in ("environment", "PYTHONPATH")],
        *[(UV, place) for place in ("environment", "PYTHONPATH", "pth", "user", "system")],
    ],
    ids={PIP: "pip", VENV_ISOLATION: "venv-isolation", UV: "uv"}.get,
)
def test_self_built_tensorflow_is_found(environment, put, checkout, installer, place):
    put(place, SELF_BUILT)
    check_install(environment, f"{installer} .", checkout, "2.20.0-dev0+selfbuilt")


def test_pythonpath_comes_before_the_environment(environment, put, checkout):
    put("environment", tensorflow("2.22.0", "tensorflow_cpu"))
    put("PYTHONPATH", tensorflow("2.19.1"))
    check_install(environment, f"{PIP} .", checkout, "2.19.1")


def test_tensorflow_without_metadata(environment, put, checkout):
    put("PYTHONPATH", tensorflow("2.18.0", name=None))
    check_install(environment, f"{PIP} .", checkout, "2.18.0")


def test_numpy_1_gets_a_keras_that_works_with_it(environment, put, checkout, index):
    write_wheel(index, distribution("keras", "3.15.1"))
    put("environment", tensorflow("2.17.1"))
    environment.shell(f"{PIP} .", cwd=checkout)
    assert [version for _, version, _ in environment.installed("keras")] == ["3.15.1"]


def test_nightly_keeps_its_keras(environment, put, checkout):
    nightly = tensorflow("2.21.0-dev1", "tf_nightly", "2.21.0.dev1", keras="keras-nightly")
    put("environment", nightly, keras="keras_nightly")
    check_install(environment, f"{UV} .", checkout, "2.21.0-dev1")


@pytest.mark.parametrize(
    "command",
    [
        "uv pip install --python {} .",
        "uv pip install -p{} .",
        "{other} -m pip --python {} install .",
    ],
)
def test_environment_that_is_named_and_not_active(environment, put, checkout, command):
    put("environment", tensorflow("2.19.1"))
    del environment.variables["VIRTUAL_ENV"]
    command = command.format(shlex.quote(str(environment.python)), other=sys.executable)
    path = shlex.quote(environment.variables["PATH"].split(":", 1)[1])
    check_install(environment, f"PATH={path} {command}", checkout, "2.19.1")


def test_uv_project(environment, checkout, tmp_path):
    project = Environment(tmp_path / "project" / ".venv")
    project.variables = environment.variables | {"VIRTUAL_ENV": ""}
    environment.run("uv", "init", "--bare", "--python", sys.executable, project.folder.parent)
    add = manual_commands("In a uv project").replace("/path/to/tf-custom-ops", f"'{checkout}'")
    project.shell(add.replace("2.22.*", "2.19.*"), cwd=project.folder.parent)
    assert [version for _, version, _ in project.tensorflows()] == ["2.19.1"]
    assert loaded(project) == "2.19.1"


def test_git_url(environment, put, checkout):
    put("environment", tensorflow("2.19.1"))
    git = "git -c user.name=test -c user.email=test@example.com"
    environment.shell(f"git init; git add .; {git} commit --no-gpg-sign -m All", cwd=checkout)
    command = manual_commands("From a git URL")
    command = command.replace("file:///path/to/tf-custom-ops", checkout.as_uri())
    check_install(environment, command, checkout, "2.19.1")


@pytest.mark.parametrize("installer", [PIP, UV], ids=["pip", "uv"])
def test_empty_environment_and_then_another_tensorflow(environment, checkout, installer):
    (environment.packages / "tensorflow" / "left by an uninstall").mkdir(parents=True)
    environment.shell(f"{installer} .", cwd=checkout)
    [(name, version, _)] = environment.tensorflows()
    assert loaded(environment) == version == "2.22.0"

    environment.shell(f"{installer} {name}==2.19.1")
    output = environment.run(environment.python, "-c", LOAD_LIBRARY, fails=True)
    *_, message, command = output.splitlines()
    assert "built for TensorFlow 2.22.0, but this is TensorFlow 2.19.1" in message
    if installer == UV:  # As the message says.
        command = UV + command.partition("pip install")[2]
    check_install(environment, command, checkout, "2.19.1")


def test_unknown_installer_is_told_what_to_set(environment, put, checkout, tmp_path):
    put("environment", tensorflow("2.19.1"))
    write(tmp_path, {"other.py": "import runpy; runpy.run_module('pip', run_name='__main__')"})
    command = f"python '{tmp_path}/other.py' install ."
    assert "TFCO_PYTHON=" in environment.shell(command, cwd=checkout, fails=True)
    check_install(environment, f"TFCO_PYTHON='{environment.python}' {command}", checkout, "2.19.1")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (tensorflow("2.15.1", "tensorflow_cpu"), "but tensorflow-cpu==2.15.1 is installed"),
        (tensorflow("2.19.1") | tensorflow("2.22.0", "tensorflow_cpu"), "overwritten each other"),
    ],
    ids=["unsupported", "two"],
)
def test_unusable_tensorflow_stops_the_install(environment, put, checkout, files, words):
    put("environment", files)
    output = environment.shell(f"{UV} .", cwd=checkout, fails=True)
    assert words in output
    assert "Traceback" not in output


def test_missing_compiler_stops_pip_before_it_fetches_tensorflow(environment, checkout):
    output = environment.shell(f"CXX=no-such-c++ {PIP} --verbose .", cwd=checkout, fails=True)
    assert "'no-such-c++' was not found" in output
    assert "Traceback" not in output
    assert "tensorflow_cpu" not in output
