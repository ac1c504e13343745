"""Analyzes a `preprocessing_fn`: traces it once for each phase, and feeds its analyzers."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar, cast

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Analyzer, Evaluator, Trace, refuse_second_pass
from tf_custom_ops._base import Data
from tf_custom_ops._base.tf_private import ResourceTracker, resource_tracker_scope
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.transform import _batches, _feature, _left_out, _tracing, _transform_fn, _values
from tf_custom_ops.transform._assets import FUNCTION
from tf_custom_ops.transform._feature import Feature, Features, Parser, Values, features_of
from tf_custom_ops.transform._output import TransformFeaturesLayer
from tf_custom_ops.transform._tracing import Resources, Result, Tracing
from tf_custom_ops.transform._transform_fn import Manifest, TransformFn

PreprocessingFn = Callable[[dict[str, AnyTensor]], Mapping[str, AnyTensor]]
Analyzers = dict[str, Analyzer[object]]

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
# Where Transform's own analyzers and annotations leave work for its Beam pipeline.
_TRANSFORMS_COLLECTIONS = {"tft_tensor_replacements", "tft_asset_key_collection"}
_TRANSFORMS_COLLECTIONS |= {"annotated_sparse_shape_tensors", "annotated_truely_sparse_tensors"}


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The columns that a function may use.

    Attributes:
      listed: Those that its dict lists.
      unlisted: Others, which it gets if it asks for them by name.
      unreadable: For each of the rest, why it cannot be an input.
    """

    listed: Features
    unlisted: Features = dataclasses.field(default_factory=dict)
    unreadable: Mapping[str, Exception] = dataclasses.field(default_factory=dict)


class UnknownColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


class _InputDict(dict[str, AnyTensor]):
    def __init__(self, inputs: Inputs, tensors: dict[Name, AnyTensor], wanted: list[str]) -> None:
        super().__init__({name: tensors[name] for name in sorted(inputs.listed)})
        self._inputs, self._tensors, self._wanted = inputs, tensors, wanted

    def __missing__(self, name: str) -> AnyTensor:
        if name in self._inputs.unreadable:
            raise self._inputs.unreadable[name]
        if name not in self._inputs.unlisted:
            raise UnknownColumnError(
                f"preprocessing_fn uses the column {name!r}, but its inputs are {list(self)}"
            )
        self._wanted.append(name)
        return self._tensors[name]


class Phase:
    """Traces `function`. `start`, `feed` and `extract` then make the next pass, if there is one.

    Attributes:
      features: The inputs that the function was given or has asked for.
      passes: The names of the analyzers of each pass that is left.
    """

    def __init__(
        self,
        function: PreprocessingFn,
        inputs: Inputs,
        results: Mapping[str, Result] | None = None,
        resources: Resources | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"preprocessing_fn must be a function, got {function!r:.80}")
        # An analyzer could not run inside the function's own tf.function.
        self._function = getattr(function, "python_function", function)
        self._inputs, self.results = inputs, dict(results or {})
        self._resources, self._tracker = resources or Resources(), ResourceTracker()
        self._wanted: list[str] = []
        offered = {**inputs.listed, **inputs.unlisted}
        with resource_tracker_scope(self._tracker):
            specs = {name: feature.spec for name, feature in offered.items()}
            self.trace = Trace(self._call, specs, autograph=False)
        self.features = {
            n: f for n, f in offered.items() if n in inputs.listed or n in self._wanted
        }
        self._check()
        self.passes = self.trace.passes()

    def following(self, results: dict[str, Result]) -> Phase:
        inputs = Inputs(self._inputs.listed, {name: self.features[name] for name in self._wanted})
        return Phase(self._function, inputs, self.results | results, self._resources)

    def check_outputs(self) -> None:
        """Raises now, and not after the last pass, if they could not be saved."""
        if not self.trace.outputs:
            raise ValueError("preprocessing_fn must return at least one output, got {}")
        for name, output in self.trace.outputs.items():
            if output.shape.rank is not None:  # Else a later tracing may know it.
                Feature.of_output(name, output)

    # The next pass.

    @functools.cached_property
    def columns(self) -> Features:
        """The inputs that the pass reads."""
        used = self.trace.columns_for(
            [self._tracing.analyzer_calls[n].inputs for n in self.passes[0]]
        )
        names = used or list(self.features)[:1]  # Any one tells of a batch.
        return {str(name): self.features[str(name)] for name in names}

    def start(self) -> Analyzers:
        """They have seen a batch without rows, which tells them their dtypes."""
        analyzer_calls = {name: self._tracing.analyzer_calls[name] for name in self.passes[0]}
        analyzers = {name: call.start() for name, call in analyzer_calls.items()}
        for name, call in analyzer_calls.items():
            empty = {k: tf.zeros([0, *x.shape[1:]], x.dtype) for k, x in call.inputs.items()}
            self._update(name, analyzers[name], empty)
        return analyzers

    def feed(self, analyzers: Analyzers, columns: Mapping[str, Values]) -> None:
        tensors = {name: _feature.as_tensor(columns[str(name)]) for name in self._evaluator.columns}
        for name, computed in self._evaluator.run(tensors).items():
            plain = {key: columns[column] for key, column in self._plain_inputs[name].items()}
            self._update(name, analyzers[name], computed | plain)

    def extract(self, analyzers: Analyzers) -> dict[str, Result]:
        results = {}
        for name, analyzer in analyzers.items():
            with self._naming(name):
                arrays = self._tracing.analyzer_calls[name].extract(analyzer.finish())
            results[name] = Result(self.fingerprint(name), arrays)
        return results

    @functools.cached_property
    def _plain_inputs(self) -> dict[str, dict[str, str]]:
        """For each analyzer, the inputs that are columns as they come. They bypass the graph."""
        return {
            name: {
                key: str(column)
                for key, tensor in self._tracing.analyzer_calls[name].inputs.items()
                if (column := self.trace.column_of(tensor)) is not None
            }
            for name in self.passes[0]
        }

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        computed = {
            name: {
                k: x for k, x in self._tracing.analyzer_calls[name].inputs.items() if k not in plain
            }
            for name, plain in self._plain_inputs.items()
        }
        return self.trace.evaluator(computed)

    def _update(self, name: str, analyzer: Analyzer[object], inputs: Mapping[str, Values]) -> None:
        with self._naming(name):
            analyzer.update(_tables.Batch({k: _tables.Column(x, k) for k, x in inputs.items()}))

    @contextlib.contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            columns = self.trace.columns_for(self._tracing.analyzer_calls[name].inputs)
            message = error.message if isinstance(error, tf.errors.OpError) else error
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name}{_tracing.from_columns(columns)}: {message}") from error

    # The result.

    @property
    def analyzed_columns(self) -> list[Name]:
        return self.trace.columns_for(
            [each.inputs for each in self._tracing.analyzer_calls.values()]
        )

    def manifest(self) -> Manifest:
        """What depends on a pass to come is left out."""
        outputs, ranges = {}, {}
        for name, tensor in self.trace.outputs.items():
            if tensor.shape.rank is None and self.passes:
                continue
            feature, key = Feature.of_output(name, tensor), _values.stored(tensor).ref()
            if key in self._tracing.sparse_shapes and feature.kind == "sparse":
                feature = feature.with_indices()
                if (shape := self._constant(self._tracing.sparse_shapes[key])) is not None:
                    feature.shape = shape.tolist()
            least, greatest = map(self._constant, self._tracing.ranges.get(key, [None, None]))
            if least is not None and greatest is not None:
                ranges[name] = [int(least), int(greatest)]
            outputs[name] = feature
        return Manifest(self.features, outputs, ranges, self._tracing.asset_names)

    def save(self, folder: str) -> None:
        """Writes the SavedModel, once no pass is left."""
        if len(self.features) < len(self._inputs.listed) + len(self._inputs.unlisted):
            self.following({}).save(folder)
        else:
            kept = [*self._tracing.assets, *self._tracing.made, *self._tracker.resources]
            _transform_fn.save(self.trace.function, kept, self.manifest(), folder)

    def _constant(self, tensor: tf.Tensor | int | None) -> np.ndarray | None:
        if not tf.is_symbolic_tensor(tensor):
            return None if tensor is None else np.asarray(tensor)
        if self.trace.needs(tensor) or self.trace.columns_for(tensor):
            return None
        known = tf.get_static_value(tensor)
        return self.trace.evaluator(tensor).run({}).numpy() if known is None else known

    # Tracing.

    def _call(self, trace: Trace[str], columns: dict[Name, AnyTensor]) -> dict[str, AnyTensor]:
        self._tracing = Tracing(trace, self.results, self._resources)
        # Annotations change a sparse tensor in place.
        copies = {n: x if isinstance(x, tf.Tensor) else copy.copy(x) for n, x in columns.items()}
        with self._tracing.as_current(), _refusing_transforms_own(trace.graph):
            outputs = self._function(_InputDict(self._inputs, copies, self._wanted))
        if not isinstance(outputs, Mapping):  # The kind of error is Transform's.
            raise ValueError(f"preprocessing_fn must return a dict of tensors, got {outputs!r:.80}")
        for name, output in outputs.items():
            if not (isinstance(name, str) and isinstance(output, AnyTensor)):
                raise TypeError(
                    f"preprocessing_fn must return tensors by name, got {name!r}: {output!r:.80}"
                )
        return dict(outputs)

    def _check(self) -> None:
        if _PYTHON_OPS & self.trace.op_types():
            raise NotImplementedError(
                "preprocessing_fn calls Python with tf.py_function or tf.numpy_function, which "
                "cannot be saved: use TensorFlow's ops, or change the data beforehand"
            )
        for name, result in self.results.items():
            self.require_same(name, result.fingerprint)

    def fingerprint(self, name: str) -> bytes:
        call, scratch = self._tracing.analyzer_calls[name], bytes(self._resources.scratch.path)
        return self.trace.fingerprint(call.inputs, scratch) + repr(call.arguments).encode()

    def require_same(self, name: str, fingerprint: bytes | None) -> None:
        """Raises unless an analyzer is what it was in another tracing, where None is none."""
        if name not in self._tracing.analyzer_calls or self.fingerprint(name) != fingerprint:
            raise RuntimeError(
                f"preprocessing_fn must do the same in every call, but {name} differs between two "
                "of them. Does it loop over a set, or draw random numbers in Python?"
            )


@contextlib.contextmanager
def _refusing_transforms_own(graph: tf.Graph) -> Iterator[None]:
    """Its analyzers return placeholders, which pass for results or make later code fail."""
    try:
        yield
    finally:
        if any(map(graph.get_collection, _TRANSFORMS_COLLECTIONS)):
            counters = map(graph.get_collection, ["tft_analyzer_use", "tft_mapper_use"])
            names = sorted({name for each in counters for counter in each for name in counter})
            raise ValueError(
                f"preprocessing_fn calls tensorflow_transform's own {', '.join(names) or 'code'}, "
                "which only Transform can run: change `import tensorflow_transform as tft` to "
                "`import tf_custom_ops.transform as tft` in every module that it calls"
            )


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
            refuse_second_pass(len(Phase(preprocessing_fn, Inputs(declared)).passes), False, "data")
    source = _Source(data, declared)
    phase, passes_done = Phase(preprocessing_fn, source.inputs), 0
    phase.check_outputs()
    source.check_inferred(phase)
    while phase.passes:
        refuse_second_pass(passes_done + len(phase.passes), can_repeat, "data")
        analyzers = phase.start()
        for batch in source.batches(phase.columns):
            phase.feed(analyzers, batch)
        phase, passes_done = phase.following(phase.extract(analyzers)), passes_done + 1
    return TransformFeaturesLayer(TransformFn(lambda folder: phase.save(str(folder / FUNCTION))))


def get_analyze_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the inputs that the function's analyzers need."""
    _left_out.refuse_v1(force_tf_compat_v1)
    phase = Phase(preprocessing_fn, Inputs(features_of(specs, "specs")))
    return list(map(str, phase.analyzed_columns))


def get_transform_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the inputs that the function's outputs need, once it has been analyzed."""
    _left_out.refuse_v1(force_tf_compat_v1)
    trace = Phase(preprocessing_fn, Inputs(features_of(specs, "specs"))).trace
    return list(map(str, trace.columns_for(trace.outputs)))


class _Source:
    """Reads any data as batches of tensors."""

    def __init__(self, data: Data, declared: Features) -> None:
        self._instances: Iterable[_batches.Instance] | None = None
        if isinstance(data, tf.data.Dataset):
            data = _batched(data, declared)
        elif isinstance(data, list | tuple | Iterator) and not _tables.open_stream(data):
            first, data = _peek(data)
            instances = cast(Iterable[_batches.Instance], data)
            if declared and (first is None or _batches.is_instance(first, declared)):
                _batches.refuse_ambiguous(first, declared)
                self._instances, self.inputs = instances, Inputs(declared)
                return
            if _batches.is_instance(first, {}):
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
                    inferred[name] = _feature.infer(name, column)
                except (TypeError, ValueError) as error:  # It matters only if the column is used.
                    unreadable[name] = error
        self.inputs = Inputs(declared or inferred, inferred if declared else {}, unreadable)

    def check_inferred(self, phase: Phase) -> None:
        """Looks at the columns that the outputs use, since a pass may never read them."""
        for name in map(str, phase.trace.columns_for(phase.trace.outputs)):
            if (feature := phase.features[name]).is_inferred:
                _feature.check_inferred(self._table.columns[name], feature)

    def batches(self, features: Features) -> Iterator[_batches.Batch]:
        if self._instances is not None:
            return (_batches.read_instances(chunk, features) for chunk in _chunks(self._instances))
        return _batches.joined(self._pieces(features), copy=self._may_refill)

    def _pieces(self, features: Features) -> Iterator[tuple[int, _batches.Batch]]:
        known = self._table.columns
        names = [each for pair in features.items() for each in _feature.sources(*pair, known)]
        self._table.require(names, "preprocessing_fn")
        if self._declared.keys().isdisjoint(features):
            self._table.refuse_unbatched(names)
        for batch in self._table.batches(names):
            batch.require_equal_lengths(names)
            num_rows = batch.num_rows
            for start in range(0, num_rows, _batches.MOST_ROWS):
                columns, end = batch.columns, min(start + _batches.MOST_ROWS, num_rows)
                if end - start < num_rows:
                    columns = {name: column[start:end] for name, column in columns.items()}
                read = {n: _feature.read_in_place(n, each, columns) for n, each in features.items()}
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


def _chunks(instances: Iterable[_batches.Instance]) -> Iterator[list[_batches.Instance]]:
    remaining = iter(instances)
    if isinstance(instances, Iterator):
        remaining = map(_batches.snapshot, remaining)
    return iter(lambda: list(itertools.islice(remaining, _ROWS_IN_A_BATCH)), [])


def _in_tables(instances: Iterable[_batches.Instance]) -> Data:
    if isinstance(instances, Iterator):
        return map(_batches.as_table, _chunks(instances))
    return _batches.as_table(instances)
