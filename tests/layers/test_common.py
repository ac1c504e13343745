"""What holds for every layer: tables, saving, cloning and the places where layers are used."""

import pickle

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from support.layers import KINDS, TABLE, UNKEYED, adapted, assert_same, model_of

import tf_custom_ops as tfco
from tf_custom_ops.layers import QuantileDiscretization, RobustScaling

FEATURES = {name: TABLE[name] for name in ("a", "b", "k")}


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


@pytest.mark.parametrize("kind", UNKEYED)
def test_columns_go_by_name(kind):
    frame = pd.DataFrame(TABLE)[["b", "k", "a"]]
    layer = adapted(KINDS[kind](), frame)
    by_name = layer(FEATURES)
    matrix = np.stack([by_name["b"], by_name["a"]], axis=1)
    for form in (frame[["a", "b"]], pl.DataFrame(TABLE), frame[["b", "a"]].to_numpy()):
        assert_same(layer(form), matrix)
    assert_same(adapted(KINDS[kind](columns=["a"]), frame)(frame), {"a": by_name["a"]})
    assert_same(adapted(KINDS[kind](), frame, columns="a")(frame), matrix[:, 1:])
    with pytest.raises(ValueError, match=r"needs the column 'b', but the columns are \['a'\]"):
        layer(frame[["a"]])


@pytest.mark.parametrize("kind", UNKEYED)
def test_a_frame_of_mixed_dtypes_and_one_of_its_rows(kind):
    frame = pd.DataFrame(TABLE)[["b", "a"]]
    layer = adapted(KINDS[kind](), frame)
    assert_same(layer(frame.astype({"b": "int64"})), layer(frame), rtol=1e-5)
    assert_same(layer(frame[["a", "b"]].iloc[5]), layer(frame)[5])


def test_a_gap_for_a_list_is_read_as_it_was_in_adapt():
    rows = {"x": [[1, 9], None]}
    ragged = adapted(QuantileDiscretization(2), {"x": [[1], [1, 9]]})
    assert ragged(rows)["x"].to_list() == [[0, 1], []]
    assert adapted(QuantileDiscretization(2), rows)(rows)["x"].numpy().tolist() == [[0, 0], [2, 2]]


@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count"])
def test_ragged_and_sparse_columns(mode):
    ragged = tf.ragged.constant([[1.0, 2, 9], [], [8]])
    layer = adapted(QuantileDiscretization(2, output_mode=mode), ragged)
    expected = {
        "int": [[0, 0, 1], [0, 0, 0], [1, 0, 0]],
        "one_hot": [
            [[1, 0, 0], [1, 0, 0], [0, 1, 0]],
            [[0] * 3] * 3,
            [[0, 1, 0], [0] * 3, [0] * 3],
        ],
        "multi_hot": [[1, 1, 0], [0, 0, 0], [0, 1, 0]],
        "count": [[2, 1, 0], [0, 0, 0], [0, 1, 0]],
    }[mode]
    from_ragged, from_sparse = layer(ragged), layer(ragged.to_sparse())
    if mode in ("int", "one_hot"):
        from_ragged, from_sparse = from_ragged.to_tensor(), tf.sparse.to_dense(from_sparse)
    assert from_ragged.numpy().tolist() == from_sparse.numpy().tolist() == expected


def test_one_pass_serves_many_layers_and_a_failure_changes_none():
    layers = {kind: make() for kind, make in KINDS.items()}
    tfco.layers.adapt(layers, iter([TABLE]))
    expected = {kind: adapted(make(), TABLE)(TABLE) for kind, make in KINDS.items()}
    with pytest.raises(ValueError, match="no values"):
        other = TABLE | {"a": 2 * TABLE["a"], "y": TABLE["y"] * np.nan}
        tfco.layers.adapt(layers, other)
    assert_same({kind: layer(TABLE) for kind, layer in layers.items()}, expected)
    with pytest.raises(TypeError, match="layers must be"):
        tfco.layers.adapt([keras.layers.Normalization()], TABLE)


def test_a_layer_that_has_learned_nothing(make):
    model = model_of(make())
    for call in (model, lambda x: model.predict(x, verbose=0)):
        with pytest.raises((RuntimeError, tf.errors.InvalidArgumentError), match="adapt"):
            call(FEATURES)
    # The model gets no label, so the layer learns about none.
    assert_same(adapted(model.layers[-1], TABLE)(TABLE), model.predict(FEATURES, verbose=0))
    assert "y" not in model(FEATURES)


def test_a_traced_function_sees_a_later_adapt(make):
    layer = adapted(make(), TABLE)
    traced = tf.function(layer)
    traced(TABLE)
    other = {name: TABLE[name][:9] for name in reversed(TABLE)}
    assert_same(traced(TABLE), layer(TABLE))
    adapted(layer, other)
    assert_same(traced(TABLE), adapted(make(), other)(TABLE))


def test_files_keep_what_was_learned(make, tmp_path):
    model = model_of(make())
    adapted(model.layers[-1], TABLE)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    checkpoint = tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    from_weights, from_checkpoint = model_of(make()), model_of(make())
    from_weights.load_weights(tmp_path / "model.weights.h5")
    tf.train.Checkpoint(from_checkpoint).read(checkpoint)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for copy in (
        loaded,
        from_weights,
        from_checkpoint,
        pickle.loads(pickle.dumps(model.layers[-1])),
    ):
        assert_same(copy(FEATURES), model(FEATURES))


@pytest.mark.parametrize("kind", [*UNKEYED, "bins_by_key"])
def test_restored_columns_go_by_name_whatever_order_adapt_saw(kind, tmp_path):
    model = model_of(adapted(KINDS[kind](), pd.DataFrame(TABLE)[["b", "k", "a"]]))
    copies = [model_of(KINDS[kind]())]
    tf.train.Checkpoint(copies[0]).read(tf.train.Checkpoint(model).write(str(tmp_path / "saved")))
    if kind in UNKEYED:
        copies += [model_of(KINDS[kind]()), keras.models.clone_model(model)]
        for copy in copies[1:]:
            copy.set_weights(model.get_weights())
    for copy in copies:
        for call in (pickle.loads(pickle.dumps(copy.layers[-1])), tf.function(copy), copy):
            assert_same(call(FEATURES), model(FEATURES))


def test_the_weights_of_a_layer_of_frames_fit_a_layer_of_matrices():
    frame = pd.DataFrame(TABLE)[["b", "a"]]
    layer = adapted(QuantileDiscretization(3), frame)
    models = [keras.Sequential([keras.Input([2]), QuantileDiscretization(3)]) for _ in range(2)]
    models[0].layers[0].set_weights(layer.get_weights())
    assert_same(models[0](frame.to_numpy()), layer(frame))
    adapted(models[0].layers[0], frame)
    models[1].set_weights(models[0].get_weights())
    assert_same(models[1](frame.to_numpy()), layer(frame))


def test_a_layer_that_joined_a_model_keeps_to_its_columns():
    layer = adapted(KINDS["bins_by_key"](), FEATURES)
    traced = tf.function(model_of(layer))
    expected = traced(FEATURES)
    adapted(layer, {"aa": TABLE["y"]} | FEATURES)
    with pytest.raises(ValueError, match=r"in use with the columns \['a', 'b'\]"):
        adapted(layer, TABLE, columns=["b", "y"])
    assert_same(traced(FEATURES), expected)


@pytest.mark.parametrize("kind", UNKEYED)
def test_clones_keep_what_was_learned(kind):
    layer = adapted(KINDS[kind](), TABLE["a"])
    model = keras.Sequential([keras.Input([]), layer])
    for copy in (keras.models.clone_model(model), type(layer).from_config(layer.get_config())):
        assert_same(copy(TABLE["a"]), layer(TABLE["a"]))
    assert_same(adapted(copy, TABLE["b"])(TABLE["b"]), adapted(layer, TABLE["b"])(TABLE["b"]))


def test_in_a_dataset_and_under_mixed_precision(make):
    expected = adapted(make(), TABLE)(TABLE)
    batches = tf.data.Dataset.from_tensor_slices(TABLE).batch(len(TABLE["a"]))
    [found] = batches.map(adapted(make(dtype="mixed_float16"), batches))
    assert_same(found, expected, rtol=2e-3)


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
