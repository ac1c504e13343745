import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import run_capped

import tf_custom_ops as tfco

DTYPES = [np.float32, np.float64, np.int64]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("boundary_dtype", DTYPES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_equals_searchsorted(dtype, boundary_dtype, side):
    rng = np.random.default_rng(0)
    for count in (0, 1, 15, 16, 300):
        boundaries = np.sort(rng.integers(-200, 200, count) / 10).astype(boundary_dtype)
        for shape in ([], [0, 3], [5], [40, 3, 7]):
            values = np.asarray(rng.integers(-210, 210, shape) / 10).astype(dtype)
            actual = tfco.bucketize(values, boundaries, side=side)
            assert (actual.dtype, actual.shape) == (tf.int32, shape)
            np.testing.assert_array_equal(actual, np.searchsorted(boundaries, values, side))


@pytest.mark.parametrize("side", ["left", "right"])
def test_float64_boundaries_beyond_the_range_of_float32(side):
    boundaries = [-np.inf, -1e300, -1e-40, -1e-300, 0, 1e-300, 1e-40, 1e300, np.inf]
    values = np.float32([-np.inf, -3e38, -2e-38, -0.0, 0, 2e-38, 3e38, np.inf, np.nan] * 5)
    expected = np.searchsorted(boundaries, values, side)
    np.testing.assert_array_equal(tfco.bucketize(values, boundaries, side=side), expected)


@pytest.mark.parametrize("base", [1_700_000_000, 2**63 - 5, -(2**63)])
def test_large_integers(base):
    bins = tfco.bucketize([base, base + 2, base + 4], [base + 1, base + 3])
    assert bins.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("nan_bin", "expected"), [(None, 2), (0, 0), (-1, -1), (7, 7)])
def test_nan(nan_bin, expected):
    for repeats in (1, 100):
        bins = tfco.bucketize([np.nan, 1.5] * repeats, [1, 2], nan_bin=nan_bin)
        assert bins.numpy().tolist() == [expected, 1] * repeats


@pytest.mark.parametrize(
    "hold",
    [
        tuple,
        pd.Series,
        tf.constant,
        tf.Variable,
        lambda x: np.array(x, object),
        lambda x: range(3),
        lambda x: np.array(x, np.uint64),
        lambda x: np.array(x, ">f4"),
        lambda x: np.array(x[::-1], np.float16)[::-1],
        lambda x: tf.constant(x, tf.bfloat16),
        lambda x: pd.Series(x, dtype="Int64"),
    ],
)
def test_numbers_as_people_hold_them(hold):
    assert tfco.bucketize(hold([0, 1, 2]), hold([0, 1, 2])).numpy().tolist() == [1, 2, 3]


def test_ragged():
    assert tfco.bucketize(tf.ragged.constant([[0, 2], [], [1]]), [1]).to_list() == [[0, 1], [], [1]]


def test_graphs_keep_the_static_shape():
    rows = tf.data.Dataset.from_tensor_slices(np.arange(6.0).reshape(3, 2)).batch(2)
    binned = rows.map(lambda x: tfco.bucketize(x, [1.5, tf.constant(3.5)]))
    assert binned.element_spec == tf.TensorSpec([None, 2], tf.int32)
    assert [batch.numpy().tolist() for batch in binned] == [[[0, 0], [1, 1]], [[2, 2]]]


@pytest.mark.parametrize(
    ("values", "boundaries", "options", "error", "message"),
    [
        ([1], [2, 1], {}, tf.errors.InvalidArgumentError, r"boundaries\[1\] = 1 follows 2"),
        ([1], [np.nan], {}, tf.errors.InvalidArgumentError, r"boundaries\[0\] is NaN"),
        ([1], [[1]], {}, tf.errors.InvalidArgumentError, "boundaries must be a vector"),
        ([1], [1], {"side": "up"}, ValueError, "side must be .* got 'up'"),
        ([1], [1], {"nan_bin": 0.5}, TypeError, "nan_bin must be an integer, got 0.5"),
        (["a"], [1], {}, TypeError, "values must be floats.* got .*'a'"),
        ([1, None], [1], {}, TypeError, "NaN for a gap.* got None"),
        ([2**63], [1], {}, TypeError, "fit int64, got .*9223372036854775808"),
        ([[1], [1, 2]], [1], {}, ValueError, "values must be a rectangular array"),
        (np.ma.masked_equal([1, 2], 2), [1], {}, TypeError, "values is a masked array"),
    ],
)
def test_mistakes(values, boundaries, options, error, message):
    with pytest.raises(error, match=message):
        tfco.bucketize(values, boundaries, **options)


def test_too_many_boundaries_are_refused_unread():
    printed = run_capped(
        """
        untouched = tf.raw_ops.Empty(shape=[2**30 + 1], dtype=tf.float32)
        with pytest.raises(tf.errors.InvalidArgumentError) as refusal:
            tfco.raw_ops.BoostedTreesBucketize(float_values=[[1.0]], bucket_boundaries=[untouched])
        print(refusal.value)
        """,
        megabytes=4096 + 256,
    )
    assert "at most 1073741824 boundaries, got 1073741825" in printed
