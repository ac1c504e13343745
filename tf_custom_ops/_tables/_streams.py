"""Tables that their library reads in batches: Arrow datasets, lazy frames and queries."""

from __future__ import annotations

import abc
import re
import sys
import threading
from collections.abc import Iterator, Sequence

from narwhals.dependencies import get_duckdb, get_polars, get_pyarrow

from tf_custom_ops._base import Foreign
from tf_custom_ops._tables._column import Name
from tf_custom_ops._tables._frames import (
    as_frame,
    is_instance,
    is_series,
    require_version,
    to_native,
)

_BATCH_ROWS, _HEAD_ROWS = 2**17, 1000
# Finding a slice may take time in proportion to its offset, so their number is bounded.
_MOST_SLICES = 64
# With threads, Arrow would read ahead without a bound while we work.
_ONE_AT_A_TIME = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}


class Stream(abc.ABC):
    """A table that its library reads in batches of one schema. The defaults suit pyarrow."""

    can_repeat = True

    def __init__(self, source: Foreign) -> None:
        self._source = source

    @property
    def can_peek(self) -> bool:
        """Whether reading rows is known not to consume them, as a query of a reader would."""
        return self.can_repeat

    def empty(self) -> Foreign:
        """Returns a frame with all columns and no rows."""
        return self._source.schema.empty_table()

    def head(self, names: Sequence[Name]) -> Foreign:
        """Returns the first rows of these columns. Needs `can_peek`."""
        return self._source.head(_HEAD_ROWS, columns=list(names))

    @abc.abstractmethod
    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        """Yields Polars frames or record batches that have at least these columns."""

    def count_rows(self) -> int | None:
        """Returns the number of rows if it is fixed, and can be found without a whole pass."""
        return None

    def parts(self) -> Sequence[Stream]:
        """Splits it, in order, into streams whose batches can be read independently."""
        return [self]


class _ArrowDataset(Stream):
    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._source.to_batches(columns=list(names), **_ONE_AT_A_TIME)

    def count_rows(self) -> int | None:
        file_format = getattr(self._source, "format", None)
        is_text = file_format is not None and file_format.default_extname in ("csv", "json")
        return None if is_text else self._source.count_rows(**_ONE_AT_A_TIME)

    def parts(self) -> Sequence[Stream]:
        """Returns a part for each row group of Parquet, and for each file of other formats."""
        # The public `get_fragments` refuses a dataset that has a filter.
        schema, condition = self._source.schema, self._source._scan_options.get("filter")
        return [
            _ArrowFragment(part, schema, condition)
            for file in self._source._get_fragments(condition)
            for part in (file.split_by_row_group() if hasattr(file, "row_groups") else [file])
        ]


class _ArrowFragment(Stream):
    def __init__(self, fragment: Foreign, schema: Foreign, condition: Foreign) -> None:
        super().__init__(fragment)
        self._options = {"schema": schema, "filter": condition, **_ONE_AT_A_TIME}

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._source.to_batches(columns=list(names), **self._options)


class _LazyFrame(Stream):
    @property
    def can_peek(self) -> bool:
        scans = set(re.findall(r"(\S+) SCAN", self._source.explain(optimized=False)))
        return bool(scans) and scans <= {"Parquet", "Ipc", "Csv"}  # Polars scans no pipe.

    def empty(self) -> Foreign:
        require_version("polars", get_polars().__version__)
        return get_polars().DataFrame(schema=self._source.collect_schema())

    def head(self, names: Sequence[Name]) -> Foreign:
        return self._select(names).head(_HEAD_ROWS).collect()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._select(names).collect_batches(chunk_size=_BATCH_ROWS)

    def count_rows(self) -> int | None:
        """Counts only a plain scan, which is one that Polars can push a slice into."""
        plan = self._source.slice(1, 1).explain()
        scans = [kind.lower() for kind in re.findall(r"(\S+) SCAN", plan)]
        is_plain = scans in (["parquet"], ["ipc"]) and "Positive { offset: 1, len: 1 }" in plan
        if not (plan.startswith("DF [") or (is_plain and "JOIN" not in plan)):
            return None
        return self._source.select(get_polars().len()).collect().item()

    def parts(self) -> Sequence[Stream]:
        slices = _slices(self.count_rows())
        return [_LazyFrame(self._source.slice(*each)) for each in slices] or [self]

    def _select(self, names: Sequence[Name]) -> Foreign:
        """Selects by position, since Polars reads some names as patterns."""
        places = {name: place for place, name in enumerate(self._source.collect_schema())}
        return self._source.select(get_polars().nth([places[name] for name in names]))


class _Relation(Stream):
    @property
    def can_peek(self) -> bool:
        scans = set(re.findall(r"\w+_SCAN\w*|READ_\w+", self._source.explain()))
        return bool(scans) and scans <= {"PARQUET_SCAN", "READ_PARQUET", "SEQ_SCAN", "PANDAS_SCAN"}

    def empty(self) -> Foreign:
        return _reader(self._source.limit(0)).read_all()

    def head(self, names: Sequence[Name]) -> Foreign:
        return _reader(self._select(names).limit(_HEAD_ROWS)).read_all()

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        reader = _reader(self._select(names))
        has_enums = any(map(get_pyarrow().types.is_dictionary, reader.schema.types))
        return map(_with_ordered_enums, reader) if has_enums else reader

    def count_rows(self) -> int | None:
        """Counts only a plain scan, whose plan has one box besides its projections."""
        plan = self._source.explain()
        num_boxes = len(re.findall("[┌╭]", plan))
        num_projections = len(re.findall(r"\bPROJECTION\b|─ Projection ─", plan))
        if num_boxes != num_projections + 1 or re.search("Filter|Sample", plan):
            return None
        return self._source.aggregate("count(*)").fetchall()[0][0] if self.can_peek else None

    def parts(self) -> Sequence[Stream]:
        with _RelationSlice.lock:
            slices = _slices(self.count_rows())
            setting = "current_setting('preserve_insertion_order')"
            if not slices or not self._source.limit(1).project(setting).fetchall()[0][0]:
                return [self]
            kind = _RelationSlice if slices[0][1] <= _BATCH_ROWS else _Relation
            return [kind(self._source.limit(length, offset)) for offset, length in slices]

    def _select(self, names: Sequence[Name]) -> Foreign:
        quoted = ('"' + str(name).replace('"', '""') + '"' for name in names)
        return self._source.project(", ".join(quoted))


class _RelationSlice(_Relation):
    """Few enough rows to fetch at once, which leaves the connection free for other queries."""

    lock = threading.Lock()  # A connection runs one query at a time.

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        with self.lock:
            return iter(list(super().batches(names)))


class _ArrowStream(Stream):
    can_repeat = False

    def __init__(self, source: Foreign) -> None:
        super().__init__(_reader(source))

    def batches(self, names: Sequence[Name]) -> Iterator[Foreign]:
        return self._source


def stream_kind(data: object) -> type[Stream] | None:
    """Returns the class that reads `data`, or None if it is not a stream. Reads no rows.

    A `RecordBatchReader` counts as an iterator of batches, not as a stream.
    """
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
    kind = stream_kind(data)
    return kind(to_native(data)) if kind else None


def _slices(num_rows: int | None) -> list[tuple[int, int]]:
    """Returns offsets and lengths that cover the rows, or none if their number is unknown."""
    length = max(_BATCH_ROWS, -(-(num_rows or 0) // _MOST_SLICES))
    return [(offset, length) for offset in range(0, num_rows or 0, length)]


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

    require_version("pyarrow", pyarrow.__version__)
    return pyarrow.RecordBatchReader.from_stream(source)
