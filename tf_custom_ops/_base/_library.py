"""Loads the compiled library. `ops` holds its generated wrappers."""

import contextlib
import shlex
import sys
from pathlib import Path

import tensorflow as tf

_PACKAGE = Path(__file__).resolve().parents[1]
# A library built for another version can load without error and then corrupt memory, so the
# version is part of the file's name.
_PREFIX = "libtfco-tf"
_LIBRARY = _PACKAGE / f"{_PREFIX}{tf.__version__}.so"
_REMEDY = (
    "In a clone of its repository, build it in place with `python tools/build_library.py`, or "
    "reinstall it with this (uv users: `uv pip install` and the same arguments):\n  "
    f"{shlex.quote(sys.executable)} -m pip install --force-reinstall --no-deps --no-cache-dir ."
)


def library_path() -> str:
    """Returns the path of the shared library, for `tf.load_op_library` in another process.

    >>> tfco.library_path().endswith(f"libtfco-tf{tf.__version__}.so")
    True
    """
    return str(_LIBRARY)


if not _LIBRARY.exists():
    if _others := sorted(x.stem.removeprefix(_PREFIX) for x in _PACKAGE.glob(f"{_PREFIX}*.so")):
        raise ImportError(
            f"tf_custom_ops was built for TensorFlow {' and '.join(_others)}, "
            f"but this is TensorFlow {tf.__version__}. {_REMEDY}"
        )
    raise ImportError(f"tf_custom_ops in {_PACKAGE} is not compiled. {_REMEDY}")
try:
    ops = tf.load_op_library(library_path())
except tf.errors.NotFoundError as error:  # A symbol is missing, as between PyPI's and conda's.
    raise ImportError(
        f"tf_custom_ops does not load into this build of TensorFlow {tf.__version__} "
        f"({error.message}). {_REMEDY}"
    ) from None

# Our ops have no gradients. Declaring that lets TensorFlow differentiate the ops around them.
for _wrapper in dir(ops):
    if _wrapper.startswith("Tfco_"):
        _name = _wrapper.removeprefix("Tfco_")
        tf.no_gradient(f"Tfco>{_name}")
        if "BoostedTrees" in _name or _name == "BucketizeWithInputBoundaries":
            with contextlib.suppress(KeyError):  # It is declared already.
                tf.no_gradient(_name)
