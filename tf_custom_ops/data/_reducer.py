"""Group-by with the user's own functions."""

import inspect
from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._base import Nested, check_bool, ops
from tf_custom_ops._base.tf_private import StructuredFunctionWrapper, UnaryDataset, data_nest
from tf_custom_ops._groups import is_key_dtype

Order = Literal["sorted", "first_seen", "consecutive"]
Specs: TypeAlias = Nested[tf.TypeSpec]

_NAME = "tfco.data.group_by_reducer()"


def group_by_reducer(
    key_func: Callable[..., object],
    reducer: tf.data.experimental.Reducer,
    *,
    order: Order = "sorted",
    with_keys: bool = False,
) -> Callable[[tf.data.Dataset], tf.data.Dataset]:
    """Returns a transformation for `Dataset.apply` that reduces each group to one element.

    A drop-in for `tf.data.experimental.group_by_reducer`.

    >>> total = tf.data.experimental.Reducer(lambda key: np.int64(0), tf.add, tf.identity)
    >>> sums = tf.data.Dataset.range(5).apply(tfco.data.group_by_reducer(lambda x: x % 2, total))
    >>> [int(result) for result in sums]
    [6, 4]

    Args:
      key_func: Maps an element to its key: a scalar integer, bool or string, or a tuple of them.
      reducer: A `tf.data.experimental.Reducer`. Its `init_func` may take a tuple key as one
        argument or as one argument for each part.
      order: "sorted" emits groups by ascending key and "first_seen" in order of arrival, both when
        the input ends. "consecutive" emits a group as soon as the key changes.
      with_keys: Whether to yield `(key, result)` instead of `result`.
    """
    if order not in get_args(Order):
        raise ValueError(f"order must be one of {get_args(Order)}, got {order!r}")
    with_keys = check_bool(with_keys, "with_keys")
    return lambda dataset: _ReducerDataset(dataset, key_func, reducer, order, with_keys)


class _ReducerDataset(UnaryDataset):
    def __init__(
        self,
        dataset: tf.data.Dataset,
        key_func: Callable[..., object],
        reducer: tf.data.experimental.Reducer,
        order: Order,
        with_keys: bool,
    ) -> None:
        if order != "consecutive":
            _tables.refuse_endless(
                dataset, 'the input of group_by_reducer, without order="consecutive",'
            )
        key = StructuredFunctionWrapper(key_func, _NAME, dataset=dataset)
        key_spec = _key_spec(key.output_structure)
        init = _trace_init(reducer.init_func, key_spec)
        reduce, state_spec = _trace_reduce(
            reducer.reduce_func, init.output_structure, dataset.element_spec
        )
        finalize = StructuredFunctionWrapper(
            reducer.finalize_func, _NAME, input_structure=state_spec
        )
        self._traced = {"key": key, "init": init, "reduce": reduce, "finalize": finalize}
        result_spec = finalize.output_structure
        self._element_spec = (key_spec, result_spec) if with_keys else result_spec

        arguments = {"input_dataset": dataset._variant_tensor, **self._flat_structure}
        for role, traced in self._traced.items():
            arguments[f"{role}_func"] = traced.function
            arguments[f"{role}_func_other_arguments"] = traced.function.captured_inputs
        key_types = [spec.dtype for spec in data_nest.flatten(key_spec)]
        if (key_types, order, with_keys) == ([tf.int64], "sorted", False):
            handle = ops.tfco_group_by_reducer_dataset(**arguments)
        else:
            handle = ops.tfco_keyed_reducer_dataset(
                **arguments, key_types=key_types, order=order, with_keys=with_keys
            )
        super().__init__(dataset, handle)

    @property
    def element_spec(self) -> Specs:
        return self._element_spec

    def _functions(self) -> list[StructuredFunctionWrapper]:
        return list(self._traced.values())


def _key_spec(returned: Specs) -> Specs:
    """Checks the specs of what key_func returns, and returns them with scalar shapes."""
    parts = data_nest.flatten(returned)
    if not parts or not all(
        isinstance(part, tf.TensorSpec)
        and is_key_dtype(part.dtype)
        and part.shape.is_compatible_with([])
        for part in parts
    ):
        raise ValueError(
            "a key is a scalar integer, bool or string, or a tuple of them, "
            f"but key_func gives {returned}"
        )
    return data_nest.map_structure(lambda part: tf.TensorSpec([], part.dtype), returned)


def _trace_init(init_func: Callable[..., object], key_spec: Specs) -> StructuredFunctionWrapper:
    def with_whole_key(*key: tf.Tensor) -> object:
        return init_func(key)

    # tf.data spreads a tuple over the arguments, which the usual `lambda _: 0` cannot take.
    whole = type(key_spec) is tuple and not _accepts(init_func, key_spec)
    return StructuredFunctionWrapper(
        with_whole_key if whole else init_func, _NAME, input_structure=key_spec
    )


def _accepts(function: Callable[..., object], arguments: tuple[object, ...]) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True


def _trace_reduce(
    reduce_func: Callable[..., object], state_spec: Specs, element_spec: Specs
) -> tuple[StructuredFunctionWrapper, Specs]:
    """Traces with ever looser state shapes until they cover what reduce_func returns."""
    while True:
        traced = StructuredFunctionWrapper(
            reduce_func, _NAME, input_structure=(state_spec, element_spec), add_to_graph=False
        )
        old, new = data_nest.flatten(state_spec), data_nest.flatten(traced.output_structure)
        loosened = [a.most_specific_common_supertype([b]) for a, b in zip(old, new, strict=False)]
        if len(old) != len(new) or any(spec is None for spec in loosened):
            raise TypeError(
                f"reduce_func takes the state {state_spec} but gives {traced.output_structure}: "
                "a state may change its shapes, and not its structure or dtypes"
            )
        if loosened == old:
            traced.function.add_to_graph(tf.compat.v1.get_default_graph())
            return traced, state_spec
        state_spec = data_nest.pack_sequence_as(state_spec, loosened)
