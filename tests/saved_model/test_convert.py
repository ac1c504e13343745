"""Converting old models to the ops that TensorFlow has built in."""

import numpy as np
import pytest
import tensorflow as tf
from reference import ensembles as e
from reference.cases.ensembles import WIDE, random_input
from support import ROOT, run_python
from support import old_models as old

import tf_custom_ops as tfco
from tf_custom_ops.__main__ import _run
from tf_custom_ops._graphs import builtin_ops, graph_defs, signature_defs

pytestmark = pytest.mark.filterwarnings("ignore:The input")
convert = tfco.saved_model.convert


def nodes_of(folder):
    graphs = [meta_graph.graph_def for meta_graph in old.read(folder).meta_graphs]
    lists = [g.node for g in graphs] + [f.node_def for g in graphs for f in g.library.function]
    return [node for nodes in lists for node in nodes]


def assert_only_builtin_ops(folder):
    listed = old.read(folder).meta_graphs[0].meta_info_def.stripped_op_list.op
    ops = {node.op for node in nodes_of(folder)} | {op.name for op in listed}
    assert not [op for op in ops if "BoostedTrees" in op or "Tfco" in op]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    return folder, {name: convert(old.MODELS[name] / "model", folder / name) for name in old.NAMES}


@pytest.mark.parametrize("name", old.NAMES)
def test_everything_but_the_ops_is_kept(converted, name):
    source, result, conversion = old.MODELS[name] / "model", converted[0] / name, converted[1][name]
    assert_only_builtin_ops(result)
    (before,), (after,) = old.read(source).meta_graphs, old.read(result).meta_graphs
    assert after.meta_info_def.tags == before.meta_info_def.tags
    if not conversion.renamed_inputs:
        assert after.signature_def == before.signature_def
    for file in [*source.glob("assets/*"), *source.glob("variables/*")]:
        assert (result / file.relative_to(source)).read_bytes() == file.read_bytes()
    assert conversion.differences.keys() == set(before.signature_def) - {"__saved_model_init_op"}
    assert set(conversion.differences.values()) == {0}


@pytest.mark.lengthy
def test_converted_models_run_without_the_plugin(converted):
    """A fresh process is slow to start, so this one also tries the command's entry point."""
    report = run_python(
        """
        import runpy, sys
        sys.path.insert(0, sys.argv[1])
        import support.old_models as old, tensorflow as tf

        def run_in_tflite(folder, inputs):
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, ["predict"])
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            interpreter = tf.lite.Interpreter(model_content=converter.convert())
            return interpreter.get_signature_runner()(**inputs)

        for name in old.NAMES:
            folder = f"{sys.argv[2]}/{name}"
            inputs = old.arrays(name, "inputs")
            if name == "keyword_input":
                inputs["class_"] = inputs.pop("class")
            old.assert_outputs(name, old.call(tf.saved_model.load(folder), inputs))
            old.assert_outputs(name, old.run_in_session(folder, inputs))
            if name in ("binary", "multi_class", "vector_features", "trained_with_nan"):
                old.assert_outputs(name, run_in_tflite(folder, inputs))
        assert "tf_custom_ops" not in sys.modules

        sys.argv[1:] = ["check", sys.argv[2] + "/binary"]
        runpy.run_module("tf_custom_ops", run_name="__main__")
        """,
        ROOT / "tests",
        converted[0],
    )
    assert "lacks none of the model's ops" in report


def test_converted_model_takes_an_empty_batch_and_saves_again(converted, tmp_path):
    loaded = tfco.saved_model.load(converted[0] / "vector_features")
    inputs = old.arrays("vector_features", "inputs")
    assert old.call(loaded, {k: x[:0] for k, x in inputs.items()})["predictions"].shape == (0, 1)
    tf.saved_model.save(loaded, str(tmp_path), loaded.signatures)
    old.assert_outputs("vector_features", old.call(tf.saved_model.load(str(tmp_path)), inputs))


@pytest.mark.parametrize("known_length", [True, False])
def test_bucketize_makes_the_same_probes(known_length):
    rng = np.random.default_rng(0)
    pool = np.float32([np.nan, -np.inf, np.inf, -0.0, 0, 1e-45, 1, 2, 3, 4, 5])
    values = np.concatenate([pool, pool + 0.5])
    specs = None if known_length else [tf.TensorSpec(None), tf.TensorSpec([None])]
    bucketize = tf.function(builtin_ops.bucketize, specs, autograph=False)
    for length in [0, 1, 2, 3, 4, 7, 8, 21]:
        for arrange in [np.sort, np.asarray] * 8:
            boundaries = arrange(rng.choice(pool, length))
            (expected,) = tfco.raw_ops.BoostedTreesBucketize(
                float_values=[values], bucket_boundaries=[boundaries]
            )
            np.testing.assert_array_equal(bucketize(values, boundaries), expected)


class Trees(tf.saved_model.experimental.TrackableResource):
    def __init__(self, serialized):
        super().__init__()
        self._serialized = serialized
        self._initialize()

    def _create_resource(self):
        return tfco.raw_ops.BoostedTreesEnsembleResourceHandleOp(shared_name=str(id(self)))

    def _initialize(self):
        tfco.raw_ops.BoostedTreesCreateEnsemble(
            tree_ensemble_handle=self.resource_handle, stamp_token=0, tree_ensemble_serialized=b""
        )
        e.deserialize(tfco.raw_ops, self.resource_handle, self._serialized)


def save_module(folder, serve, *serialized, spec=None):
    """Saves a TensorFlow 2 model whose signature is `serve(x, *handles)`."""
    module = tf.Module()
    module.trees = [Trees(ensemble) for ensemble in serialized]
    module.serve = tf.function(
        lambda x: {"y": serve(x, *(trees.resource_handle for trees in module.trees))},
        [spec or tf.TensorSpec([None], tf.int32)],
        autograph=False,
    )
    tf.saved_model.save(module, str(folder), module.serve)
    return folder


def serve_logits(x, handle):
    return e.predict(tfco.raw_ops, handle, [x])


def chain(depth):
    return e.ensemble([[*(e.split(i + 1, i + 1) for i in range(depth)), e.leaf(1)]])


@pytest.mark.parametrize("dimension", [1, 3])
def test_predict_in_a_tensorflow_2_model(tmp_path, dimension):
    rng = np.random.RandomState(dimension)
    options = {"depths": range(6), "operands": WIDE, "categorical": 0.4, "dimension": dimension}
    serialized, features = random_input(rng, 200, **options)

    def serve(x, handle):
        columns = [tf.gather(feature, x % 200) for feature in features]
        _, trees, *_ = tfco.raw_ops.BoostedTreesGetEnsembleStates(tree_ensemble_handle=handle)
        return e.predict(tfco.raw_ops, handle, columns, dimension) + tf.cast(trees, tf.float32)

    convert(save_module(tmp_path / "source", serve, serialized), tmp_path / "result")
    assert_only_builtin_ops(tmp_path / "result")
    rows = tf.range(200)
    actual = tf.saved_model.load(str(tmp_path / "result")).serve(rows)["y"]
    np.testing.assert_array_equal(actual, serve(rows, e.create(tfco.raw_ops, serialized)))


def test_bucketize_in_nested_functions_with_computed_boundaries(tmp_path):
    def serve(x):
        def buckets():
            return tf.raw_ops.BoostedTreesBucketize(
                float_values=[x, -x], bucket_boundaries=[x[::2], [3.0, 1, 2]]
            )

        return tf.stack(tf.cond(tf.size(x) > 0, buckets, lambda: [tf.zeros([0], tf.int32)] * 2))

    source = save_module(tmp_path / "source", serve, spec=tf.TensorSpec([None]))
    assert convert(source, tmp_path / "result").differences == {"serving_default": 0}
    assert_only_builtin_ops(tmp_path / "result")
    x = tf.constant([5, -1.5, np.nan, 1, 0, -9])
    np.testing.assert_array_equal(
        tf.saved_model.load(str(tmp_path / "result")).serve(x)["y"], serve(x)
    )


def test_graph_does_not_grow_with_the_trees(tmp_path):
    def size(name, serialized):
        convert(save_module(tmp_path / name, serve_logits, serialized), tmp_path / f"{name}_result")
        return len(nodes_of(tmp_path / f"{name}_result"))

    rng = np.random.RandomState(0)
    bushy = [e.random_tree(rng, 6, widths=[1], operands=range(99), value=rng.rand)] * 20
    assert size("empty", b"") < size("chain", chain(2000)) == size("bushy", e.ensemble(bushy))


def bucketized(values, boundaries):
    return tf.raw_ops.BoostedTreesBucketize(float_values=[values], bucket_boundaries=[boundaries])[
        0
    ]


def checked_buckets(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x != 7), ["seven"])]):
        return bucketized(x, [3.0, 1, 2])


def searches_needed_for(folder):
    """Counts the calls of a rewritten Bucketize that the signature's outputs depend on."""
    (meta_graph,) = old.read(folder).meta_graphs
    outputs = signature_defs.output_names(meta_graph.signature_def["predict"])
    needed = graph_defs.names_needed_for(meta_graph.graph_def, outputs)
    return sum("Bucketize" in name for name in needed)


def test_trees_of_an_estimator_read_the_floats(converted):
    assert searches_needed_for(old.MODELS["vector_features"] / "model") == 2
    assert searches_needed_for(converted[0] / "vector_features") == 0


@pytest.mark.parametrize(
    "buckets",
    [
        lambda x: bucketized(x, [3.0, 1, 2]),
        lambda x: tf.expand_dims(bucketized(x, [3.0, 1, 2]), -1),
        lambda x: tf.expand_dims(bucketized(x, [3.0, 1, 2]), 0),
        lambda x: bucketized(x, tf.sort(x)),
        checked_buckets,
    ],
)
def test_ways_from_bucketize_to_predict(tmp_path, buckets):
    def serve(x, handle):
        return serve_logits(buckets(x), handle)

    stump = e.ensemble([[e.split(1, 2, threshold=1), e.leaf(1), e.leaf(2)]])
    convert(
        save_module(tmp_path / "source", serve, stump, spec=tf.TensorSpec([None])), tmp_path / "b"
    )
    result, x = tf.saved_model.load(str(tmp_path / "b")), tf.constant([1.5, 1, np.nan, 0, 4])
    np.testing.assert_array_equal(result.serve(x)["y"], serve(x, e.create(tfco.raw_ops, stump)))
    if buckets is checked_buckets:
        with pytest.raises(tf.errors.InvalidArgumentError, match="seven"):
            result.serve([7.0])


def test_buckets_that_a_signature_feeds_are_not_bypassed(tmp_path):
    def edit(model):
        (meta_graph,) = model.meta_graphs
        (predict,) = [n for n in meta_graph.graph_def.node if n.op == "BoostedTreesPredict"]
        x = meta_graph.signature_def["predict"].inputs["x"]
        x.name, x.dtype = f"{predict.input[1]}:0", tf.int32.as_datatype_enum
        x.tensor_shape.dim.add(size=1)

    conversion = convert(old.edited(tmp_path / "source", edit), tmp_path / "result")
    assert conversion.differences == {"predict": 0}
    assert searches_needed_for(tmp_path / "result") > 0


def test_each_predict_gets_its_own_ensemble(tmp_path):
    def serve(x, a, b):
        return serve_logits(x, a) - tf.cond(
            x[0] < 0, lambda: tf.zeros([1, 1]), lambda: serve_logits(x, b)
        )

    source = save_module(tmp_path / "source", serve, chain(1), e.ensemble([[e.leaf(10)]]))
    convert(source, tmp_path / "result")
    assert tf.saved_model.load(str(tmp_path / "result")).serve([0])["y"] == -9


def serve_either(x, *handles):
    shared = tf.function(
        serve_logits, [tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.resource)]
    )
    return sum(shared(x, handle) for handle in handles)


def replace_trees(x, handle):
    e.deserialize(tfco.raw_ops, handle, b"")
    return x


@pytest.mark.parametrize(
    ("serve", "ensembles", "words"),
    [
        (lambda x, h: e.debug(tf.raw_ops, h, [x]), [b""], "BoostedTreesExampleDebugOutputs"),
        (replace_trees, [b""], "DeserializeEnsemble: .* changes the loaded model"),
        (serve_logits, [e.ensemble([[e.leaf([1, 2])]])], "Predict at .* a leaf of size 2"),
        (serve_logits, [e.ensemble([[e.split(1, 1, feature=4), e.leaf(1)]])], "feature_id 4"),
        (serve_either, [b"", b""], "may be any of 2"),
    ],
)
def test_what_cannot_be_rewritten_is_named(tmp_path, serve, ensembles, words):
    source = save_module(tmp_path / "source", serve, *ensembles)
    with pytest.raises(ValueError, match=f"cannot rewrite .*{words}"):
        convert(source, tmp_path / "new" / "result")
    assert list(tmp_path.iterdir()) == [source]


def test_wrong_result_is_never_written(tmp_path, monkeypatch):
    predict = builtin_ops.predict
    monkeypatch.setattr(builtin_ops, "predict", lambda *arguments: predict(*arguments) + 1e-3)
    with pytest.raises(ValueError, match=r"differs from the source's by 0\.001"):
        convert(old.MODELS["pruned"] / "model", tmp_path / "result")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("serve", "dtype", "words"),
    [
        (lambda x: tf.random.normal(tf.shape(x)), tf.int32, "change from call to call"),
        (tf.strings.to_number, tf.string, "refuses generated inputs"),
        (tf.identity, tf.complex64, "type complex64"),
    ],
)
def test_signature_that_cannot_be_compared_is_reported(tmp_path, serve, dtype, words):
    source = save_module(tmp_path / "source", serve, spec=tf.TensorSpec([None], dtype))
    conversion = convert(source, tmp_path / "result")
    assert not conversion.differences
    assert words in conversion.not_compared["serving_default"] and words in str(conversion)


def test_every_graph_is_converted(tmp_path):
    def edit(model):
        model.meta_graphs.append(model.meta_graphs[0])
        model.meta_graphs[1].meta_info_def.tags.append("gpu")

    conversion = convert(old.edited(tmp_path / "source", edit), tmp_path / "result")
    assert conversion.differences == {"serve/predict": 0, "serve,gpu/predict": 0}
    assert_only_builtin_ops(tmp_path / "result")


def test_source_and_existing_folders_are_never_touched(tmp_path):
    source = old.edited(tmp_path / "source", old.with_stale_collection)
    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    before = old.snapshot(tmp_path)
    for name in ("source", "empty", "link"):
        with pytest.raises(FileExistsError, match=name):
            convert(source, tmp_path / name)
    with pytest.raises(ValueError, match="outside src"):
        convert(source, source / "inside")
    assert old.snapshot(tmp_path) == before


def test_command_reports_repairs_and_differences(tmp_path, capsys):
    source = old.edited(tmp_path / "größe", old.with_inputs("class", "z"))
    old.edited(tmp_path / "stale", old.with_stale_collection, source)
    before, result = old.snapshot(tmp_path / "stale"), tmp_path / "new" / "größe"
    with pytest.warns(UserWarning, match="'class' is renamed"):
        assert _run(["convert", str(tmp_path / "stale"), str(result)]) == 0
    report = capsys.readouterr().out
    assert "'class' is renamed to 'class_'" in report and "largest difference 0." in report
    assert old.snapshot(tmp_path / "stale") == before
    inputs = dict(zip(["class_", "z"], old.arrays("binary", "inputs").values(), strict=True))
    old.assert_outputs("binary", old.call(tf.saved_model.load(str(result)), inputs))


def test_command_fails_on_an_op_that_nobody_supplies(tmp_path, capsys):
    source = old.edited(tmp_path / "source", old.with_foreign_op)
    assert _run(["convert", str(source), str(tmp_path / "result")]) == 2
    assert capsys.readouterr() == ("", "error: cannot rewrite SomeoneElsesOp\n")
    assert list(tmp_path.iterdir()) == [source]
