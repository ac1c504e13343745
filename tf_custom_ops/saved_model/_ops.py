"""The names of the ops that old models use."""

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tf_custom_ops._base import tf_private

_PREFIX = "Tfco>"
ENSEMBLE_HANDLE = "BoostedTreesEnsembleResourceHandleOp"
QUANTILE_HANDLE = "BoostedTreesQuantileStreamResourceHandleOp"
CREATE_ENSEMBLE = "BoostedTreesCreateEnsemble"
GET_BOUNDARIES = "BoostedTreesQuantileStreamResourceGetBucketBoundaries"
BUCKETIZE = "BoostedTreesBucketize"
PREDICT = "BoostedTreesPredict"
# Of tf.contrib, in Transform graphs of early 2019.
CONTRIB_BUCKETIZE = "BucketizeWithInputBoundaries"
# Every model of tf.contrib.boosted_trees has some of these.
_CONTRIB_TREE_OPS = {
    "CreateTreeEnsembleVariable",
    "DecisionTreeEnsembleResourceHandleOp",
    "GradientTreesPrediction",
    "GradientTreesPredictionVerbose",
    "TreeEnsembleDeserialize",
}


def old_name(op: str) -> str:
    """Returns the name that `op` had in TensorFlow 2.8.4, without the prefix of this plugin."""
    return op.removeprefix(_PREFIX)


def is_handle(node: NodeDef) -> bool:
    return old_name(node.op) in (ENSEMBLE_HANDLE, QUANTILE_HANDLE)


def is_ours(op: str) -> bool:
    return op.startswith(_PREFIX) or "BoostedTrees" in op or op == CONTRIB_BUCKETIZE


def tensorflow_lacks(op: str) -> bool:
    """Whether this TensorFlow could not run `op` without the plugin."""
    return is_ours(op) or not tf_private.has_kernel(op)


def refuse_contrib_trees(ops: set[str]) -> None:
    """Raises ValueError for a model of tf.contrib.boosted_trees, whose ops are other ones."""
    if found := sorted(op for op in ops & _CONTRIB_TREE_OPS if tensorflow_lacks(op)):
        raise ValueError(
            f"models of tf.contrib.boosted_trees are not supported, and this one has their op "
            f"{found[0]}. Only those of tf.estimator.BoostedTrees* are"
        )
