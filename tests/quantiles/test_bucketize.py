import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import run_capped, session_of
from support.groups import to_graph

import tf_custom_ops as tfco
from tf_custom_ops._quantiles import search_kernel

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
    values = np.float32([-np.inf, -3e38, -2e-38, -0.0, 0, 2e-38, 3e38, np.inf] * 5)
    expected = np.searchsorted(boundaries, values, side)
    np.testing.assert_array_equal(tfco.bucketize(values, boundaries, side=side), expected)


@pytest.mark.parametrize("base", [1_700_000_000, 2**63 - 5, -(2**63)])
def test_large_integers(base):
    bins = tfco.bucketize([base, base + 2, base + 4], [base + 1, base + 3])
    assert bins.numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(("nan_bin", "expected"), [(None, 3), (0, 0), (-1, -1), (7, 7)])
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


def test_sparse():
    bins = tfco.bucketize(tf.SparseTensor([[0, 1], [2, 0]], [1.0, 5.0], [3, 2]), [3])
    assert (bins.indices.numpy().tolist(), bins.values.numpy().tolist()) == (
        [[0, 1], [2, 0]],
        [0, 1],
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_matrix_takes_what_quantiles_gave_for_it(dtype):
    values = (np.random.default_rng(0).normal(size=[4, 50, 3]) * [10, 100, 1000]).astype(dtype)
    boundaries = tfco.quantiles(values, [0.2, 0.5, 0.9], per_column=True)
    expected = [np.searchsorted(boundaries[i], values[..., i], "right") for i in range(3)]
    np.testing.assert_array_equal(tfco.bucketize(values, boundaries), np.stack(expected, -1))


@pytest.mark.parametrize("fractions", [0.5, [0.5]])
@pytest.mark.parametrize("hold", [dict, pd.DataFrame])
def test_a_table_takes_what_quantiles_gave_for_it(hold, fractions):
    table = hold({"a": [1, 2, 3], "b": [30.0, np.nan, 10], "none": [np.nan] * 3, "c": list("xyz")})
    bins = tfco.bucketize(table, tfco.quantiles(table, fractions), side="left", nan_bin=9)
    expected = {"a": [0, 0, 1], "b": [1, 9, 0], "none": [9, 9, 9]}
    assert {name: column.numpy().tolist() for name, column in bins.items()} == expected


def test_ragged_boundaries_of_a_sketch():
    sketch = tfco.QuantileSketch(num_columns=2)
    values = sketch.update([[0, 1], [0, 2], [5, 3]])
    bins = tfco.bucketize(values, sketch.boundaries(3, balanced=True))
    assert bins.numpy().tolist() == [[0, 0], [0, 1], [1, 2]]


def test_batches_keep_their_labels():
    batches = tf.data.Dataset.from_tensor_slices(({"a": [1, 5]}, [7, 8])).batch(2)
    for data in (batches, batches.as_numpy_iterator(), list(batches)):
        [(bins, labels)] = tfco.bucketize(data, {"a": [3]})
        assert (bins["a"].numpy().tolist(), list(labels)) == ([0, 1], [7, 8])


def test_a_frame_that_becomes_one_matrix_keeps_its_integers():
    frame = pd.DataFrame({"id": [2**60 + 1], "share": [0.5]})
    with pytest.raises(TypeError, match=f"mixes floats with {2**60 + 1}"):
        tfco.bucketize(frame, [2**60 + 2])


def test_missing_values_have_their_own_bin_in_every_form():
    assert tfco.bucketize([999, np.nan], [10, 20]).numpy().tolist() == [2, 3]
    assert tfco.bucketize(pd.Series([999, None], dtype="Int64"), [10]).numpy().tolist() == [1, 2]
    assert tfco.bucketize([[5, np.nan]], [[1, np.nan], [1, 2]]).numpy().tolist() == [[1, 3]]
    assert tfco.bucketize({"a": [5, None]}, {"a": 1.0})["a"].numpy().tolist() == [1, 2]
    rows = tf.data.Dataset.from_tensors(([999, np.nan], [10.0, 20, -1]))
    for pick in (lambda cuts: cuts[:2], lambda cuts: cuts[cuts > 0]):
        binned = rows.map(lambda values, cuts, pick=pick: tfco.bucketize(values, pick(cuts)))
        assert binned.get_single_element().numpy().tolist() == [2, 3]


class Binning(keras.layers.Layer):
    def call(self, values):
        return tfco.bucketize(values, [10, 20])


@pytest.mark.parametrize("way", ["keras", "traced before", "in a dataset"])
def test_an_export_serves_without_the_plugin(way, tmp_path):
    def in_a_dataset(values):
        rows = tf.data.Dataset.from_tensors(values)
        return rows.map(lambda x: tfco.bucketize(x, [10, 20])).get_single_element()

    if way == "keras":
        keras.Sequential([keras.Input([]), Binning()]).export(tmp_path, verbose=False)
    else:
        function = tf.function(in_a_dataset if way == "in a dataset" else Binning().call)
        traced = function.get_concrete_function(tf.TensorSpec([None]))
        tf.saved_model.save(tf.Module(), tmp_path, signatures=traced)
    assert b"Tfco>" not in (tmp_path / "saved_model.pb").read_bytes()
    with session_of(tmp_path) as (session, graph):
        signature = graph.signature_def["serving_default"]
        [values], [bins] = signature.inputs.values(), signature.outputs.values()
        assert session.run(bins.name, {values.name: [0, 10, 999, np.nan]}).tolist() == [0, 1, 2, 3]


def test_an_input_pipeline_uses_the_kernel():
    binned = tf.data.Dataset.range(3).map(lambda x: tfco.bucketize(x, [1]))
    assert b"Tfco>SearchBuckets" in to_graph(binned)


@pytest.mark.parametrize("boundaries", [[2.0, 1], [1, np.nan], [[1.0], [2]]])
def test_a_graph_refuses_bad_boundaries_when_it_runs(boundaries):
    specs = [tf.TensorSpec([None]), tf.TensorSpec([None] * np.ndim(boundaries))]
    with pytest.raises(tf.errors.InvalidArgumentError, match="boundaries must ascend"):
        tf.function(lambda x, cuts: tfco.bucketize(x, cuts), specs)([0.0], boundaries)


class TestUnderXla:
    def test_constants(self):
        compiled = tf.function(lambda: tfco.bucketize([0.0, 1, 5], [1.0, 2]), jit_compile=True)
        assert compiled().numpy().tolist() == [0, 1, 2]

    @pytest.mark.parametrize("side", ["left", "right"])
    @pytest.mark.parametrize(
        ("values", "boundaries"),
        [
            (
                np.float32([-np.inf, 0.1, 0.3, 2, np.nan, np.inf]),
                np.array([0.1, 0.3, 2, 2, np.inf]),
            ),
            (2**62 + np.arange(5), 2**62 + np.array([1, 3])),
            (np.array([[1, 5.0], [np.nan, 0]]), np.array([[0, 1.0], [3, np.nan]])),
            (np.array([1.0, np.nan]), np.zeros(0)),
        ],
    )
    def test_equals_the_kernel(self, values, boundaries, side):
        expected = tfco.bucketize(values, boundaries, side=side)
        for jit in (True, False):
            traced = tf.function(lambda *args: tfco.bucketize(*args, side=side), jit_compile=jit)
            np.testing.assert_array_equal(traced(values, boundaries), expected, strict=True)

    def test_unsorted_boundaries(self):
        compiled = tf.function(tfco.bucketize, jit_compile=True)
        with pytest.raises(tf.errors.InvalidArgumentError, match="1 follows 2"):
            compiled([0.0], [2.0, 1.0])
        assert compiled([0.0], tf.constant([2.0, 1.0])) == -1


@pytest.mark.parametrize("width", [1, 7, 16, 35])
@pytest.mark.parametrize("bin_dtype", [tf.int32, tf.int64])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_kernel_on_many_rows_and_columns(dtype, bin_dtype, width):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 100, [150_001 // width, width]).astype(dtype)
    boundaries = np.sort(rng.integers(0, 100, [width, 9])).astype(np.promote_types(dtype, np.int64))
    expected = [np.searchsorted(*pair, "right") for pair in zip(boundaries, values.T, strict=True)]
    actual = search_kernel(values, boundaries, "right", None, bin_dtype)
    assert actual.dtype == bin_dtype
    np.testing.assert_array_equal(actual, np.transpose(expected))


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
        ([1], [[[1]]], {}, tf.errors.InvalidArgumentError, "must be a vector or a matrix"),
        ([[1, 2, 3]], [[1], [2]], {}, ValueError, r"2 rows.* shape \(1, 3\)"),
        (
            [[1, 2]],
            [[1, 2], [2, 1]],
            {},
            tf.errors.InvalidArgumentError,
            r"column 1, .* 1 follows 2",
        ),
        ({"a": [1]}, {"b": [1]}, {}, ValueError, r"column 'b', but the columns are \['a'\]"),
        (
            {"a": [1]},
            {"a": [2, 1]},
            {},
            tf.errors.InvalidArgumentError,
            r"values\['a'\]: .*follows",
        ),
        ([1], [1], {"side": "up"}, ValueError, "side must be .* got 'up'"),
        ([1], [1], {"nan_bin": 0.5}, TypeError, "nan_bin must be an integer, got 0.5"),
        (["a"], [1], {}, TypeError, "values must be floats.* got .*'a'"),
        ([2**60, None], [1], {}, TypeError, "has missing.* would round 1152921504606846976"),
        ([2**63], [1], {}, TypeError, "fit int64, got .*9223372036854775808"),
        ([[1], [1, 2]], [1], {}, ValueError, "values must be a rectangular array"),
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
