"""Trains models with an old TensorFlow or a release, and stores each model_dir with its logits.

`make record` runs it with 2.8.4. For 1.13 it needs Python 3.7 and
`pip install tensorflow==1.13.2 "numpy<1.17" "protobuf<3.21"`. Run it once for each release of this
package that stores something new, with that release on PYTHONPATH and the files' name as argument.
"""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

fc = tf.feature_column
RNG = np.random.RandomState(0)
FEATURES = {
    "age": RNG.randint(80, size=64).astype(np.float32),
    "colour": RNG.choice(["a", "b"], 64),
    "day": RNG.randint(3, size=64).astype(np.int64),
    "x": RNG.standard_normal((64, 1)).astype(np.float32),
    "y": RNG.standard_normal(64).astype(np.float32),
}
LABELS = np.float32(FEATURES["x"][:, 0] * FEATURES["y"] + (FEATURES["colour"] == "a"))


def columns():
    return {
        "age": fc.bucketized_column(fc.numeric_column("age"), [18.1, 65]),
        "colour": indicator("colour", ["a", "b"]),
        "day": indicator("day", [0, 1, 2]),
        "x": fc.numeric_column("x"),
        "y": fc.numeric_column("y"),
    }


def rare_columns():
    """Their scopes share parts, clash or hold the user's ops. Expects to be in tests/estimator."""
    town = fc.categorical_column_with_vocabulary_file("colour", "towns.txt", num_oov_buckets=2)
    day = fc.categorical_column_with_vocabulary_list("day", [2, 1], tf.int32, default_value=0)
    rounded = fc.numeric_column(
        "age",
        normalizer_fn=lambda x: tf.cast(tf.raw_ops.Bucketize(input=x, boundaries=[9, 40]), x.dtype),
    )
    age = fc.bucketized_column(rounded, [1, 1.5])
    return [
        age,
        day,
        town,
        fc.indicator_column(town),
        fc.indicator_column(fc.crossed_column([age, day, "colour"], 3)),
        fc.indicator_column(fc.categorical_column_with_hash_bucket("Colour", 3)),
        fc.indicator_column(fc.categorical_column_with_identity("day", 2, default_value=1)),
        fc.numeric_column("x"),
        fc.numeric_column("年龄"),
        fc.numeric_column("身高", shape=2),
    ]


def rare_rows():
    more = {"Colour": FEATURES["colour"], "年龄": FEATURES["y"], "身高": FEATURES["x"] * [1, -2]}
    return tf.data.Dataset.from_tensors(({**FEATURES, **more, "weight": FEATURES["age"]}, LABELS))


def indicator(name, vocabulary, **options):
    column = fc.categorical_column_with_vocabulary_list(name, vocabulary, **options)
    return fc.indicator_column(column)


def rows():
    return tf.data.Dataset.from_tensors((FEATURES, LABELS))


def regressor(api, columns, model_dir, **options):
    options = {"n_trees": 2, "max_depth": 3, **options}
    return api.BoostedTreesRegressor(columns, 1, str(model_dir), **options)


def receiver(api):
    inputs = {
        key: tf.compat.v1.placeholder(tf.as_dtype(x.dtype), [None, *x.shape[1:]], key)
        for key, x in FEATURES.items()
    }
    return api.export.ServingInputReceiver(dict(inputs), inputs)


def logits_of_export(export):
    [graph] = SavedModel.FromString(Path(export, "saved_model.pb").read_bytes()).meta_graphs
    # 1.13 cannot load its own export with this collection in it.
    graph.collection_def.pop("saveable_objects", None)
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.train.import_meta_graph(graph).restore(
            session, export + "/variables/variables"
        )
        session.run(tf.compat.v1.tables_initializer())
        signature = graph.signature_def["predict"]
        feeds = {signature.inputs[key].name: x for key, x in FEATURES.items()}
        return session.run(signature.outputs["predictions"].name, feeds)


def store(name, model, logits):
    folder, latest = Path(model.model_dir), Path(model.latest_checkpoint()).name
    np.save(folder / "logits.npy", logits)
    with zipfile.ZipFile(f"recorded/{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("checkpoint", f'model_checkpoint_path: "{latest}"\n')
        for file in [*folder.glob(latest + ".*"), folder / "logits.npy"]:
            archive.write(file, file.name)


def record(api, name, **options):
    with tempfile.TemporaryDirectory() as scratch:
        model = regressor(api, list(columns().values()), scratch, **options)
        model.train(lambda: rows().repeat())
        export = model.export_saved_model(scratch + "/export", lambda: receiver(api))
        store(name, model, logits_of_export(export.decode()))


def record_rare_columns(api, name):
    with tempfile.TemporaryDirectory() as scratch:
        model = regressor(api, rare_columns(), scratch, weight_column="weight")
        model.train(lambda: rare_rows().repeat())
        store(name, model, [row["predictions"] for row in model.predict(rare_rows)])


if __name__ == "__main__":
    os.chdir(Path(__file__).resolve().parent)
    if hasattr(tf, "estimator"):
        api, name = tf.estimator, f"tensorflow_{tf.__version__}"
    else:
        from tf_custom_ops import estimator as api

        [name] = sys.argv[1:]
    record(api, name)
    if tf.__version__ == "2.8.4":
        record(api, f"{name}_in_memory", train_in_memory=True)
    if not tf.__version__.startswith("1."):
        record_rare_columns(api, f"{name}_rare_columns")
