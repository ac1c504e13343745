"""Bazel builds what Make builds, and the result works."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from support import ROOT
from support.environments import manual_commands
from support.library_checks import check_library_alone

pytestmark = pytest.mark.bazel

# What Bazel's own toolchain adds. The last -std on a command line counts, and that is ours.
TOOLCHAIN_FLAGS = {
    "-std=c++14",
    "-fstack-protector",
    "-fno-omit-frame-pointer",
    "-fno-canonical-system-headers",
    '-D__DATE__="redacted"',
    '-D__TIME__="redacted"',
    '-D__TIMESTAMP__="redacted"',
}


def shell(commands):
    """Runs `commands` at the top of the repository, and returns their standard output."""
    prefix = ROOT / ".venvs" / "bazel"
    variables = {
        "BAZEL": str(prefix / "bin" / "bazel"),
        "JAVA_HOME": str(prefix / "lib" / "jvm"),
        "PYTHON_BIN_PATH": sys.executable,
    }
    bazel = 'bazel() { "$BAZEL" --batch "$@"; }'  # --batch leaves no server running.
    result = subprocess.run(
        ["bash", "-ec", f"{bazel}\n{commands}"],
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def flags_by_source(commands):
    """Returns, for each file that is compiled, the flags that shape its code."""
    return {
        command[command.index("-c") + 1]: {
            word
            for word in command
            if word.startswith(("-std", "-O", "-f", "-m", "-D"))
            and not word.startswith("-frandom-seed")
        }
        for command in commands
        if "-c" in command
    }


def test_same_sources_and_flags_as_make(tmp_path):
    """setup.py compiles through Make, so this covers all three."""
    query = "bazel aquery --output=jsonproto --noinclude_artifacts //:core+//:kernels+//:core_test"
    actions = json.loads(shell(query))["actions"]
    by_bazel = flags_by_source(action.get("arguments", []) for action in actions)

    make = ["make", "--dry-run", "-f", "cc/build.mk", f"OUT={tmp_path}", "CXXFLAGS="]
    targets = [tmp_path / "libtfco.so", tmp_path / "core_tests"]
    script = subprocess.check_output([*make, *targets], cwd=ROOT, text=True)
    by_make = flags_by_source(map(shlex.split, script.replace("\\\n", "").splitlines()))

    assert {source: flags - TOOLCHAIN_FLAGS for source, flags in by_bazel.items()} == by_make
    # No file is in a folder that both overlook.
    sources = [*ROOT.glob("cc/**/*.cc"), *ROOT.glob("tests/cc/**/*.cc")]
    assert set(by_make) == {str(source.relative_to(ROOT)) for source in sources}


def test_every_target_builds_and_works():
    assert shell(manual_commands("With Bazel")).count("PASSED") == 2
    check_library_alone(ROOT / "bazel-bin" / "libtfco.so")
