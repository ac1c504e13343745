"""Models of XGBoost, LightGBM and scikit-learn that tell which flights are late.

Each is trained once, and kept in FOLDER. Delete that after an upgrade of these libraries.
"""

import functools
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from benchmarks.flight_model import FEATURES
from examples.flights import read_columns

FOLDER = Path("build/forest_models")
ROWS, TRAINING_ROWS = 2**15, 2**16
CATEGORIES = ["carrier", "dest", "origin"]
T = TypeVar("T")


class Model(NamedTuple):
    library: Literal["XGBoost", "LightGBM", "HistGradientBoosting", "RandomForest"]
    size: int = 0  # XGBoost's depth, or LightGBM's leaves.
    rounds: int = 300
    data: Literal["numbers", "codes", "text", "wide"] = "numbers"
    classes: int = 2

    @property
    def file_name(self) -> str:
        return "-".join(map(str, self))


def kept(name: str, make: Callable[[], T]) -> T:
    if not (path := FOLDER / f"{name}.pickle").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def inputs(model: Model, rows: int) -> np.ndarray | pd.DataFrame:
    """Flights that the model has not seen, in the type that its library computes in."""
    return _inputs(model, slice(TRAINING_ROWS, TRAINING_ROWS + rows))


@functools.lru_cache(maxsize=2)
def trained(model: Model) -> Any:
    """A booster, or an estimator of scikit-learn."""
    return kept(model.file_name, functools.partial(_train, model))


def with_categories(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(CATEGORIES, "category"))


def _read_flights() -> pd.DataFrame:
    """Only flights that arrived. So no value is missing, and each peer runs its fastest engine."""
    columns = read_columns(numbers=[*FEATURES, "arr_delay"], texts=CATEGORIES)
    frame = pd.DataFrame(columns | {name: columns[name].astype(str) for name in CATEGORIES})
    return frame.dropna().sample(TRAINING_ROWS + ROWS, random_state=0, ignore_index=True)


def _inputs(model: Model, rows: slice) -> np.ndarray | pd.DataFrame:
    flights = kept("flights", _read_flights)
    if model.data == "text":
        return flights[FEATURES + CATEGORIES][rows]
    matrix = flights[FEATURES].to_numpy()
    if model.data == "codes":
        codes = [pd.factorize(flights[name], sort=True)[0] for name in CATEGORIES]
        matrix = np.column_stack([matrix, *codes])
    if model.data == "wide":
        # Noisy mixtures of the features, so that the trees use all of them.
        rng, standard = np.random.default_rng(0), (matrix - matrix.mean(0)) / matrix.std(0)
        mixtures = standard @ rng.standard_normal((len(FEATURES), 200), np.float32)
        matrix = mixtures + rng.standard_normal(mixtures.shape, np.float32)
    is_single = model.library in ("XGBoost", "RandomForest")
    return np.ascontiguousarray(matrix[rows], np.float32 if is_single else np.float64)


def _train(model: Model) -> object:
    import lightgbm
    import xgboost
    from sklearn import ensemble

    x = _inputs(model, slice(TRAINING_ROWS))
    delays = kept("flights", _read_flights)["arr_delay"][:TRAINING_ROWS]
    y = np.digitize(delays, [15, 60][: model.classes - 1], right=True)
    is_code = [i >= len(FEATURES) and model.data == "codes" for i in range(x.shape[1])]
    if model.library == "XGBoost":
        types = ["c" if each else "q" for each in is_code]
        data = xgboost.DMatrix(x, y, feature_types=types, enable_categorical=True)
        options = {"objective": "binary:logistic", "max_depth": model.size, "eta": 0.1}
        if model.classes > 2:
            options |= {"objective": "multi:softprob", "num_class": model.classes}
        return xgboost.train(options, data, model.rounds)
    if model.library == "LightGBM":
        data = lightgbm.Dataset(
            with_categories(x) if model.data == "text" else x,
            y,
            categorical_feature=np.flatnonzero(is_code).tolist() or "auto",
        )
        options = {"objective": "binary", "num_leaves": model.size, "verbose": -1}
        if model.classes > 2:
            options |= {"objective": "multiclass", "num_class": model.classes}
        return lightgbm.train(options, data, model.rounds)
    if model.library == "RandomForest":
        return ensemble.RandomForestClassifier(model.rounds, random_state=0).fit(x, y)
    return ensemble.HistGradientBoostingClassifier(
        max_iter=model.rounds, categorical_features=is_code, early_stopping=False, random_state=0
    ).fit(x, y)
