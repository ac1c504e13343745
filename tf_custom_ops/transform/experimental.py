"""Transform's experimental functions. The approximate vocabularies are exact here."""

import tensorflow as tf

from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _left_out, _values, _vocabulary
from tf_custom_ops.transform._annotators import (
    annotate_sparse_output_shape,
    annotate_true_sparse_output,
    get_vocabulary_size_by_name,
)
from tf_custom_ops.transform._mappers import document_frequency, idf
from tf_custom_ops.transform._tracing import scope
from tf_custom_ops.transform._vocabulary import Options

__all__ = [
    "annotate_sparse_output_shape",
    "annotate_true_sparse_output",
    "approximate_vocabulary",
    "compute_and_apply_approximate_vocabulary",
    "document_frequency",
    "get_vocabulary_size_by_name",
    "idf",
]


def approximate_vocabulary(
    x: AnyTensor,
    top_k: int | None,
    *,
    vocab_filename: str | None = None,
    store_frequency: bool = False,
    reserved_tokens: _vocabulary.Tokens | None = None,
    weights: tf.Tensor | None = None,
    file_format: str = "text",
    name: str | None = None,
) -> tf.Tensor:
    """Like `vocabulary`, and as exact, but `store_frequency` writes the counts as floats."""
    with scope(name, "approximate_vocabulary"):
        x = _values.as_tokens(x)
        options = Options(
            _vocabulary.checked_top_k(x, top_k, "top_k"),
            file_format,
            store_frequency,
            _vocabulary.checked_reserved(x, reserved_tokens, file_format),
            has_float_counts=True,
        )
        prefix = "approx_vocab_" if store_frequency else "approx_vocab_frequency_"  # As Transform.
        return _vocabulary.add_vocabulary(x, options, weights, None, vocab_filename, prefix)


def compute_and_apply_approximate_vocabulary(
    x: AnyTensor,
    *,
    default_value: int = -1,
    top_k: int | None = None,
    num_oov_buckets: int = 0,
    vocab_filename: str | None = None,
    weights: tf.Tensor | None = None,
    file_format: str = "text",
    store_frequency: bool = False,
    reserved_tokens: _vocabulary.Tokens | None = None,
    name: str | None = None,
) -> AnyTensor:
    """`approximate_vocabulary` and `apply_vocabulary` in one."""
    with scope(name, "compute_and_apply_approximate_vocabulary"):
        x = _vocabulary.without_spaces(x, store_frequency, file_format)
        path = approximate_vocabulary(
            x,
            top_k,
            vocab_filename=vocab_filename,
            store_frequency=store_frequency,
            reserved_tokens=reserved_tokens,
            weights=weights,
            file_format=file_format,
            name=name,
        )
        return _vocabulary.look_up(
            x, path, default_value, num_oov_buckets, file_format, store_frequency
        )


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, _left_out.EXPERIMENTAL)
