"""Calendar features of the time steps that are forecast."""

from collections.abc import Iterator

import numpy as np

from mltune.core.types import Array
from mltune.tabular.series.frequency import DAY, WEEK, WEEKS_PER_YEAR, Frequency

DAYS_PER_YEAR = 365.2425
MAX_DAYS_PER_MONTH = 31
HARMONICS = (1, 2)


def _iter_calendar_phases(frequency: Frequency, steps: Array) -> Iterator[Array]:
    """Yields each step's position in every calendar cycle, from 0 to 1."""
    cycles = set(frequency.seasons)
    if frequency.has_dates and frequency.unit != "month":
        days = frequency.to_times(steps) / DAY
        yield days / DAYS_PER_YEAR % 1
        dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
        if frequency.size >= DAY or frequency.unit == "business day":
            yield (dates - dates.astype("datetime64[M]")).astype(int) / MAX_DAYS_PER_MONTH
        cycles.discard(int(WEEKS_PER_YEAR * WEEK / frequency.size))  # it drifts from the year
    for cycle in sorted(cycles):
        yield steps % cycle / cycle


def iter_calendar(frequency: Frequency, steps: Array, is_cyclic: bool) -> Iterator[Array]:
    """Yields a column for each calendar cycle, or with `is_cyclic` its sines and cosines."""
    distinct_steps, indices = np.unique(steps, return_inverse=True)
    for phases in _iter_calendar_phases(frequency, distinct_steps):
        if not is_cyclic:
            yield phases[indices]
            continue
        for harmonic in HARMONICS:
            yield np.sin(2 * np.pi * harmonic * phases)[indices]
            yield np.cos(2 * np.pi * harmonic * phases)[indices]
