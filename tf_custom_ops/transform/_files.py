"""The parts of Transform's folder, files of tokens, and the temporary folders that hold them."""

import os
import re
import shutil
import tempfile
import weakref
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import files

FUNCTION, METADATA = "transform_fn", "transformed_metadata"
PARTS = (METADATA, FUNCTION)  # Once the function is there, so is its metadata.
ASSET_MAP = "asset_map"  # A file in METADATA.
FORMATS = ("text", "tfrecord_gzip")
RECORDS_SUFFIX = ".tfrecord.gz"
_LONGEST_NAME = 240  # In bytes. File systems allow 255.
_EMPTY_GZIP = 20  # In bytes.


class Scratch:
    """A temporary folder that lasts as long as this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="tfco-transform-"))
        weakref.finalize(self, _remove, self.path, os.getpid())

    def keep_for(self, asset: tf.saved_model.Asset) -> None:
        """A function that reads the file may outlive all else, but it holds the path's tensor."""
        asset.asset_path.scratch = self


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finalizer.
        shutil.rmtree(path, ignore_errors=True)


def check_format(file_format: str) -> None:
    if file_format not in FORMATS:
        raise ValueError(f"file_format must be one of {FORMATS}, got {file_format!r}")


def safe_name(name: str) -> str:
    """Returns the name that Transform gives the file. It has no slash and no dot."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a vocabulary's file must be a str, got {name!r}")
    safe = re.sub(r"[\s-]+", "-", re.sub(r"[^\w\s-]", "_", name).strip())
    if not 0 < len(safe.encode()) <= _LONGEST_NAME:
        raise ValueError(
            f"the name of a vocabulary's file must have 1 to {_LONGEST_NAME} bytes, got {name!r}"
        )
    return safe


def plain_name(name: str) -> str:
    """Names a file of statistics by key. Transform changes no name, and we only a path."""
    safe = safe_name(name)
    return safe if re.search(r"[/\0]|^\.+$", name) or len(name.encode()) > _LONGEST_NAME else name


def encode(entries: tf.Tensor, file_format: str) -> np.ndarray:
    """Returns the bytes of a file with these lines or records."""
    if file_format == "text":
        content = tf.strings.reduce_join(entries, separator="\n").numpy() + b"\n" * bool(
            len(entries)
        )
        return np.frombuffer(content, np.uint8)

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
        if len(content) < _EMPTY_GZIP or content[-4:] != (size % 2**32).to_bytes(4, "little"):
            raise OSError(f"only a part of {path} was written: is the disk full?")
        return content

    return np.frombuffer(files.in_temporary_folder(as_records), np.uint8)


def read_records(path: str | tf.Tensor) -> tf.Tensor:
    """Also works in a graph."""
    batches = tf.data.TFRecordDataset(path, "GZIP").batch(2**16)
    none = tf.constant([], tf.string)
    rows = batches.ragged_batch(2**16).concatenate(
        tf.data.Dataset.from_tensors(tf.RaggedTensor.from_row_lengths(none, [0]))
    )
    return rows.take(1).get_single_element().flat_values
