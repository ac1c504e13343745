"""What files, clones and lists of weights keep of a layer's state, and what they refuse."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support.layers import FEATURES, KINDS, TABLE, UNKEYED, adapted, assert_same, model_of

from tf_custom_ops.layers import QuantileDiscretization, RobustScaling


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


@pytest.mark.parametrize("kind", UNKEYED)
def test_clones_keep_what_was_learned(kind):
    layer = adapted(KINDS[kind](), TABLE["a"])
    model = keras.Sequential([keras.Input([]), layer])
    for copy in (keras.models.clone_model(model), type(layer).from_config(layer.get_config())):
        assert_same(copy(TABLE["a"]), layer(TABLE["a"]))
    assert_same(adapted(copy, TABLE["b"])(TABLE["b"]), adapted(layer, TABLE["b"])(TABLE["b"]))


@pytest.mark.parametrize("other", [{"by": ["b", "a"]}, {"by": ["a", "b"], "missing_is_key": True}])
def test_stored_keys_that_would_mean_something_else_are_refused(other):
    layer = adapted(RobustScaling(by=["a", "b"]), {"a": [1], "b": [2], "x": [3]})
    layer.save_own_variables(entries := {})
    with pytest.raises(ValueError, match="does not fit"):
        RobustScaling(**other).load_own_variables(entries)


def test_a_state_tree_goes_by_name():
    inputs = {name: keras.Input([], name=name) for name in "ab"}
    source = adapted(RobustScaling(name="scale"), {"b": [0, 1, 2], "a": [0, 100, 200]})
    models = [keras.Model(inputs, each(inputs)) for each in (source, RobustScaling(name="scale"))]
    models[0].compile()
    models[1].set_state_tree(
        {"non_trainable_variables": models[0].get_state_tree()["non_trainable_variables"]}
    )
    assert models[1]({"a": np.float32([200]), "b": np.float32([1])}) == {"a": 1, "b": 0}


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
    with pytest.raises(ValueError, match=r"has not been adapted.*\.keras"):
        KINDS[kind]().set_weights(source.get_weights())
    path = tf.train.Checkpoint(source).write(str(tmp_path / "checkpoint"))
    tf.train.Checkpoint(target).read(path).assert_consumed()
    target.set_weights(source.get_weights())
    assert_same(target(FEATURES), source(FEATURES))
