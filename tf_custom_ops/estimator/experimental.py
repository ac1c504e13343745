"""`tf.estimator.experimental`: early stopping, and the receiver for exports of all modes.

This ends training long before its 100 trees, once an evaluation has found a loss below 1:

>>> def rows():
...     return {"x": tf.constant([1.0, 2.0])}, tf.constant([0.0, 8.0])
>>> columns = [tf.feature_column.numeric_column("x")]
>>> model = tfco.estimator.BoostedTreesRegressor(columns, 1, max_depth=1, learning_rate=0.5)
>>> def stop():
...     return tfco.estimator.experimental.stop_if_lower_hook(model, "average_loss", 1.0)
>>> float(model.train(rows, [stop()], steps=3).evaluate(rows, steps=1)["average_loss"])
0.5
>>> int(model.train(rows, [stop()]).get_variable_value("global_step"))
4
"""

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
