import json
import pickle

import numpy as np
import pytest
from support import rank_error, run_python

from tf_custom_ops.beam import QuantilesCombineFn


def test_on_the_fn_api_runner_with_two_worker_processes(tmp_path):
    run_python(
        """
        import json, os, pathlib, sys
        import apache_beam as beam
        import numpy as np
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner
        from tf_custom_ops.beam import QuantilesGlobally, QuantilesPerKey

        folder = pathlib.Path(sys.argv[1])

        def shard(number):
            (folder / f"worker_{os.getpid()}").touch()
            return np.arange(number * 1000, (number + 1) * 1000)

        def write(result, name):
            (folder / name).write_text(json.dumps(result))

        options = beam.options.pipeline_options.PipelineOptions(
            [], direct_num_workers=2, direct_running_mode="multi_processing")
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            shards = pipeline | beam.Create(range(100)) | beam.Map(shard)
            shards | QuantilesGlobally([0, 0.5, 1]) | "all" >> beam.Map(write, "all")
            (
                shards
                | beam.FlatMap(lambda values: [(f"key_{x % 2}", (x, x)) for x in values.tolist()])
                | QuantilesPerKey([0.25], weighted=True, dtype="int64")
                | beam.MapTuple(lambda key, result: write(result, key))
            )
        """,
        tmp_path,
    )
    assert len(list(tmp_path.glob("worker_*"))) == 2
    assert json.loads((tmp_path / "all").read_text()) == [
        0,
        pytest.approx(49_999, abs=1000),
        99_999,
    ]
    for parity in (0, 1):
        values = np.arange(parity, 100_000, 2)
        found = json.loads((tmp_path / f"key_{parity}").read_text())
        assert found[0] % 2 == parity
        assert rank_error(values, [0.25], found, weights=values) <= 0.01


def combine(fn, *bundles):
    accumulators = [fn.add_inputs(fn.create_accumulator(), bundle) for bundle in bundles]
    return fn.extract_output(fn.merge_accumulators(pickle.loads(pickle.dumps(accumulators))))


def test_numbers_and_arrays_mix():
    fn = QuantilesCombineFn([0, 0.5, 1])
    assert combine(fn, [1, np.float32(2), np.nan], [], [[3, 4], np.array([5])]) == [1, 3, 5]
    weighted = QuantilesCombineFn(0.5, weighted=True)
    assert combine(weighted, [(1, 1), ([2, 3], [1, 6])], [(1000, 0)]) == 3


def test_no_elements():
    assert np.isnan(combine(QuantilesCombineFn([0.5]), [])).all()
    assert combine(QuantilesCombineFn([0.5], dtype="int64"), []) == [None]


def test_mistakes():
    with pytest.raises(ValueError, match="fractions must be between 0 and 1, got 50"):
        QuantilesCombineFn([50])
    with pytest.raises(TypeError, match="needs weighted=True"):
        combine(QuantilesCombineFn([0.5]), [(1, 2)])
    with pytest.raises(TypeError, match=r"elements are \(values, weights\), got 1"):
        combine(QuantilesCombineFn([0.5], weighted=True), [1])
