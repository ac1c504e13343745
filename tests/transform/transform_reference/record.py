"""Records what TensorFlow Transform makes of each case. Run it with `make record-transform`.

Its arguments are the folder to record in and, unless all are wanted, the names of cases.
"""

import functools
import shutil
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam

import transform_reference
from transform_reference.cases import CASES, levels
from transform_reference.data import FEATURE_SPEC

KEPT = ["levels", "structures"]  # Tests read these folders of Transform's.


def analyze(function, rows, folder):
    # FnApiRunner stalls on three levels, and the other runner fails on vocabularies with labels.
    runner = "BundleBasedDirectRunner" if function is levels else "FnApiRunner"
    metadata = tft.DatasetMetadata.from_feature_spec(FEATURE_SPEC)
    with (
        tempfile.TemporaryDirectory() as scratch,
        beam.Pipeline(runner) as pipeline,
        tft_beam.Context(scratch),
    ):
        dataset = pipeline | beam.Create(rows), metadata
        transform_fn = dataset | tft_beam.AnalyzeDataset(functools.partial(function, tft))
        _ = transform_fn | tft_beam.WriteTransformFn(str(folder))


def main(destination, names):
    destination.mkdir(exist_ok=True)
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            analyze(*CASES[name], folder)
            observed = transform_reference.observe(tft, folder)
            transform_reference.save(observed, destination / f"{name}.json.gz")
            if name in KEPT:
                shutil.make_archive(str(destination / name), "zip", folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or CASES)
