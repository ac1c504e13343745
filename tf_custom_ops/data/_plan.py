"""What an aggregation computes, from the caller's arguments to the ops' attributes."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tf_custom_ops._library import ops
from tf_custom_ops._tf_private import eager_mode
from tf_custom_ops.data._statistics import Statistic


class Input(NamedTuple):
    """A column that is read. One that is both a key and a value is read once as each."""

    name: Hashable
    is_key: bool = False
    needs_weight: bool = False  # Whether a row's values are gaps if the table gives it no weight.

    @classmethod
    def of_values(cls, statistic: Statistic) -> "Input":
        return cls(statistic._column, needs_weight=statistic._needs_weight)


class Use(NamedTuple):
    """A place in the arguments that names a column."""

    user: str
    input: Input
    takes_text: bool
    takes_rows: bool  # Of any length, ragged or sparse.
    takes_vectors: bool


class ColumnType(NamedTuple):
    dtype: tf.DType
    shape: tuple[int, ...] = ()  # Of one value.

    def __str__(self) -> str:
        return self.dtype.name + (f" of shape {list(self.shape)}" if self.shape else "")


Types = Mapping[Input, ColumnType]


class Plan:
    """Keys and named statistics, checked as far as that can be done without the data."""

    def __init__(self, by: Any, results: Mapping[str, Statistic]) -> None:
        keys = list(by) if isinstance(by, Iterable) and not isinstance(by, str | bytes) else [by]
        if not all(isinstance(key, str) for key in keys):
            raise TypeError(f"by must be the name of a column or a list of names, got {by!r}")
        if len(set(keys)) < len(keys):
            raise ValueError(f"by must name columns, and none twice, got {keys}")
        if not keys and not results:
            raise ValueError("name at least one column in by, or ask for a statistic")
        for name, statistic in results.items():
            if not isinstance(statistic, Statistic):
                raise TypeError(
                    f"{name} must be a statistic such as tfco.data.Mean('column'), "
                    f"got {statistic!r}"
                )
            if name in keys:
                raise ValueError(f"the result {name!r} has the name of a key; give it another")
        self.keys = [str(key) for key in keys]
        self.results = dict(results)

    def uses(self) -> list[Use]:
        uses = [Use("by", Input(key, is_key=True), True, False, False) for key in self.keys]
        for name, statistic in self.results.items():
            if statistic._column is not None:
                values = Input.of_values(statistic)
                uses.append(
                    Use(name, values, statistic._takes_text, True, statistic._takes_vectors)
                )
            if statistic._weights is not None:
                weights = Input(statistic._weights)
                uses.append(Use(f"the weighting of {name}", weights, False, False, False))
            if statistic._order_by is not None:
                order = Input(statistic._order_by)
                uses.append(Use(f"the order of {name}", order, True, False, False))
        return uses

    def arguments(self, types: Types, names: Iterable[str]) -> dict[str, Any]:
        """The ops' arguments for `names`, which are results or, in a dataset, also keys."""
        place = {column: index for index, column in enumerate(types)}
        key_columns = [place[Input(key, is_key=True)] for key in self.keys]

        def entries(name: str) -> tuple[Any, ...]:
            if name in self.keys:
                return "key", [], key_columns[self.keys.index(name)], -1, -1
            statistic = self.results[name]
            used = Input.of_values(statistic), Input(statistic._weights), Input(statistic._order_by)
            places = (-1 if column.name is None else place[column] for column in used)
            return statistic._name, statistic._parameters, *places

        rows = list(map(entries, names))
        return {
            "column_names": [str(column.name) for column in types],
            "column_widths": [math.prod(shape) if shape else -1 for _, shape in types.values()],
            "key_columns": key_columns,
            "statistics": [row[0] for row in rows],
            "parameters": [tf.constant(row[1], tf.float64) for row in rows],
            "value_columns": [row[2] for row in rows],
            "weight_columns": [row[3] for row in rows],
            "order_columns": [row[4] for row in rows],
        }

    def start(self, types: Types) -> tuple[tf.Tensor, dict[str, tf.TensorSpec]]:
        """Returns an empty aggregator, and the type of what each statistic gives for a group."""
        with eager_mode():
            handle, dtypes = ops.tfco_aggregator_create(
                column_types=[dtype for dtype, _ in types.values()],
                **self.arguments(types, self.results),
            )
        specs = {}
        for (name, statistic), dtype in zip(self.results.items(), dtypes.numpy(), strict=True):
            vector = () if statistic._column is None else types[Input.of_values(statistic)].shape
            specs[name] = tf.TensorSpec([*vector, *statistic._shape], tf.as_dtype(int(dtype)))
        return handle, specs
