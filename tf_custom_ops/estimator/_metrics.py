"""`add_metrics` for the metrics of Keras 3, which know nothing of graphs and sessions."""

from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf
from tensorflow_estimator.python.estimator import extenders
from tensorflow_estimator.python.estimator.estimator import Estimator

_KEYS = tf.compat.v1.GraphKeys
_ValueAndUpdate: TypeAlias = tuple[tf.Tensor, tf.Operation]
_Metric: TypeAlias = tf.keras.metrics.Metric | _ValueAndUpdate


def add_metrics(estimator: Estimator, metric_fn: Callable[..., dict[str, _Metric]]) -> Estimator:
    """Returns an estimator whose `evaluate` also gives the metrics of `metric_fn`.

    Args:
        estimator: The estimator, whose model_dir the result shares.
        metric_fn: Takes any of `features`, `labels`, `predictions` and `config`. Returns, by name,
            Keras metrics that it has updated once, or the pairs of `tf.compat.v1.metrics`.

    >>> def rows():
    ...     return {"x": tf.constant([1.0, 2.0])}, tf.constant([[2.0], [4.0]])
    >>> def errors(labels, predictions):
    ...     metric = tf.keras.metrics.MeanAbsoluteError()
    ...     metric.update_state(labels, predictions["predictions"])
    ...     return {"mae": metric}
    >>> columns = [tf.feature_column.numeric_column("x")]
    >>> model = tfco.estimator.BoostedTreesRegressor(columns, 1, max_depth=1, learning_rate=0.5)
    >>> model = tfco.estimator.add_metrics(model.train(rows, steps=1), errors)
    >>> float(model.evaluate(rows, steps=1)["mae"])
    1.5
    """
    extenders._verify_metric_fn_args(metric_fn)

    def graph_metrics(
        features: object, labels: object, predictions: object, config: object
    ) -> dict[str, _ValueAndUpdate]:
        stored = tf.compat.v1.get_collection_ref(_KEYS.GLOBAL_VARIABLES)
        known = len(stored)
        metrics = extenders._call_metric_fn(metric_fn, features, labels, predictions, config)
        # Keras makes global variables, which would be looked for in the checkpoint.
        for variable in stored[known:]:
            tf.compat.v1.add_to_collections(
                [_KEYS.LOCAL_VARIABLES, _KEYS.METRIC_VARIABLES], variable
            )
        del stored[known:]
        batch = tf.group(predictions)
        return {name: _value_and_update(name, metric, batch) for name, metric in metrics.items()}

    return extenders.add_metrics(estimator, graph_metrics)


def _value_and_update(name: str, metric: _Metric, batch: tf.Operation) -> _ValueAndUpdate:
    if not isinstance(metric, tf.keras.metrics.Metric):
        return metric
    # `update_state` returns nothing, so its work is found in the graph.
    updates = [
        op
        for variable in metric.variables
        for op in variable.handle.consumers()
        if op.type.startswith("Assign") and op.name != f"{variable.handle.op.name}/Assign"
    ]
    if not updates:
        raise ValueError(f"metric_fn must call update_state on the metric {name!r}")
    for op in updates:
        # An update that needs only the batch's shape would otherwise also run at the end of input.
        op._add_control_input(batch)
    return metric.result(), tf.group(updates)
