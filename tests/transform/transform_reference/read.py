"""Has TensorFlow Transform read the folders that are named, and saves what it saw in each."""

import sys
from pathlib import Path

import tensorflow_transform as tft

import transform_reference

for folder in map(Path, sys.argv[1:]):
    transform_reference.save(transform_reference.observe(tft, folder), folder / "observed.json.gz")
