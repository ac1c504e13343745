"""Transform's PTransforms. They need the extras `beam` and `transform`, on every worker too.

A *dataset* is a pair of a PCollection and its `DatasetMetadata`. The elements are instance dicts,
or tables such as Arrow's record batches, which are much faster. A *transform_fn* is a pair of a
PCollection with the path of a SavedModel, and the metadata of its outputs.
"""

import contextvars
import functools
import math
import os
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import apache_beam as beam
import numpy as np
import pyarrow as pa
import tensorflow as tf
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils import shared

from tf_custom_ops import _tables
from tf_custom_ops._base import Foreign, Untyped, check_integer, files
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.beam import MergeAnalyzers
from tf_custom_ops.transform import (
    _batches,
    _feature,
    _left_out,
    _metadata,
    _transform_fn,
    schema_utils,
)
from tf_custom_ops.transform._analyze import Analyzers, Phase, PreprocessingFn
from tf_custom_ops.transform._assets import FUNCTION, METADATA, PARTS, Scratch
from tf_custom_ops.transform._feature import Feature, Features, Inputs, conform, features_of
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform._tracing import Result
from tf_custom_ops.transform._transform_fn import TransformFn
from tf_custom_ops.transform.coders import ExampleProtoCoder
from tf_custom_ops.transform.schema_utils import schema_pb2


class _Options(NamedTuple):
    temp_dir: str | None = None
    batch_size: int | None = None
    passthrough_keys: tuple[str, ...] = ()


_STACK = contextvars.ContextVar[tuple[_Options, ...]]("options", default=(_Options(),))


class Context:
    """An option that is None is that of the enclosing `Context`.

    Args:
      temp_dir: A folder that all workers can read and write. `AnalyzeDataset` needs one.
      desired_batch_size: How many instance dicts the function gets at once.
      passthrough_keys: Columns that `TransformDataset` copies to its output.
      use_deep_copy_optimization: Has no effect.
      force_tf_compat_v1: Must not be true.
      save_options: Has no effect.
    """

    def __init__(
        self,
        temp_dir: files.AnyPath | None = None,
        desired_batch_size: int | None = None,
        passthrough_keys: Iterable[str] | None = None,
        use_deep_copy_optimization: bool | None = None,
        force_tf_compat_v1: bool | None = None,
        save_options: tf.saved_model.SaveOptions | None = None,
    ) -> None:
        _left_out.refuse_v1(force_tf_compat_v1)
        self._given: dict[str, object] = {}
        if temp_dir is not None:
            self._given["temp_dir"] = files.locate(temp_dir)
        if (size := desired_batch_size) is not None:
            self._given["batch_size"] = check_integer(size, "desired_batch_size", 1, 2**31)
        if passthrough_keys is not None:
            self._given["passthrough_keys"] = tuple(sorted(passthrough_keys))

    def __enter__(self) -> None:
        _STACK.set((*_STACK.get(), _options()._replace(**self._given)))  # type: ignore[arg-type]

    def __exit__(self, *exception: object) -> None:
        _STACK.set(_STACK.get()[:-1])

    @classmethod
    def create_base_temp_dir(cls) -> str:
        if (parent := _options().temp_dir) is None:
            raise ValueError("AnalyzeDataset must be applied inside `with Context(temp_dir=...)`")
        files.make_folder(folder := files.join(parent, "tftransform_tmp"))
        return folder

    @classmethod
    def get_desired_batch_size(cls) -> int | None:
        return _options().batch_size

    @classmethod
    def get_passthrough_keys(cls) -> tuple[str, ...]:
        return _options().passthrough_keys


def _options() -> _Options:
    return _STACK.get()[-1]


_INSTANCES_IN_A_BATCH = 1000


class BeamDatasetMetadata(NamedTuple):
    """A schema without what depends on the data, and a PCollection with the complete one."""

    dataset_metadata: DatasetMetadata
    deferred_metadata: beam.PCollection
    asset_map: Mapping[str, str]

    @property
    def schema(self) -> schema_pb2.Schema:
        return self.dataset_metadata.schema


Metadata: TypeAlias = DatasetMetadata | BeamDatasetMetadata
Dataset: TypeAlias = tuple[beam.PCollection, Metadata]
DeferredFn: TypeAlias = tuple[beam.PCollection, Metadata]  # A transform_fn.
Results: TypeAlias = dict[str, Result]


def _pvalues_of(*pairs: Dataset | DeferredFn) -> list[beam.PCollection]:
    """Returns the PCollections in these pairs, or the lists that Beam accepts in their place."""
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"expected a PCollection with its DatasetMetadata, got {pair!r:.80}")
    deferred = [each for _, each in pairs if isinstance(each, BeamDatasetMetadata)]
    return [data for data, _ in pairs] + [each.deferred_metadata for each in deferred]


def _deferred(metadata: Metadata, pipeline: beam.Pipeline) -> beam.PCollection:
    if isinstance(metadata, BeamDatasetMetadata):
        return metadata.deferred_metadata
    return pipeline | "CreateMetadata" >> beam.Create([metadata])


def _features_in(metadata: Metadata) -> dict[str, Feature]:
    if hasattr(metadata, "tensor_representations"):
        _left_out.refuse("TFXIO", _left_out.TOP["tfxio"])
    if not isinstance(metadata, Metadata):
        raise TypeError(f"a dataset's metadata must be a DatasetMetadata, got {metadata!r:.80}")
    return features_of(schema_utils.schema_as_feature_spec(metadata.schema).feature_spec, "schema")


def _inputs_in(metadata: Metadata) -> dict[str, Feature]:
    passthrough = Context.get_passthrough_keys()
    return {name: each for name, each in _features_in(metadata).items() if name not in passthrough}


def _in_batches(elements: beam.PCollection) -> beam.PCollection:
    """Each batch is a list of instance dicts, or of one table."""
    size = Context.get_desired_batch_size() or _INSTANCES_IN_A_BATCH
    return elements | beam.BatchElements(
        size, size, element_size_fn=lambda element: 1 if isinstance(element, Mapping) else size
    )


def _read(
    batch: list[Untyped], declared: Features, wanted: Features
) -> Iterator[tuple[object, dict[str, AnyTensor]]]:
    """Yields the instances or each table with rows, and its `wanted` features."""
    if _batches.is_instance(batch[0], declared):
        yield batch, _batches.read_instances(batch, wanted)
        return
    for table in batch:
        if not _tables.is_table(table):
            raise TypeError(f"an element must be an instance dict or a table, got {table!r:.80}")
        columns = _tables.read_columns(table, "data")
        names = [each for pair in wanted.items() for each in _feature.sources(*pair, columns)]
        _tables.require(columns, names, "preprocessing_fn")
        if any(column.num_rows for column in columns.values()):
            yield table, {name: _feature.read(name, each, columns) for name, each in wanted.items()}


def _arrow_columns(rows: Foreign, names: Sequence[str]) -> dict[str, pa.Array]:
    """Returns those of the named columns that a table or a list of instance dicts has."""
    if not names:
        return {}
    table = _batches.as_table(rows) if isinstance(rows, list) else rows
    present = [name for name in names if name in _tables.split_columns(table, "data")]
    return {name: pa.table({name: table[name]})[name].combine_chunks() for name in present}


def _to_record_batch(
    tensors: Mapping[str, AnyTensor], features: Features, others: Mapping[str, pa.Array]
) -> pa.RecordBatch:
    """Lays outputs out as Transform does: each column holds lists, nested if it is ragged."""
    arrays: dict[str, pa.Array] = {}
    for name, tensor in tensors.items():
        feature = features[name]
        flat = _batches.to_flat_columns(name, feature, tensor)
        if feature.kind != "ragged":
            arrays |= {
                key: _lists(_array(values), splits) for key, (values, splits) in flat.items()
            }
            continue
        values, splits = flat[feature.values]
        array, width = _array(values), math.prod(feature.sizes)
        for key in reversed(feature.parts):
            lengths, splits = flat[key]
            array, width = _lists(array, _tables.splits_of(lengths) * width), 1
        arrays[name] = _lists(array, splits)
    arrays |= others
    _batches.require_equal_lengths({name: len(array) for name, array in arrays.items()})
    return pa.RecordBatch.from_pydict(arrays)


def _to_instances(batch: pa.RecordBatch, features: Features) -> Iterator[dict[str, object]]:
    """Undoes `_to_record_batch`."""
    for row in batch.to_pylist():
        for name, feature in features.items():
            if feature.kind == "ragged":
                level = row.pop(name)
                width = math.prod(feature.sizes)
                for key in feature.parts:
                    row[key] = [
                        len(each) // (width if key == feature.parts[-1] else 1) for each in level
                    ]
                    level = [item for each in level for item in each]
                row[feature.values] = level
        yield row


def _array(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.large_binary() if values.dtype == object else None)


def _lists(items: pa.Array, splits: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(splits.astype(np.int64), items)


class _OnPair(beam.PTransform):
    """A PTransform whose input is a dataset or a transform_fn."""

    def _extract_input_pvalues(self, pair: Dataset) -> tuple[Dataset, list[beam.PCollection]]:
        return pair, _pvalues_of(pair)


class AnalyzeDataset(_OnPair):
    """Turns a dataset into a transform_fn. It reads the data once for each level of analyzers."""

    def __init__(
        self, preprocessing_fn: PreprocessingFn, pipeline: beam.Pipeline | None = None
    ) -> None:
        super().__init__()
        self._function = preprocessing_fn

    def expand(self, dataset: Dataset) -> DeferredFn:
        elements, metadata = dataset
        if not elements.windowing.is_default():
            raise ValueError(f"the data must be in the global window, got {elements.windowing}")
        function, features = self._function, _inputs_in(metadata)
        phase = Phase(function, Inputs(features))
        location = files.join(Context.create_base_temp_dir(), uuid.uuid4().hex)
        phase.check_outputs()
        batches = _in_batches(elements)
        results = elements.pipeline | "Start" >> beam.Create([{}])
        for level in range(1, len(phase.passes) + 1):
            feed = beam.ParDo(_Feed(function, features), beam.pvalue.AsSingleton(results))
            states = batches | f"Feed{level}" >> feed
            states |= f"Merge{level}" >> beam.CombinePerKey(MergeAnalyzers())
            merged = beam.pvalue.AsDict(states)
            results |= f"Finish{level}" >> beam.Map(_finish, function, features, merged)
        folder = results | "Save" >> beam.Map(_save, function, features, location)
        path = folder | "Path" >> beam.Map(files.join, FUNCTION)
        learned = folder | "Metadata" >> beam.Map(
            lambda folder: _metadata.read_metadata(files.join(folder, METADATA))
        )
        manifest = phase.manifest()
        known = _metadata.of_features(manifest.outputs, manifest.ranges)
        return path, BeamDatasetMetadata(known, learned, manifest.asset_names)


class _Feed(beam.DoFn):
    """At the end of a bundle, yields each analyzer under its name and its fingerprint."""

    def __init__(self, function: PreprocessingFn, features: Features) -> None:
        super().__init__()
        self._function, self._features = function, features
        self._phase: Phase | None = None

    def start_bundle(self) -> None:
        self._analyzers: Analyzers = {}

    def process(self, batch: list[Untyped], results: Results) -> None:
        self._phase = phase = self._phase or Phase(self._function, Inputs(self._features), results)
        if phase.passes:
            self._analyzers = self._analyzers or phase.start()
            read = _read(batch, self._features, phase.columns)
            phase.feed(self._analyzers, (tensors for _, tensors in read))

    def finish_bundle(self) -> Iterator[Untyped]:
        for name, analyzer in self._analyzers.items():
            assert self._phase is not None
            key = name, self._phase.fingerprint(name)
            yield GlobalWindows.windowed_value((key, {name: analyzer}))


def _finish(
    results: Results,
    function: PreprocessingFn,
    features: Features,
    states: dict[tuple[str, bytes], Analyzers],
) -> Results:
    phase = Phase(function, Inputs(features), results)
    if not phase.passes:
        return results
    analyzers = phase.start()  # These remain if there was no data.
    for (name, fingerprint), merged in states.items():
        phase.require_same(name, fingerprint)
        analyzers |= merged
    return results | phase.finish(analyzers)


def _save(results: Results, function: PreprocessingFn, features: Features, location: str) -> str:
    phase, scratch = Phase(function, Inputs(features), results), Scratch()
    if phase.passes:
        phase.require_same(phase.passes[0][0], None)
    phase.save(str(scratch.path / FUNCTION))
    _transform_fn.write(scratch.path, phase.manifest(), location)
    return location


class TransformDataset(beam.PTransform):
    """Turns a pair of a dataset and a transform_fn into a dataset.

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
        self, inputs: tuple[Dataset, DeferredFn]
    ) -> tuple[tuple[Dataset, DeferredFn], list[beam.PCollection]]:
        return inputs, _pvalues_of(*inputs)

    def expand(self, inputs: tuple[Dataset, DeferredFn]) -> Dataset:
        (elements, raw_metadata), (path, metadata) = inputs
        learned = _deferred(metadata, elements.pipeline)
        if self._excluded:
            learned |= "Exclude" >> beam.Map(_without, self._excluded)
        apply = _Apply(_inputs_in(raw_metadata), Context.get_passthrough_keys(), self._as_batches)
        side_inputs = map(beam.pvalue.AsSingleton, [path, learned])
        outputs = _in_batches(elements) | "Apply" >> beam.ParDo(apply, *side_inputs)
        known = _without(metadata, self._excluded)
        if isinstance(metadata, BeamDatasetMetadata):
            return outputs, BeamDatasetMetadata(known, learned, metadata.asset_map)
        return outputs, known


class AnalyzeAndTransformDataset(_OnPair):
    """Turns a dataset into a pair of the transformed dataset and the transform_fn."""

    def __init__(
        self, preprocessing_fn: PreprocessingFn, output_record_batches: bool = False
    ) -> None:
        super().__init__()
        self._function, self._as_batches = preprocessing_fn, output_record_batches

    def expand(self, dataset: Dataset) -> tuple[Dataset, DeferredFn]:
        transform_fn = dataset | AnalyzeDataset(self._function)
        return (dataset, transform_fn) | TransformDataset(None, self._as_batches), transform_fn


class EncodeTransformedDataset(_OnPair):
    """Turns what `TransformDataset` gives into serialized `tf.train.Example`s."""

    def expand(self, dataset: Dataset) -> beam.PCollection:
        elements, metadata = dataset
        learned = beam.pvalue.AsSingleton(_deferred(metadata, elements.pipeline))
        return elements | beam.ParDo(_Encode(), learned)


def _without(metadata: Metadata, excluded: Collection[str]) -> DatasetMetadata:
    if not excluded:
        return DatasetMetadata(metadata.schema)
    parsers, domains = schema_utils.schema_as_feature_spec(metadata.schema)
    kept = {name: parser for name, parser in parsers.items() if name not in excluded}
    return DatasetMetadata.from_feature_spec(kept, domains)


class _Apply(beam.DoFn):
    def __init__(self, declared: Features, passthrough: Sequence[str], as_batches: bool) -> None:
        super().__init__()
        self._declared, self._passthrough, self._as_batches = declared, passthrough, as_batches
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
        if missing := set(self._outputs) - set(function.outputs_of(self._declared)):
            raise ValueError(
                f"the output {min(missing)!r} needs the features {function.needs[min(missing)]}, "
                f"but the data has {list(self._declared)}: name it in exclude_outputs"
            )
        signature = function.signature(self._declared, self._outputs)
        wanted = {name: self._declared[name] for name in signature.inputs}
        for rows, tensors in _read(batch, self._declared, wanted):
            tensors = {n: conform(x, inputs[n], f"data[{n!r}]") for n, x in tensors.items()}
            results, others = signature.run(tensors), _arrow_columns(rows, self._passthrough)
            if self._as_batches:
                yield _to_record_batch(results, self._outputs, others), {}
            else:
                lists = {name: column.to_pylist() for name, column in others.items()}
                yield from _batches.write_instances(results, self._outputs, lists)


class _Encode(beam.DoFn):
    _coder: ExampleProtoCoder | None = None

    def process(self, element: Untyped, metadata: DatasetMetadata) -> Iterator[bytes]:
        if self._coder is None:
            self._coder = ExampleProtoCoder(metadata.schema)
            self._features = _features_in(metadata)
        is_instance = isinstance(element, Mapping)
        instances = [element] if is_instance else _to_instances(element[0], self._features)
        return map(self._coder.encode, instances)


class WriteTransformFn(_OnPair):
    """Writes a transform_fn to a folder that `TFTransformOutput` reads, whole or not at all."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def expand(self, transform_fn: DeferredFn) -> beam.PCollection:
        path, metadata = transform_fn
        learned = beam.pvalue.AsSingleton(_deferred(metadata, path.pipeline))
        return path | beam.Map(_write, learned, self._location)


class ReadTransformFn(beam.PTransform):
    """Gives a pipeline the transform_fn in a folder, ours or Transform's."""

    def __init__(self, path: files.AnyPath) -> None:
        super().__init__()
        self._location = files.locate(path)

    def expand(self, begin: beam.pvalue.PBegin) -> DeferredFn:
        metadata = files.read_parts(
            self._location, lambda find: _metadata.read_metadata(find(METADATA))
        )
        return begin.pipeline | beam.Create([files.join(self._location, FUNCTION)]), metadata


class WriteMetadata(beam.PTransform):
    """Writes metadata into a folder."""

    def __init__(self, path: files.AnyPath, pipeline: beam.Pipeline) -> None:
        super().__init__()
        self._location, self.pipeline = files.locate(path), pipeline

    def _extract_input_pvalues(self, metadata: Metadata) -> tuple[Metadata, list[beam.PCollection]]:
        if isinstance(metadata, BeamDatasetMetadata):
            return metadata, [metadata.deferred_metadata]
        return metadata, []

    def expand(self, metadata: Metadata) -> beam.PCollection:
        learned = _deferred(metadata, self.pipeline)
        return learned | beam.Map(_metadata.write_metadata, self._location)


def _write(path: str, metadata: DatasetMetadata, location: str) -> str:
    def write(folder: Path) -> None:
        _transform_fn.copy_parts(os.path.dirname(path), folder)
        _metadata.write_metadata(metadata, folder / METADATA)
        files.replace_parts(location, PARTS, lambda new: files.copy(str(folder), str(new)))

    files.in_temporary_folder(write)
    return location


__all__ = [
    "AnalyzeAndTransformDataset",
    "AnalyzeDataset",
    "Context",
    "EncodeTransformedDataset",
    "ReadTransformFn",
    "TransformDataset",
    "WriteMetadata",
    "WriteTransformFn",
]


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, _left_out.BEAM)
