import pickle

import numpy as np
import pytest
from support import FIXTURES, rank_error

from tf_custom_ops.beam import QuantilesCombineFn


def combine(fn, *bundles):
    accumulators = [fn.add_inputs(fn.create_accumulator(), bundle) for bundle in bundles]
    return fn.extract_output(fn.merge_accumulators(pickle.loads(pickle.dumps(accumulators))))


def test_numbers_and_arrays_mix():
    fn = QuantilesCombineFn([0, 0.5, 1])
    assert combine(fn, [1, np.float32(2), np.nan], [], [[3, 4], np.array([5])]) == [1, 3, 5]
    weighted = QuantilesCombineFn(0.5, weighted=True)
    assert combine(weighted, [(1, 1), ([2, 3], [1, 6])], [(1000, 0)]) == 3


def test_compaction_shrinks_what_is_sent_and_keeps_small_data_exact():
    fractions, values = np.linspace(0, 1, 101), np.random.default_rng(0).normal(size=400_000)
    fn = QuantilesCombineFn(fractions)
    sent = [fn.add_inputs(fn.create_accumulator(), [0.5, part]) for part in np.split(values, 4)]
    sent = pickle.dumps(list(map(fn.compact, sent)))
    assert len(sent) < 4 * 10_000
    found = fn.extract_output(fn.merge_accumulators(pickle.loads(sent)))
    assert rank_error(np.append(values, [0.5] * 4), fractions, found) <= 0.01

    small = fn.compact(fn.add_input(fn.create_accumulator(), values[:8000]))
    assert fn.extract_output(small) == combine(fn, [values[:8000]])


@pytest.mark.parametrize("module", [b"beam._quantiles", b"beam"], ids=["0.2", "0.1"])
def test_a_stored_accumulator_goes_on(module):
    """Release 0.1 pickled the same fields under another module."""
    stored = (FIXTURES / "groups" / "0.2.0" / "quantile_accumulator.pickle").read_bytes()
    assert b"beam._quantiles\n" in stored
    accumulator = pickle.loads(stored.replace(b"beam._quantiles\n", module + b"\n"))
    fn = QuantilesCombineFn([0.1, 0.4, 0.5, 1], weighted=True)
    later = fn.add_input(fn.create_accumulator(), (20, 2))
    assert fn.extract_output(fn.merge_accumulators([accumulator, later])) == [1, 4, 9, 20]


def test_no_elements():
    assert np.isnan(combine(QuantilesCombineFn([0.5]), [])).all()
    assert combine(QuantilesCombineFn([0.5], dtype="int64"), []) == [None]


def test_mistakes():
    with pytest.raises(ValueError, match="fractions must be between 0 and 1, got 50"):
        QuantilesCombineFn([50])
    with pytest.raises(TypeError, match="needs weighted=True"):
        combine(QuantilesCombineFn([0.5]), [(1, 2)])
    with pytest.raises(TypeError, match=r"elements are \(values, weights\), got 1"):
        combine(QuantilesCombineFn([0.5], weighted=True), [1])
