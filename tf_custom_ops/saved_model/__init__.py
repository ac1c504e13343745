"""Opens SavedModels of TensorFlow 2.8 and older, and converts them to run without the plugin."""

from tf_custom_ops.saved_model._convert import Conversion, convert
from tf_custom_ops.saved_model._load import check as check  # For the command line only.
from tf_custom_ops.saved_model._load import load

__all__ = ["Conversion", "convert", "load"]

Conversion.__module__ = __name__
