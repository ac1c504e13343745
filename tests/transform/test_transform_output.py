"""The layer in Keras, and its folder."""

import copy
import functools
import gc
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import FIXTURES
from support import old_models as old
from support.serving import served_without_the_plugin
from tensorflow_metadata.proto.v0 import schema_pb2

import tf_custom_ops as tfco
import tf_custom_ops.transform as tft
from tf_custom_ops._base import files
from tf_custom_ops._graphs import graph_defs, old_ops

TABLE = {"x": [1.0, 2.0, 5.0], "word": ["a", "b\nc", "a"], "label": ["1", "0", "1"]}
REQUEST = {"x": np.float32([3, 1]), "word": np.array(["new", "a"], object)}
EXPECTED = {"x": [0.5, 0], "id": [1, 0], "by_word": [0.7310586, 0], "size": [2, 2]}


def preprocessing_fn(inputs):
    path = tft.vocabulary(inputs["word"], vocab_filename="../words")
    return {
        "x": tft.scale_to_0_1(inputs["x"]),
        "id": tft.apply_vocabulary(inputs["word"], path, num_oov_buckets=1),
        "by_word": tft.scale_to_0_1_per_key(
            tf.minimum(inputs["x"], 1 + inputs["x"] // 5), inputs["word"]
        ),
        "size": tf.fill(tf.shape(inputs["x"]), tf.strings.length(tf.io.read_file(path))),
        "label": tf.strings.to_number(inputs["label"]),
    }


def assert_right(outputs):
    assert set(outputs) == set(EXPECTED)
    for name, expected in EXPECTED.items():
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-6)


@pytest.fixture(scope="module")
def layer():
    return tft.analyze(preprocessing_fn, TABLE)


def functional(layer):
    inputs = {"x": keras.Input([1], name="x"), "word": keras.Input([], dtype="string", name="word")}
    return keras.Model(inputs, layer(inputs))


@keras.saving.register_keras_serializable("transform_tests")
class Subclassed(keras.Model):
    def __init__(self, inner, **options):
        super().__init__(**options)
        self.inner = inner if callable(inner) else keras.saving.deserialize_keras_object(inner)

    def call(self, inputs):
        return self.inner(inputs)

    def get_config(self):
        return super().get_config() | {"inner": self.inner}


def test_the_outputs_are_those_that_the_inputs_allow(layer):
    assert_right(layer(REQUEST | {"unused": [0, 0]}))
    assert list(layer({"label": ["2"]})) == ["label"]
    with pytest.raises(ValueError, match=r"from the columns \['y'\]: .* needs"):
        layer({"y": [1.0]})
    with pytest.raises(TypeError, match=r"inputs\['word'\] must hold string, got int32"):
        layer({"word": tf.constant([1])})


def outcome(call):
    try:
        return repr(call()["x"])
    except (TypeError, ValueError) as error:
        return type(error)


@pytest.mark.parametrize(
    "feature",
    [
        None,
        tf.io.FixedLenFeature([], tf.float32, 7),
        tf.io.FixedLenFeature([], tf.float64),
        tf.io.FixedLenFeature([], tf.float16),
        tf.io.FixedLenFeature([], tf.int32),
        tf.io.FixedLenFeature([], tf.int64),
        tf.io.FixedLenFeature([1], tf.float32),
        tf.io.FixedLenFeature([], tf.string, "none"),
    ],
)
def test_a_request_is_read_like_any_table(feature):
    """A tuple takes no shortcut."""
    data, spec = ({"x": [1.0]}, None) if feature is None else ([], {"x": feature})
    layer = tft.analyze(dict, data, feature_spec=spec)
    numbers = [0, -3, 0.1, np.nan, np.inf, 1e39, 2**24 + 1, 2.0**24 + 1, 2**31, 2**53 + 1, 2**63]
    for value in *numbers, True, None, "", "é", "a\0", "\ud800", b"\xff", [2.0]:
        for column in [value], [1, value], [value, 1], np.array([value]), np.array([value], object):
            plain = column if isinstance(column, list) else column.tolist()
            calls = (functools.partial(layer, {"x": each}) for each in (column, tuple(plain)))
            assert outcome(next(calls)) == outcome(next(calls)), column


def test_an_inferred_float_refuses_an_id_that_it_would_change(layer):
    for hold in list, np.array, tf.constant:
        with pytest.raises(TypeError, match=f"is read as float32, but holds {2**24 + 1}"):
            layer({"x": hold([2**24 + 1])})


def test_the_cache_of_signatures_is_bounded(layer):
    for number in range(100):
        assert_right(layer(REQUEST | {f"unused {number}": [0, 0]}))
    assert layer._transform_fn.signature.cache_info().currsize < 100


def test_in_a_dataset_of_batches_or_of_rows(layer):
    rows = tf.data.Dataset.from_tensor_slices(REQUEST)
    for dataset in rows.batch(2).map(layer), rows.map(layer).batch(2):
        assert dataset.element_spec["id"].shape.as_list() == [None]
        assert_right(dataset.get_single_element())
    assert layer({"x": 3})["x"].numpy().tolist() == 0.5


def test_sparse_and_ragged_in_a_model():
    spec = {"a": tf.io.VarLenFeature(tf.float32), "b": tf.io.RaggedFeature(tf.float32)}
    table = {"a": [[1.0, 3.0], []], "b": [[1.0, 3.0], []]}
    layer = tft.analyze(lambda t: {n: tft.scale_to_0_1(t[n]) for n in t}, table, feature_spec=spec)
    inputs = {
        "a": keras.Input([None], sparse=True, name="a"),
        "b": keras.Input([None], ragged=True, name="b"),
    }
    lists = tf.ragged.constant([[2.0], []])
    outputs = keras.Model(inputs, layer(inputs))({"a": lists.to_sparse(), "b": lists})
    assert (
        outputs["b"].to_list() == tf.RaggedTensor.from_sparse(outputs["a"]).to_list() == [[0.5], []]
    )


def test_a_model_trains_on_it(layer):
    features = functional(layer)
    model = keras.Model(features.input, keras.layers.Embedding(2, 1)(features.output["id"]))
    model.compile(keras.optimizers.SGD(1.0), "mse")
    model.fit(tf.data.Dataset.from_tensors((REQUEST, [[3.0], [7.0]])), verbose=0)
    np.testing.assert_allclose(model(REQUEST), [[3], [7]], rtol=1e-5)


@pytest.mark.parametrize("wrap", [functional, Subclassed])
def test_copies(layer, wrap, tmp_path):
    request = {name: tf.constant(column) for name, column in REQUEST.items()}
    assert_right((model := wrap(layer))(request))
    model.save(tmp_path / "model.keras")
    assert_right(keras.saving.load_model(tmp_path / "model.keras")(request))
    assert_right(keras.models.clone_model(model)(request))


def test_copies_of_the_layer_alone(layer):
    assert_right(pickle.loads(pickle.dumps(layer))(REQUEST))
    assert_right(copy.deepcopy(layer)(REQUEST))


def test_a_file_of_format_1():
    assert_right(keras.saving.load_model(FIXTURES / "transform" / "layer_v1.keras")(REQUEST))


def test_a_dataset_outlives_its_layer():
    dataset = tf.data.Dataset.from_tensors(REQUEST).map(tft.analyze(preprocessing_fn, TABLE))
    gc.collect()
    assert_right(dataset.get_single_element())


def test_first_calls_from_several_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            for _ in range(3):
                for outputs in pool.map(tft.analyze(preprocessing_fn, TABLE), [REQUEST] * 6):
                    assert_right(outputs)
    finally:
        sys.setswitchinterval(interval)


def test_saved_before_its_first_call(tmp_path):
    module = tf.Module()
    module.layer = tft.analyze(preprocessing_fn, TABLE)
    specs = {"x": tf.TensorSpec([None]), "word": tf.TensorSpec([None], tf.string)}
    module.serve = tf.function(lambda inputs: module.layer(inputs), input_signature=[specs])
    tf.saved_model.save(module, tmp_path)
    shutil.rmtree(module.layer._transform_fn.folder)
    assert_right(tf.saved_model.load(tmp_path).serve(REQUEST))


@pytest.mark.lengthy
def test_in_another_process(tmp_path):
    """An export needs no plugin, and a .keras file no import of `transform`."""
    model = functional(layer := tft.analyze(preprocessing_fn, TABLE))
    model.export(str(tmp_path / "export"), verbose=False)
    model.save(tmp_path / "model.keras")
    shutil.rmtree(layer._transform_fn.folder)
    answers = served_without_the_plugin(
        tmp_path / "export",
        REQUEST | {"x": REQUEST["x"][:, None]},
        then="""
        import keras, tf_custom_ops

        assert "tf_custom_ops.transform" not in sys.modules
        sys.modules.update(tensorflow_metadata=None, apache_beam=None)
        answers.append(dict(keras.saving.load_model(export.parent / "model.keras")(request)))
        """,
    )
    assert len(answers) == 3
    for answer in answers:
        assert_right(answer)


@pytest.mark.parametrize("place", ["{}/new/folder", "{}", "file://{}/url", "ram://{}"])
def test_the_folder(layer, place, tmp_path):
    place = place.format(tmp_path if "ram" not in place else tmp_path.name)
    tft.analyze(lambda t: {"id": tft.compute_and_apply_vocabulary(t["word"])}, TABLE).write(place)
    output = layer.write(place)
    assert files.entries(files.locate(place)) == ["transform_fn", "transformed_metadata"]
    assert files.entries(output.transform_savedmodel_dir + "/assets") == ["___words"]
    assert output.vocabulary_by_name("../words") == output.vocabulary_by_name("words") == [b"a"]
    assert output.vocabulary_file_by_name("other") is None
    assert output.num_buckets_for_transformed_feature("id") == 2
    assert output.raw_feature_spec()["word"] == tf.io.FixedLenFeature([], tf.string, b"")
    assert output.transformed_feature_spec()["size"] == tf.io.FixedLenFeature([], tf.int64)
    outputs = output.transform_raw_features(REQUEST)
    assert outputs.pop("label") is None
    assert_right(outputs)


@pytest.mark.parametrize(
    ("dtype", "domain"),
    [
        (tf.float32, schema_pb2.FloatDomain(min=0, max=1)),
        (tf.string, schema_pb2.StringDomain(value=["a"])),
        (tf.int64, schema_pb2.IntDomain(min=-1, max=1)),
    ],
)
def test_only_ids_from_0_have_a_number_of_buckets(dtype, domain, tmp_path):
    spec = {"x": tf.io.FixedLenFeature([], dtype)}
    metadata = tft.DatasetMetadata.from_feature_spec(spec, {"x": domain})
    tft.tf_metadata.metadata_io.write_metadata(metadata, tmp_path / "transformed_metadata")
    with pytest.raises(ValueError, match="'x' must hold ids from 0 up"):
        tft.TFTransformOutput(tmp_path).num_buckets_for_transformed_feature("x")


def test_a_failed_write_changes_nothing(layer, tmp_path):
    shapeless = tft.analyze(lambda t: {"x": tf.one_hot(t["x"], tf.size(t["x"]))}, {"x": [0]})
    layer.write(tmp_path / "old")
    for name in "old", "new":
        with pytest.raises(ValueError, match=r"the output 'x', but it is \[None\]"):
            shapeless.write(tmp_path / name)
    assert os.listdir(tmp_path) == ["old"]
    assert sorted(os.listdir(tmp_path / "old")) == ["transform_fn", "transformed_metadata"]
    assert_right(tft.TFTransformOutput(tmp_path / "old").transform_raw_features(REQUEST))


def test_a_v1_folder_with_a_lost_op_is_exported_without_it(tmp_path):
    (words := tmp_path / "words.txt").write_text("zero\none\n")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        word = tf.compat.v1.sparse_placeholder(tf.string, [None, None])
        [buckets] = tf.raw_ops.BoostedTreesBucketize(
            float_values=[x], bucket_boundaries=[[1.0, 9.0]]
        )
        lines = tf.lookup.TextFileInitializer(str(words), tf.string, -2, tf.int64, -1)
        outputs = {"bucket": buckets, "id": tf.lookup.StaticHashTable(lines, -1).lookup(word)}
        signature = tf.compat.v1.saved_model.predict_signature_def({"x": x, "word": word}, outputs)
        builder = tf.compat.v1.saved_model.Builder(str(tmp_path / "transform_fn"))
        assets = tf.compat.v1.get_collection(tf.compat.v1.GraphKeys.ASSET_FILEPATHS)
        builder.add_meta_graph_and_variables(
            session, ["transform"], {"transform_signature": signature}, assets
        )
        builder.save()
    words.unlink()
    layer = tft.TFTransformOutput(tmp_path).transform_features_layer()
    assert layer({"x": [0.0, 5.0]})["bucket"].numpy().tolist() == [0, 1]
    inputs = {"x": keras.Input([], name="x"), "word": keras.Input([], dtype="string", name="word")}
    outputs = layer(inputs)
    ids = keras.layers.Lambda(lambda sparse: sparse.values, output_shape=())(outputs["id"])
    keras.Model(inputs, [outputs["bucket"], ids]).export(str(tmp_path / "export"), verbose=False)
    [graph] = old.read(tmp_path / "export").meta_graphs
    assert not any(map(old_ops.tensorflow_lacks, graph_defs.op_names(graph.graph_def)))
    served = tfco.saved_model.load(tmp_path / "export")
    assert np.ravel(
        served.serve({"x": tf.constant([5.0]), "word": tf.constant(["one"])})
    ).tolist() == [1, 1]


@pytest.mark.skipif("taxi_transform" not in old.MODELS, reason="needs TFCO_MODELS")
def test_the_taxi_graph_of_2021(tmp_path):
    files.copy(
        str(folder := old.MODELS["taxi_transform"] / "model"), str(tmp_path / "transform_fn")
    )
    output = tft.TFTransformOutput(tmp_path)
    flat, expected = old.arrays("taxi_transform", "inputs"), old.arrays("taxi_transform", "outputs")
    specs = tf.saved_model.load(str(folder)).transform_fn.structured_input_signature[0][0]
    tensors = [tf.constant(flat[f"inputs_{i}" if i else "inputs"]) for i in range(len(flat))]
    inputs = tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)
    outputs = output.transform_raw_features(inputs)
    assert set(outputs) == set(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(outputs[name], values, rtol=1e-6)
    del inputs["tips"]
    assert set(expected) - set(output.transform_raw_features(inputs)) == {"tips_xf"}
