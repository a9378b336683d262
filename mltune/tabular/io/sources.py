"""Any source of rows, as raw tables."""

import csv
import lzma
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mltune.core.exceptions import InputError
from mltune.tabular.io import databases, documents, frames, statistical, workbooks
from mltune.tabular.io.delimited import DelimitedFile
from mltune.tabular.io.files import TableFile, open_table_file
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable
from mltune.tabular.io.row_filter import drop_non_data_rows, flag_last

type Source = Path | pd.DataFrame
type Reader = Callable[[TableFile, ReadOptions, ColumnRequest], Iterator[RawTable]]

# By suffix. Any other file is delimited text.
READERS: dict[str, Reader] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), workbooks.read_workbook),
    **dict.fromkeys((".parquet", ".pq"), frames.read_parquet),
    **dict.fromkeys((".feather", ".arrow", ".arrows", ".ipc"), frames.read_feather),
    **dict.fromkeys((".json", ".jsonl", ".ndjson", ".geojson"), documents.read_json),
    **dict.fromkeys(statistical.STATISTICAL_FORMATS, statistical.read_statistical),
    ".arff": documents.read_arff,
}
GROWTH_FACTOR = 4  # of the buffer of a column with unknown length
_READ_ERRORS = (OSError, EOFError, pa.ArrowException, csv.Error, zlib.error, lzma.LZMAError)


def read_chunks(source: Source, options: ReadOptions, request: ColumnRequest) -> Iterator[RawTable]:
    """Yields at least one table. Text and Parquet files are streamed in bounded memory."""
    return drop_non_data_rows(_read_source(source, options, request), request)


def _read_source(
    source: Source, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    if isinstance(source, pd.DataFrame):
        yield frames.read_frame(source, "the DataFrame", request)
        return
    try:
        if source.is_dir():
            yield from frames.read_parquet_directory(source, request)
            return
        with open_table_file(source) as file:
            if file.suffix in READERS:
                yield from READERS[file.suffix](file, options, request)
            elif file.starts_with(databases.SQLITE_SIGNATURE):
                yield from databases.read_sqlite(file, options, request)
            else:
                file.validate_text_format()
                yield from DelimitedFile(file, options, request).iterate_chunks()
    except (*_READ_ERRORS, UnicodeError, zipfile.BadZipFile, tarfile.TarError) as error:
        raise InputError(f"{source} cannot be read: {error}. Save or export it again.") from None


class _GrowingColumn:
    """Copies floats into one buffer, so that the reader can reuse each chunk's memory."""

    def __init__(self) -> None:
        self.chunks: list[pd.Series] = []
        self.dtypes: set[object] = set()
        self.floats = np.empty(0)
        self.copied_count = 0
        self.row_count = 0

    def append(self, cells: pd.Series) -> None:
        self.chunks.append(cells)
        self.dtypes.add(cells.dtype)
        self.row_count += len(cells)
        if self.row_count == len(cells) or self.dtypes != {np.dtype(float)}:
            return
        if self.row_count > len(self.floats):
            # Pages that are never written take no memory.
            earlier = self.floats[: self.copied_count]
            self.floats = np.empty(GROWTH_FACTOR * self.row_count)
            self.floats[: self.copied_count] = earlier
        np.concatenate(self.chunks, out=self.floats[self.copied_count : self.row_count])
        self.chunks = []
        self.copied_count = self.row_count

    def concatenate(self) -> pd.Series:
        floats = (
            [pd.Series(self.floats[: self.copied_count], copy=False)] if self.copied_count else []
        )
        return pd.concat(floats + self.chunks, ignore_index=True) if self.chunks else floats[0]


def read_table(source: Source, options: ReadOptions, request: ColumnRequest) -> RawTable:
    """All chunks of `read_chunks` as one table."""
    growing_columns: dict[str, _GrowingColumn] = defaultdict(_GrowingColumn)
    indexes: list[pd.Index] = []
    for table, is_last in flag_last(read_chunks(source, options, request)):
        indexes.append(table.frame.index)
        if is_last and len(indexes) == 1:
            break
        for name, cells in table.frame.items():
            growing_columns[name].append(cells)
    mixed_names = {name for name, column in growing_columns.items() if len(column.dtypes) > 1}
    if mixed_names - set(request.as_text):
        growing_columns.clear()
        return read_table(
            source, options, replace(request, as_text=[*request.as_text, *mixed_names])
        )
    if len(indexes) > 1:
        # Column by column, so that the table is never in memory twice.
        columns = {name: growing_columns.pop(name).concatenate() for name in list(growing_columns)}
        table.frame = pd.DataFrame(columns, copy=False)
        table.frame.index = indexes[0].append(indexes[1:])
        pa.default_memory_pool().release_unused()
    if table.frame.empty:
        raise InputError(f"{table.source} has no rows below its header.")
    return table
