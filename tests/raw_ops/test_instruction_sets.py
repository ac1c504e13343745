"""Every instruction set of this machine meets the outputs recorded from TensorFlow 2.8.4."""

import os

import pytest
from support import ROOT, run_python

from tf_custom_ops._base import ops

names, ACTIVE = (output.numpy().tolist() for output in ops.tfco_instruction_sets())
NAMES = [name.decode() for name in names]


# This process runs test_reference.py on the active one.
@pytest.mark.parametrize("name", [name for name in NAMES if name != NAMES[ACTIVE]])
def test_recorded_outputs(name):
    if NAMES.index(name) > ACTIVE:
        pytest.skip(f"this machine does not run {name}")
    code = """
        import sys, pytest
        from tf_custom_ops._base import ops

        names, active = ops.tfco_instruction_sets()
        assert names[active] == sys.argv[1]
        sys.exit(pytest.main([sys.argv[2], "-k", "test_recorded and tfco"]))
    """
    tests = ROOT / "tests" / "raw_ops" / "test_reference.py"
    assert " passed" in run_python(code, name, tests, env=os.environ | {"TFCO_MAX_ISA": name})


def test_an_unknown_name_is_refused():
    code = """
        import pytest, tensorflow as tf, tf_custom_ops as tfco

        with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
            tfco.bucketize([1], [1])
        print(refusal.value)
    """
    printed = run_python(code, env=os.environ | {"TFCO_MAX_ISA": "sse"})
    assert f"TFCO_MAX_ISA must be one of {', '.join(NAMES)}, got 'sse'" in printed
