"""Loads one graph of a SavedModel into a Session, as a server does."""

import contextlib
import copy

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_custom_ops._base import files, tf_private
from tf_custom_ops.saved_model import _errors, _signatures


def open_session(meta_graph: MetaGraphDef, folder: str, label: str) -> tf.compat.v1.Session:
    """Takes the variables and assets from `folder`. Raises ValueError, which names `label`."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    try:
        with session.graph.as_default():
            _load(session, meta_graph, folder)
    except (tf.errors.OpError, LookupError, TypeError, ValueError) as error:
        session.close()
        raise ValueError(f"{label} does not load: {_errors.summarize(error)}") from error
    return session


def _load(session: tf.compat.v1.Session, meta_graph: MetaGraphDef, folder: str) -> None:
    # The import clears the devices of the message that it is given.
    saver = tf.compat.v1.train.import_meta_graph(copy.deepcopy(meta_graph), clear_devices=True)
    if saver is not None:
        saver.restore(session, files.join(folder, "variables", "variables"))
    assets = tf_private.get_asset_tensors(folder, meta_graph)
    if init_ops := _signatures.init_ops(meta_graph):
        session.run(init_ops, assets)
        return
    # Transform's graphs name no init op. If a table cannot be filled, only its readers fail.
    with contextlib.suppress(tf.errors.OpError):
        session.run(tf.compat.v1.train.Scaffold.default_local_init_op(), assets)
