"""Runs and explains the trees of XGBoost, LightGBM, scikit-learn, YDF and old estimators."""

# Names outside `__all__` are for the command line and the layer.
from tf_custom_ops.trees._ensemble import Ensemble, load
from tf_custom_ops.trees._ensemble import inspect as inspect
from tf_custom_ops.trees._ensemble import predictor_of as predictor_of
from tf_custom_ops.trees._forest import Output as Output
from tf_custom_ops.trees._forest import check_output as check_output
from tf_custom_ops.trees._predictor import Predictor as Predictor

__all__ = ["Ensemble", "load"]

Ensemble.__module__ = __name__
