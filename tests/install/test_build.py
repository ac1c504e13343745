"""tools/build_library.py and cc/build.mk, on stand-ins that compile in a moment."""

import os
import subprocess
import sys

import pytest
from support import ROOT
from support.stand_ins import LOAD_LIBRARY, small_checkout, tensorflow, write


@pytest.fixture
def checkout(tmp_path):
    return small_checkout(tmp_path / "a checkout")


def python(*arguments, **variables):
    variables = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def build(checkout, **variables):
    """Returns the lines that a successful build prints."""
    result = python(checkout / "tools" / "build_library.py", **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def build_error(checkout, **variables):
    result = python(checkout / "tools" / "build_library.py", **variables)
    assert (result.returncode, result.stdout) == (1, "")
    return result.stderr


def load(checkout, packages):
    result = python("-c", LOAD_LIBRARY, PYTHONPATH=f"{packages}:{checkout}")
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("version", "in_metadata"),
    [
        ("2.20.0-dev0+selfbuilt", "2.20.0.dev0+selfbuilt"),
        ("2.21.0-dev20250801", "2.21.0.dev20250801"),
        ("2.19.0-rc0", "2.19.0rc0"),
        ("2.17.0", "2.17.0+nv24.11"),
        ("2.18.0", "2.18.1.post1"),
    ],
)
def test_the_import_finds_the_library_of_any_version(checkout, tmp_path, version, in_metadata):
    packages = write(tmp_path / "packages", tensorflow(version, in_metadata=in_metadata))
    build(checkout, PYTHONPATH=packages)
    assert load(checkout, packages) == version


def test_progress_counts_the_files_that_are_stale(checkout, tmp_path):
    packages = write(tmp_path / "packages", tensorflow("2.19.1"))
    assert build(checkout, PYTHONPATH=packages)[1:3] == [
        "  compile 1 of 2: cc/precompiled.h",
        "  compile 2 of 2: cc/ops/version.cc",
    ]
    assert build(checkout, PYTHONPATH=packages) == []
    (checkout / "cc/ops/version.cc").touch()
    assert build(checkout, PYTHONPATH=packages)[1] == "  compile 1 of 1: cc/ops/version.cc"


def test_an_upgrade_of_tensorflow_is_noticed(checkout, tmp_path):
    for version in ("2.19.0", "2.19.1"):
        packages = write(tmp_path / "packages", tensorflow(version))
        build(checkout, PYTHONPATH=packages, PYTHONDONTWRITEBYTECODE=1)
    assert load(checkout, packages) == "2.19.1"


def test_abseil_outside_the_package_as_on_conda_forge(checkout, tmp_path):
    files = tensorflow("2.19.1")
    del files["tensorflow/include/absl/version.h"]
    prefix = tmp_path / "a prefix"
    packages = write(prefix / "lib" / "python3.12" / "site-packages", files)
    header = "const char* InAbseil();\n#define VERSION InAbseil()\n"
    write(prefix, {"include/absl/version.h": header, "lib/libprotobuf.so": "/* Empty. */"})
    abseil = prefix / "lib" / "libabsl_base.so"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", abseil]
    subprocess.run(command, input=b'const char* InAbseil() { return "linked"; }', check=True)

    build(checkout, PYTHONPATH=packages)
    assert load(checkout, packages) == "linked"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (tensorflow("2.15.1"), "supports TensorFlow 2.16 to 2.22, but 2.15.1 is installed"),
        (tensorflow("2.2.0"), "but 2.2.0 is installed"),
        (tensorflow("2.23.0-dev1"), "but 2.23.0-dev1 is installed"),
        (tensorflow("2.19.1", abi=0), "compiled with -D_GLIBCXX_USE_CXX11_ABI=0"),
        (
            {"tensorflow/__init__.py": ""},
            "libtensorflow_framework.so.2, which this TensorFlow lacks",
        ),
    ],
    ids=["old", "older", "new", "abi", "monolithic"],
)
def test_unusable_tensorflow_gets_one_line(checkout, tmp_path, files, words):
    [line] = build_error(checkout, PYTHONPATH=write(tmp_path, files)).splitlines()
    assert words in line


def test_tensorflow_that_fails_to_import(checkout, tmp_path):
    write(tmp_path, tensorflow("2.19.1") | {"tensorflow/__init__.py": "raise OSError('no AVX')"})
    *_, cause, message = build_error(checkout, PYTHONPATH=tmp_path).splitlines()
    assert cause == "OSError: no AVX"
    assert message.endswith("fails to import tensorflow")


def test_missing_compiler(checkout, tmp_path):
    assert "'g++' was not found" in build_error(checkout, PATH=tmp_path, CXX="")
    assert "'no-such-c++' was not found" in build_error(checkout, CXX="no-such-c++ -O2")
    assert "'make' was not found" in build_error(checkout, PATH=tmp_path, CXX=sys.executable)


def test_make_follows_flags_headers_and_deleted_sources(tmp_path):
    files = {
        "cc/core/value.h": "#define VALUE 1\n",
        "cc/core/extra.cc": '#include <cstdio>\nint extra = std::printf("extra ");\n',
        "tests/cc/main.cc": '#include <cstdio>\n#include "cc/core/value.h"\n'
        'int main() { std::printf("%d", VALUE + OFFSET); }\n',
        **{name: (ROOT / name).read_text() for name in ("cc/build.mk", "cc/flags.bzl")},
    }
    write(tmp_path, files)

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
