"""Turns the splits of an export, which test integers, into conditions on named features.

A numeric column is bucketized before the trees read it. A categorical column drops an input's
missing values, and maps the others to ids:

    indices = Where(NotEqual(input, missing))
    ids = SparseToDense(indices, shape, lookup(GatherNd(input, indices)), fill)

The trees read the ids, with a fill of 0, or an indicator: Sum(OneHot(ids)), with a fill of -1.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._graphs import builtin_ops, old_ops
from tf_custom_ops.trees._export_inputs import (
    Sources,
    View,
    as_text,
    find_slice,
    find_view,
    row_width,
    skip_reshaping,
)
from tf_custom_ops.trees._forest import Operator

_HASHES = ("StringToHashBucketFast", "SparseCross", "SparseCrossHashed")

# Returns the values of tensors that need no input.
_Evaluate = Callable[[Sequence[tf.Tensor]], list[np.ndarray]]
# Takes the name of an input and an id to the name of a feature, if the id has a meaning.
_Namer = Callable[[str, int], str | None]


class Condition(NamedTuple):
    """The test of a split. With the defaults, it holds if a row has the feature's category."""

    feature: int
    operator: Operator = Operator.AT_LEAST
    threshold: float = 0.5
    holds_if_missing: bool = False


class GraphFeature(NamedTuple):
    """A column of `tensor` or, if `equals` is given, whether that column has this value."""

    name: str  # It need not be unique.
    tensor: tf.Tensor
    column: int
    equals: int | None = None
    # If missing values are filled with `equals`, the indices of the other values.
    present: tf.Tensor | None = None

    @property
    def holds_integers(self) -> bool:
        return self.equals is None and self.tensor.dtype.is_integer


class _Ids(NamedTuple):
    """A categorical column's dense matrix of ids. `view` is its input, if that is known."""

    view: View | None
    name: _Namer
    is_hash: bool
    fill: int
    indices: tf.Tensor  # Where the matrix holds an id, and not `fill`.


class FeatureFinder:
    """Finds the feature that each split reads. `found` lists them, in the order of discovery."""

    def __init__(
        self,
        buckets: list[tf.Tensor],
        sources: Sources,
        evaluate: _Evaluate,
        reads: Iterable[tuple[int, int]],
    ) -> None:
        """`buckets` are Predict's inputs. `reads` has each split's feature id and dimension."""
        self.found: list[GraphFeature] = []
        self._buckets, self._sources = buckets, sources
        self._categories = _Categories(sources, evaluate)
        self._least_widths: dict[int, int] = collections.defaultdict(int)
        for feature_id, dimension in reads:
            self._least_widths[feature_id] = max(self._least_widths[feature_id], dimension + 1)
        self._indices: dict[tuple[object, ...], int] = {}
        self._behind = functools.cache(self._sources.behind)
        # One op gives the boundaries of all features, and each run of the Session takes time.
        self._outputs_of = functools.cache(lambda op: evaluate(op.outputs))

    def input_name(self, feature_id: int) -> str:
        """The name of the input behind a feature. Several are joined as in a crossed column."""
        return "_X_".join(self._behind(self._buckets[feature_id].name)) or "(no input)"

    def condition(
        self, feature_id: int, dimension: int, bucket: int, is_equality: bool
    ) -> tuple[Condition, bool]:
        """Translates a split that sends rows left if they have `bucket`, or at most `bucket`.

        Returns a condition, and whether the rows for which it holds go left.
        """
        if is_equality:
            return self._equal_to(feature_id, dimension, bucket), True
        tensor = self._buckets[feature_id]
        number = functools.partial(self._numeric_feature, feature_id, dimension)
        if dimension == 0 and (indicator := self._categories.find_indicator(tensor)):
            ids, id = indicator
            name = self._category_name(feature_id, ids, ids.view and ids.view.name, id)
            count = self._index((tensor.name, 0), GraphFeature(name, tensor, 0))
            if bucket == 0:
                return Condition(count), False
            return Condition(count, Operator.AT_MOST, bucket), True
        search = self._find_bucketize(tensor)
        if search is None:
            return Condition(number(tensor), Operator.AT_MOST, bucket), True
        floats, boundaries = search.op.inputs[search.value_index], self._boundaries_of(search)
        if bucket < 0:
            return Condition(number(floats), Operator.BELOW, -np.inf), True
        if search.op.type != "Bucketize":
            (limit,) = builtin_ops.largest_up_to(np.array([bucket]), boundaries)
            return Condition(number(floats), Operator.AT_MOST, limit, holds_if_missing=True), True
        if bucket < len(boundaries):
            return Condition(number(floats), Operator.BELOW, boundaries[bucket]), True
        return Condition(number(floats), Operator.AT_MOST, np.inf, holds_if_missing=True), True

    def _equal_to(self, feature_id: int, dimension: int, id: int) -> Condition:
        tensor = self._buckets[feature_id]
        ids = self._categories.find_ids(tensor)
        view = ids.view if ids else find_view(tensor, self._sources)
        subject = view and view.column_name(dimension, self._least_widths[feature_id])
        name = self._category_name(feature_id, ids, subject, id)
        present = ids.indices if ids and ids.fill == id else None
        feature = GraphFeature(name, tensor, dimension, equals=id, present=present)
        index = self._index((tensor.name, dimension, id), feature)
        return Condition(index, holds_if_missing=present is not None)

    def _find_bucketize(self, buckets: tf.Tensor) -> tf.Tensor | None:
        """Returns the output of the Bucketize op behind `buckets`, if its boundaries are fixed."""
        search = skip_reshaping(buckets, self._sources)
        op = search.op
        if self._sources.get(search.name) or row_width(search) not in (None, row_width(buckets)):
            return None
        if op.type == "Bucketize":
            has_nan = np.isnan(op.get_attr("boundaries")).any()
            return search if op.inputs[0].dtype == tf.float32 and not has_nan else None
        if old_ops.old_name(op.type) == old_ops.BUCKETIZE:
            return None if self._behind(_learned_boundaries(search).name) else search
        return None

    def _boundaries_of(self, search: tf.Tensor) -> np.ndarray:
        if search.op.type == "Bucketize":
            return np.array(search.op.get_attr("boundaries"), np.float32)
        tensor = _learned_boundaries(search)
        return self._outputs_of(tensor.op)[tensor.value_index]

    def _numeric_feature(self, feature_id: int, dimension: int, tensor: tf.Tensor) -> int:
        view = find_view(tensor, self._sources)
        if view and (name := view.column_name(dimension, self._least_widths[feature_id])):
            # A numeric and a bucketized column of one input make one feature.
            return self._index((view.source, name), GraphFeature(name, tensor, dimension))
        name = self._function_of_inputs("f", feature_id)
        return self._index((tensor.name, dimension), GraphFeature(name, tensor, dimension))

    def _category_name(
        self, feature_id: int, ids: _Ids | None, subject: str | None, id: int
    ) -> str:
        if subject and (name := ids.name(subject, id) if ids else f"{subject}={id}"):
            return name
        function = "hash" if ids and ids.is_hash else "f"
        return f"{self._function_of_inputs(function, feature_id)}={id}"

    def _function_of_inputs(self, function: str, feature_id: int) -> str:
        return f"{function}({', '.join(self._behind(self._buckets[feature_id].name))})"

    def _index(self, key: tuple[object, ...], feature: GraphFeature) -> int:
        """Returns the index of the feature with this key, and adds `feature` if there is none."""
        if key not in self._indices:
            self._indices[key] = len(self.found)
            self.found.append(feature)
        return self._indices[key]


def make_distinct(names: Sequence[str]) -> list[str]:
    """Numbers the names that occur more than once: `f(x) #1`, `f(x) #2`."""
    counts = collections.Counter(names)
    numbers = {name: itertools.count(1) for name in counts}

    def numbered(name: str) -> str:
        return next(new for n in numbers[name] if (new := f"{name} #{n}") not in counts)

    return [name if counts[name] == 1 else numbered(name) for name in names]


def _learned_boundaries(search: tf.Tensor) -> tf.Tensor:
    return search.op.inputs[len(search.op.outputs) + search.value_index]


class _Categories:
    """Recognizes the graphs of categorical columns. Its methods return None for any other."""

    def __init__(self, sources: Sources, evaluate: _Evaluate) -> None:
        self._sources, self._evaluate = sources, evaluate
        self._found: dict[str, _Ids | None] = {}

    def find_ids(self, tensor: tf.Tensor) -> _Ids | None:
        dense = self._skip(tensor, "Identity", "Cast")
        if dense.name not in self._found:
            self._found[dense.name] = self._read_ids(dense)
        return self._found[dense.name]

    def find_indicator(self, tensor: tf.Tensor) -> tuple[_Ids, int] | None:
        """If `tensor` counts how often each row has one id, returns all ids and that one."""
        column = skip_reshaping(tensor, self._sources)
        if column.op.type != "Unpack" or (found := find_slice(column)) is None:
            return None
        total = self._operands(self._skip(found[0], "Cast"), "Sum")
        one_hot = total and self._operands(total[0], "OneHot")
        if not one_hot or total[0].op.get_attr("axis") != -1:
            return None
        is_count = all(map(_is_constant, [total[1], *one_hot[2:4]], [-2, 1, 0]))  # Axis, on, off.
        ids = self.find_ids(one_hot[0])
        return (ids, column.value_index) if is_count and ids and ids.fill < 0 else None

    def _read_ids(self, dense: tf.Tensor) -> _Ids | None:
        if not (operands := self._operands(dense, "SparseToDense")) or not dense.dtype.is_integer:
            return None
        indices, _, values, fill = operands
        if (fill := tf.get_static_value(fill)) is None:
            return None
        keys, namer = (
            self._with_oov_buckets(values)
            or self._with_default_id(values)
            or self._without_fallback(values)
        )
        is_hash = values.op.type in _HASHES
        return _Ids(self._view(indices, keys), namer, is_hash, int(fill), indices)

    def _without_fallback(self, values: tf.Tensor) -> tuple[tf.Tensor, _Namer]:
        """A lookup in a vocabulary, or integers that are their own ids."""
        if not (lookup := self._lookup(values)):
            return values, lambda name, id: f"{name}={id}"
        keys, words, default = lookup

        def namer(name: str, id: int) -> str | None:
            options = words.get(id, [])
            if len(options) == 1 and id != default:
                return f"{name}={options[0]}"
            options = options + ["unknown"] * (id == default)
            return f"{name} is {' or '.join(options)}" if options else None

        return keys, namer

    def _with_oov_buckets(self, values: tf.Tensor) -> tuple[tf.Tensor, _Namer] | None:
        """Select(found != default, found, hash(keys) + the size of the vocabulary)."""
        if not (select := self._operands(values, "Select", "SelectV2")):
            return None
        test = self._operands(select[0], "NotEqual")
        total = self._operands(select[2], "Add", "AddV2")
        if not (test and total and test[0] is select[1] and (lookup := self._lookup(select[1]))):
            return None
        keys, words, default = lookup
        if not _is_constant(test[1], default) or default in words:
            return None
        if total[0].op.type not in _HASHES or self._sources.behind(total[1].name):
            return None
        (first,) = self._evaluate([total[1]])
        count = total[0].op.get_attr("num_buckets")
        if max(words, default=-1) >= first:
            return None
        _, name_word = self._without_fallback(select[1])

        def namer(name: str, id: int) -> str | None:
            if id < first:
                return name_word(name, id)
            return f"{name} is unknown" + (f", bucket {id - first}" if count > 1 else "")

        return keys, namer

    def _with_default_id(self, values: tf.Tensor) -> tuple[tf.Tensor, _Namer] | None:
        """Select(keys < 0 or keys >= count, Fill(default), keys)."""
        if not (select := self._operands(values, "Select", "SelectV2")):
            return None
        either, fill = self._operands(select[0], "LogicalOr"), self._operands(select[1], "Fill")
        if not (either and fill):
            return None
        below, above = self._operands(either[0], "Less"), self._operands(either[1], "GreaterEqual")
        keys = select[2]
        if not (below and above and below[0] is above[0] is keys and _is_constant(below[1], 0)):
            return None
        default, count = tf.get_static_value(fill[1]), tf.get_static_value(above[1])
        if default is None or count is None:
            return None

        def namer(name: str, id: int) -> str | None:
            if id == default:
                return f"{name} is {id} or out of range"
            return f"{name}={id}" if 0 <= id < count else None

        return keys, namer

    def _lookup(self, values: tf.Tensor) -> tuple[tf.Tensor, dict[int, list[str]], int] | None:
        """Returns the keys that are looked up, the words of each id, and the id of all others."""
        if not (operands := self._operands(values, "LookupTableFindV2")):
            return None
        table, keys, default = operands
        if table.op.type != "HashTableV2" or (default := tf.get_static_value(default)) is None:
            return None
        with table.graph.as_default():
            contents = tf.raw_ops.LookupTableExportV2(
                table_handle=table, Tkeys=keys.dtype, Tvalues=values.dtype
            )
        vocabulary, ids = self._evaluate(contents)
        words = collections.defaultdict(list)
        for word, id in sorted(zip(vocabulary.tolist(), ids.tolist(), strict=True)):
            words[id].append(as_text(word))
        return keys, words, int(default)

    def _view(self, indices: tf.Tensor, keys: tf.Tensor) -> View | None:
        """Finds the source whose values that are not missing are `keys`, and lie at `indices`."""
        indices, keys = (skip_reshaping(x, self._sources) for x in (indices, keys))
        if source := self._sources.get(keys.name):
            is_sparse = source.tensors[:2] == (indices.name, keys.name)
            return View(source, None, None) if is_sparse else None
        gather, where = self._operands(keys, "GatherNd"), self._operands(indices, "Where")
        test = where and self._operands(where[0], "NotEqual")
        if not (gather and test and gather[1] is indices and test[0] is gather[0]):
            return None
        return find_view(gather[0], self._sources) if _is_constant(test[1], b"", -1) else None

    def _operands(self, tensor: tf.Tensor, *ops: str) -> list[tf.Tensor]:
        """Returns the inputs of the op that makes `tensor`, if that is one of `ops`."""
        if tensor.op.type not in ops or self._sources.get(tensor.name):
            return []
        return [self._skip(operand, "Identity") for operand in tensor.op.inputs]

    def _skip(self, tensor: tf.Tensor, *ops: str) -> tf.Tensor:
        while tensor.op.type in ops and not self._sources.get(tensor.name):
            tensor = tensor.op.inputs[0]
        return tensor


def _is_constant(tensor: tf.Tensor, *options: bytes | int) -> bool:
    """Whether `tensor` is a constant of one value, which is among `options`."""
    value = tf.get_static_value(tensor)
    return value is not None and np.size(value) == 1 and np.ravel(value).tolist()[0] in options
