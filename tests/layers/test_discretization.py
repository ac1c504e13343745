import keras
import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES, layers, rank_error

import tf_custom_ops as tfco

Layer = tfco.layers.QuantileDiscretization
rows = tf.data.Dataset.from_tensor_slices
TWO_COLUMNS = np.stack([np.arange(1, 101), np.arange(1001, 1101)], axis=1).astype(np.float32)
PROBE = np.float32([[50, 1051], [51, 1050], [np.nan, np.inf]])
PROBE_BINS = [[0, 1], [1, 0], [2, 1]]


def adapted(data, num_bins=2, sample_weight=None, **options):
    return layers.adapted(Layer(num_bins, **options), data, sample_weight)


@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist, lambda x: rows(x).batch(7)])
def test_each_column_has_its_own_bins(hold):
    layer = adapted(hold(TWO_COLUMNS))
    np.testing.assert_allclose(layer.bin_boundaries, [[50.5], [1050.5]])
    assert layer(PROBE).numpy().tolist() == PROBE_BINS
    assert layer(PROBE[0]).numpy().tolist() == PROBE_BINS[0]
    assert layer(PROBE[None]).numpy().tolist() == [PROBE_BINS]


def test_small_batches_with_nulls(capsys):
    values = np.random.default_rng(0).lognormal(size=100_000)
    layer = Layer(num_bins=10, epsilon=0.01)
    layer.adapt(rows(np.append(values, [np.nan] * 32)).batch(32))
    assert rank_error(values, np.arange(1, 10) / 10, layer.bin_boundaries[0]) <= 0.01
    assert "3126/3126" in capsys.readouterr().out


def test_weights():
    values, weights = [1.0, 2.0, 3.0, 1000.0], [1, 1, 6, 0]
    assert adapted(values, sample_weight=weights).bin_boundaries == pytest.approx(2.5)
    layer = layers.adapted(Layer(2), rows((values, weights)).batch(3), weighted=True)
    assert layer.bin_boundaries == pytest.approx(2.5)


def test_a_pair_holds_labels():
    pairs = rows(([1.0, 2, 3, 4, 5, 6], [0, 0, 0, 0, 1, 1])).batch(4)
    assert adapted(pairs).bin_boundaries == pytest.approx(3.5)


def test_a_list_of_arrays_is_refused():
    with pytest.raises(TypeError, match=r"iter\(data\).*np.stack\(data\)"):
        adapted([np.array([10, 20, 30]), np.array([40, 50, 60])])


def test_steps_end_an_endless_dataset():
    layer = Layer(2)
    layer.adapt(tf.data.Dataset.counter().batch(10), steps=10, verbose=False)
    assert layer.bin_boundaries == pytest.approx(49.5)


@pytest.mark.parametrize(
    "values", [1_700_000_000 + np.arange(6), 2**62 + np.arange(6), 1 + np.arange(6) * 2.0**-52]
)
def test_full_precision(values):
    layer = adapted(values, num_bins=3)
    model = keras.Sequential([keras.Input([], dtype=values.dtype.name), layer])
    for call in (layer, tf.function(layer), tf.function(layer, jit_compile=True), model):
        assert call(values).numpy().tolist() == [0, 0, 1, 1, 2, 2]
    assert layer(values.tolist()).numpy().tolist() == [0, 0, 1, 1, 2, 2]


def test_a_sequential_without_an_input_does_not_round_to_float32():
    values = 1_700_000_000 + np.arange(6)[:, None]
    bins = keras.Sequential([adapted(values, num_bins=3)]).predict(values, verbose=0)
    assert bins.ravel().tolist() == [0, 0, 1, 1, 2, 2]


def test_input_of_another_kind_than_the_adapted_data():
    assert adapted([0.25, 0.75])([0, 1]).numpy().tolist() == [0, 1]
    assert adapted([2**53, 2**53 + 1])([2.0**53, 2.0**53 + 2]).numpy().tolist() == [0, 1]


def test_a_column_of_nan_gets_no_nan_boundaries():
    layer = adapted([[1, np.nan], [2, np.nan]])
    assert layer([[5, 5], [0, np.nan]]).numpy().tolist() == [[1, 0], [0, 2]]


@pytest.mark.parametrize("shape", [[6], [6, 1], [2, 3]])
@pytest.mark.parametrize("mode", ["int", "one_hot", "multi_hot", "count"])
def test_output_modes_are_those_of_discretization(mode, shape):
    values = np.float32([0, 0, 1, 2, 3, 3]).reshape(shape)
    layer = adapted(np.arange(4.0), num_bins=4, output_mode=mode)
    stock = keras.layers.Discretization([*layer.bin_boundaries[0], 1e9], output_mode=mode)
    np.testing.assert_array_equal(layer(values), stock(values))
    symbolic = layer(keras.Input(batch_shape=shape))
    assert (symbolic.shape, symbolic.dtype) == (layer(values).shape, layer(values).dtype)


@pytest.mark.parametrize("adapt_first", [False, True])
def test_saving(adapt_first, tmp_path):
    data, probe = np.repeat([0.0, 1.0], 50)[:, None], np.float32([[-1], [0], [1], [np.nan]])
    model = keras.Sequential([keras.Input([1]), Layer(num_bins=5)])
    if adapt_first:
        model.layers[0].adapt(data)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    calls = [loaded, tf.function(loaded), lambda x: loaded.predict(x, verbose=0)]
    for call in calls:
        if adapt_first:
            np.testing.assert_array_equal(call(probe), model(probe))
            continue
        with pytest.raises((RuntimeError, tf.errors.InvalidArgumentError), match="adapt"):
            call(probe)
    loaded.layers[0].adapt(data)
    for call in calls:
        np.testing.assert_array_equal(call(probe), [[0], [0], [1], [5]])


def test_a_layer_on_its_own_saves_too(tmp_path):
    keras.saving.save_model(keras.Sequential([Layer(3)]), tmp_path / "unbuilt.keras")
    assert keras.saving.load_model(tmp_path / "unbuilt.keras").layers[0].num_bins == 3
    keras.saving.save_model(adapted(TWO_COLUMNS), tmp_path / "layer.keras")
    assert keras.saving.load_model(tmp_path / "layer.keras")(PROBE).numpy().tolist() == PROBE_BINS


def test_a_saved_layer_of_format_1():
    model = keras.saving.load_model(FIXTURES / "sketch_v1" / "layer.keras")
    assert model.layers[0].bin_boundaries.tolist() == [[50], [1050]]
    assert model(PROBE - 1).numpy().tolist() == model.predict(PROBE - 1).tolist() == PROBE_BINS


def test_in_a_dataset_and_in_training():
    layer = adapted(TWO_COLUMNS, output_mode="one_hot")
    assert rows(PROBE).batch(2).map(layer).element_spec == tf.TensorSpec([None, 2, 3])
    model = keras.Sequential([layer, keras.layers.Flatten(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(TWO_COLUMNS, TWO_COLUMNS[:, 0] >= 50, epochs=5, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_an_unbatched_dataset_is_refused():
    with pytest.raises(ValueError, match="may be rows or batches"):
        adapted(rows(TWO_COLUMNS))
    with pytest.raises(ValueError, match=r"data\['x'\]"):
        adapted(rows({"x": TWO_COLUMNS, "label": TWO_COLUMNS[:, 0]}), columns="x")


def test_an_integer_dtype_is_that_of_the_bins():
    assert adapted(TWO_COLUMNS, dtype="int32")(PROBE).dtype == tf.int32


def test_a_pair_of_arrays_is_not_taken_for_two_rows():
    with pytest.raises(TypeError, match="pass x alone"):
        adapted((np.ones(5), np.ones(5)))


def test_calling_before_adapt_is_refused():
    with pytest.raises(RuntimeError, match="call its adapt"):
        Layer(3)(PROBE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer(np.ones([2, 3])), r"2 columns, but inputs have shape \(2, 3\)"),
        (lambda layer: layer.adapt(np.ones([2, 3])), "built for 2 columns, but data has 3"),
        (lambda layer: layer.adapt(np.ones([0, 2])), "no values to adapt to"),
        (lambda layer: layer.adapt(rows(PROBE).batch(1).take(0)), "no values to adapt to"),
        (lambda layer: layer.adapt(rows(PROBE).repeat()), "endless"),
        (lambda layer: layer.adapt(PROBE, steps=1), "steps applies to a dataset only"),
        (
            lambda layer: layer(tf.ragged.constant([[1.0], [2]])),
            "so inputs must be dense",
        ),
        (lambda layer: Layer(300, dtype="uint8"), "uint8 cannot hold the bins of num_bins=300"),
        (lambda layer: Layer(0), "num_bins must be between"),
        (lambda layer: Layer(2, output_mode="tf_idf"), "output_mode must be .* got 'tf_idf'"),
    ],
)
def test_a_mistake_changes_nothing(call, message):
    layer = adapted(TWO_COLUMNS)
    with pytest.raises(ValueError, match=message):
        call(layer)
    assert layer(PROBE).numpy().tolist() == PROBE_BINS


def test_bins_of_infinite_values_count_as_learned():
    assert adapted([1, np.inf])([1, np.inf]).numpy().tolist() == [0, 1]
    assert Layer(bin_boundaries=[np.inf])([1]) == 0
