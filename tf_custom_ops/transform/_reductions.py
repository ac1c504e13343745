"""Statistics of a tensor: of all its values, of each element of a row, or for each key."""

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
from tf_custom_ops._analysis import Arrays, pack_strings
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
    Sum,
    Variance,
)
from tf_custom_ops._quantiles import SketchedColumn, Summaries
from tf_custom_ops._tables import AnyTensor, Array, conversions
from tf_custom_ops.transform import _assets, _tracing, _values
from tf_custom_ops.transform._tracing import AnalyzerCall, Outputs


class GroupBys:
    """Several group-bys, each of its own columns. No column's dtype may drift."""

    def __init__(self, plans: Mapping[str, Plan]) -> None:
        self._groups = {name: Groups(plan, may_drift=False) for name, plan in plans.items()}

    def update(self, batch: _tables.Batch) -> None:
        for groups in self._groups.values():
            groups.add(batch)

    def merge(self, other: GroupBys) -> None:
        for name, groups in self._groups.items():
            groups.merge(other._groups[name])

    def finish(self) -> dict[str, Results]:
        return {name: groups.results() for name, groups in self._groups.items()}


class Sketches:
    """A quantile summary of the vector `name` or, given a width, of each column of that matrix.

    `weights` names a vector with a weight for each row.
    """

    def __init__(
        self, name: str, weights: str | None, dtype: tf.DType, epsilon: float, width: int | None
    ) -> None:
        self._weights = weights
        self._column = SketchedColumn(name, dtype, epsilon, width)

    def update(self, batch: _tables.Batch) -> None:
        weights = None if self._weights is None else batch.columns[self._weights]
        self._column.update(_tables.Batch(batch.columns, weights, batch.first_row))

    def merge(self, other: Sketches) -> None:
        self._column.merge(other._column.sketch)

    def finish(self) -> Summaries:
        return self._column.sketch._summaries()


class Covariance:
    """That of the population, between the columns of the matrix `name`. None without rows.

    Products are summed about each batch's own mean, so a large mean costs no precision.
    """

    def __init__(self, name: str, width: int) -> None:
        self._name = name
        self._count, self._mean, self._products = 0, np.zeros(width), np.zeros([width, width])

    def update(self, batch: _tables.Batch) -> None:
        rows = tf.cast(batch.columns[self._name].numbers(), tf.float64)
        mean = tf.reduce_mean(rows, axis=0)
        rows -= mean
        self._join(len(rows), mean.numpy(), tf.matmul(rows, rows, transpose_a=True).numpy())

    def merge(self, other: Covariance) -> None:
        self._join(other._count, other._mean, other._products)

    def finish(self) -> np.ndarray | None:
        return self._products / self._count if self._count else None

    @np.errstate(invalid="ignore")
    def _join(self, count: int, mean: np.ndarray, products: np.ndarray) -> None:
        if count:
            share, step = count / (self._count + count), mean - self._mean
            self._products = self._products + products + np.outer(step, step) * self._count * share
            self._mean = self._mean + step * share
            self._count += count


MAX_ELEMENTS = 2**28  # Of a result that has a number for each element of a row.
_LARGEST_SCALED = 1e150  # Its square fits float64.


class Reduction(NamedTuple):
    """Statistics of the column "x". They skip NaN.

    An element that is never stored has zeros, and "is_absent".
    """

    statistics: Mapping[str, Statistic]
    extract: Callable[[Arrays], Arrays]
    unseen: Mapping[str, float] = {}  # The parts that are not 0 for a key that the data lacks.


@dataclasses.dataclass(eq=False)
class _OfFinite(Statistic):
    """A statistic of "x" that skips infinities as it does NaN."""

    statistic: Statistic

    def _requests(self) -> list[Request]:
        inputs: dict[Role, Input] = {"value": Input("x", conversions.as_finite, takes_vectors=True)}
        return [request._replace(inputs=inputs) for request in self.statistic._requests()]


def moments(fill_value: float) -> Reduction:
    """The parts "mean" and "variance" of the finite values, or `fill_value`."""
    statistics = {"mean": _OfFinite(Mean("x")), "variance": _OfFinite(Variance("x", ddof=0))}

    def extract(found: Arrays) -> Arrays:
        is_empty = np.isnan(found["mean"]) | found.get("is_absent", False)
        return {name: np.where(is_empty, fill_value, found[name]) for name in statistics}

    return Reduction(statistics, extract)


def standardization(dtype: tf.DType, by_key: bool = False) -> Reduction:
    """The parts "mean" and "variance", which are 0 without values, and the "scale" to divide by.

    The scale is the standard deviation. If that is 0, it is that of all keys together, or else 1.
    """
    statistics = {"mean": Mean("x"), "variance": Variance("x", ddof=0), "numbers": Count("x")}
    if dtype in (tf.int64, tf.uint64):
        statistics |= {"min": Min("x"), "max": Max("x")}

    def extract(found: Arrays) -> Arrays:
        counts = found["numbers"]
        mean, variance = (np.where(counts, found[name], 0) for name in ("mean", "variance"))
        _refuse_huge(mean, scale := np.sqrt(variance))
        if "min" in found:
            _values.refuse_rounded_integers(found["min"], found["max"], "x")
        if by_key and len(mean):
            scale = np.where(scale == 0, _overall_deviation(counts, mean, variance), scale)
        return {"mean": mean, "variance": variance, "scale": np.where(scale == 0, 1, scale)}

    return Reduction(statistics, extract, {"scale": 1})


def _overall_deviation(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Takes the moments of each key, and returns the standard deviation of all their values."""
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    offsets = means - np.take_along_axis(means, counts.argmax(axis=0, keepdims=True), 0)
    offsets -= np.sum(shares * offsets, axis=0)
    deviation = np.sqrt(np.sum(shares * (variances + offsets**2), axis=0))
    # The means of equal values may differ by rounding.
    return np.where(deviation > np.spacing(np.abs(means).max(axis=0)), deviation, 0)


def total() -> Reduction:
    """The part "sum"."""
    return Reduction({"sum": Sum("x")}, dict)


def extremes(dtype: tf.DType, fill_value: float = np.inf, for_scaling: bool = False) -> Reduction:
    """The parts "min" and "max". Without values they are `fill_value` and `-fill_value`, if floats."""
    fill_values = {"min": dtype.max if dtype.is_integer else fill_value}
    fill_values["max"] = 0 if dtype.is_unsigned else -fill_values["min"]

    def extract(found: Arrays) -> Arrays:
        is_present = found["numbers"] > 0
        if for_scaling:
            _refuse_huge(found["min"][is_present], found["max"][is_present])
        return {
            name: np.where(is_present, found[name], np.array(fill_values[name], found[name].dtype))
            for name in fill_values
        }

    return Reduction({"min": Min("x"), "max": Max("x"), "numbers": Count("x")}, extract)


def _refuse_huge(*statistics: np.ndarray) -> None:
    if not all(np.all(np.abs(each.astype(np.float64)) <= _LARGEST_SCALED) for each in statistics):
        raise ValueError(
            f"x holds infinity or values beyond {_LARGEST_SCALED:g}, which cannot be scaled: clip "
            "them, or replace them with NaN"
        )


def reduce(x: AnyTensor, reduction: Reduction, elementwise: bool) -> Callable[..., tf.Tensor]:
    """Returns a function from the name of a part and a dtype to its tensor."""
    shape = x.shape[1:] if elementwise else tf.TensorShape([])
    if elementwise and (isinstance(x, tf.RaggedTensor) or not x.shape.rank):
        raise NotImplementedError(
            f"{_tracing.describe('x', x)} is {_values.kind(x)}, which has no statistics by "
            "element: make it dense or sparse, or reduce all dimensions"
        )
    if shape.rank and not (isinstance(x, tf.Tensor) and shape.num_elements()):
        outputs = _reduce_by_index(x, reduction)
    else:
        values = tf.reshape(x, [-1, shape.num_elements()]) if shape.rank else _values.flat(x)

        def extract(results: dict[str, Results]) -> Arrays:
            found = reduction.extract(_arrays(results["all"], values.shape.rank))
            return {name: part.reshape(shape) for name, part in found.items()}

        outputs = _group_by({"x": values}, {"all": Plan([], reduction.statistics)}, extract)
    return functools.partial(outputs.tensor, shape=shape)


def at_values(x: AnyTensor, statistic: tf.Tensor) -> tf.Tensor:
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
    for_file: Callable[[Arrays], list[np.ndarray]],
) -> Callable[[str, tf.DType], tf.Tensor]:
    """Like `reduce`, but a part broadcasts to the stored values."""
    keys, shape = _values.keys_for(x, key), x.shape[1:] if elementwise else tf.TensorShape([])
    if not elementwise:
        inputs = {"x": _values.flat(x), "key": _values.spread(x, keys)}
    elif isinstance(x, tf.Tensor) and shape.num_elements() and filename is None:
        keys = _values.flat(keys)
        inputs = {"x": tf.reshape(x, [-1, shape.num_elements()]), "key": keys}
    else:
        raise NotImplementedError(
            f"{_tracing.describe('x', x)} is {_values.kind(x)}, but elementwise=True by key needs "
            "a dense tensor with rows of a known shape, and no key_vocabulary_filename"
        )

    def extract(results: dict[str, Results]) -> Arrays:
        found = reduction.extract(_arrays(results["keys"], 1 + elementwise))
        texts = results["keys"].keys["key"].strings()
        result = pack_strings(texts)
        if filename is not None:
            result["file"] = file_by_key(texts, for_file(found))
        for name, part in found.items():
            unseen = np.full([1, *shape], reduction.unseen.get(name, 0), part.dtype)
            result[name] = np.concatenate([unseen, part.reshape([-1, *shape])])
        return result

    outputs = _group_by(inputs, {"keys": Plan("key", reduction.statistics)}, extract)
    if filename is not None:
        outputs.file(name_file_by_key(filename))
    rows = outputs.find(keys) + 1
    return lambda part, dtype: tf.gather(outputs.tensor(part, dtype, [None, *shape]), rows)


def count_keys(keys: tf.Tensor, with_file: bool = False) -> Outputs:
    """The outputs has the keys as text, in the order of their text, and the part "counts"."""

    def extract(results: dict[str, Results]) -> Arrays:
        texts, order = in_text_order(results["keys"].keys["key"])
        counts = np.asarray(results["keys"].statistics["count"].values)[order]
        result = pack_strings(texts) | {"counts": counts}
        return result | {"file": file_by_key(texts, [counts])} if with_file else result

    if keys.dtype.is_floating:  # Six decimals, as in Transform, unless they lose something.
        keys = tf.boolean_mask(keys, ~tf.math.is_nan(keys))
        short, full = tf.as_string(keys), tf.as_string(keys, precision=16, scientific=True)
        is_exact = tf.cast(tf.strings.to_number(short, tf.float64), keys.dtype) == keys
        keys = tf.where(is_exact, short, full)
    keys = keys if keys.dtype.is_integer else _values.as_text(keys)
    return _group_by({"key": keys}, {"keys": Plan("key", {"count": Count()})}, extract)


def in_text_order(keys: Array) -> tuple[tf.Tensor, np.ndarray]:
    """Takes sorted strings or integers. Returns them sorted as text, and where each one was."""
    if keys.is_text:
        return keys.strings(), np.arange(len(keys))
    digits = np.asarray(keys.values).astype("S20")
    order = np.argsort(digits)
    return tf.constant(digits[order], tf.string), order


def in_fingerprint_order(texts: tf.Tensor) -> np.ndarray:
    """Returns the order of the strings' SHA-1 digests."""
    digests = map(operator.methodcaller("digest"), map(hashlib.sha1, texts.numpy().tolist()))
    return np.argsort(np.frombuffer(b"".join(digests), "S20"))


def format_numbers(numbers: np.ndarray) -> tf.Tensor:
    """Returns the shortest text that reads back as each number."""
    return tf.constant(numbers.astype("S32"), tf.string)


def has_line_break(texts: tf.Tensor) -> np.ndarray:
    packed = pack_strings(texts)
    breaks = np.flatnonzero((packed["key_bytes"] == ord("\n")) | (packed["key_bytes"] == ord("\r")))
    marks = np.zeros(len(texts), bool)
    marks[np.searchsorted(_tables.splits_of(packed["key_lengths"]), breaks, "right") - 1] = True
    return marks


def name_file_by_key(filename: str) -> str:
    return _assets.plain_name(filename or f"vocab_{tf.get_current_name_scope()}")


def file_by_key(keys: tf.Tensor, columns: list[np.ndarray]) -> np.ndarray:
    """Has the line "number,number key" for each key that fits on a line."""
    lines = tf.strings.join([tf.strings.join(list(map(format_numbers, columns)), ","), keys], " ")
    order = in_fingerprint_order(keys)
    lines = tf.gather(lines, order[~has_line_break(keys)[order]])
    return _assets.encode(lines if len(lines) else tf.constant([b"1 " + NO_TOKEN]), "text")


# What Transform writes in place of an empty vocabulary, which TensorFlow could not load.
NO_TOKEN = b"49d0cd50-04bb-48c0-bc6f-5b575dce351a"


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
        if math.prod(shape) > MAX_ELEMENTS:
            raise ValueError(f"rows of shape {shape} have more than {MAX_ELEMENTS} elements")
        places = tuple(np.asarray(array.values) for array in results["elements"].keys.values())
        found = {}
        for name, part in _arrays(results["elements"], 1).items():
            found[name] = np.zeros(shape, part.dtype)
            found[name][places] = part
        found["is_absent"] = np.ones(shape, bool)
        found["is_absent"][places] = False
        return reduction.extract(found)

    plans = {
        "elements": Plan(list(indices), reduction.statistics),
        "shape": Plan([], {"shape": Max("shape")}),
    }
    shape = tf.reshape(x.dense_shape[1:], [1, len(declared)])
    return _group_by({"x": x.values, "shape": shape, **indices}, plans, extract)


def _group_by(
    inputs: dict[str, tf.Tensor],
    plans: Mapping[str, Plan],
    extract: Callable[[dict[str, Results]], Arrays],
) -> Outputs:
    statistics = [list(plan.statistics) for plan in plans.values()]
    return _tracing.add_analyzer(
        AnalyzerCall(inputs, functools.partial(GroupBys, plans), extract, statistics)
    )


def _arrays(results: Results, rank: int) -> Arrays:
    """Gives all statistics this rank, so that a count of rows broadcasts to those of vectors."""
    arrays = {name: np.asarray(array.values) for name, array in results.statistics.items()}
    return {name: part[:, None] if part.ndim < rank else part for name, part in arrays.items()}
