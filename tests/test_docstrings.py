"""Every public function and class has a `>>>` example, and all examples run."""

import doctest
import importlib
import pkgutil
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES

import tf_custom_ops as tfco

MODULES = [tfco] + [
    importlib.import_module(info.name)
    for info in pkgutil.walk_packages(tfco.__path__, "tf_custom_ops.")
]
# Those of `transform` have the names and the examples of TensorFlow Transform.
PUBLIC_MODULES = [
    module for module in MODULES if not re.search(r"\._|\.transform", module.__name__)
]


def is_ours(owner):
    home = getattr(owner, "__module__", None) or getattr(owner, "__name__", None)
    return str(home).startswith("tf_custom_ops")


def examples():
    """Goes through each module's own names, since a public class may claim another module."""
    owners = [owner for module in MODULES for owner in (module, *vars(module).values())]
    return {
        f"{getattr(owner, '__module__', 'module')}.{owner.__name__}": owner.__doc__
        for owner in owners
        if is_ours(owner) and ">>>" in (owner.__doc__ or "")
    }


EXAMPLES = examples()


@pytest.mark.parametrize("module", PUBLIC_MODULES, ids=lambda module: module.__name__)
def test_public_names_have_examples(module):
    """What we only pass on from TensorFlow has TensorFlow's docstring."""
    public = {name: getattr(module, name) for name in module.__all__}
    ours = {name: owner for name, owner in public.items() if callable(owner) and is_ours(owner)}
    assert [name for name, owner in ours.items() if ">>>" not in (owner.__doc__ or "")] == []


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_example(name, tmp_path, monkeypatch):
    shutil.copytree(FIXTURES / "models" / "binary" / "model", tmp_path / "old_model")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "tf": tf, "tfco": tfco}
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example).failed == 0
