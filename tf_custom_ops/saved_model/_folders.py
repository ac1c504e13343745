"""Folders on the local disk or on any file system of `tf.io.gfile`."""

import contextlib
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import tensorflow as tf

AnyPath = str | bytes | os.PathLike[str]
join = tf.io.gfile.join
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9.]*)://([^/]*)(.*)", re.DOTALL)


def locate(path: AnyPath) -> str:
    """Returns a local path, or the URL of anything else. As in TensorFlow, `%20` is no space."""
    text = os.fsdecode(path)
    if url := _URL.fullmatch(text):
        return str(Path(url[3])) if url[1] == "file" else text
    scheme, slash, _ = text.partition(":/")
    if slash and scheme and scheme in tf.io.gfile.get_registered_schemes():
        raise ValueError(f"{text} is a URL that has lost a slash, as in a Path; pass it as a str")
    return str(Path(text))


def is_local(location: str) -> bool:
    return not _URL.fullmatch(location)


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Makes `tf.io.gfile` fail as `open` does."""
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


@os_errors()
def is_folder(location: str) -> bool:
    # `exists` tells of a file system that is unknown or refuses; `isdir` would just say no.
    return tf.io.gfile.exists(location) and tf.io.gfile.isdir(location)


@os_errors()
def entries(folder: str) -> list[str]:
    """Checks that each exists: ram:// lists by prefix, so the file `a2` shows as `2` in `a`."""
    names = (name.rstrip("/") for name in tf.io.gfile.listdir(folder))
    return sorted(name for name in names if tf.io.gfile.exists(join(folder, name)))


@os_errors()
def read(file: str) -> bytes:
    with tf.io.gfile.GFile(file, "rb") as stream:
        return stream.read()


@os_errors()
def write(file: str, content: bytes) -> None:
    with tf.io.gfile.GFile(file, "wb") as stream:
        stream.write(content)


@os_errors()
def copy(source: str, destination: str, leave_out: Collection[str] = ()) -> None:
    """Copies a folder. The copy is writable even if the source is not."""
    tf.io.gfile.makedirs(destination)
    for name in entries(source):
        old, new = join(source, name), join(destination, name)
        if name in leave_out:
            continue
        if tf.io.gfile.isdir(old):
            copy(old, new)
        else:
            tf.io.gfile.copy(old, new)
            if is_local(new):
                os.chmod(new, os.stat(new).st_mode | stat.S_IWUSR)


@os_errors()
def remove(folder: str) -> None:
    """Goes by `entries`, since on ram:// `rmtree` trips over files that are listed by prefix."""
    for path in (join(folder, name) for name in entries(folder)):
        (remove if tf.io.gfile.isdir(path) else tf.io.gfile.remove)(path)
    with contextlib.suppress(tf.errors.NotFoundError):  # A prefix goes with its last file.
        tf.io.gfile.rmtree(folder)


@os_errors()
def exists(location: str) -> bool:
    """In an object store a folder is only a prefix, so an empty one does not count."""
    if is_local(location):
        return os.path.lexists(location)
    return bool(entries(location)) if is_folder(location) else tf.io.gfile.exists(location)


def lies_in(location: str, folder: str) -> bool:
    if is_local(location) and is_local(folder):
        return Path(location).resolve().is_relative_to(Path(folder).resolve())
    return location.startswith(folder.rstrip("/") + "/")


@contextlib.contextmanager
def staged(destination: str, last: str) -> Iterator[Path]:
    """Yields a local path, which becomes the folder `destination` unless the block fails.

    A local folder appears at once. Elsewhere folders cannot be renamed, so files appear one by one,
    and the one called `last` tells readers that the rest are there.
    """
    local = is_local(destination)
    nearest = next(filter(Path.exists, Path(destination).absolute().parents)) if local else None
    with tempfile.TemporaryDirectory(prefix=".converting-", dir=nearest) as scratch:
        folder = Path(scratch, "model")
        yield folder
        if local:
            # Fails if someone else has made it since. A rename alone would replace an empty folder.
            os.makedirs(destination)
            folder.replace(destination)
        else:
            upload(str(folder), destination, last)


@os_errors()
def upload(folder: str, destination: str, last: str) -> None:
    """Copies a folder, ending with the file `last`. If that fails, it leaves nothing."""
    if exists(destination):
        raise FileExistsError(f"{destination} exists already")
    try:
        copy(folder, destination, leave_out=[last])
        tf.io.gfile.copy(join(folder, last), join(destination, last))
    except BaseException:
        with contextlib.suppress(OSError):
            remove(destination)
        raise
