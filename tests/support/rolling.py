"""Random events, and what a loop over all pairs of rows says of them."""

import math
from fractions import Fraction

import numpy as np

from tf_custom_ops.data import Count, List, Max, Mean, Min, Sum, Variance

STATISTICS = {
    "rows": Count(),
    "values": Count("x"),
    "weight": Count("x", weights="w"),
    "sum": Sum("x"),
    "weighted_sum": Sum("x", weights="w"),
    "total": Sum("n"),
    "mean": Mean("x"),
    "weighted_mean": Mean("x", weights="w"),
    "variance": Variance("x"),
    "weighted_variance": Variance("x", weights="w", ddof=0),
    "min": Min("x"),
    "max": Max("n"),
    "last": List("n", last=3),
    "words": List("word", last=2),
}
LOW, HIGH = -(2**63), 2**63 - 1
# Times to draw from, and windows and lags that suit them.
TIMELINES = [
    (list(range(40)), [0, 1, 5, 2.5, None], [0, 3, 0.5]),
    ([n / 4 for n in range(-20, 20)], [1, 2.25, None], [0, 0.25]),
    (
        [LOW, LOW + 1, LOW + 3, -1, 0, 1, HIGH - 3, HIGH - 1, HIGH],
        [2, 2**62, HIGH, 2**64 - 2, 2**70, None],
        [0, 1, HIGH],
    ),
]


def random_case(random):
    """Returns times to draw from, a window, a lag and the keys."""
    times, windows, lags = TIMELINES[random.integers(len(TIMELINES))]
    choices = windows, lags, [["k"], ["k"], ["j"], ["k", "j"], []]
    return times, *(each[random.integers(len(each))] for each in choices)


def random_rows(random, size, times):
    def draw(choices, missing=0.1):
        picks = random.integers(len(choices), size=size)
        return [None if random.random() < missing else choices[i] for i in picks]

    return {
        "k": draw(["a", "b", "a key that is too long to be held whole"]),
        "j": draw([-1, 7]),
        "t": draw(times),
        "u": draw(times),
        "x": draw([*[0.1, 1.0, 2.0, -3.5, 1e9 + 0.5] * 6, 1e18, math.inf]),
        "w": draw([0.0, 0.5, 1.0, 3.0], missing=0),
        "n": draw(range(-9, 100)),
        "word": draw(["tea", "jam", "crème brûlée, with a long name"]),
    }


def by_all_pairs(events, by, window, lag, at, at_time):
    results = {name: [] for name in STATISTICS}
    rows = [dict(zip(events, row, strict=True)) for row in zip(*events.values(), strict=True)]
    rows = sorted((row for row in rows if row["t"] is not None), key=lambda row: row["t"])
    for i, now in enumerate(at[at_time]):
        key, seen = [at[name][i] for name in by], []
        if now is not None and None not in key:
            end = Fraction(now) - Fraction(lag)
            begin = -math.inf if window is None else end - Fraction(window)
            seen = [r for r in rows if [r[name] for name in by] == key and begin <= r["t"] < end]
        for name, statistic in STATISTICS.items():
            results[name].append(_compute(statistic, seen))
    return results


def _compute(statistic, rows):
    pairs = [
        (row.get(statistic.column, 1), row.get(getattr(statistic, "weights", None), 1))
        for row in rows
    ]
    pairs = [(value, weight) for value, weight in pairs if value is not None and weight]
    values, weight = [value for value, _ in pairs], sum(Fraction(weight) for _, weight in pairs)
    if isinstance(statistic, List):
        return values[-statistic.last :]
    if isinstance(statistic, Count):
        return weight
    if isinstance(statistic, Min | Max):
        return (min if isinstance(statistic, Min) else max)(values, default=math.nan)
    if math.inf in values:
        return math.nan if isinstance(statistic, Variance) else math.inf
    total = sum(Fraction(value) * Fraction(weight) for value, weight in pairs)
    if isinstance(statistic, Sum):
        return total
    if isinstance(statistic, Mean):
        return total / weight if weight else math.nan
    if weight <= statistic.ddof:
        return math.nan
    mean = total / weight
    return sum((Fraction(x) - mean) ** 2 * Fraction(w) for x, w in pairs) / (
        weight - statistic.ddof
    )


def assert_results(found, expected):
    assert list(found) == list(expected)
    for name, column in found.items():
        if isinstance(STATISTICS[name], List):
            rows = column.to_list() if hasattr(column, "flat_values") else map(list, column)
            decoded = [[x.decode() if isinstance(x, bytes) else x for x in row] for row in rows]
            assert decoded == list(map(list, expected[name])), name
        else:
            numbers = (np.asarray(each, float) for each in (column, expected[name]))
            np.testing.assert_allclose(*numbers, rtol=1e-12, err_msg=name)
