"""Applies a transform_fn to a PCollection."""

import functools
import os
from collections.abc import Collection, Iterator, Mapping, Sequence

import apache_beam as beam
from apache_beam.utils import shared

from tf_custom_ops._base import Untyped
from tf_custom_ops.transform import _instances, _reading, schema_utils
from tf_custom_ops.transform._feature import Features
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform._program import Program
from tf_custom_ops.transform._stage import PreprocessingFn
from tf_custom_ops.transform.beam import _arrow, _datasets
from tf_custom_ops.transform.beam._analyzing import AnalyzeDataset
from tf_custom_ops.transform.beam._context import Context
from tf_custom_ops.transform.beam._datasets import BeamDatasetMetadata, Dataset, TransformFn
from tf_custom_ops.transform.coders import ExampleProtoCoder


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
        self, inputs: tuple[Dataset, TransformFn]
    ) -> tuple[tuple[Dataset, TransformFn], list[beam.PCollection]]:
        return inputs, _datasets.pvalues_of(*inputs)

    def expand(self, inputs: tuple[Dataset, TransformFn]) -> Dataset:
        (elements, raw_metadata), (path, metadata) = inputs
        learned = _datasets.deferred(metadata, elements.pipeline)
        if self._excluded:
            learned |= "Exclude" >> beam.Map(_without, self._excluded)
        apply = _Apply(
            _datasets.inputs_in(raw_metadata), Context.get_passthrough_keys(), self._as_batches
        )
        side_inputs = map(beam.pvalue.AsSingleton, [path, learned])
        outputs = _datasets.in_batches(elements) | "Apply" >> beam.ParDo(apply, *side_inputs)
        known = _without(metadata, self._excluded)
        if isinstance(metadata, BeamDatasetMetadata):
            return outputs, BeamDatasetMetadata(known, learned, metadata.asset_map)
        return outputs, known


class AnalyzeAndTransformDataset(beam.PTransform):
    """Turns a dataset into a pair of the transformed dataset and the transform_fn."""

    def __init__(
        self, preprocessing_fn: PreprocessingFn, output_record_batches: bool = False
    ) -> None:
        super().__init__()
        self._function, self._as_batches = preprocessing_fn, output_record_batches

    def _extract_input_pvalues(self, dataset: Dataset) -> tuple[Dataset, list[beam.PCollection]]:
        return dataset, _datasets.pvalues_of(dataset)

    def expand(self, dataset: Dataset) -> tuple[Dataset, TransformFn]:
        transform_fn = dataset | AnalyzeDataset(self._function)
        return (dataset, transform_fn) | TransformDataset(None, self._as_batches), transform_fn


class EncodeTransformedDataset(beam.PTransform):
    """Turns what `TransformDataset` gives into serialized `tf.train.Example`s."""

    def _extract_input_pvalues(self, dataset: Dataset) -> tuple[Dataset, list[beam.PCollection]]:
        return dataset, _datasets.pvalues_of(dataset)

    def expand(self, dataset: Dataset) -> beam.PCollection:
        elements, metadata = dataset
        learned = beam.pvalue.AsSingleton(_datasets.deferred(metadata, elements.pipeline))
        return elements | beam.ParDo(_Encode(), learned)


def _without(metadata: _datasets.Metadata, excluded: Collection[str]) -> DatasetMetadata:
    if not excluded:
        return DatasetMetadata(metadata.schema)
    parsers, domains = schema_utils.schema_as_feature_spec(metadata.schema)
    kept = {name: parser for name, parser in parsers.items() if name not in excluded}
    return DatasetMetadata.from_feature_spec(kept, domains)


class _Apply(beam.DoFn):
    def __init__(self, declared: Features, passed_on: Sequence[str], as_batches: bool) -> None:
        super().__init__()
        self._declared, self._passed_on, self._as_batches = declared, passed_on, as_batches
        self._shared = shared.Shared()  # The threads of a worker load the function once.
        self._program: Program | None = None

    def process(
        self, batch: list[Untyped], path: str, metadata: DatasetMetadata
    ) -> Iterator[Untyped]:
        if self._program is None:
            opened = functools.partial(Program.open, os.path.dirname(path))
            self._program = self._shared.acquire(opened, path)
            self._outputs = _datasets.features_in(metadata)
        function, inputs = self._program.load(), self._program.notes.inputs
        if missing := set(self._outputs) - set(function.outputs_of(self._declared)):
            raise ValueError(
                f"the output {min(missing)!r} needs the features {function.needs[min(missing)]}, "
                f"but the data has {list(self._declared)}: name it in exclude_outputs"
            )
        wanted = {n: self._declared[n] for n in function.inputs_for(self._outputs, self._declared)}
        for rows, tensors in _datasets.read(batch, self._declared, wanted):
            tensors = {
                n: _reading.conform(x, inputs[n], f"data[{n!r}]") for n, x in tensors.items()
            }
            results, others = (
                function(tensors, self._outputs),
                _arrow.columns(rows, self._passed_on),
            )
            if self._as_batches:
                yield _arrow.record_batch(results, self._outputs, others), {}
            else:
                lists = {name: column.to_pylist() for name, column in others.items()}
                yield from _instances.write(results, self._outputs, lists)


class _Encode(beam.DoFn):
    _coder: ExampleProtoCoder | None = None

    def process(self, element: Untyped, metadata: DatasetMetadata) -> Iterator[bytes]:
        if self._coder is None:
            self._coder = ExampleProtoCoder(metadata.schema)
            self._features = _datasets.features_in(metadata)
        is_instance = isinstance(element, Mapping)
        instances = [element] if is_instance else _arrow.instances(element[0], self._features)
        return map(self._coder.encode, instances)
