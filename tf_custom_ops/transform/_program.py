"""A learned `preprocessing_fn`: a private copy of Transform's folder, and its loaded function."""

from __future__ import annotations

import functools
import io
import json
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path

import tensorflow as tf

from tf_custom_ops import saved_model
from tf_custom_ops.saved_model import _files as model_files
from tf_custom_ops.saved_model import _folders, _graph, _ops
from tf_custom_ops.transform import _publishing
from tf_custom_ops.transform._feature import features_of
from tf_custom_ops.transform._files import Scratch
from tf_custom_ops.transform._function import SavedFunction
from tf_custom_ops.transform._notes import Notes
from tf_custom_ops.transform._publishing import ASSET_MAP, FUNCTION, METADATA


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
        self.notes = Notes.read(self.folder / FUNCTION) or Notes(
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
        source = _folders.join(location, FUNCTION)
        graphs = model_files.read_model(source, None).meta_graphs
        ops = set().union(*(_graph.op_names(each.graph_def) for each in graphs))
        is_old = not ops.isdisjoint([_ops.BUCKETIZE, _ops.CONTRIB_BUCKETIZE])

        def fill(folder: Path) -> None:
            (saved_model.convert if is_old else _folders.copy)(source, str(folder / FUNCTION))
            if _folders.is_folder(metadata := _folders.join(location, METADATA)):
                _folders.copy(metadata, str(folder / METADATA))

        return cls._of_stored(fill)

    @classmethod
    def from_archive(cls, archive: bytes) -> Program:
        return cls._of_stored(zipfile.ZipFile(io.BytesIO(archive)).extractall)

    @classmethod
    def _of_stored(cls, fill: Callable[[Path], None]) -> Program:
        program = cls(fill)
        program.load()  # If it is damaged, it is refused now.
        return program

    @functools.cached_property
    def archive(self) -> bytes:
        """The folder as a zip file."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for path in sorted(self.folder.rglob("*")):
                file.write(path, path.relative_to(self.folder))
        return content.getvalue()

    def write(self, location: str) -> None:
        write(self.folder, self.notes, location)


def write(folder: Path, notes: Notes, location: str) -> None:
    """Publishes a folder. Unless it has Transform's metadata already, the notes give it."""
    from tf_custom_ops.transform import _metadata  # It needs the extra.

    def fill(staging: Path) -> None:
        _folders.copy(str(folder), str(staging))
        if not (staging / METADATA).exists():
            _metadata.require_known_shapes(notes.outputs)
            _metadata.write_metadata(_metadata.of_outputs(notes), staging / METADATA)
            if notes.asset_names:
                (staging / METADATA / ASSET_MAP).write_text(json.dumps(notes.asset_names), "ascii")

    _publishing.publish(fill, location)
