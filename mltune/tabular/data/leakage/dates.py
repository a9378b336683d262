"""Intervals between dates as predictors of the target.

A date that is recorded after the outcome says little alone. Its distance from another date gives
the outcome away: a booking whose status changed before its arrival was cancelled.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.leakage.candidates import Candidate
from mltune.tabular.data.leakage.pairs import MIN_PAIR_GAIN
from mltune.tabular.data.leakage.sample import Sample

MAX_DATE_COLUMNS = 12
MAX_COMPOSED_DATES = 12
MAX_REVERSED_FRACTION = 0.01  # of the rows, if one date is to count as following another
SECONDS_PER_DAY = 86_400
EPOCH_YEAR = 1970
YEAR_RANGE = (1900, 2100)
MONTH_RANGE = (1, 12)
DAY_RANGE = (1, 31)
MIN_LAST_DAY = 28
MONTH_PREFIXES = (
    "jan",
    "feb",
    "mar",
    "apr",
    "may",
    "jun",
    "jul",
    "aug",
    "sep",
    "oct",
    "nov",
    "dec",
)


class DateSource(NamedTuple):
    column_indices: tuple[int, ...]
    seconds: Array


def find_date_candidates(sample: Sample, errors: list[float]) -> list[Candidate]:
    """`errors` holds each column's error on its own."""
    return [
        Candidate(left.column_indices + right.column_indices, "date interval", error)
        for left, right, error in _iter_predictive_intervals(sample, errors)
    ]


def find_post_outcome_columns(sample: Sample, max_error: float) -> set[str]:
    """Returns one date of each interval that predicts the target with at most `max_error`.

    It is the date that follows the other, or else the one that alone predicts the target better.
    """
    errors = sample.estimate_errors(sample.values).tolist()
    names: set[str] = set()
    for left, right, error in _iter_predictive_intervals(sample, errors):
        if error > max_error:
            continue
        left_later_count = np.sum(left.seconds > right.seconds)
        right_later_count = np.sum(left.seconds < right.seconds)
        if min(left_later_count, right_later_count) <= MAX_REVERSED_FRACTION * sample.row_count:
            is_left = left_later_count > right_later_count
        else:
            left_error, right_error = sample.estimate_errors(
                np.stack([left.seconds, right.seconds])
            )
            is_left = left_error <= right_error
        source = left if is_left else right
        names.update(sample.columns[index].name for index in source.column_indices)
    return names


def _iter_predictive_intervals(
    sample: Sample, errors: list[float]
) -> Iterator[tuple[DateSource, DateSource, float]]:
    """Yields two dates and their interval's error, if that is well below each column's."""
    dates = [
        DateSource((int(index),), sample.values[index])
        for index in np.argsort(errors, kind="stable")
        if sample.columns[index].rule.kind == "date"
    ][:MAX_DATE_COLUMNS]
    if not dates:
        return
    composed_dates = list(islice(_compose_dates(sample), MAX_COMPOSED_DATES))
    for left, right in [*combinations(dates, 2), *product(dates, composed_dates)]:
        indices = left.column_indices + right.column_indices
        error = float(sample.estimate_errors((left.seconds - right.seconds)[None])[0])
        if error * MIN_PAIR_GAIN < min(errors[index] for index in indices):
            yield left, right, error


def _compose_dates(sample: Sample) -> Iterator[DateSource]:
    """Yields the dates that year, month and day columns may form, judging by their values."""
    indices = range(len(sample.columns))
    years = [index for index in indices if _is_integer_in_range(sample, index, YEAR_RANGE)]
    if not years:
        return
    days = [
        index
        for index in indices
        if _is_integer_in_range(sample, index, DAY_RANGE)
        and np.nanmax(sample.values[index]) >= MIN_LAST_DAY
    ]
    months = {
        index: numbers for index in indices if (numbers := _read_months(sample, index)) is not None
    }
    # The parts of one date are seldom the only small integers, but they have the most levels.
    month_indices = sorted(months, key=lambda index: -sample.level_counts[index])
    for month, year, day in product(month_indices, years, days):
        month_offsets = (sample.values[year] - EPOCH_YEAR) * len(MONTH_PREFIXES) + months[month] - 1
        first_days = month_offsets.astype("datetime64[M]").astype("datetime64[D]")
        day_offsets = (first_days - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        yield DateSource(
            (year, month, day), (day_offsets + sample.values[day] - 1) * SECONDS_PER_DAY
        )


def _is_integer_in_range(sample: Sample, index: int, bounds: tuple[int, int]) -> bool:
    if sample.columns[index].rule.kind != "number":
        return False
    values = sample.values[index]
    values = values[~np.isnan(values)]
    if not len(values):
        return False
    return bool(bounds[0] <= values.min() and values.max() <= bounds[1] and not (values % 1).any())


def _read_months(sample: Sample, index: int) -> Array | None:
    """Month numbers from a column of such numbers or of English names; otherwise None."""
    values = sample.values[index]
    if _is_integer_in_range(sample, index, MONTH_RANGE):
        return values
    levels = sample.columns[index].levels
    if not levels or not all(level.lower().startswith(MONTH_PREFIXES) for level in levels):
        return None
    numbers = [MONTH_PREFIXES.index(level.lower()[:3]) + 1 for level in levels]
    return np.array([*numbers, np.nan])[np.nan_to_num(values, nan=-1).astype(int)]
