"""Tiny models of XGBoost and LightGBM, their rows, and the libraries' own predictions.

It needs no TensorFlow. Run as a script, it records them for the installed versions:

    python tests/trees/library_models.py [xgboost] [lightgbm]
"""

import importlib
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd

RECORDED = Path(__file__).parents[1] / "fixtures" / "library_models"
ROWS = 240
GRID = np.array([-2.5, -0.7, -0.1, 0, 0.1, 0.3, 1, 1e3 / 3, 2**24 + 1, 1.7e9 + 0.5])
CODES = np.array([0, 1, 2, 5, 31, 32, 70.0])
ODD = [np.nan, -0.0, 1e-35, -1e-35, 1e-36, -1e-36, 1e-40, -1e-40, 5e-324, 3e38, -3e38]
ODD_CODES = [np.nan, -1, -0.5, -0.0, 0.5, 1.9, 3, 32.5, 64, 71, 1e3, 2**24, 2**32 + 1, 1e20]

_rng = np.random.default_rng(0)
# Numbers with missing values, numbers without, and codes with missing values.
X = np.column_stack([_rng.choice(x, ROWS) for x in ([*GRID, np.nan], GRID, [*CODES, np.nan])])
_effects = _rng.normal(size=(3, 12))
Y = sum(
    _effects[i, np.unique(np.nan_to_num(X[:, i], nan=9), return_inverse=True)[1]] for i in range(3)
)
POSITIVE, BINARY = np.exp(Y / 3), np.int64(np.median(Y) < Y)
CLASSES = np.digitize(Y, np.quantile(Y, [0.3, 0.6]))
TARGETS = np.column_stack([Y, POSITIVE])


def beside(values):
    """Returns the values, and their neighbours as float64 and as float32."""
    values = np.array(values, np.float64)
    values = values[abs(values) < 1e38]
    singles = values.astype(np.float32)
    near = [
        np.nextafter(x, x.dtype.type(end)) for x in (values, singles) for end in (-np.inf, np.inf)
    ]
    ties = [(np.float64(singles) + np.float64(x)) / 2 for x in near[2:]]
    return np.unique(np.concatenate([values, singles, *near, *ties]))


def probes(thresholds=(), repeats=3):
    """Rows on and beside the training values, their midpoints and `thresholds`, and odd ones."""
    singles = np.float64(np.float32(GRID))
    middles = [(x[1:] + x[:-1]) / 2 for x in (GRID, singles)]
    numbers = np.append(beside(np.concatenate([GRID, *middles, thresholds])), ODD * 4)
    rng, count = np.random.default_rng(1), repeats * len(numbers)
    columns = [numbers, numbers, np.concatenate([CODES, CODES, ODD_CODES])]
    return np.column_stack([rng.permutation(np.resize(x, count)) for x in columns])


def frame(rows=ROWS, text=("AA", "B6 x", "UA", "a=b", "q", "w", "zz")):
    """Features of the kinds that frames have. `Y` depends on each."""
    codes = np.where(np.isnan(X[:, 2]), -1, np.searchsorted(CODES, X[:, 2]))
    columns = {
        "größe m": X[:, 0],
        "carrier": pd.Categorical.from_codes(codes, text),
        "flag": Y > 1,
        "shop": pd.Categorical(np.searchsorted(GRID, X[:, 1]) * 7 + 2**24),
    }
    return pd.DataFrame(columns)[:rows]


def _cases(names, label, **parameters):
    return {name: ({"objective": name, **parameters}, label) for name in names.split()}


XGBOOST = {
    **_cases("reg:squarederror reg:pseudohubererror reg:absoluteerror", Y),
    **_cases("reg:squaredlogerror reg:gamma reg:tweedie count:poisson", POSITIVE),
    **_cases("survival:cox survival:aft", POSITIVE),
    **_cases("reg:logistic binary:logistic binary:logitraw binary:hinge", BINARY),
    **_cases("rank:map rank:ndcg rank:pairwise", BINARY),
    **_cases("multi:softprob multi:softmax", CLASSES, num_class=3),
    **_cases("reg:quantileerror", Y, quantile_alpha=[0.45, 0.5, 0.55], eta=1),
    "base score": ({"objective": "binary:logistic", "base_score": 0.137}, BINARY),
    "tiny base score": ({"objective": "binary:logistic", "base_score": 1e-8}, BINARY),
    "dart": ({"booster": "dart", "rate_drop": 0.5}, Y),
    "forest": (
        {"num_parallel_tree": 2, "subsample": 0.6, "objective": "multi:softprob", "num_class": 3},
        CLASSES,
    ),
    "targets": ({}, TARGETS),
    "labels": ({"objective": "binary:logistic"}, TARGETS > 1),
    "vector leaves": ({"multi_strategy": "multi_output_tree"}, TARGETS),
    "pruned": ({"tree_method": "exact", "gamma": 25, "max_depth": 5}, Y),
    "one hot": ({"max_cat_to_onehot": 100}, Y),
    "by loss": ({"grow_policy": "lossguide", "max_leaves": 9, "max_depth": 0}, Y),
    "single leaves": ({"gamma": 1e9}, Y),
}
_SINCE_XGBOOST_2 = ("reg:quantileerror", "vector leaves")
LIGHTGBM = {
    **_cases("regression regression_l1 huber fair quantile mape", Y),
    **_cases("poisson gamma tweedie", POSITIVE),
    **_cases("binary cross_entropy cross_entropy_lambda lambdarank rank_xendcg", BINARY),
    **_cases("multiclass", CLASSES, num_class=3),
    **_cases("multiclassova", CLASSES, num_class=3, sigmoid=0.7),
    "sigmoid": ({"objective": "binary", "sigmoid": 2.5}, BINARY),
    "sqrt": ({"reg_sqrt": True}, Y),
    "sqrt of l1": ({"objective": "l1", "reg_sqrt": True}, Y),
    "dart": ({"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0}, Y),
    "forest": ({"boosting": "rf", "feature_fraction": 0.7, "objective": "binary"}, BINARY),
    "forest of classes": (
        {"boosting": "rf", "objective": "multiclass", "num_class": 3, "feature_fraction": 0.7},
        CLASSES,
    ),
    "zero as missing": ({"zero_as_missing": True}, Y),
    "no missing": ({"use_missing": False}, Y),
    "monotone": ({"monotone_constraints": [1, 0, 0]}, Y),
    "single leaves": ({"min_gain_to_split": 1e9}, Y),
}
LIGHTGBM_DEFAULTS = {"num_leaves": 9, "min_data_in_leaf": 2, "min_data_per_group": 2, "verbose": -1}
LIGHTGBM_DEFAULTS |= {"cat_smooth": 1, "num_threads": 1, "learning_rate": 0.3}


def _matrix(booster, rows):
    import xgboost

    types, names = booster.feature_types, booster.feature_names
    options = {"feature_types": types, "feature_names": names} if type(rows) is np.ndarray else {}
    return xgboost.DMatrix(rows, enable_categorical=True, nthread=1, **options)


def train_xgboost(case):
    """Returns None if this version lacks the case."""
    import xgboost

    parameters, label = XGBOOST[case]
    if case in _SINCE_XGBOOST_2 and xgboost.__version__.startswith("1."):
        return None
    types = None if case in ("pruned", "vector leaves") else ["q", "q", "c"]
    data = xgboost.DMatrix(X, label, feature_types=types, enable_categorical=True, nthread=1)
    if case.startswith("rank"):
        data.set_group([ROWS // 4] * 4)
    if case == "survival:aft":
        data.set_info(label_lower_bound=label, label_upper_bound=label * 1.2)
    defaults = {"tree_method": "hist", "max_depth": 3, "nthread": 1, "verbosity": 0}
    return xgboost.train(defaults | parameters, data, 3)


def predict_xgboost(booster, rows, case=""):
    data = _matrix(booster, rows)
    raw = booster.predict(data, output_margin=True)
    value = booster.predict(data)
    if case == "multi:softmax":  # The booster gives classes, and its wrapper probabilities.
        value = np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)
    return {"raw": raw, "value": value, "leaf": booster.predict(data, pred_leaf=True)}


def train_lightgbm(case):
    import lightgbm

    parameters, label = LIGHTGBM[case]
    if parameters.get("boosting") == "rf":
        parameters = parameters | {"bagging_freq": 1, "bagging_fraction": 0.7}
    group = [ROWS // 4] * 4 if "rank" in case else None
    data = lightgbm.Dataset(X, label, group=group, categorical_feature=[2])
    return lightgbm.train(LIGHTGBM_DEFAULTS | parameters, data, 3)


def predict_lightgbm(model, rows, case=""):
    predict = getattr(model, "predict_proba", model.predict)
    options = {"raw": {"raw_score": True}, "value": {}, "leaf": {"pred_leaf": True}}
    return {name: predict(rows, num_threads=1, **own) for name, own in options.items()}


def record(library, cases, train, predict, to_bytes):
    version, rows = importlib.import_module(library).__version__, probes(repeats=1)
    with zipfile.ZipFile(RECORDED / f"{library}-{version}.zip", "w", zipfile.ZIP_LZMA) as archive:
        arrays = {"rows": rows}
        for case in cases:
            if (model := train(case)) is not None:
                archive.writestr(case.replace(":", "_"), bytes(to_bytes(model)))
                for output, values in predict(model, rows, case).items():
                    arrays[f"{case.replace(':', '_')}/{output}"] = values
        np.savez(stream := io.BytesIO(), **arrays)
        archive.writestr("outputs.npz", stream.getvalue())


if __name__ == "__main__":
    RECORDED.mkdir(exist_ok=True)
    wanted = sys.argv[1:] or ["xgboost", "lightgbm"]
    if "xgboost" in wanted:
        record("xgboost", XGBOOST, train_xgboost, predict_xgboost, lambda x: x.save_raw("json"))
    if "lightgbm" in wanted:
        record(
            "lightgbm",
            LIGHTGBM,
            train_lightgbm,
            predict_lightgbm,
            lambda x: x.model_to_string().encode(),
        )
