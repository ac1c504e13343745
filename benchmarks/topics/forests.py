"""Other libraries' forests in the fused op, beside those libraries and beside other engines.

Every side starts from a NumPy matrix, and has its answers compared before it is timed.
"""

import functools
import os
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import tensorflow as tf

import tf_custom_ops as tfco
from benchmarks import tree_peers
from benchmarks.forest_models import FOLDER, ROWS, Model, inputs, trained, with_categories
from benchmarks.harness import Bench
from benchmarks.tree_peers import Call, checked

XGBOOST, LIGHTGBM = Model("XGBoost", 6), Model("LightGBM", 31)
_USUAL = {
    "XGBoost, depth 6": XGBOOST,
    "LightGBM, 31 leaves": LIGHTGBM,
    "LightGBM, 255 leaves": Model("LightGBM", 255, rounds=100),
    "HistGradientBoosting": Model("HistGradientBoosting"),
}
# With the goals against the library, and against the fastest other peer.
MODELS: dict[str, tuple[Model, float, float]] = {
    **{name: (model, 12, 4) for name, model in _USUAL.items()},
    **{f"{name}, categories": (x._replace(data="codes"), 12, 4) for name, x in _USUAL.items()},
    "LightGBM, 200 features": (LIGHTGBM._replace(data="wide"), 8, 2.5),
    "XGBoost, depth 12": (Model("XGBoost", 12), 2, 1),
    "Random forest": (Model("RandomForest", rounds=100), 2, 1),
}

Engine = Callable[[Model, int], Call]


def _threads() -> int:
    """Of this worker. OpenMP reads the same variable."""
    return int(os.environ["OMP_NUM_THREADS"])


@functools.lru_cache(maxsize=2)
def _loaded(model: Model) -> tfco.trees.Ensemble:
    return tfco.trees.load(trained(model))


def _expected(model: Model, rows: int, output: str = "value") -> np.ndarray:
    """Ours, for the last class."""
    return _loaded(model).predict(inputs(model, rows), output)[:, -1]


def ours(model: Model, rows: int) -> Call:
    return partial(_loaded(model).predict, inputs(model, rows))


def in_library(model: Model, rows: int) -> Call:
    """The quickest call that gives probabilities."""
    fitted, x = trained(model), inputs(model, rows)
    if model.library == "XGBoost":
        fitted.set_param("nthread", _threads())
        call = partial(fitted.inplace_predict, x, validate_features=False)
    elif model.library == "LightGBM":
        predict = partial(fitted.predict, num_threads=_threads())
        call = partial(predict, x) if model.data != "text" else lambda: predict(with_categories(x))
    else:
        fitted.n_jobs = _threads()
        call = partial(fitted.predict_proba, x)
    actual = np.reshape(call(), (rows, -1))[:, -1]
    np.testing.assert_allclose(actual, _expected(model, rows), rtol=0, atol=1e-6)
    return call


def in_onnx_runtime(model: Model, rows: int) -> Call:
    call = tree_peers.in_onnx_runtime(_loaded(model)._forest, inputs(model, rows), _threads())
    return checked(call, _expected(model, rows, "raw"))


def in_ydf(model: Model, rows: int) -> Call:
    forest, folder = _loaded(model)._forest, FOLDER / f"{model.file_name}-{rows}.ydf"
    call = tree_peers.in_ydf(forest, inputs(model, rows), _threads(), folder)
    return checked(call, _expected(model, rows, "raw"))


def in_lleaves(model: Model, rows: int) -> Call:
    import lleaves

    trained(model).save_model(file := FOLDER / f"{model.file_name}.txt")
    compiled = lleaves.Model(str(file))
    compiled.compile(cache=str(file.with_suffix(".o")))
    call = partial(compiled.predict, inputs(model, rows), n_jobs=_threads())
    return checked(call, _expected(model, rows))


def in_onedal(model: Model, rows: int) -> Call:
    import daal4py

    daal4py.daalinit(_threads())
    call = partial(daal4py.mb.convert_model(trained(model)).predict_proba, inputs(model, rows))
    errors = np.abs(call()[:, -1] - _expected(model, rows))
    # It rounds thresholds to float32, which sends a few rows the wrong way.
    np.testing.assert_array_less(np.mean(errors > 1e-4), 0.01)
    return call


def exported(model: Model, rows: int, *, jit_compile: bool) -> Call:
    """A SavedModel of stock ops."""
    x, module = inputs(model, rows), tf.Module()
    module.layer = layer = tfco.layers.Forest(trained(model))
    spec = tf.TensorSpec([None, x.shape[1]], x.dtype)
    module.call = tf.function(lambda x: layer(x), [spec], jit_compile=jit_compile)
    with tempfile.TemporaryDirectory() as folder:
        # This refuses any op of ours.
        tf.saved_model.save(module, folder, options=tf.saved_model.SaveOptions([]))
        loaded = tf.saved_model.load(folder)
    return checked(lambda: loaded.call(x), _expected(model, rows))


def others(model: Model) -> dict[str, Engine]:
    """The other peers that take the model, and that exist for this Python and processor."""
    engines: dict[str, Engine] = {"ONNX Runtime": in_onnx_runtime, "YDF": in_ydf}
    if model.library == "LightGBM" and find_spec("lleaves"):
        engines["lleaves"] = in_lleaves
    # oneDAL takes no categories. Through Treelite, it gets scikit-learn's answers wrong.
    if model.data != "codes" and model.library in ("XGBoost", "LightGBM") and find_spec("daal4py"):
        engines["oneDAL"] = in_onedal
    return engines


@functools.lru_cache(maxsize=5)
def _once(engine: Engine, model: Model, rows: int) -> Call:
    """A worker keeps fewer jobs than take turns here."""
    return engine(model, rows)


def _compare(
    bench: Bench,
    name: str,
    model: Model,
    rows: int = ROWS,
    threads: int = 1,
    goals: tuple[float | None, float | None] = (None, None),
) -> None:
    work, job = f"{name}; batch of {rows:,}", partial(_once, ours, model, rows)
    home = partial(in_library, model, rows)
    library = model.library if model.library in ("XGBoost", "LightGBM") else "scikit-learn"
    bench.compare(work, job, home, peer=library, threads=threads, goal=goals[0])
    if model.classes == 2 and model.data != "text":
        peers = {peer: partial(_once, x, model, rows) for peer, x in others(model).items()}
        bench.compare_with_fastest(work, job, peers, threads=threads, goal=goals[1], rounds=3)


def run(bench: Bench) -> None:
    for name, (model, at_home, elsewhere) in MODELS.items():
        _compare(bench, name, model, goals=(at_home, elsewhere))
    for name, model in (("XGBoost", XGBOOST), ("LightGBM", LIGHTGBM)):
        for rows in (1, 1024):
            _compare(bench, f"Small, {name}", model, rows)
        _compare(bench, f"Two threads, {name}", model, threads=2)
        _compare(bench, f"Three classes, {name}", model._replace(rounds=100, classes=3))
    _compare(bench, "A frame with text, LightGBM", LIGHTGBM._replace(data="text"))
    for rows in (1, ROWS):
        for how, jit_compile in (("", False), (" under XLA", True)):
            bench.compare(
                f"Stock ops{how}, XGBoost; batch of {rows:,}",
                partial(exported, XGBOOST, rows, jit_compile=jit_compile),
                partial(in_library, XGBOOST, rows),
                peer="XGBoost",
            )
    for name, engine in (("fused", ours), ("stock ops", partial(exported, jit_compile=False))):
        larger = {"ten times the trees": partial(engine, XGBOOST._replace(rounds=3000), ROWS)}
        bench.growth(f"XGBoost, {name}", partial(engine, XGBOOST, ROWS), larger)
