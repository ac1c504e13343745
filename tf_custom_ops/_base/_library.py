"""Loads the compiled library. `ops` holds its generated wrappers."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote

import tensorflow as tf

_PACKAGE = Path(__file__).resolve().parents[1]
# A library built for another version can load without error and then corrupt memory, so the
# version is part of the file's name.
_PREFIX = "libtfco-tf"
_LIBRARY = _PACKAGE / f"{_PREFIX}{tf.__version__}.so"


def library_path() -> str:
    """Returns the path of the shared library, for `tf.load_op_library` in another process.

    >>> tfco.library_path().endswith(f"libtfco-tf{tf.__version__}.so")
    True
    """
    return str(_LIBRARY)


def _problem() -> str:
    built_for = sorted(file.stem.removeprefix(_PREFIX) for file in _PACKAGE.glob(f"{_PREFIX}*.so"))
    if not built_for:
        return f"tf_custom_ops in {_PACKAGE} is not compiled."
    return (
        f"tf_custom_ops was built for TensorFlow {' and '.join(built_for)}, "
        f"but this is TensorFlow {tf.__version__}."
    )


def _remedy() -> str:
    """Returns advice whose last line is a command."""
    script = _PACKAGE.parent / "tools" / "build_library.py"
    if script.exists():
        return f"Build it with:\n  {shlex.join([sys.executable, str(script)])}"

    installed = metadata.distributions(name="tf-custom-ops", path=[str(_PACKAGE.parent)])
    distribution = next(iter(installed), None)
    if distribution and (distribution.read_text("INSTALLER") or "").strip() == "uv":
        command = ["uv", "pip", "install", "--python", sys.executable]
    else:
        command = [sys.executable, "-m", "pip", "install"]
    command += ["--force-reinstall", "--no-deps", "--no-cache-dir"]
    if source := distribution and _source(distribution):
        return f"Rebuild it with:\n  {shlex.join([*command, source])}"
    return f"Rebuild it with this, in a clone of its repository:\n  {shlex.join([*command, '.'])}"


def _source(distribution: metadata.Distribution) -> str | None:
    """Returns what the package was installed from, unless that is a wheel or is gone."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    url = origin.get("url")
    if url is None or url.endswith(".whl"):
        return None
    if url.startswith("file://") and not Path(unquote(url.removeprefix("file://"))).exists():
        return None
    if checkout := origin.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    return f"{url}#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else url


if not _LIBRARY.exists():
    raise ImportError(f"{_problem()} {_remedy()}")
try:
    ops = tf.load_op_library(library_path())
except tf.errors.NotFoundError as error:  # A symbol is missing, as between PyPI's and conda's.
    raise ImportError(
        f"tf_custom_ops does not load into this build of TensorFlow {tf.__version__} "
        f"({error.message}). {_remedy()}"
    ) from None
