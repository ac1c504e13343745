"""The models in tests/fixtures/layers_v*.zip. Those of a released format may not change."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from tf_custom_ops import data, layers
from tf_custom_ops.layers._state import FORMAT

_rows = np.arange(60)
TABLE = {
    "b": np.float32(_rows**2 % 97 - 30),
    "k": np.array(["é", "", "x"], object)[_rows % 3],
    "a": np.float32(np.where(_rows % 11 == 0, np.nan, np.maximum(_rows * 7 % 23 - 9, 0) / 10)),
}
MATRIX = np.stack([TABLE["b"], TABLE["a"]], axis=1)
# The release that wrote format 3 runs this file too, and has no such argument.
NO_FOLDS = {"folds": False} if FORMAT > 3 else {}


class Case(NamedTuple):
    make_layer: Callable[[], Any]
    inputs: Any
    table: Any = None  # What it learns from, if not `inputs`. If empty, it is never adapted.

    def model(self, layer=None):
        layer = layer or self.make_layer()
        if not isinstance(self.inputs, dict):
            return keras.Sequential([keras.Input([2]), layer])
        key_dtype = "string" if self.inputs["k"].dtype == object else "int64"
        dtypes = {"a": "float32", "b": "float32", "k": key_dtype}
        inputs = {name: keras.Input([], dtype=dtype, name=name) for name, dtype in dtypes.items()}
        return keras.Model(inputs, layer(inputs))

    def adapted_model(self):
        layer = self.make_layer()
        if self.table != {}:
            layer.adapt(self.table or self.inputs, verbose=False)
        return self.model(layer)


def cases(version):
    found = {"bins_of_matrix": Case(lambda: layers.QuantileDiscretization(13), MATRIX)}
    if version < 2:
        return found
    statistics = {"mean": data.Mean("a"), "quartiles": data.Quantiles("b", [0.25, 0.75])}
    found |= {
        "ranks_of_matrix": Case(lambda: layers.QuantileNormalization(20), MATRIX),
        "bins": Case(lambda: layers.QuantileDiscretization(13), TABLE),
        "scaled": Case(layers.RobustScaling, TABLE),
        "named_ranks": Case(lambda: layers.QuantileNormalization(20, columns=["b", "a"]), TABLE),
        "bins_by_key": Case(lambda: layers.QuantileDiscretization(4, by="k"), TABLE),
        "scaled_by_key": Case(lambda: layers.RobustScaling(columns="b", by="k"), TABLE),
        "statistics": Case(lambda: layers.GroupStatistics("k", statistics, 2, **NO_FOLDS), TABLE),
    }
    if version < 3:
        return found
    folded = {"folds": 3, "fold_by": "b", "resumable": True}
    return found | {
        "resumable_ranks": Case(lambda: layers.QuantileNormalization(20, resumable=True), MATRIX),
        "standard_by_key": Case(lambda: layers.StandardScaling(by="k", resumable=True), TABLE),
        "folds": Case(lambda: layers.GroupStatistics("k", {"a": data.Mean("a")}, **folded), TABLE),
    }


def corner_cases():
    """Those for which format 4 has other rules."""
    mean, days = (
        {"a": data.Mean("a")},
        np.datetime64("2013-01-01", "us") + _rows % 4 * 86400 * 10**6,
    )
    flat = TABLE | {"b": np.where(TABLE["k"] == "x", np.float32(7), TABLE["b"])}
    nones = TABLE | {"k": np.where(TABLE["k"] == "", None, TABLE["k"])}
    both = TABLE | {"k": np.where(_rows % 5 == 0, None, TABLE["k"])}
    missing = {"missing_is_key": True, "resumable": True}

    def means(**options):
        return lambda: layers.GroupStatistics("k", mean, **options)

    return {
        "no_folds": Case(means(**NO_FOLDS), TABLE, both),
        "five_folds": Case(means(folds=5, fold_by="b"), TABLE, TABLE),
        "standard_no_spread": Case(lambda: layers.StandardScaling(by="k"), TABLE, flat),
        "robust_no_spread": Case(lambda: layers.RobustScaling(by="k"), TABLE, flat),
        "ranks_no_spread": Case(lambda: layers.QuantileNormalization(9, by="k"), TABLE, flat),
        "dates": Case(means(**NO_FOLDS), TABLE | {"k": days.view(np.int64)}, TABLE | {"k": days}),
        "missing_key": Case(means(**missing, **NO_FOLDS), TABLE, nones),
        "missing_and_empty": Case(lambda: layers.RobustScaling(by="k", **missing), TABLE, both),
        "never_adapted": Case(lambda: layers.QuantileDiscretization(3), MATRIX, {}),
    }


ARCHIVES = {
    "v1": cases(1),
    "v2": cases(2),
    "v3": cases(3),
    "v3_release": cases(3) | corner_cases(),
    "v4": {
        name: case
        for name, case in (cases(4) | corner_cases()).items()
        if name in ("bins", "resumable_ranks", "five_folds", "dates", "missing_and_empty")
    },
}
