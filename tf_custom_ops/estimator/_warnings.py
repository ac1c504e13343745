"""Takes a warning that no longer holds from the old estimator, and gives it those that it lacks."""

import functools
from collections.abc import Iterator

import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees

from tf_custom_ops._warnings import warn

_Base = boosted_trees._BoostedTreesBase
_explain = _Base.experimental_predict_with_explanations


class EarlyEndWarning(tf.compat.v1.train.SessionRunHook):
    """Warns if `train` grew no layer, or if its input ran out within the first tree."""

    def __init__(self, stop: boosted_trees._StopAtAttemptsHook) -> None:
        self._progress = stop._num_finalized_trees_tensor, stop._num_attempted_layers_tensor
        self._n_trees = stop._max_trees
        self._layers_before = self._steps_begun = self._steps_done = 0

    def after_create_session(self, session: tf.compat.v1.Session, _coordinator: object) -> None:
        _, self._layers_before = session.run(self._progress)

    def before_run(self, _context: object) -> None:
        self._steps_begun += 1

    def after_run(self, _context: object, _values: object) -> None:
        self._steps_done += 1

    def end(self, session: tf.compat.v1.Session) -> None:
        trees, layers = session.run(self._progress)
        grown, ran_out = layers - self._layers_before, self._steps_begun > self._steps_done
        if trees >= self._n_trees or (grown and (trees or not ran_out)):
            return
        remedy = "Add .repeat() to the dataset, or give num_epochs=None"
        warn(
            f"Training {'ran out of input' if ran_out else 'was stopped'} after {self._steps_done} "
            f"batch(es) and {grown} new layer(s), with {trees} of {self._n_trees} trees finished. "
            "Each layer takes n_batches_per_layer batches, and the boundaries of numeric columns "
            f"and center_bias take theirs first. {remedy if ran_out else 'Allow more steps'}."
        )


@functools.wraps(_explain)
def _explain_with_warning(
    self: boosted_trees._BoostedTreesBase, *args: object, **kwargs: object
) -> Iterator[dict[str, object]]:
    group = boosted_trees._group_features_by_num_buckets_and_split_type
    *_, split_types = group(self._sorted_feature_columns, num_quantiles=2)
    if any(boosted_trees._EQUALITY_SPLIT in types for types in split_types):
        warn(
            "As in TensorFlow 2.8, every split on a categorical column is credited to "
            f"{self._feature_col_names[0]!r}. For contributions by column, wrap categorical "
            "columns in indicator_column and train again."
        )
    return _explain(self, *args, **kwargs)


_Base.experimental_predict_with_explanations = _explain_with_warning

# Each constructor says that its kernels will be removed, and names a successor.
for _estimator in _Base.__subclasses__():
    _estimator.__init__ = _estimator.__init__.__wrapped__
