"""The state of an aggregation is pickled, split, merged and stored."""

import pickle

import pytest
import tensorflow as tf
from support import FIXTURES
from support.groups import state_of_chunks

import tf_custom_ops as tfco
from tf_custom_ops._groups import Groups, Plan
from tf_custom_ops._tables import to_python
from tf_custom_ops.data import (
    Min,
)

INVALID = tf.errors.InvalidArgumentError


def results_of(groups):
    keys, statistics = groups.results()
    return {name: to_python(array) for name, array in (keys | statistics).items()}


def test_the_state_is_pickled_split_and_merged():
    groups = state_of_chunks()
    expected = results_of(groups)
    assert results_of(pickle.loads(pickle.dumps(groups))) == expected
    parts = pickle.loads(pickle.dumps(groups.split(1000)))
    merged = pickle.loads(pickle.dumps(Groups(groups.plan)))
    for part in parts.values():
        merged.merge(part)
    assert sum(bool(part.state) for part in parts.values()) == 2 and results_of(merged) == expected
    merged.merge(groups)
    assert results_of(merged)["n"] == [2 * n for n in expected["n"]]


def test_the_stored_state_opens_and_a_damaged_one_changes_nothing():
    groups = state_of_chunks()
    stored = (FIXTURES / "groups" / "state_v1.bin").read_bytes()
    part, read = groups.split(1)[0], Groups(groups.plan)
    read.merge(part._replace(state=stored))
    with pytest.raises(INVALID, match="damaged"):
        read.merge(part._replace(state=stored[:-1]))
    assert results_of(read) == results_of(groups)
    other = Groups(Plan("k", {**groups.plan.statistics, "max": Min("w")}))
    with pytest.raises(INVALID, match="were made for"):
        other.merge(part)


def test_pickled_statistics_of_the_first_release():
    statistics = pickle.loads((FIXTURES / "groups" / "statistics_v1.pickle").read_bytes())
    for each in (statistics, pickle.loads(pickle.dumps(statistics))):
        found = tfco.aggregate({"x": [1, 5, 3], "w": [3, 0, 1]}, [], **each)
        assert {name: [row.tolist() for row in rows] for name, rows in found.items()} == {
            "count": [3],
            "mean": [1.5],
            "variance": [pytest.approx(8 / 3)],
            "quantiles": [[1, 5]],
            "median": [3],
            "last": [[3, 1]],
            "all": [[1, 5, 3]],
            "max": [5],
        }


def test_public_names_report_their_public_module():
    for public in (tfco.aggregate, tfco.quantiles, tfco.bucketize, tfco.QuantileSketch):
        assert public.__module__ == "tf_custom_ops"
        assert pickle.loads(pickle.dumps(public)) is public
    assert {getattr(tfco.data, name).__module__ for name in tfco.data.__all__} == {
        "tf_custom_ops.data"
    }
