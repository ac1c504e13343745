"""A TensorFlow of a few lines and a checkout with one source, for tests of building and installing.

The real build scripts and compiler run on them. The library holds one string, the version in the
headers that it was compiled with, so a test can tell which TensorFlow a build found.
"""

import shutil
import zipfile

from support import ROOT

# Prints that string, from the library that the package's own loader picks.
LOAD_LIBRARY = """
import importlib.util, runpy, sys
sys.path.remove("")
[package] = importlib.util.find_spec("tf_custom_ops").submodule_search_locations
runpy.run_path(package + "/_base/_library.py")
"""

_SOURCE = """
#include <cstdio>
#include "absl/version.h"
int printed = std::puts(VERSION);
"""

_PACKAGE = """
import ctypes, importlib.util, sys, types
assert not importlib.util.find_spec("too_new"), "This NumPy breaks TensorFlow."
print("What an import prints must not confuse the build.", file=sys.stderr)
__version__ = "{version}"
sysconfig = types.SimpleNamespace(get_compile_flags=lambda: ["-D_GLIBCXX_USE_CXX11_ABI={abi}"])
load_op_library = ctypes.CDLL
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def distribution(name, version, files=None, requires=()):
    """Returns `files` with the metadata of an installed distribution that holds them."""
    info = f"{name}-{version}.dist-info"
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        **(files or {}),
        f"{info}/METADATA": "\n".join(fields + [f"Requires-Dist: {line}" for line in requires]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    return files | {f"{info}/RECORD": "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])}


def tensorflow(version, name="tensorflow", in_metadata=None, abi=1, keras="keras"):
    """Returns the files of an installed TensorFlow. Without a `name` it has no metadata."""
    files = {
        "tensorflow/__init__.py": _PACKAGE.format(version=version, abi=abi),
        "tensorflow/include/absl/version.h": f'#define VERSION "{version}"\n',
        "tensorflow/libtensorflow_framework.so.2": "/* To a linker, an empty script. */",
    }
    return distribution(name, in_metadata or version, files, [keras, "numpy"]) if name else files


def write_wheel(folder, files):
    [info] = [name for name in files if name.endswith("/METADATA")]
    name = info.replace(".dist-info/METADATA", "-py3-none-any.whl")
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)


def small_checkout(folder):
    names = ["setup.py", "pyproject.toml", "MANIFEST.in", "README.md", "tools/*.py"]
    names += ["cc/build.mk", "cc/flags.bzl", "cc/exports.lds"]
    names += ["tf_custom_ops/__init__.py", "tf_custom_ops/_base/_library.py"]
    for file in (file for name in names for file in ROOT.glob(name)):
        copy = folder / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return write(folder, {"cc/precompiled.h": "", "cc/ops/version.cc": _SOURCE})
