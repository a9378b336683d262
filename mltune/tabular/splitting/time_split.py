"""The split by time: training precedes validation, which precedes the test set."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import quote_value
from mltune.core.options import parse_duration
from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.parsing.dates import DateCells, format_date
from mltune.tabular.splitting.options import From, SplitOptions
from mltune.tabular.splitting.split import MIN_TEST_SIZE_RATIO, Split

MIN_UNSCORED_ROWS = 20  # the cutoff moves past scored rows only if this many rows follow them
MAX_TEST_SIZE_RATIO = 2.0  # of a reused test set to the requested size
MIN_RETAINED_FRACTION = 0.5  # of a previous test set that was already smaller than requested


@dataclass(frozen=True)
class TimeHistory:
    """What previous runs did with this table's rows. A time is -inf if there is no such row."""

    test_start: float = -np.inf  # the earliest time of a previous test row
    test_row_count: int = 0  # of the latest previous version
    last_split: float = -np.inf  # the latest time of a row that was split before
    last_scored: float = -np.inf  # the latest time of a row that was scored before
    is_binding: bool = False  # `test_start` is kept whatever size it gives the test set


def split_by_time(
    options: SplitOptions, row_ranks: Array, time: Column, history: TimeHistory
) -> Split:
    """Partitions are `options.gap` apart, and rows with equal times stay in one partition."""
    rows = np.lexsort((row_ranks, time.values))
    times = time.values[rows]
    gap = _parse_gap(options, time)

    def find_end_before(start: int) -> int:
        return int(np.searchsorted(times, times[start] - gap)) if start < len(times) else start

    if isinstance(options.test, From):
        test_start = _find_stated_start(options.test.start, times, time)
    elif options.test_fraction:
        test_start = _choose_test_start(options.test_fraction, times, history)
    else:
        test_start = len(times)
    end = find_end_before(test_start)
    starts = _choose_fold_starts(options, times[:end], len(times))
    folds = [
        (np.arange(find_end_before(start)), np.arange(start, stop))
        for start, stop in zip(starts, [*starts[1:], end], strict=True)
    ]
    if not all(len(train) and len(validation) for train, validation in folds):
        message = f"{len(np.unique(times)):,} distinct times are too few for this split."
        raise SpecKeyError(("split", "time"), f"{message} Use fewer `folds` or a shorter `gap`.")
    return Split(rows[:end], rows[test_start:], folds)


def _find_boundaries(times: Array) -> Array:
    """Returns the indices at which the sorted `times` increase."""
    return np.flatnonzero(np.diff(times)) + 1


def _find_nearest(boundaries: Array, position: float) -> int:
    return int(boundaries[np.abs(boundaries - position).argmin()]) if len(boundaries) else 0


def _choose_test_start(test_fraction: float, times: Array, history: TimeHistory) -> int:
    """Returns the index in the sorted `times` of the first test row."""
    row_count = len(times)
    start = _find_nearest(_find_boundaries(times), (1 - test_fraction) * row_count)
    requested_size = row_count - start

    previous_start = int(np.searchsorted(times, history.test_start))
    if history.is_binding and previous_start > 0:
        return previous_start
    previous_size = row_count - previous_start
    min_size = min(
        requested_size * MIN_TEST_SIZE_RATIO, history.test_row_count * MIN_RETAINED_FRACTION
    )
    # A reused test set may also not take more than half of the remaining rows.
    max_size = min(requested_size * MAX_TEST_SIZE_RATIO, requested_size + start / 2)
    if previous_start > 0 and min_size <= previous_size <= max_size:
        if times[-1] <= history.last_split:
            return previous_start
        start = max(start, previous_start)

    unscored_start = int(np.searchsorted(times, history.last_scored, side="right"))
    if row_count - unscored_start >= min(MIN_UNSCORED_ROWS, requested_size / 2):
        return max(start, unscored_start)
    return start


def _choose_fold_starts(options: SplitOptions, times: Array, table_row_count: int) -> list[int]:
    """Returns the first index of each validation window in the sorted development `times`."""
    if options.folds:
        positions = len(times) * np.arange(1, options.folds + 1) / (options.folds + 1)
    else:
        positions = np.array([len(times) - (options.validation or 0) * table_row_count])
    boundaries = _find_boundaries(times)
    starts = [_find_nearest(boundaries, position) for position in positions]
    if len(set(starts)) < len(starts) <= len(boundaries):  # one time spans several windows
        indices = np.linspace(0, len(boundaries) - 1, len(starts)).astype(int)
        return [int(boundary) for boundary in boundaries[indices]]
    return starts


def _find_stated_start(text: str, times: Array, time: Column) -> int:
    start = int(np.searchsorted(times, _parse_time(text, time)))
    if start in (0, len(times)):
        first, last = (
            format_date(value) if time.rule.kind == "date" else value for value in times[[0, -1]]
        )
        message = (
            f"{quote_value(text)} leaves a partition empty: pick a time from {first} to {last}."
        )
        raise SpecKeyError(("split", "test"), message)
    return start


def _parse_gap(options: SplitOptions, time: Column) -> float:
    gap = options.gap or "0"
    is_date = time.rule.kind == "date"
    try:
        if not is_date:
            return abs(float(gap))
        has_no_unit = gap.replace(".", "", 1).isdecimal()
        return float(str(parse_duration(f"{gap}d" if has_no_unit else gap)))
    except ValueError:
        expected = "a duration such as 7d or 12h" if is_date else "a number in the column's unit"
        raise SpecKeyError(
            ("split", "gap"), f"found {quote_value(gap)}; write {expected}."
        ) from None


def _parse_time(text: str, time: Column) -> float:
    cell = pd.Series([text], dtype="str")
    if time.rule.kind == "date":
        dates = DateCells(cell)
        order = dates.evident_order or time.rule.date_order
        is_ambiguous = order is None and dates.first_ambiguous
        value = np.nan if is_ambiguous else dates.parse(order or "day", None)[0]
    else:
        value = pd.to_numeric(cell, errors="coerce")[0]
    if np.isnan(value):
        expected = "a date such as 2024-07-01" if time.rule.kind == "date" else "a number"
        raise SpecKeyError(("split", "test"), f"found from: {quote_value(text)}; write {expected}.")
    return float(value)
