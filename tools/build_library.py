"""Compiles the library into the package, for the TensorFlow of a given Python.

setup.py imports this module. Run as a script, it builds for the Python that runs it.
"""

import dataclasses
import filecmp
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OLDEST, NEWEST = 16, 22  # Minor versions of TensorFlow 2.


@dataclasses.dataclass(frozen=True)
class Python:
    """An interpreter, with the variables and the working directory that decide what it imports."""

    program: str = sys.executable
    variables: Mapping[str, str] | None = None
    directory: Path | None = None

    def evaluate(self, imports: str, expression: str) -> Any:
        """Returns the value of `expression` in a new process. JSON must be able to hold it."""
        # `-c` alone would put the working directory first on the path.
        code = "import sys; sys.path = list(filter(None, sys.path)); "
        code += f"import json, {imports}; print('\\nvalue:', json.dumps({expression}))"
        result = subprocess.run(
            [self.program, "-c", code], env=self.variables, cwd=self.directory, capture_output=True
        )
        if result.returncode:
            sys.exit(
                f"{result.stderr.decode(errors='replace')}"
                f"tf-custom-ops cannot be built, since {self.program} fails to import {imports}"
            )
        return json.loads(re.findall(rb"^value: (.*)", result.stdout, re.MULTILINE)[-1])

    def find_tensorflow(self) -> "TensorFlow | None":
        """Returns what `import tensorflow` would run, without the seconds that running it takes."""
        # A folder that an uninstall left behind has no origin.
        origin = "getattr(importlib.util.find_spec('tensorflow'), 'origin', None)"
        file = self.evaluate("importlib.util", origin)
        return TensorFlow(self, Path(file).parent) if file else None


@dataclasses.dataclass(frozen=True)
class TensorFlow:
    python: Python
    folder: Path  # Of the package.

    @property
    def framework(self) -> Path:
        return self.folder / "libtensorflow_framework.so.2"

    def version_and_flags(self) -> tuple[str, list[str]]:
        """Asks TensorFlow itself: a package's metadata can spell the version differently.

        The answer is kept until the framework library is replaced.
        """
        status = self.framework.stat()
        kept = ROOT / "build" / "versions" / f"{status.st_ino}-{status.st_ctime_ns}.json"
        if not kept.exists():
            question = "[tensorflow.__version__, tensorflow.sysconfig.get_compile_flags()]"
            answer = self.python.evaluate("tensorflow", question)
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(answer))
        version, flags = json.loads(kept.read_text())
        return version, flags

    def dependencies_prefix(self) -> Path | None:
        """Returns where Abseil and protobuf are, if not in the package as in TensorFlow's wheels.

        conda-forge has them in PREFIX/include and PREFIX/lib, and TensorFlow in
        PREFIX/lib/python3.x/site-packages.
        """
        folder = self.folder.resolve()
        for prefix in (folder, *folder.parents):
            if (prefix / "include" / "absl").is_dir():
                return None if prefix == folder else prefix
        return None


def check_version(version: str, name: str) -> None:
    """Exits with one line, which calls the TensorFlow `name`, if `version` is unsupported."""
    if not re.match(rf"2\.({'|'.join(map(str, range(OLDEST, NEWEST + 1)))})\b", version):
        sys.exit(
            f"tf-custom-ops supports TensorFlow 2.{OLDEST} to 2.{NEWEST}, but {name} is installed"
        )


def check_toolchain() -> None:
    """Exits with one line if this machine cannot compile the library."""
    if sys.platform != "linux":
        sys.exit(f"tf-custom-ops builds on Linux only, but this is {sys.platform}")
    for program in (shlex.split(_compiler())[0], "make"):
        if shutil.which(program) is None:
            sys.exit(
                f"tf-custom-ops needs a C++17 compiler and make, but '{program}' was not found: "
                "install them (apt install g++ make) or name your compiler in CXX"
            )


def build(tensorflow: TensorFlow | None) -> Path:
    """Brings the package's library for `tensorflow` up to date, and returns its path."""
    check_toolchain()
    if tensorflow is None:
        sys.exit(f"tf-custom-ops needs TensorFlow 2.{OLDEST} to 2.{NEWEST}: install it first")
    if not tensorflow.framework.exists():
        sys.exit(f"tf-custom-ops needs {tensorflow.framework}, which this TensorFlow lacks")
    version, flags = tensorflow.version_and_flags()
    check_version(version, version)
    _check_flags(flags)

    # The size tells builds of one version apart. Environments with the same one share objects.
    out = Path("build", f"tensorflow-{version}-{tensorflow.framework.stat().st_size}")
    _make(out, tensorflow)

    built = ROOT / out / "libtfco.so"
    library = ROOT / "tf_custom_ops" / f"libtfco-tf{version}.so"  # _library.py looks for this name.
    if not library.exists() or not filecmp.cmp(built, library):
        library.unlink(missing_ok=True)  # A running process may have it mapped.
        shutil.copy2(built, library)
    return library


def _compiler() -> str:
    return os.environ.get("CXX", "").strip() or "g++"


def _check_flags(flags: list[str]) -> None:
    """TensorFlow's macros set the layout of its types, so a library with others would crash."""
    ours = re.split(r'[\s"]', (ROOT / "cc" / "flags.bzl").read_text())
    for flag in flags:
        if flag.startswith("-D") and flag not in ours:
            sys.exit(f"tf-custom-ops does not support a TensorFlow that was compiled with {flag}")


def _make(out: Path, tensorflow: TensorFlow) -> None:
    """Builds `out`/libtfco.so, and counts the files aloud as they are compiled."""
    variables = os.environ | {
        "CXX": _compiler(),
        "MAKEFLAGS": "",
        "TENSORFLOW_DIR": str(tensorflow.folder.resolve()),
        "TENSORFLOW_PREFIX": str(tensorflow.dependencies_prefix() or ""),
    }

    def make(*arguments: str) -> subprocess.Popen[str]:
        command = ["make", "--silent", "-f", "cc/build.mk", f"OUT={out}", *arguments]
        return subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, text=True)

    # A dry run takes the settings for changed, and so every file for stale, unless told otherwise.
    library, settings = f"{out}/libtfco.so", f"{out}/compile.settings"
    make(settings).communicate()
    total = (
        make("--dry-run", f"--old-file={settings}", library).communicate()[0].count("  compile ")
    )

    if total:
        print(f"Compiling {total} files for the TensorFlow in {tensorflow.folder}", flush=True)
    with make(f"--jobs={len(os.sched_getaffinity(0))}", library) as process:
        started = 0
        for line in process.stdout:
            if line.startswith("  compile "):
                started += 1
                line = line.replace("compile", f"compile {started} of {total}:", 1)
            print(line, end="", flush=True)
    if process.returncode:
        sys.exit("tf-custom-ops did not compile: see the compiler's message above")


if __name__ == "__main__":
    build(Python().find_tensorflow())
