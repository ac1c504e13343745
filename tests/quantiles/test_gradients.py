"""Gradients flow beside our ops."""

import pytest
import tensorflow as tf

import tf_custom_ops as tfco


def by_sketch():
    sketch = tfco.QuantileSketch(dtype="float32")
    sketch.update(tf.range(100.0))
    return lambda values: sketch.quantiles(0.5)


def by_summaries(ops):
    def median(values):
        [rows] = ops.BoostedTreesMakeQuantileSummaries(
            float_values=[values], example_weights=[1.0], epsilon=0.001
        )
        return rows[49, 0]

    return median


@pytest.mark.parametrize(
    "make_median",
    [
        by_sketch,
        lambda: by_summaries(tfco.raw_ops),
        lambda: by_summaries(tf.raw_ops),
        lambda: lambda values: tfco.quantiles(values, 0.5),
        lambda: lambda values: 49 * tf.cast(tfco.bucketize(values, [1.0])[9], tf.float32),
    ],
)
def test_a_result_counts_as_a_constant(make_median):
    median, weight = make_median(), tf.Variable(1.0)

    def loss():
        return weight * median(weight * tf.range(100.0))

    def gradient(function):
        with tf.GradientTape() as tape:
            value = function()
        return tape.gradient(value, weight)

    assert gradient(loss) == gradient(tf.function(loss)) == tf.function(gradient)(loss) == 49
