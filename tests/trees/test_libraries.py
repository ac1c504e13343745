"""Each library's models give that library's results, or are refused."""

import codecs
import functools
import json
import pickle
import re
import zipfile

import library_models as models
import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from library_models import BINARY, CLASSES, POSITIVE, TARGETS, X, Y
from sklearn import ensemble, linear_model, pipeline, tree

import tf_custom_ops as tfco

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def version_of(library):
    return tuple(map(int, library.__version__.split(".")[:2]))


@pytest.fixture
def lightgbm():
    return pytest.importorskip("lightgbm")


@pytest.fixture
def ydf():
    module = pytest.importorskip("ydf")
    module.verbose(0)
    return module


def load_with_probes(model):
    """Returns the model's trees, and rows on and beside their thresholds."""
    trees = tfco.trees.load(model)
    thresholds = [each.threshold[each.yes >= 0] for each in trees._forest.trees]
    return trees, models.probes(np.concatenate(thresholds))


def assert_predicts(trees, rows, expected):
    for output, theirs in expected.items():
        ours = trees.predict(rows, output).numpy()
        theirs = np.reshape(theirs, (len(ours), -1))
        if output == "value":
            np.testing.assert_allclose(ours, theirs, 1e-6, 1e-7)
        else:
            np.testing.assert_array_equal(ours, theirs, output, strict=output == "raw")


def assert_refused(model, message):
    with pytest.raises(ValueError, match=message):
        tfco.trees.load(model)


def as_file(tmp_path, content):
    (tmp_path / "model").write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / "model"


@pytest.mark.parametrize("file", sorted(models.RECORDED.glob("*.zip")), ids=lambda file: file.stem)
def test_files_of_other_versions(file, tmp_path):
    with zipfile.ZipFile(file) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    (tmp_path / "outputs.npz").write_bytes(contents.pop("outputs.npz"))
    assert len(contents) > 20
    with np.load(tmp_path / "outputs.npz") as arrays:
        for case, content in contents.items():
            expected = {output: arrays[f"{case}/{output}"] for output in ("raw", "value", "leaf")}
            assert_predicts(tfco.trees.load(as_file(tmp_path, content)), arrays["rows"], expected)


# XGBoost.


@pytest.mark.parametrize("case", models.XGBOOST)
def test_xgboost(case):
    if (booster := models.train_xgboost(case)) is None:
        pytest.skip("this version lacks it")
    trees, rows = load_with_probes(booster)
    assert_predicts(trees, rows, models.predict_xgboost(booster, rows, case))


@pytest.mark.parametrize("missing", [np.nan, 0, 0.1])
@pytest.mark.parametrize("label", [BINARY, CLASSES], ids=["binary", "classes"])
def test_xgboosts_wrapper_stops_at_the_best_iteration(label, missing, tmp_path):
    model = xgboost.XGBClassifier(
        n_estimators=30, early_stopping_rounds=2, missing=missing, n_jobs=1, num_parallel_tree=2
    )
    data = X if np.isnan(missing) else np.nan_to_num(X)
    model.fit(data, label, eval_set=[(data, np.roll(label, 1))], verbose=False)
    (trees, rows), booster = load_with_probes(model), model.get_booster()
    value = model.predict_proba(rows)[:, int(label is BINARY) :]
    assert_predicts(trees, rows, {"raw": model.predict(rows, output_margin=True), "value": value})
    whole = tfco.trees.load(booster)
    assert len(trees) < len(whole)
    assert_predicts(whole, rows, models.predict_xgboost(booster, rows))
    model.save_model(tmp_path / "model.json")
    assert_refused(tmp_path / "model.json", "Load it into the one that you mean")


def test_xgboosts_other_wrappers():
    rows = models.probes()
    for model, options in [
        (xgboost.XGBRFRegressor(n_estimators=3, n_jobs=1), {}),
        (xgboost.XGBRanker(n_estimators=3, n_jobs=1), {"group": [len(X)]}),
        (xgboost.XGBRegressor(n_estimators=0, n_jobs=1), {}),
    ]:
        model.fit(X, BINARY, **options)
        assert_predicts(tfco.trees.load(model), rows, {"raw": model.predict(rows)})


def fit_xgboost(frame):
    options = {"enable_categorical": True, "tree_method": "hist", "n_jobs": 1}
    return xgboost.XGBRegressor(n_estimators=4, **options).fit(frame, Y)


def test_xgboost_takes_categories_by_name(tmp_path):
    model = fit_xgboost(frame := models.frame())
    model.save_model(tmp_path / "model.json")
    trees = tfco.trees.load(tmp_path / "model.json")
    if version_of(xgboost) < (3, 1):
        with pytest.raises(TypeError, match=r"no names of categories for inputs\['carrier'\]"):
            trees.predict(frame)
        return
    assert trees.features == list(frame)
    assert_predicts(trees, frame[frame.columns[::-1]], {"raw": model.predict(frame)})
    unseen = frame.assign(carrier="new", shop=3)
    missing = frame.assign(**{name: frame[name].where(Y > 99) for name in ("carrier", "shop")})
    assert_predicts(trees, unseen, {"raw": model.predict(missing)})
    gains = model.get_booster().get_score(importance_type="total_gain")
    assert trees.importances() == pytest.approx(
        {k: x / sum(gains.values()) for k, x in gains.items()}
    )


@pytest.mark.parametrize("names", [[2, 0, 1], pd.MultiIndex.from_product([["a"], ["b", "c", "d"]])])
def test_xgboost_with_names_that_are_no_strings(names):
    model = fit_xgboost(frame := pd.DataFrame(X, columns=names))
    assert_predicts(tfco.trees.load(model), frame.iloc[:, ::-1], {"raw": model.predict(frame)})


def test_names_that_xgboost_has_cut_short():
    frame = models.frame(text=["éa", "b", "c", "d", "e", "f", "gg"])
    trees = tfco.trees.load(model := fit_xgboost(frame))
    if version_of(xgboost) >= (3, 4):
        assert_predicts(trees, frame.astype({"carrier": object}), {"raw": model.predict(frame)})
    else:
        with pytest.raises(TypeError, match="no names of categories"):
            trees.predict(frame)
    codes = frame.assign(**{x: frame[x].cat.codes.replace(-1, np.nan) for x in ("carrier", "shop")})
    assert_predicts(trees, codes.to_numpy(float), {"raw": model.predict(frame)})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reg:squarederror", "reg:new", "the objective 'reg:new' is not supported"),
        ('"name":"gbtree"', '"name":"gblinear"', "the booster 'gblinear'"),
        ('"parents":', '"slopes":[],"parents":', "tree has the field 'slopes'"),
        ('"tree_info":', '"bias":1,"tree_info":', "model has the field 'bias'"),
        (r'"split_type":\[\d', '"split_type":[2', "split_type 2"),
        (r'"left_children":\[1', '"left_children":[0', "cannot read"),
        (r'"left_children":\[1', '"left_children":[99', "cannot read"),
        (r'"left_children":\[1', '"left_children":[-2', "the child -2"),
        (r'"left_children":\[1,', '"left_children":[', "left_children must have 15 values"),
        (r'"split_indices":\[\d', '"split_indices":[3', "feature 3, but there are 3"),
        (r'"tree_info":\[0', '"tree_info":[1', "cannot read"),
        ('"num_class":"0"', '"num_class":"4000000000"', "num_class must be between"),
        ('"num_trees":"3"', '"num_trees":"2"', "num_trees is 2, but there are 3"),
        (r'"objective":\{.*?\}\}', '"objective":7', "damaged"),
    ],
)
def test_xgboost_files_that_are_refused(old, new, message, tmp_path):
    text = models.train_xgboost("reg:squarederror").save_raw("json").decode()
    assert_refused(as_file(tmp_path, re.sub(old, new, text, count=1)), message)


# LightGBM.


@pytest.mark.parametrize("case", models.LIGHTGBM)
def test_lightgbm(case, lightgbm):
    trees, rows = load_with_probes(booster := models.train_lightgbm(case))
    rows = np.vstack([rows, [[np.inf, -np.inf, np.inf], [-np.inf, np.inf, -np.inf]]])
    assert_predicts(trees, rows, models.predict_lightgbm(booster, rows))


def fit_lightgbm(lightgbm, frame, label=Y, **options):
    model = lightgbm.LGBMRegressor(n_estimators=6, **models.LIGHTGBM_DEFAULTS)
    return model.fit(frame, label, **options)


def test_lightgbm_stops_at_the_best_iteration(lightgbm):
    stop = [lightgbm.early_stopping(2, verbose=False)]
    model = lightgbm.LGBMClassifier(n_estimators=30, **models.LIGHTGBM_DEFAULTS)
    data = lightgbm.Dataset(X, Y)
    booster = lightgbm.train(
        models.LIGHTGBM_DEFAULTS, data, 30, [data.create_valid(X, -Y)], callbacks=stop,
        keep_training_booster=True,
    )  # fmt: skip
    assert len(tfco.trees.load(booster)) < booster.num_trees()
    rows = models.probes()
    for each in booster, model.fit(X, CLASSES):
        assert_predicts(tfco.trees.load(each), rows, models.predict_lightgbm(each, rows))


def test_lightgbm_with_an_objective_of_the_users(lightgbm):
    model = lightgbm.LGBMRegressor(objective=lambda y, z: (z - y, np.ones_like(y)), n_estimators=2)
    model.set_params(**models.LIGHTGBM_DEFAULTS).fit(X, Y)
    assert_predicts(tfco.trees.load(model), X, models.predict_lightgbm(model, X))


def test_lightgbm_takes_categories_by_name(lightgbm):
    frame = models.frame(text=["é", "", "東京", "a b", "a\nb", "q", '"'])
    frame.insert(0, "constant", pd.Categorical(["c"] * len(X)))
    frame.insert(2, "size", pd.cut(Y, 5, labels=list("edcba")))  # It is ordered, and so numeric.
    trees = tfco.trees.load(model := fit_lightgbm(lightgbm, frame))
    assert trees.features[1] == "größe_m"
    rows = frame.assign(carrier=frame["carrier"].cat.rename_categories({"q": "new"}))
    expected = models.predict_lightgbm(model, rows)
    assert_predicts(trees, rows, expected)
    plain = rows.astype({"carrier": object, "size": object, "shop": int})
    assert_predicts(trees, plain[plain.columns[:0:-1]], expected)
    gains = model.booster_.feature_importance("gain")
    assert [trees.importances()[x] for x in trees.features] == pytest.approx(
        gains / sum(gains), 1e-4
    )


@pytest.mark.parametrize("names", [list("abc"), [2, 1, 0]])
def test_lightgbm_does_not_say_whose_names_they_are(names, lightgbm):
    codes = {"codes": CLASSES, "named": np.roll(CLASSES, 1)}
    frame = pd.DataFrame(codes).assign(named=pd.Categorical.from_codes(codes["named"], names))
    model = fit_lightgbm(lightgbm, frame, Y + np.roll(Y, 1), categorical_feature=list(frame))
    trees, expected = tfco.trees.load(model), {"raw": model.predict(frame)}
    assert_predicts(trees, frame, expected)
    plain = {name: np.array(frame[name].tolist()) for name in frame}
    if names[0] == "a":
        assert_predicts(trees, plain, expected)
    else:
        with pytest.raises(TypeError, match="does not store which column"):
            trees.predict(plain)


@pytest.mark.parametrize("other", [np.zeros(len(X)), np.arange(len(X)) % 4], ids=["same", "ints"])
def test_lightgbm_with_an_ordered_category_that_training_lacked(other, lightgbm):
    size = pd.Categorical.from_codes(CLASSES, [10, 20, 30, 40], ordered=True)
    model = fit_lightgbm(lightgbm, frame := pd.DataFrame({"other": other, "size": size}))
    assert_predicts(trees := tfco.trees.load(model), frame, {"raw": model.predict(frame)})
    with pytest.raises(TypeError, match="does not store which column"):
        trees.predict(frame.astype({"size": int}))


def test_lightgbm_with_a_categorical_column_that_was_not_declared(lightgbm):
    size = pd.Categorical.from_codes(CLASSES, [10, 20, 30])
    frame = pd.DataFrame({"other": np.arange(len(X)) % 3, "size": size})
    data = lightgbm.Dataset(frame, CLASSES, categorical_feature=["other"])
    trees = tfco.trees.load(model := lightgbm.train({"verbose": -1}, data, 3))
    assert_predicts(trees, frame, {"raw": model.predict(frame)})
    with pytest.raises(TypeError, match="does not store which column"):
        trees.predict(frame.astype({"size": int}))


def test_lightgbm_with_categories_that_mix_numbers_and_text(lightgbm):
    frame = pd.DataFrame({"rooms": pd.Categorical.from_codes(CLASSES, [1, 2, "3+"])})
    model = fit_lightgbm(lightgbm, frame)
    assert_predicts(tfco.trees.load(model), frame, {"raw": model.predict(frame)})
    frame["rooms"] = frame["rooms"].cat.rename_categories({"3+": "1"})
    assert_refused(fit_lightgbm(lightgbm, frame), "spelled alike")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("objective=regression", "objective=new", "the objective 'new'"),
        ("objective=regression", "objective=regression log", "the objective 'regression log'"),
        ("objective=regression", "objective=binary", "the objective 'binary'"),
        (r"version=v\d", "version=v5", "the version 'v5'"),
        ("label_index", "offset=1\nlabel_index", "header has the field 'offset'"),
        ("shrinkage", "slopes=1\nshrinkage", "tree has the field 'slopes'"),
        ("is_linear=0", "is_linear=1", "linear trees"),
        (r"decision_type=\d+", "decision_type=12", "decision_type 12"),
        (r"left_child=-?\d+", "left_child=0", "cannot read"),
        (r"left_child=-?\d+", "left_child=8", "left_child has the split 8"),
        (r"left_child=-?\d+", "left_child=-99", "cannot read"),
        (r"leaf_value=\S+ ", "leaf_value=", "leaf_value must have 9 values"),
        (r"cat_boundaries=0", "cat_boundaries=1", "cat_boundaries"),
        (r"(?s)Tree=2.*end of trees", "end of trees", "2 trees of 3"),
    ],
)
def test_lightgbm_files_that_are_refused(old, new, message, lightgbm, tmp_path):
    text = models.train_lightgbm("regression").model_to_string()
    assert_refused(as_file(tmp_path, re.sub(old, new, text, count=1)), message)


# Files and types of both.


def test_files_as_people_save_them(lightgbm, tmp_path):
    frame = models.frame(text=list("abcdefg"))
    booster = fit_xgboost(frame[["größe m", "flag"]]).get_booster()
    pretty = json.dumps(json.loads(booster.save_raw("json")), indent=2, sort_keys=True)
    for model, text in [
        (booster, pretty),
        (light := fit_lightgbm(lightgbm, frame), light.booster_.model_to_string()),
    ]:
        expected = {"raw": tfco.trees.load(model).predict(frame, "raw").numpy()}
        for content in text, text.rstrip(), codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode():
            assert_predicts(tfco.trees.load(as_file(tmp_path, content)), frame, expected)
        for end in [*range(0, len(text) - 5, 211), len(text) - 5]:
            with pytest.raises((ValueError, TypeError), match=r"cannot read|no names"):
                tfco.trees.load(as_file(tmp_path, text[:end])).predict(frame)


def test_other_files_and_objects(lightgbm, tmp_path):
    booster = models.train_xgboost("dart")
    for content, message in [
        (bytes(booster.save_raw("ubj")), "UBJSON"),
        (pickle.dumps(booster), "pickle"),
        (b"CBM1....", "CatBoost"),
        (json.dumps(models.train_lightgbm("dart").dump_model()), "not from the save_model"),
        ('{"learner":' + "[" * 10**5, "cannot read"),
        ("tree\n".encode("utf-16"), "UTF-8"),
    ]:
        assert_refused(as_file(tmp_path, content), message)

    class Shifted(tree.DecisionTreeRegressor):
        def predict(self, rows):
            return super().predict(rows) + 1

    stopping = lightgbm.LGBMClassifier(pred_early_stop=True)
    for model, message in [
        (None, "got a builtins.NoneType"),
        (Shifted().fit(X, Y), "Shifted"),
        (pipeline.make_pipeline(tree.DecisionTreeRegressor()), "Pipeline is not supported"),
        (ensemble.IsolationForest(), "IsolationForest is not supported"),
        (ensemble.RandomForestRegressor(), "not been fitted"),
        (xgboost.XGBRegressor(), "fit"),
        (lightgbm.LGBMRegressor(), "fit"),
        (stopping, "pred_early_stop"),
        (xgboost.DMatrix(X), "DMatrix"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tfco.trees.load(model)
    with pytest.raises(ValueError, match="tags are only for a SavedModel"):
        tfco.trees.load(booster, "serve")


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64", "float16", "float32", ">f8"])
def test_every_dtype_is_rounded_as_the_library_does(dtype, lightgbm):
    data = np.column_stack([2**24 + np.arange(len(X)) % 8, np.arange(len(X)) % 5]).astype(float)
    label = data[:, 0] % 3 + data[:, 1]
    with np.errstate(all="ignore"):
        rows = (data % 8 if np.dtype(dtype).itemsize < 4 else data).astype(dtype)
    native = rows.astype(rows.dtype.newbyteorder("="))
    for model in (
        xgboost.XGBRegressor(n_estimators=3, n_jobs=1),
        lightgbm.LGBMRegressor(n_estimators=3, **models.LIGHTGBM_DEFAULTS),
        ensemble.HistGradientBoostingRegressor(max_iter=3),
        tree.DecisionTreeRegressor(),
    ):
        trees = tfco.trees.load(model.fit(data, label))
        assert_predicts(trees, rows, {"raw": model.predict(native)})
        assert_predicts(trees, pd.DataFrame(native), {"raw": model.predict(pd.DataFrame(native))})


# scikit-learn.

_SMALL = {"n_estimators": 3, "max_depth": 4, "random_state": 0}
_HISTOGRAM = {"max_iter": 3, "min_samples_leaf": 2, "categorical_features": [2]}
SKLEARN = {
    **{
        f"histogram {loss}": (
            ensemble.HistGradientBoostingRegressor(loss=loss, quantile=0.3, **_HISTOGRAM),
            POSITIVE,
        )
        for loss in ("squared_error", "absolute_error", "gamma", "poisson", "quantile")
    },
    **{
        f"boosting {loss}": (ensemble.GradientBoostingRegressor(loss=loss, **_SMALL), Y)
        for loss in ("squared_error", "absolute_error", "huber", "quantile")
    },
    "histogram binary": (ensemble.HistGradientBoostingClassifier(**_HISTOGRAM), BINARY),
    "histogram classes": (ensemble.HistGradientBoostingClassifier(**_HISTOGRAM), CLASSES),
    "histogram of missing": (ensemble.HistGradientBoostingRegressor(max_iter=2), np.isnan(X[:, 0])),
    "boosting binary": (ensemble.GradientBoostingClassifier(**_SMALL), BINARY),
    "boosting exponential": (
        ensemble.GradientBoostingClassifier(loss="exponential", **_SMALL),
        BINARY,
    ),
    "boosting classes": (ensemble.GradientBoostingClassifier(**_SMALL), CLASSES),
    "boosting from zero": (ensemble.GradientBoostingClassifier(init="zero", **_SMALL), CLASSES),
    "boosting stopped": (ensemble.GradientBoostingRegressor(n_iter_no_change=1, tol=0.1), Y),
    "forest binary": (ensemble.RandomForestClassifier(**_SMALL), BINARY),
    "forest of labels": (ensemble.RandomForestClassifier(**_SMALL), np.c_[BINARY, CLASSES]),
    "forest of targets": (ensemble.RandomForestRegressor(**_SMALL), TARGETS),
    "extra trees": (ensemble.ExtraTreesRegressor(**_SMALL), Y),
    "extra classes": (ensemble.ExtraTreesClassifier(class_weight="balanced", **_SMALL), CLASSES),
    "extra tree": (tree.ExtraTreeRegressor(random_state=0), Y),
    "tree": (tree.DecisionTreeClassifier(max_leaf_nodes=20), BINARY),
    "single leaf": (tree.DecisionTreeRegressor(), np.ones(len(X))),
}


def predict_sklearn(model, rows):
    is_histogram = "Hist" in type(model).__name__
    if hasattr(model, "decision_function"):
        value = model.predict_proba(rows)[:, int(len(model.classes_) == 2) :]
        expected = {"raw": model.decision_function(rows), "value": value}
    else:
        value = getattr(model, "predict_proba", model.predict)(rows)
        value = np.hstack(value) if isinstance(value, list) else value
        expected = {"raw": model._raw_predict(rows) if is_histogram else value, "value": value}
    return expected | ({"leaf": model.apply(rows)} if hasattr(model, "apply") else {})


@pytest.mark.parametrize("case", SKLEARN)
def test_sklearn(case):
    model, label = SKLEARN[case]
    refuses_nan = case.startswith("boosting") or (
        case.startswith("extra") and version_of(sklearn) < (1, 6)
    )
    clean = np.nan_to_num if refuses_nan else np.asarray
    trees, rows = load_with_probes(model := sklearn.clone(model).fit(clean(X), label))
    assert_predicts(trees, clean(rows), predict_sklearn(model, clean(rows)))
    if hasattr(model, "feature_importances_"):
        shares = [trees.importances()[name] for name in trees.features]
        assert shares == pytest.approx(model.feature_importances_)


@pytest.mark.parametrize("missing", [np.nan, None])
@pytest.mark.parametrize("case", ["histogram classes", "forest binary", "extra trees", "tree"])
def test_sklearn_takes_categories_by_name(case, missing):
    model, label = SKLEARN[case]
    if "categorical_features" not in model.get_params():
        pytest.skip("this version has no categories in these trees")
    frame = models.frame(text=["é", "b", "東京", "a b", "c", "q", "r"]).assign(flag=Y % 1 > 0.5)
    frame["carrier"] = pd.Series([missing if x != x else x for x in frame["carrier"]], dtype=object)
    model = sklearn.clone(model).set_params(categorical_features=["carrier", "shop"])
    trees = tfco.trees.load(model.fit(frame, label))
    rows = frame.assign(shop=frame["shop"].astype(int) + np.arange(len(X)) % 2)
    rows.loc[::5, "carrier"] = "new"
    for each in frame, rows:
        assert_predicts(trees, each, predict_sklearn(model, each))
    assert_predicts(trees, rows.to_numpy(), predict_sklearn(model, rows))


def test_sklearn_models_that_are_refused(monkeypatch):
    model = ensemble.GradientBoostingRegressor(init=linear_model.Ridge(), n_estimators=1)
    assert_refused(model.fit(X[:, 1:2] % 7, Y), r"init must be .* got Ridge")
    model = ensemble.HistGradientBoostingRegressor(max_iter=1).fit(X, Y)
    model._predictors[0][0].nodes = np.zeros(1, [("slope", float)])
    assert_refused(model, "a node has the field 'slope'")
    monkeypatch.setattr(sklearn, "__version__", "1.3.2")
    assert_refused(model, r"1\.4 or later, got 1\.3\.2")


# YDF.

YDF = {
    "binary": ("CLASSIFICATION", BINARY, {}),
    "focal": ("CLASSIFICATION", BINARY, {"loss": "BINARY_FOCAL_LOSS"}),
    "classes": ("CLASSIFICATION", CLASSES, {}),
    "logits": ("CLASSIFICATION", BINARY, {"apply_link_function": False}),
    "regression": ("REGRESSION", Y, {}),
    "absolute": ("REGRESSION", Y, {"loss": "MEAN_AVERAGE_ERROR"}),
    "poisson": ("REGRESSION", POSITIVE, {"loss": "POISSON"}),
    "poisson without link": (
        "REGRESSION",
        POSITIVE,
        {"loss": "POISSON", "apply_link_function": False},
    ),
    "ranking": ("RANKING", CLASSES, {"ranking_group": "group"}),
    "dart": ("REGRESSION", Y, {"forest_extraction": "DART"}),
    "is missing": ("REGRESSION", Y + 9 * np.isnan(X[:, 0]), {"allow_na_conditions": True}),
    "local": ("REGRESSION", Y, {"missing_value_policy": "LOCAL_IMPUTATION"}),
    "forest of votes": ("CLASSIFICATION", BINARY, {}),
    "forest of classes": ("CLASSIFICATION", CLASSES, {"winner_take_all": False}),
    "forest of regression": ("REGRESSION", Y, {}),
}


def ydf_table(matrix):
    words = np.array(["" if np.isnan(x) else f"é {x}" for x in matrix[:, 2]], object)
    numbers = np.nan_to_num(matrix[:, 1]).clip(-9, 9).astype(int)
    return {
        "a b": matrix[:, 0],
        "pair": matrix[:, :2],
        "word": words,
        "id": numbers,
        "flag": matrix[:, 1] > 0.2,
    }


@pytest.mark.parametrize("case", YDF)
def test_ydf(case, ydf):
    task, label, options = YDF[case]
    is_forest = case.startswith("forest")
    learner = ydf.RandomForestLearner if is_forest else ydf.GradientBoostedTreesLearner
    others = {"y": label, "group": np.arange(len(X)) // 8}
    features = ["a b", "pair", "word", ("id", ydf.Semantic.CATEGORICAL), "flag"]
    options = options | {"task": ydf.Task[task], "num_trees": 3, "max_depth": 6, "num_threads": 1}
    model = learner(label="y", features=features, **options).train(ydf_table(X) | others)
    trees, probes = load_with_probes(model)
    rows = ydf_table(probes)
    labelled = rows | {name: np.resize(x, len(rows["id"])) for name, x in others.items()}
    predict = functools.partial(model.predict, rows, num_threads=1, use_slow_engine=case == "local")
    expected = {"value": predict(), "leaf": model.predict_leaves(labelled)}
    if task == "CLASSIFICATION" and not is_forest:
        model.set_output_logits(True)
    # Its engine for deep trees and for these splits adds the initial prediction last.
    if "poisson" not in case and case not in ("is missing", "local"):
        expected["raw"] = predict()
    assert_predicts(trees, rows, expected)


def test_ydf_with_codes_and_text_from_a_frame(ydf):
    if "is_already_integerized" not in ydf.Column.__dataclass_fields__:
        pytest.skip("this version cannot train on codes")
    frame = models.frame().astype({"carrier": object, "shop": int})
    frame = frame.assign(code=CLASSES * 2 - 1, y=Y)
    code = ydf.Column("code", ydf.Semantic.CATEGORICAL, is_already_integerized=True)
    options = {"label": "y", "task": ydf.Task.REGRESSION, "num_trees": 3, "num_threads": 1}
    model = ydf.RandomForestLearner(features=[code, "carrier", "shop"], **options).train(frame)
    rows = frame.assign(code=np.arange(len(X)) % 5 - 1)
    assert_predicts(tfco.trees.load(model), rows, {"raw": model.predict(rows)})


def test_ydf_models_that_are_refused(ydf):
    table = {"a": X[:, 1] % 7, "b": Y, "y": BINARY}
    small = {"label": "y", "num_trees": 2, "num_threads": 1}
    for learner, more, message in [
        (ydf.RandomForestLearner(split_axis="SPARSE_OBLIQUE", **small), {}, "oblique"),
        (ydf.RandomForestLearner(discretize_numerical_columns=True, **small), {}, "DISCRETIZED"),
        (ydf.IsolationForestLearner(num_trees=2, num_threads=1), {}, "IsolationForestModel"),
        (
            ydf.RandomForestLearner(features=[("s", ydf.Semantic.CATEGORICAL_SET)], **small),
            {"s": [["a", "b"][: i % 3] for i in range(len(X))]},
            "CATEGORICAL_SET",
        ),
    ]:
        assert_refused(learner.train(table | more), message)
