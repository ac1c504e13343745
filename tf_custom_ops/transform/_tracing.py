"""One tracing of a `preprocessing_fn`, as the functions that it calls see it.

An analyzer's function puts a `AnalyzerCall` to the current `Tracing`. Its `Outputs` gives constants if an
earlier pass has answered the call, and stand-ins if not.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Analyzer, Arrays, Trace, flatten
from tf_custom_ops._base.files import write_in_place
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _assets

_CURRENT = contextvars.ContextVar["Tracing | None"]("tracing", default=None)


class AnalyzerCall(NamedTuple):
    """What an analyzer's function wants to know of the data."""

    inputs: dict[str, tf.Tensor]  # Dense, and of a known shape but for the rows.
    start: Callable[[], Analyzer[Any]]  # It is fed batches with the columns of `inputs`.
    extract: Callable[[Any], Arrays]  # Takes what the analyzer finishes with.
    arguments: object = ()  # Whatever else the result depends on. Its `repr` must not vary.


class Result(NamedTuple):
    fingerprint: bytes  # Of the call.
    arrays: Arrays


class Resources:
    """The files, tables and other objects that all tracings of one analysis share."""

    def __init__(self) -> None:
        self.scratch = _assets.Scratch()
        self.tables: dict[object, _assets.Table] = {}
        self.objects: dict[str | int, object] = {}
        self._files: dict[str, tuple[np.ndarray, tf.saved_model.Asset]] = {}

    def file(self, name: str, content: np.ndarray) -> tf.saved_model.Asset:
        if name not in self._files:
            write_in_place(path := self.scratch.path / name, content.data)
            with tf.init_scope():
                asset = tf.saved_model.Asset(str(path))
            self.scratch.keep_for(asset)
            self._files[name] = content, asset
        first, asset = self._files[name]
        if first is not content and not np.array_equal(first, content):
            raise ValueError(f"two vocabularies have the file name {name!r}: rename one of them")
        return asset


class Tracing:
    """Attributes:
    analyzer_calls: All that the function has put, by a name that is the same in every tracing.
    assets: The files of results, which are saved even if the function does not read them.
    made: What each call of `make_and_track_object` has returned.
    objects: Where those calls look first, by name or else by their number.
    ranges: The least and the greatest id of each tensor of ids.
    sparse_shapes: For the values of each output that is truly sparse, a row's shape if given.
    asset_names: The file of each key that `TFTransformOutput` can be asked for.
    files_with_counts: The paths of the vocabularies whose entries are "count token".
    """

    def __init__(
        self, trace: Trace[str], results: Mapping[str, Result], resources: Resources
    ) -> None:
        self.trace, self._results, self.resources = trace, results, resources
        self.analyzer_calls: dict[str, AnalyzerCall] = {}
        self.assets: list[tf.saved_model.Asset] = []
        self.made: list[object] = []
        self.objects = resources.objects
        self.ranges: dict[object, tuple[tf.Tensor | int, tf.Tensor | int]] = {}
        self.sparse_shapes: dict[object, tf.Tensor | None] = {}
        self.asset_names: dict[str, str] = {}
        self.vocabulary_sizes: dict[str, tf.Tensor] = {}
        self.files_with_counts: set[object] = set()
        self.calls: list[str] = []  # The function that the user called, and those that it did.
        self._uses = collections.Counter[str]()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def add_analyzer(self, call: AnalyzerCall) -> Outputs:
        name = self.calls[0]
        self._uses[name] += 1
        if self._uses[name] > 1:
            name += f" (analyzer {self._uses[name]} of that name)"
        self.analyzer_calls[name] = call
        if name in self._results:
            return Outputs(self, name, self._results[name].arrays)
        self.trace.add_analyzer(name, call.inputs)
        return Outputs(self, name, None)


class Outputs:
    """The parts of an result, as tensors."""

    def __init__(self, tracing: Tracing, name: str, arrays: Arrays | None) -> None:
        self._tracing, self._name, self._arrays = tracing, name, arrays

    def tensor(self, part: str, dtype: tf.DType, shape: Sequence[int | None] = ()) -> tf.Tensor:
        if self._arrays is None:
            return self._tracing.trace.placeholder(self._name, tf.TensorSpec(shape, dtype))
        exact = self._arrays[part]
        with np.errstate(over="ignore"):
            cast = exact.astype(dtype.as_numpy_dtype)
        if dtype.is_floating and (too_large := exact[np.isinf(cast) & np.isfinite(exact)]).size:
            columns = self._tracing.trace.columns_for(
                self._tracing.analyzer_calls[self._name].inputs
            )
            raise ValueError(
                f"{self._name}{from_columns(columns)}: the result {too_large[0]:g} does not fit "
                f"{dtype.name}: compute it in float64"
            )
        return tf.constant(cast)

    def array(self, part: str) -> np.ndarray | None:
        """Returns None until a pass has computed it."""
        return None if self._arrays is None else self._arrays[part]

    def file(self, filename: str) -> tf.Tensor:
        """Returns the path of a file that holds the part "file"."""
        if self._arrays is None:
            return self.tensor("file", tf.string)
        self._tracing.assets.append(
            asset := self._tracing.resources.file(filename, self._arrays["file"])
        )
        return asset.asset_path

    def keys(self) -> tf.Tensor:
        """Returns the strings that `pack_strings` has put into the result."""
        if self._arrays is None:
            return self.tensor("keys", tf.string, [None])
        return _assets.unpack(self._arrays)

    def find(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns the place of each string among `keys()`, or -1."""
        if self._arrays is None:
            return tf.zeros_like(keys, tf.int64) + self.tensor("keys", tf.int64)
        tables = self._tracing.resources.tables
        if self._name not in tables:
            tables[self._name] = _assets.table_of_keys(self._arrays)
        return tables[self._name].lookup(keys)


def current() -> Tracing | None:
    return _CURRENT.get()


def required(user: str) -> Tracing:
    if (tracing := current()) is None:
        raise ValueError(f"{user} works only inside a preprocessing_fn that is being analyzed")
    return tracing


def add_analyzer(call: AnalyzerCall) -> Outputs:
    return required("an analyzer").add_analyzer(call)


@contextlib.contextmanager
def scope(name: str | None, function: str) -> Iterator[None]:
    """Opens Transform's name scope, which a vocabulary's file is named after by default."""
    calls = tracing.calls if (tracing := current()) else []
    outer = "" if tf.executing_eagerly() else tf.get_current_name_scope()
    label = "/".join(filter(None, [outer, name]))
    calls.append(f"{function} {label!r}" if label else function)
    try:
        with tf.compat.v1.name_scope(name, function):
            yield
    finally:
        calls.pop()


def describe(argument: str, value: object) -> str:
    """Names an argument, the function that the user passed it to, and its columns."""
    if (tracing := current()) is None:
        return argument
    described = f"{argument} of {tracing.calls[0]}" if tracing.calls else argument
    parts = (
        list(filter(tf.is_symbolic_tensor, flatten(value))) if isinstance(value, AnyTensor) else []
    )
    return described + from_columns(tracing.trace.columns_for(parts))


def from_columns(names: Sequence[object]) -> str:
    listed = ", ".join(map(repr, names))
    return f" (from the column{'s' * (len(names) > 1)} {listed})" if names else ""


def record_range(ids: tf.Tensor, least: tf.Tensor | int, greatest: tf.Tensor | int) -> None:
    if (tracing := current()) is not None:
        tracing.ranges[ids.ref()] = least, greatest
