"""Lets tensorflow-estimator 2.8.0 run on today's TensorFlow, which has moved or dropped some names.

Importing this module does it. TensorFlow only gains names: one that exists stays as it is.
"""

import importlib
import importlib.util
import os
import sys
import types
from importlib import metadata
from typing import NoReturn

import tensorflow as tf

from tf_custom_ops._base import protos
from tf_custom_ops.estimator import _tf_private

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
    """Returns a view of a module in which `names` stand for something else."""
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
    get_variables_dir=_tf_private.path_helpers.get_variables_dir,
    get_variables_path=_tf_private.path_helpers.get_variables_path,
)
_provide(
    "tensorflow.python.training.tracking",
    graph_view=_tf_private.graph_view,
    util=_tf_private.checkpoint,
)
_provide(
    "tensorflow.python.util.compat_internal",
    path_to_str=lambda path: os.fsdecode(path) if isinstance(path, os.PathLike) else path,
)
_provide("tensorflow.python.util.tf_export", estimator_export=lambda *_, **__: lambda x: x)

# The package's own __init__ imports every estimator there was, and most no longer load.
if _spec := importlib.util.find_spec("tensorflow_estimator"):
    sys.modules.setdefault(_spec.name, importlib.util.module_from_spec(_spec))

# Heads take losses and graph-mode metrics from Keras 2, of which TensorFlow keeps a private copy.
_internal = types.SimpleNamespace(losses=_tf_private.keras_2_losses)
_keras = _overlay(tf.keras, metrics=_tf_private.keras_2_metrics, __internal__=_internal)
_tf = _overlay(tf, keras=_keras, compat=_overlay(tf.compat, v2=_overlay(tf, keras=_keras)))
for _name in _USERS_OF_KERAS:
    vars(importlib.import_module(f"tensorflow_estimator.python.estimator.{_name}"))["tf"] = _tf
