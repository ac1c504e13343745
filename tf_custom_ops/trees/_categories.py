"""Recognizes the graphs of categorical columns, and says in words what each id stands for.

A categorical column drops an input's gaps, and maps the other values to a sparse tensor of ids:

    indices = Where(NotEqual(input, gap))
    ids = SparseToDense(indices, shape, lookup(GatherNd(input, indices)), fill)

The trees read the ids, with a fill of 0, or an indicator: Sum(OneHot(ids)), with a fill of -1.
"""

import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._sources import Sources, as_text
from tf_custom_ops.trees._views import View, find_slice, find_view, skip_reshaping

_HASHES = ("StringToHashBucketFast", "SparseCross", "SparseCrossHashed")

# Takes the name of an input and an id to the name of a feature, if the id has a meaning.
Namer = Callable[[str, int], str | None]


@dataclasses.dataclass(frozen=True)
class Ids:
    """A dense matrix of ids. `view` is what they were made from, if that is known."""

    view: View | None
    name: Namer
    is_hash: bool
    fill: int
    indices: tf.Tensor  # Where the matrix holds an id, and not `fill`.


class Indicator(NamedTuple):
    """How often a row has one id."""

    ids: Ids
    id: int


class Categories:
    """Finds the ids or the indicator that a tensor holds. Its methods return None otherwise."""

    def __init__(self, export: Export, sources: Sources) -> None:
        self._export, self._sources = export, sources
        self._found: dict[str, Ids | None] = {}

    def find_ids(self, tensor: tf.Tensor) -> Ids | None:
        dense = self._skip(tensor, "Identity", "Cast")
        if dense.name not in self._found:
            self._found[dense.name] = self._read_ids(dense)
        return self._found[dense.name]

    def find_indicator(self, tensor: tf.Tensor) -> Indicator | None:
        column = skip_reshaping(tensor, self._sources)
        if column.op.type != "Unpack" or (found := find_slice(column)) is None:
            return None
        total = self._operands(self._skip(found[0], "Cast"), "Sum")
        one_hot = total and self._operands(total[0], "OneHot")
        if not one_hot or total[0].op.get_attr("axis") != -1:
            return None
        is_count = (
            _is_constant(total[1], -2)
            and _is_constant(one_hot[2], 1)
            and _is_constant(one_hot[3], 0)
        )
        ids = self.find_ids(one_hot[0])
        return Indicator(ids, column.value_index) if is_count and ids and ids.fill < 0 else None

    def _read_ids(self, dense: tf.Tensor) -> Ids | None:
        if not (operands := self._operands(dense, "SparseToDense")) or not dense.dtype.is_integer:
            return None
        indices, _, values, fill = operands
        if (fill := tf.get_static_value(fill)) is None:
            return None
        keys, namer = (
            self._with_oov_buckets(values) or self._with_default_id(values) or self._plain(values)
        )
        is_hash = values.op.type in _HASHES
        return Ids(self._view(indices, keys), namer, is_hash, int(fill), indices)

    def _plain(self, values: tf.Tensor) -> tuple[tf.Tensor, Namer]:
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

    def _with_oov_buckets(self, values: tf.Tensor) -> tuple[tf.Tensor, Namer] | None:
        """Select(found != default, found, hash(keys) + the size of the vocabulary)."""
        if not (select := self._operands(values, "Select", "SelectV2")):
            return None
        test = self._operands(select[0], "NotEqual")
        total = self._operands(select[2], "Add", "AddV2")
        if not (test and total and test[0] is select[1] and (lookup := self._lookup(select[1]))):
            return None
        keys, words, default = lookup
        if (
            not _is_constant(test[1], default)
            or default in words
            or total[0].op.type not in _HASHES
        ):
            return None
        if self._sources.behind(total[1].name):
            return None
        (first,) = self._export.evaluate([total[1]])
        count = total[0].op.get_attr("num_buckets")
        if max(words, default=-1) >= first:
            return None
        _, name_word = self._plain(select[1])

        def namer(name: str, id: int) -> str | None:
            if id < first:
                return name_word(name, id)
            return f"{name} is unknown" + (f", bucket {id - first}" if count > 1 else "")

        return keys, namer

    def _with_default_id(self, values: tf.Tensor) -> tuple[tf.Tensor, Namer] | None:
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
        vocabulary, ids = self._export.evaluate(contents)
        words = collections.defaultdict(list)
        for word, id in sorted(zip(vocabulary.tolist(), ids.tolist(), strict=True)):
            words[id].append(as_text(word))
        return keys, words, int(default)

    def _view(self, indices: tf.Tensor, keys: tf.Tensor) -> View | None:
        """Finds the source whose values, without its gaps, are `keys` and lie at `indices`."""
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
