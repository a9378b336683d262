"""Writes batches of rows as CSV, Parquet, JSON Lines or xlsx."""

import itertools
import json
import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Literal

import pandas as pd
import pyarrow as pa
lazy import pyarrow.parquet as pq
lazy from openpyxl import Workbook
lazy from openpyxl.cell import WriteOnlyCell

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.run.outputs import find_formulas, write_csv

log = logging.getLogger("mltune")

type Batches = Iterable[pd.DataFrame]
type FormulaText = Literal["escape", "raw"]
type Writer = Callable[[BinaryIO, Batches], int]  # returns the row count

XLSX_MAX_ROWS = 1_048_575  # below the header
XLSX_MAX_COLUMNS = 16_384
XLSX_MAX_CHARACTERS = 32_767
XLSX_MAX_EXACT_INTEGER = 10**15 - 1
# Characters that XML cannot hold, and an underscore that would start an escape sequence.
XLSX_ESCAPED = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# The suffixes of formats that are not written. CSV under such a name would mislead its reader.
UNSUPPORTED_SUFFIXES = (
    *(".gz", ".bz2", ".xz", ".zst", ".zip"),
    *(".xls", ".xlsm", ".ods", ".json", ".feather", ".arrow"),
)


@dataclass(frozen=True)
class CsvWriter:
    """Writes CSV, in which a spreadsheet would run text such as `=1+1` or `@alice` as a formula.

    Attributes:
        formula_text: `escape` prefixes such text with an apostrophe, and `raw` writes it
            unchanged. With None it is an error in `key_columns`, and escaped with a warning
            elsewhere.
        key_columns: The indices of the columns that were copied from the input.
    """

    formula_text: FormulaText | None = None
    key_columns: Collection[int] = ()

    def __call__(self, file: BinaryIO, batches: Batches) -> int:
        if self.formula_text is None:
            batches = self._check_formulas(batches)
        return write_csv(file, batches, escape_formulas=self.formula_text != "raw")

    def _check_formulas(self, batches: Batches) -> Iterator[pd.DataFrame]:
        row_offset = 0
        escaped_text = None
        for batch in batches:
            escaped_text = escaped_text or _find_first_formula(batch.columns.to_series())
            for index, (name, cells) in enumerate(batch.items()):
                if (text := _find_first_formula(cells)) is None:
                    continue
                if index in self.key_columns:
                    row = row_offset + cells.tolist().index(text) + 1
                    raise InputError(
                        f"Column {quote_value(name)}, row {row:,}: a spreadsheet would run "
                        f"{quote_value(text)} in a CSV file as a formula. Give -o a .parquet, "
                        ".jsonl or .xlsx file; or add `--formula-text raw` to write it unchanged, "
                        "or `--formula-text escape` to prefix an apostrophe."
                    )
                escaped_text = escaped_text or text
            row_offset += len(batch)
            yield batch
        if escaped_text:
            log.warning(
                f"Text such as {quote_value(escaped_text)} was prefixed with an apostrophe, so "
                "that a spreadsheet does not run it. `--formula-text raw` writes it unchanged."
            )


def _find_first_formula(cells: pd.Series) -> str | None:
    if cells.dtype.kind != "O":
        return None
    texts = pd.Series(cells.dropna().unique(), dtype="str")
    return next(iter(texts[find_formulas(texts)]), None)


def _convert_to_arrow(batch: pd.DataFrame) -> pa.Table:
    """Object columns become text, as an empty or all-missing one has no type to infer."""
    if not batch.columns.is_unique:
        name = quote_value(batch.columns[batch.columns.duplicated()][0])
        raise InputError(f"The output would have the column {name} twice. Pass --keep {name} once.")
    text_types = {name: "str" for name, dtype in batch.dtypes.items() if dtype.name == "object"}
    return pa.Table.from_pandas(batch.astype(text_types), preserve_index=False)


def _iter_rows(batch: pd.DataFrame) -> Iterator[tuple[Any, ...]]:
    """Yields Python values, with None for a missing one."""
    return zip(*(column.to_pylist() for column in _convert_to_arrow(batch).columns), strict=True)


def _is_infinite(value: object) -> bool:
    return isinstance(value, float) and math.isinf(value)


def write_parquet(file: BinaryIO, batches: Batches) -> int:
    tables = map(_convert_to_arrow, batches)
    first_table = next(tables)
    row_count = 0
    with pq.ParquetWriter(file, first_table.schema) as writer:
        for table in itertools.chain([first_table], tables):
            writer.write_table(table.cast(first_table.schema))
            row_count += len(table)
    return row_count


def write_json_lines(file: BinaryIO, batches: Batches) -> int:
    """JSON has no infinity, so that is written as null."""
    encoder = json.JSONEncoder(ensure_ascii=False, default=str)
    row_count = 0
    for batch in batches:
        names = list(batch.columns)
        for row in _iter_rows(batch):
            values = (None if _is_infinite(value) else value for value in row)
            file.write(encoder.encode(dict(zip(names, values, strict=True))).encode() + b"\n")
        row_count += len(batch)
    return row_count


def write_xlsx(file: BinaryIO, batches: Batches) -> int:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    row_count = 0
    try:
        for index, batch in enumerate(batches):
            row_count += len(batch)
            if row_count > XLSX_MAX_ROWS or len(batch.columns) > XLSX_MAX_COLUMNS:
                raise InputError(
                    f"An .xlsx sheet holds at most {XLSX_MAX_ROWS:,} rows and "
                    f"{XLSX_MAX_COLUMNS:,} columns. Give -o a .parquet or .csv file."
                )
            header = [] if index else [tuple(batch.columns)]
            for row in itertools.chain(header, _iter_rows(batch)):
                sheet.append([_build_xlsx_cell(sheet, value) for value in row])
    finally:
        workbook.save(file)  # only this deletes the sheet's temporary file
    return row_count


def _build_xlsx_cell(sheet: Any, value: object) -> object:
    """Returns a number that Excel stores exactly, or else a cell whose type is text."""
    if value is None or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int) and abs(value) <= XLSX_MAX_EXACT_INTEGER:
        return value
    text = XLSX_ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
    if len(text) > XLSX_MAX_CHARACTERS:
        raise InputError(
            f"An .xlsx cell holds at most {XLSX_MAX_CHARACTERS:,} characters, and "
            f"{quote_value(value)} has {len(text):,}. Give -o a .parquet or .jsonl file."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # openpyxl infers a formula from `=`, and an error from `#N/A`
    return cell


TYPED_WRITERS: dict[str, Writer] = {
    ".parquet": write_parquet,
    ".jsonl": write_json_lines,
    ".ndjson": write_json_lines,
    ".xlsx": write_xlsx,
}


def select_writer(path: Path, csv_writer: CsvWriter) -> Writer:
    """Returns the writer for the suffix of `path`. The default is `csv_writer`."""
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in UNSUPPORTED_SUFFIXES:
        reason = "this is a directory" if path.is_dir() else f"{suffix} files are not written"
        raise InputError(f"-o {path}: {reason}. Give a .csv, .parquet, .jsonl or .xlsx file.")
    return TYPED_WRITERS.get(suffix, csv_writer)
