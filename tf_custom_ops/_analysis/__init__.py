"""Full-pass analysis, which the layers and `transform` share. It imports neither, nor Beam.

An `Analyzer` accumulates batches, merges with others, and finishes into a result. A `Trace` of a
function tells which analyzers depend on the results of which, and `run_passes` reads the data once
for each such level.
"""

from tf_custom_ops._analysis import backends
from tf_custom_ops._analysis._analyzer import (
    Analyzer,
    Arrays,
    Moments,
    MomentsOf,
    SummaryOf,
    feed,
    pack_strings,
)
from tf_custom_ops._analysis._dataflow import Dataflow, Evaluator, flatten
from tf_custom_ops._analysis._planner import Phase, Trace, refuse_second_pass, run_passes

__all__ = [
    "Analyzer",
    "Arrays",
    "Dataflow",
    "Evaluator",
    "Moments",
    "MomentsOf",
    "Phase",
    "SummaryOf",
    "Trace",
    "backends",
    "feed",
    "flatten",
    "pack_strings",
    "refuse_second_pass",
    "run_passes",
]
