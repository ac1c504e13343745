"""`tf.compat.v1.estimator.inputs`: input functions over arrays and frames.

>>> rows = tfco.estimator.inputs.numpy_input_fn({"x": np.arange(5.0)}, shuffle=False)
>>> untrained = tfco.estimator.BoostedTreesRegressor([tf.feature_column.numeric_column("x")], 1)
>>> len(list(untrained.predict(rows)))
5
"""

from tensorflow_estimator.python.estimator.inputs.numpy_io import numpy_input_fn
from tensorflow_estimator.python.estimator.inputs.pandas_io import pandas_input_fn

__all__ = ["numpy_input_fn", "pandas_input_fn"]
