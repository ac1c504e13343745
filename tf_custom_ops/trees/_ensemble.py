"""The public `Ensemble` and `load`, and the report of the `inspect` command."""

from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from tf_custom_ops._base import Json, check_integer, files
from tf_custom_ops._graphs import model_files
from tf_custom_ops.trees import _display, _xgboost
from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._nodes import Leaf, Tree, depth_first

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Ensemble:
    """The trees of an export, which `load` returns. `len` gives their number.

    The model's logits are the sum of one leaf from each tree.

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
    >>> trees.feature_matrix(rows).tolist()
    [[0.5, 2.0], [-1.0, nan]]
    >>> trees.save_xgboost("model.json", rows)
    """

    def __init__(self, export: Export) -> None:
        self._export, self._forest = export, export.forest

    def __len__(self) -> int:
        return len(self._forest.trees)

    def __repr__(self) -> str:
        return f"<Ensemble of {len(self)} trees on {len(self._forest.features)} features>"

    @property
    def features(self) -> list[str]:
        """A name for each thing that the trees split on, such as `miles` or `origin=EWR`.

        A feature that the graph computes is named after the inputs that it reads, as `f(miles)`.
        """
        return list(self._forest.features)

    def importances(self) -> dict[str, float]:
        """Returns each input's share of the gain of all splits, largest first."""
        gains = self._forest.gains
        total = sum(map(abs, gains.values())) or 1.0
        return {name: gains[name] / total for name in sorted(gains, key=lambda name: -gains[name])}

    def describe(self, tree: int) -> str:
        """Returns the tree with this index as text. A leaf shows what it adds to the logits."""
        return _display.describe(self._tree(tree), self._forest.features)

    def plot(self, tree: int) -> "Figure":
        """Draws the tree with this index in a new pyplot figure. It needs the extra `plot`."""
        return _display.plot(self._tree(tree), self._forest.features, f"Tree {tree}")

    def feature_matrix(self, inputs: object) -> np.ndarray:
        """Returns a float32 matrix with a column for each of `features`.

        A category's column counts how often a row has it. An infinity becomes the largest float32,
        since XGBoost refuses it.

        Args:
            inputs: A dict or a frame with a column for each input of the signature, or the path of
                an .npz file of them. If there is one input, its values alone will do.
        """
        return _xgboost.to_finite(self._export.feature_matrix(inputs))

    def save_xgboost(
        self, path: files.AnyPath, inputs: object, *, output_margin: bool = False
    ) -> None:
        """Writes the trees as a model of XGBoost, which predicts from `feature_matrix`.

        It has the objective of the export's head, so a classifier's file predicts probabilities.

        Args:
            path: The file to write, as a path or a URL. XGBoost expects the suffix .json.
                If writing fails, an earlier file stays.
            inputs: Typical rows, as for `feature_matrix`. SHAP values need the number of rows that
                reach each node, which an export does not hold, so it is counted on these.
            output_margin: Whether the file is to predict the logits, whatever the head.
        """
        if not self._forest.features:
            raise ValueError("the trees have no split, and a model of XGBoost needs a feature")
        head, logits = self._export.outputs_for, self._forest.logits
        objective = _xgboost.LOGITS if output_margin else _xgboost.find_objective(head, logits)
        matrix = self.feature_matrix(inputs)
        if not len(matrix):
            raise ValueError("inputs must have at least one row, got 0")
        files.write(files.locate(path), _xgboost.to_json(self._forest, objective, matrix).encode())

    def _tree(self, index: int) -> Tree:
        if not self._forest.trees:
            raise ValueError(f"there is no tree {index!r}: the model has none")
        return self._forest.trees[check_integer(index, "tree", 0, len(self) - 1)]


def load(path: files.AnyPath, tags: model_files.Tags = None) -> Ensemble:
    """Opens the trees of a model that a BoostedTrees estimator exported.

    Args:
        path: The folder that holds saved_model.pb, as a path or a URL of `tf.io.gfile`.
        tags: Which graph to read, if there are several. By default, `serve`.

    Raises:
        FileNotFoundError: `path` holds no model.
        ValueError: The model is damaged or has no trees, or `tags` selects no graph.

    Here the folder `old_model` holds a BoostedTreesClassifier with the features `x` and `y`:

    >>> trees = tfco.trees.load("old_model")
    >>> trees.features
    ['x', 'y']
    >>> {name: round(share, 2) for name, share in trees.importances().items()}
    {'y': 0.57, 'x': 0.43}
    """
    return Ensemble(Export(path, tags))


def inspect(path: files.AnyPath, tags: model_files.Tags, tree: int | None) -> tuple[str, Json]:
    """Reports a model's inputs, size and importances, as text and as a JSON object."""
    export = Export(path, tags)
    ensemble, forest = Ensemble(export), export.forest
    lines, inputs = [f"Inputs of the signature {export.signature_key!r}:"], {}
    for name, info in sorted(export.signature.inputs.items()):
        dtype = "composite" if info.HasField("composite_tensor") else tf.as_dtype(info.dtype).name
        known = not info.tensor_shape.unknown_rank
        shape = tf.TensorShape(info.tensor_shape).as_list() if known else None
        inputs[name] = {"dtype": dtype, "shape": shape}
        lines.append(f"  {_display.printable(name)}: {dtype} {shape if known else 'of any shape'}")
    report: Json = {
        "ok": True,
        "signature": export.signature_key,
        "inputs": inputs,
        "trees": len(forest.trees),
        "leaves": sum(isinstance(node, Leaf) for nodes in forest.trees for node in nodes),
        "depth": max((x.depth for nodes in forest.trees for x in depth_first(nodes)), default=0),
        "logits": forest.logits,
        "features": forest.features,
        "importances": ensemble.importances(),
        "tree": None if tree is None else ensemble.describe(tree),
    }
    titles = {"trees": "Trees", "leaves": "Leaves", "depth": "Greatest depth", "logits": "Logits"}
    lines += [f"{title}: {report[key]:,}" for key, title in titles.items()]
    lines += [f"Features split on: {len(forest.features):,}", "Share of the gain:"]
    lines += [
        f"  {x:6.1%}  {_display.printable(name)}" for name, x in report["importances"].items()
    ]
    return "\n".join(lines if tree is None else [*lines, "", report["tree"]]), report
