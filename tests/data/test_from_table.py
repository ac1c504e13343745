"""`from_table`: the same batches from every kind of table, in tf.data and in Keras."""

import datetime
import decimal
import gc
import os
import weakref

import duckdb
import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from support import run_python

import tf_custom_ops as tfco
from tf_custom_ops._tables import _streams
from tf_custom_ops.data import _batching, from_table

NAN = float("nan")
SECONDS = [datetime.datetime(1970, 1, 1, 0, 0, n) for n in range(5)]
MICROSECONDS = [n * 10**6 for n in range(5)]
# A column, and the dtype and values that it must give. What decides the dtype comes last.
COLUMNS = {
    "small": (pa.array(range(5), pa.int8()), "int8", [0, 1, 2, 3, 4]),
    "large": ([2**62 + n for n in range(5)], "int64", [2**62 + n for n in range(5)]),
    "late null": ([0, 1, 2, 3, None], "float64", [0, 1, 2, 3, NAN]),
    "floats": (pa.array([None, None, 2, 3, 4.5], pa.float32()), "float32", [NAN, NAN, 2, 3, 4.5]),
    "bools": ([True, False, True, True, False], "bool", [1, 0, 1, 1, 0]),
    "null bools": ([True, False, True, True, None], "float64", [1, 0, 1, 1, NAN]),
    "text": ([None, None, "é", "", "c"], "string", [b"", b"", "é".encode(), b"", b"c"]),
    "coded": (pa.array([*"abab", None]).dictionary_encode(), "string", [b"a", b"b"] * 2 + [b""]),
    "times": (SECONDS, "int64", MICROSECONDS),
    "null times": ([*SECONDS[:4], None], "float64", [*MICROSECONDS[:4], NAN]),
    "decimals": ([decimal.Decimal(n) / 4 for n in range(5)], "float64", [0, 0.25, 0.5, 0.75, 1]),
    "pairs": ([[n, n] for n in range(5)], "int64", [[n, n] for n in range(5)]),
    "null pairs": ([None, None, *[[1, 2]] * 3], "float64", [[NAN] * 2] * 2 + [[1, 2]] * 3),
    "lists": ([[0], [1], [2], [3], [4, 5]], "int64", [[0], [1], [2], [3], [4, 5]]),
    "words": (
        [None, [], ["a"], ["b", None], ["c"] * 2],
        "string",
        [[], [], [b"a"], [b"b"], [b"c"] * 2],
    ),
}
TABLE = pa.table({name: column for name, (column, *_) in COLUMNS.items()})
OPENERS = {"arrow": ds.dataset, "polars": pl.scan_parquet, "duckdb": duckdb.read_parquet}


class Chunks:
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        return iter(self.chunks)


def pieces(table, rows):
    return [table[start : start + rows] for start in range(0, len(table), rows)]


def write(folder, tables, **options):
    paths = [str(folder / f"{index:03}.parquet") for index in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        pq.write_table(table, path, **options)
    return paths


def listed(tensor):
    if isinstance(tensor, tf.SparseTensor):
        tensor = tf.RaggedTensor.from_sparse(tensor)
    return tensor.to_list() if isinstance(tensor, tf.RaggedTensor) else tensor.numpy().tolist()


def rows_of(dataset, name="id"):
    return [row for batch in dataset for row in listed(batch[name])]


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr(_batching, "_CHUNK_ROWS", 2)
    monkeypatch.setattr(_batching, "_SHUFFLE_BUFFER_ROWS", 20)
    monkeypatch.setattr(_streams, "_BATCH_ROWS", 10)


@pytest.fixture(params=["memory", *OPENERS])
def hundred(request, tmp_path, small_buffers):
    """A hundred rows, in ten parts unless they are in memory."""
    table = pa.table({"id": range(100), "tags": [[n] * (n % 3) for n in range(100)]})
    if request.param == "memory":
        return table
    return OPENERS[request.param](write(tmp_path, pieces(table, 20), row_group_size=10))


# Values.

FORMS = {
    "arrow table": lambda files: TABLE,
    "pandas": lambda files: TABLE.to_pandas(),
    "polars frame": lambda files: pl.from_arrow(TABLE),
    "dict": lambda files: {name: TABLE[name] for name in COLUMNS},
    "list": lambda files: [piece.to_pandas() for piece in pieces(TABLE, 2)],
    "iterable": lambda files: Chunks([piece.to_pandas() for piece in pieces(TABLE, 2)]),
    **OPENERS,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_batches(form, tmp_path, small_buffers):
    dataset = from_table(FORMS[form](write(tmp_path, pieces(TABLE, 2))), 3)
    batches = list(dataset)
    assert [len(batch["small"]) for batch in batches] == [3, 2]
    assert dataset.cardinality() == (tf.data.UNKNOWN_CARDINALITY if form == "iterable" else 2)
    for name, (_, dtype, values) in COLUMNS.items():
        spec = dataset.element_spec[name]
        assert (name, spec.dtype.name) == (name, dtype)
        assert isinstance(spec, tf.RaggedTensorSpec) == (name in ("lists", "words"))
        np.testing.assert_equal(rows_of(batches, name), values, name)


@pytest.mark.parametrize("shuffle", [False, True])
def test_empty_tables(shuffle, tmp_path):
    empty = pa.table({"id": [1], "text": ["a"]})[:0]
    [file] = write(tmp_path, [empty])
    objects = empty.to_pandas().astype({"text": object})
    for table in [empty, objects, *(opener([file]) for opener in OPENERS.values())]:
        dataset = from_table(table, 2, shuffle=shuffle)
        assert list(dataset) == [] and dataset.cardinality() == 0
        assert [spec.dtype for spec in dataset.element_spec.values()] == [tf.int64, tf.string]


def test_tensors_and_datasets():
    lists = tf.ragged.constant([[[1], []], [], [[2, 3]]])
    sparse = tf.SparseTensor([[2, 1], [0, 3]], [6.0, 5.0], [3, 4])
    table = {"id": tf.range(3), "nested": {"lists": lists}, "sparse": sparse}
    rows = tf.data.Dataset.from_tensor_slices(table | {"sparse": tf.sparse.reorder(sparse)})
    for data in (table, rows.batch(1), rows.batch(3)):
        first, last = dataset = from_table(data, 2)
        assert dataset.element_spec["sparse"] == tf.SparseTensorSpec([None, 4])
        assert listed(first["nested"]["lists"]) == [[[1], []], []] and listed(last["id"]) == [2]
        assert listed(tf.sparse.to_dense(last["sparse"])) == [[0, 6, 0, 0]]


def test_single_rows():
    rows = [{"id": 4, "pair": [1, 2]}, {"id": 5, "pair": [3, 4]}]
    dataset = tf.data.Dataset.from_tensor_slices({"id": [4, 5], "pair": [[1, 2], [3, 4]]})
    for table in (rows, dataset):
        [(x, y)] = from_table(table, 9, like={"id": spec("int64")}, label="pair")
        assert (listed(x["id"]), listed(y)) == ([4, 5], [[1, 2], [3, 4]])


def test_changing_the_table_afterwards_changes_nothing():
    memory = np.zeros(2**12 + 8)
    aligned = memory[-memory.ctypes.data % 64 // 8 :][: 2**12]  # TensorFlow could share this.
    frame = pd.DataFrame({"id": aligned}, copy=False)
    datasets = [from_table(table, 2**12) for table in (frame, [frame], {"id": aligned})]
    memory[:] = 1
    assert not any(any(rows_of(dataset)) for dataset in datasets)


# Columns, labels and weights.

FRAME = pd.DataFrame({"a": [1, 2], "b": [0.5, None], "y": ["no", None], "w": np.float32([2, 0])})


def test_labels_and_weights(tmp_path):
    FRAME.set_axis([7, 3]).to_parquet(tmp_path / "frame.parquet")
    for table in (FRAME, ds.dataset(tmp_path / "frame.parquet")):
        [(x, y, w)] = from_table(table, 2, label="y", weights="w")
        assert (list(x), listed(y), listed(w)) == (["a", "b"], [b"no", b""], [2, 0])
        assert w.dtype == tf.float32
    [(x, y, w)] = from_table(FRAME, 2, columns="a", label=["a", "b"], weights=FRAME["a"] * 2)
    np.testing.assert_equal([list(x), listed(y["b"]), listed(w)], [["a"], [0.5, NAN], [2, 4]])


def test_like_picks_columns_dtypes_and_shapes():
    like = {
        "small": tf.TensorSpec([32, 1], tf.float32),
        "times": keras.Input([], dtype="float64"),
        "late null": tf.io.FixedLenFeature([1], tf.int64, default_value=-1),
        "text": tf.io.FixedLenFeature([], tf.string, default_value="?"),
        "pairs": tf.RaggedTensorSpec([None, None], tf.int32),
        "lists": tf.io.VarLenFeature(tf.int64),
    }
    x, y = list(from_table(TABLE, 3, like=like, columns="bools", label="small"))[1]
    assert {name: listed(tensor) for name, tensor in x.items()} == {
        "small": [[3], [4]],
        "times": [3e6, 4e6],
        "late null": [[3], [-1]],
        "text": [b"", b"c"],
        "pairs": [[3, 3], [4, 4]],
        "lists": [[3], [4, 5]],
        "bools": [True, False],
    }
    assert (x["small"].dtype, x["pairs"].dtype, y.dtype) == (tf.float32, tf.int32, tf.int8)


def spec(dtype, *row):
    return tf.TensorSpec([None, *row], dtype)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({"a": [2**31 + 5]}, {"like": {"a": spec("int32")}}, r"table\['a'\].* 2147483653"),
        ({"a": [2**24 + 1]}, {"like": {"a": spec("float32")}}, "16777217"),
        ({"a": [1, None]}, {"like": {"a": spec("int64")}}, "has missing values"),
        ({"a": [2**53 + 1, None]}, {}, "9007199254740993"),
        ({"a": [[1], [2, 3]]}, {"like": {"a": spec("int64", 2)}}, "lengths 1 and 2"),
        ([{"a": [[1]]}, {"a": [[2, 3]]}], {"like": {"a": spec("int64", None)}}, r"table\['a'\]"),
        ([{"a": [1]}, {"a": ["b"]}], {}, "int64 in one batch and string"),
        ({"a": [1], "b": [1, 2]}, {}, "equal lengths"),
        ({"a": [1], 0: [1]}, {}, "must be of one type"),
        (iter([FRAME]), {}, "only once"),
        (TABLE.to_reader(), {}, "only once"),
        ("flights.parquet", {}, "pyarrow.dataset.dataset"),
        (np.ones((2, 2)), {}, "named columns"),
        (FRAME, {"label": "z"}, "label needs the column 'z'"),
        (FRAME, {"label": FRAME["y"]}, "label must name columns"),
        (FRAME[["y"]], {"label": "y"}, "no columns but the label"),
        (FRAME, {"like": {"z": spec("int64")}}, "like needs the column 'z'"),
        (FRAME, {"like": {"a": "int64"}}, r"like\['a'\] must be"),
        (FRAME, {"like": keras.Sequential()}, "named keras.Inputs"),
        (FRAME, {"weights": "w"}, "needs a label"),
        (FRAME, {"label": "y", "weights": "b"}, r"table\['b'\] holds nan"),
        (FRAME, {"label": "y", "weights": [1, 2, 3]}, "3 rows"),
        (FRAME, {"batch_size": 0}, "batch_size"),
        (FRAME, {"seed": 0.5}, "seed"),
    ],
)
def test_refusals(table, options, message):
    with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError), match=message):
        from_table(table, **{"batch_size": 2} | options)


# Files.


def test_a_bad_value_in_a_late_file_is_refused_in_its_epoch(tmp_path):
    files = write(tmp_path, pieces(pa.table({"id": [1, 2, None]}), 2))
    dataset = from_table(ds.dataset(files), 2, like={"id": spec("int64")})
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"table\['id'\] has missing values"):
        list(dataset)


def test_unused_columns_are_not_read(tmp_path):
    [file] = write(tmp_path, [pa.table({"unused": range(999), "id": range(999)})])
    with open(file, "r+b") as opened:
        opened.seek(4)
        opened.write(b"\xff" * 100)
    for opener in OPENERS.values():
        assert rows_of(from_table(opener([file]), 500, columns="id")) == list(range(999))


@pytest.mark.parametrize("shuffle", [False, True])
def test_filters_partitions_and_queries(shuffle, tmp_path, small_buffers):
    table = pa.table({"id": range(60), "part": [n // 20 for n in range(60)]})
    ds.write_dataset(
        table, tmp_path, format="parquet", partitioning=["part"], partitioning_flavor="hive"
    )
    pattern, unordered = f"{tmp_path}/*/*.parquet", duckdb.connect()
    unordered.execute("set preserve_insertion_order = false")
    condition = (ds.field("part") > 0) & (ds.field("id") < 50)
    tables = {
        ds.dataset(tmp_path, partitioning="hive").filter(condition): range(20, 50),
        duckdb.read_parquet(pattern).filter("id < 50"): range(50),
        duckdb.read_parquet(pattern).distinct(): range(60),
        unordered.read_parquet(pattern): range(60),
    }
    lazy = pl.scan_parquet(pattern)
    queries = [(lazy.filter(pl.col("id") < 50), range(50)), (lazy.unique(), range(60))]
    for data, expected in [*tables.items(), *queries]:
        assert sorted(rows_of(from_table(data, 7, columns="id", shuffle=shuffle))) == list(expected)


def test_a_source_that_runs_dry_is_refused():
    relation = duckdb.from_arrow(pa.table({"id": [1.5]}).to_reader())
    dataset = from_table(relation, 2)
    assert rows_of(dataset) == [1.5]
    with pytest.raises(tf.errors.OpError, match=r"only once|consumed"):
        list(dataset)


def test_wide_rows_fill_the_buffer_sooner(monkeypatch):
    monkeypatch.setattr(_batching, "_BUFFER_BYTES", 1000)
    chunks = ([tf.constant(["x" * 100] * 2)] for _ in range(50))
    sizes = [len(x) for [x] in _batching._in_whole_batches(chunks, 1, np.random.default_rng(0))]
    assert sum(sizes) == 100 and max(sizes) <= 10


def test_a_stream_lives_as_long_as_anything_can_read_it():
    source = Chunks([{"id": [1]}, {"id": [2]}])
    alive, iterator = weakref.ref(source), iter(from_table(source, 1).repeat())
    del source
    _batching._traced.cache_clear()
    gc.collect()
    assert [listed(next(iterator)["id"]) for _ in range(3)] == [[1], [2], [1]]
    del iterator
    gc.collect()
    assert alive() is None


# Shuffling, and the rest of tf.data.


def test_each_epoch_is_a_new_permutation(hundred):
    dataset = from_table(hundred, 8, shuffle=True, seed=0)
    epochs = [list(dataset) for _ in range(6)]
    orders = list(map(rows_of, epochs))
    assert dataset.cardinality() == 13 and len(set(map(tuple, orders))) == 6
    for batches, order in zip(epochs, orders, strict=True):
        assert [len(batch["id"]) for batch in batches] == [8] * 12 + [4]
        assert sorted(order) == list(range(100))
        assert rows_of(batches, "tags") == [[n] * (n % 3) for n in order]
    assert max(max(order[:8]) for order in orders) >= 60  # No buffer alone reaches so far.
    tf.random.set_seed(5)
    again = from_table(hundred, 8, shuffle=True, seed=0)
    assert rows_of(again.repeat(2)) == orders[0] + orders[1]
    assert rows_of(from_table(hundred, 8, shuffle=True, seed=1)) != orders[0]


def test_the_default_seed_follows_the_global_one():
    def orders(seed):
        tf.random.set_seed(seed)
        tables = [{"id": range(50)}, {"id": range(50)}, Chunks([{"id": range(50)}])]
        return [rows_of(from_table(table, 50, shuffle=True)) for table in tables]

    first = orders(1)
    assert first == orders(1) and first[0] != first[1]
    for one, other in [
        *zip(first, orders(2), strict=True),
        *zip(orders(None), orders(None), strict=True),
    ]:
        assert one != other


def test_with_the_rest_of_tf_data(hundred):
    dataset, ids = from_table(hundred, 8), list(range(100))
    abandoned = iter(dataset.prefetch(2))
    assert listed(next(abandoned)["id"]) == rows_of(dataset.take(1)) == ids[:8]
    left, right = zip(*zip(dataset, dataset, strict=True), strict=True)
    assert rows_of(left) == rows_of(right) == ids
    assert rows_of(dataset.cache().repeat(2)) == ids * 2

    @tf.function(autograph=False)
    def total():
        return from_table(hundred, 8).reduce(np.int64(0), lambda n, x: n + tf.reduce_sum(x["id"]))

    assert total() == 4950
    gc.collect()
    assert total() == 4950


def test_a_table_in_memory_needs_only_stock_ops_and_can_be_checkpointed(tmp_path):
    dataset = from_table({"id": range(20)}, 3, shuffle=True, seed=1)
    serialized = dataset._as_serialized_graph().numpy()
    assert b"PyFunc" not in serialized and b"Tfco" not in serialized
    iterator = iter(dataset.repeat(3))
    for _ in range(9):
        next(iterator)
    path = tf.train.Checkpoint(iterator=iterator).save(tmp_path / "saved")
    restored = iter(from_table({"id": range(20)}, 3, shuffle=True, seed=1).repeat(3))
    tf.train.Checkpoint(iterator=restored).restore(path)
    rest = rows_of(iterator)
    assert len(rest) == 34 and rows_of(restored) == rest


# Keras.


@pytest.mark.parametrize("structure", [dict, lambda inputs: list(inputs.values())])
def test_a_model_gets_what_adapt_gave_it(structure, flights, tmp_path):
    frame = flights[1500:2000].assign(late=flights["arr_delay"] > 15)
    files = ds.dataset(write(tmp_path, pieces(pa.table(frame), 200)))
    inputs = {"dep_delay": keras.Input([1], name="dep_delay")}
    inputs["tailnum"] = keras.Input([1], dtype="string", name="tailnum")
    scaling, lookup = tfco.layers.StandardScaling(), keras.layers.StringLookup()
    features = keras.Model(
        structure(inputs), [scaling(inputs["dep_delay"]), lookup(inputs["tailnum"])]
    )
    tfco.layers.adapt(features, frame)
    delays, planes = features.predict(from_table(files, 64, like=features), verbose=0)
    expected = (frame["dep_delay"] - frame["dep_delay"].mean()) / frame["dep_delay"].std(ddof=0)
    np.testing.assert_allclose(delays[:, 0], expected, atol=1e-5)
    assert frame["tailnum"].hasnans and planes[frame["tailnum"].notna()].all()


def test_fit_and_evaluate(hundred, capsys):
    inputs = {"id": keras.Input([1], name="id")}
    model = keras.Model(inputs, keras.layers.Dense(1)(inputs["id"]))
    model.compile(keras.optimizers.SGD(1e-4), "mse")
    train = from_table(hundred, 10, like=model, label="id", shuffle=True)
    history = model.fit(train, validation_data=train, epochs=2, shuffle=False).history
    assert model.optimizer.iterations == 20 and history["val_loss"][-1] < 1
    assert "10/10" in capsys.readouterr().out


@pytest.mark.lengthy
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_on_one_thread_with_two_replicas_or_under_jax(backend):
    pytest.importorskip(backend)
    run_python(
        """
        import contextlib, sys
        del sys.modules["scipy"]  # JAX needs it.
        import keras, numpy as np, pyarrow as pa, pyarrow.dataset as ds, tensorflow as tf
        import tf_custom_ops as tfco

        tf.config.threading.set_inter_op_parallelism_threads(1)
        [cpu], half = tf.config.list_physical_devices("CPU"), tf.config.LogicalDeviceConfiguration()
        tf.config.set_logical_device_configuration(cpu, [half, half])
        is_jax = keras.backend.backend() == "jax"
        columns = {"x": np.linspace(-1, 1, 100), "y": np.linspace(-2, 2, 100)}
        batches = tf.data.Dataset.from_tensor_slices(columns).batch(7)
        mapped = batches.map(lambda x: x | {"z": -x["x"] * 2})
        for table in (columns, ds.dataset(pa.table(columns)), mapped):
            mirrored = lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
            with contextlib.nullcontext() if is_jax else mirrored():
                inputs = {"x": keras.Input([1], name="x")}
                model = keras.Model(inputs, keras.layers.Dense(1)(inputs["x"]))
                model.compile(keras.optimizers.SGD(0.3), "mse")
            train = tfco.data.from_table(table, 8, like=model, label="y", shuffle=True)
            model.fit(train, epochs=3, shuffle=False, verbose=0)
            predicted = model.predict(tfco.data.from_table(table, 8, like=model), verbose=0)
            np.testing.assert_allclose(predicted[:, 0], columns["y"], atol=0.01)
        left_open = iter(train.repeat().prefetch(2))
        next(left_open)
        """,
        env=os.environ | {"KERAS_BACKEND": backend},
    )
