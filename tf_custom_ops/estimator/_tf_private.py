"""The private code of TensorFlow that only the estimator needs.

It is apart from the package's other such imports, so that a TensorFlow without its copy of Keras 2
still loads the kernels.
"""

from tensorflow.python.checkpoint import checkpoint, graph_view
from tensorflow.python.framework import op_callbacks
from tensorflow.python.keras import metrics as keras_2_metrics
from tensorflow.python.keras.utils import losses_utils as keras_2_losses
from tensorflow.python.saved_model import path_helpers
from tensorflow.python.training.training_util import GLOBAL_STEP_READ_KEY

__all__ = [
    "GLOBAL_STEP_READ_KEY",
    "checkpoint",
    "graph_view",
    "keras_2_losses",
    "keras_2_metrics",
    "op_callbacks",
    "path_helpers",
]
