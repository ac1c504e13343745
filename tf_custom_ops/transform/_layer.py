"""A learned `preprocessing_fn` as a Keras 3 layer."""

from __future__ import annotations

import base64
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from tf_custom_ops import _tables
from tf_custom_ops._analysis import backends
from tf_custom_ops._base import Data, Json, files, tf_private
from tf_custom_ops._tables import AnyTensor
from tf_custom_ops.transform import _instances, _reading
from tf_custom_ops.transform._program import Program

if TYPE_CHECKING:
    from tf_custom_ops.transform._output import TFTransformOutput


class _Anchor(tf.saved_model.experimental.TrackableResource, tf.Module):
    """Keras exports only a layer's variables and resources, and what those hold."""

    def __init__(self, program: Program) -> None:
        tf.saved_model.experimental.TrackableResource.__init__(self)
        tf.Module.__init__(self)
        self._program = program

    def _trackable_children(self, *args: object, **kwargs: object) -> dict[str, object]:
        children = super()._trackable_children(*args, **kwargs)
        return children | {"loaded": self._program.load().loaded}

    def _create_resource(self) -> tf.Tensor:
        return tf.raw_ops.HashTableV2(
            key_dtype=tf.int64, value_dtype=tf.int64, shared_name="anchor"
        )


@keras.saving.register_keras_serializable(package="tf_custom_ops")
class TransformFeaturesLayer(keras.layers.Layer):
    """Applies a `preprocessing_fn` with all that it has learned. `analyze` returns one.

    It takes a dict of tensors or any table, and returns a dict of those outputs that its columns
    are enough for. Its config holds the function's graph and vocabularies, and none of its Python.

    Args:
      tft_output: The folder that `write` or Transform has written.
      exported_as_v1: Not needed, since the folder tells.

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
        tft_output: TFTransformOutput | Program,
        exported_as_v1: bool | None = None,
        **kwargs: object,
    ) -> None:
        super().__init__(**{"trainable": False, "autocast": False} | kwargs)
        program = getattr(tft_output, "_program", tft_output)
        if not isinstance(program, Program):
            raise TypeError(f"tft_output must be a TFTransformOutput, got {tft_output!r:.80}")
        self._program = program
        with tf.init_scope():
            self._anchor = _Anchor(program)
        self.supports_jit = not backends.is_tensorflow()  # Then it says what to do instead.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.built = True

    def write(self, path: files.AnyPath) -> TFTransformOutput:
        """Writes the folder that Transform would, whole or not at all. Needs the extra `transform`.

        In a folder that exists, it replaces `transform_fn` and `transformed_metadata`.
        """
        from tf_custom_ops.transform._output import TFTransformOutput  # That one makes layers.

        self._program.write(files.locate(path))
        return TFTransformOutput(path)

    def get_config(self) -> dict[str, object]:
        return super().get_config() | {"folder": base64.b64encode(self._program.archive).decode()}

    @classmethod
    def from_config(cls, config: Json) -> TransformFeaturesLayer:
        options = dict(config)
        return cls(Program.from_archive(base64.b64decode(options.pop("folder"))), **options)

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Data, **kwargs: object) -> dict[str, AnyTensor]:
        """Keras would visit every cell of a list, and knows no frames. So tables are read first."""
        if not _tables.is_table(inputs):
            raise TypeError(f"inputs must be a dict or a frame, got {inputs!r:.80}")
        if not isinstance(inputs, Mapping):
            return super().__call__(self._read(inputs), **kwargs)
        if any(isinstance(part, keras.KerasTensor) for part in inputs.values()):
            return super().__call__(dict(inputs), **kwargs)
        if not _tables.is_one_row(_tables.read_columns(inputs, "inputs").values()):
            return super().__call__(self._read(inputs), **kwargs)
        outputs = super().__call__(self._read(_as_batch(inputs)), **kwargs)
        return {name: _only_row(output) for name, output in outputs.items()}

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Mapping[str, AnyTensor]) -> dict[str, AnyTensor]:
        if not backends.is_tensorflow() and tf_private.in_symbolic_scope():
            specs = self.compute_output_spec(inputs).items()
            return {name: keras.ops.zeros([n or 1 for n in x.shape], x.dtype) for name, x in specs}
        features, outputs = self._program.notes.inputs, self._outputs_of(inputs)
        tensors = {
            name: _reading.conform(
                backends.to_tensorflow(inputs[name], self.name),
                features[name],
                _tables.describe("inputs", name),
            )
            for name in self._program.load().inputs_for(outputs, inputs)
        }
        results = self._program.load()(tensors, outputs)
        if backends.is_tensorflow():
            return results
        return {
            n: x if x.dtype == tf.string else backends.from_tensorflow(x)
            for n, x in results.items()
        }

    def compute_output_spec(self, inputs: Mapping[str, object]) -> dict[str, keras.KerasTensor]:
        outputs = {name: self._program.notes.outputs[name] for name in self._outputs_of(inputs)}
        return {
            name: keras.KerasTensor(
                [None, *each.shape],
                each.dtype_name,
                sparse=each.kind == "sparse",
                ragged=each.kind == "ragged",
            )
            for name, each in outputs.items()
        }

    def _outputs_of(self, inputs: Collection[str]) -> list[str]:
        function = self._program.load()
        if not (outputs := function.outputs_of(inputs)):
            name, needs = next(iter(function.needs.items()))
            raise ValueError(
                f"no output can be computed from the columns {list(inputs)}: {name!r}, for one, "
                f"needs {needs}"
            )
        return [name for name in self._program.notes.outputs if name in outputs]

    def _read(self, inputs: Data) -> dict[str, AnyTensor]:
        """Returns the features in use. A tensor of any backend stays as it is."""
        columns, features = _tables.read_columns(inputs, "inputs"), self._program.notes.inputs
        given = [
            name
            for name, feature in features.items()
            if all(each in columns for each in _reading.sources(name, feature, columns))
        ]
        outputs = self._outputs_of(given or list(map(str, columns)))
        tensors = inputs if isinstance(inputs, Mapping) else {}
        return {
            name: tensors[name]
            if backends.is_any_tensor(tensors.get(name))
            else _reading.read(name, features[name], columns)
            for name in self._program.load().inputs_for(outputs, given)
        }


def _as_batch(row: _instances.Instance) -> dict[str, object]:
    def with_rows(value: object) -> object:
        if isinstance(value, tf.SparseTensor):
            return tf.sparse.expand_dims(value, 0)
        return tf.expand_dims(value, 0) if _tables.is_tensor(value) else [value]

    return {name: with_rows(value) for name, value in row.items()}


def _only_row(batch: AnyTensor) -> AnyTensor:
    if isinstance(batch, tf.SparseTensor):
        return tf.SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]
