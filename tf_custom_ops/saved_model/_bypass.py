"""Connects Predict to the floats in front of Bucketize, so that the searches never run.

"The bucket of x is at most 2" says the same as "x is at most boundary 2", so a converted tree can
test x itself. In a wide model that saves most of the time and of the graph.
"""

from collections.abc import Collection

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_custom_ops.saved_model import _builtin_trees, _graph, _ops
from tf_custom_ops.saved_model._loaded_resources import LoadedResources

# For an input of Predict that holds floats, their boundaries. None for one that holds buckets.
Boundaries = tuple[float, ...] | None


class Bypass:
    """Works on one body. `fed` names its nodes whose outputs a caller may supply."""

    def __init__(self, body: _graph.Body, resources: LoadedResources, fed: Collection[str]) -> None:
        self._body, self._resources, self._fed = body, resources, fed

    def connect(self, predict: NodeDef) -> tuple[Boundaries, ...]:
        """Changes the inputs of `predict` wherever it can, and says what each feature now holds."""
        inputs = _graph.data_inputs(predict)[1:]
        resource = self._resources.find(self._body, predict)
        tables = self._resources.trees(resource, predict.attr["logits_dimension"].i)
        needed = _builtin_trees.features_needing_buckets(tables, len(inputs))
        features: list[Boundaries] = [None] * len(inputs)
        for index, reference in enumerate(inputs):
            if index not in needed and (search := self._search_behind(reference)):
                predict.input[1 + index], features[index] = search
        return tuple(features)

    def _search_behind(self, reference: str) -> tuple[str, Boundaries] | None:
        """If `reference` is always the buckets of some floats, returns those and the boundaries."""
        node = self._plain_producer(reference)
        if node and node.op == "ExpandDims" and self._body.constant(node.input[1]) in (1, -1):
            reference = node.input[0]
            node = self._plain_producer(reference)
        if node is None or _ops.old_name(node.op) != _ops.BUCKETIZE:
            return None
        index = _graph.output_index(node, reference)
        boundaries = self._fixed_boundaries(node.input[len(node.input) // 2 + index])
        return None if boundaries is None else (node.input[index], boundaries)

    def _fixed_boundaries(self, reference: str) -> Boundaries:
        node = self._plain_producer(reference)
        if node and _ops.old_name(node.op) == _ops.GET_BOUNDARIES:
            resource, count = self._resources.find(self._body, node), node.attr["num_features"].i
            learned = self._resources.read(resource, _ops.GET_BOUNDARIES, count)
            return tuple(learned[_graph.output_index(node, reference)].tolist())
        if node and node.op == "Const":
            return tuple(tf.make_ndarray(node.attr["value"].tensor).ravel().tolist())
        return None

    def _plain_producer(self, reference: str) -> NodeDef | None:
        """Returns None for a node that may be fed or has control inputs: it must stay in use."""
        node = self._body.producer(reference)
        if node is None or node.name in self._fed:
            return None
        return node if _graph.data_inputs(node) == list(node.input) else None
