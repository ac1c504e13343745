"""Opens each estimator's docstring with an example that runs. Their own are only sketches."""

import inspect

from tensorflow_estimator.python.estimator.canned import boosted_trees

_EXAMPLES = {
    boosted_trees.BoostedTreesClassifier: """
>>> def rows():
...     return {"x": tf.constant([1.0, 2.0, 3.0, 4.0])}, tf.constant([0, 0, 1, 1])
>>> columns = [tf.feature_column.numeric_column("x")]
>>> model = tfco.estimator.BoostedTreesClassifier(columns, 1, n_trees=1, max_depth=1)
>>> float(model.train(rows).evaluate(rows, steps=1)["accuracy"])
1.0
""",
    boosted_trees.BoostedTreesRegressor: """
>>> def rows():
...     return {"x": tf.constant([1.0, 2.0, 3.0, 4.0])}, tf.constant([0.0, 0.0, 8.0, 8.0])
>>> columns = [tf.feature_column.numeric_column("x")]
>>> model = tfco.estimator.BoostedTreesRegressor(columns, 1, n_trees=1, learning_rate=1.0)
>>> float(model.train(rows).evaluate(rows, steps=1)["average_loss"])
0.0
""",
    boosted_trees.BoostedTreesEstimator: """
>>> def rows():
...     return {"x": tf.constant([1.0, 2.0, 3.0, 4.0])}, tf.constant([0.0, 0.0, 8.0, 8.0])
>>> columns, head = [tf.feature_column.numeric_column("x")], tfco.estimator.RegressionHead()
>>> model = tfco.estimator.BoostedTreesEstimator(columns, 1, head, n_trees=1, learning_rate=1.0)
>>> float(model.train(rows).evaluate(rows, steps=1)["average_loss"])
0.0
""",
}

for _estimator, _example in _EXAMPLES.items():
    _summary, _, _details = inspect.cleandoc(_estimator.__doc__ or "").partition("\n")
    _estimator.__doc__ = f"{_summary}\n{_example}{_details}"
