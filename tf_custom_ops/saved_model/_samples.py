"""Makes up inputs for a signature, on which a model and its conversion are compared."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from tf_custom_ops.saved_model import _graph, _signatures
from tf_custom_ops.saved_model._examples import parsed_features
from tf_custom_ops.saved_model._rows import Feeds

ROWS = 512
_MAX_VALUES = 2**24
_WORDS_FROM_EACH_SOURCE = 100

_Shape = tuple[int, ...] | None


class Sampler:
    """Draws floats on and beside `boundaries`, and strings that the model's vocabularies hold."""

    def __init__(self, graph: GraphDef, folder: Path, boundaries: Sequence[float]) -> None:
        self._rng = np.random.default_rng(0)
        edges = np.array([*boundaries, 0, np.nan, np.inf, -np.inf], np.float32)
        self._edges = np.concatenate([edges, np.nextafter(edges, np.float32(np.inf))])
        self._words = np.array([b"unknown", *_vocabulary(graph, folder)], object)
        self._example_features = {
            feature.key.decode(errors="replace"): feature
            for body in _graph.bodies(graph)
            for node in body.nodes.values()
            for feature in parsed_features(body, node)
        }

    def attempts(self, signature: SignatureDef) -> Iterator[Feeds]:
        """Yields harsh inputs, then mild ones for a model that refuses those.

        Raises ValueError for an input that cannot be made up.
        """
        inputs = [info for _, info in sorted(signature.inputs.items())]
        int64_shapes = {_dimensions(info) for info in inputs if info.dtype == tf.int64}
        for harsh in (True, False):
            feeds: Feeds = {}
            for info in inputs:
                parts = self._tensor(info, harsh, int64_shapes)
                feeds.update(zip(_signatures.tensor_names(info), parts, strict=True))
            if self._example_features and [info.dtype for info in inputs] == [tf.string]:
                yield {name: self._examples(x.shape, harsh) for name, x in feeds.items()}
            yield feeds

    def _tensor(self, info: TensorInfo, harsh: bool, int64_shapes: set[_Shape]) -> list[np.ndarray]:
        if info.HasField("composite_tensor"):
            raise ValueError("an input is a composite tensor")
        dtype, dimensions = tf.as_dtype(info.dtype), _dimensions(info)
        if info.HasField("coo_sparse"):
            indices, shape = _one_value_a_row(len(dimensions) if dimensions else 2)
            return [indices, self._values(dtype, [ROWS], harsh), shape]
        # TensorFlow 2 spreads a sparse tensor over three inputs.
        if dtype == tf.int64 and dimensions:
            rank = dimensions[-1]
            if rank > 0 and {(rank,), (-1, rank)} <= int64_shapes:
                indices, shape = _one_value_a_row(rank)
                return [shape if len(dimensions) == 1 else indices]
        declared = (-1,) if dimensions is None else dimensions
        sizes = [size if size >= 0 else 1 if i else ROWS for i, size in enumerate(declared)]
        return [self._values(dtype, sizes, harsh)]

    def _values(self, dtype: tf.DType, shape: Sequence[int], harsh: bool) -> np.ndarray:
        rng = self._rng
        if math.prod(shape) > _MAX_VALUES:
            raise ValueError(f"an input of shape {list(shape)} is too large")
        if dtype == tf.string:
            return rng.choice(self._words, shape)
        values: np.ndarray
        if dtype.is_integer or dtype.is_bool:
            values = rng.integers(100 if harsh and dtype.is_integer else 2, size=shape)
        elif not dtype.is_floating:
            raise ValueError(f"an input has type {dtype.name}")
        elif harsh:
            spread = rng.standard_normal(shape) * 10.0 ** rng.integers(4, size=shape)
            values = np.where(rng.random(shape) < 0.5, rng.choice(self._edges, shape), spread)
        else:
            values = rng.random(shape)
        return np.asarray(values, dtype.as_numpy_dtype)

    def _examples(self, shape: tuple[int, ...], harsh: bool) -> np.ndarray:
        examples = [tf.train.Example() for _ in range(math.prod(shape))]
        lists = {tf.float32: "float_list", tf.int64: "int64_list", tf.string: "bytes_list"}
        for key, (_, dtype, size, _) in self._example_features.items():
            rows = self._values(dtype, [len(examples), size], harsh).tolist()
            for example, row in zip(examples, rows, strict=True):
                getattr(example.features.feature[key], lists[dtype]).value.extend(row)
        return np.array([x.SerializeToString() for x in examples], object).reshape(shape)


def _dimensions(info: TensorInfo) -> _Shape:
    shape = info.tensor_shape
    return None if shape.unknown_rank else tuple(dimension.size for dimension in shape.dim)


def _one_value_a_row(rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices and the dense shape of a sparse tensor."""
    shape = np.array([ROWS] + [1] * (rank - 1), np.int64)
    return np.argwhere(np.ones(shape)), shape


def _vocabulary(graph: GraphDef, folder: Path) -> Iterator[bytes]:
    for body in _graph.bodies(graph):
        for node in body.nodes.values():
            if node.op.startswith(("LookupTableImport", "InitializeTable")):
                yield from body.strings(node.input[1])[:_WORDS_FROM_EACH_SOURCE]
    for asset in sorted(filter(Path.is_file, folder.glob("assets/*"))):
        with asset.open("rb") as file:
            yield from file.read(2**16).splitlines()[:_WORDS_FROM_EACH_SOURCE]
