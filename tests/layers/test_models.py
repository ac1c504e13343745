"""`tfco.layers.adapt` of a whole model, and of Keras's layers in a dict."""

import keras
import numpy as np
import pandas as pd
import polars as pl
import pytest
import tensorflow as tf
from support.layers import adapted, assert_same

import tf_custom_ops as tfco
from tf_custom_ops.layers import GroupStatistics, QuantileDiscretization, StandardScaling

random = np.random.default_rng(0)
WORDS = ["the", "Cat", "sat", "on", "a", "mat!"]
ROWS = {
    "miles": np.float32(random.lognormal(size=90)),
    "day": random.integers(9, size=90),
    "city": np.array(WORDS, object)[random.integers(6, size=90)],
    "note": np.array([" ".join(random.choice(WORDS, n % 4 + 1)) for n in range(90)], object),
    "late": random.integers(2, size=90),
}
DTYPES = {"miles": "float32", "day": "int64", "city": "string", "note": "string"}
COLUMNS = {name: tf.constant(ROWS[name])[:, None] for name in DTYPES}

OF_KERAS = {
    "normalization": ("miles", keras.layers.Normalization),
    "discretization": ("miles", lambda: keras.layers.Discretization(num_bins=4)),
    "strings": ("city", lambda: keras.layers.StringLookup(max_tokens=5)),
    "integers": (
        "day",
        lambda: keras.layers.IntegerLookup(12, output_mode="one_hot", pad_to_max_tokens=True),
    ),
    "words": ("note", lambda: keras.layers.TextVectorization(output_sequence_length=3)),
    "tf_idf": (
        "note",
        lambda: keras.layers.TextVectorization(
            9, ngrams=2, output_mode="tf_idf", pad_to_max_tokens=True
        ),
    ),
}


class Counted:
    """Batches that count how often they are read."""

    def __init__(self, size=25):
        self.size, self.passes = size, 0

    def __iter__(self):
        self.passes += 1
        for start in range(0, 90, self.size):
            yield {name: part[start : start + self.size] for name, part in ROWS.items()}


def new_inputs(names=DTYPES):
    return {name: keras.Input([1], dtype=DTYPES[name], name=name) for name in names}


def call(model):
    """Keras 3.10 mixes up the columns of a dict that has more than the model takes."""
    return model({name: COLUMNS[name] for name in model.input})


def by_its_own_adapt(layer, column):
    layer.adapt(column)
    return layer(column)


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        pl.DataFrame(ROWS).lazy(),
        tf.data.Dataset.from_tensor_slices((ROWS, ROWS["late"])).batch(7),
    ],
    ids=["dict", "lazy", "dataset"],
)
def test_keras_layers_end_up_as_by_their_own_adapt(data):
    inputs = new_inputs()
    model = keras.Model(
        inputs, {kind: make()(inputs[name]) for kind, (name, make) in OF_KERAS.items()}
    )
    tfco.layers.adapt(model, data)
    expected = {
        kind: by_its_own_adapt(make(), COLUMNS[name]) for kind, (name, make) in OF_KERAS.items()
    }
    assert_same(model(COLUMNS), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", OF_KERAS)
def test_in_a_dict_one_of_keras_reads_the_column_of_its_key(kind):
    name, make = OF_KERAS[kind]
    layers = {name: make(), "any name": StandardScaling(columns="miles")}
    tfco.layers.adapt(layers, iter([pd.DataFrame(ROWS)]))
    assert_same(layers[name](COLUMNS[name]), by_its_own_adapt(make(), COLUMNS[name]), rtol=1e-5)
    assert abs(np.mean(layers["any name"](ROWS)["miles"])) < 1e-6


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.scale = keras.layers.Normalization()

    def build(self, input_shape):
        self.scale.build(input_shape)

    def call(self, inputs):
        return self.scale(tf.cond(tf.size(inputs) > 0, lambda: 3 * inputs, lambda: inputs))


def deep_model():
    """Three levels: the lookup and the logarithm's bins, the rates by both, and their scaling."""
    inputs = new_inputs(["miles", "city"])
    inner = keras.Sequential([keras.Input([1]), QuantileDiscretization(3, name="bins")])
    keys = {
        "band": inner(keras.ops.log(inputs["miles"])),
        "city": keras.layers.StringLookup(name="lookup")(inputs["city"]),
    }
    rates = GroupStatistics(
        list(keys), {"rate": tfco.data.Mean("late")}, folds=False, name="rates"
    )(keys)
    scaled = Block()(rates["rate"])
    return keras.Model(inputs, [scaled, keras.layers.Dense(1)(scaled)])


def test_each_layer_learns_from_what_the_model_gives_it():
    model, data = deep_model(), Counted()
    trained = [weight.numpy() for weight in model.trainable_weights]
    tfco.layers.adapt(model, data)
    assert data.passes == 3
    np.testing.assert_equal([weight.numpy() for weight in model.trainable_weights], trained)

    frame = pd.DataFrame(ROWS)
    rates = frame.groupby([pd.qcut(frame["miles"], 3), "city"], observed=True)["late"].transform(
        "mean"
    )
    assert_same(call(model)[0][:, 0], (rates - rates.mean()) / rates.std(ddof=0), rtol=1e-5)


def test_an_iterator_is_refused_untouched_if_it_is_needed_twice():
    batches = iter(Counted())
    with pytest.raises(ValueError, match="read 3 times"):
        tfco.layers.adapt(deep_model(), batches)
    assert len(list(batches)) == 4


def test_a_failure_in_a_later_pass_changes_no_layer():
    model = deep_model()
    tfco.layers.adapt(model, ROWS)
    before = call(model)[0]
    with pytest.raises(ValueError, match="no values to adapt to in 'late'"):
        tfco.layers.adapt(
            model, ROWS | {"miles": ROWS["miles"] * 9, "city": ["x"] * 90, "late": [None] * 90}
        )
    assert_same(call(model)[0], before)


def test_layers_that_were_given_their_state_are_left_alone_and_cost_no_pass():
    inputs = new_inputs(["miles", "city", "note"])
    outputs = [
        QuantileDiscretization(bin_boundaries=[1])(inputs["miles"]),
        keras.layers.Discretization([1.0])(inputs["miles"]),
        keras.layers.Normalization(mean=1, variance=4)(inputs["miles"]),
        keras.layers.StringLookup(vocabulary=["on"])(inputs["city"]),
        keras.layers.TextVectorization(vocabulary=["on"], output_sequence_length=1)(inputs["note"]),
    ]
    given = keras.Model(
        inputs, keras.layers.concatenate([keras.ops.cast(x, "float32") for x in outputs])
    )
    before, model = call(given), keras.Model(inputs, StandardScaling()(given(inputs)))
    tfco.layers.adapt(model, iter(Counted()))
    assert_same(call(given), before)
    assert_same(call(model), adapted(StandardScaling(), before)(before))


def test_a_shared_layer_learns_from_every_call():
    inputs, layer = [keras.Input([], name=name) for name in "ab"], StandardScaling()
    model = keras.Model(inputs, [layer(each) for each in inputs])
    columns = [np.float32([0]), np.float32([4])]
    pairs = tf.data.Dataset.from_tensors((tuple(columns), [1]))
    named, batches = dict(zip("ab", columns, strict=True)), iter([(columns, [1])])
    for data in (columns, named, pairs, (columns, [1]), batches):
        tfco.layers.adapt(model, data)
        assert model(columns) == [-1, 1]
    with pytest.raises(ValueError, match=f"{layer.name} would have to learn from its own results"):
        tfco.layers.adapt(keras.Model(inputs[0], layer(layer(inputs[0]))), columns[0])


def test_one_of_keras_under_two_names_learns_from_both():
    lookup = keras.layers.StringLookup()
    tfco.layers.adapt({"origin": lookup, "dest": lookup}, {"origin": ["EWR"], "dest": ["IAH"]})
    assert set(lookup.get_vocabulary()) == {"[UNK]", "EWR", "IAH"}


def test_the_reserved_tokens_of_a_lookup():
    lookup, scaling = keras.layers.IntegerLookup(mask_token=1, oov_token=2), StandardScaling()
    with pytest.raises(ValueError, match=r"other than \[1, 2\]"):
        tfco.layers.adapt({"first": scaling, "x": lookup}, {"x": [1, 2]})
    assert not scaling.built
    tfco.layers.adapt(keras.Sequential([keras.Input([1], dtype="int64"), lookup]), [1, 7])
    assert lookup.get_vocabulary() == [1, 2, 7]


def test_a_layer_that_only_inverts_is_left_alone():
    ours, theirs = adapted(StandardScaling(), [[10], [30]]), keras.layers.Normalization(invert=True)
    theirs.adapt(np.float32([[0], [2]]))
    last = StandardScaling()
    model = keras.Model(scaled := keras.Input([1]), last(theirs(ours.inverse(scaled))))
    tfco.layers.adapt(model, iter([[[-1], [1]]]))
    assert last.to_table()["mean"] == 21


def test_an_input_in_a_dict_takes_no_column_of_another_name():
    model = keras.Model(
        {"miles": (miles := keras.Input([], name="miles"))}, StandardScaling()(miles)
    )
    with pytest.raises(ValueError, match="needs the column 'miles'"):
        tfco.layers.adapt(model, {"km": [1, 2]})


@pytest.mark.parametrize("inputs", [[], [keras.Input([2])]], ids=["unbuilt", "built"])
@pytest.mark.parametrize("hold", [np.asarray, pd.DataFrame])
def test_a_sequential_of_a_matrix(inputs, hold):
    matrix = np.float32(np.c_[ROWS["miles"], ROWS["day"]])
    layers = [keras.layers.Normalization(), QuantileDiscretization(2), keras.layers.Dense(1)]
    model = keras.Sequential([*inputs, *layers])
    tfco.layers.adapt(model, hold(matrix), weights := ROWS["late"])
    assert model(matrix).shape == (90, 1)
    assert_same(
        layers[1](layers[0](matrix)), adapted(QuantileDiscretization(2), matrix, weights)(matrix)
    )


def test_predict_sees_the_new_state_and_resuming_adds():
    inner = keras.Sequential([keras.Input([1]), keras.layers.Normalization()])
    model = keras.Sequential([keras.Input([1]), inner])
    for values in ([[0], [2]], [[10], [12]]):
        tfco.layers.adapt(model, values)
        for each in (model, inner):
            assert each.predict(np.float32(values), verbose=0).tolist() == [[-1], [1]]
    with pytest.raises(ValueError, match="Keras's own"):
        tfco.layers.adapt(model, [[1]], reset_state=False)
    model = keras.Sequential([keras.Input([1]), StandardScaling(resumable=True)])
    for values in ([[0]], [[4]]):
        tfco.layers.adapt(model, values, reset_state=False)
    assert model(np.float32([[4]])) == 1


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"miles": None}, ValueError, "the model needs the column 'miles'"),
        ({"late": None}, ValueError, "rates needs the column 'late'"),
        ({"miles": np.ones([90, 2])}, ValueError, r"data\['miles'\] must have rows of shape \[1\]"),
        ({"miles": ROWS["city"]}, TypeError, r"data\['miles'\] must hold float32"),
    ],
)
def test_mistakes(change, error, message):
    table = {name: part for name, part in (ROWS | change).items() if part is not None}
    with pytest.raises(error, match=message):
        tfco.layers.adapt(deep_model(), table)


def lookup_of(kind, **options):
    """Returns a layer, a model of it, and a function that makes data of letters."""
    layer = getattr(keras.layers, kind)(**options)
    dtype = "int64" if kind == "IntegerLookup" else "string"
    model = keras.Sequential([keras.Input([1], dtype=dtype), layer])
    return layer, model, lambda text: [[ord(c) if dtype == "int64" else c] for c in text]


def letters_of(layer):
    tokens = layer.get_vocabulary(include_special_tokens=False)
    return "".join(each if isinstance(each, str) else chr(each) for each in tokens)


@pytest.mark.parametrize("kind", ["StringLookup", "IntegerLookup", "TextVectorization"])
def test_no_token_loses_its_id(kind, tmp_path):
    layer, model, data = lookup_of(kind)
    tfco.layers.adapt(model, data("aab"))
    tfco.layers.adapt(model, data("aabbbc"))
    assert letters_of(layer) == "abc"
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    tfco.layers.adapt(loaded, data("cdde"), reset_state=False)
    assert letters_of(loaded.layers[0]) == "abcde"
    layer.set_vocabulary(np.ravel(data("zy")))
    tfco.layers.adapt({"x": layer}, {"x": data("yyx")})
    assert letters_of(layer) == "zyx"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_tokens": 4}, "abd"),
        ({"output_mode": "one_hot"}, "ab"),
        ({"output_mode": "tf_idf"}, "ab"),
        ({"output_mode": "count", "max_tokens": 4, "pad_to_max_tokens": True}, "abd"),
    ],
)
def test_tokens_are_appended_where_there_is_room(options, expected):
    layer = keras.layers.StringLookup(**options)
    layer.adapt(list("aab"))
    model = keras.Sequential([keras.Input([1], dtype="string"), layer, StandardScaling()])
    tfco.layers.adapt(model, [[c] for c in "bcdd"])
    assert letters_of(layer) == expected
    assert abs(np.mean(model(tf.constant([[c] for c in "bcdd"])))) < 1e-6


@pytest.mark.parametrize("kind", ["StringLookup", "TextVectorization"])
@pytest.mark.parametrize(
    "make", [lambda n: keras.layers.Embedding(n, 2), keras.layers.CategoryEncoding]
)
def test_no_id_is_appended_that_the_next_layer_cannot_take(kind, make):
    layer, inner, data = lookup_of(kind)
    tfco.layers.adapt(inner, data("aab"))
    after = keras.Sequential([keras.layers.Identity(), make(layer.vocabulary_size() + 1)])
    model = keras.Sequential([keras.Input([1], dtype="string"), inner, after])
    tfco.layers.adapt(model, data("bccd"))
    assert letters_of(layer) == "abc"


@pytest.mark.parametrize(
    ("words", "mode"),
    [(["a", "a", None], "one_hot"), (["a\nb", "c"], "int"), (["a\nb", "c"], "tf_idf")],
)
def test_tokens_that_keras_cannot_write_as_lines_keep_their_ids(words, mode, tmp_path):
    _, model, _ = lookup_of("StringLookup", output_mode=mode)
    tfco.layers.adapt(model, words)
    model.save(tmp_path / "model.keras")
    served = tf.constant([[word or ""] for word in words])
    assert_same(keras.saving.load_model(tmp_path / "model.keras")(served), model(served))


def test_a_lookup_that_cannot_be_filled_changes_no_layer():
    old = keras.layers.StringLookup(output_mode="one_hot")
    old.adapt(list("abcd"))
    clone, scaling = old.from_config(old.get_config()), keras.layers.Normalization()
    with pytest.raises(ValueError, match="room for exactly 4 tokens, but data holds 2"):
        tfco.layers.adapt({"x": scaling, "k": clone}, {"x": [1, 2], "k": ["a", "b"]})
    assert not scaling.built and not letters_of(clone)


class Median(keras.layers.Normalization):
    def adapt(self, data):
        super().adapt(np.median(data, 0, keepdims=True) + np.float32([[-1], [1]]))


class Words(keras.layers.TextVectorization):
    def update_state(self, data):
        super().update_state(tf.strings.substr(data, 0, 3))


class Clipped(StandardScaling):
    def adapt(self, data):
        super().adapt(np.clip(data, 0, 1))


class Shift(keras.Layer):
    def adapt(self, data):
        self.shift = np.min(data)

    def call(self, inputs):
        return inputs


@pytest.mark.parametrize("kind", [Median, Words, Clipped, Shift])
def test_a_layer_that_adapts_in_its_own_way_is_refused(kind):
    inputs = keras.Input([1], dtype="string" if kind is Words else None)
    for layers in keras.Sequential([inputs, kind()]), {"x": kind()}:
        with pytest.raises(TypeError, match=f"is a {kind.__name__}, whose own"):
            tfco.layers.adapt(layers, {"x": [1.0, 2.0]})


def test_such_a_layer_can_be_left_alone():
    model = keras.Sequential([keras.Input([1]), first := Median(), last := StandardScaling()])
    first.adapt(values := np.float32([[0], [1], [8]]))
    first.adapt = None
    tfco.layers.adapt(model, values)
    assert last.to_table()["mean"] == 2


def test_keras_layers_skip_nan():
    matrix = np.float32([[np.nan, 1], [0, np.nan], [500, 3], [1000, np.nan]])
    model = keras.Sequential([keras.Input([2]), keras.layers.Normalization()])
    tfco.layers.adapt(model, iter([matrix[:1], matrix[1:]]))
    assert_same(model(matrix), (matrix - np.nanmean(matrix, 0)) / np.nanstd(matrix, 0), rtol=1e-6)

    bins, own = (keras.layers.Discretization(num_bins=2) for _ in range(2))
    tfco.layers.adapt({"x": bins}, {"x": [*matrix[:, 0], np.nan, np.nan]})
    own.adapt(matrix[1:, 0])
    assert bins.bin_boundaries == own.bin_boundaries
    tfco.layers.adapt({"x": bins}, {"x": [-np.inf, 1, 2, 3, np.inf]})
    assert 1 < bins.bin_boundaries[0] <= 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3, np.inf], "an infinity"),
        ([1e160, 2e160], "too large for float32"),
        ([-1e30, 1e30], "too large for float32"),
        ([np.nan], "only NaN"),
        (1.7e9 + np.arange(4) * 10, "too close for float32"),
    ],
)
def test_what_keras_normalization_cannot_hold_is_refused(values, message):
    inputs, layer = keras.Input([1], dtype="float64", name="x"), keras.layers.Normalization()
    for layers in keras.Model({"x": inputs}, layer(inputs)), {"x": layer}:
        with pytest.raises(ValueError, match=rf"columns \['x'\] holds .*{message}"):
            tfco.layers.adapt(layers, {"x": values})
    assert layer.adapt_mean.numpy() == 0


def test_too_many_levels_are_refused_at_once():
    layers = [keras.layers.Normalization() for _ in range(30)]
    data = Counted()
    with pytest.raises(ValueError, match=r"last of 30 levels.* the limit is 16"):
        tfco.layers.adapt(keras.Sequential([keras.Input([1], name="miles"), *layers]), data)
    assert data.passes == 0


def test_a_layer_in_a_model_learns_what_it_would_alone():
    frame = pd.DataFrame(
        {"k": ["a", "a", None, None], "t": pd.date_range("2013-01-01", periods=4, freq="10s")}
    )
    alone, inside = (StandardScaling(columns="t", by="k", missing_is_key=True) for _ in range(2))
    inputs = {n: keras.Input([], dtype=d, name=n) for n, d in [("k", "string"), ("t", "int64")]}
    alone.adapt(frame, verbose=False)
    tfco.layers.adapt(keras.Model(inputs, inside(inputs)), frame)
    served = {"k": tf.constant([""]), "t": tf.constant([1356998430 * 10**6])}
    assert alone(served)["t"] == inside(served)["t"] == 1
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="microseconds"):
        inside(served | {"t": served["t"] // 10**6})
