"""Turns data as people hold it into batches of named tensors. Every call that takes data uses it.

docs/tables.md says what is accepted and how it is read.
"""

from tf_custom_ops._tables._batch import (
    Batch,
    dense_shape,
    naming,
    stored_values,
    with_stored_values,
)
from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._datasets import first_components, refuse_endless
from tf_custom_ops._tables._frames import as_frame
from tf_custom_ops._tables._keys import Keys
from tf_custom_ops._tables._names import (
    WHOLE,
    Name,
    describe,
    is_list_of_tables,
    is_table,
    nest,
    pick_numbers,
    read_columns,
    require,
)
from tf_custom_ops._tables._numbers import as_numbers, exact_dtype, to_array
from tf_custom_ops._tables._table import Pairs, Table, Wanted

__all__ = [
    "WHOLE",
    "Batch",
    "Column",
    "Keys",
    "Name",
    "Pairs",
    "Table",
    "Wanted",
    "as_frame",
    "as_numbers",
    "dense_shape",
    "describe",
    "exact_dtype",
    "first_components",
    "is_list_of_tables",
    "is_table",
    "naming",
    "nest",
    "pick_numbers",
    "read_columns",
    "refuse_endless",
    "require",
    "stored_values",
    "to_array",
    "with_stored_values",
]
