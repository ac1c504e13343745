"""The training ops and the estimator's whole `train` call, beside TensorFlow 2.8.4."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import tensorflow as tf

from benchmarks.harness import STOCK, Bench
from benchmarks.topics.trees import generated
from tests.reference import ensembles, training

ROWS, FEATURES, BUCKETS = 131_072, 8, 100
TREES, DEPTH = 30, 6
NODES = 2**DEPTH - 1
LAST_LAYER = range(NODES // 2, NODES)

Call = Callable[[], object]


def aggregate(
    *,
    rows: int = ROWS,
    nodes: range = LAST_LAYER,
    buckets: int = BUCKETS,
    dimensions: int = 1,
    logits: int = 1,
    seed: int = 0,
) -> Callable[[], tf.Tensor]:
    """With several logits, the hessians are those of a softmax."""
    rng = np.random.RandomState(0)
    p = rng.dirichlet(np.ones(max(logits, 2)), rows)[:, :logits]
    feature = np.random.RandomState(seed).randint(buckets, size=(rows, dimensions))
    return partial(
        tf.raw_ops.BoostedTreesAggregateStats,
        node_ids=tf.constant(rng.choice(nodes, rows), tf.int32),
        gradients=tf.constant(p - (rng.rand(*p.shape) < p), tf.float32),
        hessians=tf.constant(
            (p[:, None] * (np.eye(logits) - p[..., None])).reshape(rows, -1), tf.float32
        ),
        feature=tf.constant(feature, tf.int32),
        max_splits=NODES,
        num_buckets=buckets,
    )


def search(*, nodes: range = LAST_LAYER, logits: int = 1, split_type: str = "inequality") -> Call:
    return partial(
        tf.raw_ops.BoostedTreesCalculateBestFeatureSplitV2,
        node_id_range=tf.constant([nodes.start, nodes.stop]),
        stats_summaries_list=[
            aggregate(rows=ROWS // 4, nodes=nodes, logits=logits, seed=feature)()
            for feature in range(1, FEATURES + 1)
        ],
        split_types=tf.constant([split_type] * FEATURES),
        candidate_feature_ids=tf.range(FEATURES),
        **{name: tf.constant(x) for name, x in training.NO_PENALTIES.items()},
        logits_dimension=logits,
    )


def training_predict(*, cached: bool = False, rows: int = ROWS // 4) -> Call:
    """`cached` rows wait one level above the leaves of the last tree, as in memory."""
    serialized, _, arrays = generated(rows, depth=DEPTH, trees=TREES, widths=(1,) * FEATURES)
    tree_ids, node_ids = training.from_the_root(rows)
    if cached:
        tree_ids += TREES - 1
        node_ids[:] = np.random.RandomState(0).choice(LAST_LAYER, rows)
    handle = ensembles.create(tf.raw_ops, serialized)
    tensors = tf.nest.map_structure(tf.constant, (tree_ids, node_ids, arrays))
    return partial(training.predict, tf.raw_ops, handle, *tensors)


def grow_tree() -> Call:
    """Each call adds a full tree to one ensemble, a layer at a time."""
    handle, rng, layers = ensembles.create(tf.raw_ops, b""), np.random.RandomState(0), []
    for nodes in (np.arange(2**level - 1, 2 ** (level + 1) - 1) for level in range(DEPTH)):
        features, thresholds = rng.randint([[FEATURES], [BUCKETS]], size=(2, len(nodes)))
        gains, *weights = np.float32(rng.rand(3, len(nodes), 1))
        integers = np.int32([features, 0 * nodes, thresholds])
        fields = (np.int32(nodes), gains[:, 0], *integers, *weights, [training.LEFT] * len(nodes))
        layers.append([tf.constant(field) for field in fields])
    return lambda: [training.update(tf.raw_ops, handle, [x], max_depth=DEPTH) for x in layers]


def first_and_thousandth_tree() -> str:
    """Two ensembles take turns, so that a change in the machine's pace meets both."""
    young, old = grow_tree(), grow_tree()
    for _ in range(1000):
        old()
    seconds = [[_seconds(young), _seconds(old)] for _ in range(21)]
    first, thousandth = map(statistics.median, zip(*seconds, strict=True))
    return f"{first * 1e3:.2f} ms, {thousandth * 1e3:.2f} ms"


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _examples(rows: int = ROWS, features: int = FEATURES) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.RandomState(0)
    x = np.float32(rng.standard_normal((features, rows)))
    return x, np.int32(x[0] * x[1] + np.sin(3 * x[2]) + x[3:].mean(0) > rng.logistic(size=rows))


def _numeric(name: str, values: np.ndarray) -> tuple[object, np.ndarray]:
    return tf.feature_column.numeric_column(name), values


def _bucketized(name: str, values: np.ndarray) -> tuple[object, np.ndarray]:
    boundaries = np.percentile(values, range(1, BUCKETS)).tolist()
    source = tf.feature_column.numeric_column(name)
    return tf.feature_column.bucketized_column(source, boundaries), values


def _indicator(name: str, values: np.ndarray) -> tuple[object, np.ndarray]:
    words = [f"word {i}" for i in range(10)]
    source = tf.feature_column.categorical_column_with_vocabulary_list(name, words)
    text = np.array(words)[np.digitize(values, np.linspace(-1.5, 1.5, len(words) - 1))]
    return tf.feature_column.indicator_column(source), text


def train(
    *,
    make_column: Callable[[str, np.ndarray], tuple[object, np.ndarray]] = _numeric,
    rows: int = ROWS,
    features: int = FEATURES,
    batches_per_layer: int = 1,
    in_memory: bool = False,
) -> Call:
    """Each layer sees all rows."""
    if tf.__version__ == STOCK:
        estimator = tf.estimator
    else:
        from tf_custom_ops import estimator
    tf.get_logger().setLevel("ERROR")
    x, labels = _examples(rows, features)
    names = [f"x{i}" for i in range(features)]
    columns, arrays = zip(*map(make_column, names, x), strict=True)
    examples = dict(zip(names, arrays, strict=True)), labels
    folder = tempfile.TemporaryDirectory()
    one_thread = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=1, intra_op_parallelism_threads=1
    )
    classifier = estimator.BoostedTreesClassifier(
        columns,
        n_batches_per_layer=batches_per_layer,
        n_trees=TREES,
        max_depth=DEPTH,
        train_in_memory=in_memory,
        config=estimator.RunConfig(folder.name, session_config=one_thread),
    )

    def batches() -> tf.data.Dataset:
        if batches_per_layer == 1:
            return tf.data.Dataset.from_tensors(examples).repeat()
        return (
            tf.data.Dataset.from_tensor_slices(examples).batch(rows // batches_per_layer).repeat()
        )

    def call() -> None:
        with folder:
            steps = classifier.train(batches).get_variable_value("global_step")
            assert steps == TREES * DEPTH * batches_per_layer

    return call


def train_xgboost() -> Call:
    import xgboost

    x, labels = _examples()
    options = {"tree_method": "hist", "objective": "binary:logistic", "nthread": 1}
    options |= {"max_depth": DEPTH, "max_bin": BUCKETS, "eta": 0.1}
    return lambda: xgboost.train(options, xgboost.DMatrix(x.T, labels, nthread=1), TREES)


def run(bench: Bench) -> None:
    root = range(1)
    bench.compare("AggregateStats", aggregate, goal=3)
    for name, options in {
        "the root": {"nodes": root},
        "the root, two buckets": {"nodes": root, "buckets": 2},
        "1,024 rows": {"rows": 1024},
        "3 classes": {"logits": 3},
        "16 dimensions": {"dimensions": 16},
    }.items():
        bench.compare(f"AggregateStats, {name}", partial(aggregate, **options), goal=1)
    bench.compare("AggregateStats, 16 dimensions", partial(aggregate, dimensions=16), threads=2)

    name = "CalculateBestFeatureSplitV2"
    bench.compare(name, search, goal=15)
    bench.compare(name, search, threads=2)
    bench.compare(f"{name}, the root", partial(search, nodes=root), goal=1)
    bench.compare(f"{name}, equality", partial(search, split_type="equality"), goal=1)
    for logits in (3, 10):
        job = partial(search, nodes=range(3, 7), logits=logits)
        bench.compare(f"{name}, 4 nodes, {logits} classes", job, goal=1)

    bench.compare("TrainingPredict from the root", training_predict, goal=20)
    bench.compare("TrainingPredict from the root", training_predict, threads=2)
    bench.compare("TrainingPredict, cached", partial(training_predict, cached=True), goal=1)
    bench.compare("UpdateEnsembleV2, the six layers of a tree", grow_tree)
    bench.report("UpdateEnsembleV2, the first tree and the thousandth", first_and_thousandth_tree)

    peers = {STOCK: train, "XGBoost hist": train_xgboost}
    bench.compare_once("Estimator.train, one batch", train, peers, goal=8)
    in_memory = partial(train, in_memory=True)
    bench.compare_once("Estimator.train, in memory", in_memory, {STOCK: in_memory})
    for name, job, goal in [
        (
            "28 bucketized columns in memory",
            partial(in_memory, make_column=_bucketized, rows=100_000, features=28),
            5,
        ),
        (
            "8 indicator columns in memory",
            partial(in_memory, make_column=_indicator, rows=20_000),
            1,
        ),
        ("batches of 256", partial(train, rows=2560, batches_per_layer=10), 1),
    ]:
        bench.compare_once(f"Estimator.train, {name}", job, {STOCK: job}, goal=goal)
