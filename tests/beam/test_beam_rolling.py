"""`Rolling` in one process. test_beam_workers.py has it on two."""

from datetime import timedelta

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that
from support.rolling import STATISTICS, assert_results, by_all_pairs, random_rows

from tf_custom_ops.beam import Rolling
from tf_custom_ops.data import Count


def test_two_tables_agree_with_a_loop_over_all_pairs():
    random = np.random.default_rng(0)
    events, at = (random_rows(random, size, range(80)) for size in (80, 40))
    events["t"] = random.permutation(80).tolist()  # Ties between tables have no order.
    at["k"][0], at["id"] = "a key without events", list(range(40))
    expected = by_all_pairs(events, ["k", "j"], 30, 2, at, "u")

    def in_tables(rows):
        table = pa.table(rows)
        times = {n: table[n].cast(pa.timestamp("s")) for n in "tu"}
        table = pa.table({name: table[name] for name in rows} | times)
        return beam.Create([table[:15], table[15:15], table[15:].to_pandas()])

    def check(tables):
        assert len(tables) > 2
        assert sorted(i for table in tables for i in table["id"]) == at["id"]
        for table in tables:
            ids = table.pop("id")
            assert_results(table, {name: [all_[i] for i in ids] for name, all_ in expected.items()})

    window, lag = timedelta(seconds=30), timedelta(seconds=2)
    with beam.Pipeline("FnApiRunner") as pipeline:
        options = {"at": pipeline | "at" >> in_tables(at), "at_time": "u", "columns": "id"}
        recent = Rolling(["k", "j"], "t", window, STATISTICS, lag=lag, parts=8, **options)
        assert_that(pipeline | in_tables(events) | recent, check)


@pytest.mark.parametrize(
    ("name", "message"), [("rows", "holds strings in one table"), ("t", "the name of a column")]
)
def test_conflicts_are_refused(name, message):
    with pytest.raises(Exception, match=message), beam.Pipeline("FnApiRunner") as pipeline:
        tables = pipeline | beam.Create([{"k": [1], "t": [1]}, {"k": ["1"], "t": [2]}])
        _ = tables | Rolling("k", "t", 5, {name: Count()})
