"""Reads timestamps from dates, period labels, or year, month and day columns."""

import calendar
import re
from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.names import normalize_name
from mltune.tabular.splitting.inference.sampling import count_distinct, is_integer

MIN_YEAR = 1800
MAX_YEAR = 2100
MAX_PARTIAL_YEARS = 2
PART_BASE = 100  # each part after the year takes two decimal digits
# For each subdivision of a year, then of a month and a day: the range of its smallest and of its
# largest value.
PART_RANGES = {
    "month": ((1, 1), (12, 12)),
    "partial month": ((1, 11), (2, 12)),  # of a table that covers less than a year
    "week": ((0, 1), (52, 53)),
    "quarter": ((1, 1), (4, 4)),
    "day": ((1, 1), (28, 31)),
    "hour": ((0, 1), (23, 24)),
}
_MONTHS = {
    name.lower(): number
    for names in (calendar.month_name, calendar.month_abbr)
    for number, name in enumerate(names)
    if name
}
_YEAR = r"(?P<year>(?:18|19|20)\d\d)"
_PERIOD_PATTERNS = (
    re.compile(rf"(?:fy ?)?{_YEAR}[-/_ ]?[hqmw]?(?P<part>\d\d?)"),
    re.compile(rf"[hqmw](?P<part>\d\d?)[-/_ ]{_YEAR}"),
    re.compile(r"q(?P<part>[1-4])"),
)


def _parse_period(label: str) -> float:
    """`2024Q3` is 202403, `March` and `Q3` are 3, and other text is NaN."""
    label = label.lower()
    for pattern in _PERIOD_PATTERNS:
        if match := pattern.fullmatch(label):
            return int(match.groupdict().get("year", 0)) * PART_BASE + int(match["part"])
    return _MONTHS.get(label, np.nan)


def parse_ordinals(column: Column) -> Array | None:
    """The column as floats in temporal order. None for text that does not name periods."""
    if column.rule.kind != "text":
        return column.values
    ordinals = []
    for level in column.levels:
        ordinals.append(_parse_period(level))
        if np.isnan(ordinals[-1]):
            return None
    return np.asarray(np.array([*ordinals, np.nan])[column.values])


def build_time_axis(columns: Sequence[Column]) -> DependenceAxis:
    """`columns` are one column of timestamps, or a year followed by ever finer parts."""
    values = np.zeros(len(columns[0].values))
    for column in columns:
        ordinals = parse_ordinals(column)
        values = values * PART_BASE + (np.nan if ordinals is None else ordinals)
    names = tuple(column.name for column in columns)
    is_date = len(columns) == 1 and columns[0].rule.kind == "date"
    return DependenceAxis("time", names, values, ~np.isfinite(values), is_date=is_date)


def are_years(values: Array) -> bool:
    return bool(values.min() >= MIN_YEAR and values.max() <= MAX_YEAR)


def find_calendar_columns(columns: Sequence[Column]) -> list[list[Column]]:
    """Each column of years, followed by the columns that subdivide it, if there are any."""
    year_columns = []
    part_columns: dict[str, list[Column]] = {part: [] for part in PART_RANGES}
    for column in columns:
        ordinals = None if column.rule.kind == "date" else parse_ordinals(column)
        if ordinals is None or not len(values := ordinals[np.isfinite(ordinals)]):
            continue
        low = values.min()
        high = values.max()
        if not is_integer(values):
            continue
        if are_years(values):
            year_columns.append(column)
        for part, (low_range, high_range) in PART_RANGES.items():
            if low_range[0] <= low <= low_range[1] and high_range[0] <= high <= high_range[1]:
                part_columns[part].append(column)

    def select_part(part: str) -> list[Column]:
        # Several columns can have a part's range, and then the name breaks the tie.
        matches = part_columns[part]
        word = part.split()[-1]
        return sorted(matches, key=lambda column: word not in normalize_name(column.name))[:1]

    parts = select_part("month")
    days = select_part("day")
    if days and not parts and (parts := select_part("partial month")):
        year_columns = [item for item in year_columns if count_distinct(item) <= MAX_PARTIAL_YEARS]
    if parts and days:
        parts += days + select_part("hour")
    parts = parts or select_part("week") or select_part("quarter")
    return [[year, *parts] for year in year_columns] if parts else []
