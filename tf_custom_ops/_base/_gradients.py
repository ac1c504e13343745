"""Declares that our ops have no gradients, so that TensorFlow can differentiate beside them."""

import contextlib

import tensorflow as tf

from tf_custom_ops._base._library import ops

for _wrapper in dir(ops):
    if _wrapper.startswith("Tfco_"):
        _name = _wrapper.removeprefix("Tfco_")
        tf.no_gradient(f"Tfco>{_name}")
        if "BoostedTrees" in _name or _name == "BucketizeWithInputBoundaries":
            with contextlib.suppress(KeyError):  # It is declared already.
                tf.no_gradient(_name)
