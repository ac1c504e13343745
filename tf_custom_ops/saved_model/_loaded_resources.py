"""Reads the trees and the bucket boundaries of a model that a Session has loaded."""

import functools

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from tf_custom_ops import raw_ops
from tf_custom_ops._base import ops, tf_private
from tf_custom_ops.saved_model._builtin_trees import NodeTables
from tf_custom_ops.saved_model._resources import Resource, Resources


class LoadedResources(Resources):
    """Also reads what the resources hold, and caches it."""

    def __init__(self, graph: GraphDef, session: tf.compat.v1.Session) -> None:
        super().__init__(graph)
        self._session = session
        self.read = functools.cache(self._read)
        self.trees = functools.cache(self._trees)

    def _read(self, resource: Resource, op: str, num_features: int | None) -> list[np.ndarray]:
        """Returns the outputs of `op`, whose one input is the handle."""
        arguments = {} if num_features is None else {"num_features": num_features}
        with self._session.graph.as_default():
            arguments[tf_private.op_def(op).input_arg[0].name] = _handle(resource)
            return self._session.run(tf.nest.flatten(getattr(raw_ops, op)(**arguments)))

    def _trees(self, resource: Resource, dimension: int) -> NodeTables:
        with self._session.graph.as_default():
            handle = _handle(resource)
            _, serialized = raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=handle)
            tables = ops.tfco_ensemble_node_tables(serialized, logits_dimension=dimension)
            return NodeTables(*self._session.run(tables))


def _handle(resource: Resource) -> tf.Tensor:
    op, container, shared_name = resource
    return getattr(raw_ops, op)(container=container, shared_name=shared_name)
