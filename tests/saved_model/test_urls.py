"""Models behind the URLs of tf.io.gfile."""

import uuid
from pathlib import Path

import pytest
import tensorflow as tf
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

gfile = tf.io.gfile
INPUTS = old.arrays("binary", "inputs")


@pytest.fixture(params=["ram", "file"])
def bucket(request, tmp_path, monkeypatch):
    """A URL under which nothing exists. Nothing may land in the working folder instead."""
    working_folder = tmp_path / "here"
    working_folder.mkdir()
    monkeypatch.chdir(working_folder)
    yield f"ram://{uuid.uuid4().hex}" if request.param == "ram" else f"file://{tmp_path}/größe 1"
    assert not list(working_folder.iterdir())


def upload(folder, url):
    for file in filter(Path.is_file, folder.rglob("*")):
        gfile.makedirs(f"{url}/{file.parent.relative_to(folder)}".removesuffix("/."))
        gfile.copy(str(file), f"{url}/{file.relative_to(folder)}")
    return url


def test_check_load_and_convert(bucket):
    # Each name begins like the other, which ram:// tends to confuse.
    source, result = upload(old.BINARY, f"{bucket}/model_old"), f"{bucket}/model"
    assert _run(["check", source]) == 0
    assert _run(["convert", source, result]) == 0
    old.assert_outputs("binary", old.call(tf.saved_model.load(result), INPUTS))
    tfco.saved_model.convert(result + "/", result + "2")
    old.assert_outputs("binary", old.call(tfco.saved_model.load(source.encode()), INPUTS))

    with pytest.raises(FileExistsError):
        tfco.saved_model.convert(source, result)
    with pytest.raises(ValueError, match="outside src"):
        tfco.saved_model.convert(source, f"{source}/inside")
    with pytest.raises(FileNotFoundError, match=r"did you mean .*model_old"):
        tfco.saved_model.load(bucket)
    with pytest.raises(FileNotFoundError, match="not a folder"):
        tfco.saved_model.load(f"{bucket}/absent")


@pytest.mark.filterwarnings("ignore:The input")
def test_model_with_repairs_variables_and_assets(bucket, tmp_path):
    (words := tmp_path / "words.txt").write_text("zero\none\n")

    def build():
        word = tf.compat.v1.placeholder(tf.string, [None])
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        ids = tf.lookup.StaticHashTable(lines, -1).lookup(word)
        return {"in": word}, {"id": ids + tf.Variable(10, dtype=tf.int64)}

    source = upload(old.save_graph(tmp_path / "model", build), f"{bucket}/model")
    words.unlink()
    loaded = tfco.saved_model.load(source)
    assert old.call(loaded, {"in": ["one"]})["id"] == [11]
    assert gfile.exists(loaded.asset_paths[0].asset_path.numpy())
    assert tfco.saved_model.convert(source, f"{bucket}/new").differences == {"predict": 0}
    assert old.call(tf.saved_model.load(f"{bucket}/new"), {"in_": ["one"]})["id"] == [11]


def test_failed_upload_leaves_nothing(monkeypatch):
    bucket, copy, uploaded = f"ram://{uuid.uuid4().hex}", gfile.copy, []

    def run_out_of_room(source, destination):
        if destination.endswith("saved_model.pb"):
            raise tf.errors.ResourceExhaustedError(None, None, "no room")
        uploaded.extend([destination] * destination.startswith(bucket))
        copy(source, destination)

    monkeypatch.setattr(gfile, "copy", run_out_of_room)
    with pytest.raises(OSError, match="no room"):
        tfco.saved_model.convert(old.BINARY, f"{bucket}/out")
    assert len(uploaded) == 2 and not gfile.exists(f"{bucket}/out")


def test_url_that_cannot_be_used_is_refused(bucket):
    with pytest.raises(ValueError, match="pass it as a str"):
        tfco.saved_model.convert(old.BINARY, Path(bucket, "out"))
    with pytest.raises(OSError, match="nosuchscheme"):
        tfco.saved_model.convert(old.BINARY, "nosuchscheme://bucket/out")
