"""One level of an analysis: the function traced with the answers so far, and the next pass."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import Analyzer, Evaluator, Trace
from tf_custom_ops._base.tf_private import ResourceTracker, resource_tracker_scope
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.transform import _reading, _saving, _tracing, _values
from tf_custom_ops.transform._feature import Feature, Features
from tf_custom_ops.transform._notes import Notes
from tf_custom_ops.transform._reading import Values
from tf_custom_ops.transform._tracing import Answer, Resources, Tracing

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


class Stage:
    """Traces `function`. `start`, `feed` and `conclude` then make the next pass, if there is one.

    Attributes:
      features: The inputs that the function was given or has asked for.
      passes: The names of the analyzers of each pass that is left.
    """

    def __init__(
        self,
        function: PreprocessingFn,
        inputs: Inputs,
        answers: Mapping[str, Answer] | None = None,
        resources: Resources | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"preprocessing_fn must be a function, got {function!r:.80}")
        # An analyzer could not run inside the function's own tf.function.
        self._function = getattr(function, "python_function", function)
        self._inputs, self.answers = inputs, dict(answers or {})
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

    def following(self, answers: dict[str, Answer]) -> Stage:
        inputs = Inputs(self._inputs.listed, {name: self.features[name] for name in self._wanted})
        return Stage(self._function, inputs, self.answers | answers, self._resources)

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
        used = self.trace.columns_for([self._tracing.questions[n].inputs for n in self.passes[0]])
        names = used or list(self.features)[:1]  # Any one tells of a batch.
        return {str(name): self.features[str(name)] for name in names}

    def start(self) -> Analyzers:
        """They have seen a batch without rows, which tells them their dtypes."""
        questions = {name: self._tracing.questions[name] for name in self.passes[0]}
        analyzers = {name: question.start() for name, question in questions.items()}
        for name, question in questions.items():
            empty = {k: tf.zeros([0, *x.shape[1:]], x.dtype) for k, x in question.inputs.items()}
            self._update(name, analyzers[name], empty)
        return analyzers

    def feed(self, analyzers: Analyzers, columns: Mapping[str, Values]) -> None:
        tensors = {name: _reading.as_tensor(columns[str(name)]) for name in self._evaluator.columns}
        for name, computed in self._evaluator.run(tensors).items():
            plain = {key: columns[column] for key, column in self._plain_inputs[name].items()}
            self._update(name, analyzers[name], computed | plain)

    def conclude(self, analyzers: Analyzers) -> dict[str, Answer]:
        answers = {}
        for name, analyzer in analyzers.items():
            with self._naming(name):
                arrays = self._tracing.questions[name].conclude(analyzer.finish())
            answers[name] = Answer(self.fingerprint(name), arrays)
        return answers

    @functools.cached_property
    def _plain_inputs(self) -> dict[str, dict[str, str]]:
        """For each analyzer, the inputs that are columns as they come. They bypass the graph."""
        return {
            name: {
                key: str(column)
                for key, tensor in self._tracing.questions[name].inputs.items()
                if (column := self.trace.column_of(tensor)) is not None
            }
            for name in self.passes[0]
        }

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        computed = {
            name: {k: x for k, x in self._tracing.questions[name].inputs.items() if k not in plain}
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
            columns = self.trace.columns_for(self._tracing.questions[name].inputs)
            message = error.message if isinstance(error, tf.errors.OpError) else error
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name}{_tracing.from_columns(columns)}: {message}") from error

    # The result.

    @property
    def analyzed_columns(self) -> list[Name]:
        return self.trace.columns_for([each.inputs for each in self._tracing.questions.values()])

    def notes(self) -> Notes:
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
        return Notes(self.features, outputs, ranges, self._tracing.asset_names)

    def save(self, folder: str) -> None:
        """Writes the SavedModel, once no pass is left."""
        if len(self.features) < len(self._inputs.listed) + len(self._inputs.unlisted):
            self.following({}).save(folder)
        else:
            kept = [*self._tracing.assets, *self._tracing.made, *self._tracker.resources]
            _saving.save(self.trace.function, kept, self.notes(), folder)

    def _constant(self, tensor: tf.Tensor | int | None) -> np.ndarray | None:
        if not tf.is_symbolic_tensor(tensor):
            return None if tensor is None else np.asarray(tensor)
        if self.trace.needs(tensor) or self.trace.columns_for(tensor):
            return None
        known = tf.get_static_value(tensor)
        return self.trace.evaluator(tensor).run({}).numpy() if known is None else known

    # Tracing.

    def _call(self, trace: Trace[str], columns: dict[Name, AnyTensor]) -> dict[str, AnyTensor]:
        self._tracing = Tracing(trace, self.answers, self._resources)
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
        for name, answer in self.answers.items():
            self.require_same(name, answer.fingerprint)

    def fingerprint(self, name: str) -> bytes:
        question, scratch = self._tracing.questions[name], bytes(self._resources.scratch.path)
        return self.trace.fingerprint(question.inputs, scratch) + repr(question.arguments).encode()

    def require_same(self, name: str, fingerprint: bytes | None) -> None:
        """Raises unless an analyzer is what it was in another tracing, where None is none."""
        if name not in self._tracing.questions or self.fingerprint(name) != fingerprint:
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
