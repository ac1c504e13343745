"""`to_table` of each layer."""

import datetime

import numpy as np
import pandas as pd
import pytest
from support.layers import adapted, assert_same, unfolded

from tf_custom_ops.data import Count, Quantiles
from tf_custom_ops.layers import (
    QuantileDiscretization,
    QuantileNormalization,
    RobustScaling,
    StandardScaling,
)


@pytest.fixture(scope="module")
def sample(flights):
    rows = flights[:20_000].dropna(subset="arr_delay").reset_index(drop=True)
    return rows.assign(row=rows.index, late=(rows["arr_delay"] > 15) * 1.0)


def test_the_table_of_bins_has_their_shares(sample):
    layer = QuantileDiscretization(4, 1e-4, columns=["distance", "air_time"], by=["origin", "day"])
    table = pd.DataFrame(adapted(layer, sample, "hour").to_table())
    assert list(table) == ["origin", "day", "column", "bin", "lower", "upper", "share"]
    for name, bins in layer(sample).items():
        rows = sample.assign(bin=bins).merge(
            table[table["column"] == name], on=["origin", "day", "bin"]
        )
        assert rows[name].between(rows["lower"], rows["upper"], "left").sum() == len(sample)
        totals = [
            rows.groupby(by)["hour"].transform("sum")
            for by in (["origin", "day", "bin"], ["origin", "day"])
        ]
        assert_same(rows["share"], totals[0] / totals[1])


def test_the_tables_of_the_other_layers():
    day = datetime.datetime(2013, 1, 1)
    table = {"column": [day, day, None], "x": [1, 3, 9]}
    keyed = {"by": "column", "missing_is_key": True}
    statistics = {"n": Count(), "ends": Quantiles("x", [0, 1])}
    for layer, data, expected in (
        (
            RobustScaling(),
            [[1, 10], [3, 30]],
            {"column": [0, 1], "median": [2, 20], "scale": [1, 10]},
        ),
        (
            QuantileNormalization(),
            {"x": [1, 5]},
            {"column": ["x", "x"], "quantile": [1, 5], "rank": [0, 1]},
        ),
        (
            StandardScaling(**keyed),
            table,
            {
                "column": [day, None],
                "column_": ["x", "x"],
                "mean": [2, 9],
                "scale": [1, np.std([1, 3, 9])],
            },
        ),
        (
            unfolded(statistics=statistics, **keyed),
            table,
            {"column": [day, None], "n": [2, 1], "ends[0]": [1, 9], "ends[1]": [3, 9]},
        ),
    ):
        found = type(layer).from_config(adapted(layer, data).get_config()).to_table()
        assert {name: column.tolist() for name, column in found.items()} == expected


def test_shares_are_unknown_for_boundaries_from_elsewhere():
    layer = adapted(QuantileDiscretization(2), [1, 2])
    layer.set_weights(adapted(QuantileDiscretization(2), [5, 5, 6]).get_weights())
    for each in (layer, QuantileDiscretization(bin_boundaries=[1])):
        assert np.isnan(each.to_table()["share"]).all()
