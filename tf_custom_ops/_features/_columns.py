"""A recipe for every numeric column of a table, or for each index of a tensor's last axis."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import Json
from tf_custom_ops._features import _keys
from tf_custom_ops._features._column_analyzer import ColumnAnalyzer, check_size
from tf_custom_ops._features._feature import Feature, Keying, Learned, Tensors, require_shapes
from tf_custom_ops._features._layout import ORDER, Layout
from tf_custom_ops._features._lookup import KeyedLookup, Lookup, RowLookup
from tf_custom_ops._features._recipe import Recipe
from tf_custom_ops._quantiles import Lists
from tf_custom_ops._tables import WHOLE, AnyTensor, Name


@dataclass
class ColumnFeature(Feature):
    recipe: Recipe
    keying: Keying

    has_free_order = True

    def analyzer(self, names: Sequence[Name], resumable: bool) -> ColumnAnalyzer:
        return ColumnAnalyzer(self.recipe, self.keying, names, resumable)

    def resumed(self, layout: Layout, state: Sequence[bytes]) -> ColumnAnalyzer:
        analyzer = self.analyzer(list(layout.widths), resumable=True)
        analyzer.restore(layout, state)
        return analyzer

    @property
    def settings(self) -> Json:
        own = {"tables": list(self.recipe.BLANKS), "max_length": self.recipe.max_length}
        return own | self.keying.settings

    def blank(self, layout: Layout) -> Arrays:
        blanks = self.recipe.BLANKS.items()
        if not self.keying.by:
            check_size(layout, self.recipe)
            shape = (layout.num_lists, self.recipe.max_length)
            return {name: np.full(shape, blank) for name, blank in blanks}
        places = dict.fromkeys(("starts", "lengths"), np.zeros([1, 1], np.int64))
        return {name: np.zeros([1], blank.dtype) for name, blank in blanks} | places | _keys.NO_KEYS

    def check(self, layout: Layout, arrays: Arrays) -> None:
        tables, max_length = list(self.recipe.BLANKS), self.recipe.max_length
        if not self.keying.by:
            require_shapes(arrays, dict.fromkeys(tables, (layout.num_lists, max_length)))
            return
        num_keys, size = _keys.count(arrays), np.size(arrays.get(tables[0], ()))
        require_shapes(arrays, dict.fromkeys(tables, (size,)))
        if len(arrays.get("starts", ())) not in (0, layout.num_lists) and num_keys:
            raise ValueError(
                f"it was restored with {len(arrays['starts'])} columns, but its inputs have "
                f"{list(layout.widths)}: make the layer with columns="
            )
        num_lists = layout.num_lists if num_keys else 1
        require_shapes(arrays, dict.fromkeys(("starts", "lengths"), (num_lists, num_keys + 1)))
        starts, lengths = arrays["starts"], arrays["lengths"]
        if lengths.max() > max_length:
            raise ValueError(f"its lists have at most {max_length} numbers, got {lengths.max()}")
        if min(starts.min(), lengths.min()) < 0 or (starts + lengths).max() >= size:
            raise ValueError(f"its lists must lie within the {size} numbers of {tables[0]}")

    def has_learned(self, tensors: Tensors) -> tf.Tensor:
        if self.keying.by:
            return tf.size(tensors["texts"]) > 1
        name, blank = next(iter(self.recipe.BLANKS.items()))
        table = tensors[name]
        is_blank = tf.math.is_nan(table) if np.isnan(blank) else tf.equal(table, blank)
        return ~tf.reduce_all(is_blank) | (self.recipe.max_length == 0)

    def map(
        self,
        tensors: Tensors,
        layout: Layout,
        columns: Mapping[Name, AnyTensor],
        keys: tf.Tensor | None,
        dtype: str | None,
        invert: bool = False,
    ) -> dict[Name, AnyTensor]:
        """Maps the columns of one dtype and shape together, so that the graph stays small.

        Args:
          columns: Some of the layout's. `WHOLE` is all of them side by side, and so is each column
            if the layout has no names.
          keys: The text of each row's key.
          dtype: What to encode the results as. None leaves them as the recipe maps them.
        """
        groups = None if keys is None else _keys.find(tensors, keys)
        mapped: dict[Name, AnyTensor] = {}
        for (width, _, _), names in _stackable(layout, columns).items():
            first, label = columns[names[0]], _tables.describe("inputs", names[0])
            lists = _lists_of(tensors, layout, names, width or 1)
            values, rows = _tables.stored_values(first)
            if (width or 1) > 1 and (values.shape.rank is None or values.shape[-1] is None):
                values = tf.ensure_shape(values, values.shape[:-1].concatenate([width]))
            if len(names) > 1:
                values = tf.stack([columns[name] for name in names], axis=-1)
            values = _tables.as_numbers(values, label)
            own_groups = _groups_of_values(groups, values, rows, label)
            lookup = self._look_up(tensors, layout, lists, own_groups)
            result = (self.recipe.invert if invert else self.recipe.map)(values, lookup)

            shape = _tables.dense_shape(first)
            if len(names) == 1:
                result = _tables.with_stored_values(first, result)
            else:
                result = tf.transpose(result, [len(shape), *range(len(shape))])
            if dtype is not None:
                result = self.recipe.encode(result, shape, dtype, in_table=names != [WHOLE])
            parts = [result] if len(names) == 1 else tf.unstack(result, len(names))
            mapped |= zip(names, parts, strict=True)
        return {name: mapped[name] for name in columns}

    def to_table(self, learned: Learned) -> Arrays:
        layout, arrays, notes = learned
        by = self.keying.by
        rows, columns = self.recipe.describe(self.lists(arrays | notes, slice(1, None)))
        lists, groups = np.divmod(rows, _keys.count(arrays) if by else 1)
        labels = [
            index if name is WHOLE else name if size == 1 else f"{name}[{index}]"
            for name, size in layout.sizes.items()
            for index in range(size)
        ]
        keys = _keys.to_columns(arrays, by, layout.facts.get("key_dtypes")) if by else {}
        own = {"column": np.array(labels, object)[lists], **columns}
        return _keys.keys_and_columns({name: key[groups] for name, key in keys.items()}, own)

    def lists(self, arrays: Arrays, groups: slice) -> dict[str, Lists]:
        """Returns the tables in `arrays` for each list in turn and, with keys, for these groups."""
        first = arrays[next(iter(self.recipe.BLANKS))]
        if self.keying.by:
            starts, lengths = (arrays[name][:, groups].ravel() for name in ("starts", "lengths"))
        else:
            starts, lengths = np.arange(len(first)) * first.shape[1], (~np.isnan(first)).sum(1)
        places, splits = _tables.runs(starts, lengths), _tables.splits_of(lengths)
        names = [name for name in (*self.recipe.BLANKS, *self.recipe.NOTES) if name in arrays]
        return {name: Lists(arrays[name].ravel()[places], splits) for name in names}

    def _look_up(
        self,
        tensors: Tensors,
        layout: Layout,
        lists: tf.Tensor | np.ndarray,
        groups: tf.Tensor | None,
    ) -> Lookup:
        if groups is None:
            shape = layout.num_lists, self.recipe.max_length
            return RowLookup(tensors, shape, next(iter(self.recipe.BLANKS)), lists)
        return KeyedLookup(tensors, self.recipe.max_length, lists, groups)


def _lists_of(
    tensors: Tensors, layout: Layout, names: list[Name], width: int
) -> tf.Tensor | np.ndarray:
    """Returns which list each value goes by, shaped as the last axes of the stacked columns."""
    is_stacked = len(names) > 1
    offsets = np.arange(width, dtype=np.int32).reshape([width] * (width > 1) + [1] * is_stacked)
    if ORDER not in tensors or names == [WHOLE]:
        return offsets.repeat(len(names), -1) if is_stacked else offsets
    places = [layout.sorted_places[name] for name in names]
    firsts = tf.gather(tensors[ORDER], places if is_stacked else places[0])
    return firsts + offsets if width > 1 else firsts


def _stackable(
    layout: Layout, columns: Mapping[Name, AnyTensor]
) -> dict[tuple[int | None, tf.DType, Hashable], list[Name]]:
    """Sorts the columns into those that can be stacked, under their width, dtype and shape."""
    bundles = defaultdict(list)
    for name, column in columns.items():
        shape = _tables.dense_shape(column)
        is_stackable = isinstance(column, tf.Tensor) and column.shape.rank is not None
        likeness = shape if is_stackable and None not in shape[1:] else name
        bundles[layout.width_of(name), column.dtype, likeness].append(name)
    return bundles


def _groups_of_values(
    groups: tf.Tensor | None, values: tf.Tensor, rows: tf.Tensor | None, label: str
) -> tf.Tensor | None:
    """Shapes the group of each row so that it broadcasts to the values of that row."""
    if groups is None:
        return None
    if rows is not None:
        groups = tf.gather(groups, rows)
    shape = tf.shape(values)
    one_for_each_row = tf.concat([shape[:1], tf.ones_like(shape[1:])], axis=0)
    with _tables.naming(f"{label} needs a key for each row"):
        return tf.reshape(groups, one_for_each_row)
