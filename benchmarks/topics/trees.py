"""Predict and converted models beside TensorFlow 2.8.4, and trees beside other libraries."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks import flight_model, tiny
from benchmarks.harness import Bench, by_width
from tests.reference import ensembles

ROWS = 32_768
BUCKETS = 100
TRAINED = "the trained model"

# Gives a serialized ensemble, its logits dimension, and features of so many rows.
Source = Callable[[int], tuple[bytes, int, list[np.ndarray]]]


def generated(
    rows: int,
    *,
    depth: int,
    trees: int = 100,
    dimension: int = 1,
    widths: tuple[int, ...] = (1,) * 10,
    operands: range = range(BUCKETS),
    **shape: float,
) -> tuple[bytes, int, list[np.ndarray]]:
    rng = np.random.RandomState(0)
    value = partial(rng.standard_normal, dimension if dimension > 1 else None)
    forest = [
        ensembles.random_tree(rng, depth, widths=widths, operands=operands, value=value, **shape)
        for _ in range(trees)
    ]
    features = [rng.randint(BUCKETS, size=(rows, width), dtype=np.int32) for width in widths]
    return ensembles.ensemble(forest, [0.1] * trees), dimension, features


def _inputs(folder: Path, rows: int) -> dict[str, np.ndarray]:
    """The rows stored beside a model, drawn at random."""
    with np.load(folder / "inputs.npz") as stored:
        return {key: np.random.RandomState(0).choice(x, rows) for key, x in stored.items()}


@contextlib.contextmanager
def _inside(folder: Path, rows: int) -> Iterator[tuple[tf.Operation, bytes, Callable[..., list]]]:
    """Gives a SavedModel's Predict op, its serialized trees, and a way to evaluate tensors."""
    tf.get_logger().setLevel("ERROR")  # The loader is deprecated, and says so.
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        model = tf.compat.v1.saved_model.load(session, ["serve"], str(folder / "model"))
        inputs = model.signature_def["predict"].inputs
        feeds = {inputs[key].name: x for key, x in _inputs(folder, rows).items()}
        (op,) = [op for op in session.graph.get_operations() if op.type == "BoostedTreesPredict"]
        _, serialized = tf.raw_ops.BoostedTreesSerializeEnsemble(tree_ensemble_handle=op.inputs[0])
        yield op, session.run(serialized), partial(session.run, feed_dict=feeds)


def exported(folder: Path, rows: int) -> tuple[bytes, int, list[np.ndarray]]:
    """What reaches Predict inside a SavedModel."""
    with _inside(folder, rows) as (op, serialized, evaluate):
        return serialized, op.get_attr("logits_dimension"), evaluate(op.inputs[1:])


def from_floats(rows: int) -> Callable[[], object]:
    """Each input of the trained model's Predict is `ExpandDims(Bucketize(floats, boundaries))`."""
    with _inside(flight_model.FOLDER, rows) as (op, serialized, evaluate):
        searches = [list(feature.op.inputs[0].op.inputs) for feature in op.inputs[1:]]
        columns, boundaries = zip(*evaluate(searches), strict=True)
    handle = ensembles.create(tf.raw_ops, serialized)
    bucketize = partial(
        tf.raw_ops.BoostedTreesBucketize,
        float_values=list(map(tf.constant, columns)),
        bucket_boundaries=list(map(tf.constant, boundaries)),
    )
    return lambda: ensembles.predict(tf.raw_ops, handle, bucketize())


def in_peer(peer: str, rows: int) -> Callable[[], object]:
    """The trained model as `save_xgboost` writes it, on a float32 matrix in row order."""
    import xgboost

    import tf_custom_ops as tfco
    from benchmarks import tree_peers

    trees = tfco.trees.load(flight_model.FOLDER / "model")
    inputs = _inputs(flight_model.FOLDER, rows)
    trees.save_xgboost(file := flight_model.FOLDER / "xgboost.json", inputs, output_margin=True)
    matrix = trees.feature_matrix(inputs)
    if peer == "XGBoost":
        booster = xgboost.Booster({"nthread": 1}, model_file=file)
        call = partial(booster.inplace_predict, matrix, validate_features=False)
    else:
        engine = tree_peers.in_ydf if peer == "YDF" else tree_peers.in_onnx_runtime
        call = engine(tfco.trees.load(file)._forest, matrix, 1)
    return tree_peers.checked(call, from_floats(rows)())


def predict(source: Source, rows: int) -> Callable[[], object]:
    serialized, dimension, arrays = source(rows)
    handle = ensembles.create(tf.raw_ops, serialized)
    features = [tf.constant(x) for x in arrays]
    return partial(ensembles.predict, tf.raw_ops, handle, features, dimension)


def serve(folder: Path, rows: int, *, convert: bool) -> Callable[..., object]:
    tf.get_logger().setLevel("ERROR")
    with tempfile.TemporaryDirectory() as scratch:
        path = folder / "model"
        if convert:
            import tf_custom_ops as tfco

            tfco.saved_model.convert(path, path := Path(scratch, "model"))
        model = tf.saved_model.load(str(path))
    inputs = {key: tf.constant(x) for key, x in _inputs(folder, rows).items()}
    return lambda **others: model.signatures["predict"](**(others or inputs))


def _warmed_up(folder: Path, rows: int) -> Callable[[], object]:
    """A first call optimizes the graph, whose memory is not the batch's."""
    call = serve(folder, rows, convert=True)
    call(**{key: tf.constant(x) for key, x in _inputs(folder, 1).items()})
    return call


def run(bench: Bench) -> None:
    flight_model.train()
    extras = {}
    if "TFCO_MODELS" in os.environ:
        extras["late_classifier"] = Path(os.environ["TFCO_MODELS"], "late_classifier")
    _beside_other_libraries(bench)
    _predict_beside_2_8_4(bench, extras)
    _converted(bench, {TRAINED: flight_model.FOLDER, **extras})


def _beside_other_libraries(bench: Bench) -> None:
    for rows, goal in ((ROWS, 3), (1024, None), (1, None)):
        for peer in ("XGBoost", "YDF", "ONNX Runtime"):
            bench.compare(
                f"Bucketize and Predict, batch of {rows:,}",
                partial(from_floats, rows),
                partial(in_peer, peer, rows),
                peer=peer,
                goal=goal,
            )


def _predict_beside_2_8_4(bench: Bench, extras: dict[str, Path]) -> None:
    trained, depth_6 = partial(exported, flight_model.FOLDER), partial(generated, depth=6)
    with_goals: list[tuple[str, Source, float]] = [
        (TRAINED, trained, by_width(15, avx512=100)),
        ("depth 6", depth_6, 15),
        ("depth 7", partial(generated, depth=7), 15),
    ]
    for name, source, goal in with_goals:
        job = partial(predict, source, ROWS)
        bench.compare(f"Predict, {name}", job, goal=goal)
        bench.compare(f"Predict, {name}", job, threads=2, goal=12)
    for name, folder in extras.items():
        bench.compare(f"Predict, {name}", partial(predict, partial(exported, folder), ROWS))

    # Low thresholds send most rows right, which is down the chain.
    chains = partial(generated, trees=10, chain=True, operands=range(-100, 1))
    shapes: dict[str, Source] = {
        "depth 2": partial(generated, depth=2),
        "depth 10, 20 trees": partial(generated, depth=10, trees=20),
        "pruned, up to depth 12": partial(generated, depth=12, prune=0.35),
        "chains of 50, left early": partial(generated, depth=50, chain=True),
        "10 chains of 1,000": partial(chains, depth=1000),
        "categorical splits": partial(depth_6, categorical=0.5),
        "1,000 features": partial(depth_6, widths=(1,) * 1000),
        "one feature of width 100": partial(depth_6, widths=(100,)),
        "3 logits": partial(depth_6, dimension=3),
        "10 logits": partial(depth_6, dimension=10),
    }
    for name, source in shapes.items():
        bench.compare(f"Predict, 4,096 rows, {name}", partial(predict, source, 4096), goal=1)
    small = ("depth 2", "depth 10, 20 trees", "pruned, up to depth 12", "1,000 features")
    for name, source in [(TRAINED, trained), *((name, shapes[name]) for name in small)]:
        for rows in (1, 32):
            tiny.compare(bench, f"Predict, batch of {rows}, {name}", partial(predict, source, rows))

    larger = {
        "ten times the rows": partial(predict, depth_6, 10 * ROWS),
        "ten times the trees": partial(predict, partial(depth_6, trees=1000), ROWS),
    }
    bench.growth(f"Predict, depth 6, {ROWS:,} rows", partial(predict, depth_6, ROWS), larger)


def _converted(bench: Bench, models: dict[str, Path]) -> None:
    for name, folder in models.items():
        for rows in (1, 4096):
            work = f"Converted, {name}, batch of {rows:,}"
            converted, source = (partial(serve, folder, rows, convert=x) for x in (True, False))
            is_headline = name == TRAINED and rows > 1
            bench.compare(work, converted, source, goal=1.5 if is_headline else None)
            bench.compare(work, converted, source, peer="the plugin")
    for rows in (4096, ROWS, 2**20):
        job = partial(_warmed_up, flight_model.FOLDER, rows)
        bench.footprint(f"Converted, {TRAINED}, batch of {rows:,}", job)
