"""Layers in traced functions, in tf.data, and beside a thread that adapts them."""

import json
import threading
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support.groups import unoptimized
from support.layers import FEATURES, KINDS, TABLE, adapted, assert_same, model_of

from tf_custom_ops.layers import RobustScaling


def test_a_traced_function_sees_a_later_adapt(make):
    layer = adapted(make(), TABLE)
    traced = tf.function(layer)
    traced(TABLE)
    other = {name: TABLE[name][:9] for name in reversed(TABLE)}
    assert_same(traced(TABLE), layer(TABLE))
    adapted(layer, other)
    assert_same(traced(TABLE), adapted(make(), other)(TABLE))


def test_in_a_dataset_and_under_mixed_precision(make):
    expected = adapted(make(), TABLE)(TABLE)
    batches = tf.data.Dataset.from_tensor_slices(TABLE).batch(len(TABLE["a"]))
    [found] = batches.map(adapted(make(dtype="mixed_float16"), batches))
    assert_same(found, expected, rtol=2e-3)


def test_no_call_changes_what_a_layer_holds(make):
    layer = adapted(make(), pd.DataFrame(TABLE)[["y", "k", "b", "a"]])
    weights, config = layer.get_weights(), json.dumps(layer.get_config())
    inputs = {name: keras.Input([], dtype="string" if name == "k" else "float32") for name in TABLE}
    for call, table in ((layer, TABLE), (tf.function(layer), TABLE), (layer, inputs)):
        call(table)
        np.testing.assert_equal(layer.get_weights(), weights)
        assert json.dumps(layer.get_config()) == config
    layer.set_weights(weights)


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


def in_a_dataset(layer):
    results = iter(unoptimized(tf.data.Dataset.from_tensors(TABLE).repeat().map(layer)))
    return lambda _: next(results)


@pytest.mark.parametrize(
    ("kind", "wrap"),
    [("ranks", None), ("ranks_by_key", None), ("statistics", tf.function), ("ranks", in_a_dataset)],
)
def test_a_call_beside_adapt_gives_the_old_state_or_the_new(kind, wrap):
    other = {name: TABLE[name][7:40] for name in reversed(TABLE)} | {
        "k": np.array(["x", "w", "v"] * 11)
    }
    tables, layer = [pd.DataFrame(TABLE), pd.DataFrame(other)], KINDS[kind]()
    call, probe = (wrap(adapted(layer, tables[0])), TABLE) if wrap else (layer, tables[0])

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
