"""Saves a traced `preprocessing_fn` as the SavedModel that Transform would."""

import collections
import uuid
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tf_custom_ops._base import files
from tf_custom_ops._base.tf_private import forget_initializer, resource_of
from tf_custom_ops.saved_model import _files as model_files
from tf_custom_ops.saved_model import _graph
from tf_custom_ops.transform._notes import Notes

_FILLERS = {"InitializeTableFromTextFileV2", "InitializeTableV2", "LookupTableImportV2"}
_FILLERS |= {"InitializeTableFromDataset"}


def save(
    function: tf.types.experimental.ConcreteFunction,
    kept: Iterable[object],
    notes: Notes,
    folder: str,
) -> None:
    """`kept` are the objects that the function made. It may also use others that exist already."""
    filled = {op.inputs[0].ref() for op in function.graph.get_operations() if op.type in _FILLERS}
    resources = []
    for handle, placeholder in function.graph.captures:
        if (resource := resource_of(handle)) is not None:
            resources.append(resource)
            if placeholder.ref() in filled:  # From tensors that exist only inside the function.
                forget_initializer(resource)
    module = tf.Module()
    module.transform_fn = function
    module.kept = [*kept, *resources, *function.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with files.os_errors():
        tf.saved_model.save(module, folder, signatures={}, options=options)
    _rename_tables(Path(folder))
    notes.write(Path(folder))


def _rename_tables(folder: Path) -> None:
    """TensorFlow names a table after the local path of its file, which is not for others to see."""
    model = model_files.read_model(str(folder))
    names = collections.defaultdict[bytes, str](lambda: f"hash_table_{uuid.uuid4()}")
    for node in _graph.all_nodes(model.meta_graphs[0].graph_def):
        if node.op == "HashTableV2" and b"/" in node.attr.get("shared_name", AttrValue()).s:
            node.attr["shared_name"].s = names[node.attr["shared_name"].s].encode()
    if names:
        model_files.write_model(model, folder)
        (folder / "fingerprint.pb").unlink(missing_ok=True)  # It describes the graph as it was.
