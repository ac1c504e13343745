"""Graphs in the forms that TensorFlow Transform wrote under TensorFlow 1."""

import numpy as np
import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run
from tf_custom_ops._base import ops
from tf_custom_ops._graphs import builtin_ops

DTYPES = [np.int32, np.int64, np.float32, np.float64]
bucketize = ops.bucketize_with_input_boundaries


def test_vocabulary_without_an_init_op_is_compared(tmp_path, monkeypatch):
    (words := tmp_path / "words.txt").write_text("zero\none\n")

    def build():
        word = tf.compat.v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(lines, -1).lookup(word)
        return {"word": word}, {"bucket": bucketize(ids, [1.0])}

    source = old.save_graph(tmp_path / "source", build, ["transform"])
    words.unlink()
    assert tfco.saved_model.convert(source, tmp_path / "result").differences == {"predict": 0}
    # Only a word of the vocabulary can show this fault.
    monkeypatch.setattr(builtin_ops, "contrib_bucketize", lambda x, _: tf.zeros_like(x, tf.int32))
    with pytest.raises(ValueError, match="differs"):
        tfco.saved_model.convert(source, tmp_path / "wrong")


def test_graph_of_early_2019(tmp_path, capsys):
    inputs = {t.__name__: np.array([[0, 1.5, 3]], t) for t in DTYPES}

    def build():
        x = {key: tf.compat.v1.placeholder(a.dtype, [None, 3]) for key, a in inputs.items()}
        return x, {key: bucketize(x[key], [[1.0, 2.0]]) for key in x}

    source, result = old.save_graph(tmp_path / "source", build), tmp_path / "result"
    assert _run(["check", str(source)]) == 0
    assert "supplies these:\n  BucketizeWithInputBoundaries\n" in capsys.readouterr().out
    assert tfco.saved_model.convert(source, result).differences == {"predict": 0}
    nodes = old.read(result).meta_graphs[0].graph_def.node
    assert "BucketizeWithInputBoundaries" not in {node.op for node in nodes}
    for loaded in (tfco.saved_model.load(source), tf.saved_model.load(str(result))):
        outputs = old.call(loaded, inputs)
        assert [outputs[key].tolist() for key in inputs] == [[[0, 1, 2]]] * 4


@pytest.mark.parametrize("dtype", DTYPES)
def test_boundaries_are_cast_and_counted(dtype):
    rng = np.random.default_rng(0)
    pool = np.float32([-np.inf, -3e9, -2.5, -0.5, 0, 0.1, 1, 1.5, 2**24, 2**31, 1e19, np.inf])
    if np.issubdtype(dtype, np.integer):
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        values = [low, -3, -2, -1, 0, 1, 2, 2**24 - 1, 2**24, high - 1, high]

        def cast(boundary):
            return int(min(max(boundary, low), high))
    else:
        values, cast = [*dtype([*pool, 0.1, -0.0, np.nan]).tolist()], float
    specs = [tf.TensorSpec(None, dtype), tf.TensorSpec(None)]
    any_length = tf.function(builtin_ops.contrib_bucketize, specs, autograph=False)
    ours = ops.tfco_bucketize_with_input_boundaries
    for length in [0, 1, 2, 3, 4, 7, 8, 40]:
        boundaries = np.sort(rng.choice(pool, length))
        expected = [sum(not x < cast(b) for b in boundaries.tolist()) for x in values]
        for function in (bucketize, ours, builtin_ops.contrib_bucketize, any_length):
            actual = function(tf.constant(values, dtype), tf.constant(boundaries))
            assert actual.numpy().tolist() == expected, boundaries


def test_scalar_and_empty_inputs():
    for function in (bucketize, builtin_ops.contrib_bucketize):
        assert function(tf.constant(2), tf.constant(1.0)).numpy().tolist() == 1
        assert function(tf.zeros([0, 2]), tf.constant([1.0])).shape == (0, 2)


@pytest.mark.parametrize(
    ("boundaries", "words"), [([2.0, 1.0], "1 follows 2"), ([0, np.nan], r"boundaries\[1\] is NaN")]
)
def test_bad_boundaries_are_refused(boundaries, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        bucketize([1], boundaries)
