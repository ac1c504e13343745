"""Helpers for the tests of layers."""

from functools import partial

import keras
import numpy as np

from tf_custom_ops import data, layers

_rows = np.arange(60)
TABLE = {
    "a": np.float32(np.where(_rows % 11 == 0, np.nan, np.maximum(_rows * 7 % 23 - 9, 0) / 10)),
    "b": np.float32(_rows**2 % 97 - 30),
    "k": np.array(["é", "", "x"], object)[_rows % 3],
    "y": np.float32(_rows % 4 == 0),
}
INPUTS = {"a": "float32", "b": "float32", "k": "string"}
FEATURES = {name: TABLE[name] for name in INPUTS}
UNKEYED = {
    "bins": partial(layers.QuantileDiscretization, 13),
    "ranks": partial(layers.QuantileNormalization, 20, "normal", fill_missing=True),
    "scaled": partial(layers.RobustScaling),
    "standard": partial(layers.StandardScaling),
}
_STATISTICS = {
    "rate": data.Mean("y"),
    "spread": data.Variance("a", weights="a", ddof=0),
    "quartiles": data.Quantiles("b", [0.25, 0.75], epsilon=0.1),
    "rows": data.Count(),
}
KEYED = {f"{kind}_by_key": partial(make, by="k") for kind, make in UNKEYED.items()}
KEYED["statistics"] = partial(layers.GroupStatistics, "k", _STATISTICS, smoothing=2, folds=False)
# For statistics of columns that are no labels.
unfolded = partial(layers.GroupStatistics, folds=False)
KINDS = UNKEYED | KEYED


def adapted(layer, data, sample_weight=None, **options):
    layer.adapt(data, sample_weight, verbose=False, **options)
    return layer


def assert_same(actual, expected, rtol=1e-6, message=""):
    """Compares tensors, or dicts of them."""
    if not isinstance(expected, dict):
        np.testing.assert_allclose(actual, expected, rtol, 1e-6, err_msg=message)
        assert np.shape(actual) == np.shape(expected)
        return
    assert actual.keys() == expected.keys()
    for name, part in expected.items():
        assert_same(actual[name], part, rtol, message)


def model_of(layer):
    inputs = {name: keras.Input([], dtype=dtype, name=name) for name, dtype in INPUTS.items()}
    return keras.Model(inputs, layer(inputs))
