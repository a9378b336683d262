"""Dates stored as numbers: Unix timestamps, spreadsheet serial dates and YYYYMM months."""

import re
from typing import Literal, NamedTuple

import numpy as np

from mltune.core.types import Array

type Epoch = Literal["unix_seconds", "unix_milliseconds", "spreadsheet_days", "year_month"]


class _Scale(NamedTuple):
    origin: float  # the number that represents 1 January 1970
    seconds_per_unit: float
    name_pattern: str
    min_year: int


_DATE_NAME = r"date|datum|fecha|timestamp|datetime"
_TIME_NAME = rf"{_DATE_NAME}|time|ts|epoch|unix|utc|created|updated|modified|at"
_PERIOD_NAMES = ("day", "week", "month", "period", "dt", "ds")  # but not `sales_per_day`
_MONTH_NAME = rf"{_DATE_NAME}|time|period|year|month|yearmonth|yyyymm|ym"
_ANY_NAME = re.compile("|".join([_TIME_NAME, _MONTH_NAME, *_PERIOD_NAMES]), re.IGNORECASE)
_SCALES: dict[Epoch, _Scale] = {
    "unix_seconds": _Scale(0, 1, _TIME_NAME, 1990),
    "unix_milliseconds": _Scale(0, 1e-3, _TIME_NAME, 1990),
    "spreadsheet_days": _Scale(25_569, 86_400, _DATE_NAME, 1930),
}
MIN_YEAR_OF_MONTHS = 1700
MAX_YEAR = 2060
SECONDS_PER_YEAR = 31_556_952


def detect_epoch(name: str, values: Array) -> Epoch | None:
    """A word of the column's `name` must denote a date, and all `values` must be plausible ones."""
    if not _ANY_NAME.search(name):  # most columns of a wide table stop here
        return None
    tokens = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    for epoch, scale in _SCALES.items():
        has_date_token = any(re.fullmatch(scale.name_pattern, token.lower()) for token in tokens)
        if has_date_token or name.lower() in _PERIOD_NAMES:
            bounds = np.array([np.fmin.reduce(values), np.fmax.reduce(values)])
            first_year, last_year = 1970 + convert_to_seconds(bounds, epoch) / SECONDS_PER_YEAR
            if scale.min_year <= first_year and last_year <= MAX_YEAR:
                return epoch
    if any(re.fullmatch(_MONTH_NAME, token.lower()) for token in tokens):
        present = values[~np.isnan(values)]
        years = 1970 + convert_to_seconds(present, "year_month") / SECONDS_PER_YEAR
        if len(present) and ((years >= MIN_YEAR_OF_MONTHS) & (years <= MAX_YEAR)).all():
            return "year_month"
    return None


def _convert_year_months(values: Array) -> Array:
    """201503 is 1 March 2015. Numbers of another form give NaN."""
    with np.errstate(invalid="ignore"):
        years, months = np.divmod(values, 100)
    is_valid = np.isin(months, range(1, 13)) & (years >= 1000) & (years <= 9999)
    month_counts = np.where(is_valid, (years - 1970) * 12 + months - 1, 0).astype(np.int64)
    seconds = month_counts.astype("M8[M]").astype("M8[s]").astype(np.int64)
    return np.where(is_valid, seconds, np.nan)


def convert_to_seconds(values: Array, epoch: Epoch) -> Array:
    """Seconds since 1970; NaN outside the years 1 to 9999."""
    if epoch == "year_month":
        return _convert_year_months(values)
    scale = _SCALES[epoch]
    with np.errstate(over="ignore"):
        seconds = np.round((values - scale.origin) * scale.seconds_per_unit, 3)
    years = 1970 + seconds / SECONDS_PER_YEAR
    return np.where((years > 1) & (years < 9999), seconds, np.nan)
