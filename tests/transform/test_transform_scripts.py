"""What Transform's scripts do besides their `preprocessing_fn`."""

import functools
import importlib
import types

import apache_beam as beam
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import tensorflow as tf
import transform_reference as reference
from google.protobuf import text_format
from tensorflow_metadata.proto.v0.schema_pb2 import TensorRepresentation
from test_transform_reference import assert_parses_back, run_transform
from transform_reference.cases import CASES
from transform_reference.data import FEATURE_SPEC, TEST_ROWS

import tf_custom_ops as tfco
import tf_custom_ops.transform as tft
import tf_custom_ops.transform.beam as tft_beam
from tf_custom_ops.transform._record_batches import TensorAdapter

FRAME = pd.DataFrame(
    {"x": [0.0, None, 4.0], "word": ["a", None, "a"], "n": [1, 2, 3], "unused": [0, 0, 0]},
    index=[5, 3, 9],
)
EXPECTED = {"id": [0, 1, 0], "n": [1, 2, 3], "x": [0, np.nan, 1]}


def preprocessing_fn(inputs):
    ids = tft.compute_and_apply_vocabulary(inputs["word"], file_format="tfrecord_gzip")
    return {"x": tft.scale_to_0_1(inputs["x"]), "id": tf.abs(ids), "n": inputs["n"]}


def assert_right(outputs):
    np.testing.assert_equal({name: x.numpy() for name, x in outputs.items()}, EXPECTED)


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    FRAME.to_parquet(path := tmp_path_factory.mktemp("scripts") / "rows.parquet", row_group_size=2)
    return pyarrow.dataset.dataset(path)


@pytest.fixture(scope="module")
def output(parquet, tmp_path_factory):
    return tft.analyze(preprocessing_fn, parquet).write(tmp_path_factory.mktemp("output"))


def test_served_examples_need_only_what_training_had(output):
    spec = output.raw_feature_spec()
    assert sorted(spec) == ["n", "word", "x"]
    assert spec["n"].default_value is None
    rows = [{name: [x] for name, x in row.dropna().items()} for _, row in FRAME.iterrows()]
    serialized = tf.concat(list(map(tfco.data.encode_examples, rows)), 0)
    assert_right(output.transform_raw_features(tf.io.parse_example(serialized, spec)))


def test_pandas_index_is_an_input_only_by_name(parquet):
    assert sorted(tft.analyze(dict, parquet)(parquet)) == sorted(FRAME)
    layer = tft.analyze(lambda inputs: {"index": inputs["__index_level_0__"]}, parquet)
    assert layer(parquet)["index"].numpy().tolist() == [5, 3, 9]


def test_the_signature_numbers_its_inputs_in_sorted_order(output):
    loaded = tf.saved_model.load(output.transform_savedmodel_dir)
    n, words = tf.constant([1, 2, 3], tf.int64), tf.constant(["a", "", "a"])
    serve = loaded.signatures["serving_default"]
    assert_right(serve(inputs=n, inputs_1=n, inputs_2=words, inputs_3=tf.constant([0, np.nan, 4])))


def test_the_signature_numbers_ragged_inputs_first(tmp_path):
    spec = {"a": tf.io.FixedLenFeature([], tf.float32), "b": tf.io.RaggedFeature(tf.string)}
    output = tft.analyze(dict, [], feature_spec=spec).write(tmp_path)
    loaded = tf.saved_model.load(output.transform_savedmodel_dir)
    outputs = loaded.signatures["serving_default"](
        inputs=tf.constant(["x"]), inputs_1=tf.constant([0, 1]), inputs_2=tf.ones([1])
    )
    assert (outputs["a"].numpy().tolist(), outputs["b"].to_list()) == ([1], [[b"x"]])


def test_the_layer_takes_what_analyze_takes(output, parquet):
    layer, rows = output.transform_features_layer(), FRAME.to_dict("records")
    lacking = [rows[0], {"n": 2}, rows[2]]
    lazy = pl.scan_parquet(parquet.files)
    for data in parquet, lazy, rows, iter(rows), lacking, [FRAME[:1], FRAME[1:]]:
        assert_right(layer(data))
    assert list(layer([{"n": 1}])) == ["n"]
    assert layer(parquet.filter(pyarrow.dataset.field("n") > 9))["id"].shape == [0]
    with pytest.raises(TypeError, match=r"dataset\.map\(layer\).*from_table"):
        layer(tf.data.Dataset.from_tensors({"n": [1]}))
    for wrong in [], [1.0], np.ones([2, 2]), "rows", None:
        with pytest.raises(TypeError, match="must be a table or instance dicts"):
            layer(wrong)


def test_declared_instances_and_a_batch_of_their_outputs(tmp_path):
    def function(inputs):
        outputs = CASES["structures"][0](tft, inputs)
        return {name: outputs[name] for name in outputs if name != "places"}  # It is not by row.

    layer = tft.analyze(function, [], feature_spec=FEATURE_SPEC)
    output, outputs = layer.write(tmp_path), layer(TEST_ROWS)
    assert output.raw_feature_spec().keys() == FEATURE_SPEC.keys()
    coder = tft.coders.ExampleProtoCoder(output.transformed_metadata.schema)
    [serialized] = tf.data.Dataset.from_tensors(outputs).map(coder.encode_batch)
    parsed = tf.io.parse_example(serialized, output.transformed_feature_spec())
    for name, expected in layer(reference.as_tensors(tft, TEST_ROWS)).items():
        assert reference.described(outputs[name]) == reference.described(expected)
        assert_parses_back(parsed[name], expected)


@pytest.mark.parametrize(
    "path",
    [
        "beam.impl.AnalyzeAndTransformDataset",
        "beam.impl.Context",
        "beam.context.Context",
        "beam.tft_beam_io.WriteMetadata",
        "beam.tft_beam_io.beam_metadata_io.WriteMetadata",
        "beam.tft_beam_io.transform_fn_io.WriteTransformFn",
        "coders.example_proto_coder.ExampleProtoCoder",
        "keras_lib.tf_keras",
        "__version__",
    ],
)
def test_transforms_paths(path):
    module, _, name = f"tf_custom_ops.transform.{path}".rpartition(".")
    assert getattr(importlib.import_module(module), name)


def test_a_range_is_divided_by_as_in_transform():
    x = np.arange(42, dtype=np.float32)
    layer = tft.analyze(lambda inputs: {"x": tft.scale_to_0_1(inputs["x"])}, {"x": x})
    np.testing.assert_array_equal(layer({"x": x})["x"], x / x[-1])


def config_of(batch, **representations):
    """Stands for tfx-bsl's class, which the test below uses."""
    parsed = {n: text_format.Parse(x, TensorRepresentation()) for n, x in representations.items()}
    return types.SimpleNamespace(
        arrow_schema=batch.schema, tensor_representations=parsed, original_type_specs=None
    )


BATCH = pa.record_batch(
    {
        "x": pa.array([[9], [np.nan], [2], [4]], pa.large_list(pa.float32())),
        "n": pa.array([[9], [1, 2], None, [3]], pa.list_(pa.int32())),
        "lengths": [[1], [0, 2], None, [1]],
        "steps": [{"w": [["z"]]}, {"w": [["a"], []]}, None, {"w": [["b", "c"]]}],
    }
)[1:]


def test_each_tensor_representation():
    config = config_of(
        BATCH,
        n='dense_tensor { column_name: "x" }',
        filled='dense_tensor { column_name: "x" default_value { float_value: 7 } }',
        listed='varlen_sparse_tensor { column_name: "n" }',
        divided='ragged_tensor { feature_path { step: "n" } partition { row_length: "lengths" } }',
        nested='ragged_tensor { feature_path { step: "steps" step: "w" } }',
        short='dense_tensor { column_name: "n" shape { dim { size: 2 } } }',
    )
    adapter = TensorAdapter(config)
    read = functools.partial(adapter.read, BATCH)
    np.testing.assert_equal([read("n").numpy(), read("filled").numpy()], [[np.nan, 2, 4]] * 2)
    assert tf.RaggedTensor.from_sparse(read("listed")).to_list() == [[1, 2], [], [3]]
    assert read("divided").to_list() == [[[], [1, 2]], [], [[3]]]
    assert read("nested").to_list() == [[[b"a"], []], [], [[b"b", b"c"]]]
    for name in "n", "listed", "divided", "nested":
        assert adapter.features[name].spec.is_compatible_with(read(name))
    with pytest.raises(ValueError, match=r"data\['n'\] must have 2 values in each row, got None"):
        read("short")
    with pytest.raises(ValueError, match="'listed' needs the column 'n'"):
        adapter.read(BATCH.select(["x"]), "listed")


def test_record_batches_with_their_config(tmp_path):
    config = config_of(BATCH, n='ragged_tensor { feature_path { step: "n" } }')

    def check(serialized):
        spec = {"y$ragged_values": tf.io.RaggedFeature(tf.int64)}
        spec["lengths"] = tf.io.RaggedFeature(tf.int64)
        parsed = tf.io.parse_example(serialized, spec)
        assert parsed["y$ragged_values"].to_list() == [[-2, -1], [], [0]]
        assert parsed["lengths"].to_list() == [[0, 2], [], [1]]

    with (
        beam.Pipeline("FnApiRunner") as pipeline,
        tft_beam.Context(tmp_path, passthrough_keys=["lengths"]),
    ):
        dataset = pipeline | beam.Create([BATCH, BATCH[:0]]), config
        outputs, _ = dataset | tft_beam.AnalyzeAndTransformDataset(
            lambda inputs: {"y": inputs["n"] - tft.max(inputs["n"])}, output_record_batches=True
        )
        encoded = outputs | tft_beam.EncodeTransformedDataset()
        _ = encoded | beam.combiners.ToList() | beam.Map(check)


@pytest.mark.transform
def test_a_script_on_tfx_bsl_writes_what_transform_does(tmp_path):
    observed = []
    for package in "tf_custom_ops.transform", "tensorflow_transform":
        run_transform("-m", "transform_reference.script", package, tmp_path / package)
        observed.append(reference.load(tmp_path / package / "observed.json.gz"))
    assert len(observed[0]["examples"]) == 17
    assert observed[0] == observed[1]
