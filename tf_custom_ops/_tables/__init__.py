"""Turns data as people hold it into batches of named columns. Every call that takes data uses it.

A `Table` yields `Batch`es of `Column`s. Whatever held a column, it is read in one form, `Array`,
and from there as numbers, keys or other `conversions`. docs/reference/tables.md has the rules.
"""

from tf_custom_ops._tables import casting, conversions
from tf_custom_ops._tables._array import Array, if_any, runs, splits_of
from tf_custom_ops._tables._batch import Batch
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._datasets import first_components, is_batched, refuse_endless
from tf_custom_ops._tables._dense import KERNEL_DTYPES, as_numbers, to_array
from tf_custom_ops._tables._errors import naming
from tf_custom_ops._tables._frames import as_float_matrix, as_frame, can_take_rows
from tf_custom_ops._tables._kinds import (
    can_repeat,
    is_batches,
    is_list_of_arrays,
    is_read_in_batches,
    iterate,
    refuse_paths,
)
from tf_custom_ops._tables._memory import view_of, zero_copy_tensor
from tf_custom_ops._tables._names import (
    WHOLE,
    Name,
    describe,
    is_one_row,
    is_table,
    nest,
    pick_numbers,
    read_columns,
    require,
    split_columns,
)
from tf_custom_ops._tables._skipped import SkippedColumns
from tf_custom_ops._tables._streams import open_stream
from tf_custom_ops._tables._table import Table
from tf_custom_ops._tables._tensors import (
    HALVES,
    AnyTensor,
    Keys,
    Shape,
    dense_shape,
    exact_dtype,
    is_tensor,
    stored_values,
    to_plain,
    value_shape,
    with_stored_values,
)
from tf_custom_ops._tables._text import Text
from tf_custom_ops._tables._types import ColumnType
from tf_custom_ops._tables._writing import keys_to_frame, take_keys, to_frame, to_numpy, to_python

__all__ = [
    "HALVES",
    "KERNEL_DTYPES",
    "WHOLE",
    "AnyTensor",
    "Array",
    "Batch",
    "Column",
    "ColumnType",
    "Keys",
    "Name",
    "Shape",
    "SkippedColumns",
    "Table",
    "Text",
    "as_float_matrix",
    "as_frame",
    "as_numbers",
    "can_repeat",
    "can_take_rows",
    "casting",
    "conversions",
    "dense_shape",
    "describe",
    "exact_dtype",
    "first_components",
    "if_any",
    "is_batched",
    "is_batches",
    "is_list_of_arrays",
    "is_one_row",
    "is_read_in_batches",
    "is_table",
    "is_tensor",
    "iterate",
    "keys_to_frame",
    "naming",
    "nest",
    "open_stream",
    "pick_numbers",
    "read_columns",
    "refuse_endless",
    "refuse_paths",
    "require",
    "runs",
    "split_columns",
    "splits_of",
    "stored_values",
    "take_keys",
    "to_array",
    "to_frame",
    "to_numpy",
    "to_plain",
    "to_python",
    "value_shape",
    "view_of",
    "with_stored_values",
    "zero_copy_tensor",
]
