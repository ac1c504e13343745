"""Transform's folder is written whole, and refused if it is damaged."""

import json
import os
import re
import shutil
import tempfile
import uuid

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import old_models as old
from support.disks import room_for

import tf_custom_ops.transform as tft

MANIFEST, WORDS = "transform_fn/assets.extra/tf_custom_ops.json", "transform_fn/assets/words"
ASSET_MAP = "transformed_metadata/asset_map"
# Their file is the largest of a folder, even when it is compressed.
MANY = [np.random.default_rng(seed).bytes(500).hex() for seed in range(100)]


def learn(words, file_format="text"):
    def preprocessing_fn(inputs):
        options = {"vocab_filename": "words", "file_format": file_format}
        return {"id": tft.compute_and_apply_vocabulary(inputs["word"], **options)}

    return tft.analyze(preprocessing_fn, {"word": words})


def ids(folder, words):
    return (
        tft.TFTransformOutput(folder).transform_raw_features({"word": words})["id"].numpy().tolist()
    )


@pytest.fixture(scope="module")
def small():
    return learn(["a", "a", "b"])


@pytest.fixture(scope="module")
def large():
    return learn(MANY)


@pytest.mark.parametrize("file_format", ["text", "tfrecord_gzip"])
def test_the_disk_fills_in_the_last_block_of_a_vocabulary(file_format, small, tmp_path):
    layer = learn(MANY, file_format)
    size = os.path.getsize(layer.write(tmp_path).vocabulary_file_by_name("words"))
    small.write(tmp_path)
    before = old.snapshot(tmp_path)
    with pytest.raises(OSError), room_for(size - 1):
        learn(MANY, file_format)
    with pytest.raises(OSError), room_for(size - 1):
        layer.write(tmp_path)
    assert old.snapshot(tmp_path) == before


def test_the_disk_fills_in_the_graph():
    with pytest.raises(OSError, match="saved_model"), room_for(1000):
        learn(["a"])


def test_a_failed_upload_leaves_the_old_folder(small, large, monkeypatch):
    small.write(url := f"ram://{uuid.uuid4().hex}/")
    copy = tf.io.gfile.copy

    def fail(source, destination):
        if destination.startswith(url) and destination.endswith("saved_model.pb"):
            raise tf.errors.UnavailableError(None, None, "no connection")
        copy(source, destination)

    monkeypatch.setattr(tf.io.gfile, "copy", fail)
    with pytest.raises(OSError, match="no connection"):
        large.write(url)
    assert tf.io.gfile.exists(f"{url}transform_fn/saved_model.pb") and ids(url, ["b"]) == [1]


@pytest.mark.parametrize("moves", range(4))
def test_a_killed_write_is_undone_by_the_next_reader(moves, small, large, tmp_path, monkeypatch):
    small.write(tmp_path / "live")
    before, replace, done = old.snapshot(tmp_path / "live"), os.replace, []

    def move_and_copy(source, destination):
        replace(source, destination)
        if not str(destination).endswith(".pbtxt"):
            if len(done) == moves:
                shutil.copytree(tmp_path / "live", tmp_path / "killed")
            done.append(source)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", move_and_copy)
        large.write(tmp_path / "live")
    shutil.rmtree(tmp_path / "live")
    output = tft.TFTransformOutput((tmp_path / "killed").rename(tmp_path / "live"))
    assert output.vocabulary_by_name("words") == [b"a", b"b"]
    assert old.snapshot(tmp_path / "live") == before


def half(content):
    return content[: len(content) // 2]


def without(key):
    return lambda text: json.dumps({k: v for k, v in json.loads(text).items() if k != key}).encode()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (WORDS, half),
        (WORDS, bytes.upper),
        (WORDS, None),
        (MANIFEST, half),
        (MANIFEST, lambda _: b"\xff"),
        (MANIFEST, lambda _: b"[]"),
        (MANIFEST, without("format")),
        (MANIFEST, without("checksums")),
        (MANIFEST, lambda text: text.replace(b'"kind"', b'"kine"')),
        (ASSET_MAP, half),
    ],
)
def test_a_damaged_file_is_named(name, damage, small, tmp_path):
    small.write(tmp_path)
    file, output = tmp_path / name, tft.TFTransformOutput(tmp_path)
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    for read in output.transform_features_layer, lambda: output.vocabulary_size_by_name("words"):
        with pytest.raises(ValueError, match=re.escape(f"{file} is damaged")):
            read()


def test_a_damaged_schema_or_graph_is_named(small, tmp_path):
    output = small.write(tmp_path)
    for name, read in [
        ("transformed_metadata/schema.pbtxt", output.transformed_feature_spec),
        ("transform_fn/saved_model.pb", output.transform_features_layer),
    ]:
        file = tmp_path / name
        file.write_bytes(half(file.read_bytes()))
        with pytest.raises(ValueError, match=re.escape(f"{file} is damaged")):
            read()


def test_a_later_format_is_refused(small, tmp_path):
    small.write(tmp_path)
    (tmp_path / MANIFEST).write_text('{"format": 4}')
    with pytest.raises(ValueError, match=r"format 4, .* upgrade"):
        ids(tmp_path, ["a"])


def test_a_layer_that_has_lost_a_temporary_file_is_not_stored(tmp_path):
    layer = learn(["a"])
    (layer._transform_fn.folder / WORDS).unlink()
    for store in layer.get_config, lambda: layer.write(tmp_path):
        with pytest.raises(ValueError, match="words is damaged: it is missing"):
            store()


def test_a_damaged_config_is_refused(small):
    config = small.get_config()
    with pytest.raises(ValueError, match="config is damaged"):
        tft.TransformFeaturesLayer.from_config(config | {"folder": config["folder"][:400]})


def test_no_local_path_is_stored(tmp_path):
    (file := tmp_path / "mine.txt").write_text("b\na\n")

    def table_of(path):
        lines = tf.lookup.TextFileInitializer(path, tf.string, -2, tf.int64, -1)
        return tf.lookup.StaticVocabularyTable(lines, 1)

    def preprocessing_fn(inputs):
        word = inputs["word"]
        lookup = tft.make_and_track_object(lambda: keras.layers.StringLookup(vocabulary=str(file)))
        return {
            "mine": table_of(str(file)).lookup(word),
            "learned": table_of(tft.vocabulary(word)).lookup(word),
            "keras": lookup(word),
        }

    output = tft.analyze(preprocessing_fn, {"word": ["a", "a", "b"]}).write(tmp_path / "out")
    file.unlink()
    stored = b"".join(filter(None, old.snapshot(tmp_path).values()))
    assert bytes(tmp_path) not in stored and os.fsencode(tempfile.gettempdir()) not in stored
    outputs = output.transform_raw_features({"word": ["a", "new"]})
    found = {name: each.numpy().tolist() for name, each in outputs.items()}
    assert found == {"mine": [1, 2], "learned": [0, 2], "keras": [2, 0]}
