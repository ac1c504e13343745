"""The report of `python -m tf_custom_ops inspect`."""

import dataclasses

import tensorflow as tf

from tf_custom_ops._base import files
from tf_custom_ops.saved_model import _files as model_files
from tf_custom_ops.trees._ensemble import Ensemble
from tf_custom_ops.trees._export import Export
from tf_custom_ops.trees._nodes import Leaf, depth_first
from tf_custom_ops.trees._text import printable


@dataclasses.dataclass(frozen=True)
class Input:
    dtype: str
    shape: list[int | None] | None

    def __str__(self) -> str:
        return f"{self.dtype} {'of any shape' if self.shape is None else self.shape}"


@dataclasses.dataclass(frozen=True)
class Inspection:
    """Its fields are the keys of `inspect --json`."""

    signature: str
    inputs: dict[str, Input]
    trees: int
    leaves: int
    depth: int
    logits: int
    features: list[str]
    importances: dict[str, float]
    tree: str | None

    def __str__(self) -> str:
        sizes = {
            "Trees": self.trees,
            "Leaves": self.leaves,
            "Greatest depth": self.depth,
            "Logits": self.logits,
            "Features split on": len(self.features),
        }
        return "\n".join(
            [
                f"Inputs of the signature {self.signature!r}:",
                *(f"  {printable(name)}: {spec}" for name, spec in self.inputs.items()),
                *(f"{name}: {size:,}" for name, size in sizes.items()),
                "Share of the gain:",
                *(f"  {share:6.1%}  {printable(name)}" for name, share in self.importances.items()),
                *([] if self.tree is None else ["", self.tree]),
            ]
        )


def inspect(path: files.AnyPath, tags: model_files.Tags, tree: int | None) -> Inspection:
    export = Export(path, tags)
    ensemble = Ensemble(export)
    trees = ensemble._forest.trees
    inputs = {}
    for name, info in sorted(export.meta_graph.signature_def[export.signature].inputs.items()):
        shape = tf.TensorShape(info.tensor_shape)
        dtype = "composite" if info.HasField("composite_tensor") else tf.as_dtype(info.dtype).name
        inputs[name] = Input(dtype, None if shape.rank is None else shape.as_list())
    return Inspection(
        export.signature,
        inputs,
        trees=len(trees),
        leaves=sum(isinstance(node, Leaf) for nodes in trees for node in nodes),
        depth=max((visit.depth for nodes in trees for visit in depth_first(nodes)), default=0),
        logits=export.logits,
        features=ensemble.features,
        importances=ensemble.importances(),
        tree=None if tree is None else ensemble.describe(tree),
    )
