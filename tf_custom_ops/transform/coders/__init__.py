"""Writes instance dicts and batches as `tf.train.Example`s."""

from tf_custom_ops.transform import _left_out
from tf_custom_ops.transform.coders.example_proto_coder import ExampleProtoCoder

__all__ = ["ExampleProtoCoder"]


def __getattr__(name: str) -> _left_out.LeftOut:
    return _left_out.find(__name__, name, _left_out.CODERS)
