"""`tf_keras`, the Keras that Transform's scripts build their models with.

As in Transform, it is Keras 2 if the package tf-keras is installed, and `tf.keras` then is too.
Without that package it is Keras 3.
"""

import importlib
import importlib.util
import os

__all__ = ["tf_keras"]

_HAS_KERAS_2 = importlib.util.find_spec("tf_keras") is not None
if _HAS_KERAS_2:
    os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
tf_keras = importlib.import_module("tf_keras" if _HAS_KERAS_2 else "keras")
