"""How the library is loaded, and what the import says when it cannot be."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from support import ROOT, run_python
from support.library_checks import check_library_alone
from support.stand_ins import distribution, write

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


def import_error(folder, built_for="2.15.1"):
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
    ("origin", "source"),
    [
        ({"url": ROOT.as_uri(), "dir_info": {}}, ROOT.as_uri()),
        (
            {"url": "https://example.com/ops.git", "vcs_info": {"vcs": "git", "commit_id": "c0de"}},
            "git+https://example.com/ops.git@c0de",
        ),
        ({"url": "https://example.com/tf_custom_ops-0.1.0-cp311-cp311-linux_x86_64.whl"}, "."),
        ({"url": (ROOT / "deleted since").as_uri(), "dir_info": {}}, "."),
        ({}, "."),
    ],
    ids=["folder", "git", "wheel", "deleted", "unknown"],
)
def test_mismatch_names_both_versions_and_the_source(tmp_path, origin, source):
    files = distribution("tf_custom_ops", "0.1.0")
    write(tmp_path, files | {"tf_custom_ops-0.1.0.dist-info/direct_url.json": json.dumps(origin)})
    message, command = import_error(tmp_path)
    assert f"built for TensorFlow 2.15.1, but this is TensorFlow {tf.__version__}" in message
    assert command == [sys.executable, "-m", "pip", "install", *REINSTALL, source]
    assert ("in a clone" in message) == (source == ".")


def test_checkout_that_was_never_built(tmp_path):
    (tmp_path / "tools").mkdir()
    script = shutil.copy(ROOT / "tools" / "build_library.py", tmp_path / "tools")
    message, command = import_error(tmp_path, built_for=None)
    assert "is not compiled" in message
    assert command == [sys.executable, script]


def test_library_for_another_build_of_this_version(tmp_path):
    message, command = import_error(tmp_path, built_for=tf.__version__)
    assert f"does not load into this build of TensorFlow {tf.__version__}" in message
    assert command == [sys.executable, "-m", "pip", "install", *REINSTALL, "."]
