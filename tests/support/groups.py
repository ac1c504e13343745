"""What the tests of the group-by datasets share."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2

import tf_custom_ops as tfco
from tf_custom_ops._groups import Groups, Plan
from tf_custom_ops._tables import Table

Reducer = tf.data.experimental.Reducer

SUM = Reducer(lambda _: np.int64(0), lambda total, x: total + x, lambda total: total)
COUNT = Reducer(lambda _: 0, lambda count, _: count + 1, lambda count: count)


def plain(value):
    """An element as Python values that compare with ==. Floats compare by their bits."""
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, tf.SparseTensor):
        return plain((value.indices, value.values, value.dense_shape))
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    if isinstance(value, tf.TensorArray):
        return plain(value.stack())
    if isinstance(value, tf.data.Dataset):
        return elements(value)
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    array = np.asarray(value)
    return (array.shape, array.tobytes()) if array.dtype.kind == "f" else array.tolist()


def elements(iterable):
    return [plain(element) for element in iterable]


def step(iterator):
    """The next element, the class of the error in its place, or None at the end."""
    try:
        return plain(next(iterator))
    except StopIteration:
        return None
    except tf.errors.OpError as error:
        return type(error)


def steps(iterator):
    return list(iter(lambda: step(iterator), None))


def failing_at(dataset, positions):
    """`dataset` with an error in place of some elements, which stops a pass in mid-input."""

    def check(position, element):
        passes = tf.reduce_all(position != tf.constant(positions, tf.int64))
        with tf.control_dependencies([tf.debugging.Assert(passes, [position])]):
            return tf.nest.map_structure(tf.identity, element)

    return dataset.enumerate().map(check)


def unoptimized(dataset):
    """`dataset` as it is written, with nothing that reads ahead."""
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def save(iterator):
    """The state that tf.train.Checkpoint would store, with an entry for each iterator."""
    state = tf.raw_ops.SerializeIterator(resource_handle=iterator._iterator_resource)
    saved = tensor_pb2.TensorProto(dtype="DT_VARIANT", tensor_shape=state.shape.as_proto())
    for part in tf.unstack(state):
        content = saved.FromString(tf.io.serialize_tensor(part).numpy()).tensor_content
        length_ends = next(i for i, byte in enumerate(content) if byte < 0x80)
        saved.variant_val.add().ParseFromString(content[length_ends + 1 :])
    return saved


def restored(dataset, saved):
    iterator = iter(dataset)
    state = tf.io.parse_tensor(saved.SerializeToString(), tf.variant)
    tf.raw_ops.DeserializeIterator(resource_handle=iterator._iterator_resource, serialized=state)
    return iterator


def to_graph(dataset):
    return tf.raw_ops.DatasetToGraphV2(
        input_dataset=tf.data.experimental.to_variant(dataset), strip_device_assignment=True
    ).numpy()


def from_graph(graph, element_spec):
    variant = tf.raw_ops.DatasetFromGraph(graph_def=graph)
    return tf.data.experimental.from_variant(variant, element_spec)


def numbers_with_errors():
    return failing_at(tf.data.Dataset.range(12), [4, 9])


def collecting(key_func, rows=None, **options):
    reducer = Reducer(
        lambda _: ("", tf.zeros([0], tf.int64)),
        lambda state, x: (state[0] + "x", tf.concat([state[1], [x]], 0)),
        lambda marks, rows: (marks, rows),
    )
    rows = numbers_with_errors() if rows is None else rows
    return rows.apply(tfco.data.group_by_reducer(key_func, reducer, **options))


def runs_of_mapped(rows):
    return collecting(lambda x: x // 9, rows.map(lambda x: 3 * x), order="consecutive")


def every_statistic():
    def columns(i):
        x = tf.range(3 * i, 3 * i + 3)
        return {"größe": tf.as_string(x % 2), "n": -x % 3, "x": x, "y": tf.cast(x, tf.float32) / 4}

    return (
        numbers_with_errors()
        .map(columns)
        .apply(
            tfco.data.aggregate(
                ["größe", "n"],
                count=tfco.data.Count(),
                weight=tfco.data.Count(weights="y"),
                exact=tfco.data.Sum("x"),
                sum=tfco.data.Sum("y"),
                mean=tfco.data.Mean("y", weights="x"),
                variance=tfco.data.Variance("y"),
                min=tfco.data.Min("x"),
                max=tfco.data.Max("y"),
                quartiles=tfco.data.Quantiles("y", [0.25, 0.75], weights="x"),
                median=tfco.data.Quantiles("x", 0.5),
            )
        )
    )


def collections(by):
    def columns(i):
        x = tf.range(3 * i, 3 * i + 3)
        pairs = tf.cast(tf.stack([x, -x], 1), tf.float32)
        return {
            "k": x % 2,
            "x": x,
            "text": tf.as_string(x % 5),
            "pairs": pairs,
            "ragged": tf.ragged.range(x % 4),
        }

    results = {
        "rows": tfco.data.Count(),
        "texts": tfco.data.CountDistinct("text"),
        "numbers": tfco.data.CountDistinct("ragged"),
        "recent": tfco.data.List("x", order_by="text", last=3),
        "all": tfco.data.List("text"),
        "sums": tfco.data.Sum("pairs", weights="x"),
    }
    return numbers_with_errors().map(columns).apply(tfco.data.aggregate(by, **results))


def state_of_chunks():
    """Groups whose bytes tests/fixtures/groups holds, so they may not change."""
    results = {
        "n": tfco.data.Count(),
        "mean": tfco.data.Mean("x", weights="w"),
        "variance": tfco.data.Variance("x"),
        "sum": tfco.data.Sum("w"),
        "max": tfco.data.Max("w"),
        "median": tfco.data.Quantiles("x", 0.5, epsilon=0.2),
        "kinds": tfco.data.CountDistinct("w"),
        "last": tfco.data.List("k", order_by="x", last=2),
    }
    rows = np.arange(1200)
    table = {"k": np.where(rows < 9, None, "a"), "x": np.float32(rows % 50), "w": rows % 3}
    groups = Groups(Plan("k", results))
    groups.read(Table(table))
    return groups


def mixed_key(x):
    return tf.as_string(9 - x // 3), x < 2


# tests/fixtures/groups holds a graph and a checkpoint of each, so none may change.
PIPELINES = {
    "compatible": lambda: collecting(lambda x: -x % 3),
    "sorted": lambda: collecting(mixed_key, with_keys=True),
    "first_seen": lambda: collecting(mixed_key, order="first_seen", with_keys=True),
    "consecutive": lambda: collecting(mixed_key, order="consecutive", with_keys=True),
    "aggregate": every_statistic,
    "collections": lambda: collections("k"),
    "no_keys": lambda: collections([]),
    "slices": lambda: runs_of_mapped(tf.data.Dataset.from_tensor_slices(np.arange(14))),
    "unbatch": lambda: runs_of_mapped(tf.data.Dataset.range(14).batch(5).unbatch()),
}
FIXTURE_VERSIONS = [(name, 1) for name in list(PIPELINES)[:5]]
FIXTURE_VERSIONS += [(name, version) for version in (2, 3) for name in PIPELINES]
STEPS_BEFORE_FIXTURE = 2
