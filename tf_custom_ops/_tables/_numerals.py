"""Numbers that a CSV reader took for text, because of an "NA" or a "1,400" among them."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_custom_ops._tables._cells import Cells

_SEARCHED_AT_ONCE = 2**16

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_PADDING = r"""[\s"']*"""
_DIGITS = r"(\d+([,. '_]\d{3})*([.,]\d*)?|[.,]\d+)"
_FORMATTED_NUMBER = rf"[-+(]?[$€£]?\s*{_DIGITS}([eE][-+]?\d+)?\s*[%)]?"
_GAP = r"(?i:|-+|\?|\.|#?n/?a|n\.a\.|nan|null|none|missing|\\N)"


def is_empty(text: Cells) -> bool:
    """Whether it has nothing but gaps, and words for a gap."""
    return not any(len(_other_than(_GAP, strings)) for strings in _strings([text]))


def looks_like_numbers(text: Cells) -> bool:
    """Whether at least half are numbers such as "$1,400", leaving aside the words for a gap."""
    values = _other_than(_GAP, next(_strings([text])))
    return 2 * len(_other_than(_FORMATTED_NUMBER, values)) <= len(values)


def first_non_number(chunks: Sequence[Cells]) -> str | None:
    """Returns the first string that is no plain number, or else the first of all."""
    first = None
    for strings in _strings(chunks):
        others = tf.boolean_mask(strings, ~tf.strings.regex_full_match(strings, _NUMBER))
        if len(others):
            return others[0].numpy().decode(errors="replace")
        if first is None and len(strings):
            first = strings[0].numpy().decode()
    return first


def _other_than(pattern: str, strings: tf.Tensor) -> tf.Tensor:
    matches = tf.strings.regex_full_match(strings, f"{_PADDING}{pattern}{_PADDING}")
    return tf.boolean_mask(strings, ~matches)


def _strings(chunks: Sequence[Cells]) -> Iterator[tf.Tensor]:
    """Yields those that are no gaps, as flat tensors."""
    for chunk in chunks:
        flat = Cells(chunk.values, chunk.missing).reshape((chunk.values.size,))
        for start in range(0, len(flat), _SEARCHED_AT_ONCE):
            part = flat[start : start + _SEARCHED_AT_ONCE]
            yield part.strings() if part.missing is None else part.strings()[~part.missing]
