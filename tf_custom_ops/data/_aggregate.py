"""Built-in statistics by group, computed over whole batches."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from tf_custom_ops import _library, _tables
from tf_custom_ops._tf_private import UnaryDataset
from tf_custom_ops.data import _columns
from tf_custom_ops.data._plan import Input, Plan
from tf_custom_ops.data._statistics import Statistic


def aggregate(
    by: str | Iterable[str], **results: Statistic
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Returns a transformation for `Dataset.apply` that computes statistics for each group.

    The input's elements are dicts of equal-length columns, or of scalars. The output has one dict
    for each group, with its keys and its results, in ascending order of key. `tfco.aggregate`
    gives whole columns instead, which is faster for many groups.

    >>> rows = tf.data.Dataset.from_tensor_slices({"day": [2, 1, 2], "delay": [4, -2, 12]})
    >>> days = rows.batch(2).apply(tfco.data.aggregate("day", delay=tfco.data.Mean("delay")))
    >>> [(int(group["day"]), float(group["delay"])) for group in days]
    [(1, -2.0), (2, 8.0)]

    Args:
      by: The name of the key column, or a list of any number. Keys are integers, bools or strings.
      **results: A statistic of this module, such as `Mean("delay")`, for each name.
    """
    plan = Plan(by, results)
    return lambda dataset: _AggregateDataset(dataset, plan)


class _AggregateDataset(UnaryDataset):
    def __init__(self, dataset: tf.data.Dataset, plan: Plan) -> None:
        if not isinstance(dataset.element_spec, Mapping):
            raise TypeError(
                "aggregate needs elements that are dicts of columns (map a (features, label) pair "
                f"to one dict first), got {dataset.element_spec}"
            )
        dataset = _with_row_axis(dataset, plan)
        specs = dataset.element_spec
        types = {use: _columns.column_type(specs[use.name]) for use in _inputs(specs, plan)}
        _tables.refuse_endless(dataset, "the input of aggregate")
        self._element_spec = {key: tf.TensorSpec([], specs[key].dtype) for key in plan.keys}
        self._element_spec |= plan.start(types)[1]
        # tf.data lays a dict out in the order of its sorted names.
        arguments = plan.arguments(types, sorted(self._element_spec))
        if plan.keys:  # Checkpoints know the count of rows as that of the first key.
            arguments["value_columns"] = [max(place, 0) for place in arguments["value_columns"]]

        names = [column.name for column in types]
        if not all(_columns.is_plain(specs[name]) for name in names):
            dataset = dataset.map(
                lambda row: {name: _columns.to_plain(row[name]) for name in names}
            )
        parts = _tables.first_components(dataset)
        starts = {name: tf.nest.flatten(parts[name])[0] for name in names}
        handle = _library.ops.tfco_aggregate_dataset(
            dataset._variant_tensor,
            components=[starts[name] for name in names],
            split_components=[
                -1 if isinstance(specs[name], tf.TensorSpec) else starts[name] + 1 for name in names
            ],
            **arguments,
            **self._flat_structure,
        )
        super().__init__(dataset, handle)

    @property
    def element_spec(self) -> dict[str, tf.TensorSpec]:
        return self._element_spec


def _inputs(specs: Mapping[Hashable, Any], plan: Plan) -> list[Input]:
    """Checks every use of a column. Where there is none, any column tells the number of rows."""
    listing = ", ".join(f"{name!r} ({_columns.describe(spec)})" for name, spec in specs.items())
    uses = plan.uses() or _columns.any_use(specs)
    for use in uses:
        _columns.check_use(use, specs.get(use.input.name), f". The columns are: {listing}")
    return [use.input for use in uses]


def _with_row_axis(dataset: tf.data.Dataset, plan: Plan) -> tf.data.Dataset:
    """Makes a batch of each element, if it is one row with a scalar key and vectors beside it."""
    used = {use.input.name: dataset.element_spec.get(use.input.name) for use in plan.uses()}
    specs: list[Any] = list(used.values())
    if not plan.keys or not all(hasattr(spec, "shape") for spec in specs):
        return dataset
    if specs[0].shape.rank != 0 or all(map(_is_one_value, specs)):
        return dataset
    return dataset.map(lambda row: {name: row[name] for name in used}).ragged_batch(1)


def _is_one_value(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec) and (not spec.shape.rank or spec.shape == [1])
