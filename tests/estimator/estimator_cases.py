"""Scripts in which `api` is `tf.estimator` of TensorFlow 2.8.4, or `tfco.estimator`.

This module runs on Python 3.10 and never imports the plugin.
"""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

ROWS = 240
COLOURS = ["red", "green", "blue"]
TOWNS = str(Path(__file__).with_name("towns.txt"))
fc = tf.feature_column


def numbers():
    return [fc.numeric_column("x"), fc.numeric_column("pair", shape=2)]


def categories():
    return [
        fc.categorical_column_with_vocabulary_list("colour", COLOURS),
        fc.categorical_column_with_identity("day", 7),
        fc.categorical_column_with_vocabulary_file("town", TOWNS, num_oov_buckets=1),
        fc.categorical_column_with_hash_bucket("postcode", 4, tf.int64),
        fc.crossed_column(["colour", "town"], 5),
    ]


def dense_columns():
    return [
        fc.numeric_column("x", normalizer_fn=lambda x: 2 * x + 1),
        fc.bucketized_column(fc.numeric_column("ties"), [-1, 0, 0.5, 2]),
        *map(fc.indicator_column, categories()),
    ]


@dataclasses.dataclass
class Case:
    """`labels` maps the noisy scores of the rows to their labels."""

    kind: str = "Regressor"
    columns: Callable = numbers
    labels: Callable = lambda scores: scores
    options: dict = dataclasses.field(default_factory=dict)
    head: str | None = None
    # Whether 2.8.4 takes the first steps, and stops in the middle of a tree.
    resumed: bool = False
    # The others are compared live alone, which keeps the usual run of the tests short.
    recorded: bool = True


def classes(scores, count=2):
    return np.digitize(scores, [0.5, 2][: count - 1])


IN_MEMORY = {"train_in_memory": True}
CENTRED = {"center_bias": True}
PRE, POST = ({"pruning_mode": mode, "tree_complexity": 0.03} for mode in ("pre", "post"))
CASES = {
    "weights": Case(options={"weight_column": "weight", "min_node_weight": 0.3, **CENTRED, **PRE}),
    "dense_columns": Case(columns=dense_columns, options={**IN_MEMORY, **POST}),
    "categories": Case(columns=categories, options=CENTRED),
    "resumed": Case(options={"n_batches_per_layer": 2, "l2_regularization": 0.01}, resumed=True),
    "resumed_in_memory": Case(options={**IN_MEMORY, **CENTRED}, resumed=True),
    "two_classes": Case("Classifier", labels=classes, options={**IN_MEMORY, **CENTRED}),
    "three_classes": Case("Classifier", labels=lambda s: classes(s, 3), options={"n_classes": 3}),
    "binary_head": Case("Estimator", labels=classes, head="BinaryClassHead"),
    "batches": Case(
        options={"n_batches_per_layer": 3, "l1_regularization": 0.01, **POST}, recorded=False
    ),
    "two_targets": Case(
        labels=lambda scores: np.stack([scores, scores**2], axis=1),
        options={"label_dimension": 2},
        recorded=False,
    ),
    "named_classes": Case(
        "Classifier",
        labels=lambda scores: np.array(["early", "late"])[classes(scores)],
        options={"label_vocabulary": ["early", "late"], "weight_column": "weight"},
        recorded=False,
    ),
    "poisson_head": Case("Estimator", labels=np.abs, head="PoissonRegressionHead", recorded=False),
    "multi_label_head": Case(
        "Estimator",
        labels=lambda scores: np.stack([classes(scores), classes(scores - 1)], axis=1),
        head="MultiLabelHead",
        recorded=False,
    ),
}
RECORDED = [name for name, case in CASES.items() if case.recorded]


def arguments_of_arithmetic():
    """Odd in number, since the last few values of a tensor take another path."""
    edges = [np.nan, np.inf, -np.inf, 0, 1e-40, 3e38, 88.7, 88.723, 89, -87, -87.4, -88, -100]
    spread = np.random.RandomState(0).standard_normal([3, 335]) * [[0.1], [3], [40]]
    return np.float32([*edges, *spread.flat, 1])


def draw(seed):
    """Returns features, with ties and words outside the vocabulary, and a score for each row."""
    rng = np.random.RandomState(seed)
    features = {
        "x": rng.standard_normal(ROWS).astype(np.float32),
        "pair": rng.standard_normal((ROWS, 2)).round(1).astype(np.float32),
        "ties": rng.randint(-2, 4, ROWS).astype(np.float32),
        "colour": rng.choice([*COLOURS, "mauve"], ROWS),
        "day": rng.randint(7, size=ROWS),
        "town": rng.choice(["Ayr", "Bath", "Köln", "Łódź", "York"], ROWS),
        "postcode": rng.randint(1000, 1009, ROWS),
        "weight": rng.randint(4, size=ROWS).astype(np.float32),
    }
    f = features
    scores = f["x"] + f["pair"].prod(axis=1) + 0.3 * f["ties"] + rng.standard_normal(ROWS) / 3
    scores += 2 * (f["colour"] == "green") - (f["day"] == 3) + (f["town"] == "York")
    return features, scores.astype(np.float32)


class Script:
    """One case on one draw of data."""

    def __init__(self, api, name, seed, model_dir):
        self.case = case = CASES[name]
        self.features, scores = draw(seed)
        self.labels = case.labels(scores)
        options = {"n_batches_per_layer": 1, **case.options}
        if case.head:
            options["head"] = getattr(api, case.head)(*self.labels.shape[1:])
        self._batch_size = ROWS // options["n_batches_per_layer"]
        # The training graph leaves some reads and writes of its flags in no particular order.
        one_at_a_time = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
        self.model = getattr(api, f"BoostedTrees{case.kind}")(
            case.columns(),
            config=api.RunConfig(model_dir, session_config=one_at_a_time),
            n_trees=3,
            max_depth=3,
            learning_rate=0.3,
            quantile_sketch_epsilon=0.05,
            **options,
        )

    def rows(self):
        rows = tf.data.Dataset.from_tensor_slices((self.features, self.labels))
        return rows.batch(self._batch_size, drop_remainder=True)

    def train(self, max_steps=100):
        self.model.train(lambda: self.rows().repeat(), max_steps=max_steps)

    def results(self):
        """Returns all that the trained model tells of itself, as arrays by name."""
        model, options = self.model, self.case.options
        results = {f"metrics/{key}": x for key, x in model.evaluate(self.rows).items()}
        for key in model.get_variable_names():
            results[f"checkpoint/{key}"] = model.get_variable_value(key)
        if self.case.columns is not categories:
            results |= _by_name("importances", model.experimental_feature_importances(True))
        if options.get("center_bias"):
            rows = list(model.experimental_predict_with_explanations(self.rows))
            contributions = [row.pop("dfc") for row in rows]
            results |= _by_name("contributions", _stacked(contributions))
        else:
            rows = list(model.predict(self.rows))
        results |= _by_name("predictions", _stacked(rows))
        return {key: _storable(x) for key, x in results.items()}


def _by_name(prefix, values):
    return {f"{prefix}/{key}": x for key, x in values.items()}


def _stacked(rows):
    return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


def _storable(value):
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return value.astype("S") if value.dtype == object else np.asarray(value)
