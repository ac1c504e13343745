"""What holds for every op that has a stock name."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

import tf_custom_ops as tfco


def test_the_ops_on_offer():
    assert len(dir(tfco.raw_ops)) == 29 + 2
    with pytest.raises(AttributeError, match="no op 'SketchUpdate'"):
        tfco.raw_ops.SketchUpdate  # noqa: B018


@pytest.mark.parametrize("name", dir(tfco.raw_ops))
def test_signature_is_the_stock_one(name):
    ours, stock = op_def_registry.get(f"Tfco>{name}"), op_def_registry.get(name)
    for field in ("input_arg", "output_arg", "attr", "is_stateful"):
        assert getattr(ours, field) == getattr(stock, field)


@pytest.mark.parametrize("name", dir(tfco.raw_ops))
def test_each_name_has_exactly_one_kernel(name):
    for op in (name, f"Tfco>{name}"):
        assert len(kernels.get_registered_kernels_for_op(op).kernel) == 1


def test_ops_take_keywords_only_like_the_stock_ones():
    for ops in (tf.raw_ops, tfco.raw_ops):
        with pytest.raises(TypeError, match="keyword"):
            ops.BoostedTreesBucketize([[1.0]], [[1.0]])
