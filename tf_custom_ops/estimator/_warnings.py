"""Takes a warning that no longer holds from the old estimator, and gives it one that it lacks."""

import functools
import warnings
from typing import Any

from tensorflow_estimator.python.estimator.canned import boosted_trees

_Base = boosted_trees._BoostedTreesBase
_explain = _Base.experimental_predict_with_explanations


@functools.wraps(_explain)
def _explain_with_warning(self: Any, *args: Any, **kwargs: Any) -> Any:
    group = boosted_trees._group_features_by_num_buckets_and_split_type
    *_, split_types = group(self._sorted_feature_columns, num_quantiles=2)
    if any(boosted_trees._EQUALITY_SPLIT in types for types in split_types):
        warnings.warn(
            "As in TensorFlow 2.8, every split on a categorical column is credited to "
            f"{self._feature_col_names[0]!r}. For contributions by column, wrap categorical "
            "columns in indicator_column and train again.",
            stacklevel=2,
        )
    return _explain(self, *args, **kwargs)


_Base.experimental_predict_with_explanations = _explain_with_warning

# Each constructor says that its kernels will be removed, and names a successor.
for _estimator in _Base.__subclasses__():
    _estimator.__init__ = _estimator.__init__.__wrapped__
