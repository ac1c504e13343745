"""Analyzes a PCollection. Workers exchange the states of analyzers, never rows."""

import copy
from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows

from tf_custom_ops._analysis import Analyzer
from tf_custom_ops._base import Untyped, files
from tf_custom_ops.transform import _metadata, _program
from tf_custom_ops.transform._feature import Features
from tf_custom_ops.transform._files import FUNCTION, METADATA, Scratch
from tf_custom_ops.transform._stage import Analyzers, Inputs, PreprocessingFn, Stage
from tf_custom_ops.transform._tracing import Answer
from tf_custom_ops.transform.beam import _context, _datasets
from tf_custom_ops.transform.beam._datasets import BeamDatasetMetadata, Dataset, TransformFn

Answers = dict[str, Answer]


class AnalyzeDataset(beam.PTransform):
    """Turns a dataset into a transform_fn. It reads the data once for each level of analyzers."""

    def __init__(
        self, preprocessing_fn: PreprocessingFn, pipeline: beam.Pipeline | None = None
    ) -> None:
        super().__init__()
        self._function = preprocessing_fn

    def _extract_input_pvalues(self, dataset: Dataset) -> tuple[Dataset, list[beam.PCollection]]:
        return dataset, _datasets.pvalues_of(dataset)

    def expand(self, dataset: Dataset) -> TransformFn:
        elements, metadata = dataset
        if not elements.windowing.is_default():
            raise ValueError(f"the data must be in the global window, got {elements.windowing}")
        function, features = self._function, _datasets.inputs_in(metadata)
        stage, location = Stage(function, Inputs(features)), _context.new_temp_dir()
        stage.check_outputs()
        batches = _datasets.in_batches(elements)
        answers = elements.pipeline | "Start" >> beam.Create([{}])
        for level in range(1, len(stage.passes) + 1):
            feed = beam.ParDo(_Feed(function, features), beam.pvalue.AsSingleton(answers))
            states = (
                batches | f"Feed{level}" >> feed | f"Merge{level}" >> beam.CombinePerKey(_Merge())
            )
            answers |= f"Conclude{level}" >> beam.Map(
                _conclude, function, features, beam.pvalue.AsDict(states)
            )
        folder = answers | "Save" >> beam.Map(_save, function, features, location)
        path = folder | "Path" >> beam.Map(files.join, FUNCTION)
        learned = folder | "Metadata" >> beam.Map(
            lambda folder: _metadata.read_metadata(files.join(folder, METADATA))
        )
        notes = stage.notes()
        return path, BeamDatasetMetadata(_metadata.of_outputs(notes), learned, notes.asset_names)


class _Feed(beam.DoFn):
    """Yields the name and the state of each analyzer at the end of each bundle."""

    def __init__(self, function: PreprocessingFn, features: Features) -> None:
        super().__init__()
        self._function, self._features = function, features
        self._stage: Stage | None = None

    def start_bundle(self) -> None:
        self._analyzers: Analyzers = {}

    def process(self, batch: list[Untyped], answers: Answers) -> None:
        self._stage = stage = self._stage or Stage(self._function, Inputs(self._features), answers)
        if stage.passes:
            self._analyzers = self._analyzers or stage.start()
            for _, tensors in _datasets.read(batch, self._features, stage.columns):
                stage.feed(self._analyzers, tensors)

    def finish_bundle(self) -> Iterator[Untyped]:
        for name, analyzer in self._analyzers.items():
            assert self._stage is not None
            yield GlobalWindows.windowed_value(((name, self._stage.fingerprint(name)), analyzer))


class _Merge(beam.CombineFn):
    """An accumulator is an analyzer, or None. Beam lets a method change only its first one."""

    def create_accumulator(self) -> None:
        return None

    def add_input(
        self, merged: Analyzer[object] | None, other: Analyzer[object]
    ) -> Analyzer[object]:
        if merged is None:
            return copy.deepcopy(other)
        merged.merge(other)
        return merged

    def merge_accumulators(
        self, accumulators: Iterable[Analyzer[object] | None]
    ) -> Analyzer[object] | None:
        others = iter(accumulators)
        merged = next(others, None)
        for other in filter(None, others):
            merged = self.add_input(merged, other)
        return merged

    def extract_output(self, merged: Analyzer[object]) -> Analyzer[object]:
        return merged


def _conclude(
    answers: Answers,
    function: PreprocessingFn,
    features: Features,
    states: dict[tuple[str, bytes], Analyzer[object]],
) -> Answers:
    stage = Stage(function, Inputs(features), answers)
    if not stage.passes:
        return answers
    for name, fingerprint in states:
        stage.require_same(name, fingerprint)
    analyzers = stage.start() | {name: state for (name, _), state in states.items()}
    return answers | stage.conclude(analyzers)


def _save(answers: Answers, function: PreprocessingFn, features: Features, location: str) -> str:
    stage, scratch = Stage(function, Inputs(features), answers), Scratch()
    if stage.passes:
        stage.require_same(stage.passes[0][0], None)
    stage.save(str(scratch.path / FUNCTION))
    _program.write(scratch.path, stage.notes(), location)
    return location
