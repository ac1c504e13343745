"""Runs the `>>>` examples of the package."""

import doctest
import importlib
import pkgutil
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES

import tf_custom_ops as tfco


def examples():
    """Goes through each module's own names, since a public class may claim another module."""
    found = {}
    for info in pkgutil.walk_packages(tfco.__path__, "tf_custom_ops."):
        module = importlib.import_module(info.name)
        for owner in (module, *vars(module).values()):
            home = getattr(owner, "__module__", None) or getattr(owner, "__name__", None)
            if str(home).startswith("tf_custom_ops") and ">>>" in (owner.__doc__ or ""):
                found[owner.__name__] = owner.__doc__
    return found


EXAMPLES = examples()


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_example(name, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "models" / "binary" / "model", tmp_path / "old_model")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "tf": tf, "tfco": tfco}
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
