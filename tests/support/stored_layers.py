"""The models in tests/fixtures/layers_v*.zip. Those of a released format may not change."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from tf_custom_ops import data, layers

_rows = np.arange(60)
TABLE = {
    "b": np.float32(_rows**2 % 97 - 30),
    "k": np.array(["é", "", "x"], object)[_rows % 3],
    "a": np.float32(np.where(_rows % 11 == 0, np.nan, np.maximum(_rows * 7 % 23 - 9, 0) / 10)),
}
MATRIX = np.stack([TABLE["b"], TABLE["a"]], axis=1)


class Case(NamedTuple):
    make_layer: Callable[[], Any]
    inputs: Any

    def model(self, layer=None):
        layer = layer or self.make_layer()
        if not isinstance(self.inputs, dict):
            return keras.Sequential([keras.Input([2]), layer])
        dtypes = {"a": "float32", "b": "float32", "k": "string"}
        inputs = {name: keras.Input([], dtype=dtype, name=name) for name, dtype in dtypes.items()}
        return keras.Model(inputs, layer(inputs))

    def adapted_model(self):
        layer = self.make_layer()
        layer.adapt(self.inputs, verbose=False)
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
        "statistics": Case(lambda: layers.GroupStatistics("k", statistics, smoothing=2), TABLE),
    }
    if version < 3:
        return found
    folded = {"folds": 3, "fold_by": "b", "resumable": True}
    return found | {
        "resumable_ranks": Case(lambda: layers.QuantileNormalization(20, resumable=True), MATRIX),
        "standard_by_key": Case(lambda: layers.StandardScaling(by="k", resumable=True), TABLE),
        "folds": Case(lambda: layers.GroupStatistics("k", {"a": data.Mean("a")}, **folded), TABLE),
    }
