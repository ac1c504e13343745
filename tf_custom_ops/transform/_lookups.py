"""Stock hash tables that number their keys, and that SavedModels fill again when they load."""

import weakref
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base.tf_private import eager_mode
from tf_custom_ops._tables import splits_of
from tf_custom_ops.transform import _files

Table: TypeAlias = tf.lookup.StaticHashTable
ABSENT = -1


def of_file(path: tf.Tensor | str, dtype: tf.DType, file_format: str, has_counts: bool) -> Table:
    """Numbers the entries of a vocabulary. `dtype` is string or int64."""
    with tf.init_scope():
        asset = tf.saved_model.Asset(path)

        def fill(handle: tf.Tensor) -> tf.Operation | None:
            return _fill(handle, asset.asset_path, dtype, file_format, has_counts)

        return _new_table(_Initializer(dtype, fill, asset))


def in_computed_file(
    tokens: tf.Tensor, path: tf.Tensor, file_format: str, has_counts: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the ids and the size. The path may change from run to run, so each reads the file."""
    handle = tf.raw_ops.AnonymousHashTable(key_dtype=tokens.dtype, value_dtype=tf.int64)
    with tf.control_dependencies([_fill(handle, path, tokens.dtype, file_format, has_counts)]):
        absent = tf.constant(ABSENT, tf.int64)
        ids = tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=tokens, default_value=absent)
        return ids, tf.raw_ops.LookupTableSizeV2(table_handle=handle)


def _fill(
    handle: tf.Tensor, path: tf.Tensor, dtype: tf.DType, file_format: str, has_counts: bool
) -> tf.Operation | None:
    if file_format == "text":
        return tf.raw_ops.InitializeTableFromTextFileV2(
            table_handle=handle,
            filename=path,
            key_index=1 if has_counts else tf.lookup.TextFileIndex.WHOLE_LINE,
            value_index=tf.lookup.TextFileIndex.LINE_NUMBER,
            delimiter=" " if has_counts else "\t",
        )
    keys = _files.read_records(path)
    if has_counts:
        keys = tf.strings.split(keys, " ", maxsplit=1).to_tensor(shape=[None, 2])[:, 1]
    return _number(handle, keys if dtype == tf.string else tf.strings.to_number(keys, dtype))


def of_keys(keys: Arrays) -> Table:
    """Numbers strings that `pack_strings` has packed."""
    with tf.init_scope():
        return _new_table(_Initializer(tf.string, lambda table: _number(table, unpack(keys)), None))


def unpack(keys: Arrays) -> tf.Tensor:
    """A constant of many strings would be built by a loop in Python, so this cuts up a long one."""
    lengths = keys["key_lengths"].astype("int64")
    return tf.strings.substr(keys["key_bytes"].tobytes(), splits_of(lengths)[:-1], lengths)


class _Initializer(tf.Module):
    # TensorFlow's own would name the table after its file, and share it with any older table of
    # that name even if the file has changed.
    _shared_name = ""
    value_dtype = tf.int64

    def __init__(
        self,
        key_dtype: tf.DType,
        fill: Callable[[tf.Tensor], tf.Operation | None],
        asset: tf.saved_model.Asset | None,
    ) -> None:
        super().__init__()
        self.key_dtype, self._fill, self.asset = key_dtype, fill, asset

    def initialize(self, table: Table) -> tf.Operation | None:
        op = self._fill(table.resource_handle)
        if not tf.executing_eagerly():
            tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, op)
        return op


def _number(handle: tf.Tensor, keys: tf.Tensor) -> tf.Operation | None:
    numbers = tf.range(tf.size(keys, tf.int64))
    return tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=numbers)


def _new_table(initializer: _Initializer) -> Table:
    table = Table(initializer, ABSENT)
    free_with(table.resource_handle)
    return table


def free_with(handle: tf.Tensor) -> None:
    """Frees a table when the last function that uses it is gone. TensorFlow never would."""
    if not tf.is_symbolic_tensor(handle):
        with eager_mode():
            weakref.finalize(handle, _destroy, tf.raw_ops.Identity(input=handle)).atexit = False


def _destroy(handle: tf.Tensor) -> None:
    with eager_mode():
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
