"""A learned `preprocessing_fn`: a private copy of Transform's folder, and its loaded function."""

from __future__ import annotations

import functools
import io
import json
import shutil
import threading
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tf_custom_ops import saved_model
from tf_custom_ops._base import files
from tf_custom_ops.saved_model import _files as model_files
from tf_custom_ops.saved_model import _graph, _ops
from tf_custom_ops.transform._feature import features_of
from tf_custom_ops.transform._files import ASSET_MAP, FUNCTION, METADATA, PARTS, Scratch
from tf_custom_ops.transform._function import SavedFunction
from tf_custom_ops.transform._notes import Notes, read_json


class Program:
    """It never changes, so layers and threads may share one.

    Args:
      fill: Writes the folder's content to the path that it is given.
    """

    def __init__(self, fill: Callable[[Path], None]) -> None:
        self._scratch = Scratch()
        self.folder = self._scratch.path
        self._function: SavedFunction | None = None
        self._loading = threading.Lock()
        with tf.init_scope():
            fill(self.folder)
        self.notes = Notes.read(str(self.folder / FUNCTION)) or Notes(
            features_of(self.load().input_specs, "inputs"),
            features_of(self.load().output_specs, "outputs"),
        )

    def load(self) -> SavedFunction:
        """Loads the function on the first call. Writing the folder does not need it."""
        with self._loading:
            if self._function is None:
                with tf.init_scope():
                    self._function = SavedFunction(self.folder / FUNCTION, self._scratch)
            return self._function

    @classmethod
    def open(cls, location: str) -> Program:
        """Ops that stock TensorFlow has lost are replaced, so that an export needs no plugin."""

        def fill(folder: Path) -> None:
            copy_parts(location, folder)
            graphs = model_files.read_model(str(function := folder / FUNCTION)).meta_graphs
            ops = set().union(*(_graph.op_names(each.graph_def) for each in graphs))
            if not ops.isdisjoint([_ops.BUCKETIZE, _ops.CONTRIB_BUCKETIZE]):
                saved_model.convert(old := function.rename(folder / "old"), function)
                shutil.rmtree(old)

        return cls._of_stored(fill)

    @classmethod
    def from_archive(cls, archive: bytes) -> Program:
        try:
            return cls._of_stored(zipfile.ZipFile(io.BytesIO(archive)).extractall)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(f"the folder in the layer's config is damaged: {error}") from None

    @classmethod
    def _of_stored(cls, fill: Callable[[Path], None]) -> Program:
        program = cls(fill)
        program.load()  # If it is damaged, it is refused now.
        return program

    @functools.cached_property
    def archive(self) -> bytes:
        """The folder as a zip file."""
        self.notes.verify(str(self.folder / FUNCTION))
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for path in sorted(self.folder.rglob("*")):
                file.write(path, path.relative_to(self.folder))
        return content.getvalue()

    def write(self, location: str) -> None:
        write(self.folder, self.notes, location)


def copy_parts(location: str, folder: Path) -> None:
    """Copies the function and the metadata of one write. Raises ValueError if they are damaged."""

    def copy(find: Callable[[str], str]) -> None:
        function = find(FUNCTION)
        model_files.verify_checkpoint(model_files.read_model(function), function)
        if notes := Notes.read(function):
            notes.verify(function)
        files.copy(function, str(folder / FUNCTION))
        if files.is_folder(metadata := find(METADATA)):
            read_asset_map(metadata)
            files.copy(metadata, str(folder / METADATA))

    files.read_parts(location, copy)


def read_asset_map(metadata: str) -> dict[str, str]:
    return read_json(file) if files.exists(file := files.join(metadata, ASSET_MAP)) else {}


def write(folder: Path, notes: Notes, location: str) -> None:
    """Writes a private folder to a user's location. If there is no schema, the notes give one."""
    from tf_custom_ops.transform import _metadata  # It needs the extra.

    def fill(new: Path) -> None:
        files.copy(str(folder), str(new))
        notes.verify(str(new / FUNCTION))
        if not (new / METADATA).exists():
            _metadata.require_known_shapes(notes.outputs)
            _metadata.write_metadata(_metadata.of_outputs(notes), new / METADATA)
            if notes.asset_names:
                asset_map = json.dumps(notes.asset_names).encode()
                files.write_in_place(new / METADATA / ASSET_MAP, asset_map)

    files.replace_parts(location, PARTS, fill)
