"""Our functions against what TensorFlow Transform 1.21 gives for the same cases."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import transform_reference as reference
from google.protobuf import text_format
from support import ROOT, with_python_path
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from transform_reference.cases import CASES
from transform_reference.data import FEATURE_SPEC

import tf_custom_ops.transform as tft

NUMBER = re.compile(r"^-?\d+\.\d+(e-?\d+)?$")


def analyzed(name, folder):
    function, rows = CASES[name]
    tft.analyze(functools.partial(function, tft), rows, feature_spec=FEATURE_SPEC).write(folder)
    return folder


def is_close(ours, theirs):
    """Floats may differ by rounding. All else is equal."""
    if ours and len(ours) == len(theirs) and isinstance(theirs[0], float):
        return np.allclose(ours, theirs, rtol=2e-5, atol=2e-6, equal_nan=True)
    return ours == theirs


def is_same_entry(ours, theirs):
    """An entry of a file may begin with floats."""
    our_parts, their_parts = (re.split(r"([ ,])", entry) for entry in (ours, theirs))
    return len(our_parts) == len(their_parts) and all(
        is_close([float(a)], [float(b)]) if NUMBER.match(a) and NUMBER.match(b) else a == b
        for a, b in zip(our_parts, their_parts, strict=True)
    )


def differences(ours, theirs):
    found = {"asset_map": (ours["asset_map"], theirs["asset_map"])}
    found["schema"] = [text_format.Parse(each["schema"], Schema()) for each in (ours, theirs)]
    found |= {part: (list(ours[part]), list(theirs[part])) for part in ("outputs", "files")}
    for name in ours["outputs"].keys() & theirs["outputs"].keys():
        a, b = ours["outputs"][name], theirs["outputs"][name]
        found[name] = a | {"values": b["values"]} if is_close(a["values"], b["values"]) else a, b
    for name in ours["files"].keys() & theirs["files"].keys():
        a, b = ours["files"][name], theirs["files"][name]
        if len(a) != len(b) or not all(map(is_same_entry, a, b)):
            found[f"the file {name}"] = a, b
    return {name: pair for name, pair in found.items() if pair[0] != pair[1]}


def assert_parses_back(parsed, tensor):
    """An `Example` keeps values and their indices, but neither the dtype nor the dense shape."""
    ours, theirs = reference.described(parsed), reference.described(tensor)
    assert ours["values"] == theirs["values"]
    assert ours["structure"][:1] == theirs["structure"][:1]


@pytest.mark.parametrize("name", CASES)
def test_recorded(name, tmp_path):
    recorded = reference.load(reference.RECORDED / f"{name}.json.gz")
    assert differences(reference.observe(tft, analyzed(name, tmp_path)), recorded) == {}


@pytest.mark.parametrize("name", ["levels", "structures"])
def test_we_read_transforms_folder(name, tmp_path):
    shutil.unpack_archive(reference.RECORDED / f"{name}.zip", tmp_path)
    recorded = reference.load(reference.RECORDED / f"{name}.json.gz")
    assert differences(reference.observe(tft, tmp_path), recorded) == {}


def run_transform(*arguments):
    environment = with_python_path(Path(__file__).parent, ROOT)
    subprocess.run([os.environ["TFCO_TRANSFORM_PYTHON"], *arguments], env=environment, check=True)


@pytest.mark.transform
def test_live(tmp_path):
    run_transform("-m", "transform_reference.record", tmp_path)
    for name in CASES:
        ours = reference.observe(tft, analyzed(name, tmp_path / name))
        assert differences(ours, reference.load(tmp_path / f"{name}.json.gz")) == {}, name


@pytest.mark.transform
def test_transform_reads_our_folders(tmp_path):
    names = ["levels", "structures", "vocabularies", "buckets_by_key"]
    run_transform("-m", "transform_reference.read", *(analyzed(n, tmp_path / n) for n in names))
    for name in names:
        observed = reference.load(tmp_path / name / "observed.json.gz")
        assert differences(observed, reference.load(reference.RECORDED / f"{name}.json.gz")) == {}
