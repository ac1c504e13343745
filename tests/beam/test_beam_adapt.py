"""The accumulators of Adapt, as a runner may merge them."""

import pickle

import pytest
from support.layers import KINDS, TABLE, adapted, assert_same

from tf_custom_ops.beam import Adapt
from tf_custom_ops.layers import StandardScaling


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("first", [None, {name: part[:0] for name, part in TABLE.items()}])
def test_only_the_first_changes_whatever_the_order_of_the_columns(kind, first):
    combine = Adapt([KINDS[kind]()])._combine_fn
    halves = [
        {name: TABLE[name][:30] for name in "kaby"},
        {name: TABLE[name][30:] for name in "kbya"},
    ]
    empty = {} if first is None else combine.add_input({}, first)
    others = [combine.add_input(combine.create_accumulator(), half) for half in halves]
    before = pickle.dumps(others)
    [layer] = combine.extract_output(combine.merge_accumulators([empty, *others]))
    assert_same(layer(TABLE), adapted(KINDS[kind](), TABLE)(TABLE), rtol=1e-5)
    assert pickle.dumps(others) == before


def test_a_table_without_values_does_not_decide_the_width():
    combine = Adapt([StandardScaling()])._combine_fn
    vectors = {"v": [[1, 20], [3, 40]], "x": [1, 2]}
    seen = combine.add_input(combine.add_input({}, {"v": [None], "x": [None]}), vectors)
    assert combine.extract_output(seen)[0].to_table()["mean"].tolist() == [2, 30, 1.5]
    with pytest.raises(ValueError, match="vectors of NaN"):
        combine.add_input(combine.add_input({}, {"v": [None], "x": [1]}), vectors)


def test_a_layer_with_its_own_adapt_is_refused():
    class FirstRows(StandardScaling):
        def adapt(self, data):
            super().adapt(data[:10])

    with pytest.raises(TypeError, match="whose own adapt"):
        Adapt([FirstRows()])
