"""The frequency of a time column, which maps times to consecutive integer steps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.dates import format_date

MINUTE = 60
HOUR = 3_600
DAY = 86_400
WEEK = 7 * DAY
MONTHS_PER_YEAR = 12
BUSINESS_DAYS_PER_WEEK = 5
WEEKS_PER_YEAR = 52
MONTH_END = 31  # as `Frequency.offset`, it is clipped to the last day of every month
_FIRST_MONDAY = np.datetime64("1970-01-05")
SECOND_NAMES = {HOUR: "hourly", DAY: "daily", WEEK: "weekly"}
MONTH_NAMES = {1: "monthly", 3: "quarterly", MONTHS_PER_YEAR: "yearly"}
DURATION_SUFFIXES = {"w": WEEK, "d": DAY, "h": HOUR, "min": MINUTE, "s": 1}

Unit = Literal["second", "business day", "month", "number"]


@dataclass(frozen=True)
class Frequency:
    """Times are seconds since 1970; with the unit `number`, they are plain numbers."""

    unit: Unit
    size: float = 1  # units per step
    phase: float = 0  # units from time 0 to step 0
    offset: int = 1  # the day of the month, with the unit `month`
    stated_seasons: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        """The value of `forecast.frequency`."""
        if self.unit == "business day":
            return "business_daily"
        if self.unit == "month":
            return MONTH_NAMES.get(int(self.size), f"{self.size:g}mo")
        if self.unit == "number":
            return f"{self.size:.12g}"
        if self.size in SECOND_NAMES:
            return SECOND_NAMES[int(self.size)]
        suffixes = (item for item in DURATION_SUFFIXES.items() if self.size % item[1] == 0)
        suffix, seconds = next(suffixes, ("s", 1))
        return f"{self.size / seconds:g}{suffix}"

    @property
    def has_dates(self) -> bool:
        return self.unit != "number"

    @property
    def seasons(self) -> tuple[int, ...]:
        """Season lengths in steps, ascending. A year is 52 weeks, so that weekdays align."""
        if self.stated_seasons is not None:
            return self.stated_seasons
        periods = {
            "second": (DAY, WEEK) if self.size < DAY else (WEEK, WEEKS_PER_YEAR * WEEK),
            "business day": (BUSINESS_DAYS_PER_WEEK, WEEKS_PER_YEAR * BUSINESS_DAYS_PER_WEEK),
            "month": (MONTHS_PER_YEAR,),
            "number": (),
        }[self.unit]
        lengths = (period / self.size for period in periods)
        return tuple(int(length) for length in lengths if length > 1 and length.is_integer())

    @property
    def main_season(self) -> int:
        """The season of MASE and of the seasonal baseline; 1 if there is none."""
        return self.seasons[0] if self.seasons else 1

    def to_steps(self, times: Array) -> Array:
        """Returns the nearest step of each time, as int64."""
        return np.floor((self.to_units(times) - self.phase) / self.size + 0.5).astype(np.int64)

    def to_units(self, times: Array) -> Array:
        if self.unit == "month":
            return to_days(times).astype("datetime64[M]").astype(np.int64)
        if self.unit == "business day":
            return np.asarray(np.busday_count(_FIRST_MONDAY, to_days(times)))
        return times

    def to_times(self, steps: Array) -> Array:
        """Returns the time of each step, as float64. `steps` may have any shape."""
        units = steps * float(self.size) + self.phase
        if self.unit == "month":
            months = units.astype(np.int64).astype("datetime64[M]")
            last_days = (months + np.timedelta64(1, "M")).astype("datetime64[D]").astype(int) - 1
            days = months.astype("datetime64[D]").astype(int) + self.offset - 1
            return np.minimum(days, last_days) * float(DAY)
        if self.unit == "business day":
            return np.busday_offset(_FIRST_MONDAY, units.astype(np.int64)).astype(int) * float(DAY)
        return units

    def format_step(self, step: int) -> str:
        time = float(self.to_times(np.array([step]))[0])
        return format_date(time) if self.has_dates else f"{time:.12g}"


def to_days(times: Array) -> Array:
    return (times // DAY).astype(np.int64).astype("datetime64[D]")
