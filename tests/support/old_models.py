"""The old models that tests run, and how to run them. It never imports the plugin.

They are the fixtures, and those in the folder that $TFCO_MODELS names.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
from reference import ensembles
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from support import FIXTURES

_FOLDERS = [FIXTURES / "models", *filter(None, [os.environ.get("TFCO_MODELS")])]
MODELS = {file.parent.name: file.parent for f in _FOLDERS for file in Path(f).glob("*/inputs.npz")}
NAMES = sorted(MODELS)
TREE_NAMES = [name for name in NAMES if not name.startswith("taxi")]
BINARY = MODELS["binary"] / "model"
ALL_MODES = FIXTURES / "all_modes"


def arrays(name, kind):
    """Returns a model's "inputs", or the "outputs" of TensorFlow 2.8.4."""
    unhex = np.vectorize(lambda text: bytes.fromhex(text.decode()), otypes=[object])
    with np.load(MODELS[name] / f"{kind}.npz") as stored:
        return {
            key.removesuffix(".hex"): unhex(values) if key.endswith(".hex") else values
            for key, values in stored.items()
        }


def _main_signature(signatures):
    return signatures["predict" if "predict" in signatures else "serving_default"]


def call(loaded, inputs):
    tensors = {key: tf.constant(values) for key, values in inputs.items()}
    return {key: x.numpy() for key, x in _main_signature(loaded.signatures)(**tensors).items()}


def run_in_session(folder, inputs, tags=("serve",)):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        meta_graph = tf.compat.v1.saved_model.load(session, tags, str(folder))
        signature = _main_signature(meta_graph.signature_def)
        return session.run(
            {key: info.name for key, info in signature.outputs.items()},
            {signature.inputs[key].name: values for key, values in inputs.items()},
        )


def assert_outputs(name, outputs):
    """What comes straight from the trees has 2.8.4's bits; a sigmoid or a matmul may not."""
    for key, expected in arrays(name, "outputs").items():
        actual, label = outputs[key], f"{name}: {key}"
        from_trees = key in ("logits", "predictions") and name in TREE_NAMES
        if expected.dtype.kind == "f" and not from_trees:
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=label)
        else:
            np.testing.assert_array_equal(actual.astype(expected.dtype), expected, err_msg=label)


def read(folder):
    return SavedModel.FromString((folder / "saved_model.pb").read_bytes())


def edited(folder, edit, source=BINARY):
    """Copies `source` to `folder`, and lets `edit` change its SavedModel message."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    model = read(folder)
    edit(model)
    (folder / "saved_model.pb").write_bytes(model.SerializeToString())
    return folder


def with_inputs(x, y):
    """An edit that gives the two inputs of `binary` other names."""

    def edit(model):
        inputs = model.meta_graphs[0].signature_def["predict"].inputs
        for new, old in ((x, "x"), (y, "y")):
            inputs[new].CopyFrom(inputs[old])
            del inputs[old]

    return edit


def with_stale_collection(model):
    model.meta_graphs[0].collection_def["saveable_objects"].node_list.value.append("gone/")


def with_foreign_op(model):
    model.meta_graphs[0].graph_def.node.add(name="other", op="SomeoneElsesOp")


def save_graph(folder, build, tags=("serve",)):
    """Saves a TensorFlow 1 model with no init op. `build()` returns its inputs and outputs."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        signature = v1.saved_model.predict_signature_def(*build())
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(folder))
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(session, tags, {"predict": signature}, assets)
        builder.save()
    return folder


def save_trees(folder, serialized, build, logits=1):
    """Saves a model of these trees. `build()` returns its inputs, and the integers for Predict."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        inputs, buckets = build()
        handle = tf.raw_ops.BoostedTreesEnsembleResourceHandleOp(shared_name="trees")
        create = tf.raw_ops.BoostedTreesCreateEnsemble(
            tree_ensemble_handle=handle, stamp_token=0, tree_ensemble_serialized=serialized
        )
        outputs = {"logits": ensembles.predict(tf.raw_ops, handle, buckets, logits)}
        signatures = {"predict": v1.saved_model.predict_signature_def(inputs, outputs)}
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=tf.group(create, v1.tables_initializer())
        )
        builder.save()
    return folder


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
