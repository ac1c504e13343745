"""Compiles and runs the manual's C program, with the manual's commands."""

import os
import re
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from support import ROOT
from support import old_models as old

import tf_custom_ops as tfco


@pytest.mark.lengthy
def test_the_manuals_program(tmp_path):
    page = (ROOT / "docs" / "reference" / "old-models.md").read_text("utf-8")
    program, commands = re.findall(r"^```(?:c|sh)\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "serve.c").write_text(program)
    (tmp_path / "old_model").symlink_to(old.BINARY)
    # The first two commands only look these up, and would each import TensorFlow.
    paths = {"TF": tf.sysconfig.get_lib(), "LIBRARY": tfco.library_path()}
    commands = re.sub(r"^(TF|LIBRARY)=.*", "", commands, flags=re.M)
    options = {"cwd": tmp_path, "env": os.environ | paths, "capture_output": True, "text": True}

    served = subprocess.run(["sh", "-ec", commands], **options)
    assert served.returncode == 0, served.stderr
    expected = old.run_in_session(old.BINARY, {"x": [0.5], "y": [2.0]})["logits"]
    assert np.float32(served.stdout) == expected.item()

    without_kernels = subprocess.run(["./serve", "libm.so.6", "old_model"], **options)
    assert without_kernels.returncode == 1 and "No OpKernel" in without_kernels.stderr
