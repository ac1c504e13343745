"""Vocabulary files, the temporary folders that hold them, and the hash tables that read them."""

import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_custom_ops._analysis import Arrays
from tf_custom_ops._base import files, tf_private
from tf_custom_ops._tables import splits_of

FUNCTION, METADATA = "transform_fn", "transformed_metadata"  # The subfolders of an output folder.
PARTS = (METADATA, FUNCTION)  # In the order of writing, so a function always has its metadata.
ASSET_MAP = "asset_map"  # A file in METADATA.
FORMATS = ("text", "tfrecord_gzip")
RECORDS_SUFFIX = ".tfrecord.gz"
_MAX_NAME_BYTES = 240  # File systems allow 255.
_EMPTY_GZIP_BYTES = 20
ABSENT = -1  # The index of a key that a table lacks.

Table: TypeAlias = tf.lookup.StaticHashTable
_Fill: TypeAlias = Callable[[tf.Tensor], tf.Operation | None]  # Takes a table's handle.


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tfco-transform-"))
        weakref.finalize(self, _remove, self.path, os.getpid())

    def keep_for(self, asset: tf.saved_model.Asset) -> None:
        """Keeps the folder while the asset's path tensor lives, which functions capture."""
        asset.asset_path.scratch = self


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finalizer.
        shutil.rmtree(path, ignore_errors=True)


def check_format(file_format: str) -> None:
    if file_format not in FORMATS:
        raise ValueError(f"file_format must be one of {FORMATS}, got {file_format!r}")


def sanitized_name(name: str) -> str:
    """Returns the name that Transform gives the file. It has no slash and no dot."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a vocabulary's file must be a str, got {name!r}")
    safe = re.sub(r"[\s-]+", "-", re.sub(r"[^\w\s-]", "_", name).strip())
    if not 0 < len(safe.encode()) <= _MAX_NAME_BYTES:
        raise ValueError(
            f"the name of a vocabulary's file must have 1 to {_MAX_NAME_BYTES} bytes, got {name!r}"
        )
    return safe


def per_key_name(name: str) -> str:
    """Returns the name of a file of per-key statistics: `name`, unless it is a path or too long."""
    safe = sanitized_name(name)
    return safe if re.search(r"[/\0]|^\.+$", name) or len(name.encode()) > _MAX_NAME_BYTES else name


def encode(entries: tf.Tensor, file_format: str) -> np.ndarray:
    """Returns the bytes of a file with these lines or records."""
    if file_format == "text":
        lines = tf.strings.reduce_join(entries, separator="\n").numpy()
        return np.frombuffer(lines + b"\n" if len(entries) else lines, np.uint8)

    def as_records(folder: Path) -> bytes:
        dataset = tf.data.experimental.to_variant(tf.data.Dataset.from_tensor_slices(entries))
        path = str(folder / "records")
        with files.os_errors():
            tf.raw_ops.DatasetToTFRecord(
                input_dataset=dataset, filename=path, compression_type="GZIP"
            )
        # That op ignores a failure to write the last block. A gzip file ends with the size of its
        # content, and a record has 16 bytes of framing.
        size = int(tf.strings.length(entries).numpy().sum(dtype=np.int64)) + 16 * len(entries)
        content = files.read(path)
        if len(content) < _EMPTY_GZIP_BYTES or content[-4:] != (size % 2**32).to_bytes(4, "little"):
            raise OSError(f"only a part of {path} was written: is the disk full?")
        return content

    return np.frombuffer(files.in_temporary_folder(as_records), np.uint8)


def read_records(path: str | tf.Tensor) -> tf.Tensor:
    """Returns all records of a gzipped TFRecord file, eagerly or in a graph."""
    # An older server refuses the buffer size that a new TensorFlow writes by default.
    batches = tf.data.TFRecordDataset(path, "GZIP", buffer_size=2**18).batch(2**16)
    # The empty row at the end is the result for a file without records.
    none = tf.constant([], tf.string)
    rows = batches.ragged_batch(2**16).concatenate(
        tf.data.Dataset.from_tensors(tf.RaggedTensor.from_row_lengths(none, [0]))
    )
    return rows.take(1).get_single_element().flat_values


def table_of_file(
    path: tf.Tensor | str, dtype: tf.DType, file_format: str, has_counts: bool
) -> Table:
    """Returns a table from each entry of a vocabulary, string or int64, to its index."""
    with tf.init_scope():
        asset = tf.saved_model.Asset(path)

    def fill(handle: tf.Tensor) -> tf.Operation | None:
        return _fill_from_file(handle, asset.asset_path, dtype, file_format, has_counts)

    return _new_table(dtype, fill, asset)


def look_up_in_file(
    tokens: tf.Tensor, path: tf.Tensor, file_format: str, has_counts: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the ids and the vocabulary's size. Each run reads the file, whose path may vary."""
    handle = tf.raw_ops.AnonymousHashTable(key_dtype=tokens.dtype, value_dtype=tf.int64)
    filled = _fill_from_file(handle, path, tokens.dtype, file_format, has_counts)
    with tf.control_dependencies([filled]):
        absent = tf.constant(ABSENT, tf.int64)
        ids = tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=tokens, default_value=absent)
        return ids, tf.raw_ops.LookupTableSizeV2(table_handle=handle)


def _fill_from_file(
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
    keys = read_records(path)
    if has_counts:
        keys = tf.strings.split(keys, " ", maxsplit=1).to_tensor(shape=[None, 2])[:, 1]
    keys = keys if dtype == tf.string else tf.strings.to_number(keys, dtype)
    return _insert_indices(handle, keys)


def table_of_keys(keys: Arrays) -> Table:
    """Returns a table from each string that `pack_strings` has packed to its index."""
    return _new_table(tf.string, lambda handle: _insert_indices(handle, unpack_strings(keys)))


def unpack_strings(keys: Arrays) -> tf.Tensor:
    """Undoes `pack_strings` in a graph. `tf.constant` would loop over the strings in Python."""
    lengths = keys["key_lengths"].astype("int64")
    return tf.strings.substr(keys["key_bytes"].tobytes(), splits_of(lengths)[:-1], lengths)


class _Initializer(tf.Module):
    """Fills a table now, and again whenever a SavedModel with it is loaded."""

    # TensorFlow's own would name the table after its file, and share it with any older table of
    # that name even if the file has changed.
    _shared_name = ""
    value_dtype = tf.int64

    def __init__(self, dtype: tf.DType, fill: _Fill, asset: tf.saved_model.Asset | None) -> None:
        super().__init__()
        self.key_dtype, self._fill, self.asset = dtype, fill, asset

    def initialize(self, table: Table) -> tf.Operation | None:
        op = self._fill(table.resource_handle)
        if not tf.executing_eagerly():
            tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, op)
        return op


def _insert_indices(handle: tf.Tensor, keys: tf.Tensor) -> tf.Operation | None:
    indices = tf.range(tf.size(keys, tf.int64))
    return tf.raw_ops.LookupTableImportV2(table_handle=handle, keys=keys, values=indices)


def _new_table(dtype: tf.DType, fill: _Fill, asset: tf.saved_model.Asset | None = None) -> Table:
    with tf.init_scope():
        table = Table(_Initializer(dtype, fill, asset), ABSENT)
        free_when_unused(table.resource_handle)
    return table


def free_when_unused(handle: tf.Tensor) -> None:
    """Frees a table when the last function that uses it is gone. TensorFlow never would."""
    if not tf.is_symbolic_tensor(handle):
        with tf_private.eager_mode():
            weakref.finalize(handle, _destroy, tf.raw_ops.Identity(input=handle)).atexit = False


def _destroy(handle: tf.Tensor) -> None:
    with tf_private.eager_mode():
        tf.raw_ops.DestroyResourceOp(resource=handle, ignore_lookup_error=True)
