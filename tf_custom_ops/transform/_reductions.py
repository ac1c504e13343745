"""Group-by analyzers: statistics of a whole tensor, of each element of a row, or for each key."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import math
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays, Moments, pack_strings
from tf_custom_ops._groups import (
    Count,
    Groups,
    Input,
    Max,
    Mean,
    Min,
    Plan,
    Request,
    Results,
    Role,
    Statistic,
    Variance,
)
from tf_custom_ops._tables import AnyTensor, Array, conversions
from tf_custom_ops.transform import _assets, _tracing, _values
from tf_custom_ops.transform._tracing import Outputs

_MAX_ELEMENTS = 2**28  # Of a result that has a number for each element of a row.
_MAX_SCALED = 1e150  # Its square fits float64.
# Transform's only entry in an empty vocabulary, since TensorFlow cannot load an empty file.
DUMMY_TOKEN = b"49d0cd50-04bb-48c0-bc6f-5b575dce351a"


class _GroupBys:
    """An analyzer that runs several group-bys over the same batches."""

    def __init__(self, plans: Mapping[str, Plan]) -> None:
        self._groups = {name: Groups(plan, types_may_differ=False) for name, plan in plans.items()}

    def update(self, batch: _tables.Batch) -> None:
        for groups in self._groups.values():
            groups.add(batch)

    def merge(self, other: _GroupBys) -> None:
        for name, groups in self._groups.items():
            groups.merge(other._groups[name])

    def finish(self) -> dict[str, Results]:
        return {name: groups.results() for name, groups in self._groups.items()}


def group_by(
    inputs: dict[str, tf.Tensor],
    plans: Mapping[str, Plan],
    extract: Callable[[dict[str, Results]], Arrays],
    arguments: object = (),
) -> Outputs:
    """`add_analyzer` for group-bys of `inputs`. `extract` gets the results of each plan."""
    arguments = [list(plan.statistics) for plan in plans.values()], arguments
    return _tracing.add_analyzer(inputs, functools.partial(_GroupBys, plans), extract, arguments)


class Reduction(NamedTuple):
    """Statistics of the column "x", which skip NaN, and how they become an analyzer's outputs.

    Attributes:
      extract: Turns the statistics into outputs. For the elements of a sparse tensor it also gets
        "is_absent", which marks those that no row has. Their statistics are 0.
      unseen: The outputs for a key that the data lacks, where they are not 0.
    """

    statistics: Mapping[str, Statistic]
    extract: Callable[[Arrays], Arrays]
    unseen: Mapping[str, float] = {}


@dataclasses.dataclass(eq=False)
class _OfFinite(Statistic):
    """A statistic of "x" that skips infinities as it does NaN."""

    statistic: Statistic

    def _requests(self) -> list[Request]:
        inputs: dict[Role, Input] = {"value": Input("x", conversions.as_finite, takes_vectors=True)}
        return [request._replace(inputs=inputs) for request in self.statistic._requests()]


def moments(fill_value: float) -> Reduction:
    """Outputs "mean" and "variance" of the finite values, or `fill_value` if there are none."""
    statistics = {"mean": _OfFinite(Mean("x")), "variance": _OfFinite(Variance("x", ddof=0))}

    def extract(stats: Arrays) -> Arrays:
        is_empty = np.isnan(stats["mean"]) | stats.get("is_absent", False)
        return {name: np.where(is_empty, fill_value, stats[name]) for name in statistics}

    return Reduction(statistics, extract)


def standardization(dtype: tf.DType, by_key: bool = False) -> Reduction:
    """Outputs "mean" and "variance", which are 0 without values, and the "scale" to divide by.

    The scale is the standard deviation. If that is 0, it is that of all keys together, or else 1.
    """
    statistics = {"mean": Mean("x"), "variance": Variance("x", ddof=0), "count": Count("x")}
    if dtype in (tf.int64, tf.uint64):
        statistics |= {"min": Min("x"), "max": Max("x")}

    def extract(stats: Arrays) -> Arrays:
        counts = stats["count"]
        mean, variance = (np.where(counts, stats[name], 0) for name in ("mean", "variance"))
        _refuse_huge(mean, scale := np.sqrt(variance))
        if "min" in stats:
            _values.refuse_rounded_integers(stats["min"], stats["max"], "x")
        if by_key and len(mean):
            scale = np.where(scale == 0, _overall_deviation(counts, mean, variance), scale)
        return {"mean": mean, "variance": variance, "scale": np.where(scale == 0, 1, scale)}

    return Reduction(statistics, extract, {"scale": 1})


def _overall_deviation(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Takes the moments of each key, and returns the standard deviation of all their values."""
    offsets = means - np.take_along_axis(means, counts.argmax(axis=0, keepdims=True), 0)
    deviation = np.sqrt(Moments(counts, offsets, variances).pooled().variance)
    # The means of equal values may differ by rounding.
    return np.where(deviation > np.spacing(np.abs(means).max(axis=0)), deviation, 0)


def extremes(dtype: tf.DType, fill_value: float = np.inf, for_scaling: bool = False) -> Reduction:
    """Outputs "min" and "max". For floats without values, those are ±`fill_value`."""
    fill_values = {"min": dtype.max if dtype.is_integer else fill_value}
    fill_values["max"] = 0 if dtype.is_unsigned else -fill_values["min"]

    def extract(stats: Arrays) -> Arrays:
        is_present = stats["count"] > 0
        if for_scaling:
            _refuse_huge(stats["min"][is_present], stats["max"][is_present])
        return {
            name: np.where(is_present, stats[name], np.array(fill_values[name], stats[name].dtype))
            for name in fill_values
        }

    return Reduction({"min": Min("x"), "max": Max("x"), "count": Count("x")}, extract)


def _refuse_huge(*statistics: np.ndarray) -> None:
    if not all(np.all(np.abs(each.astype(np.float64)) <= _MAX_SCALED) for each in statistics):
        raise ValueError(
            f"x holds infinity or values beyond {_MAX_SCALED:g}, which cannot be scaled: clip "
            "them, or replace them with NaN"
        )


def reduce(x: AnyTensor, reduction: Reduction, elementwise: bool) -> tuple[Outputs, tf.TensorShape]:
    """Adds the analyzer. Returns its outputs, and the shape of each."""
    shape = x.shape[1:] if elementwise else tf.TensorShape([])
    if elementwise and (isinstance(x, tf.RaggedTensor) or not x.shape.rank):
        raise NotImplementedError(
            f"{_tracing.describe('x', x)} is {_values.type_name(x)}, which has no statistics by "
            "element: make it dense or sparse, or reduce all dimensions"
        )
    if shape.rank and not (isinstance(x, tf.Tensor) and shape.num_elements()):
        outputs = _reduce_by_index(x, reduction)
    else:
        values = tf.reshape(x, [-1, shape.num_elements()]) if shape.rank else _values.flat(x)

        def extract(results: dict[str, Results]) -> Arrays:
            stats = reduction.extract(_arrays(results["all"], values.shape.rank))
            return {name: part.reshape(shape) for name, part in stats.items()}

        outputs = group_by({"x": values}, {"all": Plan([], reduction.statistics)}, extract)
    return outputs, shape


def for_stored_values(x: AnyTensor, statistic: tf.Tensor) -> tf.Tensor:
    """Makes a result of `reduce` broadcast to the stored values of `x`."""
    if isinstance(x, tf.SparseTensor) and statistic.shape.rank:
        return tf.gather_nd(statistic, x.indices[:, 1:])
    return statistic


def reduce_by_key(
    x: AnyTensor,
    key: AnyTensor,
    reduction: Reduction,
    elementwise: bool,
    filename: str | None,
    file_columns: Callable[[Arrays], list[np.ndarray]],
) -> Callable[[str, tf.DType], tf.Tensor]:
    """Returns a function from an output's name and a dtype to its entry for each value of `x`.

    With a `filename`, it also writes a file whose columns are those that `file_columns` returns.
    """
    keys, shape = _values.keys_for(x, key), x.shape[1:] if elementwise else tf.TensorShape([])
    if not elementwise:
        inputs = {"x": _values.flat(x), "key": _values.broadcast_flat(x, keys)}
    elif isinstance(x, tf.Tensor) and shape.num_elements() and filename is None:
        keys = _values.flat(keys)
        inputs = {"x": tf.reshape(x, [-1, shape.num_elements()]), "key": keys}
    else:
        raise NotImplementedError(
            f"{_tracing.describe('x', x)} is {_values.type_name(x)}, but elementwise=True by key "
            "needs a dense tensor with rows of a known shape, and no key_vocabulary_filename"
        )

    def extract(results: dict[str, Results]) -> Arrays:
        stats = reduction.extract(_arrays(results["keys"], 1 + elementwise))
        texts = results["keys"].keys["key"].strings()
        result = pack_strings(texts)
        if filename is not None:
            result["file"] = _per_key_file(texts, file_columns(stats))
        for name, part in stats.items():
            unseen = np.full([1, *shape], reduction.unseen.get(name, 0), part.dtype)
            result[name] = np.concatenate([unseen, part.reshape([-1, *shape])])
        return result

    outputs = group_by(inputs, {"keys": Plan("key", reduction.statistics)}, extract)
    if filename is not None:
        outputs.file(per_key_filename(filename))
    rows = outputs.find(keys) + 1
    return lambda name, dtype: tf.gather(outputs.tensor(name, dtype, [None, *shape]), rows)


def count_keys(keys: tf.Tensor, with_file: bool = False) -> Outputs:
    """Outputs the distinct keys as sorted text, and their "counts"."""

    def extract(results: dict[str, Results]) -> Arrays:
        texts, order = sort_as_text(results["keys"].keys["key"])
        counts = np.asarray(results["keys"].statistics["count"].values)[order]
        result = pack_strings(texts) | {"counts": counts}
        return result | {"file": _per_key_file(texts, [counts])} if with_file else result

    if keys.dtype.is_floating:  # Six decimals, as in Transform, unless they lose something.
        keys = tf.boolean_mask(keys, ~tf.math.is_nan(keys))
        short, full = tf.as_string(keys), tf.as_string(keys, precision=16, scientific=True)
        is_exact = tf.cast(tf.strings.to_number(short, tf.float64), keys.dtype) == keys
        keys = tf.where(is_exact, short, full)
    keys = keys if keys.dtype.is_integer else _values.as_text(keys)
    return group_by({"key": keys}, {"keys": Plan("key", {"count": Count()})}, extract)


def sort_as_text(keys: Array) -> tuple[tf.Tensor, np.ndarray]:
    """Takes sorted strings or integers. Returns them sorted as text, and their old indices."""
    if keys.is_text:
        return keys.strings(), np.arange(len(keys))
    digits = np.asarray(keys.values).astype("S20")
    order = np.argsort(digits)
    return tf.constant(digits[order], tf.string), order


def fingerprint_order(texts: tf.Tensor) -> np.ndarray:
    """Returns the order of the strings' SHA-1 digests."""
    digests = map(operator.methodcaller("digest"), map(hashlib.sha1, texts.numpy().tolist()))
    return np.argsort(np.frombuffer(b"".join(digests), "S20"))


def format_numbers(numbers: np.ndarray) -> tf.Tensor:
    """Returns the shortest text that reads back as each number."""
    return tf.constant(numbers.astype("S32"), tf.string)


def has_line_break(texts: tf.Tensor) -> np.ndarray:
    packed = pack_strings(texts)
    breaks = np.flatnonzero((packed["key_bytes"] == ord("\n")) | (packed["key_bytes"] == ord("\r")))
    result = np.zeros(len(texts), bool)
    result[np.searchsorted(_tables.splits_of(packed["key_lengths"]), breaks, "right") - 1] = True
    return result


def per_key_filename(filename: str) -> str:
    return _assets.per_key_name(filename or f"vocab_{tf.get_current_name_scope()}")


def _per_key_file(keys: tf.Tensor, columns: list[np.ndarray]) -> np.ndarray:
    """Returns a file with the line "number,number key" for each key without a line break."""
    lines = tf.strings.join([tf.strings.join(list(map(format_numbers, columns)), ","), keys], " ")
    order = fingerprint_order(keys)
    lines = tf.gather(lines, order[~has_line_break(keys)[order]])
    return _assets.encode(lines if len(lines) else tf.constant([b"1 " + DUMMY_TOKEN]), "text")


def _reduce_by_index(x: tf.Tensor | tf.SparseTensor, reduction: Reduction) -> Outputs:
    """Groups the values by their index in a row. The result fits the largest row."""
    if isinstance(x, tf.Tensor):
        x = tf.SparseTensor(
            tf.where(tf.ones_like(x, tf.bool)), _values.flat(x), tf.shape(x, tf.int64)
        )
    declared = [size or 0 for size in x.shape[1:]]
    indices = {f"index {axis}": x.indices[:, axis] for axis in range(1, x.shape.rank)}

    def extract(results: dict[str, Results]) -> Arrays:
        shape = np.maximum(results["shape"].statistics["shape"].values[0], declared).tolist()
        if math.prod(shape) > _MAX_ELEMENTS:
            raise ValueError(f"rows of shape {shape} have more than {_MAX_ELEMENTS} elements")
        positions = tuple(np.asarray(array.values) for array in results["elements"].keys.values())
        stats = {}
        for name, part in _arrays(results["elements"], 1).items():
            stats[name] = np.zeros(shape, part.dtype)
            stats[name][positions] = part
        stats["is_absent"] = np.ones(shape, bool)
        stats["is_absent"][positions] = False
        return reduction.extract(stats)

    plans = {
        "elements": Plan(list(indices), reduction.statistics),
        "shape": Plan([], {"shape": Max("shape")}),
    }
    shape = tf.reshape(x.dense_shape[1:], [1, len(declared)])
    return group_by({"x": x.values, "shape": shape, **indices}, plans, extract)


def _arrays(results: Results, rank: int) -> Arrays:
    """Returns each statistic with this rank, so that a row count broadcasts to vectors."""
    arrays = {name: np.asarray(array.values) for name, array in results.statistics.items()}
    return {name: part[:, None] if part.ndim < rank else part for name, part in arrays.items()}
