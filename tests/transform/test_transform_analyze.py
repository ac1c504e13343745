"""Which analyzers share a pass, and what is refused."""

import collections
import functools
import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_custom_ops.transform as tft

TABLE = {"x": [1.0, 2.0, 6.0], "word": ["a", "b", "a"], "label": [0, 1, 0]}


class Counted:
    """Batches that tell how often they were read."""

    passes = 0

    def __iter__(self):
        self.passes += 1
        yield TABLE


def table_of(path):
    lines = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(lines, -1)


def through_own_lookup(inputs):
    def lookup_fn(words, path):
        table = tft.make_and_track_object(lambda: table_of(path), "table")
        return table.lookup(words), table.size()

    return tft.apply_vocabulary(inputs["word"], tft.vocabulary(inputs["word"]), lookup_fn=lookup_fn)


def through_a_variable(inputs):
    variable = tft.make_and_track_object(lambda: tf.Variable(0.0))
    variable.assign(tft.max(inputs["x"]))
    return inputs["x"] + variable


def through_counts(inputs):
    table = tf.lookup.KeyValueTensorInitializer(*tft.count_per_key(inputs["word"]))
    return tf.lookup.StaticHashTable(table, 0).lookup(inputs["word"])


def through_a_branch(inputs):
    top = tft.max(inputs["x"])
    return tf.cond(tf.size(inputs["x"]) > 0, lambda: inputs["x"] + top, lambda: inputs["x"])


def through_a_loop(inputs):
    top = tft.max(inputs["x"])
    return tf.while_loop(lambda i, _: i < top, lambda i, x: (i + 1, x + 1), (0.0, inputs["x"]))[1]


@tf.function
def apply_file(words, path):
    return tft.apply_vocabulary(words, path)


DEPENDENT = {
    "arithmetic": (lambda t: t["x"] + tft.max(t["x"]), 27),
    "branch": (through_a_branch, 27),
    "loop": (through_a_loop, 27),
    "variable": (through_a_variable, 27),
    "nested function": (lambda t: tf.function(tf.add)(t["x"], tft.max(t["x"])), 27),
    "nested lookup": (lambda t: apply_file(t["word"], tft.vocabulary(t["word"])), 1),
    "own table": (lambda t: table_of(tft.vocabulary(t["word"])).lookup(t["word"]), 1),
    "own lookup": (through_own_lookup, 1),
    "table of counts": (through_counts, 5),
}


@pytest.mark.parametrize("way", DEPENDENT)
def test_dependence_takes_a_second_pass(way):
    dependent, total = DEPENDENT[way]

    def preprocessing_fn(inputs):
        values = dependent(inputs)
        return {"total": tf.zeros_like(values) + tft.sum(values), "values": values}

    outputs = tft.analyze(preprocessing_fn, data := Counted())(TABLE)
    assert data.passes == 2
    assert outputs["total"][0] == total == np.sum(outputs["values"])


def test_a_nested_function_keeps_no_vocabulary_of_an_earlier_analysis():
    function = DEPENDENT["nested lookup"][0]
    for words, expected in (["a", "b", "a"], [0, 1]), (["b", "b", "a"], [1, 0]):
        layer = tft.analyze(lambda t: {"id": function(t)}, {"word": words})
        assert layer({"word": ["a", "b"]})["id"].numpy().tolist() == expected


def test_assertions_and_shared_tables_make_no_dependence():
    known = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0)

    def preprocessing_fn(inputs):
        unit = tft.scale_to_0_1(inputs["x"])
        tf.debugging.assert_less_equal(unit, 1.0, "too large")
        tf.debugging.assert_non_negative(inputs["label"], message="bad label")
        early = known.lookup(tf.as_string(unit))
        return {"early": early, "late": tft.scale_to_z_score(known.lookup(inputs["word"]))}

    layer = tft.analyze(preprocessing_fn, data := Counted())
    assert data.passes == 1
    assert list(layer({"word": ["a"]})) == ["late"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="bad label"):
        layer({"word": ["a"], "label": [-1]})


def test_a_pass_reads_only_the_columns_of_its_analyzers():
    unreadable = TABLE | {"label": [0, None, 1]}
    layer = tft.analyze(lambda t: t | {"x": tft.scale_to_0_1(t["x"])}, unreadable)
    assert layer({"x": [3.5]})["x"] == 0.5


def test_an_iterator_is_refused_untouched_for_two_passes():
    spec, batches = {"x": tf.io.FixedLenFeature([], tf.float32)}, iter([TABLE])
    with pytest.raises(ValueError, match="data must be read 2 times"):
        tft.analyze(
            lambda t: {"x": tft.bucketize(tft.scale_to_0_1(t["x"]), 2)}, batches, feature_spec=spec
        )
    layer = tft.analyze(lambda t: {"x": tft.scale_to_0_1(t["x"])}, batches, feature_spec=spec)
    assert layer({"x": [3.5]})["x"] == 0.5


def test_an_object_is_made_once_so_every_pass_sees_its_random_weights():
    def preprocessing_fn(inputs):
        model = tft.make_and_track_object(
            lambda: keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        )
        return {"y": tft.scale_to_z_score(model(inputs["x"][:, None]))}

    scores = tft.analyze(preprocessing_fn, TABLE)(TABLE)["y"]
    assert [np.mean(scores), np.std(scores)] == pytest.approx([0, 1], abs=1e-5)


def test_the_function_may_be_a_tf_function():
    function = tf.function(lambda inputs: {"x": tft.scale_to_0_1(inputs["x"])})
    assert tft.analyze(function, TABLE)({"x": [3.5]})["x"] == 0.5


def test_input_columns():
    def preprocessing_fn(inputs):
        ids = tft.compute_and_apply_vocabulary(inputs["word"], labels=inputs["label"])
        return {"ids": ids, "x": inputs["x"]}

    kinds = {"x": tf.float32, "word": tf.string, "label": tf.int64, "unused": tf.int64}
    specs = {name: tf.TensorSpec([None], dtype) for name, dtype in kinds.items()}
    assert tft.get_analyze_input_columns(preprocessing_fn, specs) == ["word", "label"]
    assert tft.get_transform_input_columns(preprocessing_fn, specs) == ["x", "word"]


def transforms_mean(x):
    """Does to the graph what `tensorflow_transform.mean` does."""
    tf.compat.v1.add_to_collection("tft_analyzer_use", collections.Counter(["mean"]))
    placeholder = tf.raw_ops.PlaceholderWithDefault(input=tf.zeros([], x.dtype), shape=[])
    tf.compat.v1.add_to_collection("tft_tensor_replacements", (placeholder, None, False))
    return placeholder


_names = itertools.cycle(["x", "label"])
REFUSED = {
    "tensorflow_transform's own mean, .* `import tf_custom_ops.transform as tft`": (
        lambda t: t["x"] - transforms_mean(t["x"])
    ),
    "own mean, which only Transform can run": lambda t: t["x"][: int(transforms_mean(t["x"]))],
    "the last of 40 levels .* the limit is 16": (
        lambda t: functools.reduce(lambda x, _: x - tft.mean(x), range(40), t["x"])
    ),
    "inside a branch, a loop or a nested": lambda t: tf.function(tft.scale_to_0_1)(t["x"]),
    "must do the same in every call": lambda t: tft.scale_to_0_1(t[next(_names)]),
    "calls Python": lambda t: tf.ensure_shape(tf.numpy_function(abs, [t["x"]], tf.float32), [None]),
    r"uses the column 'y', but its inputs are \['label', ": lambda t: t["y"],
    "'out' must have a known rank and an axis of rows": lambda t: tft.mean(t["x"]),
    "must return tensors by name, got 'out': 3": lambda t: 3,
    r"x of scale_to_z_score \(from the column 'word'\) must hold numbers, got string": (
        lambda t: tft.scale_to_z_score(t["word"])
    ),
    r"num_buckets of bucketize \(from the column 'x'\) must be between 2 and \d+, got 0": (
        lambda t: tft.bucketize(t["x"], 0)
    ),
    r"bucketize \(from the column 'x'\): weights must be .* is -1": (
        lambda t: tft.bucketize(t["x"], 2, weights=-t["x"])
    ),
    r"top_k of compute_and_apply_vocabulary 'mine' \(from the column 'word'\) .* got -2": (
        lambda t: tft.compute_and_apply_vocabulary(t["word"], top_k=-2, name="mine")
    ),
    "has store_frequency=True, so no token would match": (
        lambda t: tft.apply_vocabulary(t["word"], tft.vocabulary(t["word"], store_frequency=True))
    ),
    "two vocabularies have the file name 'same'": lambda t: sum(
        tft.compute_and_apply_vocabulary(t[name], vocab_filename="same")
        for name in ("word", "label")
    ),
    "leaves out Transform's scale_to_gaussian: use": lambda t: tft.scale_to_gaussian(t["x"]),
    "leaves out Transform's pretrained_models.apply_saved_model": (
        lambda t: tft.pretrained_models.apply_saved_model("model", t)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused(message):
    with pytest.raises((ValueError, TypeError, KeyError, RuntimeError), match=message):
        tft.analyze(lambda inputs: {"out": REFUSED[message](inputs)}, TABLE)


def test_an_analyzer_needs_an_analysis():
    with pytest.raises(ValueError, match="only inside a preprocessing_fn"):
        tft.mean([1.0])
