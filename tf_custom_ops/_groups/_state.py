"""`Groups`, the state of an aggregation, and how it is fed arrays and datasets. Eager only.

Stored pickles name this module.
"""

from __future__ import annotations

import enum
import json
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import ops
from tf_custom_ops._base.tf_private import UnaryDataset
from tf_custom_ops._groups._plan import Plan, Types, Use, is_kernel_input, type_of_spec
from tf_custom_ops._groups.statistics import Input
from tf_custom_ops._tables import Array, ColumnType, Name, Text, conversions


class Unnamed(str, enum.Enum):
    """The names of inputs that are not among the table's columns."""

    WEIGHTS = "(weights)"  # The batch's weights.
    ROWS = "(rows)"  # A dummy column, for a plan that only counts rows.

    def __str__(self) -> str:
        return self.value


class Part(NamedTuple):
    """A serialized subset of the groups, which `Groups.merge` takes."""

    types: list[ColumnType]  # One for each input of the plan.
    is_weighted: bool
    state: bytes

    def to_bytes(self) -> bytes:
        """A line of JSON with the types, and then the state, which has its own version."""
        types = [vars(each) | {"dtype": each.dtype.name} for each in self.types]
        return json.dumps([types, self.is_weighted]).encode() + b"\n" + self.state

    @classmethod
    def from_bytes(cls, data: bytes) -> Part:
        line, state = data.split(b"\n", 1)
        described, is_weighted = json.loads(line)
        types = [
            ColumnType(
                **each | {"dtype": tf.as_dtype(each["dtype"]), "shape": tuple(each["shape"])}
            )
            for each in described
        ]
        return cls(types, is_weighted, state)


class Results(NamedTuple):
    """The groups in ascending order of key, with missing keys last."""

    keys: dict[str, Array]
    statistics: dict[str, Any]  # `Array`, unless a statistic finishes otherwise.


class Groups:
    """Statistics by key that can be updated, merged, split and pickled.

    The first batch sets the dtypes, and a later one may widen them. If it has weights, they go to
    each statistic that has none of its own.

    Args:
      types_may_differ: False promises that all batches and merged groups have the same dtypes.
        That saves checking that every integer would survive a change to float64.
    """

    def __init__(self, plan: Plan, *, types_may_differ: bool = True) -> None:
        self.plan = plan
        self._types_may_differ = types_may_differ
        self._uses = _uses_of(plan)
        self._types: Types = {}
        self._handle: tf.Tensor | None = None
        self._specs: list[tf.TensorSpec] = []

    @property
    def is_empty(self) -> bool:
        """Whether it has had no batch."""
        return not self._types

    def expect_weights(self, is_weighted: bool = True) -> None:
        """Makes the plan weighted. A batch without weights then gives each row the weight 1."""
        if not is_weighted or self.plan.is_weighted:
            return
        if not self.is_empty:
            raise ValueError("rows with weights cannot follow rows without: give all rows weights")
        self.plan = self.plan.weighted_by(Unnamed.WEIGHTS)
        self._uses = _uses_of(self.plan)

    def columns(self, table: _tables.Table) -> list[Name]:
        """Returns the columns that `add` needs, all of which `table` must have."""
        uses = [use for use in self._uses if not isinstance(use.input.name, Unnamed)]
        for use in uses:
            table.require([use.input.name], use.user)
        return [use.input.name for use in uses]

    def read(self, table: _tables.Table, verbose: bool = False) -> None:
        """Adds all rows of `table`."""
        names = self.columns(table)
        if not self.plan.keys and any(use.input.takes_vectors for use in self._uses):
            table.refuse_unbatched(names)
        if self._types_may_differ or not _can_feed_dataset(table, self.plan.uses):
            for batch in table.batches(names, verbose=verbose):
                self.add(batch)
            return
        for use in self._uses:
            use.check(table.columns[use.input.name].spec)
        inputs = [use.input for use in self._uses]
        self._widen({each: type_of_spec(table.columns[each.name].spec) for each in inputs})
        _feed_dataset(self._handle, table, [each.name for each in self._types], verbose)

    def add(self, batch: _tables.Batch) -> None:
        """Adds the rows of a batch that has the `columns`."""
        self.expect_weights(batch.weights is not None)
        names = (use.input.name for use in self._uses)
        batch.require_equal_lengths(name for name in names if not isinstance(name, Unnamed))
        columns: dict[Input, Array] = {}
        types: dict[Input, ColumnType] = {}
        for use in self._uses:
            if use.input not in columns:
                source = _column_for(use.input, batch)
                array = columns[use.input] = _read(use, source, batch)
                types[use.input] = ColumnType.of(
                    array, source.array, types_may_differ=self._types_may_differ
                )
            use.check(_spec_of(columns[use.input], types[use.input]))
        self._widen(types)
        cast = [each.cast(columns[column]) for column, each in self._types.items()]
        ops.tfco_aggregator_update(self._handle, batch.first_row, **column_arguments(cast))

    def compact(self, *, keep_exact: bool = False) -> None:
        """Compacts the sketches of large groups. `keep_exact` spares those that are still exact."""
        if self._handle is not None:
            ops.tfco_aggregator_compact(self._handle, keep_exact=keep_exact)

    def split(self, count: int) -> dict[int, Part]:
        """Partitions the groups by the hash of their key, and returns the parts that have any.

        Keys of types that do not mix, such as 1 and "1", go to different parts. So part 0 is always
        returned, and merging it finds any conflict of types. Without keys, that is the only part.
        """
        if not self._types:
            return {}
        types, states = list(self._types.values()), self._serialize(self._types, count)
        parts = (Part(types, self.plan.is_weighted, state) for state in states)
        return {index: part for index, part in enumerate(parts) if part.state or index == 0}

    def whole(self) -> Part | None:
        """Returns all groups as one part, or None before the first batch."""
        return self.split(1).get(0)

    def merge(self, other: Groups | Part) -> None:
        """Adds groups of the same plan, as if their rows came now."""
        self.expect_weights((other if isinstance(other, Part) else other.plan).is_weighted)
        if isinstance(other, Part):
            types = _types_of(other, list(dict.fromkeys(use.input for use in self._uses)))
            if types == self._joined(types):
                self._widen(types)
                ops.tfco_aggregator_merge(self._handle, other.state)
                return
            part, other = other, Groups(self.plan)
            other.merge(part)
        if other._types:
            self._widen(other._types)
            ops.tfco_aggregator_merge(self._handle, other._serialize(self._types, 1)[0])

    def results(self, *, with_keys: bool = True) -> Results:
        """Returns the statistics of all groups. Without `with_keys`, the keys are left empty."""
        if self._handle is None:
            raise ValueError("there are no groups, as no table was read")
        keys = {name: self._types[key] for name, key in self.plan.keys.items() if with_keys}
        # Each result is its values, as bytes and offsets if they are text, and a mask of those that
        # are missing. A statistic's row splits follow.
        dtypes = [dtype for key in keys.values() for dtype in _outputs_for(key.dtype)]
        for spec in self._specs:
            dtypes += [*_outputs_for(spec.dtype), tf.int64]
        outputs = ops.tfco_aggregator_results(self._handle, dtypes, with_keys=with_keys)
        arrays = (output.numpy() for output in outputs)
        key_arrays = {
            name: key.restore(_next_array(arrays, key.dtype)) for name, key in keys.items()
        }
        flat = [(_next_array(arrays, spec.dtype), next(arrays)) for spec in self._specs]
        count = len(next(iter(key_arrays.values()))) if keys else -1 if self.plan.keys else 1
        return Results(key_arrays, self._finished(flat, count))

    def __reduce__(self) -> tuple[type[Groups], tuple[Plan], Part | None]:
        return Groups, (self.plan,), self.whole()

    def __setstate__(self, part: Part) -> None:
        self.merge(part)

    def _finished(self, flat: list[tuple[Array, np.ndarray]], count: int) -> dict[str, object]:
        """Shapes each request's flat result. A `count` of groups of -1 is inferred from those."""
        for spec, (array, _) in zip(self._specs, flat, strict=True):
            if count < 0 and spec.shape.num_elements():
                count = array.values.size // spec.shape.num_elements()
        results = (
            array.reshape((count, *spec.shape))
            if spec.shape.is_fully_defined()
            else Array(array.values, row_splits=row_splits)
            for spec, (array, row_splits) in zip(self._specs, flat, strict=True)
        )
        finished = {}
        for name, requests in self.plan.requests.items():
            types = {role: self._types[each] for role, each in requests[0].inputs.items()}
            own = [next(results) for _ in requests]
            finished[name] = self.plan.statistics[name]._finish(own, types)
        return finished

    def _serialize(self, types: Types, count: int) -> np.ndarray:
        dtypes = [each.dtype for each in types.values()]
        return ops.tfco_aggregator_serialize(self._handle, count, column_types=dtypes).numpy()

    def _joined(self, more: Types) -> Types:
        if not self._types:
            return more
        if list(more) != list(self._types):
            names = ([column.name for column in types] for types in (more, self._types))
            raise ValueError("groups of the columns {} cannot join those of {}".format(*names))
        return {
            column: ours.joined(more[column], f"the column {column.name!r}")
            for column, ours in self._types.items()
        }

    def _widen(self, more: Types) -> None:
        """Converts the groups to dtypes that also hold `more`, if theirs do not."""
        types = self._joined(more)
        if types != self._types:
            handle, specs = self.plan.start(types)
            if self._types:
                ops.tfco_aggregator_merge(handle, self._serialize(types, 1)[0])
            self._handle, self._specs = handle, specs
        self._types = types


def _uses_of(plan: Plan) -> list[Use]:
    return plan.uses or [Use("the count of rows", Input(Unnamed.ROWS))]


def _types_of(part: Part, inputs: list[Input]) -> Types:
    """Pairs the types that `part` stores with the inputs of the plan."""
    stored = inputs
    if len(part.types) < len(inputs):  # Release 0.2 had one input for a list's values and order.
        stored = [
            each._replace(conversion=conversions.as_exact_values)
            if each.conversion is conversions.as_order
            else each
            for each in inputs
        ]
    distinct = list(dict.fromkeys(stored))
    if len(part.types) != len(distinct):
        raise ValueError(f"groups of {len(part.types)} columns cannot join {len(inputs)}")
    types = dict(zip(distinct, part.types, strict=True))
    return {each: types[name] for each, name in zip(inputs, stored, strict=True)}


def _column_for(column: Input, batch: _tables.Batch) -> _tables.Column:
    if column.name is Unnamed.ROWS:
        return _tables.Column(np.zeros(batch.num_rows, bool), "rows")
    if column.name is Unnamed.WEIGHTS:
        return _tables.Column(batch.row_weights(), "weights")
    return batch.columns[column.name]


def _read(use: Use, source: _tables.Column, batch: _tables.Batch) -> Array:
    as_lists = use.takes_ragged and not use.input.takes_vectors
    array = source.read(use.input.conversion, as_lists=as_lists)
    return array.with_missing_rows(batch.row_weights() == 0) if use.input.needs_weight else array


def _spec_of(array: Array, of: ColumnType) -> tf.TypeSpec:
    if array.row_splits is None:
        return tf.TensorSpec(array.values.shape, of.dtype)
    return tf.RaggedTensorSpec([len(array), None, *of.shape], of.dtype, ragged_rank=1)


def _outputs_for(dtype: tf.DType) -> list[tf.DType]:
    return [tf.uint8, tf.int64, tf.bool] if dtype == tf.string else [dtype, tf.bool]


def _next_array(arrays: Iterator[np.ndarray], dtype: tf.DType) -> Array:
    values: np.ndarray | Text
    if dtype == tf.string:
        data, offsets = next(arrays), next(arrays)
        values = Text("offsets", (offsets, data), (len(offsets) - 1,))
    else:
        values = next(arrays)
    return Array(values, _tables.if_any(next(arrays)))


def column_arguments(columns: Iterable[Array | _tables.Keys]) -> dict[str, Any]:
    """Returns the arguments by which an op reads columns from their own memory, without a copy."""
    element: list[tf.Tensor] = []

    def place(array: np.ndarray | tf.Tensor | None) -> int:
        if array is None:
            return -1
        element.append(array if _tables.is_tensor(array) else _tables.zero_copy_tensor(array))
        return len(element) - 1

    def describe(array: Array | _tables.Keys) -> dict[str, int | str]:
        values, start = array.values, len(element)
        layout, codes = "", None
        if not isinstance(values, Text):
            place(values)
        elif len(values.shape) > 1:  # Buffers have no shape.
            element.append(values.to_tensor(array.missing))
        else:
            layout, codes = values.layout, values.codes
            element.extend(values.kernel_inputs())
        return {
            "components": start,
            "text_layouts": layout,
            "buffer_counts": len(element) - start - 1 if layout == "views" else 0,
            "code_components": place(codes),
            "split_components": place(array.row_splits) if isinstance(array, Array) else -1,
            "missing_components": place(array.missing),
        }

    described = list(map(describe, columns))
    attributes = {name: [column[name] for column in described] for name in described[0]}
    return {"element": element, **attributes}


def _can_feed_dataset(table: _tables.Table, uses: Sequence[Use]) -> bool:
    """Whether `table` is a dataset whose tensors the kernel can take as they are."""
    if table.dataset is None or table.is_weighted or not uses:
        return False
    columns = [table.columns[use.input.name] for use in uses]
    if _tables.is_one_row(columns) and not all(column.is_scalar for column in columns):
        return False  # Its vectors need an axis of rows.
    for use, column in zip(uses, columns, strict=True):
        spec = column.declared_spec
        if spec is None or not is_kernel_input(spec) or not spec.shape[1:].is_fully_defined():
            return False
        if use.input.conversion is conversions.as_keys and spec.dtype.is_floating:
            return False
        if len(spec.shape) > 1 and not use.input.takes_vectors:
            return False
    return True


def _feed_dataset(
    handle: tf.Tensor, table: _tables.Table, names: Sequence[Hashable], verbose: bool
) -> None:
    """Updates the aggregator in C++, with no copy and no call from Python for a batch."""
    feeding = _FeedDataset(table.dataset, handle, table.components(names))
    # Unless they were asked for, skip the default rewrites, which take as long as aggregating
    # millions of rows, and autotuning, which measures every string.
    asked, options = feeding.options(), tf.data.Options()
    rewrites = asked.experimental_optimization.apply_default_optimizations
    options.experimental_optimization.apply_default_optimizations = bool(rewrites)
    options.autotune.enabled = bool(asked.autotune.enabled)
    progress, done = table.progress(verbose), 0
    for done in map(int, feeding.with_options(options)):
        if verbose:
            progress.update(done, finalize=False)
    if verbose and done:
        progress.update(done, finalize=True)


class _FeedDataset(UnaryDataset):
    """Feeds the aggregator. Yields the number of elements so far, so that Python notices Ctrl-C."""

    element_spec = tf.TensorSpec([], tf.int64)

    def __init__(self, dataset: tf.data.Dataset, handle: tf.Tensor, components: list[int]) -> None:
        variant = ops.tfco_aggregator_feed_dataset(
            dataset._variant_tensor, handle, components=components, **self._flat_structure
        )
        super().__init__(dataset, variant)
