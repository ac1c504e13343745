"""Transform's Beam names, in one process. tests/beam has them on two."""

import functools

import apache_beam as beam
import apache_beam.testing.util
import pyarrow as pa
import pytest
import tensorflow as tf
import transform_reference as reference
from test_transform_reference import assert_parses_back, differences
from transform_reference.cases import CASES
from transform_reference.data import FEATURE_SPEC, TEST_ROWS

import tf_custom_ops.transform as tft
import tf_custom_ops.transform.beam as tft_beam
from tf_custom_ops.transform.tf_metadata import dataset_metadata, metadata_io, schema_utils

METADATA = dataset_metadata.DatasetMetadata(schema_utils.schema_from_feature_spec(FEATURE_SPEC))
X = tft.DatasetMetadata.from_feature_spec({"x": tf.io.FixedLenFeature([], tf.float32)})


def scaled(inputs):
    return {"y": tft.scale_to_0_1(inputs["x"])}


@pytest.mark.parametrize("name", ["levels", "scaling_of_nothing"])
def test_recorded(name, tmp_path):
    function, rows = CASES[name]
    with beam.Pipeline("FnApiRunner") as pipeline, tft_beam.Context(tmp_path, 50):
        dataset = pipeline | beam.Create(rows), METADATA
        transform_fn = dataset | tft_beam.AnalyzeDataset(functools.partial(function, tft))
        _ = transform_fn | tft_beam.WriteTransformFn(tmp_path)
        _ = METADATA | tft_beam.WriteMetadata(tmp_path / "metadata", pipeline)
    recorded = reference.load(reference.RECORDED / f"{name}.json.gz")
    assert differences(reference.observe(tft, tmp_path), recorded) == {}
    assert metadata_io.read_metadata(tmp_path / "metadata") == METADATA
    assert tft.TFTransformOutput(tmp_path).raw_metadata == METADATA


@pytest.mark.parametrize("as_batches", [False, True])
def test_encoded_outputs_parse_to_those_of_the_layer(as_batches, tmp_path):
    function = functools.partial(CASES["structures"][0], tft)
    layer = tft.analyze(function, [], feature_spec=FEATURE_SPEC)
    output, examples = layer.write(tmp_path / "folder"), tmp_path / "examples"
    with beam.Pipeline("FnApiRunner") as pipeline:
        dataset = pipeline | beam.Create(TEST_ROWS, reshuffle=False), METADATA
        transform_fn = pipeline | tft_beam.ReadTransformFn(tmp_path / "folder")
        transformed = (dataset, transform_fn) | tft_beam.TransformDataset(["places"], as_batches)
        encoded = transformed | tft_beam.EncodeTransformedDataset() | beam.Map(bytes.hex)
        _ = encoded | beam.io.WriteToText(str(examples), shard_name_template="")
    spec = output.transformed_feature_spec()
    del spec["places"]
    parsed = tf.io.parse_example(list(map(bytes.fromhex, examples.read_text().split())), spec)
    expected = layer(reference.as_tensors(tft, TEST_ROWS))
    for name, tensor in parsed.items():
        assert_parses_back(tensor, expected[name])


def test_a_list_of_instances_as_in_transforms_first_example(tmp_path):
    with tft_beam.Context(tmp_path):
        analyze = tft_beam.AnalyzeAndTransformDataset(lambda t: {"y": t["x"] - tft.mean(t["x"])})
        (rows, metadata), _ = ([{"x": 1}, {"x": 3}], X) | analyze
    assert rows == [{"y": -1}, {"y": 1}]
    assert [feature.name for feature in metadata.schema.feature] == ["y"]


def test_tables_and_passthrough_keys(tmp_path):
    tables = [pa.record_batch({"x": [1, 2], "id": ["a", None]}), {"x": [5.0], "id": ["c"]}]
    with (
        beam.Pipeline("FnApiRunner") as pipeline,
        tft_beam.Context(tmp_path, passthrough_keys=["id"]),
    ):
        analyze = tft_beam.AnalyzeAndTransformDataset(scaled)
        (rows, _), _ = (pipeline | beam.Create(tables), X) | analyze
        expected = [{"id": "a", "y": 0}, {"id": None, "y": 0.25}, {"id": "c", "y": 1}]
        beam.testing.util.assert_that(rows, beam.testing.util.equal_to(expected))


def test_record_batches_of_lists(tmp_path):
    columns = [[[9], [0], [4]], [[9], [2], None]]
    tables = [pa.record_batch({"x": pa.array(x, pa.list_(pa.float32()))})[1:] for x in columns]
    with tft_beam.Context(tmp_path):
        analyze = tft_beam.AnalyzeAndTransformDataset(scaled)
        (rows, _), _ = (tables, X) | analyze
    assert sorted(str(row["y"]) for row in rows) == ["0.0", "0.5", "1.0", "nan"]


def test_bad_data_leaves_no_folder(tmp_path):
    with (
        pytest.raises(Exception, match=r"data\['x'\] must hold float32, got b'one'"),
        beam.Pipeline("FnApiRunner") as pipeline,
        tft_beam.Context(tmp_path / "temp"),
    ):
        transform_fn = (pipeline | beam.Create([{"x": "one"}]), X) | tft_beam.AnalyzeDataset(scaled)
        _ = transform_fn | tft_beam.WriteTransformFn(tmp_path / "folder")
    assert not (tmp_path / "folder").exists()


def test_what_is_left_out_says_so():
    for use in (
        lambda: tft_beam.Context(force_tf_compat_v1=True),
        lambda: tft_beam.AnalyzeDatasetWithCache(dict),
        lambda: tft.coders.CsvCoder(["x"], X.schema),
        lambda: tft.experimental.ptransform_analyzer([]),
    ):
        with pytest.raises(NotImplementedError, match=r"leaves out Transform's .*: \w+"):
            use()
