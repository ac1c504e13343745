import copy
import functools
import gc
import pickle
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from fixtures import make_sketch_fixtures as fixtures
from support import FIXTURES, rank_error, run_capped, session_of

import tf_custom_ops as tfco
from tf_custom_ops._base import ops
from tf_custom_ops._groups import Groups, Part

Invalid = tf.errors.InvalidArgumentError
FRACTIONS = np.linspace(0, 1, 201)
NAN = np.nan


def sketch_of(values, weights=None, **options):
    sketch = tfco.QuantileSketch(**options)
    sketch.update(values, weights)
    return sketch


def merged(first, second):
    first.merge(second)
    return first


def documented_bytes(count, epsilon):
    return 1400 / epsilon * (3 + np.log2(max(count * epsilon / 64, 1))) + 17_000


ORDERS = {
    "shuffled": lambda rng, n: rng.lognormal(size=n),
    "ascending": lambda rng, n: np.arange(n),
    "descending": lambda rng, n: -np.arange(n),
    "zooming_in": lambda rng, n: np.arange(n, 0, -1) * (-1) ** np.arange(n),
    "sawtooth": lambda rng, n: np.arange(n) % 4097,
    "few_heavy_values": lambda rng, n: np.where(
        rng.random(n) < 0.9, rng.integers(3, size=n), rng.random(n)
    ),
}
WEIGHTS = {
    "none": lambda rng, n: None,
    "past_2^24": lambda rng, n: rng.integers(0, 10**6, n),
    "heavy_tailed": lambda rng, n: rng.pareto(0.7, n),
    "growing": lambda rng, n: np.logspace(-200, 200, n),
    "shrinking": lambda rng, n: np.logspace(20, -20, n),
}


class TestAccuracy:
    @pytest.mark.parametrize("weighting", WEIGHTS)
    @pytest.mark.parametrize("order", ORDERS)
    def test_bound_on_hostile_streams(self, order, weighting):
        rng, n = np.random.default_rng(0), 150_000
        values, weights = ORDERS[order](rng, n), WEIGHTS[weighting](rng, n)
        for epsilon in (0.2, 0.01):
            sketch = sketch_of(values, weights, epsilon=epsilon)
            found = sketch.quantiles(FRACTIONS).numpy()
            assert rank_error(values, FRACTIONS, found, weights) <= epsilon
            kept = values if weights is None else values[weights > 0]
            assert (found[0], found[-1]) == (kept.min(), kept.max())
            assert len(sketch.to_bytes()) <= documented_bytes(n, epsilon)

    def test_small_batches_give_what_one_batch_gives(self):
        values = np.random.default_rng(0).lognormal(size=100_000)
        sketch = tfco.QuantileSketch(epsilon=0.01)
        for batch in values.reshape(-1, 32):
            sketch.update(batch)
        assert rank_error(values, np.arange(1, 10) / 10, sketch.boundaries(10)) <= 0.01
        assert sketch.to_bytes() == sketch_of(values).to_bytes()

    @pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
    def test_exact_for_few_distinct_values(self, dtype):
        rng = np.random.default_rng(1)
        values = rng.integers(400, size=100_000).astype(dtype)
        expected = np.quantile(values, FRACTIONS, method="inverted_cdf")
        np.testing.assert_array_equal(sketch_of(values, dtype=dtype).quantiles(FRACTIONS), expected)

    def test_light_values_still_count_past_a_weight_of_2_to_the_24(self):
        sketch = sketch_of([0], [2**25], dtype="float32")
        sketch.update(np.ones(10_001))
        assert sketch.total_weight() == 2**25 + 10_001

    @pytest.mark.parametrize("shape", ["chain", "reversed", "tree"])
    def test_merging(self, shape):
        sketches = [sketch_of(shard) for shard in np.arange(100_000).reshape(100, -1)]
        while shape == "tree" and len(sketches) > 1:
            sketches = [
                functools.reduce(merged, sketches[i : i + 2]) for i in range(0, len(sketches), 2)
            ]
        whole = functools.reduce(merged, sketches[::-1] if shape == "reversed" else sketches)
        assert whole.total_weight() == 100_000
        assert rank_error(np.arange(100_000), FRACTIONS, whole.quantiles(FRACTIONS)) <= 0.01

    def test_the_longest_stream(self):
        values = np.random.default_rng(0).random(2**13)
        sketch = sketch_of(values)
        for _ in range(62 - 13):
            sketch.merge(sketch)
        assert rank_error(values, FRACTIONS, sketch.quantiles(FRACTIONS)) <= 0.01
        assert len(sketch.to_bytes()) <= documented_bytes(2**62, 0.01)
        with pytest.raises(Invalid, match=r"at most 2\^62 values"):
            sketch.update([1])

    def test_wide_data(self):
        rng = np.random.default_rng(0)
        sketch = tfco.QuantileSketch(epsilon=0.05, dtype="float32", num_columns=1000)
        sizes = []
        for rows in (1500, 13_500):
            sketch.update(rng.random([rows, 1000], np.float32))
            sizes.append(len(sketch.to_bytes()))
        assert sizes[1] < min(5 * sizes[0], 1000 * documented_bytes(15_000, 0.05))


class TestValues:
    def test_nulls(self):
        sketch = sketch_of([1, NAN, 2, 3, NAN, 4])
        assert (sketch.quantiles(0.5), sketch.missing_count(), sketch.total_weight()) == (2, 2, 4)

    def test_an_empty_sketch(self):
        sketch = sketch_of([NAN, NAN])
        np.testing.assert_array_equal(sketch.quantiles([0, 0.5]), [NAN, NAN])
        np.testing.assert_array_equal(sketch.boundaries(3), [NAN, NAN])
        assert sketch.boundaries(3, unique=True).shape == [0]
        with pytest.raises(tf.errors.FailedPreconditionError, match="empty"):
            sketch_of([], dtype="int64").quantiles([0.5])

    def test_weights_are_like_repeated_rows(self):
        sketch = sketch_of([1, 2, 3, 1000, NAN], [1, 1, 6, 0, 9])
        assert sketch.quantiles([0.5, 1]).numpy().tolist() == [3, 3]
        repeated = sketch_of([1, 2, 3, 3, 3, 3, 3, 3])
        np.testing.assert_array_equal(sketch.quantiles(FRACTIONS), repeated.quantiles(FRACTIONS))

    def test_few_distinct_values(self):
        sketch = sketch_of([0] * 6 + [5] * 4)
        assert sketch.boundaries(4).numpy().tolist() == [0, 0, 5]
        assert sketch.boundaries(4, unique=True).numpy().tolist() == [0, 5]
        assert sketch.boundaries(1, unique=True).shape == [0]

    def test_boundaries_fall_on_whole_ranks(self):
        assert sketch_of(range(1, 101)).boundaries(100).numpy().tolist() == list(range(1, 100))

    def test_full_precision(self):
        assert sketch_of([2**62 + 1, 2**62 + 3], dtype=np.int64).quantiles(1) == 2**62 + 3
        assert sketch_of([1 + 2**-52, 1.0]).quantiles(1) == 1 + 2**-52
        assert sketch_of([0.1], dtype=tf.float32).quantiles(1) == np.float32(0.1)

    def test_infinities_count_and_subnormals_are_zero(self):
        sketch = sketch_of([-np.inf, -1e-310, -0.0, np.inf, 7], [1, 1, 1, 1, 1e-310])
        found = sketch.quantiles([0, 0.5, 0.75, 1]).numpy()
        assert found.tobytes() == np.array([-np.inf, 0, 0, np.inf]).tobytes()

    @pytest.mark.parametrize("shape", [[], [50], [50, 1], [50, 40], [50, 40, 3]])
    def test_columns_with_every_shape_of_weights(self, shape):
        rng = np.random.default_rng(0)
        values = np.where(rng.random([50, 40, 3]) < 0.1, NAN, rng.random([50, 40, 3]))
        weights = rng.integers(1, 9, shape)
        sketch = sketch_of(values, weights, num_columns=3)
        spread = np.broadcast_to(np.reshape(weights, [*shape, 1, 1, 1][:3]), values.shape)
        for column in range(3):
            alone = sketch_of(values[..., column], spread[..., column])
            np.testing.assert_array_equal(
                sketch.quantiles(FRACTIONS)[column], alone.quantiles(FRACTIONS)
            )
            np.testing.assert_array_equal(
                sketch.boundaries(9, unique=True)[column], alone.boundaries(9)
            )
            assert sketch.total_weight()[column] == alone.total_weight()
            assert sketch.missing_count()[column] == alone.missing_count()


class TestMistakes:
    @pytest.mark.parametrize(
        ("call", "error", "message"),
        [
            (lambda s: s.update([[1, 2], [3, 4]], [1, -2]), Invalid, r"weights\[1\] is -2"),
            (lambda s: s.update([[1, 2], [3, 4]], [[1, 1], [-2, 1]]), Invalid, r"\[1, 0\] is -2"),
            (lambda s: s.boundaries(401, balanced=True), ValueError, "epsilon of at most 0.00997"),
            (lambda s: s.update([[1, 2]], NAN), Invalid, r"weights\[0\] is nan"),
            (lambda s: s.update([[1, 2]], np.inf), Invalid, r"weights\[0\] is inf"),
            (lambda s: s.update([[1, 2], [3, 4]], 1e308), Invalid, "weights may total at most"),
            (
                lambda s: s.update([[1, 2]], [1, 2, 3]),
                Invalid,
                r"shape \[3\] do not fit .* \[1,2\]",
            ),
            (lambda s: s.update([1, 2, 3]), Invalid, r"2 columns, got shape \[3\]"),
            (lambda s: s.update([1, 2**53 + 1]), Invalid, "9007199254740993, which float64 cannot"),
            (lambda s: s.update(["a", "b"]), TypeError, "values must be floats"),
            (lambda s: s.quantiles([0.5, 50]), Invalid, r"fractions\[1\] is 50"),
            (lambda s: s.ranks([1, 2, 3]), Invalid, r"2 columns, got shape \[3\]"),
            (lambda s: s.ranks(["a", "b"]), TypeError, "values must be floats"),
            (lambda s: s.quantiles(NAN), Invalid, r"fractions\[0\] is nan"),
            (
                lambda s: s.boundaries(0),
                ValueError,
                "num_bins must be between 1 and 16777216, got 0",
            ),
            (lambda s: s.merge(b""), TypeError, "other must be a QuantileSketch, got bytes"),
            (lambda s: s.merge(sketch_of([1])), Invalid, "other has num_columns 0"),
            (lambda s: s.merge(sketch_of([1], epsilon=0.1)), Invalid, "other has epsilon 0.1"),
            (lambda s: s.merge(sketch_of([1], dtype="int64")), Invalid, "other has dtype int64"),
        ],
    )
    def test_a_failed_call_changes_nothing(self, call, error, message):
        sketch = sketch_of([[5, 6]], num_columns=2)
        before = sketch.to_bytes()
        with pytest.raises(error, match=message):
            call(sketch)
        assert sketch.to_bytes() == before

    @pytest.mark.parametrize(
        "options",
        [
            *[{"epsilon": epsilon} for epsilon in (0, 1, NAN, "0.1")],
            *[{"dtype": dtype} for dtype in (tf.int32, "text", None)],
            *[{"num_columns": count} for count in (0, 1.5, 2**20 + 1)],
        ],
    )
    def test_options(self, options):
        with pytest.raises((TypeError, ValueError), match=f"{next(iter(options))} must be"):
            tfco.QuantileSketch(**options)

    @pytest.mark.parametrize(("dtype", "value"), [("int64", 0.5), ("int64", NAN), ("float32", 0.1)])
    def test_values_are_never_rounded(self, dtype, value):
        with pytest.raises(Invalid, match=f"which {dtype} cannot hold exactly"):
            sketch_of(np.array([value]), dtype=dtype)

    @pytest.mark.parametrize("values", [[1e300], [np.array([0.1])]])
    def test_only_python_floats_in_range_are_rounded_to_float32(self, values):
        with pytest.raises(Invalid, match="which float32 cannot hold exactly"):
            sketch_of(values, dtype="float32")

    def test_a_list_that_numpy_would_round(self):
        with pytest.raises(TypeError, match="values mixes floats with 9007199254740993"):
            sketch_of([2**53 + 1, 1.0], dtype="int64")

    def test_a_v1_graph(self):
        with tf.Graph().as_default(), pytest.raises(RuntimeError, match="v1 Session"):
            tfco.QuantileSketch()

    @pytest.mark.lengthy
    def test_limits_under_a_cap(self):
        printed = run_capped(
            """
            wide = tfco.QuantileSketch(1e-12, num_columns=2**20)
            with pytest.raises(tf.errors.InvalidArgumentError, match="at most 268435456 results"):
                wide.boundaries(258)
            with pytest.raises(ValueError, match="got 16777217"):
                wide.boundaries(2**24 + 1)
            with pytest.raises(ValueError, match="got 1048577"):
                tfco.QuantileSketch(num_columns=2**20 + 1)
            del wide

            values = tf.zeros(2**20, tf.float64)
            for _ in range(200):  # Each holds 8 MB until it is dropped.
                sketch = tfco.QuantileSketch(1e-12)
                sketch.update(values)
            print(int(sketch.total_weight()))
            """,
            megabytes=512,
        )
        assert int(printed) == 2**20


class TestInGraphs:
    def test_a_function_updates_the_sketch_it_captures(self):
        sketch = tfco.QuantileSketch(num_columns=2)

        @tf.function
        def step(values):
            sketch.update(values)
            result = sketch.quantiles([1.0])
            assert result.shape == [2, 1]
            return result, sketch.total_weight(), sketch.boundaries(3, unique=True)

        step(tf.constant([[9.0, 1.0]]))
        maxima, weights, _ = step(tf.constant([[2.0, 5.0]]))
        assert (maxima.numpy().tolist(), weights.numpy().tolist()) == ([[9], [5]], [2, 2])

    def test_sketches_never_share_state(self):
        count = tf.function(lambda x: sketch_of(x).total_weight() + sketch_of(x).total_weight())
        assert [count(tf.ones([3])) for _ in range(2)] == [6, 6]

    def test_a_parallel_map(self):
        sketch = tfco.QuantileSketch()
        batches = tf.data.Dataset.range(100_000).batch(100)
        assert len(list(batches.map(sketch.update, num_parallel_calls=4))) == 1000
        assert sketch.total_weight() == 100_000
        assert rank_error(np.arange(100_000), FRACTIONS, sketch.quantiles(FRACTIONS)) <= 0.01

    def test_threads_that_merge_both_ways_see_whole_batches(self):
        pair = [tfco.QuantileSketch(num_columns=2) for _ in range(2)]

        def work(number):
            for _ in range(8):
                pair[number % 2].update(np.ones([1000, 2]))
                pair[number % 2].merge(pair[1 - number % 2])
                first, second = pair[0].total_weight().numpy()
                assert first == second and first % 1000 == 0

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))


def with_checksum(body):
    return body + struct.pack("<I", zlib.crc32(body))


def test_a_snapshot_refuses_a_sketch(tmp_path):
    sketch = tfco.QuantileSketch()
    with pytest.raises(tf.errors.FailedPreconditionError, match="QuantileSketch"):
        list(tf.data.Dataset.range(3).map(sketch.update).snapshot(str(tmp_path)))
    assert sketch.total_weight() == 0
    list(tf.data.Dataset.range(3).snapshot(str(tmp_path)).map(sketch.update))
    assert sketch.total_weight() == 3


class TestStorage:
    VALUES = np.random.default_rng(0).normal(size=[2, 9000, 2])

    def halfway(self):
        return sketch_of(self.VALUES[0], np.arange(9000) / 7, num_columns=2)

    def assert_resumes(self, restored):
        original = self.halfway()
        for sketch in (original, restored):
            sketch.update(self.VALUES[1])
        assert restored.to_bytes() == original.to_bytes()

    @pytest.mark.parametrize(
        "clone",
        [
            lambda sketch: tfco.QuantileSketch.from_bytes(sketch.to_bytes()),
            lambda sketch: tfco.QuantileSketch.from_bytes(bytearray(sketch.to_bytes())),
            lambda sketch: pickle.loads(pickle.dumps(sketch)),
            copy.copy,
            copy.deepcopy,
        ],
    )
    def test_copies_resume_and_are_independent(self, clone):
        sketch = self.halfway()
        self.assert_resumes(clone(sketch))
        assert sketch.to_bytes() == self.halfway().to_bytes()

    def test_checkpoint(self, tmp_path):
        path = tf.train.Checkpoint(sketch=self.halfway()).save(tmp_path / "checkpoint")
        restored = sketch_of([[1, 2]], num_columns=2)
        tf.train.Checkpoint(sketch=restored).restore(path).assert_consumed()
        self.assert_resumes(restored)
        with pytest.raises(Invalid, match=r"stored sketch has epsilon 0\.01"):
            tf.train.Checkpoint(sketch=tfco.QuantileSketch(0.1)).restore(path)

    def test_saved_model(self, tmp_path):
        module = tf.Module()
        module.sketch = sketch_of([1, 2, 3])
        module.median = tf.function(lambda: module.sketch.quantiles(0.5), input_signature=[])
        tf.saved_model.save(module, tmp_path)
        assert tf.saved_model.load(tmp_path).median() == 2

    @pytest.mark.parametrize("times_saved", [1, 2])
    def test_saved_model_in_a_session(self, tmp_path, times_saved):
        module = tf.Module()
        module.sketch, module.other = sketch_of(range(100)), sketch_of([7])

        @tf.function(input_signature=[])
        def serve():
            fresh = sketch_of([1])
            both = module.sketch.quantiles(0.5), module.other.quantiles(0.5)
            return {"results": tf.stack([*both, fresh.total_weight()])}

        signatures = serve
        for folder in map(str, range(times_saved)):
            tf.saved_model.save(module, tmp_path / folder, signatures)
            module = tf.saved_model.load(tmp_path / folder)
            signatures = module.signatures
        with session_of(tmp_path / folder) as (session, graph):
            output = graph.signature_def["serving_default"].outputs["results"].name
            assert [session.run(output).tolist() for _ in range(2)] == [[49, 7, 1]] * 2

    def test_each_load_has_its_own_sketch_and_frees_it(self, tmp_path):
        module = tf.Module()
        module.sketch = sketch_of([1])
        module.add = tf.function(
            lambda: (module.sketch.update([1]), module.sketch.total_weight())[1], input_signature=[]
        )
        tf.saved_model.save(module, tmp_path)
        first, second = tf.saved_model.load(tmp_path), tf.saved_model.load(tmp_path)
        assert [first.add(), first.add(), second.add(), module.add()] == [2, 3, 2, 2]
        [create] = first.sketch._state._create_resource.concrete_functions
        [op] = [op for op in create.graph.get_operations() if op.type == "Tfco>SketchShared"]
        name = op.get_attr("shared_name")

        def weight_under_its_name():
            handle = ops.tfco_sketch_shared(0.01, 0, dtype="float64", shared_name=name)
            return ops.tfco_sketch_totals(handle).total_weight

        assert weight_under_its_name() == 3
        del first
        gc.collect()
        assert weight_under_its_name() == 0

    def test_a_graph_of_format_1_in_a_session(self):
        with session_of(FIXTURES / "sketch_v1" / "saved_model") as (session, graph):
            signature = graph.signature_def["serving_default"]
            [values], [bins] = signature.inputs.values(), signature.outputs.values()
            assert session.run(bins.name, {values.name: [[0, 1500]]}).tolist() == [[0, 1]]

    @pytest.mark.parametrize("version", [1, 2])
    @pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
    def test_stored_bytes(self, dtype, version):
        stored = (FIXTURES / f"sketch_v{version}" / f"{dtype}.bin").read_bytes()
        sketch = tfco.QuantileSketch.from_bytes(stored)
        assert (sketch.epsilon, sketch.dtype, sketch.num_columns) == (0.1, dtype, 2)
        assert sketch.total_weight().numpy().tolist() == [4200, 4200]
        np.testing.assert_allclose(sketch.quantiles(0.5), [2100, 2101], atol=420)
        latest = (FIXTURES / "sketch_v2" / f"{dtype}.bin").read_bytes()
        assert sketch.to_bytes() == latest == fixtures.filled_sketch(dtype).to_bytes()

    @pytest.mark.parametrize("version", [1, 2])
    def test_stored_checkpoint_pickle_and_graph(self, version):
        folder = FIXTURES / f"sketch_v{version}"
        restored = tfco.QuantileSketch(0.1, num_columns=2)
        tf.train.Checkpoint(sketch=restored).read(str(folder / "checkpoint")).assert_consumed()
        for sketch in (restored, pickle.loads((folder / "sketch.pickle").read_bytes())):
            assert sketch.to_bytes() == fixtures.filled_sketch("float64").to_bytes()
        bins = tf.saved_model.load(folder / "saved_model").update_and_bin([[0.0, 1.0], [9e3, 9e3]])
        assert bins.numpy().tolist() == [[0, 0], [3, 3]]

    def test_stored_compaction(self):
        folder = FIXTURES / "sketch_v2"
        sketch = tfco.QuantileSketch.from_bytes((folder / "compacted.bin").read_bytes())
        assert sketch.to_bytes() == fixtures.compacted_sketch().to_bytes()
        np.testing.assert_allclose(sketch.ranks([1000, 4000]), [0.2, 0.8], atol=0.1)
        ranks = tf.saved_model.load(folder / "saved_model").compact_and_rank([[2100.0, 9e3]])
        np.testing.assert_allclose(ranks, [[0.5, 1]], atol=0.1)

    @pytest.mark.parametrize("version", [1, 2])
    def test_stored_groups_with_a_sketch(self, version):
        expected = fixtures.filled_groups()
        part = Part.from_bytes((FIXTURES / f"sketch_v{version}" / "groups.bin").read_bytes())
        read = Groups(expected.plan)
        read.merge(part)
        assert read.whole().state == expected.whole().state

    def test_the_documented_layout(self):
        header = struct.pack("<4sBBdq", b"TFQS", 2, 2, 0.01, 0)
        column = struct.pack("<QQ Qd Qd B", 1, 1, 1, 7.0, 1, 2.5, 0)
        assert sketch_of([7, NAN], 2.5).to_bytes() == with_checksum(header + column)

        sketch = sketch_of([7] * 200 + [9])
        sketch.compact()
        column = struct.pack("<QQ Q Q B Bd", 201, 0, 0, 0, 1, 2, 1.0)
        rows = struct.pack("<d4B d3B", 7.0, 1, 201, 1, 1, 9.0, 1, 2, 1)
        assert sketch.to_bytes() == with_checksum(header + column + rows)

    @pytest.mark.parametrize(
        ("damage", "message"),
        [
            (lambda good: b"", "not a quantile sketch"),
            (lambda good: good[:5], "cut short"),
            (lambda good: good[:-1], "cut short"),
            (lambda good: good[:50] + b"\xff" + good[51:], "damaged"),
            (lambda good: good[:4] + b"\x03" + good[5:], "format version 3"),
            (lambda good: with_checksum(good[:-5]), "cut short"),
            (lambda good: with_checksum(good), "4 stray bytes"),
            (lambda good: with_checksum(good[:5] + b"\x09" + good[6:-4]), "unknown dtype 9"),
        ],
    )
    def test_damaged_bytes(self, damage, message):
        with pytest.raises(Invalid, match=message):
            tfco.QuantileSketch.from_bytes(damage(sketch_of([1, 2, 3]).to_bytes()))
