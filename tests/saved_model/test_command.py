"""`--tags`, `--json` and the commands that the manual prints."""

import json
import re
import shutil

import pytest
import tensorflow as tf
from support import ROOT
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run

X = {"x": [-0.9, 0.1, 0.6]}


@pytest.fixture
def run(capsys):
    return lambda *words: (_run(list(map(str, words))), *capsys.readouterr())


@pytest.mark.parametrize("name", ["old-models.md", "reference/old-models.md"])
def test_commands_of_the_manual_in_their_order(name, run, tmp_path, monkeypatch):
    shutil.copytree(old.BINARY, tmp_path / "old_model")
    shutil.copytree(old.ALL_MODES, tmp_path / "all_modes")
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / name).read_text("utf-8")
    samples = re.findall(r"^\$ python -m tf_custom_ops (.*?)\n(.*?)^```", page, re.M | re.S)
    assert samples
    for command, shown in samples:
        status, printed, _ = run(*command.split())
        shown = re.sub(r"TensorFlow [\d.]+", f"TensorFlow {tf.__version__}", shown)
        assert status == 0 and re.match(
            ".*".join(map(re.escape, shown.split("..."))), printed, re.S
        )


def test_models_of_contrib_are_called_unsupported(run, tmp_path):
    ops = ["DecisionTreeEnsembleResourceHandleOp", "GradientTreesPrediction", "Quantiles"]

    def edit(model):
        for op in ops:
            model.meta_graphs[0].graph_def.node.add(name=op, op=op)

    source = old.edited(tmp_path / "source", edit)
    verdict = "models of tf.contrib.boosted_trees are not supported"
    status, report, _ = run("check", source)
    assert status == 1 and verdict in report and "\n  ".join(ops) in report
    for command in (["inspect", source], ["convert", source, tmp_path / "result"]):
        status, _, error = run(*command)
        assert status == 2 and verdict in error
    with pytest.raises(ValueError, match=verdict):
        tfco.saved_model.load(source)


def test_check_says_how_to_select_a_graph(run):
    _, report, _ = run("check", old.ALL_MODES)
    assert report.count("The model (tags: ") == 3 and "--tags serve" in report
    status, report, _ = run("check", old.ALL_MODES, "--tags", "serve")
    assert status == 0
    assert report.count("The model") == 1 and "UpdateEnsemble" not in report


def test_convert_says_how_to_select_a_graph(run, tmp_path):
    status, _, error = run("convert", old.ALL_MODES, tmp_path / "result")
    assert status == 2 and error.count("\n") == 1
    assert "graph 'train': cannot rewrite " in error and "--tags serve" in error
    assert not list(tmp_path.iterdir())


def test_only_the_selected_graph_is_written(run, tmp_path):
    assert run("convert", old.ALL_MODES, tmp_path / "result", "--tags", "serve")[0] == 0
    expected = old.call(tfco.saved_model.load(old.ALL_MODES, "serve"), X)["predictions"]
    actual = old.call(tf.saved_model.load(str(tmp_path / "result")), X)["predictions"]
    assert actual.tolist() == expected.tolist() and len(set(actual.flat)) > 1


def test_evaluation_graph_is_compared_without_its_running_metrics(tmp_path):
    conversion = tfco.saved_model.convert(old.ALL_MODES, tmp_path / "result", tags=["eval"])
    assert conversion.differences == {"eval": 0}


def test_tags_come_in_any_order_and_must_all_match(run, tmp_path):
    def edit(model):
        model.meta_graphs[0].meta_info_def.tags.append("gpu")

    source = old.edited(tmp_path / "source", edit)
    assert run("check", source, "--tags", "gpu,serve")[0] == 0
    for command in (["check", source], ["convert", source, tmp_path / "result"]):
        refusal = "error: tags must be one of [['serve', 'gpu']], got ['serve']\n"
        assert run(*command, "--tags", "serve") == (2, "", refusal)


def test_check_as_json(run, tmp_path):
    source = old.edited(tmp_path, old.with_inputs("größe²", "z"))
    status, text, _ = run("check", "--json", source)
    report = json.loads(text)
    assert status == 0 and "größe²" in text
    assert "BoostedTreesPredict" in report.pop("supplied_ops")
    faults = ["the input 'größe²' cannot be a Python parameter"]
    graph = {"tags": ["serve"], "load_error": None, "tf_loader_faults": faults, "lost": []}
    assert report == {
        "ok": True,
        "tensorflow": tf.__version__,
        "missing_ops": [],
        "graphs": [graph],
    }

    status, text, _ = run("check", "--json", old.edited(tmp_path, old.with_foreign_op))
    report = json.loads(text)
    assert (status, report["ok"], report["missing_ops"]) == (1, False, ["SomeoneElsesOp"])
    assert "SomeoneElsesOp" in report["graphs"][0]["load_error"]


@pytest.mark.filterwarnings("ignore:The input")
def test_convert_as_json(run, tmp_path):
    source, result = old.edited(tmp_path / "a", old.with_inputs("class", "z")), tmp_path / "b"
    status, text, _ = run("convert", source, result, "--json")
    assert status == 0
    assert json.loads(text) == {
        "ok": True,
        "dst": str(result),
        "renamed_inputs": {"class": "class_"},
        "differences": {"predict": 0},
        "not_compared": {},
    }
    status, text, _ = run("convert", source, result, "--json")
    assert (status, json.loads(text)) == (2, {"ok": False, "error": f"{result} exists already"})


def test_public_classes_report_their_public_module():
    assert tfco.saved_model.Conversion.__module__ == "tf_custom_ops.saved_model"
    assert tfco.trees.Ensemble.__module__ == "tf_custom_ops.trees"
