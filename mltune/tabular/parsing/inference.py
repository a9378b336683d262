"""Infers a `ColumnFormat` for each column of a training table, and parses the column with it."""

import re
from dataclasses import replace
from datetime import date

import numpy as np

from mltune.core.prefetch import map_columns
from mltune.core.types import Array
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import RawTable
from mltune.tabular.parsing.amounts import BARE, BOUND, Amounts
from mltune.tabular.parsing.codes import find_special_codes
from mltune.tabular.parsing.column import Column, ColumnFormat, format_cell_number
from mltune.tabular.parsing.columns import ColumnParser
from mltune.tabular.parsing.dates import COMPACT, MAY_BE_DATE, infer_last_year, parse_clock_hours
from mltune.tabular.parsing.epochs import detect_epoch
from mltune.tabular.parsing.numbers import MONEY, OTHER_SEPARATOR, replace_full_width
from mltune.tabular.parsing.periods import match_periods
from mltune.tabular.parsing.plain import Conventions, PlainCells

FEW_VALUES = 10  # so few distinct cells lose nothing as a category
MAX_EXACT_INTEGER = 2**53  # larger integers may not be representable as floats
# A number at the start of a cell, or after a bound or a short currency such as `Rs. 1,500`.
_STARTS_WITH_NUMBER = rf"(?:{BOUND}* ?[-+−]?{MONEY}? ?[.,]?|PT?|\D{{1,4}} \d+[.,])\d"


def infer_columns(table: RawTable, reading: ReadOptions) -> dict[str, Column]:
    first_passes = [PlainCells(ColumnParser(table, name, reading)) for name in table.frame]
    conventions = Conventions.from_columns(first_passes)
    row_count = len(table.frame)
    columns = list(
        map_columns(
            lambda first_pass: _infer_column(first_pass, conventions), first_passes, row_count
        )
    )
    if reading.missing != ():
        for index, codes in find_special_codes(columns).items():
            column = columns[index]
            coded = first_passes[index].cells.read(replace(column.rule, codes=codes))
            columns[index] = replace(coded, plain=column.plain or column)
    return {column.name: column for column in columns}


def _infer_column(first_pass: PlainCells, conventions: Conventions) -> Column:
    plain = first_pass.read(conventions)
    parser = first_pass.cells
    column_format = (
        _infer_typed_format(parser, plain)
        if parser.is_typed
        else _infer_text_format(first_pass, plain, conventions)
    )
    is_bare = column_format.kind == "number" and not (
        column_format.mixed or column_format.unit or column_format.multipliers
    )
    if is_bare and (epoch := detect_epoch(parser.name, plain.values)):
        column_format = ColumnFormat(
            "date", decimal=column_format.decimal, local_time=True, epoch=epoch
        )
    if column_format is plain.rule:
        return plain
    if parser.name in parser.table.percents:
        column_format = replace(column_format, percent="fraction")
    column = parser.read(column_format)
    if column_format.kind == "number":
        column = replace(column, rule=_add_scale(parser, column))
    elif column_format.kind == "date":
        column = replace(
            column, rule=replace(column_format, last_year=_center_last_year(parser, column))
        )
    is_unchanged = column_format.kind == plain.rule.kind and (
        np.shares_memory(column.values, plain.values)
        or np.array_equal(column.values, plain.values, equal_nan=True)
    )
    return column if is_unchanged else replace(column, plain=plain)


def _infer_typed_format(parser: ColumnParser, plain: Column) -> ColumnFormat:
    if plain.rule.kind == "date":
        return ColumnFormat("date", local_time=True)
    if parser.raw.dtype.kind in "iu" and np.fmax.reduce(np.abs(plain.values)) > MAX_EXACT_INTEGER:
        return ColumnFormat("text")
    if re.fullmatch(
        COMPACT, format_cell_number(np.fmin.reduce(plain.values))
    ) and _are_compact_dates(parser):
        return ColumnFormat("date", local_time=True)
    return replace(plain.rule, thousands=False)


def _infer_text_format(
    first_pass: PlainCells, plain: Column, conventions: Conventions
) -> ColumnFormat:
    parser = first_pass.cells
    kind = plain.rule.kind
    texts = parser.texts
    if kind == "date" or (kind == "number" and _are_compact_dates(parser)):
        return _infer_date_format(parser, plain.rule.date_order)
    if kind == "number" and _has_integer_codes(first_pass):
        return ColumnFormat("text", na_is_missing=True)
    if kind == "time":
        is_unparsed = np.isnan(parse_clock_hours(texts))
        if np.isnan(parser.durations[0][is_unparsed]).all():
            return ColumnFormat("time", mixed=bool(is_unparsed.any()))
    elif kind == "text":
        texts = replace_full_width(texts)
        is_period = match_periods(texts).to_numpy()
        if (
            first_pass.is_majority(is_period)
            and not _find_unparsed_dates(parser, None)[is_period].any()
        ):
            return _infer_date_format(parser, None)
        if first_pass.is_majority(texts.str.contains(MAY_BE_DATE).to_numpy()):
            order = parser.dates.evident_order or conventions.date_order
            if first_pass.is_majority(~_find_unparsed_dates(parser, order)):
                return _infer_date_format(parser, order)
        starts_with_number = texts.str.match(_STARTS_WITH_NUMBER).to_numpy()
        if not first_pass.is_majority(starts_with_number) and not _is_distinct_majority(
            starts_with_number
        ):
            return plain.rule
    column_format = _infer_number_format(first_pass, plain.rule.decimal, conventions)
    return (
        column_format if kind != "text" or _has_amounts(first_pass, column_format) else plain.rule
    )


def _is_distinct_majority(mask: Array) -> bool:
    return bool(mask.sum() > max(FEW_VALUES, len(mask) / 2))


def _are_compact_dates(parser: ColumnParser) -> bool:
    """Whether every number is also a date, such as 20240131."""
    return bool(parser.texts.str.fullmatch(COMPACT).all()) and not any(
        np.isnan(parser.dates.parse(None, None))
    )


def _has_integer_codes(first_pass: PlainCells) -> bool:
    """Integers with leading zeros, or with more digits than a float holds. 01 is a month."""
    texts = first_pass.cells.texts
    if not texts.str.fullmatch(r"0\d{2,}|\d{17,}").any() or texts.str.contains(r"\d[.,]\d").any():
        return False
    return first_pass.is_majority(texts.str.fullmatch(r"\d+").to_numpy())


def _infer_number_format(
    first_pass: PlainCells, first_pass_separator: str | None, conventions: Conventions
) -> ColumnFormat:
    parser = first_pass.cells
    column_format = ColumnFormat("number")
    amounts = parser.parse_amounts(column_format)
    if (amounts.remainders != BARE).any():
        seconds, units = parser.durations
        is_duration = ~np.isnan(seconds)
        if units > 1 and first_pass.is_majority(
            is_duration | (amounts.remainders == BARE).to_numpy()
        ):
            column_format = replace(column_format, duration=True)
        else:
            column_format = replace(
                column_format, multipliers=_has_multipliers(first_pass, amounts)
            )
        amounts = parser.parse_amounts(column_format)
    separator = (
        amounts.evident_decimal
        or first_pass_separator
        or parser.reading.decimal
        or conventions.decimal
    )
    separator = separator or ("." if parser.numbers.has_dollars_or_pounds else None)
    other = OTHER_SEPARATOR[separator or "."]
    units = amounts.remainders[amounts.has_number].unique()
    mixed = len(units) != 1 or not amounts.has_number.all()
    return replace(
        column_format,
        decimal=separator,
        mixed=mixed,
        unit="" if len(units) != 1 or units[0] == BARE else units[0].removeprefix(f"{BARE} "),
        thousands=bool(parser.texts.str.contains(rf"\d[{other}]\d{{3}}").any()),
        mixed_separators=bool(amounts.requires_separator(other).any()),
    )


def _has_multipliers(first_pass: PlainCells, amounts: Amounts) -> bool:
    """Most suffixes are multipliers, and not only `m`, `B` or `T`, which are units as well."""
    suffixes = amounts.multiplier_suffixes
    texts = first_pass.cells.texts
    has_suffix = amounts.has_number & amounts.remainders.str.contains(rf"{BARE} \pL").to_numpy()
    if 2 * first_pass.count_rows(suffixes != "") <= first_pass.count_rows(has_suffix):
        return False
    suffixed_texts = texts[suffixes != ""]
    # Among mostly bare numbers and other flags, the `b` of `84.2 b` is a flag too.
    is_bare = (amounts.remainders == BARE).to_numpy()
    has_other_flags = (has_suffix & (suffixes == "").to_numpy()).any() and first_pass.is_majority(
        is_bare
    )
    if has_other_flags and suffixed_texts.str.contains(r"\d [a-jl-z]$").all():
        return False
    is_unit = suffixed_texts.str.contains(r"\d ?[mbBtT]\b") & ~suffixed_texts.str.contains(MONEY)
    return suffixes[suffixes != ""].nunique() > 1 or not is_unit.all()


def _has_amounts(first_pass: PlainCells, column_format: ColumnFormat) -> bool:
    """Whether cells that contain text differ mainly by their numbers."""
    amounts = first_pass.cells.parse_amounts(column_format)
    has_number = amounts.has_number
    remainders = amounts.remainders
    if not first_pass.is_majority(has_number) and not _is_distinct_majority(has_number):
        return False
    if has_number.sum() > FEW_VALUES and 4 * remainders.nunique() <= len(remainders):
        return True
    units = remainders[remainders.str.fullmatch(rf"{BARE}(?: \pL+)?")].value_counts().head(3)
    return any(
        count > 1 and first_pass.is_majority((remainders == unit).to_numpy())
        for unit, count in units.items()
    )


def _add_scale(parser: ColumnParser, column: Column) -> ColumnFormat:
    """Adds how a later file's `45%` and `True` are to be read."""
    column_format = column.rule
    values = column.values
    low = np.fmin.reduce(values)
    high = np.fmax.reduce(values)
    boolean = bool(
        low >= 0 and high <= 1 and not column_format.mixed and not (values % 1 > 0).any()
    )
    if column_format.percent:
        return column_format
    if not parser.is_typed and (has_sign := parser.texts.str.contains("%")).any():
        return replace(column_format, percent="signs" if has_sign.all() else "points")
    small_count = np.count_nonzero((values > -1) & (values < 1) & (values != 0))
    large_count = np.count_nonzero((values > 1) | (values < -1))
    return replace(
        column_format,
        percent="fraction" if small_count > 4 * large_count else "points",
        boolean=boolean,
    )


def _infer_date_format(parser: ColumnParser, order: str | None) -> ColumnFormat:
    last_year = infer_last_year(parser.dates.two_digit_years, date.today().year)
    mixed = bool(_find_unparsed_dates(parser, order).any())
    return ColumnFormat("date", date_order=order, mixed=mixed, local_time=True, last_year=last_year)


def _find_unparsed_dates(parser: ColumnParser, order: str | None) -> Array:
    dates = replace(parser.dates, local_time=True)
    return np.isnan(dates.parse(order or "day", parser.reading.date_format))


def _center_last_year(parser: ColumnParser, column: Column) -> int | None:
    """Centres the century on the training dates, so that later files may extend beyond them."""
    seconds = column.values[~column.missing]
    if not len(seconds):
        return column.rule.last_year
    years = np.percentile(seconds, [0, 50, 100]).astype("M8[s]").astype("M8[Y]").astype(int) + 1970
    latest = int(years[1]) + 50
    if parser.is_typed or not len(short_years := parser.dates.two_digit_years):
        return latest
    end = column.rule.last_year or latest
    full_years = end - (end - short_years) % 100
    return int(np.clip(latest, full_years.max(), full_years.min() + 99))
