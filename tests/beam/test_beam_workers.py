"""Every transform in one pipeline, on two worker processes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from support import QUICK_START, rank_error, run_python, with_python_path
from support.layers import adapted, assert_same

import tf_custom_ops as tfco
import tf_custom_ops.transform as tft

pytestmark = pytest.mark.lengthy
PIPELINE = """
import json, os, pathlib, pickle, sys
import apache_beam as beam
import numpy as np
import pandas as pd
import tensorflow as tf
import tf_custom_ops.transform as tft
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from tf_custom_ops.beam import Adapt, Aggregate, QuantilesGlobally, QuantilesPerKey, Rolling
from tf_custom_ops.data import Count, CountDistinct, List, Mean, Quantiles, Sum, Variance
from tf_custom_ops.layers import GroupStatistics, QuantileDiscretization, RobustScaling

folder = pathlib.Path(sys.argv[1])

def shard(number):
    (folder / f"worker_{os.getpid()}").touch()
    return np.arange(number * 1000, (number + 1) * 1000)

def write(result, name):
    with open(folder / f"{name}_{os.getpid()}", "a") as file:
        print(json.dumps(result), file=file)

def preprocessing_fn(inputs):
    score = tft.scale_to_z_score_per_key(inputs["dep_delay"], inputs["carrier"])
    ids = tft.compute_and_apply_vocabulary(inputs["carrier"], vocab_filename="carriers")
    return {"score": score, "id": ids - tft.max(ids)}

metadata = tft.DatasetMetadata.from_feature_spec({
    "dep_delay": tf.io.FixedLenFeature([], tf.float32),
    "carrier": tf.io.FixedLenFeature([], tf.string),
})
options = beam.options.pipeline_options.PipelineOptions(
    [], direct_num_workers=2, direct_running_mode="multi_processing")
with beam.Pipeline(FnApiRunner(), options) as pipeline:
    shards = pipeline | beam.Create(range(100)) | beam.Map(shard)
    shards | QuantilesGlobally([0, 0.5, 1]) | "all" >> beam.Map(write, "all")
    (
        shards
        | beam.FlatMap(lambda values: [(f"key{x % 2}", (x, x)) for x in values.tolist()])
        | QuantilesPerKey([0.25], weighted=True, dtype="int64")
        | beam.MapTuple(lambda key, result: write(result, key))
    )
    files = pipeline | "files" >> beam.Create(list(map(str, folder.glob("*.csv"))))
    tables = files | beam.Map(lambda path: pd.read_csv(path))
    with tft.beam.Context(folder):
        transform_fn = (tables, metadata) | tft.beam.AnalyzeDataset(preprocessing_fn)
        transform_fn | tft.beam.WriteTransformFn(folder) | beam.Map(write, "folder")
        head = tables | beam.Map(lambda table: table[:2])
        rows, _ = ((head, metadata), transform_fn) | tft.beam.TransformDataset()
        rows | "rows" >> beam.Map(write, "rows")
    recent = {"rows": Count(), "delay": Mean("dep_delay")}
    (
        tables
        | Rolling("tailnum", "row", 5000, recent, lag=10, columns="row", parts=4)
        | beam.Map(lambda table: write({n: c.tolist() for n, c in table.items()}, "recent"))
    )
    layers = [
        QuantileDiscretization(8, epsilon=0.001, columns="dep_delay"),
        RobustScaling(columns="dep_delay", by="carrier"),
        GroupStatistics("tailnum", {"delay": Mean("dep_delay")}, smoothing=5, folds=False),
    ]
    adapted = tables | Adapt(layers, sample_weight="distance")
    adapted | beam.Map(lambda found: write(pickle.dumps([found, layers]).hex(), "layers"))
    (
        tables
        | Aggregate(
            "carrier",
            size=Count(),
            mean=Mean("dep_delay"),
            variance=Variance("dep_delay"),
            miles=Sum("distance"),
            planes=CountDistinct("tailnum"),
            worst=List("dep_delay", order_by="dep_delay", last=2),
            median=Quantiles("dep_delay", [0.5]),
        )
        | "groups" >> beam.Map(write, "groups")
    )
"""


@pytest.fixture(scope="module")
def sample(flights):
    return flights[["carrier", "tailnum", "dep_delay", "distance"]][:60_000]


@pytest.fixture(scope="module")
def written(sample, tmp_path_factory):
    """Gives what the pipeline wrote under a name."""
    folder = tmp_path_factory.mktemp("beam")
    # Only the files with a null are read as floats.
    by_nulls = sample.sort_values("dep_delay").astype({"dep_delay": "Int64"})
    for start in range(0, len(sample), 10_000):
        by_nulls[start : start + 10_000].to_csv(folder / f"{start}.csv", index_label="row")
    (folder / "sitecustomize.py").write_text(QUICK_START)  # For the workers.
    run_python(PIPELINE, folder, env=with_python_path(folder))
    assert len(list(folder.glob("worker_*"))) == 2
    return lambda name: [
        json.loads(line)
        for path in folder.glob(f"{name}_*")
        for line in path.read_text().splitlines()
    ]


def test_quantiles(written):
    assert written("all") == [[0, pytest.approx(49_999, abs=1000), 99_999]]
    for parity in (0, 1):
        values = np.arange(parity, 100_000, 2)
        (found,) = written(f"key{parity}")
        assert found[0] % 2 == parity
        assert rank_error(values, [0.25], found, weights=values) <= 0.01


def test_aggregate_agrees_with_pandas(written, sample):
    ours = pd.DataFrame(written("groups")).set_index("carrier").sort_index()
    expected = sample.groupby("carrier").agg(
        size=("distance", "size"),
        mean=("dep_delay", "mean"),
        variance=("dep_delay", "var"),
        miles=("distance", "sum"),
        planes=("tailnum", "nunique"),
        worst=("dep_delay", lambda delays: sorted(delays.dropna())[-2:]),
    )
    pd.testing.assert_frame_equal(ours.drop(columns="median"), expected, rtol=1e-11)
    for carrier, delays in sample.dropna(subset="dep_delay").groupby("carrier").dep_delay:
        assert rank_error(delays.to_numpy(), [0.5], ours["median"][carrier]) <= 0.01


def test_rolling_agrees_with_a_local_one(written, sample):
    ours = pd.concat(map(pd.DataFrame, written("recent"))).set_index("row").sort_index()
    recent = {"rows": tfco.data.Count(), "delay": tfco.data.Mean("dep_delay")}
    expected = tfco.rolling(sample.assign(row=sample.index), "tailnum", "row", 5000, recent, lag=10)
    assert expected["rows"].max() > 5
    pd.testing.assert_frame_equal(ours.rename_axis(None), expected, check_exact=True)


def test_adapt_agrees_with_a_local_one(written, sample):
    [pickled] = written("layers")
    for found, given in zip(*pickle.loads(bytes.fromhex(pickled)), strict=True):
        assert not given.built
        assert_same(found(sample), adapted(given, sample, "distance")(sample))


def test_a_preprocessing_fn_agrees_with_pandas(written, sample):
    output = tft.TFTransformOutput(*written("folder"))
    carriers = sample.carrier.value_counts().index.tolist()
    assert output.vocabulary_by_name("carriers") == list(map(str.encode, carriers))
    delays, outputs = sample.groupby("carrier").dep_delay, output.transform_raw_features(sample)
    scores = (sample.dep_delay - delays.transform("mean")) / delays.transform("std", ddof=0)
    np.testing.assert_allclose(outputs["score"], scores, rtol=1e-5, atol=1e-6)
    ids = sample.carrier.map(carriers.index) - len(carriers) + 1
    np.testing.assert_array_equal(outputs["id"], ids)
    assert len(rows := written("rows")) == 12
    assert {row["id"] for row in rows} <= set(ids)
