"""The quantile ops in every mode, and on ordinary mistakes. test_reference.py has the bits."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from support import run_capped

import tf_custom_ops as tfco

ops = tfco.raw_ops
Invalid = tf.errors.InvalidArgumentError
NAN, INF = np.nan, np.inf


def floats(*lists):
    return [tf.cast(tf.constant(numbers), tf.float32) for numbers in lists]


def make(*features, weights=(1,), epsilon=0.01):
    return ops.BoostedTreesMakeQuantileSummaries(
        float_values=floats(*features), example_weights=floats(weights)[0], epsilon=epsilon
    )


def bucketize(features, boundaries):
    buckets = ops.BoostedTreesBucketize(
        float_values=floats(*features), bucket_boundaries=floats(*boundaries)
    )
    return as_lists(buckets)


def as_lists(tensors):
    return [tensor.numpy().tolist() for tensor in tensors]


class Streams:
    def __init__(self, handle=None):
        if handle is None:
            handle = ops.BoostedTreesQuantileStreamResourceHandleOp(shared_name=uuid.uuid4().hex)
        self.on = {"quantile_stream_resource_handle": handle}

    def create(self, num_streams=2, epsilon=0.01, **options):
        ops.BoostedTreesCreateQuantileStreamResource(
            **self.on, epsilon=epsilon, num_streams=num_streams, **options
        )
        return self

    def exists(self):
        return bool(ops.IsBoostedTreesQuantileStreamResourceInitialized(**self.on))

    def add(self, *summaries):
        ops.BoostedTreesQuantileStreamResourceAddSummaries(**self.on, summaries=floats(*summaries))
        return self

    def flush(self, num_buckets=3, quantiles=False):
        ops.BoostedTreesQuantileStreamResourceFlush(
            **self.on, num_buckets=num_buckets, generate_quantiles=quantiles
        )
        return self

    def take_summaries(self, count=2):
        return as_lists(ops.BoostedTreesFlushQuantileSummaries(**self.on, num_features=count))

    def boundaries(self, count=2):
        get = ops.BoostedTreesQuantileStreamResourceGetBucketBoundaries
        return as_lists(get(**self.on, num_features=count))

    def deserialize(self, *lists):
        ops.BoostedTreesQuantileStreamResourceDeserialize(
            **self.on, bucket_boundaries=floats(*lists)
        )
        return self


ROW = [[1, 1, 0, 1]]
NO_ROWS = np.zeros([0, 4])


def learn_and_bucketize(values):
    """Uses all ten ops, in graphs too."""
    on = Streams().on
    steps = [
        lambda: ops.BoostedTreesCreateQuantileStreamResource(**on, epsilon=0.01, num_streams=1),
        lambda: ops.BoostedTreesQuantileStreamResourceAddSummaries(**on, summaries=summaries),
        lambda: ops.BoostedTreesFlushQuantileSummaries(**on, num_features=1),
        lambda: ops.BoostedTreesQuantileStreamResourceAddSummaries(**on, summaries=results[-1]),
        lambda: ops.BoostedTreesQuantileStreamResourceFlush(**on, num_buckets=4),
        lambda: ops.BoostedTreesQuantileStreamResourceGetBucketBoundaries(**on, num_features=1),
        lambda: ops.BoostedTreesQuantileStreamResourceDeserialize(
            **on, bucket_boundaries=results[-1]
        ),
        lambda: ops.IsBoostedTreesQuantileStreamResourceInitialized(**on),
    ]
    summaries = ops.BoostedTreesMakeQuantileSummaries(
        float_values=[values], example_weights=[1.0], epsilon=0.01
    )
    results = []
    for step in steps:
        with tf.control_dependencies(tf.nest.flatten(results)):
            results.append(step())
    buckets = ops.BoostedTreesBucketize(float_values=[values], bucket_boundaries=results[5])
    return results[5][0], buckets[0], results[-1]


def in_session(function, values):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(function(tf.constant(values)))


MODES = {
    "eager": lambda function, values: function(tf.constant(values)),
    "function": lambda function, values: tf.function(function, autograph=False)(
        tf.constant(values)
    ),
    "map": lambda function, values: next(iter(tf.data.Dataset.from_tensors(values).map(function))),
    "session": in_session,
}


@pytest.mark.parametrize("mode", MODES)
def test_every_mode(mode):
    values = np.arange(1000, dtype=np.float32)
    boundaries, buckets, initialized = MODES[mode](learn_and_bucketize, values)
    np.testing.assert_array_equal(boundaries, [0, 254, 506, 999])
    np.testing.assert_array_equal(buckets, np.searchsorted(boundaries, values))
    assert initialized


@pytest.mark.parametrize(
    "call",
    [
        lambda: make([[1.0]]),
        lambda: make([1.0], weights=1),
        lambda: make([1.0], epsilon=[0.1]),
        lambda: Streams().add([1, 1, 0, 1]),
        lambda: Streams().flush([3]),
        lambda: Streams().deserialize(1),
        lambda: bucketize([[1], [1, 2]], [[1], [1]]),
    ],
)
def test_wrong_shapes_fail_while_a_graph_is_built(call):
    with tf.Graph().as_default(), pytest.raises(ValueError, match=r"rank|must be equal"):
        call()


@pytest.mark.parametrize(
    ("name", "inputs"),
    [("BoostedTreesBucketize", []), ("BoostedTreesMakeQuantileSummaries", [[1.0], 0.1])],
)
def test_no_features(name, inputs):
    """Only a Session runs such an op: eagerly, TensorFlow skips one that has no output."""
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        count = {"num_features": tf.compat.v1.AttrValue(i=0)}
        op = graph.create_op(name, list(map(tf.constant, inputs)), attrs=count)
        with pytest.raises(Invalid, match="float_values must hold a feature"):
            session.run(op)


class TestMake:
    @pytest.mark.parametrize(
        ("features", "options", "message"),
        [
            ([[1, 2, 3]], {"weights": [1, 2]}, "example_weights must hold 1 or 3 weights, got 2"),
            ([[1], [1, 2]], {}, r"float_values\[1\] has 2 values"),
            ([[1, 2], [1]], {}, r"float_values\[1\] has 1 values"),
            *[
                ([[1]], {"epsilon": e}, "epsilon must be above 0")
                for e in (0, -1, 1e-40, NAN, 1, 2)
            ],
            ([[1]], {"epsilon": [0.1]}, r"epsilon must be a scalar, got shape \[1\]"),
            ([[1, 2]], {"weights": [1, NAN]}, r"example_weights\[1\] is nan"),
            ([[1, 2]], {"weights": [INF]}, r"example_weights\[0\] is inf"),
            ([[1, 2]], {"weights": [3e38]}, "overflows float32"),
            ([np.arange(1e4)], {"weights": [1e35], "epsilon": 0.1}, "overflows float32"),
        ],
    )
    def test_mistakes(self, features, options, message):
        with pytest.raises(Invalid, match=f"BoostedTreesMakeQuantileSummaries: .*{message}"):
            make(*features, **options)

    def test_other_ranks_are_flattened(self):
        assert as_lists(make(1, weights=1)) == [ROW]
        flat = make([1, 2, 3, 4], weights=[4, 3, 2, 1])
        assert as_lists(make([[1, 2], [3, 4]], weights=[[4, 3], [2, 1]])) == as_lists(flat)

    @pytest.mark.parametrize(
        ("values", "weights"), [([], [1]), ([], []), ([1, 2], [0]), ([1, 2], [0, -1]), ([NAN], [1])]
    )
    def test_nothing_to_summarize(self, values, weights):
        assert make(values, weights=weights)[0].shape == (0, 4)

    @pytest.mark.parametrize("weights", [np.ones(1), np.linspace(0.1, 2, 20000)])
    def test_nan_is_skipped_like_a_weight_of_zero(self, weights):
        rng = np.random.default_rng(0)
        values, is_null = rng.normal(size=20000).round(2), rng.random(20000) < 0.03
        with_nan = make(np.where(is_null, NAN, values), weights=weights)
        assert as_lists(with_nan) == as_lists(make(values, weights=np.where(is_null, 0, weights)))


class TestResource:
    @pytest.mark.parametrize(
        ("options", "message"),
        [
            *[({"epsilon": e}, "epsilon must be above 0") for e in (0, -1, NAN, 1, 2)],
            ({"epsilon": [0.1]}, "epsilon must be a scalar"),
            ({"num_streams": [1]}, "num_streams must be a scalar"),
            ({"num_streams": -1}, "num_streams must be between 0 and 1048576, got -1"),
            *[({"max_elements": m}, f"max_elements .* got {m}") for m in (0, -1, 2**63 - 1)],
        ],
    )
    def test_create_mistakes(self, options, message):
        streams = Streams()
        with pytest.raises(Invalid, match=message):
            streams.create(**options)
        assert not streams.exists()

    def test_no_streams(self):
        streams = Streams().create(0).add().flush()
        assert streams.boundaries(0) == streams.take_summaries(0) == []

    def test_a_second_create_is_validated_then_ignored(self):
        streams = Streams().create(max_elements=2**62).add(ROW, ROW).create(5)
        with pytest.raises(Invalid):
            streams.create(epsilon=0)
        assert streams.take_summaries() == [ROW, ROW]

    def test_lifetime_and_names(self):
        streams = Streams().create()
        assert streams.exists()
        tf.raw_ops.DestroyResourceOp(resource=streams.on["quantile_stream_resource_handle"])
        assert not streams.exists()
        Streams(ops.BoostedTreesQuantileStreamResourceHandleOp()).create()
        assert Streams(tf.raw_ops.BoostedTreesQuantileStreamResourceHandleOp()).exists()

    @pytest.mark.parametrize(
        "call",
        [
            lambda streams: streams.add(ROW),
            Streams.flush,
            Streams.take_summaries,
            Streams.boundaries,
            lambda streams: streams.deserialize([1]),
        ],
    )
    def test_wrong_handles(self, call):
        with pytest.raises(tf.errors.NotFoundError):
            call(Streams())
        variable = tf.Variable(1)
        assert not Streams(variable.handle).exists()
        for wrong in (call, Streams.create):
            with pytest.raises(Invalid, match="wrong type"):
                wrong(Streams(variable.handle))
        with pytest.raises(Invalid, match="resource handle"):
            call(Streams(tf.reshape(variable.handle, [1])[:0]))

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda s: s.add(ROW), "number of summaries is 1, but the resource has 2"),
            (lambda s: s.add(ROW, ROW, ROW), "number of summaries is 3"),
            (lambda s: s.add(ROW, [[1, 1, 0]]), r"summaries\[1\] must have shape .* got \[1,3\]"),
            (lambda s: s.add(ROW, ROW[0]), r"summaries\[1\] must have shape .* got \[4\]"),
            (lambda s: s.add(ROW, [[2, 1, 0, 1], [1, 1, 1, 2]]), "row 1 has 1 after 2"),
            (lambda s: s.add(ROW, [[1, -1, 0, 1]]), "not negative, but row 0 has -1"),
            (lambda s: s.add(ROW, [[NAN, 1, 0, 1]]), "row 0 has the value NaN"),
            (lambda s: s.add(ROW, [[1, 1, NAN, 1]]), "must be finite"),
            (lambda s: s.add(ROW, [[2, 2.0**127, 0, 2.0**127]]), "overflows float32"),
            (lambda s: s.take_summaries(1), "num_features is 1"),
            (lambda s: s.take_summaries(3), "num_features is 3"),
            (lambda s: s.boundaries(1), "num_features is 1"),
            (lambda s: s.deserialize([1]), "number of bucket_boundaries is 1"),
            (lambda s: s.deserialize([1], [1], [1]), "number of bucket_boundaries is 3"),
            (lambda s: s.deserialize([1], [[1]]), r"bucket_boundaries\[1\] must be a vector"),
            (lambda s: s.flush([3]), "num_buckets must be a scalar"),
            *[
                (lambda s, k=k, mode=mode: s.flush(k, mode), f"num_buckets .* got {k}")
                for k in (1, 0, -1)
                for mode in (False, True)
            ],
        ],
    )
    def test_a_mistake_changes_nothing(self, call, message):
        heavy = [[1, 2.0**127, 0, 2.0**127]]
        streams = Streams().create().add(ROW, heavy).deserialize([7], [8])
        with pytest.raises(Invalid, match=message):
            call(streams)
        assert streams.boundaries() == [[7], [8]]
        assert streams.take_summaries() == [ROW, heavy]

    def test_an_empty_stream(self):
        streams = Streams().create().add(ROW, NO_ROWS).deserialize([7], [8])
        with pytest.raises(tf.errors.FailedPreconditionError, match="stream 1 is empty"):
            streams.flush(quantiles=True)
        assert streams.boundaries() == [[7], [8]]
        assert streams.flush().boundaries() == [[1], []]
        assert streams.flush().boundaries() == [[], []]

    @pytest.mark.parametrize("quantiles", [False, True])
    def test_two_buckets_are_the_extremes_even_where_rounding_hides_them(self, quantiles):
        summaries = make(np.arange(5), weights=[1, 2**26, 2**26, 2**26, 1])
        assert Streams().create(1).add(*summaries).flush(2, quantiles).boundaries(1) == [[0, 4]]

    def test_ranks_that_drifted_are_accepted(self):
        drifted = [[1, 1, 0, 0.9999999], [2, 1, 1.0000001, 2]]
        assert Streams().create(1).add(drifted).flush().boundaries(1) == [[1, 2]]

    def test_deserialize_stores_boundaries_as_given_and_keeps_the_streams(self):
        streams = Streams().create(1).add(ROW).deserialize([3, 1, 1, NAN])
        np.testing.assert_array_equal(streams.boundaries(1), [[3, 1, 1, NAN]])
        assert streams.take_summaries(1) == [ROW]

    def test_threads_lose_no_weight_and_see_no_half_state(self):
        streams = Streams().create().deserialize([0], [0])
        summaries = make(np.arange(500), np.arange(500))

        def work(number):
            taken = 0
            for _ in range(50):
                streams.add(*summaries).deserialize([number] * number, [number] * number)
                first, second = streams.boundaries()
                assert first == second
                first, second = streams.take_summaries()
                assert first == second
                taken += first[-1][3] if first else 0
            return taken

        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(work, range(1, 5))) == 4 * 50 * 500


class TestBucketize:
    def test_ties_nan_and_values_past_the_end(self):
        assert bucketize([[0, 1, 1.5, 2, 3, 9, NAN]], [[1, 2, 3]]) == [[0, 0, 1, 1, 2, 2, 0]]

    def test_what_stock_tolerates(self):
        assert bucketize([[0, 1, 2, 3, 4]], [[3, 1, 2]]) == [[0, 0, 2, 2, 2]]
        assert bucketize([[[0], [5]], [5], []], [[1, 2], [[1, 2]], [1]]) == [[0, 1], [1], []]

    @pytest.mark.parametrize(
        ("features", "boundaries", "message"),
        [
            ([np.ones([2, 2])], [[1]], r"float_values\[0\] must have shape .* got \[2,2\]"),
            ([[1], np.ones([2, 0])], [[1], [1]], r"float_values\[1\] .* got \[2,0\]"),
            ([1], [[1]], r"float_values\[0\] .* got \[\]"),
            ([[1]], [[[1]]], r"bucket_boundaries\[0\] must be a vector"),
            ([[1]], [[1], [1]], r"[Ee]xpected|inputs"),
        ],
    )
    def test_mistakes(self, features, boundaries, message):
        with pytest.raises(Invalid, match=message):
            bucketize(features, boundaries)

    def test_a_feature_long_enough_to_be_shared_between_threads(self):
        values = np.random.default_rng(0).normal(size=300_001).astype(np.float32)
        boundaries = np.sort(values[:300])
        expected = np.minimum(np.searchsorted(boundaries, values), 299)
        np.testing.assert_array_equal(bucketize([values], [boundaries]), [expected])


@pytest.mark.lengthy
def test_limits_and_tiny_epsilons_under_a_cap():
    printed = run_capped(
        """
        ops = tfco.raw_ops

        def create(name, **options):
            handle = ops.BoostedTreesQuantileStreamResourceHandleOp(shared_name=name)
            on = {"quantile_stream_resource_handle": handle}
            ops.BoostedTreesCreateQuantileStreamResource(**on, **options)
            return on

        for epsilon in (1e-9, 1e-20):
            on = create(str(epsilon), epsilon=epsilon, num_streams=100)
            summaries = ops.BoostedTreesMakeQuantileSummaries(
                float_values=[tf.range(10.0)] * 100, example_weights=[1.0], epsilon=epsilon)
            ops.BoostedTreesQuantileStreamResourceAddSummaries(**on, summaries=summaries)
        with pytest.raises(tf.errors.InvalidArgumentError, match="16777216, got 16777217"):
            ops.BoostedTreesQuantileStreamResourceFlush(**on, num_buckets=2**24 + 1)
        flush = ops.BoostedTreesQuantileStreamResourceFlush
        with pytest.raises(tf.errors.InvalidArgumentError, match="at most 268435456 results"):
            flush(**on, num_buckets=2**24, generate_quantiles=True)
        with pytest.raises(tf.errors.ResourceExhaustedError):
            flush(**on, num_buckets=2**21, generate_quantiles=True)
        ops.BoostedTreesQuantileStreamResourceFlush(**on, num_buckets=2**24)
        get = ops.BoostedTreesQuantileStreamResourceGetBucketBoundaries
        print(len(get(**on, num_features=100)[99]))

        create("most", epsilon=0.01, num_streams=2**20)
        with pytest.raises(tf.errors.InvalidArgumentError, match="1048576, got 1048577"):
            create("too_many", epsilon=0.01, num_streams=2**20 + 1)
        """,
        megabytes=512,
    )
    assert printed.split() == ["10"]
