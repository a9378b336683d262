"""The split of a forecast: the last horizon is the test set, and rolling windows precede it."""

import math
from dataclasses import dataclass

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import format_count
from mltune.core.types import Array
from mltune.tabular.series.index import SeriesIndex, find_first_steps, find_last_steps
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.split import Split

TYPICAL_WINDOW_COUNT = 3
MAX_WINDOW_COUNT = 8
MIN_VALIDATION_ROWS = 1_000  # a small table gets more windows, to approach this
LARGE_TABLE_ROWS = 1_000_000  # one window of such a table is enough
MAX_VALIDATION_FRACTION = 0.5  # of a typical series' steps
_UNSUPPORTED_KEYS = (
    "validation",
    "group",
    "spatial",
    "gap",
    "duplicates",
    "independent",
    "missing",
)


@dataclass(frozen=True)
class HorizonSplit:
    index: SeriesIndex
    split: Split
    fold_origins: list[Array]  # per fold, a step for each series
    test_origins: Array  # the end of the development rows


def validate_forecast_split(options: SplitOptions) -> None:
    for key in _UNSUPPORTED_KEYS:
        if getattr(options, key):
            message = "a forecast is validated on rolling windows, whose number is `split.folds`."
            raise SpecKeyError(("split", key), f"{message} Remove this key.")
    if options.test not in (0, SplitOptions().test):
        message = "a forecast's test set is its last horizon. Remove this key, or write 0 for none."
        raise SpecKeyError(("split", "test"), message)
    if isinstance(options.time, tuple):
        raise SpecKeyError(("split", "time"), "a forecast needs one time column: `forecast.time`.")


def split_by_horizon(index: SeriesIndex, options: SplitOptions) -> HorizonSplit:
    horizon = index.options.horizon
    series_count = int(index.series.max()) + 1
    starts = find_first_steps(index.series, index.steps, series_count)
    ends = find_last_steps(index.series, index.steps, series_count)
    if index.options.origin == "common":
        ends = np.full_like(ends, ends.max())
    test_origins = ends - horizon if options.test else ends

    order = np.lexsort((index.series, index.steps))
    is_test = (index.steps > test_origins[index.series])[order]
    development = order[~is_test]
    series = index.series[development]
    steps = index.steps[development]
    lengths = test_origins - starts + 1
    window_count = options.folds or _choose_window_count(lengths, horizon, len(steps))
    folds = []
    fold_origins = []
    for remaining_count in range(window_count, 0, -1):
        origins = test_origins - remaining_count * horizon
        leads = steps - origins[series]
        # MASE is undefined for a series that starts within the window.
        is_validated = (leads > 0) & (leads <= horizon) & (starts <= origins)[series]
        if is_validated.any():
            folds.append((np.flatnonzero(leads <= 0), np.flatnonzero(is_validated)))
            fold_origins.append(origins)
    if len(folds) < (options.folds or 1):
        raise _build_length_error(index, options, int((ends - starts).max()) + 1)
    return HorizonSplit(
        index, Split(development, order[is_test], folds), fold_origins, test_origins
    )


def _choose_window_count(lengths: Array, horizon: int, row_count: int) -> int:
    """`lengths` are the steps of each series before the test set."""
    if row_count >= LARGE_TABLE_ROWS:
        return 1
    required_count = math.ceil(MIN_VALIDATION_ROWS / len(lengths) / horizon)
    preferred_count = min(max(required_count, TYPICAL_WINDOW_COUNT), MAX_WINDOW_COUNT)
    available_count = int(MAX_VALIDATION_FRACTION * np.median(lengths) // horizon)
    return max(min(preferred_count, available_count), 1)


def _build_length_error(index: SeriesIndex, options: SplitOptions, length: int) -> SpecKeyError:
    horizon = index.options.horizon
    last_time = index.frequency.format_step(index.steps.max())
    windows = format_count(options.folds or 1, "validation window")
    remedy = "Lower it"
    if options.folds:
        remedy += " or `split.folds`"
    if options.test:
        windows += " and a test set"
        remedy += ", or set `split.test: 0`"
    return SpecKeyError(
        ("forecast", "horizon"),
        f"too few rows for {windows} of {format_count(horizon, 'step')} each, with history before "
        f"them: the longest series spans {format_count(length, 'step')}, and the table ends at "
        f"{last_time}. {remedy}.",
    )
