"""Compares a converted model with its source, on a user's rows and on generated ones."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef, TensorInfo

from tf_custom_ops._graphs import Feeds, graph_defs, signature_defs

# Absolute up to 1, relative above.
_TOLERANCE = 1e-5
_NONDETERMINISTIC = "its outputs change from call to call"
_ROWS = 512
_MAX_VALUES = 2**24
_WORDS_PER_VOCABULARY = 100

_Shape = tuple[int, ...] | None


class NotComparable(Exception):
    """A signature cannot be compared. The message says why."""


class _Refused(Exception):
    """The source fails on the rows that it was fed, or none can be generated for it."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """`meta_graph`, loaded before and after its conversion, and a generator of rows."""

    meta_graph: MetaGraphDef
    source: tf.compat.v1.Session
    result: tf.compat.v1.Session
    sampler: "Sampler"

    def largest_difference(self, signature: SignatureDef, given: Feeds | None) -> float:
        """Compares on the `given` rows and on generated ones.

        Raises NotComparable, or a ValueError whose message goes after the signature's name.
        """
        outputs = _deterministic_outputs(self.meta_graph, signature)
        if signature.outputs and not outputs:
            raise NotComparable(_NONDETERMINISTIC)
        differences = []
        if given is not None:
            try:
                differences.append(self._difference_on(given, outputs))
            except _Refused as refusal:
                raise ValueError(f"of the source refuses the inputs: {refusal}") from None
        try:
            differences.append(self._difference_on_generated_rows(signature, outputs))
        except _Refused as refusal:
            if not differences:
                advice = "Give rows of your own with --inputs, or in Python with inputs="
                raise NotComparable(f"{refusal}. {advice}") from None
        return max(differences)

    def _difference_on_generated_rows(self, signature: SignatureDef, outputs: list[str]) -> float:
        for feeds in list(self.sampler.attempts(signature)):
            try:
                return self._difference_on(feeds, outputs)
            except _Refused as refusal:
                cause = str(refusal)
        raise _Refused(f"the source refuses generated inputs ({cause})")

    def _difference_on(self, feeds: Feeds, outputs: list[str]) -> float:
        try:
            expected, again = self.source.run(outputs, feeds), self.source.run(outputs, feeds)
        except (tf.errors.OpError, ValueError) as error:
            raise _Refused(graph_defs.summarize(error)) from None
        if any(_differences(a, b).any() for a, b in zip(expected, again, strict=True)):
            raise NotComparable(_NONDETERMINISTIC)
        with graph_defs.value_errors("fails once converted", ValueError):
            actual = self.result.run(outputs, feeds)
            return max(map(_checked_difference, outputs, expected, actual), default=0.0)


def _deterministic_outputs(meta_graph: MetaGraphDef, signature: SignatureDef) -> list[str]:
    """Leaves out running metrics, whose reads and updates come in no fixed order."""
    names = signature_defs.output_names(signature)
    if "metric_variables" not in meta_graph.collection_def:
        return names
    collection = meta_graph.collection_def["metric_variables"]
    variables = [VariableDef.FromString(x).variable_name for x in collection.bytes_list.value]
    state = set(map(graph_defs.node_name, [*variables, *collection.node_list.value]))
    return [x for x in names if not state & graph_defs.names_needed_for(meta_graph.graph_def, [x])]


def _checked_difference(name: str, expected: np.ndarray, actual: np.ndarray) -> float:
    differences = _differences(expected, actual)
    largest = float(differences.max(initial=0))
    if largest and (
        np.isinf(largest) or (differences > _TOLERANCE * np.fmax(1, np.abs(expected))).any()
    ):
        raise ValueError(f"the output {name!r} differs from the source's by {largest:g}")
    return largest


def _differences(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """NaN equals NaN. Unequal shapes, strings and integers are infinitely far apart."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return np.array(np.inf)
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    if expected.dtype.kind not in "fc":
        return np.where(same, 0, np.inf)
    with np.errstate(all="ignore"):
        return np.where(same, 0, np.nan_to_num(abs(expected - actual), nan=np.inf, posinf=np.inf))


class Sampler:
    """Draws floats on and beside `boundaries`, and strings that the model's vocabularies hold."""

    def __init__(self, graph: GraphDef, folder: Path, boundaries: Sequence[float]) -> None:
        self._rng = np.random.default_rng(0)
        edges = np.array([*boundaries, 0, np.nan, np.inf, -np.inf], np.float32)
        self._edges = np.concatenate([edges, np.nextafter(edges, np.float32(np.inf))])
        self._words = np.array([b"unknown", *_vocabulary(graph, folder)], object)
        self._example_features = {
            feature.key.decode(errors="replace"): feature
            for body in graph_defs.bodies(graph)
            for node in body.nodes.values()
            for feature in graph_defs.parsed_features(body, node)
        }

    def attempts(self, signature: SignatureDef) -> Iterator[Feeds]:
        """Yields inputs with extreme values, then ordinary ones for a model that refuses those."""
        inputs = [info for _, info in sorted(signature.inputs.items())]
        int64_shapes = {_dimensions(info) for info in inputs if info.dtype == tf.int64}
        for extreme in (True, False):
            feeds: Feeds = {}
            for info in inputs:
                parts = self._tensor(info, extreme, int64_shapes)
                feeds.update(zip(signature_defs.tensor_names(info), parts, strict=True))
            if self._example_features and [info.dtype for info in inputs] == [tf.string]:
                yield {name: self._examples(x.shape, extreme) for name, x in feeds.items()}
            yield feeds

    def _tensor(
        self, info: TensorInfo, extreme: bool, int64_shapes: set[_Shape]
    ) -> list[np.ndarray]:
        if info.HasField("composite_tensor"):
            raise _Refused("an input is a composite tensor")
        dtype, dimensions = tf.as_dtype(info.dtype), _dimensions(info)
        if info.HasField("coo_sparse"):
            indices, shape = _one_value_per_row(len(dimensions) if dimensions else 2)
            return [indices, self._values(dtype, [_ROWS], extreme), shape]
        # TensorFlow 2 spreads a sparse tensor over three inputs.
        if dtype == tf.int64 and dimensions:
            rank = dimensions[-1]
            if rank > 0 and {(rank,), (-1, rank)} <= int64_shapes:
                indices, shape = _one_value_per_row(rank)
                return [shape if len(dimensions) == 1 else indices]
        declared = (-1,) if dimensions is None else dimensions
        sizes = [size if size >= 0 else 1 if i else _ROWS for i, size in enumerate(declared)]
        return [self._values(dtype, sizes, extreme)]

    def _values(self, dtype: tf.DType, shape: Sequence[int], extreme: bool) -> np.ndarray:
        rng = self._rng
        if math.prod(shape) > _MAX_VALUES:
            raise _Refused(f"an input of shape {list(shape)} is too large")
        if dtype == tf.string:
            return rng.choice(self._words, shape)
        values: np.ndarray
        if dtype.is_integer or dtype.is_bool:
            values = rng.integers(100 if extreme and dtype.is_integer else 2, size=shape)
        elif not dtype.is_floating:
            raise _Refused(f"an input has type {dtype.name}")
        elif extreme:
            spread = rng.standard_normal(shape) * 10.0 ** rng.integers(4, size=shape)
            values = np.where(rng.random(shape) < 0.5, rng.choice(self._edges, shape), spread)
        else:
            values = rng.random(shape)
        return np.asarray(values, dtype.as_numpy_dtype)

    def _examples(self, shape: tuple[int, ...], extreme: bool) -> np.ndarray:
        examples = [tf.train.Example() for _ in range(math.prod(shape))]
        lists = {tf.float32: "float_list", tf.int64: "int64_list", tf.string: "bytes_list"}
        for key, (_, dtype, size, _) in self._example_features.items():
            rows = self._values(dtype, [len(examples), size], extreme).tolist()
            for example, row in zip(examples, rows, strict=True):
                getattr(example.features.feature[key], lists[dtype]).value.extend(row)
        return np.array([x.SerializeToString() for x in examples], object).reshape(shape)


def _dimensions(info: TensorInfo) -> _Shape:
    shape = info.tensor_shape
    return None if shape.unknown_rank else tuple(dimension.size for dimension in shape.dim)


def _one_value_per_row(rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the indices and the dense shape of a sparse tensor."""
    shape = np.array([_ROWS] + [1] * (rank - 1), np.int64)
    return np.argwhere(np.ones(shape)), shape


def _vocabulary(graph: GraphDef, folder: Path) -> Iterator[bytes]:
    for body in graph_defs.bodies(graph):
        for node in body.nodes.values():
            if node.op.startswith(("LookupTableImport", "InitializeTable")):
                yield from body.strings(node.input[1])[:_WORDS_PER_VOCABULARY]
    for asset in sorted(filter(Path.is_file, folder.glob("assets/*"))):
        with asset.open("rb") as file:
            yield from file.read(2**16).splitlines()[:_WORDS_PER_VOCABULARY]
