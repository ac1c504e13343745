"""An analyzed `preprocessing_fn` as users hold it: a Keras layer, or Transform's output folder."""

from __future__ import annotations

import base64
import functools
import importlib
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Data, Foreign, Json, files, tf_private
from tf_custom_ops._tables import AnyTensor, Name
from tf_custom_ops.transform import _assets, _batches, _feature
from tf_custom_ops.transform._assets import ASSET_MAP, FUNCTION, METADATA
from tf_custom_ops.transform._feature import Features, IoFeature
from tf_custom_ops.transform._transform_fn import (
    ASSETS,
    Manifest,
    Signature,
    TransformFn,
    read_asset_map,
    write,
)

if TYPE_CHECKING:  # These need the extra, so the methods that use them import them.
    from tf_custom_ops.transform._metadata import DatasetMetadata
    from tf_custom_ops.transform.schema_utils import Domain


class _Anchor(tf.saved_model.experimental.TrackableResource, tf.Module):
    """Makes Keras export the function, since it tracks only a layer's variables and resources."""

    def __init__(self, transform_fn: TransformFn) -> None:
        tf.saved_model.experimental.TrackableResource.__init__(self)
        tf.Module.__init__(self)
        self._transform_fn = transform_fn

    def _trackable_children(self, *args: object, **kwargs: object) -> dict[str, object]:
        children = super()._trackable_children(*args, **kwargs)
        return children | {"loaded": self._transform_fn.load().loaded}

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(
            key_dtype=tf.int64, value_dtype=tf.int64, shared_name="anchor"
        )


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class TransformFeaturesLayer(keras.layers.Layer):
    """Applies an analyzed `preprocessing_fn`. `analyze` returns one.

    It takes a dict of tensors, any table or instance dicts as one batch. It returns a dict of the
    outputs that can be computed from the given columns. Its config holds the function's graph and
    vocabularies, and none of its Python.

    Args:
      tft_output: The folder that `write` or Transform has written.
      exported_as_v1: Ignored, since the folder shows its version.

    >>> import tf_custom_ops.transform as tft
    >>> def preprocessing_fn(inputs):
    ...     return {"x": tft.scale_to_0_1(inputs["x"]), "label": inputs["label"]}
    >>> folder = tft.analyze(preprocessing_fn, {"x": [0.0, 4.0], "label": [0, 1]}).write("output")
    >>> outputs = tft.TransformFeaturesLayer(folder)({"x": [1.0]})
    >>> {name: values.numpy().tolist() for name, values in outputs.items()}
    {'x': [0.25]}
    """

    def __init__(
        self,
        tft_output: TFTransformOutput | TransformFn,
        exported_as_v1: bool | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(**{"trainable": False, "autocast": False} | kwargs)
        transform_fn = getattr(tft_output, "_transform_fn", tft_output)
        if not isinstance(transform_fn, TransformFn):
            raise TypeError(f"tft_output must be a TFTransformOutput, got {tft_output!r:.80}")
        self._transform_fn = transform_fn
        with tf.init_scope():
            self._anchor = _Anchor(transform_fn)
        self.supports_jit = keras.backend.backend() == "jax"  # So that `call` can raise its error.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    def write(self, path: files.AnyPath) -> TFTransformOutput:
        """Writes the folder that Transform would, whole or not at all. Needs the extra `transform`.

        In a folder that exists, it replaces `transform_fn` and `transformed_metadata`.
        """
        write(self._transform_fn.folder, self._transform_fn.manifest, files.locate(path))
        return TFTransformOutput(path)

    def get_config(self) -> dict[str, object]:
        folder = base64.b64encode(self._transform_fn.archive).decode()
        return super().get_config() | {"folder": folder}

    @classmethod
    def from_config(cls, config: Json) -> TransformFeaturesLayer:
        options = dict(config)
        return cls(TransformFn.from_archive(base64.b64decode(options.pop("folder"))), **options)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Data, **kwargs: object) -> dict[str, AnyTensor]:
        """Reads tables first, since Keras takes no frames and would visit each item of a list."""
        if type(inputs) is not dict and not _tables.is_table(inputs):
            inputs = self._read_whole(inputs)
        given = inputs if isinstance(inputs, Mapping) else {}
        # Keras's `__call__` takes longer than a small request, so it is skipped if not needed.
        skips_keras = tf.executing_eagerly() and backends.is_tensorflow() and not kwargs
        skips_keras &= type(self) is TransformFeaturesLayer and not self.activity_regularizer
        if skips_keras and given and (outputs := self._call_small(given)) is not None:
            return outputs
        if any(isinstance(each, keras.KerasTensor) for each in given.values()):
            return super().__call__(dict(given), **kwargs)
        if any(type(each).__module__.startswith("tf_keras.") for each in given.values()):
            return _wrap_for_keras_2(self)(dict(given))
        columns = _tables.read_columns(inputs, "inputs")
        if given and _tables.is_one_row(columns.values()):
            outputs = self(_as_batch(given), **kwargs)
            return {name: _only_row(output) for name, output in outputs.items()}
        tensors = {
            name: given[name]  # `call` checks it.
            if backends.is_any_tensor(given.get(name))
            else _feature.read(name, self._transform_fn.manifest.inputs[name], columns)
            for name in self._transform_fn.signature(tuple(columns)).inputs
        }
        return self.call(tensors) if skips_keras else super().__call__(tensors, **kwargs)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Mapping[str, AnyTensor]) -> dict[str, AnyTensor]:
        if not backends.is_tensorflow() and tf_private.in_symbolic_scope():
            specs = self.compute_output_spec(inputs).items()
            return {name: keras.ops.zeros([n or 1 for n in x.shape], x.dtype) for name, x in specs}
        signature, tensors = self._signature(inputs), {}
        for name in signature.inputs:
            tensor = backends.to_tensorflow(inputs[name], self.name)
            feature = self._transform_fn.manifest.inputs[name]
            tensors[name] = _feature.conform(tensor, feature, f"inputs[{name!r}]")
        results = signature.run(tensors)
        if backends.is_tensorflow():
            return results
        return {
            n: x if x.dtype == tf.string else backends.from_tensorflow(x)
            for n, x in results.items()
        }

    def compute_output_spec(self, inputs: Mapping[str, object]) -> dict[str, keras.KerasTensor]:
        features = self._transform_fn.manifest.outputs
        outputs = {name: features[name] for name in self._signature(inputs).outputs}
        return {
            name: keras.KerasTensor(
                [None, *each.shape],
                each.dtype_name,
                sparse=each.kind == "sparse",
                ragged=each.kind == "ragged",
            )
            for name, each in outputs.items()
        }

    def _read_whole(self, data: Data) -> dict[str, AnyTensor]:
        if isinstance(data, tf.data.Dataset):
            raise TypeError(
                "inputs is a tf.data.Dataset: use dataset.map(layer), as for one that "
                "tfco.data.from_table has made"
            )
        manifest = self._transform_fn.manifest
        features = {**manifest.inputs, **manifest.raw}

        def choose(columns: tuple[Name, ...]) -> Features:
            return {name: features[name] for name in self._transform_fn.signature(columns).inputs}

        return _batches.read_whole(data, features, choose)

    def _call_small(self, inputs: Mapping[str, object]) -> dict[str, AnyTensor] | None:
        """Returns the outputs if `read_small` takes every input, and else None."""
        signature, tensors = self._transform_fn.signature(tuple(inputs)), {}
        features = self._transform_fn.manifest.inputs
        for name in signature.inputs:
            if (tensor := _feature.read_small(inputs.get(name), features[name])) is None:
                return None
            tensors[name] = tensor
        unused = {name: each for name, each in inputs.items() if name not in tensors}
        if unused and _tables.is_one_row(_tables.read_columns(unused, "inputs").values()):
            return None
        lists = {name: each for name, each in tensors.items() if type(each) is list}
        if len(lists) == len(tensors) and len(set(map(len, lists.values()))) == 1:
            return signature.run_lists(lists)
        tensors |= {name: tf.constant(each, features[name].dtype) for name, each in lists.items()}
        return signature.run(tensors)

    def _signature(self, tensors: Collection[str]) -> Signature:
        """Returns the signature for tensors, whose names are features and never flat columns."""
        known = tuple(filter(self._transform_fn.manifest.inputs.__contains__, tensors))
        return self._transform_fn.signature(known or tuple(tensors))


def _wrap_for_keras_2(layer: TransformFeaturesLayer) -> Foreign:
    """Wraps the layer for the symbolic inputs of `keras_lib.tf_keras`, if that is Keras 2."""
    base: Foreign = importlib.import_module("tf_keras").layers.Layer

    class TransformFeatures(base):
        @tf.autograph.experimental.do_not_convert
        def call(self, inputs: Mapping[str, AnyTensor], **options: object) -> dict[str, AnyTensor]:
            return layer(inputs)

    wrapper = TransformFeatures(autocast=False)
    wrapper.layer = layer  # So that it is exported.
    return wrapper


def _as_batch(row: _batches.Instance) -> dict[str, object]:
    def with_rows(value: object) -> object:
        if isinstance(value, tf.SparseTensor):
            return tf.sparse.expand_dims(value, 0)
        return tf.expand_dims(value, 0) if _tables.is_tensor(value) else [value]

    return {name: with_rows(value) for name, value in row.items()}


def _only_row(batch: AnyTensor) -> AnyTensor:
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


class _Outputs(dict[str, AnyTensor]):
    """A dict whose `pop` ignores a missing key, since serving code pops the label regardless."""

    def pop(self, key: str, default: AnyTensor | None = None) -> AnyTensor | None:
        return super().pop(key, default)


class TFTransformOutput:
    """Reads the function, vocabularies and schemas in a folder of ours or of Transform's.

    `transform_output_dir` is a path or a URL. Nothing is read until it is used.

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

    @property
    def transform_savedmodel_dir(self) -> str:
        """The folder of the function's SavedModel."""
        return files.read_parts(self._location, lambda find: find(FUNCTION))

    def transform_features_layer(self) -> TransformFeaturesLayer:
        """Returns the layer that applies the function, the same one on each call."""
        return self._layer

    def transform_raw_features(
        self, raw_features: Data, drop_unused_features: bool = True
    ) -> dict[str, AnyTensor]:
        """Applies the function. It drops outputs whose inputs are missing, whatever the flag."""
        return _Outputs(self._layer(raw_features))

    def load_transform_graph(self) -> None:
        """Loads the function now, and not on first use."""
        self.transform_features_layer()

    @functools.cached_property
    def _transform_fn(self) -> TransformFn:
        return TransformFn.open(self._location)

    @functools.cached_property
    def _layer(self) -> TransformFeaturesLayer:
        return TransformFeaturesLayer(self)

    def vocabulary_file_by_name(self, vocab_filename: str) -> str | None:
        """Returns the path of a vocabulary's file, or None if there is no such vocabulary."""
        return files.read_parts(self._location, lambda find: _vocabulary_path(find, vocab_filename))

    def vocabulary_by_name(self, vocab_filename: str) -> list[bytes]:
        """Returns the lines or records of a vocabulary's file, in the order of their ids."""

        def read(find: Callable[[str], str]) -> list[bytes]:
            if (path := _vocabulary_path(find, vocab_filename)) is None:
                raise ValueError(f"{self._location} has no vocabulary {vocab_filename!r}")
            if path.endswith(_assets.RECORDS_SUFFIX):
                with tf.init_scope():
                    return _assets.read_records(path).numpy().tolist()
            content = files.read(path)
            return content.removesuffix(b"\n").split(b"\n") if content else []

        return files.read_parts(self._location, read)

    def vocabulary_size_by_name(self, vocab_filename: str) -> int:
        """Returns the number of entries in a vocabulary's file."""
        return len(self.vocabulary_by_name(vocab_filename))

    @functools.cached_property
    def transformed_metadata(self) -> DatasetMetadata:
        """The schema of the function's outputs."""
        from tf_custom_ops.transform import _metadata

        return files.read_parts(
            self._location, lambda find: _metadata.read_metadata(find(METADATA))
        )

    @functools.cached_property
    def raw_metadata(self) -> DatasetMetadata:
        """The schema in the subfolder `metadata`, or else that of the function's inputs.

        Without a `feature_spec`, those are the columns in use, with defaults for missing values.
        """
        from tf_custom_ops.transform import _metadata

        if files.exists(folder := files.join(self._location, self.RAW_METADATA_DIR)):
            return _metadata.read_metadata(folder)
        return _metadata.of_features(self._transform_fn.manifest.raw, {})

    def transformed_feature_spec(self) -> dict[str, IoFeature]:
        """Returns the features with which `tf.io.parse_example` reads the outputs."""
        return self.transformed_metadata._as_feature_spec().feature_spec

    def transformed_domains(self) -> dict[str, Domain]:
        """Returns the domain of each output that has one, such as the range of its ids."""
        return self.transformed_metadata._as_feature_spec().domains

    def raw_feature_spec(self) -> dict[str, IoFeature]:
        """Returns the features with which `tf.io.parse_example` reads the inputs."""
        return self.raw_metadata._as_feature_spec().feature_spec

    def raw_domains(self) -> dict[str, Domain]:
        return self.raw_metadata._as_feature_spec().domains

    def num_buckets_for_transformed_feature(self, name: str) -> int:
        """Returns the number of ids that an output can take, if they count from 0."""
        from tf_custom_ops.transform.schema_utils import schema_pb2

        domain = self.transformed_domains().get(name)
        if not isinstance(domain, schema_pb2.IntDomain) or domain.min != 0:
            found = "no range" if domain is None else " ".join(str(domain).split())
            raise ValueError(f"the output {name!r} must hold ids from 0 up, but has {found}")
        return domain.max + 1

    @property
    def pre_transform_statistics_path(self) -> str:
        return files.join(self._location, self.PRE_TRANSFORM_FEATURE_STATS_PATH)

    @property
    def post_transform_statistics_path(self) -> str:
        return files.join(self._location, self.POST_TRANSFORM_FEATURE_STATS_PATH)


def _vocabulary_path(find: Callable[[str], str], key: str) -> str | None:
    """Returns the path of a vocabulary. Raises ValueError if the file is not as it was written."""
    function, safe = find(FUNCTION), _assets.sanitized_name(key)
    mapped = read_asset_map(find(METADATA)).get(key, safe)
    manifest = Manifest.read(function)
    for name in mapped, safe, safe + _assets.RECORDS_SUFFIX, _assets.per_key_name(key):
        if manifest:
            manifest.verify(function, [name])
        if files.exists(path := files.join(function, ASSETS, name)):
            return path
    return None
