"""Reading a single row, as a service does for each request.

`ColumnParser` takes milliseconds for each text column. Cells with the same value under any format
are converted directly; the others use `ColumnParser`, and the result is cached.
"""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest
from mltune.tabular.parsing.amounts import BARE
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.parsing.columns import MAX_MAGNITUDE, ColumnParser, parse_missing_numbers
from mltune.tabular.parsing.numbers import NO_TEXT, OTHER_SEPARATOR

CACHE_SIZE = 4096
_SCALARS = (str, int, float, date, np.number, np.bool_, type(None), type(pd.NA))
_NUMBERS = {int, float, np.int64, np.int32, np.float64, np.float32}
_DIGITS = re.compile(r"-?[0-9]{1,15}(\.[0-9]{1,20})?")
_SUFFIXED_NUMBER = re.compile(rf"(?P<number>{_DIGITS.pattern})(?P<suffix> ?[A-Za-z]{{2}}.*)")
_TEMPLATE_VALUE = 2.5
_ISO = re.compile(r"(19|20)\d\d(-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?|\d{4}T\d{6})", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]((?:19|20)\d\d)", re.ASCII)
# Nothing to strip or unquote, and no integer written with a decimal point.
_NORMALIZED_TEXT = re.compile(r"(?!'|-?\d+\.0+$|NA$)\S(.*\S)?", re.DOTALL)
_FIRST_LEVEL = np.zeros(1, np.int32)
_EPOCH = datetime(1970, 1, 1)
_BARE = Column("", ColumnFormat("text"), _FIRST_LEVEL, (BARE,))


def get_single_row(table: object) -> Mapping[Any, object] | None:
    """The cells by column, if the table is one row."""
    if isinstance(table, pd.DataFrame):
        if len(table) != 1 or not table.columns.is_unique:
            return None
        table = dict(zip(table.columns.tolist(), table.to_numpy(object)[0], strict=True))
    elif isinstance(table, list) and len(table) == 1:
        table = table[0]
    if isinstance(table, Mapping) and all(isinstance(cell, _SCALARS) for cell in table.values()):
        return table
    return None


def read_cell(cell: Any, column_format: ColumnFormat, options: ReadOptions) -> Column | None:
    """Returns None if the cell's value, or its error, depends on the rest of the row."""
    is_text = type(cell) is str and cell not in (options.missing or ())
    if column_format.kind == "text":
        if is_text and cell not in NO_TEXT and _NORMALIZED_TEXT.fullmatch(cell):
            return Column("", column_format, _FIRST_LEVEL, (cell,))
        if isinstance(cell, float) and cell % 1 > 0:
            return None  # its spelling depends on its column's precision
    elif (value := _parse_plain_value(cell, is_text, column_format, options)) is not None:
        remainders = _BARE if column_format.has_remainders else None
        return Column("", column_format, np.array([value]), remainders=remainders)
    if (
        column_format.kind == "number"
        and isinstance(cell, str)
        and OTHER_SEPARATOR[column_format.decimal or "."] in cell
    ):
        return None  # see `find_decimal_conflict`
    if is_text and (column := _parse_suffixed_number(cell, column_format, options)):
        return column
    return _parse_with_cache(
        None if pd.isna(cell) else cell, getattr(cell, "tzinfo", None), column_format, options
    )


def _parse_suffixed_number(
    cell: str, column_format: ColumnFormat, options: ReadOptions
) -> Column | None:
    """Parses a mixed cell such as `23.4 kmpl`, with one cache entry for all cells of its suffix."""
    if not column_format.mixed or not (match := _SUFFIXED_NUMBER.fullmatch(cell)):
        return None
    value = _parse_plain_value(match["number"], True, column_format, options)
    if value is None:
        return None
    # A suffix that scales the number, or makes it invalid, changes the value of the template.
    template = _parse_with_cache(
        f"{_TEMPLATE_VALUE}{match['suffix']}", None, column_format, options
    )
    if template is None or template.values[0] != _TEMPLATE_VALUE:
        return None
    return replace(template, values=np.array([value]))


def _parse_plain_value(
    cell: Any, is_text: bool, column_format: ColumnFormat, options: ReadOptions
) -> float | None:
    if column_format.kind == "date":
        if is_text and not options.date_format:
            with suppress(ValueError):
                cell = _parse_plain_date(cell, column_format.date_order)
        is_naive_datetime = (
            isinstance(cell, datetime) and cell.tzinfo is None and cell is not pd.NaT
        )
        return (cell - _EPOCH).total_seconds() if is_naive_datetime else None
    if (
        is_text
        and column_format.unit
        and not column_format.multipliers
        and cell.lower().endswith(f" {column_format.unit}")
    ):
        cell = cell[: -len(column_format.unit) - 1]
    is_number = (
        is_text
        and column_format.decimal != ","
        and not column_format.duration
        and _DIGITS.fullmatch(cell)
    )
    if column_format.kind != "number" or not (is_number or type(cell) in _NUMBERS):
        return None
    value = float(cell) if is_number or abs(cell) < MAX_MAGNITUDE else math.nan
    is_special = value in column_format.codes or (
        options.missing and value in parse_missing_numbers(options)
    )
    min_magnitude = 1 if column_format.percent == "signs" else -1
    return value if abs(value) > min_magnitude and not is_special else None


def _parse_plain_date(text: str, order: str | None) -> datetime | None:
    if order and (parts := _YEAR_LAST.fullmatch(text)):
        first, second, year = map(int, parts.groups())
        return datetime(year, second, first) if order == "day" else datetime(year, first, second)
    return datetime.fromisoformat(text) if _ISO.fullmatch(text) else None


@lru_cache(CACHE_SIZE, typed=True)
def _parse_with_cache(
    cell: object, zone: object, column_format: ColumnFormat, options: ReadOptions
) -> Column | None:
    """`zone` is in the cache key, as equal instants in two zones have different local times."""
    table = read_frame(pd.DataFrame([{"cell": cell}]), "", ColumnRequest(every_row=True))
    column = ColumnParser(table, "cell", options).read(column_format)
    return None if column.error else column
