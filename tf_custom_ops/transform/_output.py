"""Reads the folder that `write` or Transform has written."""

from __future__ import annotations

import functools
import json
from typing import TYPE_CHECKING

import tensorflow as tf

from tf_custom_ops._tables import AnyTensor
from tf_custom_ops._typing import Data
from tf_custom_ops.saved_model import _folders
from tf_custom_ops.transform import _files
from tf_custom_ops.transform._feature import Parser
from tf_custom_ops.transform._layer import TransformFeaturesLayer
from tf_custom_ops.transform._program import Program
from tf_custom_ops.transform._publishing import ASSET_MAP, FUNCTION, METADATA

if TYPE_CHECKING:  # These need the extra, so the methods that use them import them.
    from tf_custom_ops.transform._metadata import DatasetMetadata
    from tf_custom_ops.transform.schema_utils import Domain


class _Outputs(dict[str, AnyTensor]):
    """Serving code pops the label, whether or not it is there."""

    def pop(self, key: str, default: AnyTensor | None = None) -> AnyTensor | None:
        return super().pop(key, default)


class TFTransformOutput:
    """The function, the vocabularies and the schema in a folder. Nothing is read until it is used.

    >>> import tf_custom_ops.transform as tft
    >>> def preprocessing_fn(inputs):
    ...     return {"id": tft.compute_and_apply_vocabulary(inputs["city"], vocab_filename="cities")}
    >>> _ = tft.analyze(preprocessing_fn, {"city": ["Oslo", "Rome", "Oslo"]}).write("output")
    >>> tft.TFTransformOutput("output").vocabulary_by_name("cities")
    [b'Oslo', b'Rome']
    """

    TRANSFORM_FN_DIR = FUNCTION
    TRANSFORMED_METADATA_DIR = METADATA
    RAW_METADATA_DIR = "metadata"
    ASSET_MAP = ASSET_MAP
    PRE_TRANSFORM_FEATURE_STATS_PATH = "pre_transform_feature_stats/FeatureStats.pb"
    POST_TRANSFORM_FEATURE_STATS_PATH = "post_transform_feature_stats/FeatureStats.pb"

    def __init__(self, transform_output_dir: _folders.AnyPath) -> None:
        self._location = _folders.locate(transform_output_dir)

    def __reduce__(self) -> tuple[type[TFTransformOutput], tuple[str]]:
        return TFTransformOutput, (self._location,)

    # The function.

    @property
    def transform_savedmodel_dir(self) -> str:
        return _folders.join(self._location, FUNCTION)

    def transform_features_layer(self) -> TransformFeaturesLayer:
        """Returns the same layer each time."""
        return self._layer

    def transform_raw_features(
        self, raw_features: Data, drop_unused_features: bool = True
    ) -> dict[str, AnyTensor]:
        """Calls the layer. Outputs whose inputs are missing are always dropped."""
        return _Outputs(self._layer(raw_features))

    def load_transform_graph(self) -> None:
        self.transform_features_layer()

    @functools.cached_property
    def _program(self) -> Program:
        return Program.open(self._location)

    @functools.cached_property
    def _layer(self) -> TransformFeaturesLayer:
        return TransformFeaturesLayer(self)

    # Vocabularies.

    def vocabulary_file_by_name(self, vocab_filename: str) -> str | None:
        names = [safe := _files.safe_name(vocab_filename), safe + _files.RECORDS_SUFFIX]
        names.append(_files.plain_name(vocab_filename))
        if _folders.exists(asset_map := _folders.join(self._location, METADATA, ASSET_MAP)):
            names.insert(0, json.loads(_folders.read(asset_map)).get(vocab_filename, safe))
        paths = (_folders.join(self.transform_savedmodel_dir, "assets", name) for name in names)
        return next(filter(_folders.exists, paths), None)

    def vocabulary_by_name(self, vocab_filename: str) -> list[bytes]:
        if (path := self.vocabulary_file_by_name(vocab_filename)) is None:
            raise ValueError(f"{self._location} has no vocabulary {vocab_filename!r}")
        if path.endswith(_files.RECORDS_SUFFIX):
            with tf.init_scope():
                return _files.read_records(path).numpy().tolist()
        content = _folders.read(path)
        return content.removesuffix(b"\n").split(b"\n") if content else []

    def vocabulary_size_by_name(self, vocab_filename: str) -> int:
        return len(self.vocabulary_by_name(vocab_filename))

    # Schemas.

    @functools.cached_property
    def transformed_metadata(self) -> DatasetMetadata:
        from tf_custom_ops.transform import _metadata

        return _metadata.read_metadata(_folders.join(self._location, METADATA))

    @functools.cached_property
    def raw_metadata(self) -> DatasetMetadata:
        """That in the subfolder `metadata` or, without one, that of the function's inputs."""
        from tf_custom_ops.transform import _metadata

        if _folders.exists(folder := _folders.join(self._location, self.RAW_METADATA_DIR)):
            return _metadata.read_metadata(folder)
        parsers = {name: each.parser for name, each in self._program.notes.inputs.items()}
        return _metadata.DatasetMetadata.from_feature_spec(parsers)

    def transformed_feature_spec(self) -> dict[str, Parser]:
        return self.transformed_metadata._described().feature_spec

    def transformed_domains(self) -> dict[str, Domain]:
        return self.transformed_metadata._described().domains

    def raw_feature_spec(self) -> dict[str, Parser]:
        return self.raw_metadata._described().feature_spec

    def raw_domains(self) -> dict[str, Domain]:
        return self.raw_metadata._described().domains

    def num_buckets_for_transformed_feature(self, name: str) -> int:
        """Returns the number of ids that an output can take, if they count from 0."""
        domain = self.transformed_domains().get(name)
        if domain is None or not hasattr(domain, "is_categorical") or domain.min != 0:
            found = "no range" if domain is None else " ".join(str(domain).split())
            raise ValueError(f"the output {name!r} must hold ids from 0 up, but has {found}")
        return domain.max + 1

    @property
    def pre_transform_statistics_path(self) -> str:
        return _folders.join(self._location, self.PRE_TRANSFORM_FEATURE_STATS_PATH)

    @property
    def post_transform_statistics_path(self) -> str:
        return _folders.join(self._location, self.POST_TRANSFORM_FEATURE_STATS_PATH)
