"""The steps of test_first_use, which need a fresh process. The argument is a scratch folder."""

import shutil
import sys
import types
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from estimator_cases import Script

SCRATCH = Path(sys.argv[1])

# Only the estimator needs TensorFlow's copy of Keras 2. None in sys.modules makes an import fail.
keras_2 = {path: x for path, x in sys.modules.items() if path.startswith("tensorflow.python.keras")}
assert keras_2
sys.modules.update(dict.fromkeys(keras_2))
import tf_custom_ops as tfco  # noqa: E402

assert tf.raw_ops.BoostedTreesBucketize(float_values=[[2.0]], bucket_boundaries=[[1, 3]]) == [1]
sys.modules.update(keras_2)


def fit_keras():
    keras.utils.set_random_seed(0)
    x = np.ones([4, 1])
    model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
    model.compile("sgd", tf.losses.Huber(), metrics=[tf.keras.metrics.MeanAbsoluteError()])
    history = model.fit(x, x, verbose=0).history
    return history, model.predict(x, verbose=0).tolist()


def names_of_tensorflow():
    modules = {path: x for path, x in sys.modules.items() if path.split(".")[0] == "tensorflow"}
    return modules | {(path, k): v for path, x in modules.items() for k, v in vars(x).items()}


keras_before = fit_keras()
assert "tensorflow_estimator" not in sys.modules

for installed in ([], [types.SimpleNamespace(version="2.15.0")]):
    with (
        mock.patch("importlib.metadata.distributions", return_value=installed),
        pytest.raises(ImportError, match=r"^.*pip install tensorflow-estimator==2\.8\.0$"),
    ):
        tfco.estimator.RunConfig()

before = names_of_tensorflow()
tfco.estimator.RunConfig()
after = names_of_tensorflow()
replaced = [key for key in before if after[key] is not before[key]]
assert not replaced, replaced
assert not hasattr(tf, "estimator")

model_dir = shutil.copytree(Path(__file__).parent / "recorded" / "resumed", SCRATCH / "trees")
script = Script(tfco.estimator, "resumed", 0, model_dir)
script.train()
assert script.model.evaluate(script.rows)["global_step"] > 4
assert tf.executing_eagerly()
assert fit_keras() == keras_before
