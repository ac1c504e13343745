"""Built-in statistics by group, computed over whole batches."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Mapping

import tensorflow as tf

from tf_custom_ops import _groups, _tables
from tf_custom_ops._base import ops
from tf_custom_ops._base.tf_private import UnaryDataset
from tf_custom_ops._groups import Input, Plan, Request, Statistic, Use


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
        types = {each: _groups.type_of_spec(specs[each.name]) for each in _inputs(specs, plan)}
        _tables.refuse_endless(dataset, "the input of aggregate")
        if not plan.keys and plan.uses:
            _tables.Table(dataset, "the input").refuse_unbatched([each.name for each in types])
        self._element_spec = {key: tf.TensorSpec([], specs[key].dtype) for key in plan.keys}
        self._element_spec |= dict(zip(plan.statistics, plan.start(types)[1], strict=True))
        outputs = {name: Request("key", {"value": key}) for name, key in plan.keys.items()}
        outputs |= {name: request for name, [request] in plan.requests.items()}
        # tf.data lays a dict out in the order of its sorted names.
        arguments = plan.arguments(types, (outputs[name] for name in sorted(outputs)))
        if plan.keys:  # In stored checkpoints, `Count()` counts the first key, which is column 0.
            arguments["value_columns"] = [max(place, 0) for place in arguments["value_columns"]]

        names = [column.name for column in types]
        if not all(_groups.is_kernel_input(specs[name]) for name in names):
            dataset = dataset.map(
                lambda row: {name: _tables.values_and_splits(row[name]) for name in names}
            )
        parts = _tables.first_components(dataset)
        assert isinstance(parts, Mapping)
        starts = {name: tf.nest.flatten(parts[name])[0] for name in names}
        handle = ops.tfco_aggregate_dataset(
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


def _inputs(specs: Mapping[Hashable, tf.TypeSpec], plan: Plan) -> list[Input]:
    """Checks every use of a column, and returns their inputs."""
    listing = ", ".join(f"{name!r} ({_groups.describe_spec(spec)})" for name, spec in specs.items())
    uses = plan.uses or [_any_use(specs)]
    for use in uses:
        use.check(specs.get(use.input.name), f". The columns are: {listing}")
    return [use.input for use in uses]


def _any_use(specs: Mapping[Hashable, tf.TypeSpec]) -> Use:
    """A use of one column that can tell the number of rows, for a plan that names none."""
    for name, spec in specs.items():
        column = Input(name, _tables.conversions.as_values, takes_vectors=True)
        with contextlib.suppress(TypeError, ValueError):
            (use := Use("the count of rows", column, takes_ragged=True)).check(spec)
            return use
    raise ValueError(f"counting rows needs a column of numbers or strings, got {list(specs)}")


def _with_row_axis(dataset: tf.data.Dataset, plan: Plan) -> tf.data.Dataset:
    """Makes a batch of each element that is one row, unless the kernel can take it as it is."""
    specs = {use.input.name: dataset.element_spec.get(use.input.name) for use in plan.uses}
    if not all(hasattr(spec, "shape") for spec in specs.values()):
        return dataset
    is_one_row = _tables.is_one_row(_tables.Column(spec, "") for spec in specs.values())
    if not is_one_row or all(map(_is_one_value, specs.values())):
        return dataset
    return dataset.map(lambda row: {name: row[name] for name in specs}).ragged_batch(1)


def _is_one_value(spec: tf.TypeSpec) -> bool:
    return isinstance(spec, tf.TensorSpec) and (not spec.shape.rank or spec.shape == [1])
