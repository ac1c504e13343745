"""Long runs leave memory flat. `make test-memory` runs them."""

import pytest
from support import run_python

pytestmark = pytest.mark.memory

MEASURE = """
import os
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # Its allocator keeps what is freed.
import numpy as np, tensorflow as tf, tf_custom_ops as tfco

def print_growth(call, times):
    def resident_megabytes():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    for _ in range(times // 50):
        call()
    before = resident_megabytes()
    for _ in range(times):
        call()
    print(resident_megabytes() - before)
"""


def test_a_million_eager_calls():
    printed = run_python(
        MEASURE
        + """
ops, values = tfco.raw_ops, tf.range(40.0)
streams = {"quantile_stream_resource_handle": ops.BoostedTreesQuantileStreamResourceHandleOp()}
ops.BoostedTreesCreateQuantileStreamResource(**streams, epsilon=0.01, num_streams=1)
trees = {"tree_ensemble_handle": ops.BoostedTreesEnsembleResourceHandleOp()}
one_leaf = tf.constant(bytes.fromhex("0a090a070a051d0000803f" "12040000803f"))
ops.BoostedTreesCreateEnsemble(**trees, stamp_token=0, tree_ensemble_serialized=one_leaf)
sketch = tfco.QuantileSketch(dtype="float32")

def ten_calls():
    made = ops.BoostedTreesMakeQuantileSummaries(
        float_values=[values], example_weights=values, epsilon=0.01)
    ops.BoostedTreesQuantileStreamResourceAddSummaries(**streams, summaries=made)
    ops.BoostedTreesQuantileStreamResourceFlush(**streams, num_buckets=8)
    lists = ops.BoostedTreesQuantileStreamResourceGetBucketBoundaries(**streams, num_features=1)
    ops.BoostedTreesQuantileStreamResourceDeserialize(**streams, bucket_boundaries=lists)
    buckets = ops.BoostedTreesBucketize(float_values=[values], bucket_boundaries=lists)
    ops.BoostedTreesDeserializeEnsemble(**trees, stamp_token=1, tree_ensemble_serialized=one_leaf)
    ops.BoostedTreesPredict(**trees, bucketized_features=buckets, logits_dimension=1)
    sketch.update(values)
    tfco.bucketize(values, lists[0])

print_growth(ten_calls, 10**5)
"""
    )
    assert float(printed) < 3  # Less than 4 bytes a call.


def test_sketches_created_and_dropped():
    printed = run_python(
        MEASURE
        + """
values, rng = tf.range(500, dtype=tf.float64), np.random.default_rng(0)
print_growth(lambda: tfco.QuantileSketch(rng.uniform(0.01, 0.1)).update(values), 10**5)
"""
    )
    assert float(printed) < 3  # The sketches hold 400 MB between them.


def test_repeated_passes_over_a_wide_dataset():
    printed = run_python(
        MEASURE
        + """
batches = tf.data.Dataset.from_tensors({str(i): np.arange(8000.0) for i in range(100)})
print_growth(lambda: tfco.quantiles(batches, 0.5), 100)
"""
    )
    assert float(printed) < 30  # The sketches hold 640 MB between them.
