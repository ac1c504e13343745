"""Every layer, in every kind of model, through every way of saving and copying it.

Keras's own `Normalization` is the control: where it fails, the way does not work in this Keras.
"""

import functools
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.ensemble import HistGradientBoostingRegressor
from support.layers import TABLE, assert_same

from tf_custom_ops import data, layers

NUMBERS = {name: np.nan_to_num(TABLE[name])[:, None] for name in "ba"}
ROWS = NUMBERS | {"k": np.arange(60)[:, None] % 7, "y": TABLE["y"][:, None]}
MATRIX = np.hstack(list(NUMBERS.values()))

KEYED = {"by": "k", "columns": ["a", "b"], "min_count": 9, "missing_is_key": True}
SCALERS = {
    "bins": functools.partial(layers.QuantileDiscretization, 5),
    "ranks": functools.partial(layers.QuantileNormalization, 20, resumable=True),
    "robust": layers.RobustScaling,
    "standard": functools.partial(layers.StandardScaling, resumable=True),
}
# How to make the layer, and what it is given.
LAYERS = {"control": (keras.layers.Normalization, MATRIX)}
for name, make in SCALERS.items():
    LAYERS[name] = make, MATRIX
    LAYERS[f"{name} by key"] = functools.partial(make, **KEYED), ROWS
LAYERS["robust of a dict"] = layers.RobustScaling, NUMBERS
LAYERS["statistics"] = (
    functools.partial(
        layers.GroupStatistics,
        "k",
        {"rate": data.Mean("y"), "spread": data.Variance("a")},
        smoothing="auto",
        folds=3,
        fold_by="b",
        fill_missing=True,
        resumable=True,
    ),
    ROWS,
)
LAYERS["statistics of vectors"] = (
    functools.partial(
        layers.GroupStatistics, "k", {"mean": data.Mean("v"), "rows": data.Count()}, folds=False
    ),
    {"k": ROWS["k"], "v": MATRIX},
)
_TREES = HistGradientBoostingRegressor(max_iter=2, min_samples_leaf=3).fit(MATRIX, TABLE["y"])
LAYERS["forest"] = functools.partial(layers.Forest, _TREES), MATRIX


def joined(outputs):
    parts = [outputs[name] for name in sorted(outputs)] if isinstance(outputs, dict) else [outputs]
    return keras.ops.concatenate([keras.ops.cast(part, "float32") for part in parts], -1)


@keras.saving.register_keras_serializable("tests")
class Join(keras.Layer):
    def call(self, inputs):
        return joined(inputs)


class Holding:
    """Makes its layers itself, so only the weights file can tell them what they learned."""

    def __init__(self, kind, **options):
        super().__init__(**options)
        self.kind = kind
        self.learner, self.dense = (
            LAYERS[kind][0](name="learner"),
            keras.layers.Dense(2, name="out"),
        )

    def call(self, inputs):
        return self.dense(joined(self.learner(inputs)))

    def get_config(self):
        return {"kind": self.kind, "name": self.name}


@keras.saving.register_keras_serializable("tests")
class Subclassed(Holding, keras.Model):
    pass


@keras.saving.register_keras_serializable("tests")
class Block(Holding, keras.Layer):
    pass


def inputs_for(rows):
    if not isinstance(rows, dict):
        return keras.Input([2], name="x")
    return {n: keras.Input(x.shape[1:], dtype=x.dtype.name, name=n) for n, x in rows.items()}


def build(shape, kind):
    """Returns a built model that has learned nothing."""
    make, rows = LAYERS[kind]
    inputs, stack = (
        inputs_for(rows),
        [make(name="learner"), Join(), keras.layers.Dense(2, name="out")],
    )
    if shape == "subclassed":
        model = Subclassed(kind, name="model")
        model(inputs)
        return model
    if shape == "sequential" and not isinstance(rows, dict):
        return keras.Sequential([inputs, *stack], name="model")
    stack = [Block(kind, name="block")] if shape == "nested" else stack
    return keras.Model(inputs, functools.reduce(lambda x, f: f(x), stack, inputs), name="model")


def learner_in(model):
    return next(layer for layer in model._flatten_layers() if layer.name == "learner")


def through_file(suffix):
    def copy(model, fresh, folder):
        model.save(folder / f"model.{suffix}")
        return keras.saving.load_model(folder / f"model.{suffix}", compile=False)

    return copy


def through_weights_file(model, fresh, folder):
    model.save_weights(folder / "model.weights.h5")
    (copy := fresh()).load_weights(folder / "model.weights.h5")
    return copy


def through_checkpoint(model, fresh, folder):
    path = tf.train.Checkpoint(model).write(str(folder / "checkpoint"))
    tf.train.Checkpoint(copy := fresh()).read(path).assert_consumed()
    return copy


def through_list(model, fresh, folder):
    (copy := fresh()).set_weights(model.get_weights())
    return copy


def through_variables(model, fresh, folder):
    for ours, theirs in zip((copy := fresh()).variables, model.variables, strict=True):
        ours.assign(theirs)
    return copy


def through_state_tree(model, fresh, folder):
    for each in (model, copy := fresh()):
        each.compile()
    copy.set_state_tree(model.get_state_tree())
    return copy


def through_stateless_call(model, fresh, folder):
    groups = model.trainable_variables, model.non_trainable_variables
    values = [[variable.numpy() for variable in group] for group in groups]
    return lambda rows: fresh().stateless_call(
        *values, keras.tree.map_structure(tf.constant, rows)
    )[0]


def through_clone(model, fresh, folder):
    if not (copy := keras.models.clone_model(model)).built:
        copy(inputs_for(LAYERS[model.kind][1]))
    copy.set_weights(model.get_weights())
    return copy


def through_export(model, fresh, folder):
    rows = LAYERS[model.tested_kind][1]
    spec = keras.tree.map_structure(lambda x: tf.TensorSpec([None, x.shape[1]], x.dtype), rows)
    model.export(str(folder / "export"), input_signature=[spec], verbose=False)
    loaded = tf.saved_model.load(folder / "export")
    return lambda rows: loaded.serve(rows)


WAYS = {
    "keras": through_file("keras"),
    "h5": through_file("h5"),
    "weights file": through_weights_file,
    "checkpoint": through_checkpoint,
    "pickle": lambda model, fresh, folder: pickle.loads(pickle.dumps(model)),
    "list": through_list,
    "variables": through_variables,
    "state tree": through_state_tree,
    "stateless call": through_stateless_call,
    "clone": through_clone,
    "export": through_export,
}
# Keras counts the weights, of which an adapted layer with keys has one: its checksum.
REFUSALS = "learned nothing|expecting|mismatch|must match|zip|Unknown variable|must be a list"
SHAPES = ["functional", "sequential", "subclassed", "nested"]


def carries_keys(way, shape):
    """What is learned by key has no fixed shape, so it is no weight, as a vocabulary is none."""
    if way in ("clone", "h5"):  # Unless the layer's own config is part of the model's.
        return shape in ("functional", "sequential")
    return way not in ("list", "variables", "state tree", "stateless call")


@pytest.mark.filterwarnings("ignore:.*(HDF5|structure of `inputs`|build\\(\\))")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_copy_gives_the_same_or_refuses(kind, shape, tmp_path):
    rows = LAYERS[kind][1]
    if shape == "sequential" and isinstance(rows, dict):
        pytest.skip("a Sequential takes one tensor")
    model = build(shape, kind)
    model.tested_kind, learner = kind, learner_in(model)
    if kind != "forest":
        learner.adapt(rows) if kind == "control" else learner.adapt(rows, verbose=False)
    expected = model(rows, training=False)
    assert [id(each) for each in learner.weights] == [id(each) for each in learner.variables]

    for way, copy_by in WAYS.items():
        (folder := tmp_path / way).mkdir()
        if way == "h5" and shape == "subclassed":
            continue  # Keras refuses.
        if kind == "control" and way == "stateless call":
            continue  # It goes by constants, which it makes from its weights when it is told to.
        make_copy = functools.partial(copy_by, model, functools.partial(build, shape, kind), folder)
        if getattr(learner, "by", None) and not carries_keys(way, shape):
            with pytest.raises((ValueError, RuntimeError), match=REFUSALS):
                make_copy()(rows)
            continue
        copy = make_copy()
        if kind == "control" and way != "export":
            learner_in(copy).finalize_state()
        options = {"training": False} if isinstance(copy, keras.Model) else {}
        assert_same(copy(rows, **options), expected, rtol=1e-5, message=way)


@pytest.mark.parametrize(
    ("kind", "called_with", "reason"),
    [
        ("robust of a dict", ROWS, r"has learned \['b', 'a'\]. Give it columns="),
        ("statistics of vectors", {"k": ROWS["k"]}, r"has learned \{'mean': \(2,\)"),
    ],
)
def test_a_model_whose_inputs_mislead_is_refused_with_the_reason(
    kind, called_with, reason, tmp_path
):
    model = Subclassed(kind)
    model.learner.adapt(LAYERS[kind][1], verbose=False)
    model(called_with)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="Dense"), pytest.warns(UserWarning, match=reason):
        keras.saving.load_model(tmp_path / "model.keras")


def test_a_sparse_column_is_lists_and_no_vectors():
    inputs = {
        "k": keras.Input([], dtype="int64", name="k"),
        "v": keras.Input([3], sparse=True, name="v"),
    }
    layer = layers.GroupStatistics("k", {"mean": data.Mean("v")}, folds=False)
    assert layer(inputs)["mean"].shape == (None,)
    rows = {"k": [1, 2], "v": tf.sparse.from_dense([[1.0, 0, 3], [0, 5, 0]])}
    layer.adapt(rows, verbose=False)
    assert layer(rows)["mean"].numpy().tolist() == [2, 5]
