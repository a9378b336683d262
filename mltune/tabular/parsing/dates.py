"""Parses dates and times of day, and extracts calendar features."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from mltune.core.cpu import ignore_warnings
from mltune.core.types import Array
from mltune.tabular.parsing.numbers import extract_groups, replace_full_width
from mltune.tabular.parsing.periods import replace_periods

DAY = 86_400
STRPTIME_LAST_YEAR = 2068
CALENDAR_PARTS = ("elapsed", "month", "day", "weekday", "hour")

_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME}|\d{{4}}-(?:0[1-9]|1[0-2])"
_YEAR_LAST = (
    r"^(?P<first>\d\d?)(?P<separator>[-/.]) ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)"
    rf"(?P<time>{_TIME})$"
)
COMPACT = (
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d"
    r"(?:[T :_-]?\d\d:?\d\d(?::?\d\d)?(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?)?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_WITH_MONTH_NAME = (
    rf"(?:[a-z]{{3,9}},? )?(?:{_DAY}[- /]?{_MONTH}|{_MONTH} {_DAY}),?[- /]?(?:\d{{4}}|\d\d){_TIME}"
    rf"|{_MONTH}[- ]\d{{4}}"
)
# Also 2024-Jan-31, and C's Wed Jan 31 12:00:00 2024.
_EXTENDED = (
    rf"{COMPACT}|\d{{4}}[- /]{_MONTH}(?:[- /]\d\d?{_TIME})?"
    rf"|[a-z]{{3}} {_MONTH} +\d\d? [\d:]{{5,8}} \d{{4}}"
)
MAY_BE_DATE = rf"(?i)\d{{8}}|\d:\d\d|\d[- /]{_MONTH}"
_SHORT_YEAR = (
    rf"(?i)^(?P<start>\d\d?[-/.] ?\d\d?[-/.] ?|(?:[a-z]{{3,9}},? )?"
    rf"(?:{_DAY}[- /]?{_MONTH},?[- /]?|{_MONTH} {_DAY},?[- /,]))(?P<year>\d\d)(?P<end>{_TIME})$"
)
_ZONED = (
    r"((?:\d:\d\d(?::\d\d)?|T\d{4,6})(?:[.,]\d+)?(?: ?[AaPp]\.?[Mm]\.?)?)"
    r"(?: ?Z| ?[A-Z]{3,5})?(?: ?[+-]\d\d?(?::?\d\d)?)?(?: ?[\[(].*)?( \d{4})?$"
)
_CLOCK = r"^([01]?[0-9]|2[0-4])[:.]([0-5][0-9])(?:[:.]([0-5][0-9]))? ?([ap]m)?$"


def to_epoch_seconds(dates: pd.Series, local_time: bool = False) -> Array:
    """Seconds since 1970. Dates with a zone are taken as written, or else converted to UTC."""
    if dates.dt.tz is not None:
        dates = dates.dt.tz_localize(None) if local_time else dates.dt.tz_convert(None)
    return (dates.to_numpy().astype("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "s")


def _parse_datetimes(texts: pd.Series, date_format: str) -> Array:
    with ignore_warnings():
        return to_epoch_seconds(
            pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
        )


def format_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


@dataclass
class DateCells:
    """Distinct, stripped texts of one column, and the dates that they could be."""

    texts: pd.Series
    extended: bool = True  # also the forms that the first pass omits, such as 20240131T1200
    local_time: bool = False
    last_year: int | None = None

    @cached_property
    def _year_last(self) -> pd.DataFrame:
        parts = extract_groups(self.texts, _YEAR_LAST)
        return parts[parts["year"] != ""].astype({"first": int, "second": int})

    @cached_property
    def evident_order(self) -> str | None:
        """`day` or `month`: which comes first, if the column itself shows it."""
        days, months = ((self._year_last[part] > 12).sum() for part in ("first", "second"))
        if days != months:
            return "day" if days > months else "month"
        return "day" if (self._year_last["separator"] == ".").any() else None

    @property
    def first_ambiguous(self) -> str | None:
        is_ambiguous = self._year_last["first"] != self._year_last["second"]
        return self.texts[is_ambiguous.idxmax()] if is_ambiguous.any() else None

    @cached_property
    def two_digit_years(self) -> Array:
        years = extract_groups(self.texts, _SHORT_YEAR)["year"]
        return np.unique(years[years != ""].astype(int))

    def parse(self, order: str | None, date_format: str | None) -> Array:
        """Seconds since 1970. With no `order`, a cell that needs one is NaN."""
        texts = self.texts
        if self.local_time:
            texts = texts.str.replace(_ZONED, r"\1\2", regex=True)
            date_format = date_format and re.sub(" ?%[zZ]|Z$", "", date_format)
        explicit = (
            _parse_datetimes(texts, date_format) if date_format else np.full(len(texts), np.nan)
        )
        if self.extended:
            texts = replace_periods(replace_full_width(texts))
        if self.last_year is not None:
            short_years = extract_groups(texts, _SHORT_YEAR)
            short_years = short_years[short_years["year"] != ""]
            years = self._expand_years(short_years["year"].astype(int)).astype("str")
            texts = texts.mask(
                texts.index.isin(short_years.index),
                short_years["start"] + years + short_years["end"],
            )
            if date_format and "%y" in date_format:
                explicit = self._shift_to_century(explicit)
        text_pattern = f"{_WITH_MONTH_NAME}|{_EXTENDED}" if self.extended else _WITH_MONTH_NAME
        is_recognized = texts.str.fullmatch(_YEAR_FIRST) | texts.str.fullmatch(
            text_pattern, case=False
        )
        candidates = texts.where(is_recognized)
        if len(iso := self._convert_year_last_to_iso(texts, order)):
            candidates[iso.index] = iso
        if self.extended:
            candidates = candidates.str.replace(
                r"^(\d{8})[ :_-]?(\d{4}|\d{6})$", r"\1T\2", regex=True
            )
        seconds = _parse_datetimes(candidates, "ISO8601")
        is_unparsed = (
            np.isnan(seconds) & (candidates.notna() & ~candidates.str.match(r"\d{8}")).to_numpy()
        )
        if is_unparsed.any():
            seconds[is_unparsed] = _parse_datetimes(candidates[is_unparsed], "mixed")
        return np.where(np.isnan(explicit), seconds, explicit)

    def _expand_years(self, years: pd.Series) -> pd.Series:
        last = self.last_year or STRPTIME_LAST_YEAR
        return years.where(years >= 100, last - (last - years) % 100)

    def _shift_to_century(self, seconds: Array) -> Array:
        dates = pd.Series(pd.to_datetime(seconds, unit="s"))
        shifts = self._expand_years(dates.dt.year % 100) - dates.dt.year
        for shift in set(shifts.dropna()) - {0}:
            dates = dates.mask(shifts == shift, dates + pd.DateOffset(years=int(shift)))
        return to_epoch_seconds(dates)

    def _convert_year_last_to_iso(self, texts: pd.Series, order: str | None) -> pd.Series:
        if not texts.str.match(_YEAR_LAST).any():  # the rest takes milliseconds even on no rows
            return texts[:0]
        parts = DateCells(texts)._year_last
        first = parts["first"]
        second = parts["second"]
        # With dots between its parts, a date has the day first unless `order` is set.
        day_first = (first > 12) | (parts["separator"] == ".")
        is_unambiguous = day_first | (second > 12) | (first == second) | (order is not None)
        day_first = day_first if order is None else np.full(len(parts), order == "day")
        day = first.where(day_first, second)
        month = second.where(day_first, first)
        year = self._expand_years(parts["year"].astype(int))
        iso = year.astype("str") + "-" + month.astype("str") + "-" + day.astype("str")
        return (iso + parts["time"]).where(is_unambiguous & month.between(1, 12))


def infer_last_year(two_digit_years: Array, current_year: int) -> int:
    """The last year of a 100-year window with no future year and no split consecutive range."""
    present = set(two_digit_years.tolist())
    last = current_year
    while len(present) < 100 and {last % 100, (last + 1) % 100} <= present:
        last -= 1
    return last if current_year - last < 20 else current_year


def get_date_order(date_format: str | None) -> str | None:
    first = re.search("%([dm])", date_format or "")
    return first and {"d": "day", "m": "month"}[first[1]]


def parse_clock_hours(texts: pd.Series) -> Array:
    lowered = texts.str.lower()
    parts = lowered[lowered.str.match(_CLOCK)].str.extract(_CLOCK).reindex(texts.index)
    hours, minutes, seconds = (parts[i].astype(float) for i in range(3))
    hours = hours.where(parts[3].isna(), hours % 12 + 12 * (parts[3] == "pm"))
    return (hours + minutes / 60 + seconds.fillna(0) / 3600).to_numpy()


def extract_calendar_part(seconds: Array, part: str) -> Array:
    days = np.floor(seconds / DAY)
    if part == "elapsed":
        return seconds / DAY
    if part == "hour":
        return (seconds - days * DAY) / 3600
    if part == "weekday":
        return (days + 3) % 7  # 1 January 1970 was a Thursday; Monday is 0
    dates = np.nan_to_num(days).astype(np.int64).astype("M8[D]")
    months = dates.astype("M8[M]")
    number = months.astype(np.int64) % 12 if part == "month" else (dates - months).astype(np.int64)
    return np.where(np.isnan(days), np.nan, number + 1)
