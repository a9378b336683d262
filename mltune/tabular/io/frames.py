"""Tables whose columns have types: DataFrames, Arrow and Polars tables, Parquet and Feather."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
import pyarrow as pa
lazy from pyarrow import dataset, ipc, parquet

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.core.notes import Note
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable, build_column_names, normalize_name

CHUNK_CELLS = 2_000_000
# Without these, integers with a null among them would become floats and lose digits.
_NULLABLE_TYPES = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
_TABLE_FORMATS = {
    "_delta_log": "Delta Lake",
    "metadata/*.metadata.json": "Iceberg",
    ".hoodie": "Hudi",
}


class ArrowTable(Protocol):
    """A table with Arrow's stream interface, such as one of pyarrow or Polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


def to_frame(table: object) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, Mapping):  # one row, or a list for each column
        is_row = not any(map(pd.api.types.is_list_like, table.values()))
        with suppress(ValueError):
            return pd.DataFrame([table] if is_row else table)
    if isinstance(table, list) and table and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(table)
    if hasattr(table, "__arrow_c_stream__"):
        with suppress(pa.ArrowException):  # a single column has that interface too
            return _convert_arrow_table(pa.table(table))
    raise InputError(
        f"A {type(table).__name__} is not a table. Pass a pandas, Polars or Arrow table, or a dict."
    )


def normalize_frame(
    frame: pd.DataFrame, source: str = "the DataFrame", pad_fractions: bool = False
) -> pd.DataFrame:
    """The same cells under text names, each column as numbers, dates or text."""
    names = build_column_names(list(frame.columns), source)
    columns = zip(names, frame.items(), strict=True)
    normalized = {name: _normalize_column(cells, pad_fractions) for name, (_, cells) in columns}
    supported = {name: cells for name, cells in normalized.items() if cells is not None}
    return pd.DataFrame(supported, index=pd.RangeIndex(len(frame)), copy=False)


def _normalize_column(cells: pd.Series, pad_fractions: bool) -> pd.Series | None:
    """Returns None for binary data."""
    cells = cells.reset_index(drop=True)
    if isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind in "iufM":
        cells = cells.astype(object)
    if cells.dtype == object:
        is_integer = pd.api.types.infer_dtype(cells) == "integer"
        cells = cells.convert_dtypes() if is_integer else cells.infer_objects()
    if cells.dtype.kind == "m":
        return cells.dt.total_seconds()
    if cells.dtype.kind in "iufM":
        return cells
    if pad_fractions and cells.dtype == object:
        cells = cells.map(_pad_fraction)
    try:
        return cells.astype("str")
    except UnicodeError:
        return None


def _pad_fraction(cell: object) -> object:
    """A float 1.234 among text becomes 1.2340, so its dot cannot be a thousands separator."""
    if isinstance(cell, float | Decimal) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(cell)):
        return f"{cell}0"
    return cell


def read_frame(
    frame: pd.DataFrame, source: str, request: ColumnRequest, first_row: int = 0
) -> RawTable:
    normalized = normalize_frame(frame, source, request.every_row)
    normalized.index += first_row
    notes = tuple(
        Note.info(f"Dropped the column {quote_value(name)}, which contains binary data.")
        for name in build_column_names(list(frame.columns), source)
        if name not in normalized
    )
    return RawTable(normalized, source, notes=notes)


def _convert_arrow_table(table: Any, unflattened_keys: Collection[str] = ()) -> pd.DataFrame:
    """A struct column `a` gives the columns `a.b`, unless a model reads `a` itself."""
    while any(pa.types.is_struct(field.type) for field in table.schema) and not any(
        pa.types.is_struct(field.type) and normalize_name(field.name) in unflattened_keys
        for field in table.schema
    ):
        table = pa.table(table).flatten()
    for index, field in enumerate(table.schema):
        if field.type == pa.time64("ns"):  # `datetime.time` has only microseconds
            times = table[index].cast(pa.time64("us"), safe=False)
            table = table.set_column(index, field.name, times)
    # Without pandas' metadata a stored index is a column like any other.
    frame = table.replace_schema_metadata().to_pandas(
        split_blocks=True,
        date_as_object=False,
        types_mapper=_NULLABLE_TYPES.get,
    )
    return frame.drop(columns=frame.filter(regex=r"^__index_level_\d+__$").columns)


def _read_batches(
    batches: Iterable[Any], schema: Any, source: str, request: ColumnRequest
) -> Iterator[RawTable]:
    row_count = 0
    for batch in filter(len, batches):
        batch.validate(full=True)  # Arrow trusts a file's offsets and encoding
        yield read_frame(_convert_arrow_table(batch, request.keys), source, request, row_count)
        row_count += len(batch)
    if not row_count:
        yield read_frame(_convert_arrow_table(schema.empty_table(), request.keys), source, request)


def _get_batch_size(schema: Any) -> int:
    return max(1_000, CHUNK_CELLS // max(len(schema), 1))


def read_parquet(
    file: TableFile, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    # In nanoseconds, an INT96 date such as 9999-12-31 would overflow.
    with parquet.ParquetFile(file.open_seekable(), coerce_int96_timestamp_unit="us") as reader:
        schema = reader.schema_arrow
        yield from _read_batches(
            reader.iter_batches(_get_batch_size(schema)), schema, file.source, request
        )


def read_parquet_directory(directory: Path, request: ColumnRequest) -> Iterator[RawTable]:
    """Reads the parts in path order. Directories such as `year=2024` give columns."""
    for metadata_pattern, format_name in _TABLE_FORMATS.items():
        if any(
            any(path.glob(metadata_pattern))
            for path in (directory, *directory.resolve().parents[:1])
        ):
            raise InputError(
                f"{directory} is part of a {format_name} table, whose Parquet files include "
                "deleted rows. Read it with that format's library, and pass the DataFrame or "
                "export it."
            )
    file_format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit="us")
    try:
        parts = dataset.dataset(directory, format=file_format, partitioning="hive")
        if not parts.files:
            raise pa.ArrowInvalid("it has no files")
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
    except pa.ArrowInvalid as error:
        message = f"{directory} is a directory, but not a Parquet dataset ({error})"
        raise InputError(f"{message}. Pass the path of one table.") from None
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    # Arrow infers an integer from the partition `c=00501`, which loses its leading zeros.
    paths = (Path(path).relative_to(directory).as_posix() for path in parts.files)
    padded_names = {name for path in paths for name in re.findall(r"([^/=]+)=0\d{2,}/", path)}
    for name in padded_names & set(schema.names):
        schema = schema.set(schema.get_field_index(name), pa.field(name, pa.string()))
    parts = dataset.dataset(directory, schema, file_format, partitioning="hive")
    batches = parts.to_batches(batch_size=_get_batch_size(schema), use_threads=False)
    yield from _read_batches(batches, schema, str(directory), request)


def read_feather(
    file: TableFile, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    open_reader = ipc.open_file if file.starts_with(b"ARROW1") else ipc.open_stream
    with open_reader(file.open_seekable()) as reader:
        table = reader.read_all()
    table.validate(full=True)  # before `combine_chunks` follows the offsets
    batches = table.combine_chunks().to_batches(_get_batch_size(table.schema))
    yield from _read_batches(batches, table.schema, file.source, request)
