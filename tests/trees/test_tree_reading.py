"""`load`, `describe`, `plot`, `feature_matrix` and the command `inspect`."""

import io
import itertools
import json
import sys
from xml.etree import ElementTree

import column_kinds
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tensorflow as tf
from matplotlib import pyplot
from reference.ensembles import ensemble, leaf, split
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

ODD = column_kinds.FOLDER / "one_hot" / "raw"
ROWS = {"miles": [100.0, None, 900.0], "origin": ["JFK", "EWR", None], "hour": [5, 6, 7]}
NODES = [
    *(split(1, 2, threshold=1), split(3, 4, feature=1, equals=0), split(5, 6, feature=2)),
    *(leaf(1), split(7, 8, feature=1, equals=1), leaf(3), leaf(-4), leaf(5), leaf(6)),
]


def flights_graph():
    dtypes = {"miles": tf.float32, "origin": tf.string, "hour": tf.int64, "unused": tf.float32}
    inputs = {name: tf.compat.v1.placeholder(dtype, [None, 1]) for name, dtype in dtypes.items()}
    (miles,) = tf.raw_ops.BoostedTreesBucketize(
        float_values=[inputs["miles"][:, 0]], bucket_boundaries=[[100.0, 500.1, 900.0]]
    )
    origin = tf.feature_column.categorical_column_with_vocabulary_list("origin", ["EWR", "JFK"])
    ids = origin._transform_feature(inputs)
    hour = tf.raw_ops.Bucketize(input=tf.cast(inputs["hour"], tf.float32), boundaries=[6.0])
    return inputs, [tf.expand_dims(miles, 1), tf.cast(tf.sparse.to_dense(ids), tf.int32), hour]


@pytest.fixture(scope="module")
def trees(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flights") / "model"
    serialized = ensemble([NODES, [leaf(0)]], [0.5, 1])
    return tfco.trees.load(old.save_trees(folder, serialized, flights_graph))


@pytest.fixture(autouse=True)
def close_figures():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


def test_describe(trees):
    assert len(trees) == 1
    assert trees.describe(0).splitlines() == [
        "miles <= 500.1 or missing",
        "  yes: origin=EWR or missing",
        "    yes: +0.5",
        "    no: origin=JFK",
        "      yes: +2.5",
        "      no: +3",
        "  no: hour < 6",
        "    yes: +1.5",
        "    no: -2",
    ]


@pytest.mark.parametrize("method", ["describe", "plot"])
def test_a_tree_that_is_not_there(trees, method):
    for index in (-1, 1):
        with pytest.raises(ValueError, match=f"tree must be between 0 and 0, got {index}"):
            getattr(trees, method)(index)
    with pytest.raises(TypeError, match="tree must be an integer, got '0'"):
        getattr(trees, method)("0")


def test_a_long_chain(tmp_path):
    nodes = [node for i in range(0, 3000, 2) for node in (split(i + 1, i + 2), leaf(1))]
    folder = old.save_trees(tmp_path / "model", ensemble([[*nodes, leaf(2)]]), flights_graph)
    trees = tfco.trees.load(folder)
    assert trees.describe(0).count("\n") == 3000
    trees.save_xgboost(tmp_path / "model.json", ROWS)


def test_plot_shows_every_node_apart_and_inside_the_figure(trees):
    figure = trees.plot(0)
    figure.canvas.draw()
    boxes = [text for text in figure.axes[0].texts if text.get_bbox_patch()]
    lines = [line.split(": ")[-1] for line in trees.describe(0).splitlines()]
    assert sorted(box.get_text() for box in boxes) == sorted(lines)
    extents = [box.get_bbox_patch().get_window_extent() for box in boxes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))
    assert all(figure.bbox.contains(*corner) for x in extents for corner in x.corners())


@pytest.mark.filterwarnings("ignore:Glyph")
def test_users_text_survives_in_a_plot():
    trees = tfco.trees.load(ODD)
    for name in ["odd=$x^$", "odd=東京", r"odd=two\nlines", r"odd=bell\x07\x08\x1b[2J"]:
        index = min(
            (i for i in range(len(trees)) if name in trees.describe(i)),
            key=lambda i: len(trees.describe(i)),
        )
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            trees.plot(index).savefig(svg := io.StringIO(), format="svg")
        assert name in ElementTree.fromstring(svg.getvalue()).itertext()


def test_plot_without_matplotlib(trees, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        trees.plot(0)


def test_inputs_in_every_form(trees, tmp_path):
    arrays = {"miles": np.float64([100, np.nan, 900]), "origin": np.array(["JFK", "EWR", ""])}
    arrays["hour"] = np.float32([[5], [6], [7]])
    np.savez(file := tmp_path / "rows.npz", **arrays)
    tensors = {name: tf.constant(values) for name, values in arrays.items()}
    frame = pd.DataFrame(ROWS).assign(other=[{}, {}, {}])
    forms = [ROWS, arrays, tensors, file, str(file), f"file://{file}", frame]
    forms += [frame.astype({"origin": "category"}), pl.DataFrame(ROWS), pa.table(ROWS)]
    assert trees.features == ["miles", "origin=EWR", "origin=JFK", "hour"]
    expected = np.float32([[100, 0, 1, 5], [np.nan, 1, 0, 6], [900, np.nan, 0, 7]])
    with np.load(file) as opened:
        for inputs in [*forms, opened]:
            np.testing.assert_array_equal(trees.feature_matrix(inputs), expected, strict=True)
    assert trees.feature_matrix(frame[:0]).shape == (0, 4)
    assert np.isnan(trees.feature_matrix({**ROWS, "origin": [None] * 3})[:, 1]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hour": [5, None, 7]}, r"inputs\['hour'\] has missing values"),
        ({"hour": [5, 6.5, 7]}, r"inputs\['hour'\].*6\.5"),
        ({"hour": ["a", "b", "c"]}, r"inputs\['hour'\] must hold int64, got b'a'"),
        ({"hour": [5]}, "one length, but give 3 rows for 'miles' and 1 for 'hour'"),
        ({"origin": [1, 2, 3]}, r"inputs\['origin'\] must hold string, got 1"),
        ({"miles": ["a", "b", "c"]}, r"inputs\['miles'\]"),
        ({"miles": [[1], [2, 3], [4]]}, r"inputs\['miles'\] .* lists of the lengths 1 and 2"),
        ({"miles": np.ones((3, 2))}, r"inputs\['miles'\] must have rows of shape \[1\], got"),
    ],
)
def test_bad_inputs(trees, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trees.feature_matrix(ROWS | change)


def test_missing_inputs_and_bad_files(trees, tmp_path):
    with pytest.raises(ValueError, match="needs the column 'hour'"):
        trees.feature_matrix({"miles": [1], "origin": ["EWR"]})
    with pytest.raises(OSError, match=r"absent\.npz"):
        trees.feature_matrix(tmp_path / "absent.npz")
    np.savez(tmp_path / "objects.npz", origin=np.array(["EWR"], object))
    (tmp_path / "rows.csv").write_text("miles\n1\n")
    for name in ("objects.npz", "rows.csv"):
        with pytest.raises(ValueError, match=f"must be an .npz file .*{name}"):
            trees.feature_matrix(tmp_path / name)


def test_examples_under_any_signatures_name():
    trees = tfco.trees.load(old.MODELS["parsed_examples"] / "model")
    examples = old.arrays("parsed_examples", "inputs")["examples"]
    expected = trees.feature_matrix({"examples": examples})
    for inputs in ({"inputs": examples}, examples, list(examples)):
        np.testing.assert_array_equal(trees.feature_matrix(inputs), expected)
    with pytest.raises(ValueError, match="the model refuses the inputs"):
        trees.feature_matrix([b"no example"])


def test_several_graphs():
    served, evaluated = (tfco.trees.load(old.ALL_MODES, tags) for tags in (None, "eval"))
    assert served.describe(0) == evaluated.describe(0)
    assert evaluated.feature_matrix([0.5]).tolist() == [[0.5]]
    with pytest.raises(ValueError, match="no signature that runs BoostedTreesPredict"):
        tfco.trees.load(old.ALL_MODES, "train")


def test_models_that_need_repair_are_only_read(tmp_path):
    def edit(model):
        old.with_stale_collection(model)
        old.with_inputs("class", "a-b")(model)

    before = old.snapshot(old.edited(tmp_path, edit))
    assert tfco.trees.load(tmp_path).features == ["class", "a-b"]
    assert old.snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([split(1, 1), leaf(1)], "node 0 of tree 0 shares the child 1"),
        ([split(1, 2, feature=3), leaf(1), leaf(2)], "has feature_id 3, but there are 3"),
        ([leaf([1, 2])], "has 2 values, for 1 logits"),
        ([split(0, 1), leaf(1)], "does not load: .*cycle"),
    ],
)
def test_damaged_trees(nodes, message, tmp_path):
    folder = old.save_trees(tmp_path / "model", ensemble([nodes]), flights_graph)
    with pytest.raises(ValueError, match=message):
        tfco.trees.load(folder)


def test_an_untrained_model(tmp_path, capsys):
    folder = old.save_trees(tmp_path / "model", ensemble([[leaf(0)]]), flights_graph)
    trees = tfco.trees.load(folder)
    assert (len(trees), trees.features, trees.feature_matrix(ROWS).shape) == (0, [], (3, 0))
    assert trees.importances() == {"miles": 0, "origin": 0, "hour": 0}
    assert _run(["inspect", str(folder), "--tree", "0"]) == 2
    assert capsys.readouterr().err == "error: there is no tree 0: the model has none\n"


@pytest.mark.parametrize("name", old.TREE_NAMES)
def test_inspect_old_models(name, capsys):
    assert _run(["inspect", str(old.MODELS[name] / "model"), "--json", "--tree", "1"]) == 0
    report = json.loads(capsys.readouterr().out)
    inputs, outputs = old.arrays(name, "inputs"), old.arrays(name, "outputs")
    assert report["inputs"].keys() == inputs.keys()
    assert report["logits"] == outputs["logits" if "logits" in outputs else "predictions"].shape[1]
    assert sum(report["importances"].values()) == pytest.approx(1)
    assert report["tree"].startswith(tuple(report["features"]))
    assert not any("(" in feature for feature in report["features"])


def test_users_text_survives_in_inspect(capsys, tmp_path):
    assert _run(["inspect", str(ODD), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert {f"odd={word}" for word in column_kinds.ODD_WORDS} <= set(report["features"])
    folder = old.edited(tmp_path, old.with_inputs("größe\n\x1b[2J", "y2"))
    assert _run(["inspect", str(folder), "--tree", "0"]) == 0
    printed = capsys.readouterr().out
    assert printed.count(r"größe\n\x1b[2J") > 2 and "\x1b" not in printed


def test_without_eager_execution():
    with tf.Graph().as_default():
        assert tfco.trees.load(old.BINARY).feature_matrix({"x": [1], "y": [2]}).tolist() == [[1, 2]]
