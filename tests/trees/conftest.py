import numpy as np
import pytest
import xgboost
from support import old_models as old

import tf_custom_ops as tfco

PREDICTIONS = ("logistic", "probabilities", "predictions", "logits")


@pytest.fixture
def in_xgboost(tmp_path):
    """Checks XGBoost's predictions and SHAP values against an export, and returns the Booster.

    Covers are counted on `counted`, by default `inputs`. `outputs` are the export's, if known.
    """

    def check(folder, inputs, counted=None, outputs=None):
        outputs = outputs or old.run_in_session(folder, inputs)
        logits = outputs["logits" if "logits" in outputs else "predictions"]
        trees = tfco.trees.load(folder)
        trees.save_xgboost(tmp_path / "model.json", inputs if counted is None else counted)
        booster = xgboost.Booster({"nthread": 1}, model_file=tmp_path / "model.json")
        matrix = xgboost.DMatrix(trees.feature_matrix(inputs), feature_names=booster.feature_names)
        margins = booster.predict(matrix, output_margin=True)
        np.testing.assert_allclose(margins.reshape(logits.shape), logits, 0, 1e-5)
        final = outputs[next(key for key in PREDICTIONS if key in outputs)]
        np.testing.assert_allclose(booster.predict(matrix).reshape(final.shape), final, 1e-5, 1e-5)
        sums = booster.predict(matrix, pred_contribs=True).sum(axis=-1).reshape(logits.shape)
        np.testing.assert_allclose(sums, logits, 0, 1e-5 * max(10, abs(logits).max()))
        return booster

    return check
