"""Infers a frequency from the times of each series, or parses a stated one."""

import math
import re
from dataclasses import replace

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import format_list, quote_value
from mltune.core.types import Array
from mltune.tabular.series.frequency import (
    DAY,
    DURATION_SUFFIXES,
    MONTH_END,
    MONTH_NAMES,
    SECOND_NAMES,
    WEEK,
    Frequency,
    to_days,
)

SHORTEST_MONTH = 28 * DAY
MIN_BUSINESS_SPAN = 2 * WEEK  # a shorter table may lack weekends by chance
MIN_INTERVAL_FRACTION = 0.01  # a rarer interval is noise, even if it divides all others
INTERVAL_DIGITS = 9
_NAMED_FREQUENCIES = {
    **{name: Frequency("second", size) for size, name in SECOND_NAMES.items()},
    "business_daily": Frequency("business day"),
    **{name: Frequency("month", size) for size, name in MONTH_NAMES.items()},
}


def resolve_frequency(name: str | None, times: Array, series: Array, has_dates: bool) -> Frequency:
    """`name` is `forecast.frequency`; `times` and `series` have an entry for each row."""
    if name is None:
        frequency = _infer_frequency(times, series, has_dates)
    else:
        frequency = _parse_frequency(name, has_dates)
    distinct_times = np.unique(times)
    phase = _find_mode(frequency.to_units(distinct_times) % frequency.size)
    frequency = replace(frequency, phase=phase)
    if frequency.unit != "month":
        return frequency
    days = to_days(distinct_times)
    months = days.astype("datetime64[M]")
    is_month_end = (days + np.timedelta64(1, "D")).astype("datetime64[M]") != months
    days_of_month = np.where(is_month_end, MONTH_END, (days - months).astype(int) + 1)
    return replace(frequency, offset=int(_find_mode(days_of_month)))


def _find_mode(values: Array) -> float:
    distinct, counts = np.unique(values.round(INTERVAL_DIGITS), return_counts=True)
    return float(distinct[counts.argmax()])


def _infer_frequency(times: Array, series: Array, has_dates: bool) -> Frequency:
    order = np.lexsort((times, series))
    times = times[order]
    is_interval = (np.diff(series[order]) == 0) & (np.diff(times) > 0)
    if not is_interval.any():
        message = "no series has two different times. Check `forecast.time` and `forecast.series`."
        raise SpecKeyError(("forecast",), message)
    intervals = np.diff(times)[is_interval]
    size = _select_interval(intervals)
    if not has_dates:
        return Frequency("number", size)
    if size >= SHORTEST_MONTH and (intervals % WEEK).any():
        months = np.diff(Frequency("month").to_units(times))[is_interval]
        if (months > 0).all():
            return Frequency("month", _select_interval(months))
    is_long = np.ptp(times) >= MIN_BUSINESS_SPAN
    if size == DAY and is_long and np.is_busday(to_days(times)).all():
        return Frequency("business day")
    return Frequency("second", size)


def _select_interval(intervals: Array) -> float:
    """Returns the shortest interval if it divides all others, and else the most frequent one."""
    distinct, counts = np.unique(intervals.round(INTERVAL_DIGITS), return_counts=True)
    multiples = distinct / distinct[0]
    is_divisor = np.allclose(multiples, multiples.round(), rtol=0, atol=1e-6)
    is_frequent = counts[0] >= MIN_INTERVAL_FRACTION * len(intervals)
    return float(distinct[0] if is_divisor and is_frequent else distinct[counts.argmax()])


def _parse_frequency(name: str, has_dates: bool) -> Frequency:
    if has_dates and name in _NAMED_FREQUENCIES:
        return _NAMED_FREQUENCIES[name]
    match = re.fullmatch(r"(\d+(?:\.\d+)?(?:e[-+]?\d+)?) ?([a-z]*)", name)
    size = float(match[1]) if match else 0.0
    if match and 0 < size < math.inf:
        suffix = match[2]
        if not has_dates and not suffix:
            return Frequency("number", size)
        if has_dates and suffix in DURATION_SUFFIXES:
            return Frequency("second", size * DURATION_SUFFIXES[suffix])
        if has_dates and suffix == "mo" and size.is_integer():
            return Frequency("month", size)
    expected = "a positive number, as the time column holds numbers"
    if has_dates:
        expected = f"{format_list(_NAMED_FREQUENCIES)}, or an interval such as 15min, 2w or 6mo"
    raise SpecKeyError(("forecast", "frequency"), f"found {quote_value(name)}; write {expected}.")
