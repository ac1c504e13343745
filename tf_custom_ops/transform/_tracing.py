"""The state of one tracing of a `preprocessing_fn`, which Transform's functions share.

A function such as `mean` calls `add_analyzer`. The `Outputs` that it gets are constants if an
earlier phase has run that analyzer, and placeholders if not.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Analyzer, Arrays, Trace, flatten
from tf_custom_ops._base import files
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _assets

TensorRef: TypeAlias = Hashable  # The result of `Tensor.ref()`.
Finished = TypeVar("Finished")  # The result of `Analyzer.finish()`.

_CURRENT = contextvars.ContextVar["Tracing | None"]("tracing", default=None)


class AnalyzerCall(NamedTuple):
    """The arguments of `add_analyzer`."""

    inputs: dict[str, tf.Tensor]
    create: Callable[[], Analyzer[Any]]
    extract: Callable[[Any], Arrays]
    arguments: object


class Result(NamedTuple):
    """The outputs of an analyzer, with the fingerprint of the call that they belong to."""

    fingerprint: bytes
    arrays: Arrays


class Resources:
    """The files, tables and other objects that all tracings of one analysis share."""

    def __init__(self) -> None:
        self.scratch = _assets.Scratch()
        self.tables: dict[Hashable, _assets.Table] = {}
        self.objects: dict[str | int, object] = {}
        self._files: dict[str, tuple[np.ndarray, tf.saved_model.Asset]] = {}

    def file(self, name: str, content: np.ndarray) -> tf.saved_model.Asset:
        """Writes the file on the first call. Later calls must give the same content."""
        if name not in self._files:
            files.write_in_place(path := self.scratch.path / name, content.data)
            with tf.init_scope():
                asset = tf.saved_model.Asset(str(path))
            self.scratch.keep_for(asset)
            self._files[name] = content, asset
        first, asset = self._files[name]
        if first is not content and not np.array_equal(first, content):
            raise ValueError(f"two vocabularies have the file name {name!r}: rename one of them")
        return asset


class Tracing:
    """The analyzers and annotations that are recorded while `preprocessing_fn` is traced.

    Attributes:
      analyzer_calls: Each analyzer, under a name that is the same in every tracing.
      assets: The analyzers' files, which are saved even if the function does not read them.
      tracked: The result of each call of `make_and_track_object`.
      objects: The cache of those calls, by name or else by the number of the call.
      ranges: The least and the greatest id of each tensor of ids.
      sparse_shapes: For the values of each output annotated as sparse, the shape of a row or None.
      asset_names: The file name for each key that `TFTransformOutput` accepts.
      files_with_counts: The paths of the vocabularies whose entries are "count token".
      scopes: The open name scopes. The first is that of the function that the user called.
      name_counts: How many analyzers were added in each outermost scope.
    """

    def __init__(
        self, trace: Trace[str], results: Mapping[str, Result], resources: Resources
    ) -> None:
        self.trace, self.results, self.resources = trace, results, resources
        self.analyzer_calls: dict[str, AnalyzerCall] = {}
        self.assets: list[tf.saved_model.Asset] = []
        self.tracked: list[object] = []
        self.objects = resources.objects
        self.ranges: dict[TensorRef, tuple[tf.Tensor | int, tf.Tensor | int]] = {}
        self.sparse_shapes: dict[TensorRef, tf.Tensor | None] = {}
        self.asset_names: dict[str, str] = {}
        self.vocabulary_sizes: dict[str, tf.Tensor] = {}
        self.files_with_counts: set[TensorRef] = set()
        self.scopes: list[str] = []
        self.name_counts = collections.Counter[str]()

    @contextlib.contextmanager
    def as_current(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def describe_analyzer(self, name: str) -> str:
        return name + _from_columns(self.trace.columns_for(self.analyzer_calls[name].inputs))


class Outputs:
    """The named outputs of one analyzer, as tensors. `arrays` is None until it has run."""

    def __init__(self, tracing: Tracing, name: str) -> None:
        self._tracing, self._name = tracing, name
        self.arrays = tracing.results[name].arrays if name in tracing.results else None

    def tensor(self, output: str, dtype: tf.DType, shape: Sequence[int | None] = ()) -> tf.Tensor:
        """Returns an output as a constant, or a placeholder if the analyzer has not run."""
        if self.arrays is None:
            return self._tracing.trace.placeholder(self._name, tf.TensorSpec(shape, dtype))
        exact = self.arrays[output]
        with np.errstate(over="ignore"):
            cast = exact.astype(dtype.as_numpy_dtype)
        if dtype.is_floating and (too_large := exact[np.isinf(cast) & np.isfinite(exact)]).size:
            raise ValueError(
                f"{self._tracing.describe_analyzer(self._name)}: the result {too_large[0]:g} does "
                f"not fit {dtype.name}: compute it in float64"
            )
        return tf.constant(cast)

    def file(self, filename: str) -> tf.Tensor:
        """Writes the output "file" to an asset, and returns its path."""
        if self.arrays is None:
            return self.tensor("file", tf.string)
        asset = self._tracing.resources.file(filename, self.arrays["file"])
        self._tracing.assets.append(asset)
        return asset.asset_path

    def keys(self) -> tf.Tensor:
        """Returns the strings that `pack_strings` has put among the outputs."""
        if self.arrays is None:
            return self.tensor("keys", tf.string, [None])
        return _assets.unpack_strings(self.arrays)

    def find(self, keys: tf.Tensor) -> tf.Tensor:
        """Returns the index of each string in `keys()`, or -1."""
        if self.arrays is None:
            return tf.zeros_like(keys, tf.int64) + self.tensor("keys", tf.int64)
        tables = self._tracing.resources.tables
        if self._name not in tables:
            tables[self._name] = _assets.table_of_keys(self.arrays)
        return tables[self._name].lookup(keys)


def current() -> Tracing | None:
    return _CURRENT.get()


def require_current(caller: str) -> Tracing:
    if (tracing := current()) is None:
        raise ValueError(f"{caller} works only inside a preprocessing_fn that is being analyzed")
    return tracing


def add_analyzer(
    inputs: dict[str, tf.Tensor],
    create: Callable[[], Analyzer[Finished]],
    extract: Callable[[Finished], Arrays],
    arguments: object = (),
) -> Outputs:
    """Adds an analyzer to the current tracing.

    Args:
      inputs: The columns of the analyzer's batches. They are dense, with rows of a known shape.
      create: Returns a new analyzer.
      extract: Turns the result of its `finish` into named outputs.
      arguments: All else that the outputs depend on. Its `repr` must be the same in every tracing.
    """
    tracing = require_current("an analyzer")
    tracing.name_counts[name := tracing.scopes[0]] += 1
    if tracing.name_counts[name] > 1:
        name += f" (analyzer {tracing.name_counts[name]} of that name)"
    tracing.analyzer_calls[name] = AnalyzerCall(inputs, create, extract, arguments)
    if name not in tracing.results:
        tracing.trace.add_analyzer(name, inputs)
    return Outputs(tracing, name)


@contextlib.contextmanager
def scope(name: str | None, function: str) -> Iterator[None]:
    """Opens the name scope that Transform does, since default file names are made from it."""
    scopes = tracing.scopes if (tracing := current()) else []
    outer = "" if tf.executing_eagerly() else tf.get_current_name_scope()
    label = "/".join(filter(None, [outer, name]))
    scopes.append(f"{function} {label!r}" if label else function)
    try:
        with tf.compat.v1.name_scope(name, function):
            yield
    finally:
        scopes.pop()


def describe(argument: str, value: object) -> str:
    """Returns an argument's name for a message, with its function and its input columns."""
    if (tracing := current()) is None:
        return argument
    described = f"{argument} of {tracing.scopes[0]}" if tracing.scopes else argument
    parts = flatten(value) if isinstance(value, AnyTensor) else []
    parts = list(filter(tf.is_symbolic_tensor, parts))
    return described + _from_columns(tracing.trace.columns_for(parts))


def _from_columns(names: Sequence[object]) -> str:
    listed = ", ".join(map(repr, names))
    return f" (from the column{'s' * (len(names) > 1)} {listed})" if names else ""


def record_range(ids: tf.Tensor, least: tf.Tensor | int, greatest: tf.Tensor | int) -> None:
    """Records the range of a tensor of ids, for the schema of the outputs."""
    if (tracing := current()) is not None:
        tracing.ranges[ids.ref()] = least, greatest
