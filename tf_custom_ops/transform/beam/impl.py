"""The PTransforms that analyze, transform and encode a dataset."""

import functools
import itertools
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils import shared

from tf_custom_ops import _tables
from tf_custom_ops._base import Foreign, Untyped, files
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.beam import MergeAnalyzers
from tf_custom_ops.transform import (
    _batches,
    _feature,
    _left_out,
    _metadata,
    _record_batches,
    _transform_fn,
    schema_utils,
)
from tf_custom_ops.transform._analyze import Analyzers, Phase, PreprocessingFn
from tf_custom_ops.transform._assets import FUNCTION, METADATA, Scratch
from tf_custom_ops.transform._feature import Feature, Features, Inputs, conform
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform._tracing import Result
from tf_custom_ops.transform._transform_fn import TransformFn
from tf_custom_ops.transform.beam.context import Context
from tf_custom_ops.transform.beam.tft_beam_io.beam_metadata_io import (
    BeamDatasetMetadata,
    Dataset,
    DeferredTransformFn,
    Metadata,
    PairPTransform,
    UnhintedPTransform,
    as_argument,
    pvalues_of,
)

__all__ = [
    "AnalyzeAndTransformDataset",
    "AnalyzeDataset",
    "Context",
    "EncodeTransformedDataset",
    "TransformDataset",
]

Results: TypeAlias = dict[str, Result]

_DEFAULT_BATCH_SIZE = 1000


def _features_in(metadata: Metadata) -> dict[str, Feature]:
    if not isinstance(metadata, Metadata):
        raise TypeError(f"a dataset's metadata must be a DatasetMetadata, got {metadata!r:.80}")
    return schema_utils.features_in(metadata.schema)


def _in_batches(elements: beam.PCollection) -> beam.PCollection:
    """Groups dicts into lists of the batch size. Any other element is a list of its own."""
    size = Context.get_desired_batch_size() or _DEFAULT_BATCH_SIZE
    return elements | beam.BatchElements(
        size, size, element_size_fn=lambda element: 1 if isinstance(element, Mapping) else size
    )


class _Reader:
    """Reads the elements of a dataset, by its metadata or its `TensorAdapterConfig`.

    Attributes:
      features: The features in the data, without the passthrough keys.
      inputs: The inputs to trace a function with. They include any that a TFXIO projected away.
    """

    def __init__(self, metadata: Metadata) -> None:
        self._adapter = None
        if hasattr(metadata, "tensor_representations"):
            self._adapter = _record_batches.TensorAdapter(metadata)
            present, listed = self._adapter.features, self._adapter.original_features
        else:
            present = listed = _features_in(metadata)
        passthrough = Context.get_passthrough_keys()
        self.features = {name: each for name, each in present.items() if name not in passthrough}
        self.inputs = Inputs({n: each for n, each in listed.items() if n not in passthrough})

    def read(
        self, batch: list[Untyped], wanted: Features
    ) -> Iterator[tuple[object, dict[str, AnyTensor]]]:
        """Yields the list of instances, or each non-empty table, with its `wanted` tensors."""
        if self._adapter is None and _batches.is_instance(batch[0], self.features):
            yield batch, _batches.read_instances(batch, wanted)
            return
        for table in batch:
            if self._adapter is not None:
                tensors = {name: self._adapter.read(table, name) for name in wanted}
                if len(table):
                    yield table, tensors
                continue
            if not _tables.is_table(table):
                raise TypeError(
                    f"an element must be an instance dict or a table, got {table!r:.80}"
                )
            tensors = {n: _record_batches.read_scalar_lists(table, n, x) for n, x in wanted.items()}
            others = {name: each for name, each in wanted.items() if tensors[name] is None}
            columns = _tables.read_columns(table, "data")
            _tables.require(columns, _feature.columns_to_read(others, columns), "preprocessing_fn")
            if any(column.num_rows for column in columns.values()):
                yield table, tensors | {n: _feature.read(n, x, columns) for n, x in others.items()}


def _arrow_columns(rows: Foreign, names: Sequence[str]) -> dict[str, pa.Array]:
    """Returns those of the named columns that a table or a list of instance dicts has."""
    if not names:
        return {}
    table = _batches.as_table(rows) if isinstance(rows, list) else rows
    present = [name for name in names if name in _tables.split_columns(table, "data")]
    return {name: pa.table({name: table[name]})[name].combine_chunks() for name in present}


class AnalyzeDataset(PairPTransform):
    """Analyzes a dataset: `(data, metadata) | AnalyzeDataset(preprocessing_fn)` is a transform_fn.

    It reads the data once for each level of analyzers, and needs a `Context` with a `temp_dir`.
    `pipeline` is ignored.
    """

    def __init__(
        self, preprocessing_fn: PreprocessingFn, pipeline: beam.Pipeline | None = None
    ) -> None:
        super().__init__()
        self._function = preprocessing_fn

    def expand(self, dataset: Dataset) -> DeferredTransformFn:
        elements, metadata = dataset
        if not elements.windowing.is_default():
            raise ValueError(f"the data must be in the global window, got {elements.windowing}")
        function, reader = self._function, _Reader(metadata)
        phase = Phase(function, inputs := reader.inputs)
        location = files.join(Context.create_base_temp_dir(), uuid.uuid4().hex)
        phase.check_outputs()
        batches = _in_batches(elements)
        results = elements.pipeline | "Start" >> beam.Create([{}])
        for level in range(1, len(phase.passes) + 1):
            feed = beam.ParDo(_Feed(function, reader), beam.pvalue.AsSingleton(results))
            states = batches | f"Feed{level}" >> feed
            states |= f"Merge{level}" >> beam.CombinePerKey(MergeAnalyzers())
            merged = beam.pvalue.AsDict(states)
            results |= f"Finish{level}" >> beam.Map(_finish, function, inputs, merged)
        folder = results | "Save" >> beam.Map(_save, function, inputs, location)
        path = folder | "Path" >> beam.Map(files.join, FUNCTION)
        deferred = folder | "Metadata" >> beam.Map(
            lambda folder: _metadata.read_metadata(files.join(folder, METADATA))
        )
        manifest = phase.manifest()
        known = _metadata.of_features(manifest.outputs, manifest.ranges)
        return path, BeamDatasetMetadata(known, deferred, manifest.asset_names)


class _Feed(beam.DoFn):
    """At the end of a bundle, yields each analyzer under its name and its fingerprint."""

    def __init__(self, function: PreprocessingFn, reader: _Reader) -> None:
        super().__init__()
        self._function, self._reader = function, reader
        self._phase: Phase | None = None

    def start_bundle(self) -> None:
        self._analyzers: Analyzers = {}

    def process(self, batch: list[Untyped], results: Results) -> None:
        self._phase = phase = self._phase or Phase(self._function, self._reader.inputs, results)
        if phase.passes:
            self._analyzers = self._analyzers or phase.start()
            read = self._reader.read(batch, phase.columns)
            phase.feed(self._analyzers, (tensors for _, tensors in read))

    def finish_bundle(self) -> Iterator[Untyped]:
        for name, analyzer in self._analyzers.items():
            assert self._phase is not None
            key = name, self._phase.fingerprint(name)
            yield GlobalWindows.windowed_value((key, {name: analyzer}))


def _finish(
    results: Results,
    function: PreprocessingFn,
    inputs: Inputs,
    states: dict[tuple[str, bytes], Analyzers],
) -> Results:
    """Adds the results of one level, from the merged output of `_Feed`, to `results`."""
    phase = Phase(function, inputs, results)
    if not phase.passes:
        return results
    analyzers = phase.start()  # These remain if there was no data.
    for (name, fingerprint), merged in states.items():
        phase.require_same(name, fingerprint)
        analyzers |= merged
    return results | phase.finish(analyzers)


def _save(results: Results, function: PreprocessingFn, inputs: Inputs, location: str) -> str:
    phase, scratch = Phase(function, inputs, results), Scratch()
    if phase.passes:  # This tracing has an analyzer that the earlier ones lacked, so it raises.
        phase.require_same(phase.passes[0][0], None)
    phase.save(scratch.path)
    _transform_fn.write(scratch.path, phase.manifest(), location)
    return location


class TransformDataset(UnhintedPTransform):
    """Applies a transform_fn: `(dataset, transform_fn) | TransformDataset()` is a dataset.

    Args:
      exclude_outputs: Outputs to leave out. The data needs no column that only they use.
      output_record_batches: Whether an element is `(record batch, {})`, and not an instance dict.
    """

    def __init__(
        self, exclude_outputs: Collection[str] | None = None, output_record_batches: bool = False
    ) -> None:
        super().__init__()
        self._excluded, self._as_batches = frozenset(exclude_outputs or ()), output_record_batches

    def _extract_input_pvalues(
        self, inputs: tuple[Dataset, DeferredTransformFn]
    ) -> tuple[tuple[Dataset, DeferredTransformFn], list[beam.PCollection]]:
        return inputs, pvalues_of(*inputs)

    def expand(self, inputs: tuple[Dataset, DeferredTransformFn]) -> Dataset:
        (elements, raw_metadata), (path, metadata) = inputs
        known = _without(metadata, self._excluded)
        kept: Metadata = known
        if isinstance(metadata, BeamDatasetMetadata):
            deferred = metadata.deferred_metadata
            if self._excluded:
                deferred |= "Exclude" >> beam.Map(_without, self._excluded)
            kept = BeamDatasetMetadata(known, deferred, metadata.asset_map)
        apply = _Apply(_Reader(raw_metadata), Context.get_passthrough_keys(), self._as_batches)
        arguments = beam.pvalue.AsSingleton(path), as_argument(kept)
        return _in_batches(elements) | "Apply" >> beam.ParDo(apply, *arguments), kept


class AnalyzeAndTransformDataset(PairPTransform):
    """`AnalyzeDataset` and then `TransformDataset`. Gives `(transformed dataset, transform_fn)`."""

    def __init__(
        self, preprocessing_fn: PreprocessingFn, output_record_batches: bool = False
    ) -> None:
        super().__init__()
        self._function, self._as_batches = preprocessing_fn, output_record_batches

    def expand(self, dataset: Dataset) -> tuple[Dataset, DeferredTransformFn]:
        transform_fn = dataset | AnalyzeDataset(self._function)
        return (dataset, transform_fn) | TransformDataset(None, self._as_batches), transform_fn


class EncodeTransformedDataset(PairPTransform):
    """Turns the result of `TransformDataset` into serialized `tf.train.Example`s."""

    def expand(self, dataset: Dataset) -> beam.PCollection:
        elements, metadata = dataset
        return _in_batches(elements) | beam.ParDo(_Encode(), as_argument(metadata))


def _without(metadata: Metadata, excluded: Collection[str]) -> DatasetMetadata:
    if not excluded:
        return DatasetMetadata(metadata.schema)
    feature_spec, domains = schema_utils.schema_as_feature_spec(metadata.schema)
    kept = {name: each for name, each in feature_spec.items() if name not in excluded}
    return DatasetMetadata.from_feature_spec(kept, domains)


class _Apply(beam.DoFn):
    def __init__(self, reader: _Reader, passthrough: Sequence[str], as_batches: bool) -> None:
        super().__init__()
        self._reader, self._passthrough, self._as_batches = reader, passthrough, as_batches
        self._shared = shared.Shared()  # The threads of a worker load the function once.
        self._transform_fn: TransformFn | None = None

    def process(
        self, batch: list[Untyped], path: str, metadata: DatasetMetadata
    ) -> Iterator[Untyped]:
        if self._transform_fn is None:
            opened = functools.partial(TransformFn.open, os.path.dirname(path))
            self._transform_fn = self._shared.acquire(opened, path)
            self._outputs = _features_in(metadata)
        function, inputs = self._transform_fn.load(), self._transform_fn.manifest.inputs
        declared = self._reader.features
        if missing := set(self._outputs) - set(function.outputs_of(declared)):
            raise ValueError(
                f"the output {min(missing)!r} needs the features {function.needs[min(missing)]}, "
                f"but the data has {list(declared)}: name it in exclude_outputs"
            )
        signature = function.signature(declared, self._outputs)
        wanted = {name: declared[name] for name in signature.inputs}
        for rows, tensors in self._reader.read(batch, wanted):
            tensors = {n: conform(x, inputs[n], f"data[{n!r}]") for n, x in tensors.items()}
            results, others = signature.run(tensors), _arrow_columns(rows, self._passthrough)
            if self._as_batches:
                yield _record_batches.from_tensors(results, self._outputs, others), {}
            else:
                lists = {name: column.to_pylist() for name, column in others.items()}
                yield from _batches.write_instances(results, self._outputs, lists)


class _Encode(beam.DoFn):
    _features: Features | None = None

    def process(self, elements: list[Untyped], metadata: DatasetMetadata) -> Iterable[bytes]:
        features = self._features = self._features or _features_in(metadata)
        if isinstance(elements[0], Mapping):
            return _batches.encode_instances(elements, features)
        encoded = (_record_batches.to_examples(batch, features) for batch, _ in elements)
        return itertools.chain.from_iterable(encoded)


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, _left_out.BEAM)
