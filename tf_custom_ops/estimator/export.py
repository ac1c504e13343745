"""`tf.estimator.export`: what an exported model takes and gives.

Pass a function like this one to an estimator's `export_saved_model`:

>>> spec = tf.feature_column.make_parse_example_spec([tf.feature_column.numeric_column("x")])
>>> make_receiver = tfco.estimator.export.build_parsing_serving_input_receiver_fn(spec)
>>> with tf.Graph().as_default():
...     receiver = make_receiver()
>>> list(receiver.receiver_tensors), list(receiver.features)
(['examples'], ['x'])
"""

from tensorflow_estimator.python.estimator.export.export_lib import (
    ClassificationOutput,
    EvalOutput,
    ExportOutput,
    PredictOutput,
    RegressionOutput,
    ServingInputReceiver,
    TensorServingInputReceiver,
    build_parsing_serving_input_receiver_fn,
    build_raw_serving_input_receiver_fn,
)

__all__ = [
    "ClassificationOutput",
    "EvalOutput",
    "ExportOutput",
    "PredictOutput",
    "RegressionOutput",
    "ServingInputReceiver",
    "TensorServingInputReceiver",
    "build_parsing_serving_input_receiver_fn",
    "build_raw_serving_input_receiver_fn",
]
