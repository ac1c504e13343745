"""Puts the parts of Transform's folder in place, all of them or none."""

import contextlib
import tempfile
from collections.abc import Callable
from pathlib import Path

from tf_custom_ops.saved_model import _files, _folders

FUNCTION, METADATA = "transform_fn", "transformed_metadata"
ASSET_MAP = "asset_map"  # A file in METADATA.


def publish(fill: Callable[[Path], None], destination: str) -> None:
    """`fill` writes the parts into a local folder. They replace older ones. Other files stay."""
    if not _folders.is_local(destination):
        with tempfile.TemporaryDirectory() as scratch:
            fill(Path(scratch))
            _upload(scratch, destination)
    elif not _folders.exists(destination):
        with _folders.staged(destination, last=FUNCTION) as folder:
            fill(folder)
    elif _folders.is_folder(destination):
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=destination) as scratch:
            fill(Path(scratch, "new"))
            _swap(Path(scratch), Path(destination))
    else:
        raise NotADirectoryError(f"{destination} exists, and is not a folder")


def _swap(scratch: Path, folder: Path) -> None:
    """The function leaves first and comes last, so it is never beside another one's metadata."""
    moves = [(folder / p, scratch / p) for p in (FUNCTION, METADATA) if (folder / p).exists()]
    moves += [(scratch / "new" / part, folder / part) for part in (METADATA, FUNCTION)]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


@_folders.os_errors()
def _upload(folder: str, destination: str) -> None:
    """An object store cannot rename. The graph comes last, and tells that the rest is there."""

    def clear() -> None:
        for part in FUNCTION, METADATA:
            if _folders.exists(old := _folders.join(destination, part)):
                _folders.remove(old)

    clear()
    with contextlib.ExitStack() as undo:
        undo.callback(clear)
        _folders.copy(_folders.join(folder, METADATA), _folders.join(destination, METADATA))
        source, target = (_folders.join(each, FUNCTION) for each in (folder, destination))
        _folders.upload(source, target, last=_files.BINARY_FILE)
        undo.pop_all()
