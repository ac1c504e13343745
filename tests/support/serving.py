"""Serves an export in a process that has not imported the plugin."""

import pickle
import textwrap

from support import run_python

_SERVE = """
import pathlib, pickle, sys
import tensorflow as tf

export = pathlib.Path(sys.argv[1])
request = pickle.loads(export.with_name("request").read_bytes())
loaded = tf.saved_model.load(export)
answers = [dict(loaded.serve(request))]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    graph = tf.compat.v1.saved_model.load(session, ["serve"], str(export))
    signature = graph.signature_def["serving_default"]
    feeds = {info.name: request[name] for name, info in signature.inputs.items()}
    answers.append(session.run({n: i.name for n, i in signature.outputs.items()}, feeds))
assert "tf_custom_ops" not in sys.modules
"""
_REPORT = 'export.with_name("answers").write_bytes(pickle.dumps(answers))'


def served_without_the_plugin(export, request, then=""):
    """Returns the answers in Python and in a session, and those that the code `then` appends."""
    export.with_name("request").write_bytes(pickle.dumps(request))
    run_python("\n".join([_SERVE, textwrap.dedent(then), _REPORT]), export)
    return pickle.loads(export.with_name("answers").read_bytes())
