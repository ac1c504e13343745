"""One model with every kind of feature column. Each column reads inputs of its own.

Run this file with the Python of TensorFlow 2.8.4 to write tests/fixtures/column_kinds.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parents[1] / "fixtures" / "column_kinds"
ODD_NAME = "größe $a$ [m] <1"
ODD_WORDS = ["$x^$", "a[0]<b", "two\nlines", "bell\a\b\x1b[2J", "東京", 'q"\\']
WORDS = ["ant", "bee", "cat"]
fc = tf.feature_column


def rows(count, seed=0):
    """Text has missing values and unknown words, and integers have both as -1 and 7."""
    rng = np.random.RandomState(seed)

    def floats(*shape):
        return rng.standard_normal((count, *shape)).round(1).astype(np.float32)

    def words(*shape, choices=WORDS):
        return rng.choice([*choices, "", "other", "more"], (count, *shape)).astype(object)

    texts = ["listed", "direct", "defaulted", "filed", "hashed", "left", "right"]
    return {
        **{name: floats() for name in ["plain", "scaled", "cut", "both", ODD_NAME]},
        **{name: words() for name in texts},
        "vector": floats(2),
        "count": rng.randint(10, size=count),
        "odd": words(choices=ODD_WORDS),
        "tags": words(2),
        "code": rng.choice([10, 20, 30, -1, 7], count),
        "id": rng.choice([0, 1, 2, -1], count),
        "clamped": rng.choice([0, 1, 2, -1, 7], count),
    }


def as_examples(features):
    """A missing value is left out of its Example."""
    lists = {"f": "float_list", "i": "int64_list", "O": "bytes_list"}
    examples = [tf.train.Example() for _ in features["plain"]]
    for key, column in features.items():
        for example, row in zip(examples, column.reshape(len(column), -1).tolist(), strict=True):
            if column.dtype.kind == "O":
                row = [word.encode() for word in row if word]
            elif column.dtype.kind == "i":
                row = [number for number in row if number != -1]
            getattr(example.features.feature[key], lists[column.dtype.kind]).value.extend(row)
    return np.array([example.SerializeToString() for example in examples], object)


def columns(vocabulary_file, *, direct):
    """The estimator gives importances only if no categorical column is `direct`."""
    numeric, one_hot = fc.numeric_column, fc.indicator_column
    listed = fc.categorical_column_with_vocabulary_list
    categorical = [
        listed("direct", WORDS),
        listed("defaulted", WORDS, default_value=1),
        listed("code", [10, 20, 30], num_oov_buckets=1),
        fc.categorical_column_with_vocabulary_file("filed", vocabulary_file, num_oov_buckets=2),
        fc.categorical_column_with_identity("id", 3),
        fc.categorical_column_with_identity("clamped", 3, default_value=2),
        fc.categorical_column_with_hash_bucket("hashed", 4),
        fc.crossed_column(["left", "right"], 3),
    ]
    return [
        numeric("plain"),
        numeric(ODD_NAME),
        numeric("vector", shape=2),
        numeric("count", dtype=tf.int64),
        numeric("scaled", normalizer_fn=lambda x: 3 - 2 * x),
        fc.bucketized_column(numeric("cut"), [-1.0, 0.0, 0.5]),
        numeric("both"),
        fc.bucketized_column(numeric("both"), [0.25]),
        one_hot(listed("listed", WORDS)),
        one_hot(listed("odd", ODD_WORDS)),
        one_hot(listed("tags", WORDS)),
        *(categorical if direct else map(one_hot, categorical)),
    ]


def export(estimators, folder, *, direct):
    """Writes the exports `raw` and `parsing`, and the estimator's importances if it has them."""
    folder.mkdir(parents=True)
    features = rows(400)
    labels = np.random.RandomState(1).standard_normal(400)

    def raw():
        inputs = {
            key: tf.compat.v1.placeholder(tf.as_dtype(x.dtype), (None, *x.shape[1:]))
            for key, x in features.items()
        }
        return estimators.export.ServingInputReceiver(dict(inputs), inputs)

    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch, "words.txt")
        vocabulary.write_text("\n".join(reversed(WORDS)), "utf-8")
        all_columns = columns(str(vocabulary), direct=direct)
        model = estimators.BoostedTreesRegressor(
            all_columns, 1, scratch, n_trees=12, max_depth=6, quantile_sketch_epsilon=0.25
        )
        model.train(lambda: tf.data.Dataset.from_tensors((features, labels)).repeat())
        spec = fc.make_parse_example_spec(all_columns)
        parsing = estimators.export.build_parsing_serving_input_receiver_fn(spec)
        for name, receiver in {"raw": raw, "parsing": parsing}.items():
            shutil.copytree(model.export_saved_model(scratch, receiver).decode(), folder / name)
        if not direct:
            importances = model.experimental_feature_importances(normalize=True)
            (folder / "importances.json").write_text(json.dumps(importances, indent=1) + "\n")


if __name__ == "__main__":
    assert tf.__version__ == "2.8.4", tf.__version__
    shutil.rmtree(FOLDER, ignore_errors=True)
    export(tf.estimator, FOLDER / "direct", direct=True)
    export(tf.estimator, FOLDER / "one_hot", direct=False)
