"""Finds the TensorFlow of the environment that an installer is filling, and what to require there.

Installers hide that environment from a build: pip replaces PYTHONPATH and turns site-packages off,
and uv and pip's `venv-isolation` start another interpreter. No standard tells a build where its
wheel will go. But the installer is the parent of this process, and /proc shows how it was started.
"""

import argparse
import dataclasses
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from tools.build_library import NEWEST, OLDEST, Python, TensorFlow, check_version

# What comes along where there is no TensorFlow. tensorflow-cpu exists for x86-64 alone.
_DEFAULT_NAME = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
DEFAULT_TENSORFLOW = f"{_DEFAULT_NAME}>=2.{OLDEST},<2.{NEWEST + 1}"
# TensorFlow accepts NumPy 2.6, but fails to import beside it.
NUMPY = "numpy<2.6"

# Programs that work for the interpreter which runs them. `pip --python` restarts as the third.
_PIP_OR_BUILD = re.compile(r"pip[\d.]*|pip\.pyz|__pip-runner__\.py|build|pyproject-build")


@dataclasses.dataclass(frozen=True)
class _Installer:
    """The parent process, as it was started."""

    command: list[str]
    variables: dict[str, str]
    directory: Path | None

    @classmethod
    def running(cls) -> "_Installer":
        process = Path("/proc", str(os.getppid()))
        try:
            command = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            settings = os.fsdecode((process / "environ").read_bytes()).split("\0")
            variables = dict(setting.split("=", 1) for setting in settings if "=" in setting)
            return cls(command, variables, (process / "cwd").readlink())
        except OSError:  # It belongs to another user, or lies outside this container.
            return cls([""], dict(os.environ), None)

    @property
    def is_uv(self) -> bool:
        return Path(self.command[0]).name == "uv"

    def python(self) -> Python | None:
        """Returns the Python that it installs for, or None if that cannot be told."""
        if named := os.environ.get("TFCO_PYTHON"):
            program = named
        elif self.is_uv:
            program = self._ask_uv()
        else:
            words = (word.removeprefix("-m") for word in self.command[1:])
            script = next((word for word in words if word and not word.startswith("-")), "")
            program = self.command[0] if _PIP_OR_BUILD.fullmatch(Path(script).name) else ""
        return Python(program, self.variables, self.directory) if program else None

    def _ask_uv(self) -> str:
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--python", "-p", default=self.variables.get("UV_PYTHON"))
        parser.add_argument("--system", action="store_true")
        options, words = parser.parse_known_args(self.command[1:])

        command = [f"/proc/{os.getppid()}/exe", "python", "find"]
        if "pip" in words:  # `uv pip` heeds neither a project nor its .python-version.
            command += ["--no-project", "--no-config"]
        if options.system:
            command.append("--system")
        if options.python:
            command.append(options.python)
        found = subprocess.run(command, env=self.variables, cwd=self.directory, capture_output=True)
        return os.fsdecode(found.stdout).strip()


def find_tensorflow() -> TensorFlow | None:
    """Returns the TensorFlow of the installer's environment, or else that of the build's."""
    python = _Installer.running().python()
    return (python and python.find_tensorflow()) or Python().find_tensorflow()


def build_requirements() -> list[str]:
    """Asks for TensorFlow only where the user is known to have none."""
    if find_tensorflow():
        return []
    if _Installer.running().python() is None:
        sys.exit(
            "tf-custom-ops cannot tell which environment this installer is filling, and so which "
            "TensorFlow to build for. Run the same command with that environment's Python named:\n"
            "  TFCO_PYTHON=/path/to/bin/python COMMAND"
        )
    return [DEFAULT_TENSORFLOW, NUMPY]


def requirements_beside(tensorflow: TensorFlow | None, companions: list[str]) -> list[str]:
    """Returns requirements for TensorFlow and `companions` that install nothing over or beside it.

    `companions` are packages that every TensorFlow brings. A wheel requires the very distribution
    that it was built for, unless the installer cannot see that one and would fetch it again.
    """
    if tensorflow is None:
        return [DEFAULT_TENSORFLOW, *companions]
    distribution = _distribution_of(tensorflow)
    if distribution is None or (_Installer.running().is_uv and not _in_site_packages(tensorflow)):
        return []
    # tf-nightly brings keras-nightly, whose files keras would overwrite.
    if any(re.match("keras.nightly", line) for line in distribution.requires or []):
        companions = [line for line in companions if not line.startswith("keras")]
    return [_pin(distribution), *companions]


def _distribution_of(tensorflow: TensorFlow) -> metadata.Distribution | None:
    """Returns the distribution that holds `tensorflow`, whatever its name. Exits if it is unfit."""
    owners = [
        distribution
        for distribution in metadata.distributions(path=[str(tensorflow.folder.parent)])
        if re.search(r"^tensorflow/__init__\.py,", distribution.read_text("RECORD") or "", re.M)
    ]
    if len({owner.version for owner in owners}) > 1:
        sys.exit(
            f"{' and '.join(sorted(map(_pin, owners)))} have overwritten each other in "
            f"{tensorflow.folder.parent}: uninstall both, then install one"
        )
    if not owners:
        return None
    check_version(owners[0].version, _pin(owners[0]))
    return owners[0]


def _in_site_packages(tensorflow: TensorFlow) -> bool:
    """uv looks nowhere else: not on PYTHONPATH, in .pth files or in the system's packages."""
    own = tensorflow.python.evaluate("sysconfig", "sysconfig.get_path('platlib')")
    return tensorflow.folder.parent.resolve() == Path(own).resolve()


def _pin(distribution: metadata.Distribution) -> str:
    return f"{distribution.metadata['Name'].replace('_', '-')}=={distribution.version}"
