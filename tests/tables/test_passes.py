"""What holds for every pass over a dataset."""

import gc
import itertools

import numpy as np
import pytest
import tensorflow as tf
from support import stopped_by_ctrl_c

import tf_custom_ops as tfco

rows = tf.data.Dataset.from_tensor_slices
PASSES = [
    lambda data: tfco.quantiles(data, 0.5),
    lambda data: tfco.layers.QuantileDiscretization(2).adapt(data, verbose=False),
]


@pytest.mark.parametrize("run", PASSES)
def test_endless_data_is_refused(run, tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n2\n")
    endless = tf.data.experimental.make_csv_dataset(str(tmp_path / "rows.csv"), 2)
    for data in (endless, endless.unbatch().filter(lambda row: True).batch(2), itertools.count()):
        with pytest.raises(ValueError, match="endless"):
            run(data)
    run(endless.take(3))


def test_a_mixture_that_stops_with_its_shortest_part_is_not_endless():
    def mix(*parts, stop=True):
        return tf.data.Dataset.sample_from_datasets(parts, seed=0, stop_on_empty_dataset=stop)

    short, endless = rows([5, 5, 5]), rows([5]).repeat()
    mixed = mix(endless, short)
    for data in (mixed, mixed.batch(2).prefetch(1), tf.data.Dataset.zip(mixed, endless)):
        assert tfco.quantiles(data, 1) == 5
    for data in (
        mix(endless, endless),
        mix(endless, short, stop=False).batch(2),
        mixed.repeat(),
        mixed.concatenate(endless),
        tf.data.Dataset.zip(endless, endless),
        tf.data.Dataset.random(0),
    ):
        with pytest.raises(ValueError, match="endless"):
            tfco.quantiles(data, 1)


@pytest.mark.parametrize("hold", [list, tf.constant])
def test_a_mixture_never_reaches_the_end_of_a_part_of_weight_0(hold):
    def mix(*parts, weights, stop=True):
        return tf.data.Dataset.sample_from_datasets(parts, hold(weights), 0, stop)

    short, endless = rows([5, 5, 5]), rows([5]).repeat()
    assert tfco.quantiles(mix(endless, short, short, weights=[0.5, 0.5, 0]), 1) == 5
    with pytest.raises(ValueError, match="endless"):
        tfco.quantiles(mix(endless, endless, short, weights=[0.5, 0.5, 0]), 1)
    if hold is tf.constant:  # TensorFlow itself drops such a part if the weights are a list.
        with pytest.raises(ValueError, match="endless"):
            tfco.quantiles(mix(short, short, weights=[1.0, 0], stop=False), 1)


def test_vectors_are_batches_only_if_they_were_batched():
    def mean(data):
        return tfco.aggregate(data, [], x=tfco.data.Mean("x"))["x"].tolist()

    vectors, numbers = rows({"x": [[1, 100], [3, 300]]}), rows({"x": [1, 100, 3, 300]})
    made = tf.data.Dataset.from_generator(vectors.__iter__, output_signature=vectors.element_spec)
    for data in (
        vectors,
        made,
        vectors.batch(2).unbatch(),
        vectors.map(lambda row: row | {"k": 1}),
    ):
        with pytest.raises(ValueError, match=r"table\['x'\] have the shape \(2,\).*batch\(n\)"):
            mean(data)
    with pytest.raises(ValueError, match="may be rows or batches"):
        tfco.layers.StandardScaling().adapt(vectors.map(lambda row: row["x"]))
    assert mean(vectors.batch(2)) == [[2, 200]]
    batches = numbers.batch(2, drop_remainder=True)
    for data in (
        batches,
        batches.map(dict).cache(),
        rows([0]).flat_map(lambda _: numbers.batch(2, True)),
    ):
        assert mean(data) == [101]


@pytest.mark.parametrize("run", PASSES)
def test_ctrl_c_ends_a_pass_that_would_take_years(run):
    with stopped_by_ctrl_c():
        run(tf.data.Dataset.range(2**60).batch(32))


@pytest.mark.parametrize("run", PASSES)
def test_a_pass_leaves_no_sketch_behind(run):
    def count_sketches():
        gc.collect()
        return sum(type(each) is tfco.QuantileSketch for each in gc.get_objects())

    before, kept = count_sketches(), tfco.QuantileSketch()
    run(rows({"a": np.arange(9.0), "b": np.arange(9)}).batch(2))
    assert count_sketches() == before + 1, f"more than {kept} is alive"


@pytest.mark.parametrize(
    "shapes",
    [[(3,), (0,), (5,)], [(), (), ()], [(2, 2), (1, 2), (2, 3), (70_000, 3), (1, 3)], [(), (2,)]],
)
def test_joining_keeps_every_value_in_order(shapes):
    sizes = np.cumsum([0] + [int(np.prod(shape)) for shape in shapes])
    parts = [np.arange(a, b).reshape(s) for a, b, s in zip(sizes, sizes[1:], shapes, strict=False)]
    data = tf.data.Dataset.from_generator(
        lambda: parts, output_signature=tf.TensorSpec(None, "int64")
    )
    data = data.map(lambda x: {"x": x, "unused": tf.ragged.range([1]), "text": tf.as_string(x)})
    for name in ("x", "text"):
        [found] = tfco.aggregate(data, [], found=tfco.data.List(name))["found"]
        assert list(map(int, found)) == list(range(sizes[-1]))


def test_one_weight_for_each_batch():
    batches = rows(([[1, 2], [3, 4]], [1, 9]))
    assert tfco.quantiles(batches, 0.5, weighted=True) == 3


def test_an_error_of_the_dataset_reaches_the_caller():
    data = rows([1.0, np.inf]).map(lambda x: tf.debugging.check_numerics(x, "ours"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="ours"):
        tfco.quantiles(data, 0.5)


def test_progress(capsys):
    tfco.quantiles(tf.data.Dataset.range(100).batch(10), 0.5)
    assert capsys.readouterr().out == ""
    tfco.quantiles(tf.data.Dataset.range(100).batch(10), 0.5, verbose=True)
    assert "10/10" in capsys.readouterr().out
