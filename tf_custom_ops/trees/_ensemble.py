"""The public `Ensemble` and `load`, and the report of the `inspect` command."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Json, check_integer, files
from tf_custom_ops._graphs import model_files
from tf_custom_ops.trees import _display, _lightgbm, _models, _xgboost_writer
from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._forest import Forest, Output, Tree, check_output
from tf_custom_ops.trees._predictor import Predictor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Ensemble:
    """The trees of a model, which `load` returns. `len` gives their number.

    Here the folder `old_model` holds an exported BoostedTreesClassifier:

    >>> trees = tfco.trees.load("old_model")
    >>> len(trees)
    4
    >>> print(trees.describe(0))  # doctest: +ELLIPSIS
    x <= 0.3547577 or missing
      yes: y <= 1.4350494 or missing
        yes: y <= -1.4299912 or missing
          yes: -0.442408
          no: -0.82924
    ...
    >>> rows = {"x": [0.5, -1.0], "y": [2.0, None]}
    >>> trees.predict(rows).shape
    TensorShape([2, 1])
    >>> trees.feature_matrix(rows).tolist()
    [[0.5, 2.0], [-1.0, nan]]
    >>> trees.save_xgboost("model.json", rows)
    """

    def __init__(self, forest: Forest, runner: Export | Predictor) -> None:
        self._forest, self._runner = forest, runner

    def __len__(self) -> int:
        return len(self._forest.trees)

    def __repr__(self) -> str:
        return f"<Ensemble of {len(self)} trees on {len(self._forest.features)} features>"

    @property
    def features(self) -> list[str]:
        """The names of the features, in the order of a matrix's columns.

        An export has one for each thing that its trees split on, such as `miles` or `origin=EWR`.
        A feature that its graph computes is named after the inputs that it reads, as `f(miles)`.
        """
        return [feature.name for feature in self._forest.features]

    @tf.autograph.experimental.do_not_convert
    def predict(self, inputs: object, output: Output = "value") -> tf.Tensor:
        """Returns a tensor of shape [rows, outputs]. It also works in a graph.

        Args:
            inputs: A frame or a dict, which is read by the names of the features and takes
                categories by name. Or a matrix with a column for each feature, as the model's
                library takes it. An export takes what `feature_matrix` does.
            output: "value" for probabilities or a regressor's prediction, "raw" for the scores
                before the link, or "leaf" for each tree's leaf, as int32 of shape [rows, trees].

        Raises:
            TypeError, ValueError: A column is absent, or has the wrong type or shape.
        """
        return self._runner.predict(inputs, check_output(output))

    def importances(self) -> dict[str, float]:
        """Returns each input's share of the gain of all splits, largest first."""
        gains = self._forest.gains
        total = sum(map(abs, gains.values())) or 1.0
        return {name: gains[name] / total for name in sorted(gains, key=lambda name: -gains[name])}

    def describe(self, tree: int) -> str:
        """Returns the tree with this index as text. A leaf shows what it adds to the raw score."""
        return _display.describe(self._forest, self._tree(tree))

    def plot(self, tree: int) -> "Figure":
        """Draws the tree with this index in a new pyplot figure. It needs the extra `plot`."""
        return _display.plot(self._forest, self._tree(tree), f"Tree {tree}")

    def feature_matrix(self, inputs: object) -> np.ndarray:
        """For an export, returns a float32 matrix with a column for each of `features`.

        A category's column counts how often a row has it. An infinity becomes the largest float32,
        since XGBoost refuses it.

        Args:
            inputs: A dict or a frame with a column for each input of the signature, or the path of
                an .npz file of them. If there is one input, its values alone will do.
        """
        return _xgboost_writer.to_finite(self._require_export().feature_matrix(inputs))

    def save_xgboost(
        self, path: files.AnyPath, inputs: object, *, output_margin: bool = False
    ) -> None:
        """Writes an export's trees as a model of XGBoost, which predicts from `feature_matrix`.

        It has the objective of the export's head, so a classifier's file predicts probabilities.

        Args:
            path: The file to write, as a path or a URL. XGBoost expects the suffix .json.
                If writing fails, an earlier file stays.
            inputs: Typical rows, as for `feature_matrix`. SHAP values need the number of rows that
                reach each node, which an export does not hold, so it is counted on these.
            output_margin: Whether the file is to predict the logits, whatever the head.
        """
        export, forest = self._require_export(), self._forest
        if not forest.features:
            raise ValueError("the trees have no split, and a model of XGBoost needs a feature")
        objective = _xgboost_writer.LOGITS
        if not output_margin:
            objective = export.objective(
                "pass output_margin=True for a file that predicts the logits"
            )
        matrix = self.feature_matrix(inputs)
        if not len(matrix):
            raise ValueError("inputs must have at least one row, got 0")
        _xgboost_writer.check_integers(forest, [x.holds_integers for x in export.features])
        files.write(files.locate(path), _xgboost_writer.to_json(forest, objective, matrix).encode())

    def _require_export(self) -> Export:
        if not isinstance(self._runner, Export):
            library = self._forest.metadata["library"]
            raise TypeError(f"this is only for an estimator's export, but the model is {library}'s")
        return self._runner

    def _tree(self, index: int) -> Tree:
        if not self._forest.trees:
            raise ValueError(f"there is no tree {index!r}: the model has none")
        return self._forest.trees[check_integer(index, "tree", 0, len(self) - 1)]


def load(
    path: object,
    tags: model_files.Tags = None,
    *,
    categorical_columns: Iterable[object] | None = None,
) -> Ensemble:
    """Reads the trees of a model.

    Args:
        path: A fitted model of XGBoost, LightGBM, scikit-learn or YDF. Or a path, or a URL of
            `tf.io.gfile`: of XGBoost's JSON file, of LightGBM's text file, or of the folder that a
            BoostedTrees estimator exported.
        tags: Which graph of an export to read, if there are several. By default, `serve`.
        categorical_columns: For LightGBM, the columns of the training frame that had the dtype
            `category`. It does not store them, and `predict` asks for them where it cannot tell.

    Raises:
        FileNotFoundError: There is no model at `path`.
        TypeError: It is neither a path nor a model of these libraries.
        ValueError: The model is damaged or holds something that is not supported, `tags`
            selects no graph, or `categorical_columns` does not fit the model.

    >>> from sklearn.tree import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[1.0], [3.0]], [10, 20])
    >>> tfco.trees.load(tree).predict([[0.0], [2.5]]).numpy().tolist()
    [[10.0], [20.0]]

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> trees = tfco.trees.load("old_model")
    >>> trees.features
    ['x', 'y']
    >>> {name: round(share, 2) for name, share in trees.importances().items()}
    {'y': 0.57, 'x': 0.43}
    """
    return Ensemble(*_read(path, tags, categorical_columns, will_predict=True))


def _read(
    model: object,
    tags: model_files.Tags,
    categorical_columns: Iterable[object] | None = None,
    *,
    will_predict: bool,
) -> tuple[Forest, Export | Predictor]:
    if isinstance(model, str | bytes | os.PathLike):
        name = files.locate(model)
        if not files.exists(name):
            raise FileNotFoundError(f"there is no file or folder {name}")
        if files.is_folder(name) or name.endswith((".pb", ".pbtxt")):
            _require_lightgbm(categorical_columns, name, library=None)
            export = Export(model, tags)
            return export.forest, export
        forest = _models.read_file(name, will_predict=will_predict)
    else:
        name, forest = f"this {type(model).__name__}", _models.read_model(model)
    if tags is not None:
        raise ValueError(f"tags are only for a SavedModel, got {tags!r} for {name}")
    _require_lightgbm(categorical_columns, name, forest.metadata["library"])
    if categorical_columns is not None:
        forest = _lightgbm.with_categorical_columns(forest, categorical_columns)
    with _models.naming_the_model(name):
        return forest, Predictor.from_forest(forest)


def _require_lightgbm(categorical_columns: object, model: str, library: str | None) -> None:
    if categorical_columns is not None and library != "LightGBM":
        raise ValueError(
            f"categorical_columns is only for LightGBM, got {categorical_columns!r:.80} for {model}"
        )


def predictor_of(model: object) -> Predictor:
    """Returns the predictor of an `Ensemble`, or of any model that `load` reads but an export."""
    if isinstance(model, Predictor):
        return model
    runner = (model if isinstance(model, Ensemble) else load(model))._runner
    if isinstance(runner, Export):
        raise TypeError(
            "the features of an estimator's export come from its graph, so its trees cannot run "
            "alone: call the model that tfco.saved_model.load returns in a layer"
        )
    return runner


def inspect(path: files.AnyPath, tags: model_files.Tags, tree: int | None) -> tuple[str, Json]:
    """Reports a model's inputs, size and importances, as text and as a JSON object."""
    forest, runner = _read(path, tags, will_predict=False)
    ensemble = Ensemble(forest, runner)
    if isinstance(runner, Export):
        lines, inputs = _report_signature(runner)
    else:
        lines, inputs = _report_features(forest)
    leaves, depth, used = 0, 0, set()
    for each in forest.trees:
        nodes, depths, _ = zip(*_display.depth_first(each), strict=True)
        is_split = each.yes[list(nodes)] >= 0
        leaves, depth = leaves + int(np.sum(~is_split)), max(depth, *depths)
        used.update(each.feature[list(nodes)][is_split].tolist())
    report: Json = {
        "ok": True,
        **inputs,
        "trees": len(forest.trees),
        "leaves": leaves,
        "depth": depth,
        "logits": len(forest.base),
        "features": ensemble.features,
        "importances": ensemble.importances(),
        "tree": None if tree is None else ensemble.describe(tree),
    }
    titles = {"trees": "Trees", "leaves": "Leaves", "depth": "Greatest depth", "logits": "Logits"}
    lines += [f"{title}: {report[key]:,}" for key, title in titles.items()]
    lines += [f"Features split on: {len(used):,}", "Share of the gain:"]
    lines += [
        f"  {x:6.1%}  {_display.printable(name)}" for name, x in report["importances"].items()
    ]
    return "\n".join(lines if tree is None else [*lines, "", report["tree"]]), report


def _report_signature(export: Export) -> tuple[list[str], Json]:
    lines, inputs = [f"Inputs of the signature {export.signature_key!r}:"], {}
    for name, info in sorted(export.signature.inputs.items()):
        dtype = "composite" if info.HasField("composite_tensor") else tf.as_dtype(info.dtype).name
        known = not info.tensor_shape.unknown_rank
        shape = tf.TensorShape(info.tensor_shape).as_list() if known else None
        inputs[name] = {"dtype": dtype, "shape": shape}
        lines.append(f"  {_display.printable(name)}: {dtype} {shape if known else 'of any shape'}")
    return lines, {"signature": export.signature_key, "inputs": inputs}


def _report_features(forest: Forest) -> tuple[list[str], Json]:
    lines, inputs = [f"Inputs of this {forest.metadata['library']} model:"], {}
    for name, categories, _ in forest.features:
        dtype = np.dtype(forest.input_dtype).name
        if categories:
            kinds = set(map(type, categories))
            dtype = "string" if str in kinds else "float64" if float in kinds else "int64"
        inputs[name] = {"dtype": dtype, "shape": [None]}
        count = f", {len(categories):,} categories" if categories else ""
        lines.append(f"  {_display.printable(name)}: {dtype}{count}")
    return lines, {"signature": None, "inputs": inputs}
