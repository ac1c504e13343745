"""Buckets, where Transform's own cannot be the reference."""

import numpy as np
import pytest
import tensorflow as tf

import tf_custom_ops.transform as tft


@pytest.mark.parametrize("num_buckets", [2, 3, 10])
def test_the_buckets_of_a_key_do_not_depend_on_other_keys(num_buckets):
    rng = np.random.default_rng(0)
    num_keys, size = 1200, 50
    values = rng.normal(size=[num_keys, size]).astype(np.float32)
    # Every other key has one value, or two that are as near as float32 allows.
    values[::2] = rng.lognormal(2, 3, [num_keys // 2, 1])
    values[::4, ::2] = np.nextafter(values[::4, ::2], np.float32(np.inf))
    rows = {"x": values.ravel(), "key": np.repeat([f"{key:04}" for key in range(num_keys)], size)}

    def preprocessing_fn(inputs):
        return {"bucket": tft.bucketize_per_key(inputs["x"], inputs["key"], num_buckets)}

    buckets = tft.analyze(preprocessing_fn, rows)(rows)["bucket"].numpy().reshape(values.shape)
    boundaries = np.sort(values)[:, None, np.arange(1, num_buckets) * size // num_buckets]
    assert np.all(buckets >= np.sum(values[..., None] > boundaries, axis=2))
    assert np.all(buckets <= np.sum(values[..., None] >= boundaries, axis=2))


@pytest.mark.parametrize("width", [1, 16, 17])
def test_both_searches_put_nan_last_and_a_boundary_above(width):
    boundaries = np.arange(width, dtype=np.float32) // 2
    values = np.float32([np.nan, -np.inf, np.inf, *boundaries, *boundaries + 0.5])
    buckets = tft.apply_buckets(tf.constant(values), [boundaries])
    np.testing.assert_array_equal(buckets, np.searchsorted(boundaries, values, "right"))


@pytest.mark.parametrize(
    ("noun", "function"),
    [
        ("keys", lambda x: tft.bucketize_per_key(x, x, 2**24)),
        ("elements", lambda x: tft.bucketize(tf.one_hot(x, 200), 2**24, elementwise=True)),
    ],
)
def test_too_many_boundaries_are_refused(noun, function):
    with pytest.raises(ValueError, match=f"num_buckets.* must be at most 335545 for 200 {noun}"):
        tft.analyze(lambda inputs: {"x": function(inputs["x"])}, {"x": np.arange(200)})
