"""Tables that their own library reads in batches: Parquet datasets, lazy frames and queries."""

import abc
import sys
from collections.abc import Iterator, Sequence

from narwhals.dependencies import get_duckdb, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables._frames import (
    as_frame,
    is_instance,
    is_series,
    require_version,
    to_native,
)
from tf_custom_ops._tables._names import Name

_BATCH_ROWS = 2**17


class Stream(abc.ABC):
    """Its batches are Polars frames or Arrow's record batches, all of one schema."""

    can_repeat = True
    # Whether reading some rows leaves them there. A query may draw on a reader, and use it up.
    can_peek = False

    def __init__(self, source: Foreign) -> None:
        self._source = source

    @abc.abstractmethod
    def empty(self) -> Foreign:
        """Returns a frame with all columns and no rows."""

    @abc.abstractmethod
    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        """Yields frames that have these columns, at least."""


class _ArrowDataset(Stream):
    can_peek = True

    def empty(self) -> Foreign:
        return self._source.schema.empty_table()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        # Its threads would read on while we work, without a bound.
        return self._source.to_batches(
            columns=list(names), batch_readahead=1, fragment_readahead=1, use_threads=False
        )


class _LazyFrame(Stream):
    def empty(self) -> Foreign:
        require_version(get_polars())
        return get_polars().DataFrame(schema=self._source.collect_schema())

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        # By place, since Polars reads some names as patterns.
        places = {name: place for place, name in enumerate(self._source.collect_schema())}
        selected = self._source.select(get_polars().nth([places[name] for name in names]))
        return selected.collect_batches(chunk_size=_BATCH_ROWS)


class _Relation(Stream):
    def empty(self) -> Foreign:
        return _reader(self._source.limit(0)).read_all()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        quoted = ('"' + str(name).replace('"', '""') + '"' for name in names)
        reader = _reader(self._source.project(", ".join(quoted)))
        has_enums = any(map(get_pyarrow().types.is_dictionary, reader.schema.types))
        return map(_with_ordered_enums, reader) if has_enums else reader


class _ArrowStream(Stream):
    can_repeat = False

    def __init__(self, source: Foreign) -> None:
        super().__init__(_reader(source))

    def empty(self) -> Foreign:
        return self._source.schema.empty_table()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._source


def stream_kind(data: object) -> type[Stream] | None:
    """Touches nothing. A `RecordBatchReader` is no stream here, but an iterator of batches."""
    data = to_native(data)
    if is_instance(data, sys.modules.get("pyarrow.dataset"), "Dataset"):
        return _ArrowDataset
    if is_instance(data, get_polars(), "LazyFrame"):
        return _LazyFrame
    if is_instance(data, get_duckdb(), "DuckDBPyRelation"):
        return _Relation
    if not hasattr(type(data), "__arrow_c_stream__") or isinstance(data, Iterator):
        return None
    return None if is_series(data) or as_frame(data, "data") is not None else _ArrowStream


def open_stream(data: object) -> Stream | None:
    if (kind := stream_kind(data)) is None:
        return None
    return kind(to_native(data))


def _with_ordered_enums(batch: Foreign) -> Foreign:
    """DuckDB sorts an ENUM by its categories, but gives it as a dictionary without an order."""
    coded = get_pyarrow().DictionaryArray
    columns = [
        coded.from_arrays(c.indices, c.dictionary, ordered=True) if isinstance(c, coded) else c
        for c in batch.columns
    ]
    return get_pyarrow().record_batch(columns, names=batch.schema.names)


def _reader(source: Foreign) -> Foreign:
    import pyarrow

    require_version(pyarrow)
    return pyarrow.RecordBatchReader.from_stream(source)
