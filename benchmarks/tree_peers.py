"""A forest in YDF and in ONNX Runtime, each as a call that gives the raw scores of its last output.

Neither reads all the models that we compare, so both are handed the trees themselves. They are
spared the link, and take float32 values without NaN.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from tf_custom_ops.trees._forest import Forest, Operator, Tree
from tf_custom_ops.trees._packing import floor_to_float32

Call = Callable[[], object]


def in_ydf(forest: Forest, matrix: np.ndarray, threads: int, folder: Path | None = None) -> Call:
    """`predict` with the engine that YDF finds fastest, on a dict of columns.

    Building the model is slow, so it is kept in `folder`.
    """
    import ydf

    ydf.verbose(0)
    categorical = {tree.feature[node] for tree in forest.trees for node in tree.categories}
    data = {
        f"x{i}": column.astype(int).astype("S") if i in categorical else column.astype(np.float32)
        for i, column in enumerate(matrix.T)
    }
    with tempfile.TemporaryDirectory() as scratch:
        if not (path := folder or Path(scratch, "model")).exists():
            _ydf_model(forest, data).save(str(path))
        model = ydf.load_model(str(path))
    return partial(model.predict, data, num_threads=threads)


def _ydf_model(forest: Forest, data: dict[str, np.ndarray]) -> object:
    import ydf

    # A model can only be made by training, so a throwaway one has its trees replaced.
    learner = ydf.GradientBoostedTreesLearner(
        "y", task=ydf.Task.REGRESSION, num_trees=1, validation_ratio=0.0, min_vocab_frequency=1
    )
    rows = max(100, len(data["x0"]))
    sample = {name: np.resize(column, rows) for name, column in data.items()}
    model = learner.train(sample | {"y": np.arange(float(rows))}, verbose=0)
    model.remove_tree(0)
    model.set_initial_predictions([forest.base[-1] / forest.divisor])
    places = {feature.name: feature.column_idx for feature in model.input_features()}
    specs = model.data_spec().columns

    def subtree(tree: Tree, limits: np.ndarray, node: int) -> ydf.tree.AbstractNode:
        if tree.yes[node] < 0:
            value = tree.values[node, -1] / forest.divisor
            return ydf.tree.Leaf(ydf.tree.RegressionValue(num_examples=1, value=value))
        place = places[f"x{tree.feature[node]}"]
        yes, no = (subtree(tree, limits, child) for child in (tree.yes[node], tree.no[node]))
        # The fast engines need missing values to go where the typical one does.
        if node in tree.categories:
            spec, names = specs[place].categorical, (str(int(x)) for x in tree.categories[node])
            mask = [spec.items[name].index for name in names if name in spec.items]
            test = ydf.tree.CategoricalIsInCondition(
                missing=spec.most_frequent_value in mask, score=0, attribute=place, mask=mask
            )
            return ydf.tree.NonLeaf(condition=test, pos_child=yes, neg_child=no)
        missing = bool(specs[place].numerical.mean >= limits[node])
        test = ydf.tree.NumericalHigherThanCondition(
            missing=missing, score=0, attribute=place, threshold=limits[node]
        )
        return ydf.tree.NonLeaf(condition=test, pos_child=no, neg_child=yes)

    for tree in forest.trees:
        model.add_tree(ydf.tree.Tree(subtree(tree, _lowest_no(tree), 0)))
    return model


def in_onnx_runtime(forest: Forest, matrix: np.ndarray, threads: int) -> Call:
    """A graph of one TreeEnsemble, on a matrix in row order."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    trees = [tree for tree in forest.trees if tree.yes[0] >= 0]
    sizes = [len(tree.yes) for tree in trees]
    roots = np.cumsum(sizes) - sizes
    is_split = np.concatenate([tree.yes >= 0 for tree in trees])
    # Splits and leaves are numbered apart.
    numbers = np.where(is_split, is_split.cumsum(), (~is_split).cumsum()) - 1

    def at_splits(field: Callable[[Tree], np.ndarray]) -> np.ndarray:
        return np.concatenate([np.broadcast_to(field(x), x.yes.shape) for x in trees])[is_split]

    def floats(values: np.ndarray) -> TensorProto:
        return numpy_helper.from_array(values.astype(np.float32))

    starts = np.repeat(roots, sizes)[is_split]
    yes, no = starts + at_splits(lambda x: x.yes), starts + at_splits(lambda x: x.no)
    leaves = np.concatenate([tree.values[:, -1] for tree in trees])[~is_split] / forest.divisor
    lone = sum(tree.values[0, -1] for tree in forest.trees if tree.yes[0] < 0)
    leaves[: (trees[0].yes < 0).sum()] += (forest.base[-1] + lone) / forest.divisor
    sets = [np.append(x, np.nan) for tree in trees for _, x in sorted(tree.categories.items())]
    below, member = 1, 6
    modes = np.where(at_splits(lambda x: x.operator) == Operator.ONE_OF, member, below)
    ensemble = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["raw"],
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=numbers[roots].tolist(),
        nodes_featureids=at_splits(lambda x: x.feature).tolist(),
        nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
        nodes_splits=floats(at_splits(_lowest_no)),
        nodes_truenodeids=numbers[yes].tolist(),
        nodes_trueleafs=np.int64(~is_split[yes]).tolist(),
        nodes_falsenodeids=numbers[no].tolist(),
        nodes_falseleafs=np.int64(~is_split[no]).tolist(),
        leaf_targetids=[0] * len(leaves),
        leaf_weights=floats(leaves),
        membership_values=floats(np.concatenate(sets)) if sets else None,
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, width])]
        for name, width in (("x", matrix.shape[1]), ("raw", 1))
    )
    model = helper.make_model_gen_version(
        helper.make_graph([ensemble], "trees", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return partial(session.run, None, {"x": matrix.astype(np.float32)})


def checked(call: Call, expected: object) -> Call:
    """The peers add in float32, and in an order of their own."""
    np.testing.assert_allclose(np.ravel(call()), np.ravel(expected), rtol=1e-4, atol=1e-4)
    return call


def _lowest_no(tree: Tree) -> np.ndarray:
    """Returns for each `<` or `<=` the lowest float32 that fails it."""
    above = np.nextafter(
        floor_to_float32(np.asarray(tree.threshold, np.float64)), np.float32(np.inf)
    )
    return np.where(tree.operator == Operator.AT_MOST, above, tree.threshold).astype(np.float32)
