"""What Keras expects of a layer: gradients, masks, building, FeatureSpace and JAX."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, run_python, with_python_path
from support.layers import KINDS, TABLE, adapted, assert_same

import tf_custom_ops as tfco
from tf_custom_ops.layers import (
    QuantileDiscretization,
    QuantileNormalization,
    RobustScaling,
    StandardScaling,
)

FIVE = [1, 2, 3, 4, 5]


def test_in_a_feature_space(tmp_path):
    layers = {
        "a": QuantileDiscretization(3, output_mode="one_hot"),
        "b": tfco.layers.QuantileNormalization(fill_missing=True),
        "y": RobustScaling(),
        "k": tfco.layers.GroupStatistics("k", {"rows": tfco.data.Count()}),
    }
    space = keras.utils.FeatureSpace(
        {
            name: keras.utils.FeatureSpace.feature(
                "string" if name == "k" else "float32", layer, "float"
            )
            for name, layer in layers.items()
        }
    )
    space.adapt(tf.data.Dataset.from_tensor_slices(TABLE).batch(16))
    expected = np.hstack([layers[name](TABLE[name][:, None]) for name in sorted(layers)])
    assert expected.shape[1] == 7
    space.save(tmp_path / "space.keras")
    for copy in (space, keras.saving.load_model(tmp_path / "space.keras")):
        assert_same(copy(TABLE), expected)


def gradient(call, values):
    values = tf.constant(values, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(values)
        mapped = call(values)
    return tape.gradient(mapped, values).numpy()


def test_gradients_of_ranks():
    assert_same(gradient(adapted(QuantileNormalization(), FIVE), [0, 2.5, 9]), [0, 0.25, 0])


@pytest.mark.parametrize("kind", ["ranks", "scaled", "standard"])
@pytest.mark.parametrize("by", [None, "k"])
def test_gradients_are_finite_for_any_input(kind, by):
    table = {"x": [[1, np.nan, 7]] * 3 + [[5, np.nan, 7], [9, np.nan, 7]], "k": [1] * 5}
    layer = adapted(KINDS[kind](columns="x", by=by), table)
    probe = np.repeat([[-np.inf], [0], [1], [3], [7], [9], [np.inf], [np.nan]], 3, axis=1)
    for call in (layer, layer.inverse):
        found = gradient(lambda x, call=call: call({"x": x, "k": [1] * 8})["x"], probe)
        assert np.isfinite(found).all()
    assert gradient(lambda x: layer({"x": x, "k": [1]})["x"], [[3, 3, 3]])[0, 0] > 0


def test_masks_pass_through():
    pooling, scaling = keras.layers.GlobalAveragePooling1D(), adapted(RobustScaling(), FIVE)
    model = keras.Sequential([keras.Input([4, 1]), keras.layers.Masking(), scaling, pooling])
    steps = np.float32([[[4], [5], [0], [0]]])
    assert model(steps) == model.predict(steps, verbose=0) == 0.75


def test_each_column_of_a_dict_keeps_its_own_mask():
    inputs = {name: keras.Input([2, 1], name=name) for name in ("a", "label", "z")}
    layer = adapted(RobustScaling(columns=["z", "a"]), {"a": FIVE, "z": FIVE})
    scaled = layer({name: keras.layers.Masking()(part) for name, part in inputs.items()})
    model = keras.Model(inputs, {n: keras.layers.GlobalAveragePooling1D()(scaled[n]) for n in "az"})
    steps = {"a": [5, 0], "label": [0, 0], "z": [0, 1]}
    assert model({n: np.float32(x).reshape(1, 2, 1) for n, x in steps.items()}) == {"a": 1, "z": -1}


@keras.saving.register_keras_serializable("tests")
class BinsInBuild(keras.Layer):
    def build(self, input_shape):
        self.bins = QuantileDiscretization(bin_boundaries=[1, 2])

    def call(self, inputs):
        return self.bins(inputs)


def test_given_boundaries_inside_another_layers_build(tmp_path):
    keras.Sequential([keras.Input([]), BinsInBuild()]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded(np.float32([0, 1, 5])).numpy().tolist() == [0, 1, 2]


def test_under_jax(tmp_path):
    pytest.importorskip("jax")
    adapted(KINDS["ranks"](), TABLE).save_own_variables(entries := {})
    np.savez(tmp_path / "from_tensorflow.npz", **entries)
    run_python(
        """
        import sys
        del sys.modules["scipy"]  # JAX needs it.
        import jax, keras, numpy as np, pandas as pd, pytest, tensorflow as tf
        from support.layers import KINDS, TABLE, adapted, assert_same
        from tf_custom_ops.layers import QuantileDiscretization, RobustScaling

        path = f"{sys.argv[1]}/layer.keras"
        batches = tf.data.Dataset.from_tensor_slices(TABLE).batch(60)
        for make in KINDS.values():
            layer = adapted(make(), batches)
            expected = dict(layer(TABLE))
            assert all(isinstance(part, jax.Array) for part in expected.values())
            keras.saving.save_model(layer, path)
            [mapped] = batches.map(keras.saving.load_model(path))
            assert_same(mapped, expected)
        other = KINDS["ranks"]()
        other.load_own_variables(np.load(f"{sys.argv[1]}/from_tensorflow.npz"))
        frame = pd.DataFrame(TABLE)
        assert_same(other(frame), adapted(KINDS["ranks"](), TABLE)(frame))

        times = 2**60 + np.arange(4)
        assert adapted(QuantileDiscretization(2), times)(times).tolist() == [0, 0, 1, 1]

        from support import FIXTURES
        stored = keras.saving.load_model(FIXTURES / "forest_layer_v1" / "model.keras").layers[-1]
        table = dict(np.load(FIXTURES / "forest_layer_v1" / "rows.npz"))
        [mapped] = tf.data.Dataset.from_tensors(table).map(stored)
        for found in mapped, stored(table):
            assert_same(found[:, 0], table["expected"])

        rows = np.float32([[1], [2], [3]])
        model = keras.Sequential([keras.Input([1]), adapted(RobustScaling(), rows)])
        model.save(path)
        assert keras.saving.load_model(path)(jax.numpy.array(rows)).tolist() == [[-1], [0], [1]]
        with pytest.raises(RuntimeError, match="Dataset.map"):
            model.predict(rows, verbose=0)
        """,
        tmp_path,
        env=with_python_path(ROOT / "tests") | {"KERAS_BACKEND": "jax"},
    )


def test_an_eager_call_of_a_tensor_keeps_what_keras_adds_to_it():
    class Negated(StandardScaling):
        def call(self, inputs, training=False):
            return -super().call(inputs) if training else super().call(inputs)

    class Outer(keras.layers.Layer):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def call(self, inputs):
            return self.inner(inputs)

    x = tf.constant([5.0])
    assert Outer(adapted(Negated(), [1, 5]))(x, training=True).numpy().tolist() == [-1]
    layer = adapted(StandardScaling(activity_regularizer=keras.regularizers.L1(2.0)), [1, 5])
    assert layer(x).numpy().tolist() == [1] and layer.losses == [2]
    layer = adapted(StandardScaling(), [1, 5])
    layer.input_spec = keras.InputSpec(ndim=2)
    with pytest.raises(ValueError, match="expected ndim=2"):
        layer(x)
