"""The first pass of inference: each column gets the type of the majority of its cells.

A plain number has at most one short unit throughout, and a plain date has separators between its
parts and is in UTC. Other cells are missing. Row fingerprints use this pass, so its results must
not change; new spellings belong in `inference.py`.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.amounts import Amounts
from mltune.tabular.parsing.column import Column, ColumnFormat, Kind
from mltune.tabular.parsing.columns import ColumnParser
from mltune.tabular.parsing.dates import DateCells, get_date_order, parse_clock_hours
from mltune.tabular.parsing.numbers import NumberCells

SAMPLED_TEXTS = 2_000


@dataclass
class PlainCells:
    cells: ColumnParser

    @cached_property
    def _row_counts(self) -> Array:
        codes, texts = self.cells.non_missing
        return np.bincount(codes + 1, minlength=len(texts) + 1)[1:]

    def count_rows(self, mask: Array) -> int:
        """Counts the rows whose cell is one of the distinct texts selected by `mask`."""
        return int(self._row_counts[np.asarray(mask)].sum())

    def is_majority(self, mask: Array) -> bool:
        return bool(2 * self.count_rows(mask) > self._row_counts.sum())

    @cached_property
    def numbers(self) -> Amounts:
        return _parse_plain_numbers(self.cells.numbers)

    @cached_property
    def _dates(self) -> DateCells:
        return DateCells(self.cells.texts, extended=False)

    @cached_property
    def kind(self) -> Kind:
        parser = self.cells
        date_format = self.cells.reading.date_format
        if parser.is_typed:
            return "date" if parser.raw.dtype.kind == "M" else "number"
        if not self.is_majority(parser.texts.str.contains(r"\d").to_numpy()):
            return "text"
        if len(parser.texts) > 2 * SAMPLED_TEXTS and not self._sample_has_values():
            return "text"
        if self.is_majority(self.numbers.has_number):
            return "number"
        if self.is_majority(
            np.isfinite(self._dates.parse(self.evident_order or "day", date_format))
        ):
            return "date"
        return "time" if self.is_majority(np.isfinite(parse_clock_hours(parser.texts))) else "text"

    def _sample_has_values(self) -> bool:
        """Tests a sample first, as parsing a million distinct identifiers is slow."""
        texts = self.cells.texts
        sample = texts.iloc[:: len(texts) // SAMPLED_TEXTS].reset_index(drop=True)
        dates = DateCells(sample, extended=False).parse("day", self.cells.reading.date_format)
        numbers = _parse_plain_numbers(NumberCells(sample)).has_number
        return bool((numbers | np.isfinite(dates) | np.isfinite(parse_clock_hours(sample))).any())

    @property
    def evident_decimal(self) -> str | None:
        raw = self.cells.raw
        if self.cells.is_typed:
            head = np.asarray(raw, float)[:100] if raw.dtype.kind == "f" else 0
            return "." if np.any(np.floor(head) < head) else None
        if self.kind != "number":
            return None
        return self.numbers.evident_decimal or (
            "." if self.cells.numbers.has_dollars_or_pounds else None
        )

    @property
    def evident_order(self) -> str | None:
        return None if self.cells.is_typed else self._dates.evident_order

    @property
    def has_na_cell(self) -> bool:
        return not self.cells.is_typed and bool((self.cells.distinct[1] == "NA").any())

    def read(self, conventions: Conventions) -> Column:
        parser = self.cells
        options = self.cells.reading
        column_format = ColumnFormat(self.kind)
        if self.kind == "text":
            na_is_missing = conventions.writes_na and options.missing is None and self.has_na_cell
            return parser.read(
                replace(column_format, na_is_missing=na_is_missing and not parser.raw.isna().any())
            )
        if self.kind == "number":
            return self._read_numbers(conventions)
        if parser.is_typed:
            return parser.read(column_format)
        if self.kind == "time":
            return Column(
                parser.name, column_format, parser.expand_to_rows(parse_clock_hours(parser.texts))
            )
        order = get_date_order(options.date_format) or self.evident_order or conventions.date_order
        values = parser.expand_to_rows(self._dates.parse(order or "day", options.date_format))
        return Column(parser.name, replace(column_format, date_order=order), values)

    def _read_numbers(self, conventions: Conventions) -> Column:
        parser = self.cells
        if parser.is_typed:
            column_format = ColumnFormat("number", conventions.decimal)
            values = parser.raw.to_numpy(float, na_value=np.nan)
        else:
            separator = self.evident_decimal or parser.reading.decimal or conventions.decimal
            units = parser.numbers.units.unique()
            column_format = ColumnFormat(
                "number", separator, unit=units[0] if len(units) == 1 else ""
            )
            values = parser.expand_to_rows(self.numbers.values[separator or "."])
        is_missing = parser.find_declared_missing(values)
        return Column(
            parser.name,
            column_format,
            values if is_missing is None else np.where(is_missing, np.nan, values),
        )


@dataclass(frozen=True)
class Conventions:
    """What a table's columns agree on. It resolves a column that is ambiguous by itself."""

    decimal: str | None
    date_order: str | None
    writes_na: bool

    @classmethod
    def from_columns(cls, columns: list[PlainCells]) -> Conventions:
        return cls(
            _get_unique_value({column.evident_decimal for column in columns}),
            _get_unique_value(
                {column.evident_order for column in columns if column.kind == "date"}
            ),
            columns[0].cells.table.writes_na
            or any(column.kind == "number" and column.has_na_cell for column in columns),
        )


def _get_unique_value(values: set[str | None]) -> str | None:
    values = values - {None}
    return values.pop() if len(values) == 1 else None


def _parse_plain_numbers(cells: NumberCells) -> Amounts:
    has_common_unit = (cells.units == "").to_numpy() | (cells.units.nunique() == 1)
    values = {
        separator: np.where(has_common_unit, numbers, np.nan)
        for separator, numbers in cells.values.items()
    }
    return Amounts(values, cells.units)
