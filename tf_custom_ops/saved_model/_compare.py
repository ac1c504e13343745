"""Runs a signature in a model and in its conversion, on made-up inputs."""

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from tf_custom_ops.saved_model import _files, _graph
from tf_custom_ops.saved_model._samples import Sampler

# Absolute up to 1, relative above.
_TOLERANCE = 1e-5
_UNSTEADY = "its outputs change from call to call"


class NotComparable(Exception):
    """The source gives nothing to compare with. The message says why."""


def steady_outputs(meta_graph: MetaGraphDef, signature: SignatureDef) -> list[str]:
    """Leaves out running metrics, whose reads and updates come in no fixed order."""
    names = _graph.output_names(signature)
    if "metric_variables" not in meta_graph.collection_def:
        return names
    collection = meta_graph.collection_def["metric_variables"]
    variables = [VariableDef.FromString(x).variable_name for x in collection.bytes_list.value]
    state = {(0, _graph.node_name(x)) for x in (*variables, *collection.node_list.value)}
    return [x for x in names if state.isdisjoint(_graph.needed_for(meta_graph.graph_def, [x]))]


def largest_difference(
    source: tf.compat.v1.Session,
    result: tf.compat.v1.Session,
    signature: SignatureDef,
    names: list[str],
    sampler: Sampler,
) -> float:
    """Compares the outputs `names`. Raises NotComparable, or ValueError if the two disagree."""
    if signature.outputs and not names:
        raise NotComparable(_UNSTEADY)
    refusal = ""
    try:
        attempts = list(sampler.attempts(signature))
    except ValueError as error:
        raise NotComparable(str(error)) from None
    for feeds in attempts:
        try:
            expected, again = source.run(names, feeds), source.run(names, feeds)
        except (tf.errors.OpError, ValueError) as error:
            refusal = _files.summarize(error)
            continue
        if any(_differences(a, b).any() for a, b in zip(expected, again, strict=True)):
            raise NotComparable(_UNSTEADY)
        outputs = zip(names, expected, result.run(names, feeds), strict=True)
        return max((_checked_difference(*output) for output in outputs), default=0.0)
    raise NotComparable(f"the source refuses generated inputs ({refusal})")


def _checked_difference(name: str, expected: np.ndarray, actual: np.ndarray) -> float:
    differences = _differences(expected, actual)
    largest = float(differences.max(initial=0))
    if largest and (
        np.isinf(largest) or (differences > _TOLERANCE * np.fmax(1, np.abs(expected))).any()
    ):
        raise ValueError(f"the output {name!r} differs from the source's by {largest:g}")
    return largest


def _differences(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """NaN equals NaN. Unequal shapes, strings and integers are infinitely far apart."""
    expected, actual = np.asarray(expected), np.asarray(actual)
    if expected.shape != actual.shape:
        return np.array(np.inf)
    same = (expected == actual) | ((expected != expected) & (actual != actual))
    if expected.dtype.kind not in "fc":
        return np.where(same, 0, np.inf)
    with np.errstate(all="ignore"):
        return np.where(same, 0, np.nan_to_num(abs(expected - actual), nan=np.inf, posinf=np.inf))
