"""The aggregator's ops on a frame's own buffers, and the statistics that pair or number rows."""

import math
import struct
from fractions import Fraction

import numpy as np
import pytest
import tensorflow as tf

from tf_custom_ops._base import ops

Refused = tf.errors.InvalidArgumentError
LAYOUTS = ["strings", "offsets32", "offsets64", "views"]
# Of every length around the limits of a word and of an inline view, and bytes that are no UTF-8.
WORDS = [filler * size for filler in (b"a", b"\0", b"\xf3", b"\xff") for size in range(1, 19)]
WORDS += [b"", "größe".encode(), b"a" * 11 + b"\xfb", b"a" * 300]


def as_bytes(content):
    return np.frombuffer(bytes(content), np.uint8)


def view(length, buffer, offset):
    return as_bytes(struct.pack("<i4sii", length, b"", buffer, offset)).reshape(1, 16)


def to_views(texts):
    """With padding that differs from row to row, and two buffers."""
    views, buffers = bytearray(), [bytearray(b"unused"), bytearray()]
    for row, text in enumerate(texts):
        if len(text) <= 12:
            views += struct.pack("<i", len(text)) + text.ljust(12, bytes([row % 256]))
        else:
            views += struct.pack("<i4sii", len(text), text, row % 2, len(buffers[row % 2]))
            buffers[row % 2] += text
    return [as_bytes(views).reshape(-1, 16), *map(as_bytes, buffers)]


def text_column(texts, layout):
    if layout == "strings":
        return {"tensors": [tf.constant(texts, tf.string)]}
    if layout == "views":
        return {"tensors": to_views(texts), "layout": "views"}
    offsets = np.cumsum([5, *map(len, texts)]).astype(f"int{layout[-2:]}")
    return {"tensors": [offsets, as_bytes(b"".join(texts))], "layout": "offsets"}


class Aggregator:
    """A statistic is its name and a dict with any of value, weight, order, partner, parameters."""

    def __init__(self, types, keys, *statistics):
        self.types, self.keys = types, keys
        self.handle, result_types = ops.tfco_aggregator_create(
            [tf.constant(uses.get("parameters", []), tf.float64) for _, uses in statistics],
            column_types=types,
            column_names=[f"c{i}" for i in range(len(types))],
            key_columns=keys,
            statistics=[name for name, _ in statistics],
            **{
                f"{role}_columns": [uses.get(role, -1) for _, uses in statistics]
                for role in ("value", "weight", "order", "partner")
            },
        )
        self.result_types = [tf.as_dtype(int(number)) for number in result_types]

    def add(self, *columns, first_row=0):
        """A column is an array, or a dict of tensors and any of layout, codes, missing, splits."""
        columns = [each if isinstance(each, dict) else {"tensors": [each]} for each in columns]
        element = []

        def place(tensors):
            element.extend(map(tf.convert_to_tensor, tensors))
            return len(element) - len(tensors)

        def places(part):
            return [place([each[part]]) if part in each else -1 for each in columns]

        attributes = {
            "components": [place(each["tensors"]) for each in columns],
            "split_components": places("splits"),
            "missing_components": places("missing"),
            "code_components": places("codes"),
            "text_layouts": [each.get("layout", "") for each in columns],
            "buffer_counts": [len(each["tensors"]) - 1 for each in columns],
        }
        ops.tfco_aggregator_update(self.handle, first_row, element, **attributes)
        return self

    def state(self, types=None):
        return ops.tfco_aggregator_serialize(self.handle, 1, column_types=types or self.types)[0]

    def merge(self, other):
        ops.tfco_aggregator_merge(self.handle, other.state(self.types))
        return self

    def results(self, with_keys=True):
        """For each key its values and whether they are missing; then values and row splits."""
        columns = [(self.types[key], [tf.bool]) for key in self.keys if with_keys]
        columns += [(dtype, [tf.bool, tf.int64]) for dtype in self.result_types]
        types = []
        for dtype, others in columns:
            types += ([tf.uint8, tf.int64] if dtype == tf.string else [dtype]) + others
        outputs = iter(ops.tfco_aggregator_results(self.handle, types, with_keys=with_keys))
        results = []
        for dtype, others in columns:
            values = next(outputs)
            if dtype == tf.string:
                values = ops.tfco_unpack_strings(values, next(outputs))
            results += [values, [next(outputs) for _ in others][-1]]
        return [result.numpy().tolist() for result in results]

    def result(self):
        return self.results(with_keys=False)[0]


def count_by_text():
    return Aggregator([tf.string], [0], ("count", {}))


def test_views_unpack_and_missing_ones_may_be_garbage():
    views, *buffers = to_views(WORDS)
    assert ops.tfco_unpack_string_views(views, buffers, []).numpy().tolist() == WORDS
    views = np.concatenate([view(99, 7, -1), to_views([b"ab", b"cd"])[0]])
    missing = [np.array([True, False, True])]
    assert ops.tfco_unpack_string_views(views, [], missing).numpy().tolist() == [b"", b"ab", b""]
    with pytest.raises(Refused, match=r"missing must have shape \[3\]"):
        ops.tfco_unpack_string_views(views, [], [np.array([True])])
    with pytest.raises(Refused, match="M must be between 0 and 1"):
        ops.tfco_unpack_string_views(views, [], missing * 2)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (view(-1, 0, 0), "view 0 has the length -1"),
        (view(13, 1, 0), "names buffer 1, but there are 1"),
        (view(13, -1, 0), "names buffer -1"),
        (view(13, 0, -1), "at offset -1"),
        (view(13, 0, 8), "13 bytes at offset 8 of buffer 0, which has 20"),
        (view(2**31 - 1, 0, 2**31 - 1), "which has 20"),
        (np.zeros(16, np.uint8), r"must be uint8\[n,16\]"),
    ],
)
def test_bad_views_are_refused(views, message):
    buffer = np.zeros(20, np.uint8)
    with pytest.raises(Refused, match=message):
        ops.tfco_unpack_string_views(views, [buffer], [])
    with pytest.raises(Refused, match=f"column 'c0': .*{message}"):
        count_by_text().add({"tensors": [views, buffer], "layout": "views"})


@pytest.mark.parametrize("code_type", [None, np.int8, np.uint8, np.int32, np.uint64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_what_tensors_of_strings_give(layout, code_type):
    def run(layout, code_type):
        random, shuffler = np.random.default_rng(0), np.random.default_rng(1)

        def column(size, words):
            picks, missing = random.integers(len(words), size=size), random.random(size) < 0.1
            if code_type is None:
                return text_column([words[i] for i in picks], layout) | {"missing": missing}
            # Each batch has a dictionary of its own, in which some words stand twice.
            entries = shuffler.permutation([*range(len(words)), *range(9)])
            codes = np.array([shuffler.choice(np.flatnonzero(entries == i)) for i in picks], int)
            codes = np.where(missing, -3, codes).astype(code_type)
            dictionary = text_column([words[i] for i in entries], layout)
            return dictionary | {"codes": codes, "missing": missing}

        groups = Aggregator(
            [tf.string] * 3,
            [0],
            ("count", {"value": 1}),
            ("count_distinct", {"value": 1}),
            ("list", {"value": 1, "order": 2, "parameters": [3]}),
        )
        for rows, words in ((5, WORDS), (0, WORDS), (1100, WORDS[:12]), (1100, WORDS)):
            splits = np.cumsum([0, *random.integers(3, size=rows)])
            ragged = column(splits[-1], words) | {"splits": splits}
            groups.add(column(rows, words), ragged, column(rows, words))
        return groups.results()

    results = run(layout, code_type)
    assert results[0] == [*sorted(WORDS), b""]
    assert results == run("strings", None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": np.array([0, 2])}, "code 1 is 2, but the dictionary has 2 entries"),
        ({"codes": np.array([0, -1], np.int8)}, "code 1 is -1"),
        ({"codes": np.array([2**64 - 1], np.uint64)}, f"code 0 is {2**64 - 1}"),
        ({"codes": np.array([True])}, "the codes must be integers"),
        ({"tensors": [np.array([0, 3, 2]), as_bytes(b"ab")]}, "offset 1 is 3"),
        ({"tensors": [np.array([0, 3, 2]), as_bytes(b"ab")], "codes": [1]}, "offset 1 is 3"),
        ({"tensors": [np.array([0, 1, 3]), as_bytes(b"ab")]}, "span 2 bytes"),
        ({"tensors": [np.array([], np.int64), as_bytes(b"")]}, "at least one"),
        ({"tensors": [np.array([0.0]), as_bytes(b"")]}, "must be int32 or int64"),
        ({"tensors": [np.array([0])]}, "needs component 1"),
        ({"missing": np.array([True])}, r"must have shape \[2\]"),
        ({"layout": "rows"}, "got 'rows'"),
    ],
)
def test_bad_text_changes_nothing(change, message):
    groups = count_by_text().add(text_column([b"z"], "strings"))
    with pytest.raises(Refused, match=message):
        groups.add(text_column([b"a", b"b"], "offsets64") | change)
    assert groups.results() == [[b"z"], [False], [1], []]


def test_only_text_takes_a_layout_or_codes():
    for column in (text_column([b"a"], "views"), {"tensors": [np.array([4])], "codes": [0]}):
        with pytest.raises(Refused, match="neither a text layout nor codes"):
            Aggregator([tf.int64], [0], ("count", {})).add(column)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_dictionary_may_be_empty_if_all_rows_are_missing(layout):
    column = text_column([], layout) | {"codes": [0, 9], "missing": [True, True]}
    groups = Aggregator([tf.string, tf.int32], [0], ("list", {"value": 1, "order": 0}))
    assert groups.add(column, [1, 2]).results() == [[b""], [True], [1, 2], [0, 2]]


def test_results_may_leave_out_keys():
    groups = Aggregator([tf.string, tf.int32, tf.string], [0, 1], ("list", {"value": 2}))
    assert groups.results() == [[], [], [], [], [], [0]]
    keys = {"tensors": [["bc", "a", "?", "a"]], "missing": [False, False, True, False]}
    groups.add(keys, [1, 2, 3, 2], ["w", "xx", "", "z"])
    lists = [[b"xx", b"z", b"w", b""], [0, 2, 3, 4]]
    keys = [[b"a", b"bc", b""], [False, False, True], [2, 1, 3], [False] * 3]
    assert groups.results() == keys + lists
    assert groups.results(with_keys=False) == lists


def test_rows_that_share_long_strings_are_told_apart_by_content():
    buffer = as_bytes(b"a" * 10_000 + b"b")
    # Two equal strings in different places, a shorter one in the first place, and another.
    views = np.concatenate(
        [view(5000, 0, 0), view(5000, 0, 7), view(4999, 0, 0), view(5000, 0, 5001)]
    )
    picks = np.random.default_rng(0).integers(4, size=3000)
    groups = count_by_text().add({"tensors": [views[picks], buffer], "layout": "views"})
    first, second, shorter, other = np.bincount(picks)
    keys, _, counts, _ = groups.results()
    assert keys == [b"a" * 4999, b"a" * 5000, b"a" * 4999 + b"b"]
    assert counts == [shorter, first + second, other]


def test_first_row_is_the_least_in_any_order_of_batches_and_merges():
    keys = np.random.default_rng(0).zipf(1.5, 200_000) % 3000
    expected = np.unique(keys, return_index=True)[1].tolist()

    def of(*starts):
        groups = Aggregator([tf.int64], [0], ("first_row", {}))
        for start in starts:
            groups.add(keys[start : start + 100_000], first_row=start)
        return groups

    assert of(0, 100_000).result() == of(100_000, 0).result() == expected
    assert of(100_000).merge(of(0)).result() == expected
    assert of().merge(of(100_000)).add(keys[:100_000]).result() == expected
    assert Aggregator([tf.int64], [], ("first_row", {})).result() == [-1]


def correlation(weighted=False, dtype=tf.float64):
    uses = {"value": 0, "partner": 1} | ({"weight": 2} if weighted else {})
    return Aggregator([dtype] * (2 + weighted), [], ("correlation", uses))


def exact_correlation(x, y, weights):
    x, y, weights = (np.array([*map(Fraction, column.tolist())]) for column in (x, y, weights))
    x, y = (column - (weights * column).sum() / weights.sum() for column in (x, y))
    xy = (weights * x * y).sum()
    size = math.sqrt(xy**2 / (weights * x * x).sum() / (weights * y * y).sum())
    return size if xy > 0 else -size


@pytest.mark.parametrize("weight", [None, 1, 1e-300, 1e300])
@pytest.mark.parametrize(
    ("offset", "x_scale", "y_scale"),
    [(0, 1, 1), (1e12, 1, -1), (0, 1e200, 1e250), (0, 1e-200, 1e-250), (1e6, 1e-200, 1e200)],
)
def test_correlation_is_stable(offset, x_scale, y_scale, weight):
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 60))
    x, y = (x + offset) * x_scale, (x + noise - offset) * y_scale
    weights = random.lognormal(size=60) * weight if weight else np.ones(60)

    def of(rows):
        return correlation(bool(weight)).add(
            *(c[rows] for c in (x, y, weights)[: 2 + bool(weight)])
        )

    expected = pytest.approx([exact_correlation(x, y, weights)], rel=1e-13)
    assert of(slice(60)).result() == expected
    assert of(slice(20)).merge(of(slice(20, 60))).result() == expected


@pytest.mark.parametrize("weighted", [False, True])
def test_values_near_the_largest_float_give_what_exact_arithmetic_does(weighted):
    random = np.random.default_rng(0)
    uses = {"value": 0, "weight": 2 if weighted else -1}
    statistics = [("mean", uses), ("sum", uses), ("correlation", uses | {"partner": 1})]
    statistics += [("variance", uses | {"parameters": [0]})]

    def rounded(number):
        return float(number) if abs(number) < 2**1024 else math.inf * (1 if number > 0 else -1)

    for least in [-1, -1, -1, 0.5] * 5:
        size = random.integers(3, 40)
        x, y = random.uniform(least, 1, [2, size]) * np.finfo(float).max
        w = random.lognormal(size=size) if weighted else np.ones(size)
        pairs = [(Fraction(a), Fraction(b)) for a, b in zip(x, w, strict=True)]
        total, weight = sum(a * b for a, b in pairs), sum(b for _, b in pairs)
        expected = [float(total / weight), rounded(total), exact_correlation(x, y, w), math.inf]
        for cut in (0, random.integers(size)):
            first, second = (
                Aggregator([tf.float64] * 3, [], *statistics).add(x[rows], y[rows], w[rows])
                for rows in (slice(cut), slice(cut, None))
            )
            found = np.ravel(first.merge(second).results()[::2])
            np.testing.assert_allclose(found[2:], expected[2:], rtol=0, atol=1e-14)
            np.testing.assert_allclose(found[:2], expected[:2], rtol=1e-12 if weighted else 3e-16)


def test_correlation_skips_nulls_of_either_column_whatever_their_weight():
    rows = np.arange(7)
    x = {"tensors": [np.array([1, 2, 4, np.nan, 5, 6, 7])], "missing": rows == 5}
    y = {"tensors": [np.array([3, 1, 9, 5, np.nan, 6, 7])], "missing": rows == 6}
    weights = np.array([1, 2, 1, -1, np.nan, np.inf, -1])
    expected = np.corrcoef([1, 2, 2, 4], [3, 1, 1, 9])[0, 1]
    assert correlation(True).add(x, y, weights).result() == pytest.approx([expected])
    with pytest.raises(Refused, match="row 0 has -1"):
        correlation(True).add(x, y, -weights)


def test_correlation_at_its_limits():
    x = np.random.default_rng(0).normal(size=99)
    assert correlation().add(x, x).result() == [1]
    assert -1 <= correlation().add(x, -3 * x).result()[0] < -1 + 1e-14
    for pair in ((x, x * 0 + 0.1), (x[:1], x[:1]), (x[:0], x[:0]), (x, np.r_[x[1:], np.inf])):
        assert np.isnan(correlation().add(*pair).result()).all()
    integers = correlation(dtype=tf.int32).add([1, 2, 4], [3, 1, 9])
    assert correlation().merge(integers).result() == integers.result()


def test_statistics_refuse_columns_that_do_not_fit():
    for statistic, message in (
        (("correlation", {"value": 0}), "needs a partner column"),
        (("correlation", {"value": 0, "partner": 1}), "numbers, but 'c1' holds strings"),
        (("correlation", {"value": 0, "partner": 2}), "partner_columns must be between"),
        (("mean", {"value": 0, "partner": 0}), "takes no partner"),
        (("first_row", {"value": 0}), "takes no column"),
        (("first_row", {"weight": 0}), "no weighted statistic"),
        (("interpolated_quantiles", {"value": 0, "parameters": [0.01, 2]}), "2"),
    ):
        with pytest.raises(Refused, match=message):
            Aggregator([tf.float64, tf.string], [], statistic)
    ragged = {"tensors": [np.ones(2)], "splits": np.array([0, 2])}
    for pair in ((ragged, np.ones(1)), (np.ones(1), ragged)):
        with pytest.raises(Refused, match="is ragged, so it cannot be paired"):
            correlation().add(*pair)


def interpolated(fractions, *columns):
    uses = {"value": 0, "weight": 1 if len(columns) > 1 else -1, "parameters": [0.01, *fractions]}
    types = [tf.as_dtype(column.dtype) for column in columns]
    return Aggregator(types, [], ("interpolated_quantiles", uses)).add(*columns).result()


@pytest.mark.parametrize("fractions", [[0.5], [0.9, 0, 1], [0.75, 0.001, 1, 0.25, 0, 0.5]])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.uint64])
def test_interpolated_quantiles_are_numpys_while_values_are_kept(dtype, fractions):
    random = np.random.default_rng(0)
    for size in (1, 2, 7, 100, 6000):
        values, weights = (random.random(size) * size).astype(dtype), random.integers(4, size=size)
        weights[0] = 2
        for columns, copies in (([values], values), ([values, weights], values.repeat(weights))):
            expected = np.quantile(copies.astype(np.float64), fractions)
            np.testing.assert_allclose(interpolated(fractions, *columns), expected, rtol=1e-12)


def test_interpolated_quantiles_of_many_or_extreme_values():
    values, fractions = np.random.default_rng(0).lognormal(size=200_000), np.linspace(0, 1, 41)
    ranks = np.searchsorted(np.sort(values), interpolated(fractions, values)) / len(values)
    np.testing.assert_allclose(ranks, fractions, atol=0.01)
    assert interpolated([0.5], np.array([-1e308, 1e308])) == [0]
    assert interpolated([0.5], np.array([0, 2**64 - 1], np.uint64)) == [2.0**63]
    assert np.isnan(interpolated([0, 0.5], np.array([np.nan]))).all()


def test_the_dataset_has_the_same_statistics():
    x, y = np.random.default_rng(0).normal(size=(2, 50))
    keys = np.arange(50) // 30
    spec = [tf.TensorSpec([], dtype) for dtype in (tf.int64, tf.float64, tf.float64)]
    variant = ops.tfco_aggregate_dataset(
        tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices((keys, x, y)).batch(7)),
        [tf.constant(numbers, tf.float64) for numbers in ([], [], [0.01, 0.5])],
        components=[0, 1, 2],
        column_names=["key", "x", "y"],
        key_columns=[0],
        statistics=["first_row", "correlation", "interpolated_quantiles"],
        value_columns=[-1, 1, 1],
        weight_columns=[-1] * 3,
        partner_columns=[-1, 2, -1],
        output_types=[each.dtype for each in spec],
        output_shapes=[[]] * 3,
    )
    groups = tf.data.experimental.from_variant(variant, tuple(spec)).map(lambda *row: row)
    expected = [
        (rows.start, np.corrcoef(x[rows], y[rows])[0, 1], np.median(x[rows]))
        for rows in (slice(0, 30), slice(30, 50))
    ]
    np.testing.assert_allclose(list(groups.as_numpy_iterator()), expected)
