"""Data in memory is read in slices, so that Ctrl-C is heard and no whole column is copied."""

from collections.abc import Collection

from tf_custom_ops._tables._column import Column
from tf_custom_ops._tables._errors import invalid_argument

_VALUES_IN_A_SLICE = 2**22
_FEWEST_SLICE_ROWS, _MOST_SLICE_ROWS = 2**14, 2**18


def plan_slices(columns: Collection[Column], weights: Column | None) -> list[slice] | None:
    """Returns the slices to read the columns in, or None to read them whole."""
    num_weights = None if weights is None else weights.num_rows
    for column in columns:
        if weights and num_weights not in (None, 1) and column.num_rows not in (None, num_weights):
            raise invalid_argument(
                f"{weights.label} has {num_weights} rows, but {column.label} has {column.num_rows}"
            )
    lengths = {column.num_rows for column in columns}
    num_rows = lengths.pop() if len(lengths) == 1 else None
    if num_rows is None or num_rows <= _FEWEST_SLICE_ROWS:
        return None
    if not (width := sum(column.width for column in columns)):
        return None
    step = min(max(_VALUES_IN_A_SLICE // width, _FEWEST_SLICE_ROWS), _MOST_SLICE_ROWS)
    slices, start = [], 0
    # A slice that spans two chunks is a copy, so only small chunks are joined.
    for end in sorted({end for column in columns for end in column.chunk_ends}):
        if end - start >= _FEWEST_SLICE_ROWS or end == num_rows:
            slices += [slice(row, min(row + step, end)) for row in range(start, end, step)]
            start = end
    return slices if len(slices) > 1 else None
