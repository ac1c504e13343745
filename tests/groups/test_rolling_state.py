"""`tfco.RollingState`."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import FIXTURES
from support.rolling import STATISTICS, assert_results, by_all_pairs, random_case, random_rows

import tf_custom_ops as tfco
from tf_custom_ops.data import Count, List, Max, Mean, Sum, Variance

BAD = tf.errors.InvalidArgumentError
HOUR = timedelta(hours=1)
SMALL = {"rows": Count(), "sum": Sum("x"), "last": List("x", last=2)}
EVENTS = {"k": ["a", "b", "a", "a"], "t": [3, 1, 1, 2], "x": [30, 5, 10, 20]}
ASKING = {"k": ["a", "b", "c"], "t": [4, 4, 4]}
ANSWERS = {"rows": [3, 1, 0], "sum": [60, 5, 0], "last": [[20, 30], [5], []]}


def small(events=None):
    state = tfco.RollingState("k", "t", 5, SMALL)
    if events:
        state.update(events)
    return state


def plain(results):
    return {
        name: each.to_list() if isinstance(each, tf.RaggedTensor) else each.numpy().tolist()
        for name, each in results.items()
    }


def tensors(columns):
    return {name: tf.constant(np.array(column)) for name, column in columns.items()}


@pytest.mark.parametrize("seed", range(24))
def test_any_order_of_calls_agrees_with_a_loop_over_all_pairs(seed):
    random = np.random.default_rng(seed)
    times, window, lag, by = random_case(random)
    state = tfco.RollingState(by, "t", window, STATISTICS, lag=lag)
    events, forgotten = random_rows(random, 0, times), -np.inf
    for action in random.choice(["update", "update", "forget", "store"], 7):
        if action == "update":
            more = state.update(random_rows(random, random.choice([1, 10, 60]), times))
            events = {name: events[name] + more[name] for name in events}
        elif action == "forget":
            state.forget(before := times[random.integers(len(times) // 2)])
            forgotten = max(forgotten, before)
        else:
            state = pickle.loads(pickle.dumps(state))
        allowed = [time for time in times if time - lag - (window or 0) >= forgotten]
        if refused := [time for time in times if time not in allowed]:
            with pytest.raises(BAD, match=r"column 't': the window of row 0 .* were forgotten"):
                state.lookup({"k": ["a"], "j": [7], "t": refused[-1:]})
        at = random_rows(random, 6 if allowed else 0, allowed or times)
        assert_results(state.lookup(at, "u"), by_all_pairs(events, by, window, lag, at, "u"))


def test_served_features_equal_those_of_the_table(flights, tmp_path):
    rows = flights[:20_000][["tailnum", "origin", "arr_delay"]].copy()
    rows["scheduled"] = pd.to_datetime(flights.time_hour[:20_000])
    rows["arrived"] = rows.scheduled + pd.to_timedelta(flights.air_time[:20_000], "min")
    statistics = {"mean": Mean("arr_delay"), "max": Max("arr_delay"), "flights": Count()}
    statistics |= {"planes": Count("tailnum"), "variance": Variance("arr_delay")}
    arguments = ["tailnum", "origin"], "arrived", 72 * HOUR, statistics
    expected = tfco.rolling(rows, *arguments, at_time="scheduled", lag=HOUR)

    def in_tensors(column):
        if column.dtype.kind == "M":
            return tf.constant(column.dt.tz_localize(None).to_numpy("M8[us]").view(np.int64))
        return tf.constant(column if column.dtype.kind == "f" else column.fillna("").tolist())

    columns = {name: in_tensors(rows[name]) for name in rows}
    specs = {name: tf.TensorSpec([None], each.dtype, name) for name, each in columns.items()}
    model = tf.Module()
    model.state = state = tfco.RollingState(*arguments, lag=HOUR)
    state.update(rows[10_000:])
    update = tf.function(lambda **events: {"time": state.update(events)["arrived"]})
    predict = tf.function(lambda **rows: state.lookup(rows, at_time="scheduled"))
    signatures = {"predict": predict, "update": update}
    signatures = {name: each.get_concrete_function(**specs) for name, each in signatures.items()}
    tf.saved_model.save(model, tmp_path, signatures)

    served, replica = (tf.saved_model.load(tmp_path) for _ in range(2))
    served.signatures["update"](**{name: each[:10_000] for name, each in columns.items()})
    found = pd.DataFrame(plain(served.signatures["predict"](**columns)))[list(statistics)]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-13, atol=0)
    assert found["mean"].equals(expected["mean"])
    assert replica.signatures["predict"](**columns)["flights"].numpy()[:5000].max() == 0


def test_a_session_keeps_the_state_between_runs(tmp_path):
    model = tf.Module()
    model.state = state = small(EVENTS)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def step(t):
        rows = {"k": tf.fill(tf.shape(t), "a"), "t": t, "x": t}
        return {"rows": state.lookup(state.update(rows))["rows"]}

    tf.saved_model.save(model, tmp_path, step)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(tmp_path))
        signature = graph.signature_def["serving_default"]
        fetch, feed = signature.outputs["rows"].name, signature.inputs["t"].name
        assert [session.run(fetch, {feed: [time]})[0] for time in (4, 5)] == [3, 4]


def test_in_a_dataset_each_row_sees_those_before_it():
    state = small()

    def step(row):
        features = state.lookup(row)
        state.update(row)
        return features

    rows = tf.data.Dataset.from_tensor_slices({"k": ["a"] * 3, "t": [1, 2, 3], "x": [7, 8, 9]})
    features = rows.map(step)
    assert features.element_spec["sum"] == tf.TensorSpec([], tf.float64)
    assert [plain(each)["last"] for each in features] == [[], [7], [7, 8]]


def test_in_a_function():
    state = small()
    with pytest.raises(ValueError, match="'x', whose dtype is not known yet"):
        tf.function(state.lookup)(tensors(ASKING))
    state.update(pd.DataFrame(EVENTS)[:0])
    lookup = tf.function(lambda rows: state.lookup(rows)).get_concrete_function(tensors(ASKING))
    tf.function(lambda: state.update(EVENTS))()
    assert plain(lookup(tensors(ASKING))) == ANSWERS
    columns = {name: column[:, None] for name, column in tensors(ASKING).items()}
    assert plain(tf.function(state.lookup)(columns)) == ANSWERS
    tf.function(state.forget)(tf.constant(2))
    with pytest.raises(BAD, match="reaches back to -1, but the events before 2 were forgotten"):
        lookup(tensors(ASKING))


def test_threads_see_whole_updates():
    state = tfco.RollingState("k", "t", None, {"rows": Count(), "last": List("s", last=1)})
    keys = tf.range(50)

    def work(time):
        seen = state.lookup({"k": keys, "t": tf.fill([50], 99)})["rows"]
        state.update({"k": keys, "t": tf.fill([50], time), "s": tf.fill([50], str(time))})
        return len(set(seen.numpy()))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(40))) == {1}
    assert plain(state.lookup({"k": [49], "t": [99]})) == {"rows": [40], "last": [[b"39"]]}


def test_times_and_keys_mean_the_same_from_tables_and_tensors():
    state = tfco.RollingState("k", "t", HOUR, {"rows": Count()})
    noon = np.datetime64("2024-01-01T12:00", "ns")
    micros = noon.astype("M8[us]").astype(np.int64)
    state.update({"k": np.uint8([1, 1]), "t": noon + np.array([-1, 1])})
    state.update({"k": tf.constant([1.0, np.nan]), "t": tf.constant([micros - 1] * 2)})
    for rows in (
        {"k": [1], "t": [datetime(2024, 1, 1, 12)]},
        tensors({"k": np.uint64([1]), "t": [micros]}),
        tensors({"k": [True], "t": [float(micros)]}),
    ):
        assert plain(state.lookup(rows)) == {"rows": [2]}
    state.forget(datetime(2024, 1, 1, 11))
    assert plain(state.lookup(tensors({"k": [1, 1], "t": [micros, -(2**63)]}))) == {"rows": [2, 0]}
    with pytest.raises(TypeError, match="int64 microseconds"):
        state.lookup({"k": tf.constant([1]), "t": tf.constant([1.7e15])})
    with pytest.raises(TypeError, match="before holds numbers"):
        state.forget(5)


def test_forget_frees_events_and_keys():
    state, empty = small(EVENTS), len(small().to_bytes())
    state.update({"k": ["a"], "t": [2**63 - 1], "x": [1]})  # A wrong time drops nothing.
    assert plain(state.lookup(ASKING)) == ANSWERS
    state.forget(np.inf)
    state.update(EVENTS)
    assert len(state.to_bytes()) == empty
    total = tfco.RollingState("k", "t", None, {"sum": Sum("t"), "last": List("t", last=2)})
    total.update({"k": [0] * 1000, "t": range(1000)})
    total.forget(1000)
    assert len(total.to_bytes()) < 1000
    assert plain(total.lookup({"k": [0], "t": [1000]})) == {"sum": [499_500], "last": [[998, 999]]}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: s.update({"k": ["c", "d"], "t": [1, 2], "w": [1, -1]}), BAD, "'w'.* row 1"),
        (
            lambda s: s.update([{"k": ["c"], "t": [1], "w": [w]} for w in (1, 1, np.nan)]),
            BAD,
            "'w'.* row 2",
        ),
        (lambda s: s.update({"k": [1], "t": [1], "w": [1]}), BAD, "'k' holds int64, but has held"),
        (lambda s: s.lookup({"k": [1], "t": [1]}), BAD, "'k' holds int64, but has held"),
        (lambda s: s.update(tensors({"k": ["c"], "t": [1, 2], "w": [1]})), BAD, "equal lengths"),
        (
            lambda s: s.update(tensors({"k": ["c"], "t": [1], "w": ["1"]})),
            TypeError,
            "real numbers",
        ),
        (lambda s: s.update(tensors({"k": ["c"], "t": [1]})), ValueError, "needs the column 'w'"),
        (lambda s: s.forget(np.nan), ValueError, "before must be one time"),
        (lambda s: s.forget(tf.constant(np.nan)), BAD, "before must be one time"),
        (lambda s: s.forget(datetime(2024, 1, 1)), TypeError, "before holds times"),
    ],
)
def test_a_refused_call_changes_nothing(call, error, message):
    state = tfco.RollingState("k", "t", 5, {"weight": Count(weights="w")})
    state.update({"k": ["a"], "t": [1], "w": [2]})
    before = state.to_bytes()
    with pytest.raises(error, match=message):
        call(state)
    assert state.to_bytes() == before


def test_checkpoints_and_damaged_bytes(tmp_path):
    path = tf.train.Checkpoint(state=small(EVENTS)).write(str(tmp_path / "state"))
    tf.train.Checkpoint(state=(restored := small())).read(path).assert_consumed()
    assert plain(restored.lookup(ASKING)) == ANSWERS
    with pytest.raises(BAD, match=r'made for .*"window": "5".*"window": "6"'):
        tf.train.Checkpoint(state=tfco.RollingState("k", "t", 6, SMALL)).read(path)
    data = restored.to_bytes()
    for damaged, message in ((data[:-1], "damaged"), (b"TFRS\2" + data[5:], "later release")):
        with pytest.raises(BAD, match=message):
            tfco.RollingState.from_bytes(damaged)


def test_a_keras_file_holds_the_state_of_a_layer(tmp_path):
    class Recent(keras.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.state = small(tensors({name: np.array(x)[:0] for name, x in EVENTS.items()}))

        def call(self, rows):
            return self.state.lookup(rows)["sum"]

    layer = Recent()
    layer.state.update(EVENTS)
    inputs = {n: keras.Input((), dtype=t, name=n) for n, t in (("k", "string"), ("t", "int64"))}
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras", {"Recent": Recent})
    assert model.predict(tensors(ASKING), verbose=0).tolist() == ANSWERS["sum"]


@pytest.mark.parametrize("form", ["bytes", "pickle", "saved_model"])
def test_the_first_format_still_opens(form):
    folder = FIXTURES / "rolling_v1"
    rows = tensors({"k": ["a", "b"], "j": [7, 7], "t": [100 * 3600 * 10**6] * 2})
    if form == "saved_model":
        found = tf.saved_model.load(folder / "saved_model").lookup(rows)
    elif form == "pickle":
        found = pickle.loads((folder / "state.pickle").read_bytes()).lookup(rows)
    else:
        found = tfco.RollingState.from_bytes((folder / "state.bin").read_bytes()).lookup(rows)
    found, seen = plain(found), np.arange(99)
    assert found.pop("words") == [[b"97", b"98"], []]
    assert found.pop("last") == [[98], []]
    assert {name: values[0] for name, values in found.items()} == pytest.approx(
        {"rows": 99, "weight": 198, "sum": seen.sum(), "weighted_sum": 2 * seen.sum(), "mean": 49}
        | {"weighted_mean": 49, "variance": seen.var(ddof=1), "min": 0, "max": 98}
    )
