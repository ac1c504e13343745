"""Tables and group-by for tf.data."""

from tf_custom_ops import _groups
from tf_custom_ops._groups.statistics import *  # noqa: F403
from tf_custom_ops.data._aggregate import aggregate
from tf_custom_ops.data._examples import encode_examples
from tf_custom_ops.data._from_table import from_table
from tf_custom_ops.data._reducer import group_by_reducer

__all__ = ["aggregate", "encode_examples", "from_table", "group_by_reducer"]
__all__ += _groups.statistics.__all__

for _name in __all__:
    globals()[_name].__module__ = __name__  # Pickles name a class by its public path.
