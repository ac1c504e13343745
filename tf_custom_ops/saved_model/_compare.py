"""Runs a signature in a model and in its conversion, and compares the outputs."""

import dataclasses

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef, SignatureDef

from tf_custom_ops.saved_model import _errors, _graph, _signatures
from tf_custom_ops.saved_model._rows import Feeds
from tf_custom_ops.saved_model._samples import Sampler

# Absolute up to 1, relative above.
_TOLERANCE = 1e-5
_UNSTEADY = "its outputs change from call to call"


class NotComparable(Exception):
    """The source gives nothing to compare with. The message says why."""


class _Refused(Exception):
    """The source fails on the rows that it was fed."""


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Two loaded forms of `meta_graph`, and a source of rows to compare them on."""

    meta_graph: MetaGraphDef
    source: tf.compat.v1.Session
    result: tf.compat.v1.Session
    sampler: Sampler

    def largest_difference(self, signature: SignatureDef, given: Feeds | None) -> float:
        """Compares on the `given` rows and on generated ones.

        Raises NotComparable, or a ValueError whose message goes after the signature's name.
        """
        outputs = _steady_outputs(self.meta_graph, signature)
        if signature.outputs and not outputs:
            raise NotComparable(_UNSTEADY)
        differences = []
        if given is not None:
            try:
                differences.append(self._difference_on(given, outputs))
            except _Refused as refusal:
                raise ValueError(f"of the source refuses the inputs: {refusal}") from None
        try:
            differences.append(self._difference_on_generated_rows(signature, outputs))
        except _Refused as refusal:
            if not differences:
                advice = "Give rows of your own with --inputs, or in Python with inputs="
                raise NotComparable(f"{refusal}. {advice}") from None
        return max(differences)

    def _difference_on_generated_rows(self, signature: SignatureDef, outputs: list[str]) -> float:
        try:
            attempts = list(self.sampler.attempts(signature))
        except ValueError as error:
            raise _Refused(error) from None
        for feeds in attempts:
            try:
                return self._difference_on(feeds, outputs)
            except _Refused as refusal:
                cause = str(refusal)
        raise _Refused(f"the source refuses generated inputs ({cause})")

    def _difference_on(self, feeds: Feeds, outputs: list[str]) -> float:
        try:
            expected, again = self.source.run(outputs, feeds), self.source.run(outputs, feeds)
        except (tf.errors.OpError, ValueError) as error:
            raise _Refused(_errors.summarize(error)) from None
        if any(_differences(a, b).any() for a, b in zip(expected, again, strict=True)):
            raise NotComparable(_UNSTEADY)
        try:
            actual = self.result.run(outputs, feeds)
            return max(map(_checked_difference, outputs, expected, actual), default=0.0)
        except (tf.errors.OpError, ValueError) as error:
            raise ValueError(f"fails once converted: {_errors.summarize(error)}") from None


def _steady_outputs(meta_graph: MetaGraphDef, signature: SignatureDef) -> list[str]:
    """Leaves out running metrics, whose reads and updates come in no fixed order."""
    names = _signatures.output_names(signature)
    if "metric_variables" not in meta_graph.collection_def:
        return names
    collection = meta_graph.collection_def["metric_variables"]
    variables = [VariableDef.FromString(x).variable_name for x in collection.bytes_list.value]
    state = {(0, _graph.node_name(x)) for x in (*variables, *collection.node_list.value)}
    return [x for x in names if state.isdisjoint(_graph.needed_for(meta_graph.graph_def, [x]))]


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
