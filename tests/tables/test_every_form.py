"""A random column gives the same results in every form that it can be held in."""

import datetime
import decimal
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import tensorflow as tf

import tf_custom_ops as tfco
from tf_custom_ops.data import Count, CountDistinct, List, Max, Mean, Sum

ROWS = 40
WORDS = ["", "a", "é", "a\0b", "a\0c", "twelve bytes", "more than twelve bytes", "7"]
DAY = datetime.datetime(2013, 1, 1)

# How to draw a value, its Arrow type, its NumPy dtype and its nullable pandas dtype.
KINDS = {
    "integers": (lambda n: n * 1000 - 3000, pa.int32(), "int32", "Int32"),
    "floats": (lambda n: n / 8 - 0.3, pa.float64(), "float64", "Float64"),
    "bools": (lambda n: n % 2 == 0, pa.bool_(), "bool", "boolean"),
    "text": (WORDS.__getitem__, pa.string(), "O", "string[python]"),
    "dates": (lambda n: DAY.date() + datetime.timedelta(40 * n), pa.date32(), "M8[D]", None),
    "times": (lambda n: DAY + datetime.timedelta(0, n, n), pa.timestamp("ns"), "M8[ns]", None),
    "durations": (lambda n: datetime.timedelta(0, n - 2), pa.duration("s"), "m8[s]", None),
    "decimals": (lambda n: decimal.Decimal(n - 2) * 1000, pa.decimal128(38, 18), "O", None),
    "cents": (lambda n: decimal.Decimal(n * 37 - 99) / 100, pa.decimal256(45, 2), "O", None),
}


def draw(kind, random):
    """The first rows may all be nulls, so that a first chunk tells nothing."""
    items = [KINDS[kind][0](int(n)) for n in random.integers(8, size=ROWS)]
    is_null = random.random(ROWS) < random.choice([0, 0.3])
    is_null[: random.choice([0, 0, 9])] = True
    return [None if null else item for item, null in zip(items, is_null, strict=True)]


def column_forms(kind, items, random):
    make, arrow_type, dtype, nullable = KINDS[kind]
    nulls = np.array([item is None for item in items])
    filled = np.array([make(5) if item is None else item for item in items], dtype)
    # A slice of a longer array, from a row that is in the middle of a byte of its bitmap.
    arrow = pa.array([make(1), None, make(2), *items, make(3)], arrow_type)[3:-1]
    cuts = [0, 0, 3, *sorted(random.integers(3, ROWS, size=3)), ROWS]
    pieces = [arrow[start:end] for start, end in itertools.pairwise(cuts)]
    forms = {
        "list": items,
        "objects": np.array(items, object),
        "masked": np.ma.MaskedArray(filled, nulls),
        "pandas": pd.Series(items),
        "categorical": pd.Series(items, dtype="category"),
        "arrow": arrow,
        "arrow chunks": pa.chunked_array(pieces),
        "pandas of arrow": pd.Series(arrow, dtype=pd.ArrowDtype(arrow_type)),
        "dictionary": pa.chunked_array([piece.dictionary_encode() for piece in pieces]),
        "nulls in a dictionary": arrow.dictionary_encode(null_encoding="encode"),
        "runs": pc.run_end_encode(pa.array([make(1), *items], arrow_type))[1:],
        "polars": pl.Series(items),
    }
    forms["polars chunks"] = pl.concat([forms["polars"][:7], forms["polars"][7:]], rechunk=False)
    if nullable:
        forms["nullable"] = pd.array(items, nullable)
    if not nulls.any():
        forms["numpy"] = filled
    if kind == "integers":
        forms["int128"] = pl.Series(items, dtype=pl.Int128)
    if kind == "text":
        forms["large"] = arrow.cast(pa.large_string())
        forms["views"] = pa.array([make(6), None, make(2), *items], pa.string_view())[3:]
        forms["polars categorical"] = pl.Series(items, dtype=pl.Categorical)
        forms["polars enum"] = pl.Series(items, dtype=pl.Enum(sorted(WORDS)))  # It sorts by these.
        del forms["categorical"]  # pandas itself compares strings only up to a NUL.
    return forms, cuts


def table_forms(kind, items, random):
    """Yields functions that give a table of the column "x", a key "k" and numbers "v"."""
    forms, cuts = column_forms(kind, items, random)
    others = {"k": np.arange(ROWS) % 3, "v": np.arange(ROWS) ** 2.0}
    spans = list(itertools.pairwise(cuts))
    for name, column in forms.items():
        table = {"x": column, **others}
        yield name, lambda table=table: table
        if name in ("list", "pandas", "polars", "dictionary"):
            batches = [{n: part[start:end] for n, part in table.items()} for start, end in spans]
            yield f"batches of {name}", batches.__iter__
    frames = {
        "pandas frame": pd.DataFrame({"x": forms["pandas"], **others}),
        "polars frame": pl.DataFrame({"x": forms["polars chunks"], **others}),
        "arrow table": pa.table({"x": forms["arrow chunks"], **others}),
    }
    for name, frame in frames.items():
        yield name, lambda frame=frame: [frame]
    if kind == "floats" or (kind in ("integers", "bools", "text") and None not in items):
        column = np.array(items, float if kind == "floats" else KINDS[kind][2])
        dataset = tf.data.Dataset.from_tensor_slices({"x": column, **others}).batch(7)
        yield "dataset", lambda: dataset


def plain(result):
    """Nulls compare as equal, and a number as itself in any dtype."""
    if isinstance(result, dict):
        return {name: plain(part) for name, part in result.items()}
    items = np.asarray(result).tolist()
    return [plain(c) if np.ndim(c) else None if c != c else c for c in items]


def results_of(kind, table, probe):
    is_number, is_key = kind != "text", kind not in ("floats", "cents")
    statistics = {"n": Count("x"), "kinds": CountDistinct("x"), "all": List("x")}
    statistics["ordered"] = List("v", order_by="x")
    if is_number:
        statistics |= {"mean": Mean("x"), "max": Max("x")}
    found = {"values": tfco.aggregate(table(), "k", **statistics)}
    if is_key:
        found["keys"] = tfco.aggregate(table(), "x", v=Sum("v"))
        layer = tfco.layers.GroupStatistics("x", {"v": Sum("v")}, folds=False)
        layer.adapt(table(), verbose=False)
        found["keyed"] = layer(probe)
    if is_number:
        found["quantiles"] = tfco.quantiles(table(), [0, 0.3, 1], columns="x")
        layer = tfco.layers.QuantileDiscretization(3, columns="x")
        layer.adapt(table(), verbose=False)
        found["bins"] = layer(probe)
    return plain(found)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_all_forms_agree(kind, seed):
    random = np.random.default_rng([seed, list(KINDS).index(kind)])
    items = draw(kind, random)
    tables = dict(table_forms(kind, items, random))
    expected = results_of(kind, tables["list"], {"x": items})
    assert expected["values"]["all"] == [
        [
            datetime.datetime.combine(c, DAY.time()) if kind == "dates" else c
            for c in [float(c) if isinstance(c, decimal.Decimal) else c for c in items[k::3]]
            if c is not None
        ]
        for k in range(3)
    ]
    for name, table in tables.items():
        # A layer that is adapted on one form is called with another.
        probe = {"x": items} if seed % 2 or not isinstance(table(), dict) else table()
        learned_from = tables["list"] if seed == 2 and isinstance(table(), dict) else table
        assert results_of(kind, learned_from, probe) == expected, name
