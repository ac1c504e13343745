"""Saves a traced `preprocessing_fn` as the SavedModel that Transform would."""

from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf

from tf_custom_ops._tf_private import forget_initializer, resource_of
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
    tf.saved_model.save(module, folder, signatures={}, options=options)
    notes.write(Path(folder))
