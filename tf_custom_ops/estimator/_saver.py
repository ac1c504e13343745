"""Reads the checkpoints of boosted trees."""

import functools
import os
from collections.abc import Sequence

import tensorflow as tf
from tensorflow_estimator.python.estimator.canned import boosted_trees

from tf_custom_ops.estimator import _columns
from tf_custom_ops.estimator._settings import Column

_BOUNDARIES = b"QuantileAccumulator:0_bucket_boundaries_"
_BOUNDARIES_OF_1_13 = b"QuantileAccumulator/_bucket_boundaries_"


class Saver(tf.compat.v1.train.Saver):
    """Refuses a checkpoint trained on other columns, and reads those of TensorFlow 1.13."""

    def __init__(self, columns: Sequence[Column], **options: object) -> None:
        # A script may wrap the model_fn, and add variables after it.
        super().__init__(sharded=True, defer_build=True, **options)
        self._columns = columns

    def restore(self, sess: tf.compat.v1.Session, save_path: str | bytes | os.PathLike) -> None:
        if self.saver_def is None:
            self.build()
        checkpoint = os.fsdecode(save_path)
        if not tf.io.gfile.exists(f"{checkpoint}.index"):
            return super().restore(sess, checkpoint)
        _columns.check(self._columns, checkpoint)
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


_importances = boosted_trees._BoostedTreesBase.experimental_feature_importances


@functools.wraps(_importances)
def _checked_importances(
    self: boosted_trees._BoostedTreesBase, normalize: bool = False
) -> dict[str, float]:
    """Importances are read from the checkpoint without a saver."""
    if checkpoint := self.latest_checkpoint():
        _columns.check(self._sorted_feature_columns, checkpoint)
    return _importances(self, normalize)


boosted_trees._BoostedTreesBase.experimental_feature_importances = _checked_importances
