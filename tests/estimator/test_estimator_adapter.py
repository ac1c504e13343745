"""What the first use of `tfco.estimator` does to a process."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.lengthy
def test_first_use(tmp_path):
    command = [sys.executable, Path(__file__).with_name("first_use.py"), tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "Decision Forests" not in result.stderr
