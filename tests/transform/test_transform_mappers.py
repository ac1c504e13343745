"""Missing, huge and closely spaced numbers, where Transform cannot be the reference."""

import numpy as np
import pytest
import tensorflow as tf

import tf_custom_ops.transform as tft

NAN, INF = np.nan, np.inf
STEPS = np.array([0, 10, 20, 30])
SCORES = (STEPS - 15) / np.std(STEPS)
SCALERS = {
    "scale_to_0_1": lambda x, key: tft.scale_to_0_1(x),
    "scale_by_min_max_per_key": tft.scale_by_min_max_per_key,
    "scale_to_z_score": lambda x, key: tft.scale_to_z_score(x[:, None], elementwise=True),
    "scale_to_z_score_per_key": tft.scale_to_z_score_per_key,
}


def tensors(x, **others):
    columns = {"x": x, "key": ["k"] * len(x)} | others
    return {name: tf.constant(column) for name, column in columns.items()}


def check(cases, data, request=None):
    """Each case is a function of x and the key, and the flat values that it gives."""

    def preprocessing_fn(inputs):
        results = (function(inputs["x"], inputs["key"]) for function, _ in cases)
        return {str(n): tf.reshape(getattr(r, "values", r), [-1]) for n, r in enumerate(results)}

    outputs = tft.analyze(preprocessing_fn, data)(request or data)
    for n, (_, expected) in enumerate(cases):
        np.testing.assert_allclose(outputs[str(n)], expected, 1e-6, 1e-6, err_msg=f"case {n}")


def sparse(x):
    return tf.sparse.from_dense(tf.ones_like(x)[:, None]).with_values(x)


def ragged(x):
    return tf.RaggedTensor.from_row_starts(x, tf.range(tf.size(x)))


def test_nan_is_skipped():
    unit, score = [0, 0.5, 1, NAN], [-(1.5**0.5), 0, 1.5**0.5, NAN]
    cases = [
        (lambda x, key: tft.histogram(x, 3)[0], [1, 2]),
        (lambda x, key: tft.estimated_probability_density(x, 3) * 1500, [1, 2, 2, NAN]),
        (lambda x, key: tft.count_per_key(x / 1e10)[0] * 1e10, [0, 1000, 500]),
        (
            lambda x, key: tft.covariance(tf.stack([x, tf.ones_like(x)], 1), tf.float32)[0, 0],
            5e5 / 3,
        ),
        (lambda x, key: tf.abs(tft.pca(tf.stack([x, 0 * x], 1), 1, tf.float32)), [1, 0]),
        (lambda x, key: tft.compute_and_apply_vocabulary(tf.as_string(x), weights=x), [3, 1, 0, 2]),
    ]
    for form, each in (tf.identity, False), (ragged, False), (sparse, False), (sparse, True):
        cases += [
            (lambda x, key, f=form, e=each: tft.min(f(x + 1), not e), 1),
            (lambda x, key, f=form, e=each: tft.max(f(x), not e), 1000),
            (lambda x, key, f=form, e=each: tft.sum(f(x), not e), 1500),
            (lambda x, key, f=form, e=each: tft.scale_to_0_1(f(x), e), unit),
            (lambda x, key, f=form, e=each: tft.scale_to_z_score(f(x), e), score),
        ]
    cases += [
        (lambda x, key: tft.scale_to_0_1(x[:, None], True), unit),
        (lambda x, key: tft.scale_to_0_1_per_key(x[:, None], key, True), unit),
        (lambda x, key: tft.scale_to_z_score_per_key(ragged(x), key), score),
    ]
    check(cases, tensors(np.float32([0, 500, 1000, NAN])))


@pytest.mark.parametrize("name", SCALERS)
@pytest.mark.parametrize("x", [[1, 2, 3, INF], [-INF, 1, INF], [1e160, 2e160]], ids=str)
def test_scalers_refuse_infinity_and_huge_values(name, x):
    with pytest.raises(ValueError, match=rf"{name} \(from the columns? .*'x'.* infinity or values"):
        check([(SCALERS[name], None)], tensors(np.float64(x)))


@pytest.mark.parametrize(
    "x",
    [
        1_700_000_000 + STEPS,
        1_700_000_000.0 + STEPS,
        (STEPS // 5 + 2**24).astype(np.float32),
        ((STEPS - 15) * 2.0**124).astype(np.float32),
        STEPS * 1e-100,
    ],
    ids=["int64", "float64", "float32", "huge", "tiny"],
)
def test_numbers_that_float32_arithmetic_would_spoil(x):
    scalers = zip(SCALERS.values(), [STEPS / 30, STEPS / 30, SCORES, SCORES], strict=True)
    buckets = [
        lambda x, key: tft.bucketize(x, 4),
        lambda x, key: tft.bucketize(x[:, None], 4, elementwise=True),
        lambda x, key: tft.bucketize_per_key(x, key, 4),
        lambda x, key: tft.apply_buckets(x, tft.quantiles(x, 4, 0.01)),
        lambda t, key: tft.apply_buckets(t, [x[1:].tolist()]),
        lambda t, key: tft.apply_buckets_with_interpolation(t, [x[::3].tolist()]) * 3,
    ]
    check([*scalers, *((function, range(4)) for function in buckets)], tensors(x))


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_times_in_a_table(dtype):
    cases = [
        (lambda x, key: tft.var(x), 125),
        (lambda x, key: tft.scale_to_0_1(x), STEPS / 30),
        (lambda x, key: tft.bucketize(x, 4), range(4)),
        (lambda x, key: tft.histogram(x, 4)[0], [1, 1, 2]),
        (lambda x, key: tft.histogram(x, [1.7e9, 1.7e9 + 5, 1.7e9 + 35])[0], [1, 3]),
        (
            lambda x, key: tft.estimated_probability_density(x, [1.7e9, 1.7e9 + 5, 1.7e9 + 35]),
            [0.05, 0.025, 0.025, 0.025],
        ),
    ]
    check(cases, {"x": (1_700_000_000 + STEPS).astype(dtype), "key": ["k"] * 4})


def test_integers_beyond_float64():
    cases = [
        (SCALERS["scale_to_0_1"], STEPS / 30),
        (tft.scale_to_0_1_per_key, STEPS / 30),
        (lambda x, key: tft.bucketize(x, 4), range(4)),
        (lambda x, key: tft.bucketize_per_key(x, key, 4), range(4)),
        (lambda x, key: tft.scale_to_z_score(x - tft.min(x)), SCORES),
    ]
    check(cases, data := tensors(2**62 + STEPS))
    with pytest.raises(ValueError, match=r"column 'x'.* float64 cannot tell apart: subtract"):
        check([(SCALERS["scale_to_z_score"], None)], data)
    check([(tft.scale_to_0_1_per_key, [0, 0.5, 1])], tensors([-(2**63), 0, 2**63 - 1]))


def test_float32_quantiles_keep_float64_ties_in_their_bucket():
    def buckets(x, key):
        boundaries = tft.quantiles(x, 4, 0.01)
        assert boundaries.dtype == tf.float32
        return tft.apply_buckets(x, boundaries)

    check([(buckets, range(4))], tensors(np.float64([0, 0.1, 0.2, 0.3])))


def test_a_key_without_spread_takes_that_of_all_rows():
    data = tensors([1000.0, 500.0, 2500.0], key=["a", "b", "b"])
    expected = [1000 / np.std(data["x"]), 0.5]
    check([(tft.scale_to_z_score_per_key, expected)], data, tensors([2000.0] * 2, key=["a", "b"]))


def test_an_element_that_was_never_stored_is_left_as_it_is():
    def scores(x, key):
        places = tf.stack([tf.range(tf.size(x, tf.int64)), tf.cast(x > 5, tf.int64)], 1)
        matrix = tf.SparseTensor(places, x, [tf.size(x, tf.int64), 2])
        return tft.scale_to_z_score(matrix, elementwise=True)

    check([(scores, [1, 7])], tensors([1.0, 3.0]), tensors([3.0, 7.0]))


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (tft.var, [0, 1e30], r"var \(from the column 'x'\).* 2.5e\+59 does not fit float32"),
        (lambda x: tft.histogram(x, 3)[0], [0, INF], "histogram .* infinity"),
        (lambda x: tft.covariance(x[:, None], tf.float32), [0, INF], r"x\[:, 0\] holds infinity"),
        (lambda x: tft.pca(x[:, None], 1, tf.float32), [NAN], "every row of x holds NaN"),
    ],
)
def test_statistics_without_a_useful_result_are_refused(function, x, message):
    with pytest.raises(ValueError, match=message):
        check([(lambda x, key: function(x), None)], tensors(np.float32(x)))


def test_an_empty_output_range_is_refused():
    with pytest.raises(ValueError, match=r"column 'x'.* from output_min=2 to output_max=2"):
        check([(lambda x, key: tft.scale_by_min_max(x, 2, 2), None)], tensors([1.0]))
