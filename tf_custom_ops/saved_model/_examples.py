"""Finds the features that a graph parses from `tf.train.Example`s."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_custom_ops.saved_model import _graph


class ParsedFeature(NamedTuple):
    key: bytes
    dtype: tf.DType
    size: int  # How many values make a valid feature.
    outputs: list[int]  # Of the node: one if dense, three if sparse and two if ragged.


def parsed_features(body: _graph.Body, node: NodeDef) -> list[ParsedFeature]:
    """Returns nothing unless `node` parses Examples by constant keys."""
    if node.op not in ("ParseExample", "ParseExampleV2"):
        return []
    lists = {name: value.list for name, value in node.attr.items()}
    sparse, dense, ragged = (
        list(lists[name].type) if name in lists else []
        for name in ("sparse_types", "Tdense", "ragged_value_types")
    )
    # The inputs are the examples, their names, the keys, and a default for each dense feature.
    key_inputs = _graph.data_inputs(node)[2 : -len(dense) or None]
    keys = [key for reference in key_inputs for key in body.strings(reference)]
    dtypes = list(map(tf.as_dtype, sparse + dense + ragged))
    if len(keys) != len(dtypes):
        return []
    dense_sizes = [abs(math.prod(d.size for d in s.dim)) for s in lists["dense_shapes"].shape]
    sizes = [1] * len(sparse) + dense_sizes + [1] * len(ragged)

    # All sparse indices come first, then all sparse values, and so on.
    outputs: list[list[int]] = []
    start = 0
    for count, parts in ((len(sparse), 3), (len(dense), 1), (len(ragged), 2)):
        end = start + count * parts
        outputs += [list(range(start + i, end, count)) for i in range(count)]
        start = end
    return list(map(ParsedFeature, keys, dtypes, sizes, outputs))
