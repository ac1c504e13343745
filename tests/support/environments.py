"""Python environments for the tests of installing, and the commands that the manual prints."""

import json
import os
import re
import subprocess
import sys
import sysconfig

from support import ROOT

PAGES = [ROOT / "docs" / "installing.md", ROOT / "docs" / "reference" / "building.md"]


def manual_commands(heading):
    """Returns the first block of shell commands under a heading of the manual."""
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^##|\Z)", manual, re.M | re.S)
    return re.search(r"^```sh\n(.*?)^```", section[1], re.M | re.S)[1]


class Environment:
    """Runs commands as a user would who has activated the environment at `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin" / "python"
        self.variables = os.environ | {
            # uv is among the scripts of the tests' own environment.
            "PATH": f"{folder}/bin:{sysconfig.get_path('scripts')}:{os.environ['PATH']}",
            "PYTHONPATH": "",
            "VIRTUAL_ENV": str(folder),
        }

    @classmethod
    def create(cls, folder, *options, python=sys.executable):
        subprocess.run([python, "-m", "venv", *options, folder], check=True)
        return cls(folder)

    @property
    def packages(self):
        [packages] = {path.resolve() for path in self.folder.glob("lib/python3.*/site-packages")}
        return packages

    def run(self, *command, cwd=None, fails=False):
        """Runs a command, by default far from any checkout, and returns all that it printed."""
        result = subprocess.run(
            command,
            cwd=cwd or self.folder,
            env=self.variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (result.returncode != 0) == fails, result.stdout
        return result.stdout

    def shell(self, commands, **options):
        return self.run("bash", "-ec", commands, **options)

    def installed(self, pattern):
        """Returns the name, version and folder of each matching distribution that Python sees."""
        code = "import importlib.metadata as m, json; print(json.dumps([[d.name, d.version, "
        code += "str(d.locate_file(''))] for d in m.distributions()]))"
        rows = json.loads(self.run(self.python, "-c", code))
        return sorted({tuple(row) for row in rows if re.fullmatch(pattern, row[0])})

    def tensorflows(self):
        return self.installed(r"tensorflow(.cpu)?|tf.nightly")
