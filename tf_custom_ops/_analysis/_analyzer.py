"""What every analyzer does."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from tf_custom_ops import _tables

Arrays = dict[str, np.ndarray]

Result = TypeVar("Result", covariant=True)
Self = TypeVar("Self")


class Analyzer(Protocol[Result]):
    """Gathers something from batches. It can be pickled, and works only eagerly."""

    def update(self, batch: _tables.Batch) -> None: ...

    def merge(self: Self, other: Self) -> None:
        """Adds what an analyzer of the same arguments has seen, and leaves that one as it is."""

    def finish(self) -> Result:
        """Changes nothing, so more batches may follow."""


def feed(
    analyzers: Sequence[Analyzer[object]],
    table: _tables.Table,
    columns: Sequence[_tables.Name],
    verbose: bool = False,
) -> None:
    """Reads `columns` once for all analyzers."""
    for batch in table.batches(columns, verbose=verbose):
        for analyzer in analyzers:
            analyzer.update(batch)
