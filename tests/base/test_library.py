"""How the library is loaded, and what the import says when it cannot be."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from support import run_python
from support.library_checks import check_library_alone

import tf_custom_ops as tfco

PACKAGE = Path(tfco.__file__).parent
REINSTALL = ["--force-reinstall", "--no-deps", "--no-cache-dir"]


def test_version():
    assert re.fullmatch(r"\d+\.\d+\.\d+", tfco.__version__)


def test_library_works_without_the_package():
    check_library_alone(tfco.library_path())


def test_thread_counts_can_be_set_after_import():
    code = """
        import tensorflow as tf
        import tf_custom_ops

        tf.config.threading.set_intra_op_parallelism_threads(3)
        tf.config.threading.set_inter_op_parallelism_threads(3)
        print(tf.config.threading.get_intra_op_parallelism_threads())
    """
    assert run_python(code) == "3\n"


def import_error(folder, built_for):
    """Returns the message and the command of a package in `folder` that has the wrong library."""
    package = folder / "tf_custom_ops"
    (package / "_base").mkdir(parents=True)
    shutil.copy(PACKAGE / "_base" / "_library.py", package / "_base")
    if built_for:
        (package / f"libtfco-tf{built_for}.so").write_text("This does not load")
    with pytest.raises(ImportError) as caught:
        runpy.run_path(package / "_base" / "_library.py")
    message, command = str(caught.value).splitlines()
    return message, shlex.split(command)


@pytest.mark.parametrize(
    ("built_for", "problem"),
    [
        ("2.15.1", f"built for TensorFlow 2.15.1, but this is TensorFlow {tf.__version__}"),
        (None, "is not compiled"),
        (tf.__version__, f"does not load into this build of TensorFlow {tf.__version__}"),
    ],
    ids=["another version", "never built", "another build"],
)
def test_the_error_names_the_problem_and_the_remedy(tmp_path, built_for, problem):
    message, command = import_error(tmp_path, built_for)
    assert problem in message
    assert "In a clone" in message and "tools/build_library.py" in message
    assert command == [sys.executable, "-m", "pip", "install", *REINSTALL, "."]
