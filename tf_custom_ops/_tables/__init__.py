"""Turns any data into batches of named columns, and those into tensors.

A `Table` yields `Batch`es of `Column`s. Whichever library holds a column, it is read as an `Array`,
which `conversions` prepares for a kernel and `casting` turns into a tensor of a given spec.
`specs` finds that spec. docs/reference/tables.md has the rules.
"""

# ruff: noqa: F401

from tf_custom_ops._tables import casting, conversions, examples, specs, text_index
from tf_custom_ops._tables._array import (
    Array,
    Text,
    concat_ranges,
    if_any,
    splits_of,
    view_of,
    zero_copy_tensor,
)
from tf_custom_ops._tables._batch import Batch
from tf_custom_ops._tables._column import (
    WHOLE,
    Column,
    Name,
    as_numbers,
    describe,
    is_one_row,
    is_table,
    nest,
    pick_numbers,
    read_columns,
    require,
    split_columns,
    to_array,
)
from tf_custom_ops._tables._frames import (
    as_float_matrix,
    as_frame,
    can_take_rows,
    keys_to_frame,
    take_keys,
    to_frame,
    to_numpy,
    to_python,
)
from tf_custom_ops._tables._skipped import SkippedColumns
from tf_custom_ops._tables._sources import (
    can_repeat,
    first_components,
    is_batched,
    is_batches,
    is_list_of_arrays,
    is_read_in_batches,
    iterate,
    refuse_endless,
    refuse_paths,
)
from tf_custom_ops._tables._streams import open_stream
from tf_custom_ops._tables._table import PartOrder, Table
from tf_custom_ops._tables._tensors import (
    HALVES,
    KERNEL_DTYPES,
    AnyTensor,
    Keys,
    Shape,
    dense_shape,
    exact_dtype,
    is_tensor,
    prefix_errors,
    stored_values,
    value_shape,
    values_and_splits,
    with_stored_values,
)
from tf_custom_ops._tables._types import ColumnType
