"""Numbers that a CSV reader took for text, because of an "NA" or a "1,400" among them."""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_custom_ops._tables._array import Array

_SEARCHED_AT_ONCE = 2**16

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_PADDING = r"""[\s"']*"""
_DASHES = "\\-\u2010-\u2015\u2212\ufe63\uff0d"  # Hyphens, dashes and minus signs.
_DIGITS = "(\\d+([,. '_\u00a0\u2009\u202f]\\d{3})*([.,]\\d*)?|[.,]\\d+)"
_FORMATTED_NUMBER = rf"[{_DASHES}+(]?[$€£]?\s*{_DIGITS}([eE][{_DASHES}+]?\d+)?\s*[%)]?"
_NULL_WORD = rf"(?i:|[{_DASHES}]+|\?|\.|#?n/?a|n\.a\.|nan|null|none|missing|\\N)"
# A few words among numbers stand for missing ones. Many are codes, like the numbers beside them.
_MOST_PLACEHOLDERS = 5


def looks_like_numbers(text: Array) -> bool | None:
    """Whether at least half are numbers such as "$1,400", leaving aside the words for a gap.

    Returns None if there is nothing else.
    """
    strings = tf.concat([tf.constant([], tf.string), *_strings([text])], 0)
    if not len(values := _other_than(_NULL_WORD, strings)):
        return None
    words = _other_than(_FORMATTED_NUMBER, values)
    if 2 * len(words) > len(values) or len(tf.unique(words).y) > _MOST_PLACEHOLDERS:
        return False
    # Digits alone with zeros in front, as in postcodes, were kept as text on purpose.
    return len(_other_than(r"\d*", strings)) > 0 or len(_other_than(r"0\d+", values)) == len(values)


def first_non_number(chunks: Sequence[Array]) -> str | None:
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


def _strings(chunks: Sequence[Array]) -> Iterator[tf.Tensor]:
    """Yields those that are no gaps, as flat tensors."""
    for chunk in chunks:
        flat = Array(chunk.values, chunk.missing).reshape((chunk.values.size,))
        for start in range(0, len(flat), _SEARCHED_AT_ONCE):
            part = flat[start : start + _SEARCHED_AT_ONCE]
            if part.missing is None:
                yield part.strings()
            elif not part.missing.all():
                yield part.strings()[~part.missing]
