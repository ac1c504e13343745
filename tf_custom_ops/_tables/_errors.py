"""Errors that several readers give."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


def not_numbers(label: str, found: object) -> TypeError:
    return TypeError(f"{label} must be floats, times or integers that fit int64, got {found}")


def not_rectangular(label: str, found: object) -> ValueError:
    return ValueError(f"{label} must be a rectangular array of numbers, but has {found}")


class TextAndNumbersError(TypeError):
    """A column of Python objects begins with text, and has numbers too."""


def invalid_argument(message: str) -> tf.errors.InvalidArgumentError:
    """The error that a kernel gives for bad weights."""
    return tf.errors.InvalidArgumentError(None, None, message)


@contextlib.contextmanager
def naming(label: str) -> Iterator[None]:
    """Puts a column's label before the message of an op that refuses it."""
    try:
        yield
    except (tf.errors.InvalidArgumentError, tf.errors.FailedPreconditionError) as error:
        raise type(error)(error.node_def, error.op, f"{label}: {error.message}") from None
