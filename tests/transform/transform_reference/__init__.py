"""Cases that run on TensorFlow Transform and on our functions. This package imports neither."""

import gzip
import json
from pathlib import Path

import numpy as np
import tensorflow as tf

from transform_reference.data import FEATURE_SPEC, TEST_ROWS

RECORDED = Path(__file__).parents[2] / "fixtures" / "transform"


def as_tensors(tft, rows):
    """Parses the rows with TensorFlow's own parser, so that both sides get the same tensors."""
    schema = tft.DatasetMetadata.from_feature_spec(FEATURE_SPEC).schema
    examples = list(map(tft.coders.ExampleProtoCoder(schema).encode, rows))
    return tf.io.parse_example(examples, FEATURE_SPEC)


def observe(tft, folder):
    """Returns all that is compared of a folder that either side has written, as JSON holds it."""
    output = tft.TFTransformOutput(str(folder))
    outputs = output.transform_raw_features(as_tensors(tft, TEST_ROWS))
    asset_map = Path(folder, "transformed_metadata", "asset_map")
    return {
        "outputs": {name: described(tensor) for name, tensor in sorted(outputs.items())},
        "schema": " ".join(str(output.transformed_metadata.schema).split()),
        "asset_map": json.loads(asset_map.read_bytes()) if asset_map.exists() else {},
        "files": {
            f.name: entries(f) for f in sorted(Path(folder, "transform_fn/assets").glob("*"))
        },
    }


def described(tensor):
    *structure, values = parts_of(tensor)
    is_text = tensor.dtype == tf.string
    return {
        "type": f"{type(tensor).__name__} {tensor.dtype.name} {list(values.shape)}",
        "structure": [part.numpy().tolist() for part in structure],
        "values": [v.decode("latin-1") if is_text else v for v in np.ravel(values).tolist()],
    }


def parts_of(tensor):
    if isinstance(tensor, tf.SparseTensor):
        return tensor.indices, tensor.dense_shape, tensor.values
    if isinstance(tensor, tf.RaggedTensor):
        return *tensor.nested_row_splits, tensor.flat_values
    return (tensor,)


def entries(file):
    if file.name.endswith(".gz"):
        records = tf.data.TFRecordDataset(str(file), "GZIP").as_numpy_iterator()
        return [record.decode("latin-1") for record in records]
    return file.read_bytes().decode("latin-1").split("\n")


def save(observations, file):
    file.write_bytes(gzip.compress(json.dumps(observations).encode(), mtime=0))


def load(file):
    return json.loads(gzip.decompress(file.read_bytes()))
