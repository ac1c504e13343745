"""Wraps the functions that build the estimators' graphs, to add our ops, checks and hooks.

It also corrects faults of tensorflow-estimator 2.8.0, which docs/reference/estimator.md lists.
"""

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow_estimator.python.estimator.canned import boosted_trees, boosted_trees_utils
from tensorflow_estimator.python.estimator.head.base_head import Head
from tensorflow_estimator.python.estimator.head.binary_class_head import BinaryClassHead
from tensorflow_estimator.python.estimator.model_fn import EstimatorSpec
from tensorflow_estimator.python.estimator.run_config import RunConfig

from tf_custom_ops import raw_ops
from tf_custom_ops._base import ops, protos
from tf_custom_ops._quantiles import search_kernel
from tf_custom_ops.estimator import _adapter, _columns, _input_fn
from tf_custom_ops.estimator._checkpoints import Saver
from tf_custom_ops.estimator._columns import Column

_SAVERS = tf.compat.v1.GraphKeys.SAVERS
# Today's ops differ from 2.8.4's in the last bit. That decides between splits of equal gain, and so
# changes every later tree. Graphs that predict or evaluate keep TensorFlow's ops.
_OPS_OF_2_8 = {"Exp": ops.tfco_exp_like_stock, "Reciprocal": ops.tfco_reciprocal_like_stock}
_build_model = boosted_trees._bt_model_fn
_build_explanations = boosted_trees._bt_explanations_fn
_init_estimator = boosted_trees.BoostedTreesEstimator.__init__
_softmax_loss = boosted_trees.per_example_maxent_loss


@functools.wraps(_build_model)
def _model(
    features: Mapping[str, object],
    labels: object,
    mode: str,
    head: Head,
    feature_columns: Iterable[Column],
    tree_hparams: boosted_trees._TreeHParams,
    n_batches_per_layer: int,
    config: RunConfig,
    *args: object,
    **kwargs: object,
) -> EstimatorSpec:
    columns = sorted(feature_columns, key=lambda column: column.name)
    features, labels = _input_fn.as_tensors(features, labels)
    arguments = (features, labels, mode, head, columns, tree_hparams, n_batches_per_layer, config)
    build = functools.partial(_build_model, *arguments, *args, **kwargs)
    if mode != boosted_trees.ModeKeys.TRAIN:
        return _with_saver(build(), Saver(columns, needs_trees=True))
    # `train` fills this collection. An export of the training graph does not.
    if not tf.compat.v1.get_collection(_adapter.training_util.GLOBAL_STEP_READ_KEY):
        with _replacing_ops(_round_like_2_8):
            return _with_saver(build(), Saver(columns))

    _columns.record(columns)
    with _replacing_ops(_round_like_2_8, _search_buckets):
        spec = build()
    saver = Saver(
        columns,
        max_to_keep=config.keep_checkpoint_max,
        keep_checkpoint_every_n_hours=config.keep_checkpoint_every_n_hours,
        save_relative_paths=True,
    )
    if not (spec.scaffold.saver or tf.compat.v1.get_collection(_SAVERS)):
        tf.compat.v1.add_to_collection(_SAVERS, saver)
    checks = [_input_fn.EarlyEndCheck(spec.training_hooks[-1])]
    if kwargs.get("train_in_memory"):
        checks.append(_input_fn.SameBatchCheck(features, labels))
    return spec._replace(training_chief_hooks=(*spec.training_chief_hooks, *checks))


@functools.wraps(_build_explanations)
def _explaining_model(
    features: Mapping[str, tf.Tensor],
    head: Head,
    columns: Sequence[Column],
    *args: object,
    **kwargs: object,
) -> EstimatorSpec:
    spec = _build_explanations(features, head, columns, *args, **kwargs)
    *_, split_types = boosted_trees._group_features_by_num_buckets_and_split_type(columns, 2)
    if any(boosted_trees._EQUALITY_SPLIT in types for types in split_types):
        key = boosted_trees_utils._DEBUG_PROTO_KEY
        spec.predictions[key] = _with_categorical_features(spec.predictions[key])
    return _with_saver(spec, Saver(columns, needs_trees=True))


@functools.wraps(_init_estimator)
def _init_with_weights(
    self: boosted_trees.BoostedTreesEstimator, *args: object, **kwargs: object
) -> None:
    """Gives `weight_column` to the head, and treats a BinaryClassHead as a classifier's."""
    call = inspect.signature(_init_estimator).bind(self, *args, **kwargs)
    if (weight_column := call.arguments.get("weight_column")) is not None:
        call.arguments["head"] = _weighted(call.arguments["head"], weight_column)
    _init_estimator(*call.args, **call.kwargs)
    self._is_classification |= isinstance(self._head, BinaryClassHead)


def _weighted(head: Head, weight_column: str | Column) -> Head:
    def as_column(column: str | Column) -> Column:
        return tf.feature_column.numeric_column(column) if isinstance(column, str) else column

    if not hasattr(head, "_weight_column"):
        raise ValueError(
            f"weight_column must be None for a {type(head).__name__}, got {weight_column!r}. "
            "Apply the weights in that head"
        )
    if head._weight_column is None:
        head = copy.copy(head)
        head._weight_column = weight_column
    elif as_column(head._weight_column) != as_column(weight_column):
        raise ValueError(
            f"weight_column is {weight_column!r}, but the head has {head._weight_column!r}. "
            "Give only one of them"
        )
    return head


def _unweighted_softmax_loss(weights: object, **arguments: object) -> object:
    """The head applies the weights. 2.8.4 also passes their column's name here, and fails."""
    return _softmax_loss(weights=None, **arguments)


def _with_saver(spec: EstimatorSpec, saver: Saver) -> EstimatorSpec:
    """Sets the saver, unless the script has provided one."""
    if spec.scaffold.saver or tf.compat.v1.get_collection(_SAVERS):
        return spec
    scaffold = tf.compat.v1.train.Scaffold(saver=saver, copy_from_scaffold=spec.scaffold)
    return spec._replace(scaffold=scaffold)


@contextlib.contextmanager
def _replacing_ops(*replacers: Callable[[tf.Operation], tf.Tensor | None]) -> Iterator[None]:
    """Calls `replacers` with each op with one output that this thread adds to a graph.

    The first tensor that they return is used in place of that output.
    """

    def on_op(
        _type: str,
        _inputs: object,
        _attrs: object,
        outputs: Sequence[tf.Tensor] | None,
        op_name: str | None = None,
        graph: tf.Graph | None = None,
    ) -> list[tf.Tensor] | None:
        if graph is None or not outputs or len(outputs) != 1:
            return None
        replacements = (replace(outputs[0].op) for replace in replacers)
        return next(([tensor] for tensor in replacements if tensor is not None), None)

    _adapter.op_callbacks.add_op_callback(on_op)
    try:
        yield
    finally:
        _adapter.op_callbacks.remove_op_callback(on_op)


def _search_buckets(op: tf.Operation) -> tf.Tensor | None:
    """Replaces TensorFlow's Bucketize, which would take 90% of each training step."""
    if op.type != "Bucketize" or op.inputs[0].dtype != tf.float32:
        return None
    boundaries = np.array(op.get_attr("boundaries"), np.float64)
    if np.isnan(boundaries).any():
        return None
    return search_kernel(op.inputs[0], boundaries, "right", nan_bin=None)


def _round_like_2_8(op: tf.Operation) -> tf.Tensor | None:
    """Returns the result of `op` as 2.8.4 rounds it, if that differs from today's."""
    if op.type not in _OPS_OF_2_8 or op.inputs[0].dtype != tf.float32:
        return None
    with op.graph.gradient_override_map({f"Tfco>{op.type}LikeStock": op.type}):
        return _OPS_OF_2_8[op.type](op.inputs[0])


def _read_explanation(serialized: bytes) -> tuple[np.ndarray, np.ndarray]:
    """2.8.4 explains in float64. From protobuf 7 on, NumPy would read the logits as float32."""
    path = protos.DebugOutput.FromString(serialized)
    return np.array(path.feature_ids, np.int64), np.array(path.logits_path, np.float64)


def _with_categorical_features(explanations: tf.Tensor) -> tf.Tensor:
    """Corrects BoostedTreesExampleDebugOutputs, which gives feature 0 for a categorical split."""
    handle = explanations.op.inputs[0]
    _, ensemble = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)

    @functools.lru_cache(maxsize=1)
    def paths_in(ensemble: bytes) -> list[dict[int, list[int]]]:
        return list(map(_paths, protos.TreeEnsemble.FromString(ensemble).trees))

    def correct(rows: np.ndarray, ensemble: bytes) -> np.ndarray:
        paths, corrected = paths_in(ensemble), []
        for row in map(protos.DebugOutput.FromString, rows):
            leaves = zip(paths, row.leaf_node_ids, strict=True)
            row.feature_ids[:] = [feature for tree, leaf in leaves for feature in tree[leaf]]
            corrected.append(row.SerializeToString())
        return np.array(corrected, object)

    return tf.numpy_function(correct, [explanations, ensemble], tf.string)


def _split_of(node: Message) -> Message | None:
    kind = node.WhichOneof("node")
    return None if kind == "leaf" else getattr(node, kind)


def _paths(tree: Message) -> dict[int, list[int]]:
    """Returns for each node the features of the splits above it, from the root down."""
    paths: dict[int, list[int]] = {0: []}
    for index, split in enumerate(map(_split_of, tree.nodes)):  # A parent precedes its children.
        if split is not None:
            paths[split.left_id] = paths[split.right_id] = [*paths[index], split.feature_id]
    return paths


def _gains_by_feature(tree: Message, num_features: int) -> np.ndarray:
    gains = np.zeros(num_features)
    for node in tree.nodes:
        if (split := _split_of(node)) is not None:
            gains[split.feature_id] += node.metadata.gain
    return gains


boosted_trees._bt_model_fn = _model
boosted_trees._bt_explanations_fn = _explaining_model
boosted_trees.BoostedTreesEstimator.__init__ = _init_with_weights
boosted_trees.per_example_maxent_loss = _unweighted_softmax_loss
boosted_trees_utils._parse_debug_proto_string = _read_explanation
boosted_trees._compute_feature_importances_per_tree = _gains_by_feature
