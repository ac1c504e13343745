"""The pairs of a PCollection and its metadata, and the batches that they are read in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import apache_beam as beam

from tf_custom_ops import _tables
from tf_custom_ops._base import Untyped
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _instances, _left_out, _reading, schema_utils
from tf_custom_ops.transform._feature import Feature, Features, features_of
from tf_custom_ops.transform._metadata import DatasetMetadata
from tf_custom_ops.transform._schema_protos import schema_pb2
from tf_custom_ops.transform.beam._context import Context

_INSTANCES_IN_A_BATCH = 1000


class BeamDatasetMetadata(NamedTuple):
    """`dataset_metadata` lacks what depends on the data, which `deferred_metadata` will have."""

    dataset_metadata: DatasetMetadata
    deferred_metadata: beam.PCollection
    asset_map: Mapping[str, str]

    @property
    def schema(self) -> schema_pb2.Schema:
        return self.dataset_metadata.schema


Metadata: TypeAlias = DatasetMetadata | BeamDatasetMetadata
Dataset: TypeAlias = tuple[beam.PCollection, Metadata]
TransformFn: TypeAlias = tuple[beam.PCollection, Metadata]


def pvalues_of(*pairs: Dataset | TransformFn) -> list[beam.PCollection]:
    """Tells Beam where the inputs of a PTransform are. A list in place of one is also an input."""
    for pair in pairs:
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise TypeError(f"expected a PCollection with its DatasetMetadata, got {pair!r:.80}")
    deferred = [each for _, each in pairs if isinstance(each, BeamDatasetMetadata)]
    return [data for data, _ in pairs] + [each.deferred_metadata for each in deferred]


def deferred(metadata: Metadata, pipeline: beam.Pipeline) -> beam.PCollection:
    if isinstance(metadata, BeamDatasetMetadata):
        return metadata.deferred_metadata
    return pipeline | "CreateMetadata" >> beam.Create([metadata])


def features_in(metadata: Metadata) -> dict[str, Feature]:
    if hasattr(metadata, "tensor_representations"):
        _left_out.refuse("TFXIO", _left_out.TOP["tfxio"])
    if not isinstance(metadata, Metadata):
        raise TypeError(f"a dataset's metadata must be a DatasetMetadata, got {metadata!r:.80}")
    return features_of(schema_utils.schema_as_feature_spec(metadata.schema).feature_spec, "schema")


def inputs_in(metadata: Metadata) -> dict[str, Feature]:
    passed_on = Context.get_passthrough_keys()
    return {name: each for name, each in features_in(metadata).items() if name not in passed_on}


def in_batches(elements: beam.PCollection) -> beam.PCollection:
    """Each batch is a list of instance dicts, or of one table."""
    size = Context.get_desired_batch_size() or _INSTANCES_IN_A_BATCH
    return elements | beam.BatchElements(
        size, size, element_size_fn=lambda element: 1 if isinstance(element, Mapping) else size
    )


def read(
    batch: list[Untyped], declared: Features, wanted: Features
) -> Iterator[tuple[object, dict[str, AnyTensor]]]:
    """Yields the instances or each table with rows, and its `wanted` features."""
    if _instances.is_instance(batch[0], declared):
        yield batch, _instances.read(batch, wanted)
        return
    for table in batch:
        if not _tables.is_table(table):
            raise TypeError(f"an element must be an instance dict or a table, got {table!r:.80}")
        columns = _tables.read_columns(table, "data")
        names = [each for pair in wanted.items() for each in _reading.sources(*pair, columns)]
        _tables.require(columns, names, "preprocessing_fn")
        if any(column.num_rows for column in columns.values()):
            yield table, {name: _reading.read(name, each, columns) for name, each in wanted.items()}
