"""Transform's mappers for scaling, sparse tensors and text.

A scaler keeps the structure of a sparse or ragged tensor, leaves NaN as it is, and refuses
infinity in the analyzed data. A document is a row of a sparse matrix.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Arrays
from tf_custom_ops._groups import Count, Plan, Results
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _analyzers, _reductions, _values
from tf_custom_ops.transform._tracing import describe, scope


def scale_by_min_max(
    x: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    name: str | None = None,
) -> AnyTensor:
    """Maps the minimum and maximum of `x` linearly to `output_min` and `output_max`, as float32.

    If the two are equal, it maps `sigmoid(x)` from [0, 1] instead. With `elementwise`, each element
    of a row has its own range.
    """
    with scope(name, "scale_by_min_max"):
        return _min_max(x, output_min, output_max, elementwise)


def scale_to_0_1(x: AnyTensor, elementwise: bool = False, name: str | None = None) -> AnyTensor:
    """`scale_by_min_max` to the range [0, 1]."""
    with scope(name, "scale_to_0_1"):
        return _min_max(x, 0, 1, elementwise)


def scale_by_min_max_per_key(
    x: AnyTensor,
    key: AnyTensor,
    output_min: float = 0.0,
    output_max: float = 1.0,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`scale_by_min_max` with the range of each key. For an unseen key it maps `sigmoid(x)`.

    `key` has a string or an integer for each row or for each value. With `key_vocabulary_filename`,
    the statistics of the keys are also written to that file.
    """
    with scope(name, "scale_by_min_max_per_key"):
        return _min_max_per_key(
            x, key, output_min, output_max, elementwise, key_vocabulary_filename
        )


def scale_to_0_1_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`scale_by_min_max_per_key` to the range [0, 1]."""
    with scope(name, "scale_to_0_1_per_key"):
        return _min_max_per_key(x, key, 0, 1, elementwise, key_vocabulary_filename)


def scale_to_z_score(
    x: AnyTensor,
    elementwise: bool = False,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """Subtracts the mean, and divides by the standard deviation unless that is 0.

    With `elementwise`, each element of a row has its own. `output_dtype` is as for `mean`.
    """
    with scope(name, "scale_to_z_score"):
        dtype = _analyzers.float_dtype(x := _values.as_tensor(x), output_dtype)
        x = _analyzers.widened(x)
        outputs, shape = _reductions.reduce(x, _reductions.standardization(x.dtype), elementwise)
        known, compute_dtype = outputs.arrays, tf.float32
        if known and (dtype == tf.float64 or not _is_float32_enough(known["mean"], known["scale"])):
            compute_dtype = tf.float64
        mean = _reductions.for_stored_values(x, outputs.tensor("mean", compute_dtype, shape))
        scale = _reductions.for_stored_values(x, outputs.tensor("scale", compute_dtype, shape))
        return _standardized(x, mean, scale, dtype)


def scale_to_z_score_per_key(
    x: AnyTensor,
    key: AnyTensor,
    elementwise: bool = False,
    key_vocabulary_filename: str | None = None,
    name: str | None = None,
    output_dtype: tf.DType | None = None,
) -> AnyTensor:
    """`scale_to_z_score` with the moments of each key. Values of unseen keys are unchanged.

    A key whose values are all equal takes the standard deviation of all rows. `key` and
    `key_vocabulary_filename` are as for `scale_by_min_max_per_key`.
    """
    with scope(name, "scale_to_z_score_per_key"):
        dtype = _analyzers.float_dtype(x := _values.as_tensor(x), output_dtype)
        x = _analyzers.widened(x)

        @np.errstate(over="ignore")
        def file_columns(found: Arrays) -> list[np.ndarray]:
            narrow = dtype.as_numpy_dtype if _values.fits_float32(x.dtype) else np.float64
            return [found[name].astype(narrow) for name in ("mean", "variance")]

        reduction = _reductions.standardization(x.dtype, by_key=True)
        output = _reductions.reduce_by_key(
            x, key, reduction, elementwise, key_vocabulary_filename, file_columns
        )
        return _standardized(x, output("mean", tf.float64), output("scale", tf.float64), dtype)


def _standardized(x: AnyTensor, mean: tf.Tensor, scale: tf.Tensor, dtype: tf.DType) -> AnyTensor:
    scores = (tf.cast(_values.stored(x), mean.dtype) - mean) / scale
    return _tables.with_stored_values(x, tf.cast(scores, dtype))


def _is_float32_enough(center: np.ndarray, spread: np.ndarray) -> bool:
    """Whether float32, which is faster, gives `(x - center) / spread` to about five decimals."""
    is_far = np.abs(center.astype(np.float64)) > 100 * spread
    return not np.any(is_far | (spread < 1e-30) | (spread > 1e30))


def _min_max(x: AnyTensor, low: float, high: float, elementwise: bool) -> AnyTensor:
    x = _checked_for_range(x, low, high)
    ends = _analyzers.min_and_max(x, elementwise, for_scaling=True)
    least, greatest = map(tf.get_static_value, ends)
    if least is not None and _is_float32_enough(least, greatest.astype(np.float64) - least):
        x = _tables.with_stored_values(x, tf.cast(_values.stored(x), tf.float32))
        ends, subtract = (tf.cast(ends[0], tf.float32), tf.cast(ends[1], tf.float32)), tf.subtract
    else:
        subtract = _values.difference
    least, greatest = (_reductions.for_stored_values(x, end) for end in ends)
    return _rescale(x, least, greatest, low, high, subtract)


def _min_max_per_key(
    x: AnyTensor,
    key: AnyTensor,
    low: float,
    high: float,
    elementwise: bool,
    filename: str | None,
) -> AnyTensor:
    x = _checked_for_range(x, low, high)

    def file_columns(found: Arrays) -> list[np.ndarray]:
        dtype = np.float32 if x.dtype == tf.float32 else np.float64
        return [np.negative(found["min"].astype(dtype)), found["max"].astype(dtype)]

    reduction = _reductions.extremes(x.dtype, np.nan, for_scaling=True)
    output = _reductions.reduce_by_key(x, key, reduction, elementwise, filename, file_columns)
    least, greatest = output("min", x.dtype), output("max", x.dtype)
    return _rescale(x, least, greatest, low, high, _values.difference)


def _checked_for_range(x: AnyTensor, low: float, high: float) -> AnyTensor:
    if not low < high:
        raise ValueError(
            f"{describe('x', x)} cannot be scaled to the range from output_min={low} to "
            f"output_max={high}, which is empty or reversed"
        )
    x = _values.as_tensor(x)
    return _analyzers.widened(x if x.dtype.is_bool else _values.as_numbers(x))


def _rescale(
    x: AnyTensor,
    least: tf.Tensor,
    greatest: tf.Tensor,
    low: float,
    high: float,
    subtract: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
) -> AnyTensor:
    values = _values.stored(x)
    # Grappler would turn `/` into a product with the reciprocal, which rounds twice.
    fractions = tf.math.divide_no_nan(subtract(values, least), subtract(greatest, least))
    fractions = tf.cast(fractions, tf.float32)
    unit = tf.where(least < greatest, fractions, tf.sigmoid(tf.cast(values, tf.float32)))
    return _tables.with_stored_values(x, unit * (high - low) + low)


def sparse_tensor_to_dense_with_shape(
    x: tf.SparseTensor, shape: Sequence[int | None], default_value: float | str | bytes = 0
) -> tf.Tensor:
    """Fills the absent values of `x`, and pads it to `shape`. None keeps an axis as it is."""
    if not isinstance(x, tf.SparseTensor):
        raise ValueError(f"{describe('x', x)} must be a SparseTensor, got {_values.type_name(x)}")
    sizes = tf.stack([tf.cast(-1 if size is None else size, tf.int64) for size in shape])
    is_kept = [size is None for size in shape]
    padded = tf.SparseTensor(x.indices, x.values, tf.where(is_kept, x.dense_shape, sizes))
    return tf.ensure_shape(tf.sparse.to_dense(padded, default_value), shape)


def sparse_tensor_left_align(sparse_tensor: tf.SparseTensor) -> tf.SparseTensor:
    """Moves the values of each row of a matrix to its first columns, in their order."""
    ordered = tf.sparse.reorder(_values.checked_sparse_matrix(sparse_tensor, "sparse_tensor"))
    rows = ordered.indices[:, 0]
    indices = tf.stack([rows, segment_indices(rows)], 1)
    return tf.SparseTensor(indices, ordered.values, ordered.dense_shape)


def segment_indices(segment_ids: tf.Tensor, name: str | None = None) -> tf.Tensor:
    """Returns the index of each sorted id within its segment: [4, 4, 7] is [0, 1, 0]."""
    with scope(name, "segment_indices"):
        ids = _values.as_tensor(segment_ids)
        if ids.shape.rank not in (None, 1):
            raise ValueError(f"{describe('segment_ids', ids)} must be a vector, got {ids.shape}")
        positions = tf.range(tf.size(ids, ids.dtype))
        return positions - tf.gather(tf.math.segment_min(positions, ids), ids)


def deduplicate_tensor_per_row(input_tensor: AnyTensor, name: str | None = None) -> tf.SparseTensor:
    """Returns the first of each distinct value of each row, as a left-aligned sparse matrix."""
    with scope(name, "deduplicate_per_row"):
        x = _values.as_tensor(input_tensor)
        if (x.shape.rank or 0) > 2:
            raise ValueError(f"{describe('input_tensor', x)} must have rank 1 or 2, got {x.shape}")
        if isinstance(x, tf.SparseTensor):
            if x.shape.rank == 1:
                return x
            x = tf.sparse.reorder(x)
        num_rows = _values.num_rows(x)
        rows = _values.broadcast_flat(x, _values.by_row(x, tf.range(num_rows)))
        distinct, ids = tf.unique(_values.flat(x), tf.int64)
        count = tf.maximum(tf.size(distinct, tf.int64), 1)
        pairs, _ = tf.unique(rows * count + ids)
        return _from_rows(pairs // count, tf.gather(distinct, pairs % count), num_rows)


def _from_rows(rows: tf.Tensor, values: tf.Tensor, num_rows: tf.Tensor) -> tf.SparseTensor:
    """Returns the narrowest matrix with these values in these ascending rows."""
    columns = segment_indices(rows)
    width = tf.maximum(tf.reduce_max(columns), -1) + 1
    return tf.SparseTensor(tf.stack([rows, columns], 1), values, tf.stack([num_rows, width]))


def hash_strings(
    strings: AnyTensor, hash_buckets: int, key: Sequence[int] | None = None, name: str | None = None
) -> AnyTensor:
    """Returns an int64 bucket for each string. A `key` of two integers selects the strong hash."""
    with scope(name, "hash_strings"):
        if not isinstance(strings, AnyTensor) or strings.dtype != tf.string:
            found = getattr(strings, "dtype", strings)
            raise TypeError(f"{describe('strings', strings)} must hold strings, got {found!r:.80}")
        values = _values.stored(strings)
        if key is None:
            buckets = tf.strings.to_hash_bucket_fast(values, hash_buckets)
        else:
            buckets = tf.strings.to_hash_bucket_strong(values, hash_buckets, key)
        return _tables.with_stored_values(strings, buckets)


def ngrams(
    tokens: tf.SparseTensor, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Returns each row's n-grams for n in the inclusive range, ordered by start and length."""
    with scope(name, "ngrams"):
        tokens, (shortest, longest) = _values.checked_sparse_matrix(tokens, "tokens"), ngram_range
        if not 1 <= shortest <= longest:
            raise ValueError(
                f"{describe('ngram_range', tokens)} must ascend from at least 1, got {ngram_range}"
            )
        rows, count = tokens.indices[:, 0], tf.size(tokens.values)
        later_rows = tf.pad(rows, [[0, longest]], constant_values=-1)
        later_words = tf.concat([tokens.values, tf.fill([longest], "")], 0)
        words = [later_words[step : step + count] for step in range(longest)]
        lengths = range(shortest, longest + 1)
        runs = tf.stack([tf.strings.join(words[:length], separator) for length in lengths], 1)
        fits = tf.stack([tf.equal(later_rows[n - 1 : n - 1 + count], rows) for n in lengths], 1)
        kept = tf.where(fits)
        return _from_rows(
            tf.gather(rows, kept[:, 0]), tf.gather_nd(runs, kept), tokens.dense_shape[0]
        )


def bag_of_words(
    tokens: tf.SparseTensor, ngram_range: tuple[int, int], separator: str, name: str | None = None
) -> tf.SparseTensor:
    """Returns the `ngrams` of each row without repeats."""
    with scope(name, "bag_of_words"):
        return deduplicate_tensor_per_row(ngrams(tokens, ngram_range, separator))


def word_count(tokens: tf.SparseTensor | tf.RaggedTensor, name: str | None = None) -> tf.Tensor:
    """Returns the number of tokens in each row."""
    with scope(name, "word_count"):
        if isinstance(tokens, tf.RaggedTensor):
            return tokens.row_lengths()
        if not isinstance(tokens, tf.SparseTensor):
            found = _values.type_name(tokens)
            raise ValueError(f"{describe('tokens', tokens)} must be sparse or ragged, got {found}")
        rows = tokens.indices[:, 0]
        return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, tokens.dense_shape[0])


def tfidf(
    x: tf.SparseTensor, vocab_size: int, smooth: bool = True, name: str | None = None
) -> tuple[tf.SparseTensor, tf.SparseTensor]:
    """Returns each row's distinct ids, modulo `vocab_size` and ascending, and their weights.

    A weight is the id's fraction of the row, times 1 + log(rows / rows with the id). `smooth` adds
    1 to both counts of rows.
    """
    with scope(name, "tfidf"):
        rows, ids, counts = _distinct_ids(x, vocab_size)
        fractions = tf.cast(counts / tf.gather(word_count(x), rows), tf.float32)
        frequencies, indices = _document_frequencies(ids, ids)
        weights = fractions * tf.gather(_inverse_frequency(x, frequencies, smooth, True), indices)
        result = _from_rows(rows, ids, x.dense_shape[0])
        return result, result.with_values(weights)


def document_frequency(
    x: tf.SparseTensor, vocab_size: int, name: str | None = None
) -> tf.SparseTensor:
    """Returns, for each id modulo `vocab_size`, the number of rows that hold it."""
    with scope(name, "df"):
        _, ids, _ = _distinct_ids(x, vocab_size)
        return x.with_values(tf.gather(*_document_frequencies(_ids_modulo(x, vocab_size), ids)))


def idf(
    x: tf.SparseTensor,
    vocab_size: int,
    smooth: bool = True,
    add_baseline: bool = True,
    name: str | None = None,
) -> tf.SparseTensor:
    """Returns log(rows / rows with the id) for each id, plus 1 with `add_baseline`."""
    with scope(name, "idf"):
        _, ids, _ = _distinct_ids(x, vocab_size)
        frequencies, indices = _document_frequencies(_ids_modulo(x, vocab_size), ids)
        weights = _inverse_frequency(x, frequencies, smooth, add_baseline)
        return x.with_values(tf.gather(weights, indices))


def _ids_modulo(x: tf.SparseTensor, vocab_size: int) -> tf.Tensor:
    if not _values.checked_sparse_matrix(x).dtype.is_integer:
        raise TypeError(f"{describe('x', x)} must hold integer ids, got {x.dtype.name}")
    if not tf.is_tensor(vocab_size) and vocab_size < 1:
        raise ValueError(f"{describe('vocab_size', x)} must be at least 1, got {vocab_size}")
    return tf.cast(x.values, tf.int64) % tf.cast(vocab_size, tf.int64)


def _distinct_ids(x: tf.SparseTensor, vocab_size: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Returns the rows, the ids and the counts of the distinct pairs, in ascending order."""
    ids, size = _ids_modulo(x, vocab_size), tf.cast(vocab_size, tf.int64)
    pairs, _, counts = tf.unique_with_counts(x.indices[:, 0] * size + ids, tf.int64)
    rows, ids = pairs // size, pairs % size
    shape = tf.stack([x.dense_shape[0], size])
    ordered = tf.sparse.reorder(tf.SparseTensor(tf.stack([rows, ids], 1), counts, shape))
    return ordered.indices[:, 0], ordered.indices[:, 1], ordered.values


def _document_frequencies(
    ids: tf.Tensor, distinct_in_rows: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a table of document frequencies, and the index of each of `ids` in it.

    The table ends in zeros, for unseen ids. They fill it up to whole vector registers, since
    TensorFlow rounds the logarithms of a remainder in another way.
    """

    def extract(results: dict[str, Results]) -> Arrays:
        keys, statistics = results["ids"]
        counts = statistics["count"].values
        return {
            "ids": np.append(np.asarray(keys["x"].values), tf.int64.max),
            "counts": np.pad(counts, (0, 16 - len(counts) % 16)),
        }

    plans = {"ids": Plan("x", {"count": Count()})}
    outputs = _reductions.group_by({"x": distinct_in_rows}, plans, extract)
    known, counts = (outputs.tensor(output, tf.int64, [None]) for output in ("ids", "counts"))
    indices = tf.searchsorted(known, ids)
    return counts, tf.where(tf.gather(known, indices) == ids, indices, tf.size(known) - 1)


def _inverse_frequency(
    x: tf.SparseTensor, rows_with_id: tf.Tensor, smooth: bool, add_baseline: bool
) -> tf.Tensor:
    rows, extra = tf.cast(_analyzers.sum(x.dense_shape[:1]), tf.float32), float(bool(smooth))
    ratio = (rows + extra) / (tf.cast(rows_with_id, tf.float32) + extra)
    return tf.math.log(ratio) + float(bool(add_baseline))
