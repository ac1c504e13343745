"""Turns a split of integers, as it is stored, into a condition on a named feature."""

import collections
import dataclasses
import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
import tensorflow as tf

from tf_custom_ops.saved_model import _ops
from tf_custom_ops.saved_model._builtin_buckets import largest_up_to
from tf_custom_ops.trees._categories import Categories, Ids
from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._sources import Sources
from tf_custom_ops.trees._views import find_view, row_width, skip_reshaping


@dataclasses.dataclass(frozen=True, eq=False)
class Feature:
    """A column of `tensor` or, if `equals` is given, whether that column has this value."""

    name: str  # Two features may have the same.
    tensor: tf.Tensor
    column: int
    equals: int | None = None
    # If gaps are filled with `equals`, the indices of the values that are no gaps.
    present: tf.Tensor | None = None


class Condition(NamedTuple):
    """`feature <= limit`, `feature < limit`, or that a row has the feature's category."""

    feature: Feature
    operator: Literal["<=", "<", "is"]
    limit: float = 0
    holds_if_missing: bool = False

    @property
    def always_holds(self) -> bool:
        return self.operator == "<=" and self.limit == np.inf


class Features:
    """Traces what the trees read back through the graph of an export."""

    def __init__(self, export: Export, reads: Iterable[tuple[int, int]]) -> None:
        """`reads` has the feature id and the dimension of every split."""
        self._export = export
        self._sources = Sources(export.meta_graph.graph_def, export.inputs)
        self._categories = Categories(export, self._sources)
        self._least_widths: dict[int, int] = collections.defaultdict(int)
        for feature_id, dimension in reads:
            self._least_widths[feature_id] = max(self._least_widths[feature_id], dimension + 1)
        self._known: dict[tuple[object, ...], Feature] = {}
        self._behind = functools.cache(self._sources.behind)
        # One op gives the boundaries of all features, and each run of the Session takes time.
        self._outputs_of = functools.cache(lambda op: export.evaluate(op.outputs))

    def input_name(self, feature_id: int) -> str:
        """The name of the input behind a feature. Several are joined as in a crossed column."""
        return "_X_".join(self._behind(self._export.buckets[feature_id].name)) or "(no input)"

    def at_most(self, feature_id: int, dimension: int, bucket: int) -> tuple[Condition, bool]:
        """Returns a condition, and whether it holds for rows up to `bucket` or for the others."""
        tensor = self._export.buckets[feature_id]
        number = functools.partial(self._numeric_feature, feature_id, dimension)
        if dimension == 0 and (indicator := self._categories.find_indicator(tensor)):
            ids, id = indicator
            name = self._category_name(feature_id, ids, ids.view and ids.view.name, id)
            count = self._known_or_new((tensor.name, 0), Feature(name, tensor, 0))
            if bucket == 0:
                return Condition(count, "is"), False
            return Condition(count, "<=", bucket), True
        search = self._find_bucketize(tensor)
        if search is None:
            return Condition(number(tensor), "<=", bucket), True
        floats, boundaries = search.op.inputs[search.value_index], self._boundaries_of(search)
        if bucket < 0:
            return Condition(number(floats), "<", -np.inf), True
        if search.op.type != "Bucketize":
            (limit,) = largest_up_to(np.array([bucket]), boundaries)
            return Condition(number(floats), "<=", limit, holds_if_missing=True), True
        if bucket < len(boundaries):
            return Condition(number(floats), "<", boundaries[bucket]), True
        return Condition(number(floats), "<=", np.inf, holds_if_missing=True), True

    def equal_to(self, feature_id: int, dimension: int, id: int) -> Condition:
        tensor = self._export.buckets[feature_id]
        ids = self._categories.find_ids(tensor)
        view = ids.view if ids else find_view(tensor, self._sources)
        subject = view and view.column_name(dimension, self._least_widths[feature_id])
        name = self._category_name(feature_id, ids, subject, id)
        present = ids.indices if ids and ids.fill == id else None
        feature = Feature(name, tensor, dimension, equals=id, present=present)
        feature = self._known_or_new((tensor.name, dimension, id), feature)
        return Condition(feature, "is", holds_if_missing=present is not None)

    def _find_bucketize(self, buckets: tf.Tensor) -> tf.Tensor | None:
        """Returns the output of the Bucketize op behind `buckets`, if its boundaries are fixed."""
        search = skip_reshaping(buckets, self._sources)
        op = search.op
        if self._sources.get(search.name) or row_width(search) not in (None, row_width(buckets)):
            return None
        if op.type == "Bucketize":
            has_nan = np.isnan(op.get_attr("boundaries")).any()
            return search if op.inputs[0].dtype == tf.float32 and not has_nan else None
        if _ops.old_name(op.type) == _ops.BUCKETIZE:
            return None if self._behind(_learned_boundaries(search).name) else search
        return None

    def _boundaries_of(self, search: tf.Tensor) -> np.ndarray:
        if search.op.type == "Bucketize":
            return np.array(search.op.get_attr("boundaries"), np.float32)
        tensor = _learned_boundaries(search)
        return self._outputs_of(tensor.op)[tensor.value_index]

    def _numeric_feature(self, feature_id: int, dimension: int, tensor: tf.Tensor) -> Feature:
        view = find_view(tensor, self._sources)
        if view and (name := view.column_name(dimension, self._least_widths[feature_id])):
            # A numeric and a bucketized column of one input make one feature.
            return self._known_or_new((view.source, name), Feature(name, tensor, dimension))
        name = self._function_of_inputs("f", feature_id)
        return self._known_or_new((tensor.name, dimension), Feature(name, tensor, dimension))

    def _category_name(self, feature_id: int, ids: Ids | None, subject: str | None, id: int) -> str:
        if subject and (name := ids.name(subject, id) if ids else f"{subject}={id}"):
            return name
        function = "hash" if ids and ids.is_hash else "f"
        return f"{self._function_of_inputs(function, feature_id)}={id}"

    def _function_of_inputs(self, function: str, feature_id: int) -> str:
        return f"{function}({', '.join(self._behind(self._export.buckets[feature_id].name))})"

    def _known_or_new(self, key: tuple[object, ...], feature: Feature) -> Feature:
        return self._known.setdefault(key, feature)


def _learned_boundaries(search: tf.Tensor) -> tf.Tensor:
    return search.op.inputs[len(search.op.outputs) + search.value_index]
