"""`from_table`: decides which columns are read and as what, and leaves the rest to `_batching`."""

import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from narwhals.dependencies import is_into_series

from tf_custom_ops import _tables
from tf_custom_ops._base import (
    Data,
    Names,
    Nested,
    Weights,
    check_bool,
    check_integer,
    check_names,
)
from tf_custom_ops._tables import AnyTensor, Batch, Column, Name, casting, specs, to_array
from tf_custom_ops.data import _batching

_SPECS = (tf.TensorSpec, tf.RaggedTensorSpec, tf.SparseTensorSpec)
_PANDAS_INDEX = re.compile(r"__index_level_\d+__")  # What pandas calls it in a file.


def from_table(
    table: Data,
    batch_size: int,
    *,
    columns: Names | None = None,
    like: keras.Model | Mapping[Name, object] | None = None,
    label: Names | None = None,
    weights: Weights | None = None,
    shuffle: bool = False,
    seed: int | None = None,
) -> tf.data.Dataset:
    """Returns a table's rows in batches, with the values that `tfco.layers.adapt` gives a model.

    An element is a dict `x` of columns, `(x, y)` with `label`, or `(x, y, w)` with `weights` too. A
    table in memory is copied. Any other is streamed anew in each epoch.

    >>> flights = {"carrier": ["AA", None, "UA"], "stops": [0, None, 1], "late": [0, 1, 0]}
    >>> x, y = next(tfco.data.from_table(flights, 2, label="late").as_numpy_iterator())
    >>> x["carrier"].tolist(), x["stops"].tolist(), y.tolist()
    ([b'AA', b''], [0.0, nan], [0, 1])

    Args:
      table: Any table that can be read more than once.
      batch_size: The number of rows in every batch but the last.
      columns: Columns of `x`, in their own dtypes. Without `like`, the default is all but the label
        and the weights.
      like: Columns of `x`, with their dtypes and shapes: a Keras model with named inputs, or a dict
        of `keras.Input`s, of specs of batches, or of `FixedLenFeature`s and `VarLenFeature`s.
      label: The column that is `y`, or a list of columns to make `y` a dict of.
      weights: The column that is `w` or, for a table in memory, numbers.
      shuffle: Whether each epoch has a new order. A table that is streamed is read in a random
        order of its parts, through a buffer of 2**18 rows or 128 MiB.
      seed: Fixes the orders. By default they follow `tf.random.set_seed`, if that was called.
    """
    batch_size = check_integer(batch_size, "batch_size", 1, tf.int32.max)
    shuffle = check_bool(shuffle, "shuffle")
    seed = None if seed is None else check_integer(seed, "seed", 0, tf.int64.max)
    if weights is not None and label is None:
        raise ValueError("weights needs a label, since an element is (x, y, weights)")
    with tf.init_scope(), tf.device("CPU"):
        reader = _Reader(_open(table, weights), columns, like, label, weights)
        seeds = _seeds(seed) if shuffle else None
        source = reader.table
        if source.is_in_memory or isinstance(table, list | tuple):
            return _batching.from_memory(list(reader.read()), reader.layout, batch_size, seeds)
        num_rows = source.stream.count_rows() if source.stream else None
        return _batching.from_stream(reader.read, num_rows, reader.layout, batch_size, seeds)


def _open(data: Data, weights: Weights | None) -> _tables.Table:
    parts = data.values() if isinstance(data, Mapping) else ()
    if not tf.executing_eagerly() or any(map(tf.is_symbolic_tensor, parts)):
        raise RuntimeError("from_table reads its table eagerly, so it takes no tensors of a graph")
    if not _tables.can_repeat(data):
        raise TypeError(
            f"table is a {type(data).__name__}, which can be read only once, but every epoch reads "
            "it: collect it in a list or a frame, or open its files with pyarrow.dataset.dataset"
        )
    if isinstance(data, tf.data.Dataset):
        # It is read on a thread of the shared pool, so it must not wait for another of those.
        options = tf.data.Options()
        options.threading.private_threadpool_size = 0
        data = data.with_options(options)
    table = _tables.Table(data, "table", weights=weights)
    if not table.names:
        raise TypeError(f"table must have named columns, got {data!r:.80}")
    return table


def _seeds(seed: int | None) -> tuple[int, int]:
    """Returns two seeds for the shuffle. Only without `seed` do they follow the global one.

    The constant is 1 because TensorFlow takes two zeros for no seed.
    """
    if seed is not None:
        return seed, 1
    first, second = tf.compat.v1.random.get_seed(None)
    return (secrets.randbits(63), 1) if first is None else (first, second)


class _Field(NamedTuple):
    """One tensor of an element. The weights have the name `WHOLE`, since they need no column."""

    name: Name
    spec: tf.TypeSpec
    default: np.ndarray | None = None

    def read(self, batch: Batch) -> AnyTensor:
        column = _checked_weights(batch) if self.name is _tables.WHOLE else batch.columns[self.name]
        return casting.as_tensor(casting.convert_lazily(column, self.spec, default=self.default))

    def with_rows_of(self, tensor: AnyTensor) -> "_Field":
        """Fixes any open size of dense rows, since rows of two shapes cannot share a batch."""
        if not isinstance(tensor, tf.Tensor):
            return self
        return self._replace(spec=tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype))


class _Reader:
    """Reads the tensors of the elements from a table. The arguments are those of `from_table`."""

    def __init__(
        self,
        table: _tables.Table,
        columns: Names | None,
        like: object,
        label: Names | None,
        weights: Weights | None,
    ) -> None:
        declared = {} if like is None else _declared_fields(like)
        labels = [] if label is None else _names(label, "label")
        if columns is not None:
            others = [name for name in _names(columns, "columns") if name not in declared]
        else:
            others = _default_columns(table, labels) if like is None else []
        for names, argument in ((list(declared), "like"), (others, "columns"), (labels, "label")):
            table.require(names, argument)
        weights_column = [weights] if isinstance(weights, str) else []
        self._names = [*declared, *others, *labels]
        inferred = specs.infer(table, [*others, *labels, *weights_column], self._names)

        x = declared | {name: _Field(name, inferred[name]) for name in others}
        y = {name: _Field(name, inferred[name]) for name in labels}
        _require_sortable(x)
        _require_sortable(y)
        self._fields = [*x.values(), *y.values()]
        if weights is not None:
            own = inferred[weights] if isinstance(weights, str) else to_array(weights, "weights")
            self._fields.append(_Field(_tables.WHOLE, tf.TensorSpec([None], own.dtype)))
        self.table = table
        self.layout = _Layout(
            tuple(field.spec for field in self._fields),
            tuple(x),
            tuple(y),
            has_one_label=isinstance(label, str | bytes) or not isinstance(label, Iterable),
        )

    def read(self, order: _tables.PartOrder | None = None) -> Iterator[list[AnyTensor]]:
        """Yields a tensor for each field, for each of the batches that the table comes in."""
        fields = self._fields
        for batch in self.table.batches(self._names, order=order):
            batch.require_equal_lengths(self._names)
            tensors = [field.read(batch) for field in fields]
            fields = list(map(_Field.with_rows_of, fields, tensors))
            yield tensors


class _Layout(NamedTuple):
    """A `_batching.Layout` whose tensors are the features, the labels and perhaps the weights."""

    specs: tuple[tf.TypeSpec, ...]
    features: tuple[Name, ...]
    labels: tuple[Name, ...]
    has_one_label: bool

    def pack(self, tensors: list[AnyTensor]) -> Nested[AnyTensor]:
        rest = iter(tensors)
        x = _tables.nest({name: next(rest) for name in self.features})
        if not self.labels:
            return x
        y = next(rest) if self.has_one_label else _tables.nest({n: next(rest) for n in self.labels})
        return x, y, *rest


def _names(names: Names, argument: str) -> list[Name]:
    if is_into_series(names):
        raise TypeError(f"{argument} must name columns of the table, got a {type(names).__name__}")
    return check_names(names, argument)


def _require_sortable(fields: dict[Name, _Field]) -> None:
    try:
        tf.nest.flatten(_tables.nest(fields))
    except TypeError:
        raise TypeError(
            f"tf.data sorts a dict by its keys, so the names of columns must be of one type, got "
            f"{list(fields)}"
        ) from None


def _default_columns(table: _tables.Table, labels: list[Name]) -> list[Name]:
    names = [
        name
        for name in table.feature_names
        if name not in labels and not _PANDAS_INDEX.fullmatch(str(name))
    ]
    if not names:
        raise ValueError(f"table has no columns but the label and the weights: {table.names}")
    return names


def _declared_fields(like: object) -> dict[Name, _Field]:
    if isinstance(like, keras.Model) and (inputs := specs.declared_inputs(like)) is not None:
        return {name: _Field(name, spec) for name, spec in specs.of_inputs(inputs).items()}
    if not isinstance(like, Mapping) or not like:
        raise TypeError(
            f"like must be a model that begins with named keras.Inputs, or a dict of specs, got "
            f"{like!r:.80}"
        )
    described = _tables.split_columns(like, "like")
    return {name: _declared_field(name, each) for name, each in described.items()}


def _declared_field(name: Name, given: object) -> _Field:
    if isinstance(given, keras.KerasTensor):
        return _Field(name, specs.of_input(given))
    if isinstance(given, tf.io.VarLenFeature):
        return _Field(name, tf.SparseTensorSpec([None, None], given.dtype))
    if isinstance(given, tf.io.FixedLenFeature):
        spec, default = tf.TensorSpec([None, *given.shape], given.dtype), given.default_value
        if default is not None:
            default = tf.constant(default, spec.dtype, spec.shape[1:]).numpy()
        return _Field(name, spec, default)
    if not isinstance(given, _SPECS) or given.shape.rank is None:
        raise TypeError(
            f"{_tables.describe('like', name)} must be a keras.Input, a spec of known rank, a "
            f"FixedLenFeature or a VarLenFeature, got {given!r:.80}"
        )
    return _Field(name, specs.for_any_rows(given, given.dtype))


def _checked_weights(batch: Batch) -> Column:
    assert batch.weights is not None
    weights, label = batch.row_weights(), batch.weights.label
    if (bad := weights[~((weights >= 0) & (weights < np.inf))]).size:
        raise ValueError(f"weights must be finite and not negative, but {label} holds {bad[0]}")
    return Column(weights, label)
