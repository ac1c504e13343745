"""How the library is built and loaded. test_install.py goes through the installers."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from support import ROOT, run_python
from support.library_checks import check_library_alone

import tf_custom_ops as tfco

PACKAGE = Path(tfco.__file__).parent
REINSTALL = ["--force-reinstall", "--no-deps", "--no-cache-dir"]


def test_flags_are_those_of_tensorflow():
    ours = runpy.run_path(ROOT / "cc" / "flags.bzl")
    theirs = {flag.replace("--std", "-std") for flag in tf.sysconfig.get_compile_flags()}
    theirs.remove(f"-I{tf.sysconfig.get_include()}")
    [standard] = [flag for flag in ours["COPTS"].split() if flag.startswith("-std")]
    assert {standard, *ours["TENSORFLOW_COPTS"].split()} == theirs | {"-DNDEBUG"}
    assert tf.sysconfig.get_link_flags()[1:] == ["-l:libtensorflow_framework.so.2"]


def test_library_works_without_the_package():
    check_library_alone(tfco.library_path())


def test_thread_counts_can_be_set_after_import():
    code = """
        import tensorflow as tf
        import tf_custom_ops

        tf.config.threading.set_intra_op_parallelism_threads(3)
        tf.config.threading.set_inter_op_parallelism_threads(3)
        print(tf.config.threading.get_intra_op_parallelism_threads())
    """
    assert run_python(code) == "3\n"


def import_error(folder, built_for="2.15.1"):
    """Returns the message and the command of a package in `folder` that has the wrong library."""
    package = folder / "tf_custom_ops"
    package.mkdir()
    shutil.copy(PACKAGE / "_library.py", package)
    if built_for:
        (package / f"libtfco-tf{built_for}.so").write_text("Loading this would raise another error")
    with pytest.raises(ImportError) as caught:
        runpy.run_path(package / "_library.py")
    message, command = str(caught.value).splitlines()
    return message, shlex.split(command)


def add_distribution(folder, name, version, **files):
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir()
    files["METADATA"] = f"Name: {name}\nVersion: {version}\n"
    for file, text in files.items():
        (info / file).write_text(text)


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        ({"url": ROOT.as_uri(), "dir_info": {}}, ROOT.as_uri()),
        (
            {"url": "https://example.com/ops.git", "vcs_info": {"vcs": "git", "commit_id": "c0de"}},
            "git+https://example.com/ops.git@c0de",
        ),
        ({"url": "https://example.com/tf_custom_ops-0.1.0-cp311-cp311-linux_x86_64.whl"}, "."),
        ({"url": (ROOT / "deleted since").as_uri(), "dir_info": {}}, "."),
        ({}, "."),
    ],
    ids=["folder", "git", "wheel", "deleted", "unknown"],
)
def test_mismatch_names_both_versions_and_the_source(tmp_path, origin, source):
    add_distribution(tmp_path, "tf_custom_ops", "0.1.0", **{"direct_url.json": json.dumps(origin)})
    message, command = import_error(tmp_path)
    assert f"built for TensorFlow 2.15.1, but this is TensorFlow {tf.__version__}" in message
    assert command == [sys.executable, "-m", "pip", "install", *REINSTALL, source]
    assert ("in a clone" in message) == (source == ".")


def test_checkout_that_was_never_built(tmp_path):
    (tmp_path / "tools").mkdir()
    script = shutil.copy(ROOT / "tools" / "build_library.py", tmp_path / "tools")
    message, command = import_error(tmp_path, built_for=None)
    assert "is not compiled" in message
    assert command == [sys.executable, script]


def build_error(**variables):
    command = [sys.executable, ROOT / "tools" / "build_library.py"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    return line


def test_missing_compiler_gets_one_line(tmp_path):
    assert "'g++' was not found" in build_error(PATH=str(tmp_path), CXX="")
    assert "'no-such-c++' was not found" in build_error(CXX="no-such-c++ -O2")
    assert "'make' was not found" in build_error(PATH=str(tmp_path), CXX=sys.executable)


@pytest.mark.parametrize(
    ("installed", "words"),
    [
        ({"tensorflow_cpu": "2.15.1"}, "2.16 to 2.22, but tensorflow-cpu==2.15.1 is installed"),
        ({"tf_nightly": "2.23.0.dev1"}, "2.16 to 2.22, but tf-nightly==2.23.0.dev1 is installed"),
        ({"tensorflow": "2.19.0", "tensorflow_cpu": "2.22.0"}, "have overwritten each other"),
    ],
)
def test_unusable_tensorflow_gets_one_line(tmp_path, installed, words):
    for name, version in installed.items():
        add_distribution(tmp_path, name, version, RECORD="tensorflow/__init__.py,,\n")
    assert words in build_error(PYTHONPATH=str(tmp_path))


def test_make_follows_flags_headers_and_deleted_sources(tmp_path):
    files = {
        "cc/core/value.h": "#define VALUE 1\n",
        "cc/core/extra.cc": '#include <cstdio>\nint extra = std::printf("extra ");\n',
        "tests/cc/main.cc": '#include <cstdio>\n#include "cc/core/value.h"\n'
        'int main() { std::printf("%d", VALUE + OFFSET); }\n',
        **{name: (ROOT / name).read_text() for name in ("cc/build.mk", "cc/flags.bzl")},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def build(offset):
        """Returns how many files were compiled, and what the program prints."""
        make = ["make", "-f", "cc/build.mk", "OUT=out", f"CXXFLAGS=-DOFFSET={offset}"]
        log = subprocess.check_output([*make, "out/core_tests"], cwd=tmp_path, text=True)
        return log.count("  compile "), subprocess.check_output(tmp_path / "out" / "core_tests")

    assert build(10) == (2, b"extra 11")
    assert build(10) == (0, b"extra 11")
    assert build(20) == (2, b"extra 21")
    (tmp_path / "cc/core/value.h").write_text("#define VALUE 2\n")
    assert build(20) == (1, b"extra 22")
    (tmp_path / "cc/core/extra.cc").unlink()
    assert build(20) == (0, b"22")
