"""Files and folders, on the local disk or on any file system of `tf.io.gfile`.

All that the package writes goes through here. `write`, `create_folder` and `replace_parts` change
their destination whole or not at all, and raise OSError unless every byte was written.

They take functions and are not context managers, since Ctrl-C can skip an `__exit__`.
"""

import contextlib
import fcntl
import os
import re
import stat
import tempfile
import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import tensorflow as tf

AnyPath = str | bytes | os.PathLike[str]
Result = TypeVar("Result")
join = tf.io.gfile.join

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9.]*)://([^/]*)(.*)", re.DOTALL)
# A server loads a model once it sees this file, so it comes last and leaves first.
_GRAPH = "saved_model.pb"
_URL_LOCK = threading.RLock()


# Locations.


def locate(path: AnyPath) -> str:
    """Returns a local path, or the URL of anything else. As in TensorFlow, `%20` is no space."""
    text = os.fsdecode(path)
    if url := _URL.fullmatch(text):
        return str(Path(url[3])) if url[1] == "file" else f"{url[1]}://{url[2]}{url[3].rstrip('/')}"
    scheme, slash, _ = text.partition(":/")
    if slash and scheme and scheme in tf.io.gfile.get_registered_schemes():
        raise ValueError(f"{text} is a URL that has lost a slash, as in a Path; pass it as a str")
    return str(Path(text))


def is_local(location: str) -> bool:
    return not _URL.fullmatch(location)


def lies_in(location: str, folder: str) -> bool:
    if is_local(location) and is_local(folder):
        return Path(location).resolve().is_relative_to(Path(folder).resolve())
    return location.startswith(folder + "/")


# Reading.


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Turns TensorFlow's errors into the OSErrors that `open` raises."""
    try:
        yield
    except tf.errors.NotFoundError as error:
        raise FileNotFoundError(error.message) from None
    except tf.errors.PermissionDeniedError as error:
        raise PermissionError(error.message) from None
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


@os_errors()
def exists(location: str) -> bool:
    """In an object store a folder is only a prefix, so an empty one does not count."""
    if is_local(location):
        return os.path.lexists(location)
    return bool(entries(location)) if is_folder(location) else tf.io.gfile.exists(location)


@os_errors()
def is_folder(location: str) -> bool:
    # `exists` raises for an unknown or forbidden file system, where `isdir` returns False.
    return tf.io.gfile.exists(location) and tf.io.gfile.isdir(location)


@os_errors()
def entries(folder: str) -> list[str]:
    """Returns the sorted names in a folder, with a SavedModel's graph last."""
    names = [name.rstrip("/") for name in tf.io.gfile.listdir(folder)]
    # ram:// lists by prefix, so the file `a2` shows as `2` in `a`.
    present = {name for name in names if tf.io.gfile.exists(join(folder, name))}
    return sorted(present, key=lambda name: (name == _GRAPH, name))


@os_errors()
def read(file: str) -> bytes:
    with tf.io.gfile.GFile(file, "rb") as stream:
        return stream.read()


# Writing in place, for folders that no reader sees yet.


@os_errors()
def make_folder(folder: str) -> None:
    tf.io.gfile.makedirs(folder)


@os_errors()
def write_in_place(file: str | Path, content: bytes | memoryview) -> None:
    if is_local(file := str(file)):
        with _naming(file), open(file, "wb") as stream:
            stream.write(content)
    else:
        with tf.io.gfile.GFile(file, "wb") as stream:
            stream.write(bytes(content))
    _require_size(file, memoryview(content).nbytes)


@os_errors()
def copy(source: str, destination: str, leave_out: Collection[str] = ()) -> None:
    """Copies a file or a folder, and follows links. The copy is always writable."""
    if tf.io.gfile.isdir(source):
        make_folder(destination)
        for name in entries(source):
            if name not in leave_out:
                copy(join(source, name), join(destination, name))
        return
    tf.io.gfile.copy(source, destination)
    _require_size(destination, tf.io.gfile.stat(source).length)
    if is_local(destination):
        os.chmod(destination, os.stat(destination).st_mode | stat.S_IWUSR)


def _require_size(file: str, size: int) -> None:
    if (written := tf.io.gfile.stat(file).length) != size:
        raise OSError(f"only {written:,} of the {size:,} bytes of {file} were written")


@contextlib.contextmanager
def _naming(file: str) -> Iterator[None]:
    """Makes an OSError name `file`, where it would name no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, file) from None


@os_errors()
def _remove(location: str) -> None:
    """Removes a file, a link or a folder, if there is one. It follows no link."""
    if is_local(location):
        if os.path.isdir(location) and not os.path.islink(location):
            if not os.access(location, os.R_OK | os.W_OK | os.X_OK):
                os.chmod(location, stat.S_IRWXU)
            for name in os.listdir(location):
                _remove(join(location, name))
            os.rmdir(location)
        elif os.path.lexists(location):
            os.remove(location)
    elif is_folder(location):
        for name in reversed(entries(location)):
            _remove(join(location, name))
        with contextlib.suppress(tf.errors.NotFoundError):  # A prefix goes with its last file.
            tf.io.gfile.rmtree(location)
    elif tf.io.gfile.exists(location):
        tf.io.gfile.remove(location)


@os_errors()
def _move(source: str, destination: str) -> None:
    """Moves a file or a folder: atomically on a local disk, and file by file elsewhere."""
    if is_local(source):
        os.replace(source, destination)
    elif is_folder(source):
        make_folder(destination)
        for name in entries(source):
            _move(join(source, name), join(destination, name))
    else:
        tf.io.gfile.rename(source, destination, overwrite=True)


def _sync(location: str) -> None:
    """Calls fsync on each file, since some disks report that they are full only then."""
    for file in filter(Path.is_file, [Path(location), *Path(location).rglob("*")]):
        with _naming(str(file)), open(file, "rb") as stream:
            os.fsync(stream.fileno())


def _copy_permissions(source: str, destination: str) -> None:
    status = os.stat(source)
    # Only root may give a file away, and some file systems have no owners or modes.
    for owner in (-1, status.st_gid), (status.st_uid, -1):
        with contextlib.suppress(OSError):
            os.chown(destination, *owner)
    with contextlib.suppress(OSError):
        os.chmod(destination, stat.S_IMODE(status.st_mode))


# Writing whole.


def write(file: str, content: bytes) -> None:
    """Replaces a file, or the one that a link points to, and keeps its permissions."""
    local = is_local(file)
    if local and os.path.exists(file) and not os.path.isfile(file):  # Such as a pipe.
        Path(file).write_bytes(content)
        return
    if not local and is_folder(file):
        raise IsADirectoryError(f"{file} is a folder")
    target = os.path.realpath(file) if local else file
    draft = join(os.path.dirname(target), _unique_name()) if local else file + _unique_name()

    def replace() -> None:
        if local and os.path.lexists(target):
            os.close(os.open(target, os.O_WRONLY))  # A move would ignore that it is read-only.
            Path(draft).touch(0o600)
            _copy_permissions(target, draft)
        write_in_place(draft, content)
        if local:
            _sync(draft)
        _move(draft, target)

    with _naming(file):
        _with_cleanup(replace, lambda: _remove(draft))


def require_absent(folder: str) -> None:
    """Raises FileExistsError, unless all that is there is what a killed upload has left."""
    if not exists(folder):
        return
    if not is_local(folder) and is_folder(folder):
        swap = _Swap(folder)
        if not any(exists(swap.find(name)) for name in entries(folder) if name != swap.NAME):
            return
    raise FileExistsError(f"{folder} exists already")


def create_folder(folder: str, fill: Callable[[Path], None]) -> None:
    """Creates `folder`, which must not exist, from what `fill` writes into an empty local one."""
    require_absent(folder)
    if not is_local(folder):
        _upload(folder, fill, parts=None)
        return
    draft = Path(folder).absolute().with_name(_unique_name())

    def create() -> None:
        with _naming(folder):
            draft.mkdir()
        fill(draft)
        _sync(str(draft))
        try:
            _move(str(draft), folder)  # It fails if another writer has filled the folder since.
        except OSError:
            require_absent(folder)
            raise

    _in_folder(draft.parent, lambda: _with_cleanup(create, lambda: _remove(str(draft))))


def replace_parts(folder: str, parts: Sequence[str], fill: Callable[[Path], None]) -> None:
    """Replaces some entries of a folder together, and makes the folder if need be.

    Args:
      folder: Its other entries stay.
      parts: The names of the entries, in the order in which they are to appear.
      fill: Writes them into an empty local folder. It must not call `read_parts`.
    """
    if exists(folder) and not is_folder(folder) and not os.path.islink(folder):
        raise NotADirectoryError(f"{folder} exists, and is not a folder")
    if not is_local(folder):
        _upload(folder, fill, parts)
        return
    swap = _Swap(target := os.path.realpath(folder))

    def stage(new: str) -> None:
        fill(Path(new))
        _sync(new)
        for part in parts:
            if os.path.isdir(old := join(target, part)) and not os.path.islink(old):
                _copy_permissions(old, join(new, part))

    _in_folder(Path(target), lambda: _locked(target, lambda: swap.run(parts, stage)))


def read_parts(folder: str, action: Callable[[Callable[[str], str]], Result]) -> Result:
    """Calls `action` with a function that locates a part. All come from one `replace_parts`."""
    swap = _Swap(folder)
    if is_local(folder):
        if not os.access(folder, os.R_OK):
            return action(swap.find)
        if swap.is_unfinished():
            with contextlib.suppress(OSError):  # A reader may not be allowed to write.
                _locked(folder, swap.clean_up)
    return _locked(folder, lambda: action(swap.find), fcntl.LOCK_SH)


def in_temporary_folder(action: Callable[[Path], Result]) -> Result:
    """Calls `action` with a new private folder, and removes that afterwards."""
    folder = Path(tempfile.gettempdir(), _unique_name())

    def run() -> Result:
        folder.mkdir(0o700)
        return action(folder)

    return _with_cleanup(run, lambda: _remove(str(folder)))


def _upload(folder: str, fill: Callable[[Path], None], parts: Sequence[str] | None) -> None:
    """Uploads the `parts` that `fill` writes or, if that is None, all of them to a new folder."""

    def run(local: Path) -> None:
        def stage(new: str) -> None:
            if parts is None:
                require_absent(folder)
            copy(str(local), new)
            if not all(exists(join(new, str(path.relative_to(local)))) for path in files):
                raise OSError(f"another process is writing to {folder}")

        fill(local)
        files = list(filter(Path.is_file, local.rglob("*")))
        _locked(folder, lambda: _Swap(folder).run(parts or entries(str(local)), stage))

    in_temporary_folder(run)


class _Swap:
    """Replaces parts of a folder, by way of a hidden folder inside it:

        .tfco-<random>/   the new parts, until they are moved into place
        old/              the parts that they replace
        added/            an empty file for each part that replaces none
        unfinished        an empty file, there for as long as the folder itself is changing

    The swap takes effect when `unfinished` is removed. Until then `old` and `added` tell what the
    folder was, so a swap that stops at any point can be undone, by this process or a later one.
    """

    NAME = ".tfco-writing"

    def __init__(self, folder: str) -> None:
        self._folder, self._hidden = folder, join(folder, self.NAME)
        self._old, self._added = join(self._hidden, "old"), join(self._hidden, "added")
        self._unfinished = join(self._hidden, "unfinished")

    def is_unfinished(self) -> bool:
        return exists(self._unfinished)

    def find(self, part: str) -> str:
        """Returns where a part is that the last finished swap left. It need not exist."""
        old = join(self._old, part)
        is_changing = self.is_unfinished() and (exists(old) or exists(join(self._added, part)))
        return old if is_changing else join(self._folder, part)

    def run(self, parts: Sequence[str], stage: Callable[[str], None]) -> None:
        """`stage` writes the parts into the folder that it is given. The caller holds the lock."""
        self.clean_up()
        _with_cleanup(lambda: self._swap(parts, stage), self.clean_up)

    def _swap(self, parts: Sequence[str], stage: Callable[[str], None]) -> None:
        make_folder(new := join(self._hidden, _unique_name()))
        stage(new)
        make_folder(self._old)
        make_folder(self._added)
        local = is_local(self._folder)
        replaced = [part for part in parts if exists(join(self._folder, part))]
        for part in parts:
            if part not in replaced:
                write_in_place(join(self._added, part), b"")
            elif not local:  # There a move could stop with half of a part on each side.
                copy(join(self._folder, part), join(self._old, part))
        write_in_place(self._unfinished, b"")
        for part in reversed(replaced):
            if local:
                _move(join(self._folder, part), join(self._old, part))
            else:
                _remove(join(self._folder, part))
        for part in parts:
            _move(join(new, part), join(self._folder, part))
        _remove(self._unfinished)

    def clean_up(self) -> None:
        """Undoes an unfinished swap, and removes the hidden folder. It may be run again."""
        local = is_local(self._folder)
        if self.is_unfinished():
            replaced, added = self._names_in(self._old), self._names_in(self._added)
            for part in replaced + added:
                _remove(join(self._folder, part))
            for part in replaced:
                (_move if local else copy)(join(self._old, part), join(self._folder, part))
            _remove(self._unfinished)
        _remove(self._hidden)
        if not local and not exists(self._folder):
            _remove(self._folder)

    @staticmethod
    def _names_in(folder: str) -> list[str]:
        if not exists(folder):
            return []
        # `entries` would skip a relative link, which points nowhere once it has been moved.
        return sorted(os.listdir(folder)) if is_local(folder) else entries(folder)


def _with_cleanup(action: Callable[[], Result], cleanup: Callable[[], None]) -> Result:
    """Like `try` and `finally`, but Ctrl-C can stop a cleanup too, so it runs twice."""
    try:
        try:
            return action()
        finally:
            with contextlib.suppress(OSError):  # The action's outcome is the one to report.
                cleanup()
    finally:
        with contextlib.suppress(OSError):
            cleanup()


def _in_folder(folder: Path, action: Callable[[], None]) -> None:
    """Makes a local folder and its parents for `action`, and removes those that it leaves empty."""
    missing = [each for each in (folder, *folder.parents) if not each.exists()]

    def run() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        action()

    def remove_empty() -> None:
        for each in filter(Path.exists, missing):
            each.rmdir()

    _with_cleanup(run, remove_empty)


def _locked(folder: str, action: Callable[[], Result], mode: int = fcntl.LOCK_EX) -> Result:
    """Waits for other threads and, in a local folder, other processes. A kill frees the lock."""
    descriptor = os.open(folder, os.O_RDONLY) if is_local(folder) else None

    def run() -> Result:
        if descriptor is None:
            _URL_LOCK.acquire()
        else:
            fcntl.flock(descriptor, mode)
        return action()

    def unlock() -> None:
        if descriptor is None:
            with contextlib.suppress(RuntimeError):  # This thread does not hold it.
                _URL_LOCK.release()
        else:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    try:
        return _with_cleanup(run, unlock)
    finally:
        if descriptor is not None:
            os.close(descriptor)


def _unique_name() -> str:
    return f".tfco-{uuid.uuid4().hex}"
