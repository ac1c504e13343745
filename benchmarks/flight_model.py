"""The trained model of the benchmarks: 100 trees of depth 6 that tell which flights are late."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

from examples.flights import read_columns

FOLDER = Path("build/late_flights_model")
TREES, DEPTH = 100, 6
ROWS = 2**15
FEATURES = [
    "air_time",
    "day",
    "dep_delay",
    "distance",
    "flight",
    "month",
    "sched_arr_time",
    "sched_dep_time",
]


def train() -> None:
    """Writes the export to `model` in FOLDER, and flights that it has not seen to `inputs.npz`."""
    from tf_custom_ops import estimator

    columns = read_columns(numbers=[*FEATURES, "arr_delay"])
    arrived = np.random.RandomState(0).permutation(np.flatnonzero(~np.isnan(columns["arr_delay"])))
    seen, unseen = arrived[:ROWS], arrived[ROWS : 2 * ROWS]
    batch = {name: columns[name][seen] for name in FEATURES}, columns["arr_delay"][seen] > 15

    def receiver() -> object:
        inputs = {name: tf.compat.v1.placeholder(tf.float32, [None], name) for name in FEATURES}
        return estimator.export.ServingInputReceiver(dict(inputs), inputs)

    tf.get_logger().setLevel("ERROR")
    shutil.rmtree(FOLDER, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        classifier = estimator.BoostedTreesClassifier(
            [tf.feature_column.numeric_column(name) for name in FEATURES],
            n_batches_per_layer=1,
            model_dir=scratch,
            n_trees=TREES,
            max_depth=DEPTH,
        )
        classifier.train(lambda: tf.data.Dataset.from_tensors(batch).repeat())
        shutil.copytree(classifier.export_saved_model(scratch, receiver).decode(), FOLDER / "model")
    np.savez(FOLDER / "inputs.npz", **{name: columns[name][unseen] for name in FEATURES})
