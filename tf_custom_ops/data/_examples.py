"""`encode_examples`, the inverse of `tf.io.parse_example`."""

from collections.abc import Iterator, Mapping

import tensorflow as tf
from numpy.typing import ArrayLike

from tf_custom_ops._tables import AnyTensor, describe, examples


@tf.autograph.experimental.do_not_convert
def encode_examples(features: Mapping[str, AnyTensor | ArrayLike]) -> tf.Tensor:
    """Returns a vector with a serialized `tf.train.Example` for each row of a batch.

    It runs eagerly, in `tf.function` and in `Dataset.map`. `tf.io.parse_example` reads the values
    back with these features:

    - `FixedLenFeature` for a dense tensor.
    - `VarLenFeature` for a sparse matrix. A row with a hole is refused, as a list would lose it.
    - `SparseFeature` for a sparse tensor of more axes. Its keys are `name$sparse_indices_0`,
      `name$sparse_indices_1` and so on, and `name$sparse_values`.
    - `RaggedFeature` for a ragged tensor. The `RowLengths` of inner ragged axes have the keys
      `name$row_lengths_1`, `name$row_lengths_2` and so on.

    Args:
      features: Tensors by name, with one number of rows. Bools and integers are written as int64
        and floats as float32. A dtype that those cannot hold, such as float64, is refused.

    >>> words = tf.ragged.constant([["a", "b"], []])
    >>> serialized = tfco.data.encode_examples({"x": tf.constant([0.5, 2.0]), "words": words})
    >>> spec = {"x": tf.io.FixedLenFeature([], tf.float32), "words": tf.io.RaggedFeature(tf.string)}
    >>> parsed = tf.io.parse_example(serialized, spec)
    >>> parsed["x"].numpy().tolist(), parsed["words"].to_list()
    ([0.5, 2.0], [[b'a', b'b'], []])
    """
    if not isinstance(features, Mapping) or not all(isinstance(name, str) for name in features):
        raise TypeError(f"features must be a dict from names to tensors, got {features!r:.80}")
    if not features:
        raise ValueError("features must hold at least one tensor, got {}")
    columns: dict[str, examples.FlatColumn] = {}
    for name, value in features.items():
        for key, column in _columns_of(name, _as_tensor(value, describe("features", name))):
            if columns.setdefault(key, column) is not column:
                raise ValueError(f"two of the features would be written under the key {key!r}")
    return examples.encode(columns)


def _as_tensor(value: AnyTensor | ArrayLike, label: str) -> AnyTensor:
    """Returns a batch of float32, int64 or strings."""
    try:
        tensor = value if isinstance(value, AnyTensor) else tf.convert_to_tensor(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{label} must be a tensor, got {value!r:.80}") from error
    if tensor.shape.rank == 0:
        raise ValueError(f"{label} must have an axis of rows, got a scalar: batch the rows first")
    if tensor.shape.rank is None and isinstance(tensor, tf.SparseTensor):
        raise ValueError(f"{label} is sparse, so its rank must be known: call its set_shape")
    dtype = tensor.dtype
    if dtype in (tf.float32, tf.int64, tf.string):
        return tensor
    nearest = tf.int64 if dtype.is_integer or dtype.is_bool else tf.float32
    if dtype.size >= nearest.size or not (nearest == tf.int64 or dtype.is_floating):
        raise TypeError(
            f"{label} is {dtype.name}, but an Example holds only float32, int64 and strings: use "
            f"tf.cast(x, tf.{nearest.name}) if its values may be changed to fit"
        )
    return tf.cast(tensor, nearest)


def _columns_of(name: str, tensor: AnyTensor) -> Iterator[tuple[str, examples.FlatColumn]]:
    if isinstance(tensor, tf.RaggedTensor):
        shape = tensor.shape[1:] if tensor.shape.rank else [None] * tensor.ragged_rank
        *lengths, values = examples.split_ragged(tensor, list(shape))
        yield from ((f"{name}$row_lengths_{n}", each) for n, each in enumerate(lengths, 1))
        yield name, values
    elif isinstance(tensor, tf.Tensor) or tensor.shape.rank == 2:
        yield name, tensor
    elif tensor.shape.rank == 1:
        yield name, tf.sparse.expand_dims(tensor, 1)
    else:
        *indices, values = examples.split_sparse(tensor)
        yield from ((f"{name}$sparse_indices_{n}", each) for n, each in enumerate(indices))
        yield f"{name}$sparse_values", values
