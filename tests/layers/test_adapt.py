"""`adapt` of single layers: shared passes, failures, batch by batch, and resuming."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import rank_error
from support.layers import FEATURES, KINDS, TABLE, adapted, assert_same, model_of

import tf_custom_ops as tfco
from tf_custom_ops.layers import QuantileDiscretization, QuantileNormalization, RobustScaling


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


@pytest.mark.parametrize("kind", KINDS)
def test_later_data_adds_to_what_a_saved_layer_knew(kind, tmp_path):
    first = {name: part[:25] for name, part in TABLE.items()} | {"b": TABLE["b"][:25].astype(int)}
    later = {name: TABLE[name][25:] for name in reversed(TABLE)} | {"w": np.ones(35)}
    model = model_of(KINDS[kind](resumable=True))
    adapted(model.layers[-1], first, reset_state=False)
    model.save(tmp_path / "model.keras")
    layer = keras.saving.load_model(tmp_path / "model.keras").layers[-1]
    expected = adapted(model_of(KINDS[kind]()).layers[-1], TABLE)(TABLE)
    with pytest.raises(ValueError, match="needs the column"):
        adapted(layer, {"k": ["x"]}, reset_state=False)
    assert_same(adapted(layer, later, "w", reset_state=False)(TABLE), expected, rtol=1e-5)
    assert_same(adapted(layer, first)(TABLE), model.layers[-1](TABLE))


@pytest.mark.parametrize("by", [None, "k"])
def test_many_months_keep_epsilon_in_a_small_state(by):
    random, layer = np.random.default_rng(0), QuantileDiscretization(10, by=by, resumable=True)
    months = [np.float32(random.normal(month, 1, 30_000)) for month in range(12)]
    for values in months:
        adapted(
            layer, {"x": values, "k": np.ones(len(values), bool)}, columns="x", reset_state=False
        )
    cuts = layer.to_table()["upper"][:-1]
    assert rank_error(np.concatenate(months), np.arange(1, 10) / 10, cuts) <= 0.01
    layer.save_own_variables(entries := {})
    assert sum(entry.nbytes for entry in entries.values()) < 25_000


def test_a_layer_with_named_columns_resumes_from_a_matrix():
    layer = adapted(RobustScaling(resumable=True), {"a": [0], "b": [0]})
    adapted(adapted(layer, [[1, 10]]), [[3, 30]], reset_state=False)
    assert layer({"a": [2], "b": [30]}) == {"a": 0, "b": 1}
    with pytest.raises(ValueError, match=r"resumes with the columns \['a', 'b'\]"):
        adapted(layer, {"c": [1]}, columns="c", reset_state=False)


def test_weights_alone_cannot_be_resumed_and_an_export_has_no_state(tmp_path):
    source, layer = (adapted(QuantileNormalization(9, resumable=True), TABLE[n]) for n in "ab")
    layer.set_weights(source.get_weights())
    with pytest.raises(ValueError, match="cannot resume"):
        adapted(layer, [1], reset_state=False)
    keras.Sequential([keras.Input([]), source]).export(str(tmp_path), verbose=False)
    stored = tf.train.list_variables(str(tmp_path / "variables" / "variables"))
    assert {tuple(shape) for name, shape in stored if "OBJECT_GRAPH" not in name} == {(1, 9)}


def test_learning_in_a_graph_is_refused():
    with pytest.raises(RuntimeError, match="only eagerly"):
        tf.function(RobustScaling().update_state)(tf.ones([2]))


def test_a_layer_past_the_size_limit_is_refused_before_any_changes():
    small, reads = adapted(RobustScaling(), np.ones([2, 20])), []
    batches = (reads.append(n) or np.arange(40.0).reshape(2, 20) for n in range(9))
    with pytest.raises(ValueError, match="the limit is"):
        tfco.layers.adapt([small, QuantileNormalization(2**24)], batches)
    assert reads == [0] and not np.any(small(np.ones([1, 20])))


def test_update_state(make):
    layer = adapted(make(), {name: part[::-7] for name, part in TABLE.items()})
    before = layer(TABLE)
    layer.update_state(TABLE | {"a": TABLE["a"] + 99})
    layer.reset_state()
    for rows in (slice(25), slice(25, None)):
        layer.update_state({name: part[rows] for name, part in TABLE.items()})
    for bad in ({"b": TABLE["k"]}, {"k": TABLE["a"]})[: 1 + bool(layer.by)]:
        with pytest.raises(TypeError):
            layer.update_state(TABLE | bad | {"a": TABLE["a"] + 99})
    assert_same(layer(TABLE), before)
    layer.finalize_state()
    assert_same(layer(TABLE), adapted(make(), TABLE)(TABLE))


def test_update_state_counts_no_slice_of_a_large_batch_that_is_refused():
    layer, values = RobustScaling(), np.zeros(2**18 + 1)
    layer.update_state([1.0, 3.0])
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="weight"):
        layer.update_state(values, np.append(values[1:] + 1, -1))
    layer.finalize_state()
    assert layer.to_table()["median"] == 2
    layer.update_state(values)
    layer.finalize_state()
    assert layer.to_table()["median"] == 0
