"""Reads the checkpoints of boosted trees, and refuses to run a model that was not trained."""

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Iterator, Sequence

import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees
from tensorflow_estimator.python.estimator.estimator import Estimator
from tensorflow_estimator.python.estimator.training import _TrainingExecutor

from tf_custom_ops._base import protos
from tf_custom_ops._graphs import old_ops
from tf_custom_ops.estimator import _columns
from tf_custom_ops.estimator._columns import Column

_BOUNDARIES = b"QuantileAccumulator:0_bucket_boundaries_"
_BOUNDARIES_OF_1_13 = b"QuantileAccumulator/_bucket_boundaries_"
# Training evaluates and exports its checkpoints as it goes, even those before the first layer.
_IS_TRAINING = contextvars.ContextVar("is_training", default=False)
_importances = boosted_trees._BoostedTreesBase.experimental_feature_importances
_warm_start = Estimator._maybe_warm_start


class Saver(tf.compat.v1.train.Saver):
    """Refuses a checkpoint trained on other columns, and reads those of TensorFlow 1.13."""

    def __init__(
        self, columns: Sequence[Column], needs_trees: bool = False, **options: object
    ) -> None:
        # A script may wrap the model_fn, and add variables after it.
        super().__init__(sharded=True, defer_build=True, **options)
        self._columns, self._needs_trees = columns, needs_trees

    def restore(self, sess: tf.compat.v1.Session, save_path: str | bytes | os.PathLike) -> None:
        if self.saver_def is None:
            self.build()
        checkpoint = os.fsdecode(save_path)
        if not tf.io.gfile.exists(f"{checkpoint}.index"):
            return super().restore(sess, checkpoint)
        _columns.check(self._columns, checkpoint)
        if self._needs_trees:
            _require_trees(checkpoint)
        keys = (key.encode() for key, _ in tf.train.list_variables(checkpoint))
        if not any(_BOUNDARIES_OF_1_13 in key for key in keys):
            return super().restore(sess, checkpoint)

        # The keys to read are constants of the graph, so the old ones can be fed in their place.
        feeds: dict[str | tf.Tensor, object] = {self.saver_def.filename_tensor_name: checkpoint}
        for op in sess.graph.get_operations():
            if op.type == "RestoreV2":
                names = tf.make_ndarray(op.inputs[1].op.get_attr("value"))
                feeds[op.inputs[1]] = [x.replace(_BOUNDARIES, _BOUNDARIES_OF_1_13) for x in names]
        sess.run(self.saver_def.restore_op_name, feeds)


def _require_trees(checkpoint: str) -> None:
    reader = tf.train.load_checkpoint(checkpoint)
    for key in reader.get_variable_to_shape_map():
        if re.search(r"boosted_trees[^/]*_serialized$", key) and not _IS_TRAINING.get():
            ensemble = protos.TreeEnsemble.FromString(reader.get_tensor(key))
            has_splits = any(len(tree.nodes) > 1 for tree in ensemble.trees)
            if not (has_splits or ensemble.growing_metadata.num_layers_attempted):
                raise ValueError(
                    f"{checkpoint} has no trees: training ended before it grew a layer. Train on, "
                    "with more steps or with .repeat() on the dataset."
                )


@contextlib.contextmanager
def _training() -> Iterator[None]:
    token = _IS_TRAINING.set(True)
    try:
        yield
    finally:
        _IS_TRAINING.reset(token)


def _warm_start_or_refuse(self: Estimator, checkpoint: str | None) -> None:
    """Refuses to run an untrained model. `predict` and `evaluate` call it after the model_fn."""
    ops = tf.compat.v1.get_default_graph().get_operations()
    has_trees = any(op.type == old_ops.PREDICT for op in ops)
    has_random_weights = tf.compat.v1.trainable_variables() and not self._warm_start_settings
    if not checkpoint and (has_trees or has_random_weights):
        raise ValueError(
            f"model_dir has no checkpoint: {self.model_dir!r}. Check the path, call train first, "
            "or give checkpoint_path."
        )
    _warm_start(self, checkpoint)


@functools.wraps(_importances)
def _checked_importances(
    self: boosted_trees._BoostedTreesBase, normalize: bool = False
) -> dict[str, float]:
    """Makes the checks of `Saver`, since importances are read without one."""
    if checkpoint := self.latest_checkpoint():
        _columns.check(self._sorted_feature_columns, checkpoint)
        _require_trees(checkpoint)
    return _importances(self, normalize)


boosted_trees._BoostedTreesBase.experimental_feature_importances = _checked_importances
Estimator._maybe_warm_start = _warm_start_or_refuse
Estimator._train_model = _training()(Estimator._train_model)
_TrainingExecutor.run = _training()(_TrainingExecutor.run)
