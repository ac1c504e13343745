"""Our ops under their stock names, called with the keywords of `tf.raw_ops`.

`raw_ops.BoostedTreesBucketize(...)` runs `Tfco>BoostedTreesBucketize`. The ops behind the rest of
the package have no stock name and are not offered here.

>>> [bins] = tfco.raw_ops.BoostedTreesBucketize(float_values=[[0, 2]], bucket_boundaries=[[1, 5]])
>>> bins.numpy().tolist()
[0, 1]
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_custom_ops._base import ops

_OPS: dict[str, Callable[..., Any]] = {
    name: getattr(ops, f"Tfco_{name}") for name in dir(tf.raw_ops) if hasattr(ops, f"Tfco_{name}")
}
__all__ = sorted(_OPS)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _OPS:
        raise AttributeError(f"module {__name__!r} has no op {name!r}")
    return _OPS[name]


def __dir__() -> list[str]:
    return __all__
