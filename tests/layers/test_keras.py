"""Gradients, masks, tracing, wide tables and other backends."""

import json
import os
import threading
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import ROOT, run_python
from support.layers import KINDS, TABLE, UNKEYED, adapted, assert_same, model_of, unfolded

import tf_custom_ops as tfco
from tf_custom_ops.data import Correlation, CountDistinct, Mean
from tf_custom_ops.layers import (
    GroupStatistics,
    QuantileDiscretization,
    QuantileNormalization,
    RobustScaling,
    StandardScaling,
)

FEATURES = {name: TABLE[name] for name in "abk"}
FIVE = [1, 2, 3, 4, 5]


@pytest.fixture(params=KINDS)
def make(request):
    return KINDS[request.param]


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


def test_a_state_tree_goes_by_name():
    inputs = {name: keras.Input([], name=name) for name in "ab"}
    source = adapted(RobustScaling(name="scale"), {"b": [0, 1, 2], "a": [0, 100, 200]})
    models = [keras.Model(inputs, each(inputs)) for each in (source, RobustScaling(name="scale"))]
    models[0].compile()
    models[1].set_state_tree(
        {"non_trainable_variables": models[0].get_state_tree()["non_trainable_variables"]}
    )
    assert models[1]({"a": np.float32([200]), "b": np.float32([1])}) == {"a": 1, "b": 0}


def test_no_call_changes_what_a_layer_holds(make):
    layer = adapted(make(), pd.DataFrame(TABLE)[["y", "k", "b", "a"]])
    weights, config = layer.get_weights(), json.dumps(layer.get_config())
    inputs = {name: keras.Input([], dtype="string" if name == "k" else "float32") for name in TABLE}
    for call, table in ((layer, TABLE), (tf.function(layer), TABLE), (layer, inputs)):
        call(table)
        np.testing.assert_equal(layer.get_weights(), weights)
        assert json.dumps(layer.get_config()) == config
    layer.set_weights(weights)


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


def test_nothing_learned_is_traced_but_not_run_or_exported(make, tmp_path):
    model = model_of(make())
    layer = model.layers[-1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = tf.function(layer).get_concrete_function(FEATURES)
        with pytest.raises(RuntimeError, match="adapt"):
            model.export(str(tmp_path / "export"), verbose=False)
    with pytest.raises(tf.errors.InvalidArgumentError, match="adapt"):
        traced(FEATURES)
    adapted(layer, TABLE)
    assert_same(traced(FEATURES), layer(FEATURES))


def test_xla_refuses_at_once_since_it_cannot_later():
    with pytest.raises(RuntimeError, match="adapt"):
        tf.function(RobustScaling(), jit_compile=True)(tf.ones([2]))


@pytest.mark.parametrize("kind", [RobustScaling, StandardScaling])
@pytest.mark.parametrize("size", [0.3, 1e9])
def test_rounding_noise_is_no_spread(kind, size):
    layer = adapted(kind(dtype="float64"), size * np.array([1, 1 + 2e-16] * 3))
    assert layer([size + 0.5]).numpy() == pytest.approx(0.5, abs=1e-6)


@pytest.mark.parametrize(("last", "expected"), [(0.4, 0.1), (0.3, 0)])
def test_the_noise_of_a_sum(last, expected):
    values = [0.3] * 3 + [0.1 + 0.2] * 3 + [last]
    assert_same(adapted(RobustScaling(), values)(values)[-1], np.float32(expected))
    tiny = np.array(FIVE) * 1e-30
    assert_same(adapted(RobustScaling(), tiny)(tiny), [-1, -0.5, 0, 0.5, 1])


@pytest.mark.parametrize("kind", [RobustScaling, StandardScaling, QuantileNormalization])
def test_an_infinite_spread_is_refused(kind):
    with pytest.raises(ValueError, match=r"data\['x'\] has values that are infinite"):
        adapted(kind(), {"fine": FIVE[:4], "x": [1, 2, 3, np.inf]})
    with pytest.raises(ValueError, match=r"data\['x'\] has values that are infinite"):
        adapted(kind(by="k"), {"k": [1] * 20 + [2, 2], "x": [*range(21), -np.inf]})


def test_huge_values_are_scaled_or_refused():
    values = np.array(FIVE) * 1e160
    assert_same(adapted(RobustScaling(), values)(values), [-1, -0.5, 0, 0.5, 1])
    assert_same(adapted(QuantileNormalization(), values)(values), [0, 0.25, 0.5, 0.75, 1])
    with pytest.raises(ValueError, match=r"data\['x'\].*so large"):
        adapted(StandardScaling(), {"x": values})


def test_bins_of_infinite_values_count_as_learned():
    assert adapted(QuantileDiscretization(2), [1, np.inf])([1, np.inf]).numpy().tolist() == [0, 1]
    assert QuantileDiscretization(bin_boundaries=[np.inf])([1]) == 0


@pytest.mark.parametrize(
    ("kind", "wrap"), [("ranks", None), ("ranks_by_key", None), ("statistics", tf.function)]
)
def test_a_call_beside_adapt_gives_the_old_state_or_the_new(kind, wrap):
    other = {name: TABLE[name][7:40] for name in reversed(TABLE)} | {
        "k": np.array(["x", "w", "v"] * 11)
    }
    tables, layer = [pd.DataFrame(TABLE), pd.DataFrame(other)], KINDS[kind]()
    call, probe = (wrap(layer), TABLE) if wrap else (layer, tables[0])

    def results():
        return np.concatenate([np.ravel(part) for part in tf.nest.flatten(call(probe))]).tobytes()

    allowed = {adapted(layer, table) and results() for table in tables}
    thread = threading.Thread(target=lambda: [adapted(layer, table) for table in tables * 15])
    thread.start()
    found = {results()}
    while thread.is_alive():
        found.add(results())
    assert len(allowed) == 2 and found <= allowed


def test_an_iterator_over_a_mapped_layer_is_checkpointed(make, tmp_path):
    layer = adapted(make(), TABLE)
    dataset = tf.data.Dataset.from_tensor_slices(TABLE).batch(30).map(layer)
    next(iterator := iter(dataset))
    path = tf.train.Checkpoint(iterator).write(str(tmp_path / "iterator"))
    tf.train.Checkpoint(restored := iter(dataset)).read(path)
    rest = {name: part[30:] for name, part in TABLE.items()}
    assert_same(next(restored), layer(rest))
    assert_same(list(dataset)[1], layer(rest))
    adapted(layer, rest)
    assert_same(list(dataset)[1], layer(rest))


@pytest.mark.parametrize("kind", ["scaled_by_key", "statistics"])
def test_weights_that_go_with_other_keyed_state_are_refused(kind, tmp_path):
    other = {name: part[:30] for name, part in TABLE.items()}
    source, same, target = (model_of(KINDS[kind]()) for _ in range(3))
    for model, table in ((source, TABLE), (same, TABLE), (target, other)):
        adapted(model.layers[-1], table)
    source.save(tmp_path / "model.h5")
    same.set_weights(source.get_weights())
    same.load_weights(tmp_path / "model.h5")
    with pytest.raises(ValueError, match=r"other data.*\.keras"):
        target.set_weights(source.get_weights())
    with pytest.raises(ValueError, match=r"other data.*\.keras"):
        target.load_weights(tmp_path / "model.h5")
    with pytest.raises(ValueError, match=r"\.keras"):
        KINDS[kind]().set_weights(source.get_weights())
    path = tf.train.Checkpoint(source).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(target).read(path).assert_consumed()
    target.set_weights(source.get_weights())
    assert_same(target(FEATURES), source(FEATURES))


def test_learning_in_a_graph_is_refused():
    with pytest.raises(RuntimeError, match="only eagerly"):
        tf.function(RobustScaling().update_state)(tf.ones([2]))


def test_statistics_of_matrices_and_of_lists_of_one_length():
    table = {"k": [1, 1, 2], "m": np.arange(12.0).reshape(3, 2, 2), "ids": [[1, 2], [2, 1], [3, 4]]}
    statistics = {"m": Mean("m"), "ids": CountDistinct("ids")}
    expected = tfco.aggregate(table, "k", **statistics)
    layer = adapted(unfolded("k", statistics), table)
    for copy in (layer, GroupStatistics.from_config(layer.get_config())):
        assert_same(copy({"k": [1, 2]}), {"m": expected["m"], "ids": np.array([2, 2])})


def test_a_key_without_pairs_gets_the_correlation_of_all_rows():
    table = {"k": [1, 1, 2], "x": [1, 2, 3], "y": [4, 2, None]}
    layer = adapted(unfolded("k", {"r": Correlation("x", "y")}), table)
    assert_same(layer({"k": [1, 2]})["r"], [-1, -1])


def test_a_layer_past_the_size_limit_is_refused_before_any_changes():
    small, reads = adapted(RobustScaling(), np.ones([2, 20])), []
    batches = (reads.append(n) or np.arange(40.0).reshape(2, 20) for n in range(9))
    with pytest.raises(ValueError, match="the limit is"):
        tfco.layers.adapt([small, QuantileNormalization(2**24)], batches)
    assert reads == [0] and not np.any(small(np.ones([1, 20])))


@pytest.mark.parametrize("kind", [*UNKEYED, "bins_by_key"])
@pytest.mark.parametrize("shape", [[None], [None, 1], [None, 3]])
def test_the_graph_does_not_grow_with_the_columns(kind, shape):
    random, sizes = np.random.default_rng(0), []
    for count in (2, 12):
        table = {f"c{i}": np.float32(random.normal(i, 1, [9, *shape[1:]])) for i in range(count)}
        layer = adapted(KINDS[kind](), table := table | {"k": ["a", "b", "c"] * 3})
        specs = {name: tf.TensorSpec(shape) for name in table} | {
            "k": tf.TensorSpec([None], tf.string)
        }
        traced = tf.function(layer).get_concrete_function(specs)
        ops = traced.graph.get_operations()
        sizes.append(sum(op.type not in ("Placeholder", "Identity") for op in ops))
        alone = {n: adapted(KINDS[kind](columns=n), table)(table)[n] for n in table if n != "k"}
        for call in (layer, traced):
            assert_same(call({name: tf.constant(part) for name, part in table.items()}), alone)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("mode", ["one_hot", "multi_hot", "count"])
@pytest.mark.parametrize("shape", [[6], [6, 1], [3, 2], [3, 2, 1]])
def test_stacked_columns_are_encoded_as_each_alone(mode, shape):
    table = {"a": np.arange(6.0).reshape(shape), "b": -np.arange(6.0).reshape(shape)}
    layer = adapted(QuantileDiscretization(3, output_mode=mode), table)
    for name in table:
        alone = adapted(QuantileDiscretization(3, output_mode=mode, columns=name), table)
        assert_same(layer(table)[name], alone(table)[name])


def test_rank_3_is_counted_over_its_last_axis():
    layer = QuantileDiscretization(bin_boundaries=[1], output_mode="count")
    assert layer([[[0, 0], [0, 5]]]).numpy().tolist() == [[[2, 0, 0], [1, 1, 0]]]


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


def test_other_columns_get_other_variables():
    layer = adapted(RobustScaling(), {"a": FIVE})
    traced = tf.function(layer)
    assert traced({"a": tf.constant([5.0])}) == {"a": 1}
    assert adapted(layer, {"b": [10, 20, 30]})({"b": [30]}) == {"b": 1}
    assert traced({"a": tf.constant([5.0])}) == {"a": 1}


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

        rows = np.float32([[1], [2], [3]])
        model = keras.Sequential([keras.Input([1]), adapted(RobustScaling(), rows)])
        model.save(path)
        assert keras.saving.load_model(path)(jax.numpy.array(rows)).tolist() == [[-1], [0], [1]]
        with pytest.raises(RuntimeError, match="Dataset.map"):
            model.predict(rows, verbose=0)
        """,
        tmp_path,
        env=os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"},
    )
