"""`tf.estimator.experimental`: early stopping, and the receiver for exports of all modes."""

from tensorflow_estimator.python.estimator.early_stopping import (
    make_early_stopping_hook,
    stop_if_higher_hook,
    stop_if_lower_hook,
    stop_if_no_decrease_hook,
    stop_if_no_increase_hook,
)
from tensorflow_estimator.python.estimator.export.export import (
    build_raw_supervised_input_receiver_fn,
)
from tensorflow_estimator.python.estimator.hooks.hooks import make_stop_at_checkpoint_step_hook

__all__ = [
    "build_raw_supervised_input_receiver_fn",
    "make_early_stopping_hook",
    "make_stop_at_checkpoint_step_hook",
    "stop_if_higher_hook",
    "stop_if_lower_hook",
    "stop_if_no_decrease_hook",
    "stop_if_no_increase_hook",
]
