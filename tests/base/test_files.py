"""Files and folders are written whole or not at all."""

import contextlib
import itertools
import os
import shutil
import stat
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf
from support.disks import room_for

from tf_custom_ops._base import files

gfile = tf.io.gfile
PARTS = ("schema", "model")
OLD = {"schema/text": b"old", "model/saved_model.pb": b"old", "model/assets/a": b"old"}
NEW = {"schema/text": b"new!", "model/saved_model.pb": b"new!", "model/b": b"new!"}
USERS = {"notes.txt": b"mine"}


@pytest.fixture(params=["local", "ram"])
def new_place(request, tmp_path, monkeypatch):
    """Gives an empty folder each time, and removes the last, since ram:// slows as it fills."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    root = str(tmp_path / "root") if request.param == "local" else f"ram://{uuid.uuid4().hex}"

    def make():
        files._remove(root)
        gfile.makedirs(root)
        return root

    yield make
    files._remove(root)


def put(folder, contents):
    for name, content in contents.items():
        gfile.makedirs(os.path.dirname(file := f"{folder}/{name}"))
        with gfile.GFile(file, "wb") as stream:
            stream.write(content)


def files_in(folder, prefix=""):
    """Returns all files as any other program finds them."""
    contents = {}
    for name in files.entries(folder) if files.exists(folder) else []:
        path = f"{folder}/{name}"
        is_folder = gfile.isdir(path)
        contents |= (
            files_in(path, f"{prefix}{name}/") if is_folder else {prefix + name: files.read(path)}
        )
    return contents


def write_parts(folder, contents):
    files.replace_parts(str(folder), PARTS, lambda new: put(new, contents))


def read_parts(folder):
    return files.read_parts(
        str(folder),
        lambda find: files_in(find("schema"), "schema/") | files_in(find("model"), "model/"),
    )


@contextlib.contextmanager
def at_each_line(visit):
    """Calls `visit` before each line of the module runs, until it raises."""

    def trace(frame, event, _):
        if frame.f_code.co_filename != files.__file__:
            return None
        if event == "line":
            visit(frame)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


# These change nothing, so stopping inside one is like stopping at the line that calls it.
READERS = {"is_local", "exists", "is_folder", "entries", "find", "is_unfinished", "require_absent"}
READERS |= {"os_errors", "_naming", "_require_size", "_sync", "_unique_name"}
READERS |= {"<lambda>", "<setcomp>", "<listcomp>", "<genexpr>"}


def is_interrupted(line, action):
    """Runs `action` with Ctrl-C at this line, if it has so many."""
    lines = itertools.count()

    def visit(frame):
        if frame.f_code.co_name not in READERS and next(lines) == line:
            raise KeyboardInterrupt

    try:
        with at_each_line(visit):
            action()
    except KeyboardInterrupt:
        return True
    return False


def in_another_thread(action):
    """Fails, and does not hang, if a lock was left held."""
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    thread.join(60)
    assert not thread.is_alive()


WRITES = {
    "file": ({"f": b"old"}, lambda out: files.write(f"{out}/f", b"new!"), {"f": b"new!"}),
    "new folder": ({}, lambda out: files.create_folder(out, lambda new: put(new, NEW)), NEW),
    "first parts": ({}, lambda out: write_parts(out, NEW), NEW),
    "other parts": (OLD | USERS, lambda out: write_parts(out, NEW), NEW | USERS),
}


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("name", WRITES)
def test_ctrl_c_at_every_line(name, new_place):
    before, write, after = WRITES[name]
    outcomes = []
    for line in itertools.count():
        put(out := f"{(root := new_place())}/a/out", before)
        if not is_interrupted(line, lambda out=out: write(out)):
            break
        outcomes.append(found := files_in(out))
        assert found in (before, after), line
        if files.is_local(out):
            assert not list(Path(root).rglob(".tfco*")) and (found or not os.listdir(root)), line
        if files.exists(out):
            in_another_thread(lambda out=out: files._locked(out, lambda: None))
    assert files_in(out) == after and before in outcomes and after in outcomes


def states_during(write, folder):
    """Returns each state in which a kill could leave the files."""
    states = []

    def visit(frame):
        if frame.f_code.co_name not in READERS and (state := files_in(folder)) not in states:
            states.append(state)

    with at_each_line(visit):
        write(folder)
    return states


@pytest.mark.parametrize("before", [{}, OLD])
def test_after_a_kill_at_every_line(before, new_place):
    put(folder := new_place(), before | USERS)
    states = states_during(lambda out: write_parts(out, NEW), folder)
    worst = [state for state in states if ".tfco-writing/unfinished" in state][-1]
    put(folder := new_place(), worst)
    states += states_during(lambda out: write_parts(out, NEW), folder)  # Recovery is killed too.
    for state in states:
        put(folder := new_place(), state)
        assert (found := read_parts(folder)) in (before, NEW)
        if files.is_local(folder):
            visible = {k: v for k, v in files_in(folder).items() if not k.startswith(".tfco")}
            assert visible == found | USERS
        put(folder := new_place(), state)
        write_parts(folder, NEW)
        assert files_in(folder) == NEW | USERS


@pytest.mark.parametrize("new_place", ["ram"], indirect=True)
def test_a_killed_upload_of_a_new_folder_is_no_obstacle(new_place):
    model = {"saved_model.pb": b"graph", "variables/data": b"data"}

    def create(out):
        files.create_folder(out, lambda new: put(new, model))

    for state in states_during(create, f"{new_place()}/out")[:-1]:
        assert "saved_model.pb" not in state or "variables/data" in state
        put(out := f"{new_place()}/out", state)
        if "saved_model.pb" not in state:
            create(out)
            assert files_in(out) == model


@pytest.mark.parametrize("new_place", ["ram"], indirect=True)
@pytest.mark.parametrize("for_good", [False, True])
def test_a_store_that_fails_at_any_step(for_good, new_place, monkeypatch):
    def failing(function):
        def call(*args, **kwargs):
            if (step := next(steps)) == first or (step > first and for_good):
                raise tf.errors.UnavailableError(None, None, "no connection")
            return function(*args, **kwargs)

        return call

    for first in itertools.count():
        put(folder := new_place(), OLD)
        steps, expected = itertools.count(), NEW
        with monkeypatch.context() as patch:
            for name in "copy", "rename", "remove", "makedirs":
                patch.setattr(gfile, name, failing(getattr(gfile, name)))
            try:
                files.replace_parts(folder, PARTS, fill_locally)
            except OSError as error:
                assert "no connection" in str(error)
                expected = OLD
            taken = next(steps)
        assert read_parts(folder) == expected
        assert for_good or files_in(folder) == expected
        if taken <= first:
            break
    assert first > 10


def fill_locally(folder):
    for name, content in NEW.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)


def test_an_upload_that_loses_bytes(monkeypatch):
    put(folder := f"ram://{uuid.uuid4().hex}", OLD)
    monkeypatch.setattr(
        gfile, "copy", lambda _, to: put(os.path.dirname(to), {Path(to).name: b"n"})
    )
    with pytest.raises(OSError, match="only 1 of the 4 bytes"):
        write_parts(folder, NEW)
    assert files_in(folder) == OLD


def test_a_full_disk(tmp_path):
    put(tmp_path, {"f": b"old"})
    with pytest.raises(OSError, match=r"too large: '.*/f'"), room_for(99):
        files.write(str(tmp_path / "f"), bytes(100))
    assert files_in(str(tmp_path)) == {"f": b"old"}


def test_writers_and_readers_take_turns(new_place):
    folder = f"{new_place()}/out"

    def write_and_read(contents):
        write_parts(folder, contents)
        return read_parts(folder)

    with ThreadPoolExecutor(4) as pool:
        assert all(found in (OLD, NEW) for found in pool.map(write_and_read, [OLD, NEW] * 10))
    assert files_in(folder) in (OLD, NEW)


def test_a_folder_that_appears_meanwhile_stays(new_place):
    def fill(new):
        put(new, NEW)
        put(out, USERS)

    with pytest.raises(FileExistsError):
        files.create_folder(out := f"{new_place()}/out", fill)
    assert files_in(os.path.dirname(out)) == {"out/notes.txt": b"mine"}


def test_a_reader_that_may_not_write_finds_the_old_parts(tmp_path, monkeypatch):
    put(tmp_path, OLD)
    states = states_during(lambda out: write_parts(out, NEW), str(tmp_path))

    def refuse(*_):
        raise PermissionError

    for name in "replace", "remove":
        monkeypatch.setattr(os, name, refuse)
    for number, state in enumerate(states):
        put(folder := tmp_path / str(number), state)
        assert read_parts(folder) in (OLD, NEW)


def test_links_to_the_destination_stay_links(tmp_path):
    put(tmp_path / "real", OLD | USERS)
    for link, target in ("folder", "real"), ("file", "real/notes.txt"), ("dangling", "absent"):
        (tmp_path / link).symlink_to(target)
    write_parts(files.locate(f"{tmp_path}/folder/"), NEW)
    write_parts(tmp_path / "dangling", NEW)
    files.write(str(tmp_path / "file"), b"changed")
    assert all((tmp_path / link).is_symlink() for link in ("folder", "file", "dangling"))
    assert files_in(str(tmp_path / "real")) == NEW | {"notes.txt": b"changed"}
    assert files_in(str(tmp_path / "absent")) == NEW


def test_what_a_replaced_part_links_to_stays(tmp_path):
    put(tmp_path / "shared", OLD)
    put(tmp_path / "out", OLD)
    shutil.rmtree(tmp_path / "out/model")
    (tmp_path / "out/model").symlink_to("../shared/model")
    (tmp_path / "out/schema/more").symlink_to("../../shared/schema")
    write_parts(tmp_path / "out", NEW)
    assert files_in(str(tmp_path / "out")) == NEW and files_in(str(tmp_path / "shared")) == OLD


def test_permissions_are_those_of_what_is_replaced_or_the_default(tmp_path):
    def mode(name):
        return stat.S_IMODE((tmp_path / name).stat().st_mode)

    put(tmp_path, OLD | USERS)
    default_file, default_folder = mode("notes.txt"), mode("schema")
    (tmp_path / "model").chmod(0o700)
    (tmp_path / "notes.txt").chmod(0o640)
    write_parts(tmp_path, NEW)
    for name in "notes.txt", "n" * 255:
        files.write(str(tmp_path / name), b"")
    files.create_folder(str(tmp_path / "made"), fill_locally)
    assert (mode("model"), mode("notes.txt"), mode("n" * 255)) == (0o700, 0o640, default_file)
    assert mode("schema") == mode("made") == default_folder


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        files.write(str(pipe), b"text")
        assert reader.read() == b"text" and pipe.is_fifo()


def test_a_file_is_not_taken_for_a_folder_or_the_reverse(new_place):
    put(root := new_place(), OLD | USERS)
    with pytest.raises(NotADirectoryError, match=r"notes\.txt"):
        write_parts(f"{root}/notes.txt", NEW)
    with pytest.raises(IsADirectoryError, match="model"):
        files.write(files.locate(f"{root}/model/"), b"")
    assert files_in(root) == OLD | USERS
