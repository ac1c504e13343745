"""A whole script on tfx-bsl's record batches. It runs in Transform's environment.

Its arguments are the package to import, Transform's or ours, and a folder. It saves there all that
is compared of the two: record batches, Examples, the schema and the served signature.
"""

import importlib
import json
import sys
from pathlib import Path

import apache_beam as beam
import tensorflow as tf
from google.protobuf import json_format, text_format
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.public import tfxio

import transform_reference

PACKAGE, FOLDER = sys.argv[1], Path(sys.argv[2])
tft = importlib.import_module(PACKAGE)
tft_beam = importlib.import_module(f"{PACKAGE}.beam.impl")
tft_beam_io = importlib.import_module(f"{PACKAGE}.beam.tft_beam_io")
tf_keras = importlib.import_module(f"{PACKAGE}.keras_lib").tf_keras

# `seats` is under another name and has a default. `note` is only passed through.
SCHEMA = """
feature { name: "miles" type: FLOAT }
feature { name: "capacity" type: INT }
feature { name: "crew" type: BYTES }
feature { name: "note" type: BYTES }
feature { name: "gates" type: INT }
feature { name: "waits" type: FLOAT }
feature { name: "##SEQUENCE##" type: STRUCT struct_domain { feature { name: "legs" type: INT } } }
"""
REPRESENTATIONS = {
    "miles": 'dense_tensor { column_name: "miles" shape {} }',
    "seats": 'dense_tensor { column_name: "capacity" shape { dim { size: 1 } } '
    "default_value { int_value: 50 } }",
    "crew": 'varlen_sparse_tensor { column_name: "crew" }',
    "waits": 'sparse_tensor { index_column_names: "gates" value_column_name: "waits" '
    "dense_shape { dim { size: 4 } } }",
    "legs": 'ragged_tensor { feature_path { step: "##SEQUENCE##" step: "legs" } }',
}


def record(row):
    example = tf.train.SequenceExample()
    context = example.context.feature
    context["miles"].float_list.value.append(row * 61)
    context["crew"].bytes_list.value.extend([b"ann", b"bo", b"cy"][: row % 4])
    context["gates"].int64_list.value.extend([1, 3][: row % 3])
    context["waits"].float_list.value.extend([0.5, row][: row % 3])
    if row % 2:
        context["capacity"].int64_list.value.append(-row)
        context["note"].bytes_list.value.append(b"odd")
    for length in range(row % 4):
        example.feature_lists.feature_list["legs"].feature.add().int64_list.value[:] = range(length)
    return example.SerializeToString()


def preprocessing_fn(inputs):
    tft.experimental.annotate_sparse_output_shape(inputs["waits"], [4])
    return dict(inputs) | {
        "miles": tft.scale_to_0_1(inputs["miles"]),
        "crew": tft.compute_and_apply_vocabulary(inputs["crew"]),
    }


def as_json(serialized):
    return json_format.MessageToDict(tf.train.Example.FromString(serialized))


def save(elements, name, describe):
    lines = elements | f"Describe {name}" >> beam.FlatMap(
        lambda element: [json.dumps(x, sort_keys=True, default=repr) for x in describe(element)]
    )
    _ = lines | name >> beam.io.WriteToText(str(FOLDER / name), shard_name_template="")


def run_pipeline():
    schema = text_format.Parse(SCHEMA, schema_pb2.Schema())
    for name, text in REPRESENTATIONS.items():
        text_format.Parse(text, schema.tensor_representation_group[""].tensor_representation[name])
    source = tfxio.TFSequenceExampleBeamRecord("memory", ["test"], schema)
    with (
        beam.Pipeline("FnApiRunner") as pipeline,
        tft_beam.Context(str(FOLDER / "temp"), passthrough_keys={"note"}),
    ):
        batches = pipeline | beam.Create(map(record, range(17))) | source.BeamSource(5)
        tensors = {name: source.TensorRepresentations()[name] for name in REPRESENTATIONS}
        dataset = batches, tfxio.TensorAdapterConfig(source.ArrowSchema(), tensors)
        outputs, learned = dataset | tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, True)
        _ = learned | tft_beam_io.WriteTransformFn(str(FOLDER))
        save(
            outputs[0], "rows", lambda pair: [[str(pair[0].schema), x] for x in pair[0].to_pylist()]
        )
        save(outputs | tft_beam.EncodeTransformedDataset(), "examples", lambda x: [as_json(x)])
        instances = (dataset, learned) | tft_beam.TransformDataset()
        encoded = instances | "Instances" >> tft_beam.EncodeTransformedDataset()
        save(encoded, "instances", lambda x: [as_json(x)])


def served_by_keras_2(output):
    """Exports the layer as Transform's scripts do."""
    layer, raw = output.transform_features_layer(), {"miles": tf_keras.Input([])}
    model = tf_keras.Model(raw, tf.keras.layers.Rescaling(2.0)(layer(raw)["miles"]))
    model.tft_layer = layer

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def serve(miles):
        return {"scores": model({"miles": miles}) + model.tft_layer({"miles": miles})["miles"]}

    model.save(FOLDER / "model", save_format="tf", signatures={"serving_default": serve})
    loaded = tf.saved_model.load(str(FOLDER / "model"))
    return loaded.signatures["serving_default"](tf.constant([256.0]))["scores"].numpy().tolist()


def main():
    FOLDER.mkdir()
    run_pipeline()
    output = tft.TFTransformOutput(str(FOLDER))
    signature = tf.saved_model.load(output.transform_savedmodel_dir).signatures["serving_default"]
    observed = {
        name: sorted((FOLDER / name).read_text().splitlines())
        for name in ("rows", "examples", "instances")
    }
    observed["features"] = repr(sorted(output.transformed_feature_spec().items()))
    inputs = signature.structured_input_signature[1]
    observed["inputs"] = {name: f"{x.dtype} {x.shape}" for name, x in inputs.items()}
    observed["outputs"] = {
        n: f"{x.dtype} {x.shape.rank}" for n, x in signature.structured_outputs.items()
    }
    observed["served"] = served_by_keras_2(output)
    transform_reference.save(observed, FOLDER / "observed.json.gz")


if __name__ == "__main__":
    main()
