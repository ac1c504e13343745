"""Analyzes a `preprocessing_fn`: traces it once for each phase, and feeds its analyzers."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_custom_ops import _analysis, _tables
from tf_custom_ops._analysis import Analyzer, Evaluator, Trace, refuse_second_pass
from tf_custom_ops._base import Data, tf_private
from tf_custom_ops._tables import AnyTensor, Name, casting
from tf_custom_ops.transform import _batches, _left_out, _tracing, _transform_fn, _values
from tf_custom_ops.transform._assets import FUNCTION
from tf_custom_ops.transform._feature import Feature, Features, Inputs, Specs, Values, features_of
from tf_custom_ops.transform._output import TransformFeaturesLayer
from tf_custom_ops.transform._tracing import Resources, Result, Tracing
from tf_custom_ops.transform._transform_fn import Manifest, TransformFn

PreprocessingFn = Callable[[dict[str, AnyTensor]], Mapping[str, AnyTensor]]
Analyzers = dict[str, Analyzer[object]]

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
# The graph collections that tensorflow_transform's analyzers and annotations add to.
_TFT_COLLECTIONS = {"tft_tensor_replacements", "tft_asset_key_collection"}
_TFT_COLLECTIONS |= {"annotated_sparse_shape_tensors", "annotated_truely_sparse_tensors"}


class UnknownColumnError(KeyError):
    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it.


class _InputDict(dict[str, AnyTensor]):
    """The function's argument. Indexing it by an unlisted column appends the name to `used`."""

    def __init__(self, inputs: Inputs, tensors: dict[Name, AnyTensor], used: list[str]) -> None:
        super().__init__({name: tensors[name] for name in sorted(inputs.listed)})
        self._inputs, self._tensors, self._used = inputs, tensors, used

    def __missing__(self, name: str) -> AnyTensor:
        if name in self._inputs.unreadable:
            raise self._inputs.unreadable[name]
        if name not in self._inputs.unlisted:
            raise UnknownColumnError(
                f"preprocessing_fn uses the column {name!r}, but its inputs are {list(self)}"
            )
        self._used.append(name)
        return self._tensors[name]


class Phase(_analysis.Phase[str]):
    """Traces `function` with the `results` of earlier phases, and plans the next pass.

    Attributes:
      features: The inputs that the function was given or has asked for.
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
        self._resources, self._tracker = resources or Resources(), tf_private.ResourceTracker()
        self._used_unlisted: list[str] = []
        offered = {**inputs.listed, **inputs.unlisted}
        with tf_private.resource_tracker_scope(self._tracker):
            specs = {name: feature.spec for name, feature in offered.items()}
            self.trace = Trace(self._call, specs, autograph=False)
        used = {*inputs.listed, *self._used_unlisted}
        self.features = {name: each for name, each in offered.items() if name in used}
        if _PYTHON_OPS & self.trace.op_types():
            raise NotImplementedError(
                "preprocessing_fn calls Python with tf.py_function or tf.numpy_function, which "
                "cannot be saved: use TensorFlow's ops, or change the data beforehand"
            )
        for name, result in self.results.items():
            self.require_same(name, result.fingerprint)
        self.passes = self.trace.passes()

    def _retraced(self, results: dict[str, Result]) -> Phase:
        unlisted = {name: self.features[name] for name in self._used_unlisted}
        inputs = dataclasses.replace(self._inputs, unlisted=unlisted, unreadable={})
        return Phase(self._function, inputs, self.results | results, self._resources)

    def check_outputs(self) -> None:
        """Raises before the first pass if the outputs could not be saved."""
        if not self.trace.outputs:
            raise ValueError("preprocessing_fn must return at least one output, got {}")
        for name, output in self.trace.outputs.items():
            if output.shape.rank is not None:  # Else a later tracing may know it.
                Feature.of_output(name, output)

    @functools.cached_property
    def columns(self) -> Features:
        """The inputs that the next pass reads."""
        used = self.trace.columns_for([call.inputs for call in self._ready.values()])
        names = used or list(self.features)[:1]  # Constant inputs are still fed once per batch.
        return {str(name): self.features[str(name)] for name in names}

    def start(self) -> Analyzers:
        """Each analyzer is fed an empty batch, so that it knows its dtypes even without data."""
        analyzers = {}
        for name, call in self._ready.items():
            analyzers[name] = call.create()
            empty = {key: tf.zeros([0, *x.shape[1:]], x.dtype) for key, x in call.inputs.items()}
            with self.naming(name):
                analyzers[name].update(_as_batch(empty))
        return analyzers

    def evaluate(self, batch: Mapping[str, Values]) -> Iterator[tuple[str, _tables.Batch]]:
        raw, evaluator = self._analyzer_inputs
        tensors = {name: casting.as_tensor(batch[str(name)]) for name in evaluator.columns}
        for name, computed in evaluator.run(tensors).items():
            yield name, _as_batch(computed | {key: batch[n] for key, n in raw[name].items()})

    def finish(self, analyzers: Analyzers) -> dict[str, Result]:
        results = {}
        for name, analyzer in analyzers.items():
            with self.naming(name):
                arrays = self._ready[name].extract(analyzer.finish())
            results[name] = Result(self.fingerprint(name), arrays)
        return results

    def following(self, analyzers: Analyzers) -> Phase:
        return self._retraced(self.finish(analyzers))

    @functools.cached_property
    def _ready(self) -> dict[str, _tracing.AnalyzerCall]:
        return {name: self._tracing.analyzer_calls[name] for name in self.passes[0]}

    @functools.cached_property
    def _analyzer_inputs(self) -> tuple[dict[str, dict[str, str]], Evaluator]:
        """Each analyzer's inputs that are unchanged columns, and an evaluator of all others."""
        raw, computed = {}, {}
        for name, call in self._ready.items():
            columns = {key: self.trace.column_of(x) for key, x in call.inputs.items()}
            raw[name] = {key: str(column) for key, column in columns.items() if column is not None}
            computed[name] = {key: x for key, x in call.inputs.items() if key not in raw[name]}
        return raw, self.trace.evaluator(computed)

    @contextlib.contextmanager
    def naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, tf.errors.InvalidArgumentError) as error:
            message = error.message if isinstance(error, tf.errors.OpError) else error
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self._tracing.describe_analyzer(name)}: {message}") from error

    @property
    def analyzed_columns(self) -> list[str]:
        inputs = [call.inputs for call in self._tracing.analyzer_calls.values()]
        return list(map(str, self.trace.columns_for(inputs)))

    @property
    def transformed_columns(self) -> list[str]:
        return list(map(str, self.trace.columns_for(self.trace.outputs)))

    def manifest(self) -> Manifest:
        """Describes the inputs and outputs, without shapes and ranges that need a later pass."""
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
        raw = self._raw_features()
        return Manifest(self.features, outputs, ranges, self._tracing.asset_names, raw=raw)

    def _raw_features(self) -> Features:
        """The declared inputs, and those of the inferred ones that an output needs."""
        declared = self._inputs.listed if self._inputs.is_declared else {}
        used = {name: self.features[name].with_table_default() for name in self.transformed_columns}
        return {**used, **declared}

    def save(self, folder: Path) -> None:
        """Writes the SavedModel into `folder / FUNCTION`. No pass may be left."""
        if len(self.features) < len(self._inputs.listed) + len(self._inputs.unlisted):
            self._retraced({}).save(folder)  # Drops the unused inputs from its signature.
        else:
            kept = [*self._tracing.assets, *self._tracing.tracked, *self._tracker.resources]
            _transform_fn.save(self.trace.function, kept, self.manifest(), folder / FUNCTION)

    def _constant(self, tensor: tf.Tensor | int | None) -> np.ndarray | None:
        """Returns the value, or None if it depends on the inputs or on a later pass."""
        if not tf.is_symbolic_tensor(tensor):
            return None if tensor is None else np.asarray(tensor)
        if self.trace.needs(tensor) or self.trace.columns_for(tensor):
            return None
        known = tf.get_static_value(tensor)
        return self.trace.evaluator(tensor).run({}).numpy() if known is None else known

    def _call(self, trace: Trace[str], columns: dict[Name, AnyTensor]) -> dict[str, AnyTensor]:
        self._tracing = Tracing(trace, self.results, self._resources)
        # Annotations change a sparse tensor in place.
        copies = {n: x if isinstance(x, tf.Tensor) else copy.copy(x) for n, x in columns.items()}
        with self._tracing.as_current(), _refusing_tensorflow_transform(trace.graph):
            outputs = self._function(_InputDict(self._inputs, copies, self._used_unlisted))
        if not isinstance(outputs, Mapping):  # Transform raises ValueError here too.
            raise ValueError(f"preprocessing_fn must return a dict of tensors, got {outputs!r:.80}")
        for name, output in outputs.items():
            if not (isinstance(name, str) and isinstance(output, AnyTensor)):
                raise TypeError(
                    f"preprocessing_fn must return tensors by name, got {name!r}: {output!r:.80}"
                )
        return dict(outputs)

    def fingerprint(self, name: str) -> bytes:
        """Identifies an analyzer's inputs and arguments, across tracings and processes."""
        call, scratch = self._tracing.analyzer_calls[name], bytes(self._resources.scratch.path)
        return self.trace.fingerprint(call.inputs, scratch) + repr(call.arguments).encode()

    def require_same(self, name: str, fingerprint: bytes | None) -> None:
        """Raises unless the analyzer has this fingerprint from another tracing. None never fits."""
        if name not in self._tracing.analyzer_calls or self.fingerprint(name) != fingerprint:
            raise RuntimeError(
                f"preprocessing_fn must do the same in every call, but {name} differs between two "
                "of them. Does it loop over a set, or draw random numbers in Python?"
            )


def _as_batch(columns: Mapping[str, Values]) -> _tables.Batch:
    return _tables.Batch({name: _tables.Column(each, name) for name, each in columns.items()})


@contextlib.contextmanager
def _refusing_tensorflow_transform(graph: tf.Graph) -> Iterator[None]:
    """Refuses tensorflow_transform's own analyzers, whose placeholders would pass for results."""
    try:
        yield
    finally:
        if any(map(graph.get_collection, _TFT_COLLECTIONS)):
            counters = map(graph.get_collection, ["tft_analyzer_use", "tft_mapper_use"])
            names = sorted({name for each in counters for counter in each for name in counter})
            raise ValueError(
                f"preprocessing_fn calls tensorflow_transform's own {', '.join(names) or 'code'}, "
                "which only Transform can run: change `import tensorflow_transform as tft` to "
                "`import tf_custom_ops.transform as tft` in every module that it calls"
            )


def _schema_order(item: tuple[str, Feature]) -> tuple[int, str]:
    """Sorts as `schema_as_feature_spec` does. The signature numbers its inputs in this order."""
    name, feature = item
    has_representation = feature.kind == "ragged" or feature.default is not None
    return (0 if has_representation else 1 if feature.parts else 2), name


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
        leaves a missing value out, and a `default_value` fills it. With this, `data` may also be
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
    source = _batches.Source(data, declared)
    listed = dict(sorted(source.inputs.listed.items(), key=_schema_order))
    first = Phase(preprocessing_fn, dataclasses.replace(source.inputs, listed=listed))
    first.check_outputs()
    source.check_inferred({name: first.features[name] for name in first.transformed_columns})
    last = _analysis.run_passes(first, lambda phase: source.batches(phase.columns), can_repeat)
    return TransformFeaturesLayer(TransformFn(last.save))


def get_analyze_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the names of the inputs, among `specs`, that the function's analyzers need."""
    _left_out.refuse_v1(force_tf_compat_v1)
    return Phase(preprocessing_fn, Inputs(features_of(specs, "specs"))).analyzed_columns


def get_transform_input_columns(
    preprocessing_fn: PreprocessingFn, specs: Specs, force_tf_compat_v1: bool = False
) -> list[str]:
    """Returns the names of the inputs, among `specs`, that the analyzed function's outputs need."""
    _left_out.refuse_v1(force_tf_compat_v1)
    return Phase(preprocessing_fn, Inputs(features_of(specs, "specs"))).transformed_columns
