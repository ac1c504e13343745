"""Reads the folder that `write` or Transform has written."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import tensorflow as tf

from tf_custom_ops._base import Data, files
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _files as token_files
from tf_custom_ops.transform._feature import Parser
from tf_custom_ops.transform._files import ASSET_MAP, FUNCTION, METADATA
from tf_custom_ops.transform._layer import TransformFeaturesLayer
from tf_custom_ops.transform._notes import ASSETS, Notes
from tf_custom_ops.transform._program import Program, read_asset_map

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

    def __init__(self, transform_output_dir: files.AnyPath) -> None:
        self._location = files.locate(transform_output_dir)

    def __reduce__(self) -> tuple[type[TFTransformOutput], tuple[str]]:
        return TFTransformOutput, (self._location,)

    # The function.

    @property
    def transform_savedmodel_dir(self) -> str:
        return files.read_parts(self._location, lambda find: find(FUNCTION))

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
        return files.read_parts(self._location, lambda find: _vocabulary(find, vocab_filename))

    def vocabulary_by_name(self, vocab_filename: str) -> list[bytes]:
        def read(find: Callable[[str], str]) -> list[bytes]:
            if (path := _vocabulary(find, vocab_filename)) is None:
                raise ValueError(f"{self._location} has no vocabulary {vocab_filename!r}")
            if path.endswith(token_files.RECORDS_SUFFIX):
                with tf.init_scope():
                    return token_files.read_records(path).numpy().tolist()
            content = files.read(path)
            return content.removesuffix(b"\n").split(b"\n") if content else []

        return files.read_parts(self._location, read)

    def vocabulary_size_by_name(self, vocab_filename: str) -> int:
        return len(self.vocabulary_by_name(vocab_filename))

    # Schemas.

    @functools.cached_property
    def transformed_metadata(self) -> DatasetMetadata:
        from tf_custom_ops.transform import _metadata

        return files.read_parts(
            self._location, lambda find: _metadata.read_metadata(find(METADATA))
        )

    @functools.cached_property
    def raw_metadata(self) -> DatasetMetadata:
        """That in the subfolder `metadata` or, without one, that of the function's inputs."""
        from tf_custom_ops.transform import _metadata

        if files.exists(folder := files.join(self._location, self.RAW_METADATA_DIR)):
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
        return files.join(self._location, self.PRE_TRANSFORM_FEATURE_STATS_PATH)

    @property
    def post_transform_statistics_path(self) -> str:
        return files.join(self._location, self.POST_TRANSFORM_FEATURE_STATS_PATH)


def _vocabulary(find: Callable[[str], str], key: str) -> str | None:
    """Returns the path of a vocabulary. Raises ValueError if the file is not as it was written."""
    function, safe = find(FUNCTION), token_files.safe_name(key)
    mapped = read_asset_map(find(METADATA)).get(key, safe)
    notes = Notes.read(function)
    for name in mapped, safe, safe + token_files.RECORDS_SUFFIX, token_files.plain_name(key):
        if notes:
            notes.verify(function, [name])
        if files.exists(path := files.join(function, ASSETS, name)):
            return path
    return None
