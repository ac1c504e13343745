"""The options of Transform's PTransforms."""

import contextvars
from collections.abc import Iterable
from typing import NamedTuple

import tensorflow as tf

from tf_custom_ops._base import check_integer, files
from tf_custom_ops.transform import _left_out

__all__ = ["Context"]


class _Options(NamedTuple):
    temp_dir: str | None = None
    batch_size: int | None = None
    passthrough_keys: tuple[str, ...] = ()


_STACK = contextvars.ContextVar[tuple[_Options, ...]]("options", default=(_Options(),))


class Context:
    """Sets the options of the PTransforms that are applied inside its `with` block.

    An option that is None is inherited from the enclosing `Context`.

    Args:
      temp_dir: A folder that all workers can read and write. `AnalyzeDataset` needs one.
      desired_batch_size: How many instance dicts the function gets at once.
      passthrough_keys: Columns that `TransformDataset` copies to its output.
      use_deep_copy_optimization: Has no effect.
      force_tf_compat_v1: Must not be true.
      save_options: Has no effect.
    """

    def __init__(
        self,
        temp_dir: files.AnyPath | None = None,
        desired_batch_size: int | None = None,
        passthrough_keys: Iterable[str] | None = None,
        use_deep_copy_optimization: bool | None = None,
        force_tf_compat_v1: bool | None = None,
        save_options: tf.saved_model.SaveOptions | None = None,
    ) -> None:
        _left_out.refuse_v1(force_tf_compat_v1)
        self._given: dict[str, object] = {}
        if temp_dir is not None:
            self._given["temp_dir"] = files.locate(temp_dir)
        if (size := desired_batch_size) is not None:
            self._given["batch_size"] = check_integer(size, "desired_batch_size", 1, 2**31)
        if passthrough_keys is not None:
            self._given["passthrough_keys"] = tuple(sorted(passthrough_keys))

    def __enter__(self) -> None:
        _STACK.set((*_STACK.get(), _options()._replace(**self._given)))  # type: ignore[arg-type]

    def __exit__(self, *exception: object) -> None:
        _STACK.set(_STACK.get()[:-1])

    @classmethod
    def create_base_temp_dir(cls) -> str:
        """Makes and returns the subfolder of `temp_dir` that `AnalyzeDataset` writes to."""
        if (parent := _options().temp_dir) is None:
            raise ValueError("AnalyzeDataset must be applied inside `with Context(temp_dir=...)`")
        files.make_folder(folder := files.join(parent, "tftransform_tmp"))
        return folder

    @classmethod
    def get_desired_batch_size(cls) -> int | None:
        return _options().batch_size

    @classmethod
    def get_passthrough_keys(cls) -> tuple[str, ...]:
        return _options().passthrough_keys


def _options() -> _Options:
    return _STACK.get()[-1]
