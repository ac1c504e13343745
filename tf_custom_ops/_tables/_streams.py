"""Tables that their own library reads in batches: Parquet datasets, lazy frames and queries."""

import abc
import sys
from collections.abc import Iterator, Sequence

import narwhals.stable.v2 as nw
from narwhals.dependencies import get_duckdb, get_polars

from tf_custom_ops._tables._frames import as_frame, is_instance, is_series
from tf_custom_ops._tables._names import Name
from tf_custom_ops._typing import Foreign

_BATCH_ROWS = 2**17


class Stream(abc.ABC):
    """Its batches are Polars frames or Arrow's record batches, all of one schema."""

    can_repeat = True

    def __init__(self, source: Foreign) -> None:
        self._source = source

    @abc.abstractmethod
    def empty(self) -> Foreign:
        """Returns a frame with all columns and no rows."""

    @abc.abstractmethod
    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        """Yields frames that have these columns, at least."""

    @abc.abstractmethod
    def head(self, names: Sequence[Name], count: int) -> Foreign | None:
        """Returns the first rows. None means that every batch has every column anyway."""


class _ArrowDataset(Stream):
    def empty(self) -> Foreign:
        return self._source.schema.empty_table()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        # Its threads would read on while we work, without a bound.
        return self._source.to_batches(
            columns=list(names), batch_readahead=1, fragment_readahead=1, use_threads=False
        )

    def head(self, names: Sequence[Name], count: int) -> Foreign:
        return self._source.head(count, columns=list(names))


class _LazyFrame(Stream):
    def empty(self) -> Foreign:
        return get_polars().DataFrame(schema=self._source.collect_schema())

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._select(names).collect_batches(chunk_size=_BATCH_ROWS)

    def head(self, names: Sequence[Name], count: int) -> Foreign:
        return self._select(names).head(count).collect()

    def _select(self, names: Sequence[Name]) -> Foreign:
        """By place, since Polars reads some names as patterns."""
        places = {name: place for place, name in enumerate(self._source.collect_schema())}
        return self._source.select(get_polars().nth([places[name] for name in names]))


class _Relation(Stream):
    def empty(self) -> Foreign:
        return _reader(self._source.limit(0)).read_all()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return _reader(self._select(names))

    def head(self, names: Sequence[Name], count: int) -> Foreign:
        return _reader(self._select(names).limit(count)).read_all()

    def _select(self, names: Sequence[Name]) -> Foreign:
        quoted = ('"' + str(name).replace('"', '""') + '"' for name in names)
        return self._source.project(", ".join(quoted))


class _ArrowStream(Stream):
    can_repeat = False

    def __init__(self, source: Foreign) -> None:
        super().__init__(_reader(source))

    def empty(self) -> Foreign:
        return self._source.schema.empty_table()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._source

    def head(self, names: Sequence[Name], count: int) -> None:
        return None


def stream_kind(data: object) -> type[Stream] | None:
    """Touches nothing. A `RecordBatchReader` is no stream here, but an iterator of batches."""
    data = _native(data)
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
    return kind(_native(data))


def _native(data: object) -> object:
    return data.to_native() if isinstance(data, nw.LazyFrame) else data


def _reader(source: Foreign) -> Foreign:
    import pyarrow

    return pyarrow.RecordBatchReader.from_stream(source)
