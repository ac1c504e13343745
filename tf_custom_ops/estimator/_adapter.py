"""Lets tensorflow-estimator 2.8.0 run on today's TensorFlow, which has moved or dropped some names.

Importing this module does it. TensorFlow only gains names: one that exists stays as it is. The
private imports are here and not in `_base`, so that the kernels load without TensorFlow's Keras 2.
"""

import importlib
import importlib.util
import inspect
import os
import sys
import types
from importlib import metadata
from typing import NoReturn

import tensorflow as tf
from tensorflow.python.checkpoint import checkpoint, graph_view
from tensorflow.python.framework import op_callbacks as op_callbacks
from tensorflow.python.keras import metrics as keras_2_metrics
from tensorflow.python.keras.utils import losses_utils as keras_2_losses
from tensorflow.python.saved_model import path_helpers
from tensorflow.python.training import training_util as training_util

from tf_custom_ops._base import protos

_VERSION = "2.8.0"
_USERS_OF_KERAS = (
    "model_fn",
    "head.binary_class_head",
    "head.multi_class_head",
    "head.multi_label_head",
    "head.regression_head",
)


def _require_estimator() -> None:
    installed = next((d.version for d in metadata.distributions(name="tensorflow-estimator")), None)
    if installed != _VERSION:
        found = f" in place of {installed}" if installed else ""
        raise ImportError(
            f"tfco.estimator needs the extra 'estimator'{found}: "
            f"pip install tensorflow-estimator=={_VERSION}"
        )


def _provide(path: str, **names: object) -> None:
    """Gives the module at `path` those of `names` that it lacks. Makes missing modules."""
    try:
        target = importlib.import_module(path)
    except ModuleNotFoundError:
        target = sys.modules[path] = types.ModuleType(path)
        target.__path__ = []
        parent, _, child = path.rpartition(".")
        _provide(parent, **{child: target})
    for name, value in names.items():
        vars(target).setdefault(name, value)


def _overlay(base: types.ModuleType, **names: object) -> types.ModuleType:
    """Returns a view of a module in which `names` are replaced."""
    view = types.ModuleType(base.__name__)
    vars(view).update(names, __getattr__=lambda name: getattr(base, name))
    return view


def _refuse_strategies(*_: object) -> NoReturn:
    raise ValueError("train_distribute, eval_distribute and experimental_distribute must be None")


_require_estimator()
_provide("tensorflow.core.kernels.boosted_trees", boosted_trees_pb2=protos)
_provide(
    "tensorflow.python.distribute.estimator_training",
    init_run_config=_refuse_strategies,
    should_run_distribute_coordinator=lambda _: False,
)
_provide(
    "tensorflow.python.saved_model.utils_impl",
    get_variables_dir=path_helpers.get_variables_dir,
    get_variables_path=path_helpers.get_variables_path,
)
_provide("tensorflow.python.training.tracking", graph_view=graph_view, util=checkpoint)
_provide(
    "tensorflow.python.util.compat_internal",
    path_to_str=lambda path: os.fsdecode(path) if isinstance(path, os.PathLike) else path,
)
_provide("tensorflow.python.util.tf_export", estimator_export=lambda *_, **__: lambda x: x)

# The package's own __init__ imports every estimator there was, and most no longer load.
if _spec := importlib.util.find_spec("tensorflow_estimator"):
    sys.modules.setdefault(_spec.name, importlib.util.module_from_spec(_spec))

# Heads take losses and graph-mode metrics from Keras 2, of which TensorFlow keeps a private copy.
_internal = types.SimpleNamespace(losses=keras_2_losses)
_keras = _overlay(tf.keras, metrics=keras_2_metrics, __internal__=_internal)
_tf = _overlay(tf, keras=_keras, compat=_overlay(tf.compat, v2=_overlay(tf, keras=_keras)))
for _name in _USERS_OF_KERAS:
    vars(importlib.import_module(f"tensorflow_estimator.python.estimator.{_name}"))["tf"] = _tf

_EXAMPLE = """
>>> def rows():
...     return {{"x": tf.constant([1.0, 2.0, 3.0, 4.0])}}, tf.constant([0.0, 0.0, 1.0, 1.0])
>>> columns = [tf.feature_column.numeric_column("x")]
>>> model = tfco.estimator.{}(
...     columns, 1, {}n_trees=1, learning_rate=1.0)
>>> float(model.train(rows).evaluate(rows, steps=1)["{}"])
{}
"""
_trees = importlib.import_module("tensorflow_estimator.python.estimator.canned.boosted_trees")
for _class, *_fields in (
    (_trees.BoostedTreesClassifier, "", "accuracy", 1.0),
    (_trees.BoostedTreesRegressor, "", "average_loss", 0.0),
    (_trees.BoostedTreesEstimator, "tfco.estimator.RegressionHead(), ", "average_loss", 0.0),
):
    _class.__init__ = _class.__init__.__wrapped__  # Drops a warning that the kernels will go.
    # The examples in the original docstrings do not run, so one that does goes first.
    _summary, _, _details = inspect.cleandoc(_class.__doc__).partition("\n")
    _class.__doc__ = f"{_summary}\n{_EXAMPLE.format(_class.__name__, *_fields)}{_details}"
