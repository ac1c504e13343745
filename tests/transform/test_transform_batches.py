"""Data as people hold it, on the way into `analyze` and into the layer."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import tensorflow as tf
from support import rank_error

import tf_custom_ops.transform as tft

COLUMNS = {"x": [1.0, None, 2.0, 6.0], "n": [4, 5, 4, 2**40], "word": ["b", "a", "b", "é"]}
FRAME = pd.DataFrame(COLUMNS)
TENSORS = {"x": tf.constant(FRAME.x, tf.float32), "n": tf.constant(FRAME.n)}
TENSORS |= {"word": tf.constant(COLUMNS["word"])}
ROWS = tf.data.Dataset.from_tensor_slices(TENSORS)
SPEC = {name: tf.io.FixedLenFeature([], each.dtype) for name, each in TENSORS.items()}
IN_MEMORY = {
    "lists": COLUMNS,
    "pandas": FRAME.assign(unused=[{}, 1, "a", None]),
    "nullable": FRAME.convert_dtypes().astype({"x": "Float64", "word": "category"}),
    "polars": pl.DataFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "tensors": TENSORS,
}
FORMS = IN_MEMORY | {
    "lazy": pl.LazyFrame(COLUMNS),
    "arrow dataset": pyarrow.dataset.dataset(pa.table(COLUMNS)),
    "duckdb": duckdb.from_df(FRAME),
    "chunks": [FRAME[:1], FRAME[1:]],
    "instances": FRAME.to_dict("records"),
    "rows": ROWS,
    "pairs": ROWS.batch(3).map(lambda batch: (batch, batch["n"])),
}


def preprocessing_fn(inputs):
    assert [inputs[name].dtype for name in COLUMNS] == [tf.float32, tf.int64, tf.string]
    assert all(inputs[name].shape.as_list() == [None] for name in COLUMNS)
    ids = {name: tft.compute_and_apply_vocabulary(inputs[name]) for name in ("n", "word")}
    return ids | {"x": inputs["x"] - tft.mean(inputs["x"])}


def assert_right(outputs):
    np.testing.assert_array_equal(outputs["x"], [-2, np.nan, -1, 3])
    np.testing.assert_array_equal([outputs["n"], outputs["word"]], [[0, 1, 0, 2], [0, 2, 0, 1]])


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form):
    assert_right(tft.analyze(preprocessing_fn, FORMS[form])(IN_MEMORY.get(form, FRAME)))


def test_a_frame_without_rows():
    layer = tft.analyze(preprocessing_fn, FRAME.astype({"word": object})[:0])
    assert layer(FRAME)["word"].numpy().tolist() == [-1] * 4


def test_serialized_examples():
    coder = tft.coders.ExampleProtoCoder(tft.schema_utils.schema_from_feature_spec(SPEC))
    examples = tf.data.Dataset.from_tensor_slices(list(map(coder.encode, FORMS["instances"])))
    assert_right(tft.analyze(preprocessing_fn, examples, feature_spec=SPEC)(FRAME))


def passed_on(column, feature=None):
    spec = None if feature is None else {"c": feature}
    return tft.analyze(dict, {"c": column}, feature_spec=spec)({"c": column})["c"]


def test_a_var_len_feature_leaves_a_missing_value_out():
    for column, dtype in (
        ([1.5, None, 2], tf.float32),
        ([1, None, 2], tf.int64),
        (["", None, "b"], tf.string),
    ):
        for form in column, pd.Series(column), pl.Series(column, strict=False):
            sparse = passed_on(form, tf.io.VarLenFeature(dtype))
            assert sparse.indices.numpy().tolist() == [[0, 0], [2, 0]]
            assert sparse.dense_shape.numpy().tolist() == [3, 1]


def test_other_missing_values():
    assert passed_on([1, None], tf.io.FixedLenFeature([], tf.int64, -1)).numpy().tolist() == [1, -1]
    filled = passed_on([["a", "b"], None], tf.io.FixedLenFeature([2], tf.string, ["é", "?"]))
    assert filled.numpy().tolist() == [[b"a", b"b"], ["é".encode(), b"?"]]
    for feature in None, tf.io.FixedLenFeature([], tf.string):
        assert passed_on(["a", None], feature).numpy().tolist() == [b"a", b""]
    with pytest.raises(ValueError, match=r"inputs\['c'\] has missing values.*VarLenFeature"):
        passed_on(pl.Series([1, None]))


def total(inputs):
    return {"total": tft.sum(inputs["c"])[None]}


IDS = pd.DataFrame({"c": [20000001, 20000000, None]})


@pytest.mark.parametrize(
    "data",
    [IDS, pyarrow.dataset.dataset(pa.table(IDS)), [IDS / IDS, IDS], IDS.to_dict("records")],
    ids=["frame", "files", "a later batch", "instances"],
)
def test_ids_that_pandas_holds_as_floats_need_a_feature_spec(data):
    with pytest.raises(TypeError, match=r"data\['c'\].* would change 20000001.*feature_spec"):
        tft.analyze(total, data)
    for feature, expected in (
        (tf.io.FixedLenFeature([], tf.int64, -1), [20000001, 20000000, -1]),
        (tf.io.FixedLenFeature([], tf.float32), [2e7, 2e7, np.nan]),
    ):
        np.testing.assert_array_equal(passed_on(IDS["c"], feature), expected)


def test_such_ids_are_refused_if_only_an_output_uses_them():
    with pytest.raises(TypeError, match="would change 20000001"):
        tft.analyze(dict, IDS)
    tft.analyze(lambda inputs: {"n": inputs["n"]}, IDS.assign(n=1))


def test_floats_are_float32_unless_that_would_damage_them():
    times = 1.7e9 + np.arange(4) * 10
    for column in times, times + 0.5, np.append(times + 0.5, np.nan), np.array([0.5, 1e160]):
        np.testing.assert_array_equal(passed_on(column), column)
    prices = tft.analyze(dict, {"c": [0.1, 123456789.1, None]})
    assert prices({"c": [123456789.0]})["c"].dtype == tf.float32
    with pytest.raises(TypeError, match="would merge the numbers near 1700000000"):
        tft.analyze(total, pl.LazyFrame({"c": times + 0.5}))


def test_a_float_of_an_instance_may_be_nan_or_any_integer():
    spec = {"c": tf.io.FixedLenFeature([], tf.float32, 5)}

    def fives(inputs):
        return {"count": tft.sum(tf.cast(inputs["c"] == 5, tf.int64))[None]}

    for other in np.nan, 2**24 + 1:
        assert tft.analyze(fives, [{"c": other}, {}], feature_spec=spec)({"c": [0]})["count"] == 1


def test_dicts_of_lists_are_rows_and_dicts_of_series_are_batches():
    def longest(inputs):
        return {"most": tft.max(tf.sparse.reduce_sum(inputs["c"], axis=1))[None]}

    def most(hold, **more):
        data = [{"c": hold([1, 2, 3])} | more, {"c": hold([4, 5])} | more]
        spec = {"c": tf.io.VarLenFeature(tf.int64)}
        return tft.analyze(longest, data, feature_spec=spec)({"c": [0]})["most"]

    assert most(list) == most(np.array, label=1) == 9
    assert most(pd.Series) == most(pa.array) == most(lambda c: [*c, None]) == 5
    assert most(lambda c: np.array(c)[:, None]) == most(lambda c: [[], *([n] for n in c)]) == 5
    with pytest.raises(ValueError, match="one row or a batch of 3"):
        most(np.array)


@pytest.mark.parametrize("spec", [None, dict.fromkeys("ba", tf.io.FixedLenFeature([], tf.int64))])
def test_the_inputs_are_sorted(spec):
    def stacked(inputs):
        return {"all": tf.stack(list(inputs.values()), axis=1)}

    frame = pd.DataFrame({"b": [2], "a": [1]})
    assert tft.analyze(stacked, frame, feature_spec=spec)(frame)["all"].numpy().tolist() == [[1, 2]]


def test_vectors_in_files_and_datasets():
    def centered(inputs):
        return {"c": inputs["c"] - tft.min(inputs["c"], reduce_instance_dims=False)}

    table = {"c": [[1, 20], [3, 40]]}
    layer = tft.analyze(centered, pyarrow.dataset.dataset(pa.table(table)))
    assert layer(table)["c"].numpy().tolist() == [[0, 0], [2, 20]]
    with pytest.raises(ValueError, match="may be rows or batches"):
        tft.analyze(centered, tf.data.Dataset.from_tensor_slices({"c": np.array(table["c"])}))


def refilling_a_dict():
    row = {}
    for word in "aab":
        row["c"] = word
        yield row


def refilling_a_list():
    words = [""]
    for words[0] in "aab":
        yield {"c": words, "n": 0}


def refilling_a_buffer():
    text, offsets = bytearray(1), pa.py_buffer(np.int32([0, 1]))
    for text[0] in b"aab":
        yield pa.table({"c": pa.StringArray.from_buffers(1, offsets, pa.py_buffer(text))})


@pytest.mark.parametrize("spec", [None, {"c": tf.io.FixedLenFeature([], tf.string)}])
@pytest.mark.parametrize("generate", [refilling_a_dict, refilling_a_list, refilling_a_buffer])
def test_a_generator_may_refill_what_it_yields(generate, spec):
    def ids(inputs):
        return {"ids": tft.compute_and_apply_vocabulary(tf.reshape(inputs["c"], [-1]))}

    layer = tft.analyze(ids, generate(), feature_spec=spec)
    assert layer({"c": ["a", "b"]})["ids"].numpy().tolist() == [0, 1]


def test_lists():
    assert passed_on(pl.Series([[1, 2], [], None, [3]])).to_list() == [[1, 2], [], [], [3]]
    assert passed_on(np.ones([2, 3])).shape == [2, 3]
    assert passed_on([[1], [2]], tf.io.FixedLenFeature([], tf.int64)).shape == [2]


@pytest.mark.parametrize(
    ("column", "feature", "message"),
    [
        ([1.5], tf.io.FixedLenFeature([], tf.int64), "is read as int64, but holds 1.5"),
        (np.uint64([2**63]), None, f"is read as int64, but holds {2**63}"),
        (["a"], tf.io.FixedLenFeature([], tf.float32), "must hold float32, got b'a'"),
        ([7], tf.io.VarLenFeature(tf.string), "must hold string, got 7"),
        (
            [[1, 2]],
            tf.io.FixedLenFeature([3], tf.int64),
            r"must have rows of shape \[3\], got \[2\]",
        ),
        ([1], tf.int64, "must be a FixedLenFeature"),
    ],
)
def test_columns_that_do_not_fit(column, feature, message):
    with pytest.raises((TypeError, ValueError), match=f"'c'.? {message}"):
        passed_on(column, feature)


def test_a_feature_spec_lists_the_inputs_and_others_can_be_asked_for():
    def function(inputs):
        return dict(inputs) | {"more": inputs["n"]}

    layer = tft.analyze(function, FRAME, feature_spec={"x": tf.io.VarLenFeature(tf.float32)})
    assert list(layer(FRAME)) == ["x", "more"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1.0, 2.0], "data must be a table"),
        ("flights.parquet", "got the path"),
        (ROWS.repeat(), "endless"),
        (COLUMNS | {"n": [1]}, "equal lengths"),
        ([FRAME, FRAME.assign(n=0.5)], r"data\['n'\] is read as int64, but holds 0.5"),
    ],
    ids=range(5),
)
def test_data_that_is_refused(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tft.analyze(preprocessing_fn, data)


def test_the_flights(flights):
    def function(inputs):
        delay, carrier = inputs["dep_delay"], inputs["carrier"]
        return {
            "score": tft.scale_to_z_score_per_key(delay, carrier),
            "deciles": tf.tile(tft.quantiles(delay, 10, 0.001), [tf.size(delay), 1]),
            "dest": tft.compute_and_apply_vocabulary(inputs["dest"]),
        }

    outputs = tft.analyze(function, flights)(flights)
    delays = flights.groupby("carrier").dep_delay
    scores = (flights.dep_delay - delays.transform("mean")) / delays.transform("std", ddof=0)
    np.testing.assert_allclose(outputs["score"], scores, rtol=1e-5, atol=1e-6)
    present = flights.dep_delay.dropna().to_numpy()
    assert rank_error(present, np.arange(1, 10) / 10, outputs["deciles"][0]) <= 0.001
    ranked = sorted(flights.dest.value_counts().items(), key=lambda pair: pair[::-1], reverse=True)
    ids = {dest: place for place, (dest, _) in enumerate(ranked)}
    np.testing.assert_array_equal(outputs["dest"], flights.dest.map(ids))


def statistics_of(inputs):
    outputs = {"words": tft.compute_and_apply_vocabulary(inputs["word"])}
    outputs["upper"] = tft.compute_and_apply_vocabulary(tf.strings.upper(inputs["word"]))
    outputs["moments"] = tf.stack([tft.mean(inputs["x"]), tft.var(inputs["x"])])[None]
    return outputs | {"quantiles": tft.quantiles(inputs["x"], 7, 0.01)}


def reusing_an_array(table, size):
    array = np.empty(size, np.float32)
    for batch in table.to_batches(size):
        array[: len(batch)] = batch["x"]
        yield {"x": array[: len(batch)], "word": batch["word"]}


BATCHINGS = {
    "arrow": lambda table: table.to_batches(700),
    "small and large": lambda table: [table[:5], table[5:40000], table[40000:40001], table[40001:]],
    "polars": lambda table: pl.from_arrow(table).iter_slices(9000),
    "layouts": lambda table: [table[:9], pl.from_arrow(table[9:20]), table[20:].to_pydict()],
    "one array": lambda table: reusing_an_array(table, 3000),
}


@pytest.mark.parametrize("batching", BATCHINGS)
def test_results_do_not_depend_on_the_batches(batching):
    random = np.random.default_rng(5)
    x = random.normal(size=70000).round(2).astype(np.float32)
    x[::1000] = [np.nan, np.inf] * 35
    words = [f"word number {n}"[: n % 17] for n in random.zipf(1.5, len(x))]
    table = pa.table({"x": x, "word": [*words[:-1], None]})
    whole, batched = (
        tft.analyze(statistics_of, data)(table) for data in (table, BATCHINGS[batching](table))
    )
    finite = x[np.isfinite(x)].astype(np.float64)
    np.testing.assert_allclose(whole["moments"], [[finite.mean(), finite.var()]], rtol=1e-6)
    for name, expected in whole.items():
        np.testing.assert_array_equal(batched[name], expected)


def test_small_batches_of_lists():
    lists = [[n % 3] * (n % 4) for n in range(100)]
    rows = tf.data.Dataset.from_tensor_slices(tf.ragged.constant(lists))
    batches = rows.batch(2).map(lambda x: {"r": x, "s": x.to_sparse(), "d": x.to_tensor()})

    def sums(inputs):
        by_row = tf.sparse.reduce_sum(inputs["s"], axis=1) * tf.reduce_sum(inputs["r"], axis=1)
        return {
            "squares": tft.sum(by_row)[None],
            "by place": tft.sum(inputs["s"], reduce_instance_dims=False)[None],
        } | ({"padded": tft.sum(inputs["d"])[None]} if "d" in inputs else {})

    for data in batches, batches.map(lambda batch: {name: batch[name] for name in "rs"}):
        found = tft.analyze(sums, data)(next(iter(data)))
        assert found["squares"] == sum(sum(row) ** 2 for row in lists)
        assert found.get("padded", sum(map(sum, lists))) == sum(map(sum, lists))
        by_place = tf.reduce_sum(tf.ragged.constant(lists), axis=0)
        np.testing.assert_array_equal(found["by place"], [by_place])
