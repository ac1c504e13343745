"""Learns a `preprocessing_fn` from data on this machine."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar, cast

import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import refuse_second_pass
from tf_custom_ops._base import Data
from tf_custom_ops.transform import _instances, _joining, _left_out, _reading
from tf_custom_ops.transform._feature import Features, Parser, features_of
from tf_custom_ops.transform._files import FUNCTION
from tf_custom_ops.transform._layer import TransformFeaturesLayer
from tf_custom_ops.transform._program import Program
from tf_custom_ops.transform._stage import Inputs, PreprocessingFn, Stage, UnknownColumnError

Element = TypeVar("Element")
Specs = Mapping[str, Parser | tf.TypeSpec]

_ROWS_IN_A_BATCH = 2**12  # For data that comes row by row.


def analyze(
    preprocessing_fn: PreprocessingFn, data: Data, *, feature_spec: Specs | None = None
) -> TransformFeaturesLayer:
    """Runs the function's analyzers over `data`, and returns a layer that applies it.

    The data is read once for each level of analyzers, and only the columns that they use.

    Args:
      preprocessing_fn: A function from a dict of tensors to another, as for TensorFlow Transform.
      data: A frame, a dict of columns, a dataset, any other table, or instance dicts. Tensors
        reach the function as they are. Other columns become float32, int64 or strings.
      feature_spec: The function's inputs, as `tf.io.parse_example` takes them. A `VarLenFeature`
        makes a gap an absent value, and a `default_value` fills it. With this, `data` may also be
        a dataset of serialized `Example`s. The function can still ask for other columns by name.

    >>> import tf_custom_ops.transform as tft
    >>> def preprocessing_fn(inputs):
    ...     return {"city": tft.compute_and_apply_vocabulary(inputs["city"])}
    >>> layer = tft.analyze(preprocessing_fn, {"city": ["Oslo", "Rome", "Oslo"]})
    >>> layer({"city": ["Rome", "Oslo", "Lima"]})["city"].numpy()
    array([ 1,  0, -1])
    """
    if not tf.executing_eagerly():
        _left_out.refuse("v1 mode", "call analyze eagerly, outside any graph")
    declared = {} if feature_spec is None else features_of(feature_spec, "feature_spec")
    can_repeat = _tables.can_repeat(data)
    if declared and not can_repeat:  # Looking at its columns would take a batch from it.
        with contextlib.suppress(UnknownColumnError):
            refuse_second_pass(len(Stage(preprocessing_fn, Inputs(declared)).passes), False, "data")
    source = _Source(data, declared)
    stage, passes_done = Stage(preprocessing_fn, source.inputs), 0
    stage.check_outputs()
    source.check_inferred(stage)
    while stage.passes:
        refuse_second_pass(passes_done + len(stage.passes), can_repeat, "data")
        analyzers = stage.start()
        for batch in source.batches(stage.columns):
            stage.feed(analyzers, batch)
        stage, passes_done = stage.following(stage.conclude(analyzers)), passes_done + 1
    return TransformFeaturesLayer(Program(lambda folder: stage.save(str(folder / FUNCTION))))


def get_analyze_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the inputs that the function's analyzers need."""
    _left_out.refuse_v1(force_tf_compat_v1)
    stage = Stage(preprocessing_fn, Inputs(features_of(specs, "specs")))
    return list(map(str, stage.analyzed_columns))


def get_transform_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the inputs that the function's outputs need, once it has been analyzed."""
    _left_out.refuse_v1(force_tf_compat_v1)
    trace = Stage(preprocessing_fn, Inputs(features_of(specs, "specs"))).trace
    return list(map(str, trace.columns_for(trace.outputs)))


class _Source:
    """Reads any data as batches of tensors."""

    def __init__(self, data: Data, declared: Features) -> None:
        self._instances: Iterable[_instances.Instance] | None = None
        if isinstance(data, tf.data.Dataset):
            data = _batched(data, declared)
        elif isinstance(data, list | tuple | Iterator) and not _tables.open_stream(data):
            first, data = _peek(data)
            instances = cast(Iterable[_instances.Instance], data)
            if declared and (first is None or _instances.is_instance(first, declared)):
                _instances.refuse_ambiguous(first, declared)
                self._instances, self.inputs = instances, Inputs(declared)
                return
            if _instances.is_instance(first, {}):
                data = _in_tables(instances)
        self._table = _tables.Table(data)
        if _tables.WHOLE in self._table.columns:
            raise TypeError(f"data must be a table, with a name for each column, got {data!r:.80}")
        self._declared = declared
        self._may_refill = self._table.may_drift and not isinstance(data, list | tuple)
        self._table.look_ahead([name for name in self._table.names if name not in declared])
        inferred, unreadable = {}, {}
        for name, column in self._table.columns.items():
            if isinstance(name, str) and name not in declared:
                try:
                    inferred[name] = _reading.infer(name, column)
                except (TypeError, ValueError) as error:  # It matters only if the column is used.
                    unreadable[name] = error
        self.inputs = Inputs(declared or inferred, inferred if declared else {}, unreadable)

    def check_inferred(self, stage: Stage) -> None:
        """Looks at the columns that the outputs use, since a pass may never read them."""
        for name in map(str, stage.trace.columns_for(stage.trace.outputs)):
            if (feature := stage.features[name]).is_inferred:
                _reading.check_inferred(self._table.columns[name], feature)

    def batches(self, features: Features) -> Iterator[_joining.Batch]:
        if self._instances is not None:
            return (_instances.read(chunk, features) for chunk in _chunks(self._instances))
        return _joining.joined(self._pieces(features), copy=self._may_refill)

    def _pieces(self, features: Features) -> Iterator[tuple[int, _joining.Batch]]:
        known = self._table.columns
        names = [each for pair in features.items() for each in _reading.sources(*pair, known)]
        self._table.require(names, "preprocessing_fn")
        if self._declared.keys().isdisjoint(features):
            self._table.refuse_unbatched(names)
        for batch in self._table.batches(names):
            batch.require_equal_lengths(names)
            num_rows = batch.num_rows
            for start in range(0, num_rows, _joining.MOST_ROWS):
                columns, end = batch.columns, min(start + _joining.MOST_ROWS, num_rows)
                if end - start < num_rows:
                    columns = {name: column[start:end] for name, column in columns.items()}
                read = {n: _reading.read_in_place(n, each, columns) for n, each in features.items()}
                yield end - start, read


def _batched(dataset: tf.data.Dataset, declared: Features) -> tf.data.Dataset:
    """Batches single rows, and parses serialized `Example`s."""
    _tables.refuse_endless(dataset, "data")
    spec = dataset.element_spec
    features = spec[0] if isinstance(spec, tuple) and spec else spec
    if any(getattr(each, "shape", None) == () for each in tf.nest.flatten(features)):
        dataset = dataset.ragged_batch(_ROWS_IN_A_BATCH)
    if declared and isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string:
        parsers = {name: feature.parser for name, feature in declared.items()}
        return dataset.map(lambda examples: tf.io.parse_example(examples, parsers))
    return dataset


def _peek(elements: Iterable[Element]) -> tuple[Element | None, Iterable[Element]]:
    first = next(iter(elements), None)
    if isinstance(elements, Iterator) and first is not None:
        return first, itertools.chain([first], elements)
    return first, elements


def _chunks(instances: Iterable[_instances.Instance]) -> Iterator[list[_instances.Instance]]:
    remaining = iter(instances)
    if isinstance(instances, Iterator):
        remaining = map(_instances.snapshot, remaining)
    return iter(lambda: list(itertools.islice(remaining, _ROWS_IN_A_BATCH)), [])


def _in_tables(instances: Iterable[_instances.Instance]) -> Data:
    if isinstance(instances, Iterator):
        return map(_instances.as_table, _chunks(instances))
    return _instances.as_table(instances)
