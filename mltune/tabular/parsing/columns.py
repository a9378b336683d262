"""Parses a raw column. A cell's value depends only on that cell and the `ColumnFormat`."""

import json
import re
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from mltune.core.formatting import quote_value
from mltune.core.types import Array
from mltune.tabular.io.markers import NO_NUMBER
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import RawTable
from mltune.tabular.parsing.amounts import BARE, Amounts, parse_durations
from mltune.tabular.parsing.column import (
    Column,
    ColumnFormat,
    ParseError,
    format_cell_number,
    normalize_levels,
)
from mltune.tabular.parsing.dates import DateCells, format_date, parse_clock_hours, to_epoch_seconds
from mltune.tabular.parsing.epochs import Epoch, convert_to_seconds
from mltune.tabular.parsing.flags import match_flagged, match_placeholders
from mltune.tabular.parsing.numbers import (
    BOOLEANS,
    NO_TEXT,
    OTHER_SEPARATOR,
    NumberCells,
    strip_quotes,
)

__all__ = ["Column", "ColumnFormat", "ColumnParser", "normalize_levels"]

MAX_MAGNITUDE = 1e30
_INFINITE = r"[-+]?(?:inf|infinity|∞)"
_SERIAL_DATE = r"\d{5}(?:[.,]\d+)?"  # days since 1900, as spreadsheets store a date


class ColumnParser:
    """One raw column. Text is parsed once for each distinct cell."""

    def __init__(
        self, table: RawTable, name: str, reading: ReadOptions, unquote: bool = True
    ) -> None:
        self.table = table
        self.name = name
        self.reading = reading
        self.unquote = unquote
        self.raw = table.frame[name]
        self.is_typed = self.raw.dtype != "str"

    @cached_property
    def distinct(self) -> tuple[Array, pd.Series]:
        """Each row's index into the distinct texts; -1 where it is missing."""
        codes, distinct = pd.factorize(self.raw)
        if self.raw.dtype.kind == "M":
            distinct = [format_date(seconds) for seconds in to_epoch_seconds(pd.Series(distinct))]
        texts = pd.Series(
            list(map(format_cell_number, distinct)) if self.is_typed else distinct, dtype="str"
        )
        texts = texts.str.strip()
        if self.unquote and (unquoted := strip_quotes(texts)) is not texts:
            self.table.quoted.add(self.name)
            texts = unquoted
        return _drop_texts(codes, texts, texts.isin([*NO_TEXT, *(self.reading.missing or ())]))

    @cached_property
    def non_missing(self) -> tuple[Array, pd.Series]:
        """As `distinct`, for a column of numbers or dates."""
        codes, texts = self.distinct
        return _drop_texts(codes, texts, texts.str.lower().isin(NO_NUMBER))

    @property
    def texts(self) -> pd.Series:
        return self.non_missing[1]

    @cached_property
    def numbers(self) -> NumberCells:
        return NumberCells(self.texts)

    @cached_property
    def dates(self) -> DateCells:
        return DateCells(self.texts)

    @cached_property
    def durations(self) -> tuple[Array, int]:
        return parse_durations(self.numbers.normalized)

    @cached_property
    def _amounts(self) -> Amounts:
        return Amounts.from_cells(self.numbers)

    def parse_amounts(self, column_format: ColumnFormat) -> Amounts:
        amounts = self._amounts.apply_multipliers() if column_format.multipliers else self._amounts
        return amounts.add_durations(self.durations[0]) if column_format.duration else amounts

    def expand_to_rows(self, distinct: Array, missing: object = np.nan) -> Array:
        return np.append(distinct, np.array([missing]))[self.non_missing[0]]

    def read(self, column_format: ColumnFormat) -> Column:
        if column_format.kind == "text":
            return self._parse_text(column_format)
        if self.is_typed and column_format.kind == (
            "date" if self.raw.dtype.kind == "M" else "number"
        ):
            column = self._convert_typed(column_format)
        elif self.is_typed and column_format.epoch:
            column = self._read_timestamps(column_format, column_format.epoch)
        elif column_format.kind == "number":
            column = self._parse_numbers(column_format)
        else:
            column = self._parse_datetimes(column_format)
        return self._postprocess_numbers(column) if column_format.kind == "number" else column

    def _parse_text(self, column_format: ColumnFormat) -> Column:
        codes, texts = self.distinct
        if column_format.na_is_missing:
            codes, texts = _drop_texts(codes, texts, texts == "NA")
        return _build_categorical(self.name, column_format, codes, texts)

    def _convert_typed(self, column_format: ColumnFormat) -> Column:
        if column_format.kind == "date":
            values = to_epoch_seconds(self.raw, column_format.local_time)
        else:
            values = self.raw.to_numpy(float, na_value=np.nan)
        if not column_format.has_remainders:
            return Column(self.name, column_format, values)
        bare = Column(self.name, ColumnFormat("text"), -np.isnan(values).astype(np.int32), (BARE,))
        return Column(self.name, column_format, values, remainders=bare)

    def _read_timestamps(self, column_format: ColumnFormat, epoch: Epoch) -> Column:
        numbers = self.raw.to_numpy(float, na_value=np.nan)
        seconds = convert_to_seconds(numbers, epoch)
        is_invalid = np.isnan(seconds) & ~np.isnan(numbers)
        error = self._build_cell_error(is_invalid, "a date") if is_invalid.any() else None
        return Column(self.name, column_format, seconds, error=error)

    def select_decimal_separators(self, column_format: ColumnFormat) -> Array:
        """The decimal separator of each distinct text; empty where both give the same number."""
        amounts = self.parse_amounts(column_format)
        default_separator = self.table.default_decimal
        separators = np.where(amounts.is_ambiguous, column_format.decimal or ".", "")
        if column_format.decimal and default_separator and not column_format.thousands:
            separators[
                amounts.is_ambiguous & self.texts.str.contains(default_separator, regex=False)
            ] = default_separator
        return np.select(
            [amounts.requires_separator("."), amounts.requires_separator(",")],
            [".", ","],
            separators,
        )

    def _parse_numbers(self, column_format: ColumnFormat) -> Column:
        amounts = self.parse_amounts(column_format)
        lowered = self.texts.str.lower()
        values = np.where(
            self.select_decimal_separators(column_format) == ",",
            amounts.values[","],
            amounts.values["."],
        )
        values[lowered.str.fullmatch(_INFINITE)] = np.inf
        if column_format.percent == "fraction":
            values = np.where(lowered.str.contains("%"), np.round(values / 100, 14), values)
        is_bare = amounts.remainders.isin(
            [BARE, column_format.unit or BARE, f"{BARE} {column_format.unit}"]
        )
        remainders = amounts.remainders.mask(is_bare, BARE)
        if not column_format.mixed and not is_bare.all():
            is_flagged = match_flagged(remainders, column_format.letter_flags) & amounts.has_number
            remainders = remainders.mask(is_flagged | match_placeholders(self.texts), BARE)
        if column_format.boolean and (is_boolean := lowered.isin(BOOLEANS)).any():
            values[is_boolean] = lowered[is_boolean].map(BOOLEANS)
            remainders[is_boolean] = BARE
        expected = (
            f"a number in {quote_value(column_format.unit)}" if column_format.unit else "a number"
        )
        column = self._build_column(column_format, values, remainders, expected)
        if column_format.decimal is None and not column.error:
            is_ambiguous = amounts.is_ambiguous & (
                lowered.str.contains(",") | (self.table.default_decimal == ",")
            )
            if is_ambiguous.any():
                cell = self.describe_first_match(is_ambiguous)
                description = f"{cell} may have a decimal or a thousands separator"
                remedy = 'Specify the decimal separator, "." or ",": for a dot'
                return replace(column, error=ParseError(description, remedy, ("decimal", '"."')))
        return column

    def _parse_datetimes(self, column_format: ColumnFormat) -> Column:
        if column_format.kind == "time":
            hours = parse_clock_hours(self.texts)
            return self._build_column(
                column_format, hours, self.texts.where(np.isnan(hours), BARE), "a time"
            )
        dates = replace(
            self.dates, local_time=column_format.local_time, last_year=column_format.last_year
        )
        values = dates.parse(column_format.date_order, self.reading.date_format)
        if column_format.epoch:
            numbers = self.numbers.values[column_format.decimal or "."]
            values = np.where(
                np.isnan(values), convert_to_seconds(numbers, column_format.epoch), values
            )
        column = self._build_column(
            column_format, values, self.texts.where(np.isnan(values), BARE), "a date"
        )
        if not (is_unparsed := np.isnan(values)).any():
            return column
        # A date that does not match the format is an error, not a remainder.
        if (is_serial := is_unparsed & self.texts.str.fullmatch(_SERIAL_DATE).to_numpy()).any():
            description = f"{self.describe_first_match(is_serial)} is a number among dates"
            return replace(column, error=ParseError(description, "Format the cell as a date"))
        readable = [~np.isnan(dates.parse(order, None)) for order in ("day", "month")]
        if (is_misordered := is_unparsed & (readable[0] | readable[1])).any():
            description = self.describe_first_match(is_misordered)
            if column_format.date_order is None:
                description += " may have the day or the month first"
                remedy = 'Specify the order with "%d/%m/%Y" or "%m/%d/%Y": for the day'
            else:
                order = column_format.date_order
                description += f" is not a date with the {order} first, as the others were"
                remedy = "Correct it; or if the whole file is written that way"
            date_format = "%m/%d/%Y" if column_format.date_order == "day" else "%d/%m/%Y"
            return replace(
                column, error=ParseError(description, remedy, ("date_format", f'"{date_format}"'))
            )
        return column

    def _build_column(
        self, column_format: ColumnFormat, values: Array, remainders: pd.Series, expected: str
    ) -> Column:
        """`values` and `remainders` are those of the distinct texts."""
        error = None
        if not column_format.mixed and (is_invalid := (remainders != BARE).to_numpy()).any():
            values = np.where(is_invalid, np.nan, values)
            error = self._build_cell_error(self.expand_to_rows(is_invalid, False), expected)
        remainder_column = None
        if column_format.has_remainders:
            remainder_column = _build_categorical(
                self.name, ColumnFormat("text"), self.non_missing[0], remainders
            )
        return Column(
            self.name,
            column_format,
            self.expand_to_rows(values),
            error=error,
            remainders=remainder_column,
        )

    def _postprocess_numbers(self, column: Column) -> Column:
        """Applies `data.missing`, percent scaling, the magnitude limit and special codes."""
        values = column.values
        column_format = column.rule
        remainders = column.remainders
        if (is_missing := self.find_declared_missing(values)) is not None:
            values = np.where(is_missing, np.nan, values)
            remainders = remainders and replace(
                remainders, values=np.where(is_missing, -1, remainders.values)
            )
        if column_format.percent in ("points", "signs"):
            is_percent = self.table.marked(self.table.percents, self.name)
            values = (
                values
                if is_percent is None
                else np.where(is_percent, (values * 100).round(10), values)
            )
            if (
                column_format.percent == "signs"
                and (is_ambiguous := self._find_bare_fractions(values, is_percent)).any()
            ):
                description = (
                    self.describe_cell(int(is_ambiguous.argmax()))
                    + " may be a fraction or a percentage"
                )
                remedy = "Write it with %, as in training"
                return replace(column, error=column.error or ParseError(description, remedy))
        if (
            max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))
            > MAX_MAGNITUDE
        ):
            is_too_large = np.abs(values) > MAX_MAGNITUDE
            error = self._build_cell_error(is_too_large, "a finite number below 1e30")
            return replace(column, values=np.where(is_too_large, np.nan, values), error=error)
        if column_format.codes and remainders:
            code_indexes = pd.Index(column_format.codes).get_indexer(values)
            levels = (*remainders.levels, *map(format_cell_number, column_format.codes))
            codes = np.where(
                code_indexes < 0, remainders.values, len(remainders.levels) + code_indexes
            )
            remainders = replace(remainders, values=codes.astype(np.int32), levels=levels)
            values = np.where(code_indexes < 0, values, np.nan)
        return replace(column, values=values, remainders=remainders)

    def find_declared_missing(self, values: Array) -> Array | None:
        """Returns a mask of the `values` listed in `data.missing`; None if it lists no number."""
        return (
            np.isin(values, numbers) if (numbers := parse_missing_numbers(self.reading)) else None
        )

    def _find_bare_fractions(self, values: Array, shown_as_percent: Array | None) -> Array:
        is_ambiguous = (np.abs(values) <= 1) & (values != 0)
        if not self.is_typed:
            is_ambiguous &= ~self.expand_to_rows(self.texts.str.contains("%").to_numpy(), False)
        return is_ambiguous if shown_as_percent is None else is_ambiguous & ~shown_as_percent

    def describe_cell(self, position: int) -> str:
        location = f"{self.table.source}, {self.table.describe_row(self.raw.index[position])}"
        return (
            f"{location}, column {quote_value(self.name)}: {quote_value(self.raw.iloc[position])}"
        )

    def describe_first_match(self, mask: Array | pd.Series) -> str:
        """Describes the first cell that is one of the distinct texts selected by `mask`."""
        return self.describe_cell(int(self.expand_to_rows(np.asarray(mask), False).argmax()))

    def _build_cell_error(self, rows: Array, expected: str) -> ParseError:
        texts = [str(cell).strip()[:80] for cell in self.raw[rows].unique()[:5]]
        others = f", as in {rows.sum() - 1:,} more of its rows" if rows.sum() > 1 else ""
        missing = json.dumps([*(self.reading.missing or ()), *texts], ensure_ascii=False)
        description = f"{self.describe_cell(int(rows.argmax()))} is not {expected}{others}"
        return ParseError(
            description, "Correct it; or if it denotes a missing value", ("missing", missing)
        )


def parse_missing_numbers(reading: ReadOptions) -> list[float]:
    codes = [text.replace(",", ".") for text in reading.missing or ()]
    return [float(code) for code in codes if re.fullmatch(r"-?(\d+\.?\d*|inf)", code)]


def find_decimal_conflict(columns: list[tuple[ColumnParser, ColumnFormat]]) -> ParseError | None:
    """A later file may use the other decimal separator, unless that makes a cell ambiguous."""
    separators_by_column = [
        (parser, column_format, parser.select_decimal_separators(column_format))
        for parser, column_format in columns
        if column_format.kind == "number"
        and not parser.is_typed
        and not column_format.mixed_separators
    ]
    # Separators that a column is parsed with, although none of its cells requires them.
    assumed = {
        separator
        for parser, column_format, separators in separators_by_column
        for separator in OTHER_SEPARATOR
        if (separators == separator).any()
        and not parser.parse_amounts(column_format).requires_separator(separator).any()
    }
    for parser, column_format, separators in separators_by_column:
        separator = column_format.decimal or "."
        other = OTHER_SEPARATOR[separator]
        if (separators == other).any() and (
            separator in assumed or (separators == separator).any()
        ):
            cell = parser.describe_first_match(separators == other)
            description = f'{cell} has "{other}" as its decimal separator'
            remedy = "Correct it; or if the whole file is written that way"
            return ParseError(
                f'{description}, not "{separator}"', remedy, ("decimal", f'"{other}"')
            )
    return None


def _build_categorical(
    name: str, column_format: ColumnFormat, codes: Array, texts: pd.Series
) -> Column:
    spellings = texts.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    level_indexes, keys = pd.factorize(normalize_levels(spellings), sort=True)
    # A level is named by its most frequent spelling.
    frequency_order = np.argsort(
        np.bincount(codes + 1, minlength=len(texts) + 1)[1:], kind="stable"
    )
    spelling_indexes = np.empty(len(keys), int)
    spelling_indexes[level_indexes[frequency_order]] = frequency_order
    values = np.append(level_indexes, -1).astype(np.int32)[codes]
    return Column(name, column_format, values, tuple(spellings.iloc[spelling_indexes].tolist()))


def _drop_texts(codes: Array, texts: pd.Series, is_dropped: pd.Series) -> tuple[Array, pd.Series]:
    if not is_dropped.any():
        return codes, texts
    is_retained = ~is_dropped.to_numpy()
    renumbered = np.append(np.where(is_retained, np.cumsum(is_retained) - 1, -1), -1).astype(
        np.int32
    )
    return renumbered[codes], texts[is_retained].reset_index(drop=True)
