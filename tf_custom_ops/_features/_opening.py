"""Opens the data that `adapt` is given."""

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Data, Weights, check_integer


def open_table(
    data: Data,
    weights: Weights | None,
    weighted: bool | None,
    steps: int | None,
) -> _tables.Table:
    if not tf.executing_eagerly():
        raise RuntimeError("a layer learns only eagerly, and not in a tf.function or Dataset.map")
    if steps is not None:
        steps = check_integer(steps, "steps", 1, tf.int64.max)
    if _tables.is_list_of_arrays(data):
        raise TypeError(
            f"data is a {type(data).__name__} of arrays. Pass "
            "iter(data) if they are batches, or np.stack(data) if they are rows"
        )
    return _tables.Table(data, weights=weights, weighted=weighted, steps=steps)
