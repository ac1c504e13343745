"""Reads the forest of an exported BoostedTrees estimator, computes its features, and predicts."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import Message
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops import raw_ops
from tf_custom_ops._base import files, protos
from tf_custom_ops._graphs import Body, graph_defs, model_files, old_ops, signature_defs
from tf_custom_ops.trees import _xgboost, _xgboost_writer
from tf_custom_ops.trees._export_features import (
    Condition,
    FeatureFinder,
    GraphFeature,
    make_distinct,
)
from tf_custom_ops.trees._export_inputs import Sources
from tf_custom_ops.trees._forest import Feature, Forest, Output, Tree
from tf_custom_ops.trees._packed import PackedForest, pack


class Export:
    """One graph of a SavedModel, loaded into a Session, with the signature that runs its trees."""

    def __init__(self, path: files.AnyPath, tags: model_files.Tags) -> None:
        folder = files.locate(path)
        model = model_files.read_model(folder, tags)
        if len(model.meta_graphs) > 1:
            model_files.keep_graph(model, ["serve"])
        model_files.verify_checkpoint(model, folder)
        (meta_graph,) = model.meta_graphs
        old_ops.require_usable(meta_graph)
        _inline_trees(meta_graph)
        self.signature_key, predict = _find_predict(meta_graph, folder)
        self._signatures = signature_defs.of(meta_graph)
        self.signature = self._signatures[self.signature_key]
        needed = graph_defs.names_needed_for(meta_graph.graph_def, [predict])
        self._inputs = {
            name: info
            for name, info in sorted(self.signature.inputs.items())
            if needed.intersection(map(graph_defs.node_name, signature_defs.tensor_names(info)))
        }

        model_files.drop_stale_entries(meta_graph)
        self._session = model_files.open_session(meta_graph, folder, folder)
        op = self._session.graph.get_operation_by_name(predict)
        handle, *self._buckets = op.inputs
        self._logits = op.outputs[0]
        self._packed: dict[bool, PackedForest] = {}  # With the head's link, or without.
        with self._session.graph.as_default():
            state = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)
        self.forest, self.features = self._read_forest(
            protos.TreeEnsemble.FromString(self._evaluate(state)[1]),
            op.get_attr("logits_dimension"),
            Sources(meta_graph.graph_def, self._inputs),
        )

    def feature_matrix(self, inputs: object) -> np.ndarray:
        """Runs the graph on a user's rows. Returns a float64 column for each feature."""
        features = self.features
        tensors = [feature.tensor for feature in features] or self._buckets[:1]
        tensors += [feature.present for feature in features if feature.present is not None]
        feeds = signature_defs.Rows(inputs, self._signatures.values()).feeds(self._inputs)
        with graph_defs.value_errors("the model refuses the inputs"):
            values = self._session.run({tensor.name: tensor for tensor in tensors}, feeds)
        rows = len(values[tensors[0].name])
        matrix = np.empty((rows, len(features)))
        for index, feature in enumerate(features):
            if (count := len(values[feature.tensor.name])) != rows:
                raise ValueError(
                    f"inputs must have columns of one length, but give {rows} rows for "
                    f"{features[0].name!r} and {count} for {feature.name!r}"
                )
            if rows:
                matrix[:, index] = _column(feature, values)
        return matrix

    def predict(self, inputs: object, output: Output) -> tf.Tensor:
        """In a graph this calls back into Python, since a Session computes the features."""
        packed = self._pack(with_link=output == "value")

        def run(rows: object) -> tf.Tensor:
            matrix = self.feature_matrix(rows)
            matrix[abs(matrix) < np.finfo(np.float32).tiny] = 0  # As the export's ops read them.
            return packed.predict(matrix if self.features else np.zeros((len(matrix), 1)), output)

        parts = [] if tf.executing_eagerly() else tf.nest.flatten(inputs, expand_composites=True)
        if not any(map(tf.is_symbolic_tensor, parts)):
            return run(inputs)
        dtype, width = (
            (tf.int32, packed.trees) if output == "leaf" else (tf.float32, packed.outputs)
        )
        result = tf.py_function(
            lambda *values: run(tf.nest.pack_sequence_as(inputs, values, True)), parts, dtype
        )
        return tf.ensure_shape(result, [None, width])

    def objective(self, advice: str) -> str:
        """Returns the objective of XGBoost that has the head's link, or raises with `advice`."""
        return _xgboost_writer.find_objective(self._outputs_for, len(self.forest.base), advice)

    def _pack(self, *, with_link: bool) -> PackedForest:
        if with_link not in self._packed:
            objective = self.objective('pass output="raw"') if with_link else _xgboost_writer.LOGITS
            features = self.forest.features or [Feature("")]
            forest = dataclasses.replace(
                self.forest, features=features, link=_xgboost.LINKS[objective]
            )
            self._packed[with_link] = pack(forest)
        return self._packed[with_link]

    def _outputs_for(self, logits: np.ndarray) -> dict[str, np.ndarray | None]:
        """Runs the head on `logits`. Returns the float outputs that depend on them.

        An output that also needs other inputs is None.
        """
        outputs: dict[str, np.ndarray | None] = {}
        for key, info in sorted(self.signature.outputs.items()):
            if not (info.name and tf.as_dtype(info.dtype).is_floating):
                continue
            if _depends_on(self._session.graph.as_graph_element(info.name), self._logits):
                try:
                    outputs[key] = self._session.run(info.name, {self._logits: logits})
                except tf.errors.OpError:
                    outputs[key] = None
        return outputs

    def _evaluate(self, tensors: Sequence[tf.Tensor]) -> list[np.ndarray]:
        with graph_defs.value_errors("the model cannot predict"):
            return self._session.run(list(tensors))

    def _read_forest(
        self, ensemble: Message, logits: int, sources: Sources
    ) -> tuple[Forest, list[GraphFeature]]:
        """Raises ValueError for a tree that does not fit the graph."""
        count = len(self._buckets)
        stored = [list(_read_tree(ensemble, i, logits, count)) for i in range(len(ensemble.trees))]
        # Whenever training finishes a tree it starts another, so the last is usually empty.
        if stored and isinstance(root := stored[-1][0], _StoredLeaf) and not root.values.any():
            stored.pop()
        splits = [node for tree in stored for node in tree if isinstance(node, _StoredSplit)]
        tests = sorted({split.test for split in splits})
        features = FeatureFinder(
            self._buckets, sources, self._evaluate, (test[:2] for test in tests)
        )
        conditions = {test: features.condition(*test) for test in tests}
        gains = dict.fromkeys(map(features.input_name, range(count)), 0.0)
        for split in splits:
            gains[features.input_name(split.test[0])] += split.gain
        names = make_distinct([feature.name for feature in features.found])
        forest = Forest(
            [_translate(tree, conditions, logits) for tree in stored],
            list(map(Feature, names)),
            np.zeros(logits, np.float32),
            np.float64,  # It holds both the graph's floats and its integers.
            gains=gains,
            metadata={"has_indicators": True},  # AT_LEAST is used only for categories.
        )
        return forest, features.found


class _StoredLeaf(NamedTuple):
    id: int
    values: np.ndarray  # With the tree's weight applied.


class _StoredSplit(NamedTuple):
    test: tuple[int, int, int, bool]  # The arguments of `FeatureFinder.condition`.
    gain: float
    children: tuple[int, int]


def _read_tree(
    ensemble: Message, index: int, logits: int, count: int
) -> Iterator[_StoredLeaf | _StoredSplit]:
    """Yields the nodes in breadth-first order, renumbered so. There are `count` features."""
    nodes, weight = ensemble.trees[index].nodes, ensemble.tree_weights[index]
    order, seen = [0], {0}
    for id in order:
        node, label = nodes[id], f"node {id} of tree {index}"
        kind = node.WhichOneof("node")
        if kind == "leaf":
            values = node.leaf.vector.value if node.leaf.HasField("vector") else [node.leaf.scalar]
            if len(values) != logits:
                raise ValueError(f"{label} has {len(values)} values, for {logits} logits")
            yield _StoredLeaf(id, np.float32(weight) * np.array(values, np.float32))
            continue
        split, is_equality = getattr(node, kind), kind == "categorical_split"
        if split.feature_id >= count:
            raise ValueError(f"{label} has feature_id {split.feature_id}, but there are {count}")
        for child in (split.left_id, split.right_id):
            if child in seen:
                raise ValueError(f"{label} shares the child {child}, so this is no tree")
            seen.add(child)
            order.append(child)
        operand = split.value if is_equality else split.threshold
        test = split.feature_id, split.dimension_id, operand, is_equality
        yield _StoredSplit(test, weight * node.metadata.gain, (len(order) - 2, len(order) - 1))


def _translate(
    nodes: Sequence[_StoredLeaf | _StoredSplit],
    conditions: Mapping[tuple[int, int, int, bool], tuple[Condition, bool]],
    logits: int,
) -> Tree:
    rows: list[tuple[float, ...]] = []
    values = np.zeros((len(nodes), logits), np.float32)
    for index, node in enumerate(nodes):
        if isinstance(node, _StoredLeaf):
            rows.append((-1, -1, *Condition(0), node.id, 0.0))
            values[index] = node.values
        else:
            condition, holds_on_left = conditions[node.test]
            rows.append((*node.children[:: 1 if holds_on_left else -1], *condition, 0, node.gain))
    yes, no, feature, operator, threshold, missing, ids, gain = map(
        np.array, zip(*rows, strict=True)
    )
    threshold = threshold.astype(np.float64)
    return Tree(yes, no, feature, operator, threshold, missing, values, leaf_ids=ids, gain=gain)


def _column(feature: GraphFeature, values: Mapping[str, np.ndarray]) -> np.ndarray:
    tensor = values[feature.tensor.name]
    if feature.column >= (width := math.prod(tensor.shape[1:])):
        raise ValueError(
            f"the trees read value {feature.column} of each row for {feature.name!r}, but no row "
            f"of inputs has more than {width}"
        )
    column = tensor.reshape(len(tensor), width)[:, feature.column]
    if feature.equals is None:
        return column
    holds = column == feature.equals
    if feature.present is None:
        return holds
    present = np.zeros(tensor.shape, bool)
    present[tuple(values[feature.present.name].T)] = True
    return np.where(present.reshape(len(tensor), width)[:, feature.column], holds, np.nan)


def _depends_on(tensor: tf.Tensor, source: tf.Tensor) -> bool:
    pending, seen = [tensor.op], {tensor.op}
    while pending and source.op not in seen:
        new = {each.op for each in pending.pop().inputs} - seen
        seen |= new
        pending += new
    return source.op in seen


def _find_predict(meta_graph: MetaGraphDef, folder: str) -> tuple[str, str]:
    """Returns the key of a signature, and the name of the one Predict node that it runs."""
    graph, signatures = meta_graph.graph_def, signature_defs.of(meta_graph)
    for key in sorted(signatures, key=lambda key: (key != "predict", key != "serving_default")):
        needed = graph_defs.needed_for(graph, signature_defs.output_names(signatures[key]))
        found = [(body, x.name) for body, x in needed if old_ops.old_name(x.op) == old_ops.PREDICT]
        if len(found) > 1:
            raise ValueError(f"{folder} runs {len(found)} ensembles of trees, and must run one")
        for body, name in found:
            if body.function:
                raise ValueError(
                    f"{folder} runs its trees inside a loop or a conditional. Open the "
                    "estimator's own export"
                )
            return key, name
    raise ValueError(
        f"{folder} has no signature that runs {old_ops.PREDICT}. If it is a converted model, "
        "open its source"
    )


def _inline_trees(meta_graph: MetaGraphDef) -> None:
    """Replaces each call that leads to a Predict with the nodes of its function.

    A model that was saved again has such calls. Only the flow of data is kept, so their assertions
    may not run.
    """
    graph = meta_graph.graph_def
    functions = {body.name: body for body in graph_defs.bodies(graph)[1:]}

    @functools.cache
    def predicts(function: str) -> bool:
        nodes = functions[function].nodes.values()
        return any(old_ops.old_name(x.op) == old_ops.PREDICT or calls_trees(x) for x in nodes)

    def calls_trees(node: NodeDef) -> bool:
        return node.op in graph_defs.CALL_OPS and predicts(node.attr["f"].func.name)

    while call := next(filter(calls_trees, graph.node), None):
        _inline(meta_graph, call, functions[call.attr["f"].func.name])


def _inline(meta_graph: MetaGraphDef, call: NodeDef, function: Body) -> None:
    arguments = dict(zip(function.arguments, graph_defs.data_inputs(call), strict=True))

    def at_top_level(reference: str) -> str:
        name = graph_defs.node_name(reference)
        if reference.startswith("^"):
            return "^" + graph_defs.node_name(arguments.get(name, f"{call.name}/{name}"))
        if name in arguments:
            return graph_defs.as_tensor(arguments[name])
        return f"{call.name}/{name}:{graph_defs.output_index(function.nodes[name], reference)}"

    results = {f"{call.name}:{i}": at_top_level(x) for i, x in enumerate(function.results)}
    signature_defs.redirect(meta_graph, results)
    for node in function.nodes.values():
        name, inputs = f"{call.name}/{node.name}", map(at_top_level, node.input)
        attributes = {key: value for key, value in node.attr.items() if key != "_class"}
        meta_graph.graph_def.node.add(name=name, op=node.op, input=inputs, attr=attributes)
    call.CopyFrom(NodeDef(name=call.name, op="NoOp"))
