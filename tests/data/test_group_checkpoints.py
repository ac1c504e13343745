"""Storing the group-by datasets and their iterators."""

import functools
import pickle
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from fixtures.make_group_fixtures import grouped_rows
from support import FIXTURES
from support.groups import (
    FIXTURE_VERSIONS,
    PIPELINES,
    STEPS_BEFORE_FIXTURE,
    SUM,
    Reducer,
    elements,
    from_graph,
    restored,
    save,
    step,
    steps,
    to_graph,
    unoptimized,
)
from tensorflow.core.framework import tensor_pb2

import tf_custom_ops as tfco

group_by = tfco.data.group_by_reducer
REFUSED = "cannot restore this checkpoint"


@functools.cache
def pipeline(name):
    return unoptimized(PIPELINES[name]())


@functools.cache
def outcomes(name):
    return steps(iter(pipeline(name)))


def saved_after(dataset, count):
    iterator = iter(dataset)
    for _ in range(count):
        step(iterator)
    return save(iterator)


@pytest.mark.parametrize("name", PIPELINES)
def test_resumes_from_every_point(name):
    iterator = iter(pipeline(name))
    for done in range(len(outcomes(name)) + 2):
        saved = save(iterator)
        assert steps(restored(pipeline(name), saved)) == outcomes(name)[done:]
        iterator = restored(pipeline(name), saved)
        step(iterator)


@pytest.mark.parametrize("name", ["sorted", "consecutive", "aggregate"])
def test_train_checkpoint_rewinds_an_iterator(name, tmp_path):
    iterator = iter(PIPELINES[name]().ignore_errors().prefetch(1))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path = checkpoint.write(str(tmp_path / "iterator"))
    rest = elements(iterator)
    checkpoint.read(path).assert_consumed()
    assert rest and elements(iterator) == rest


@pytest.mark.parametrize("order", ["sorted", "consecutive"])
def test_sparse_and_dataset_states_resume(order):
    reducer = Reducer(
        lambda key: (tf.SparseTensor([[0]], [key], [1]), tf.data.Dataset.range(0)),
        lambda state, x: (state[0] * x, state[1].concatenate(tf.data.Dataset.range(x, x + 1))),
        lambda sparse, rows: (sparse, rows),
    )
    groups = tf.data.Dataset.range(6).apply(group_by(lambda x: x // 2, reducer, order=order))
    assert elements(restored(groups, saved_after(groups, 1))) == elements(groups)[1:]


@pytest.mark.parametrize(("name", "version"), FIXTURE_VERSIONS)
def test_fixtures_open(name, version):
    folder = FIXTURES / "groups"
    saved = tensor_pb2.TensorProto.FromString((folder / f"{name}_v{version}.iterator").read_bytes())
    assert steps(restored(pipeline(name), saved)) == outcomes(name)[STEPS_BEFORE_FIXTURE:]
    graph = (folder / f"{name}_v{version}.graph").read_bytes()
    assert steps(iter(from_graph(graph, pipeline(name).element_spec))) == outcomes(name)


def test_a_stored_checkpoint_and_export_of_every_statistic():
    folder = FIXTURES / "groups" / "0.2.0"
    expected = pickle.loads((folder / "groups_of_rows.pickle").read_bytes())
    iterator = iter(grouped_rows())
    tf.train.Checkpoint(iterator=iterator).read(str(folder / "iterator")).assert_consumed()
    assert elements(iterator) == elements(expected[1:])

    loaded = tf.saved_model.load(folder / "saved_model")
    for name, column in loaded.groups().items():
        wanted = [group[name][-1] if name == "largest" else group[name] for group in expected]
        np.testing.assert_array_equal(column, wanted)
    assert loaded.bins([0, 999, np.nan]).numpy().tolist() == [0, 2, 2]


def test_rows_are_counted_on_after_a_checkpoint():
    weights = np.where(np.isin(np.arange(40), [12, 37]), -1, 1)
    rows = tf.data.Dataset.from_tensor_slices({"w": weights}).batch(10)
    groups = unoptimized(rows.apply(tfco.data.aggregate([], n=tfco.data.Count(weights="w"))))
    iterator = restored(groups, saved_after(groups, 1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 37 has -1"):
        next(iterator)
    assert next(iterator)["n"] == 20


@pytest.mark.parametrize("name", PIPELINES)
def test_graph_round_trip(name):
    copy = from_graph(to_graph(pipeline(name)), pipeline(name).element_spec)
    assert steps(iter(copy)) == outcomes(name)


def test_saved_model(tmp_path):
    def sums(rows):
        return rows.apply(group_by(lambda x: x % module.modulus, SUM))

    def counts(rows):
        return rows.map(lambda x: {"k": x // 4}).apply(
            tfco.data.aggregate("k", n=tfco.data.Count())
        )

    module = tf.Module()
    module.modulus = tf.Variable(np.int64(2))
    module.run = tf.function(
        lambda n: [
            f(tf.data.Dataset.range(n)).batch(9).get_single_element() for f in (sums, counts)
        ],
        input_signature=[tf.TensorSpec([], tf.int64)],
    )
    module.dataset = tf.data.Dataset.range(4).apply(group_by(lambda x: x < 1, SUM))
    module.first = tf.function(lambda: next(iter(module.dataset)), input_signature=[])
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert elements(loaded.run(5)) == [[6, 4], {"k": [0, 1], "n": [4, 1]}]
    assert loaded.first() == 6


@pytest.mark.parametrize("transform", [tf.data.experimental.group_by_reducer, group_by])
def test_external_state_is_refused_on_request(transform):
    groups = tf.data.Dataset.range(3).apply(
        transform(lambda x: tf.random.uniform([], 0, 2, tf.int64), SUM)
    )
    iterator = iter(groups)
    with pytest.raises(tf.errors.FailedPreconditionError, match="stateful"):
        tf.raw_ops.SerializeIterator(
            resource_handle=iterator._iterator_resource, external_state_policy=2
        )


def test_symbolic_checkpoints_are_refused():
    options = tf.data.Options()
    options.experimental_symbolic_checkpoint = True
    with pytest.raises(tf.errors.UnimplementedError, match="symbolic"):
        saved_after(pipeline("sorted").with_options(options), 3)


def reducing(key_func=lambda x: x % 3, start=0, transform=group_by, **options):
    reducer = Reducer(lambda _: start, lambda state, _: state + state, tf.size)
    return tf.data.Dataset.range(9).apply(transform(key_func, reducer, **options))


def aggregating(statistic, by="a"):
    rows = tf.data.Dataset.range(9).map(lambda x: {"a": x % 3, "b": x, "c": -x})
    return rows.apply(tfco.data.aggregate(by, result=statistic))


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (reducing, lambda: reducing(order="first_seen")),
        (reducing, lambda: reducing(with_keys=True)),
        (reducing, lambda: reducing(tf.as_string)),
        (reducing, lambda: reducing(start=0.0)),
        (lambda: reducing(start=tf.zeros(2)), lambda: reducing(start=tf.zeros(3))),
        (lambda: reducing(transform=tf.data.experimental.group_by_reducer), reducing),
        (reducing, lambda: aggregating(tfco.data.Count())),
        (lambda: aggregating(tfco.data.Min("b")), lambda: aggregating(tfco.data.Max("b"))),
        (lambda: aggregating(tfco.data.Min("b")), lambda: aggregating(tfco.data.Min("c"))),
        (lambda: aggregating(tfco.data.Min("b")), lambda: aggregating(tfco.data.Min("b"), "c")),
        (
            lambda: aggregating(tfco.data.Mean("b")),
            lambda: aggregating(tfco.data.Mean("b", weights="b")),
        ),
        (
            lambda: aggregating(tfco.data.Quantiles("b", 0.5, epsilon=0.1)),
            lambda: aggregating(tfco.data.Quantiles("b", 0.5, epsilon=0.01)),
        ),
    ],
)
def test_a_checkpoint_of_another_pipeline_is_refused(written, read):
    saved = saved_after(unoptimized(written()), 1)
    with pytest.raises(tf.errors.OpError, match=REFUSED):
        restored(unoptimized(read()), saved)


class Forgery:
    """A checkpoint whose entries for our iterator can be changed."""

    def __init__(self, name, tensor_types):
        self.dataset = pipeline(name)
        self.saved = saved_after(self.dataset, 1)
        (self.part,) = [part for part in self.saved.variant_val if b"@@state" in part.metadata]
        self.prefix, *keys = self.part.metadata.split(b"@@")
        dtypes = [*(tensor_types * len(keys))[: len(keys) - 1], tf.string]
        tensors = tf.raw_ops.UncompressElement(
            compressed=tf.io.parse_tensor(self.part.tensors[0].SerializeToString(), tf.variant),
            output_types=dtypes,
            output_shapes=[None] * len(keys),
        )
        self.entries = dict(zip(keys, tensors, strict=True))
        self.state = self.entries[b"state"].numpy()

    def restore(self, **changes):
        """An entry that is changed to None is left out."""
        entries = self.entries | {key.encode(): value for key, value in changes.items()}
        entries = {key: value for key, value in entries.items() if value is not None}
        self.part.metadata = b"@@".join([self.prefix, *entries])
        del self.part.tensors[:]
        self.part.tensors.extend(map(tf.make_tensor_proto, entries.values()))
        return restored(self.dataset, self.saved)

    def refuse(self, words=REFUSED, **changes):
        with pytest.raises(tf.errors.OpError, match=words):
            self.restore(**changes)


def with_checksum(body):
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.fixture(
    params=[
        ("sorted", [tf.string, tf.int64]),
        ("consecutive", [tf.string, tf.bool, tf.int64]),
        ("aggregate", []),
    ],
    ids=lambda case: case[0],
)
def forgery(request):
    forgery = Forgery(*request.param)
    assert steps(forgery.restore()) == outcomes(request.param[0])[1:]
    return forgery


def test_a_damaged_state_is_refused(forgery):
    state = forgery.state
    for end in np.linspace(0, len(state) - 1, 3, dtype=int):
        forgery.refuse("cut short or damaged", state=state[:end])
        forgery.refuse("damaged", state=state[:end] + bytes([state[end] ^ 1]) + state[end + 1 :])
    forgery.refuse(state=7)
    forgery.refuse(state=[state, state])
    forgery.refuse("format version 4", state=with_checksum(b"\4" + state[1:-4]))


def test_a_right_checksum_does_not_excuse_wrong_fields(forgery):
    fields, tensor_count = forgery.state[:-12], forgery.state[-12:-4]
    for end in np.linspace(0, len(fields) - 1, 8, dtype=int):
        forgery.refuse(state=with_checksum(fields[:end] + tensor_count))
    forgery.refuse("more than its groups", state=with_checksum(fields + b"\0" + tensor_count))
    forgery.refuse(state=with_checksum(fields + struct.pack("<Q", 2**60)))


def test_a_missing_or_unfit_entry_is_refused(forgery):
    for key in forgery.entries:
        forgery.refuse(**{key.decode(): None})
        forgery.refuse(**{key.decode(): 0.5})
        forgery.refuse(**{key.decode(): tf.stack([forgery.entries[key]] * 2)})
