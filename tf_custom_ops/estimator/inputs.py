"""`tf.compat.v1.estimator.inputs`: input functions over arrays and frames.

They take the arguments of TensorFlow 2.8, and also pandas' text, categorical and nullable
columns. Missing text becomes "", which feature columns read as missing, and a missing number NaN.

>>> x = np.arange(5.0)
>>> rows = tfco.estimator.inputs.numpy_input_fn({"x": x}, x, 5, num_epochs=4, shuffle=False)
>>> columns = [tf.feature_column.numeric_column("x")]
>>> model = tfco.estimator.BoostedTreesRegressor(columns, 1, max_depth=1)
>>> len(list(model.train(rows).predict(rows)))
20
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from tensorflow_estimator.python.estimator.inputs import numpy_io, pandas_io

if TYPE_CHECKING:
    import pandas as pd  # type: ignore[import-untyped]

__all__ = ["numpy_input_fn", "pandas_input_fn"]

_Arrays: TypeAlias = np.ndarray | dict[str, np.ndarray] | None
_Frame: TypeAlias = "pd.DataFrame | pd.Series | None"


@functools.wraps(numpy_io.numpy_input_fn)
def numpy_input_fn(
    x: _Arrays, y: _Arrays = None, *args: object, **kwargs: object
) -> Callable[[], object]:
    return numpy_io.numpy_input_fn(_plain_arrays(x), _plain_arrays(y), *args, **kwargs)


@functools.wraps(pandas_io.pandas_input_fn)
def pandas_input_fn(
    x: "pd.DataFrame", y: _Frame = None, *args: object, **kwargs: object
) -> Callable[[], object]:
    if y is not None and not x.index.equals(y.index):
        raise ValueError(f"x and y must have the same index, got {x.index} and {y.index}")
    return pandas_io.pandas_input_fn(_plain_frame(x), _plain_frame(y), *args, **kwargs)


def _plain_arrays(arrays: _Arrays) -> object:
    if isinstance(arrays, dict):
        return {name: _plain_arrays(array) for name, array in arrays.items()}
    may_be_from_pandas = pandas_io.HAS_PANDAS and arrays is not None and np.ndim(arrays) == 1
    return _plain_column(np.asarray(arrays)) if may_be_from_pandas else arrays


def _plain_frame(frame: _Frame) -> _Frame:
    """Drops the index, which would have to be a tensor."""
    import pandas as pd

    if isinstance(frame, pd.DataFrame):
        return pd.DataFrame({name: _plain_frame(column) for name, column in frame.items()})
    if isinstance(frame, pd.Series):
        values = _plain_column(np.asarray(frame))
        return pd.Series(values, dtype=values.dtype, name=frame.name)
    return frame


def _plain_column(values: np.ndarray) -> np.ndarray:
    """Returns a vector of a type that TensorFlow takes."""
    import pandas as pd

    if values.dtype != object:
        return values
    missing = pd.isna(values)
    present = pd.Series(values[~missing], dtype=object).infer_objects()
    if pd.api.types.is_numeric_dtype(present):
        return (
            np.where(missing, np.nan, values).astype(float) if missing.any() else present.to_numpy()
        )
    return np.where(missing, "", values)
