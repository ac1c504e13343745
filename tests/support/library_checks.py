"""What holds for the shared library, whichever tool built it."""

import subprocess

from support import run_python


def check_library_alone(library):
    """It exports nothing, and serves a process that never imports the package."""
    exported = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    assert exported == ""

    code = """
        import sys
        import tensorflow as tf

        ours = tf.load_op_library(sys.argv[1]).Tfco_BoostedTreesBucketize
        for op in (ours, tf.raw_ops.BoostedTreesBucketize):
            [buckets] = op(float_values=[[0.5, 1.5, 2.5]], bucket_boundaries=[[1.0, 2.0, 3.0]])
            print(buckets.numpy().tolist())
        print("tf_custom_ops" in sys.modules)
    """
    assert run_python(code, library).splitlines() == ["[0, 1, 2]", "[0, 1, 2]", "False"]
