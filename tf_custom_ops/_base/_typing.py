"""Types that several parts of the package name."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

import narwhals.stable.v2 as nw
import tensorflow as tf
from numpy.typing import ArrayLike

Leaf = TypeVar("Leaf")

# An object of pandas, Polars, pyarrow or DuckDB. None of them need be installed.
Foreign: TypeAlias = Any
Frame: TypeAlias = nw.DataFrame[Foreign]

# Beam checks annotations against the elements of a pipeline, and picks its coders by them.
Untyped: TypeAlias = Any

# A config or a header, as JSON can hold it.
Json: TypeAlias = Mapping[str, Any]

# A structure as `tf.nest` and `keras.tree` walk it.
Nested: TypeAlias = (
    Leaf | tuple["Nested[Leaf]", ...] | list["Nested[Leaf]"] | Mapping[Hashable, "Nested[Leaf]"]
)


class ArrowStreamable(Protocol):
    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


class LazyFrame(Protocol):
    def collect_schema(self) -> object: ...


# Numbers, a table, or batches of either. docs/reference/tables.md lists the kinds.
Data: TypeAlias = (
    ArrayLike | tf.Tensor | tf.SparseTensor | ArrowStreamable | LazyFrame | Iterable[object]
)
# The name of a column, or several.
Names: TypeAlias = Hashable | Iterable[Hashable]
# The name of the column that holds the weights, or the weights themselves.
Weights: TypeAlias = str | ArrayLike
