"""Assigns each row of a table to a series and a step, inferring what `forecast` does not state."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import format_count, format_list, quote_value
from mltune.core.types import Array
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.options import DataOptions
from mltune.tabular.io.raw import RawTable, is_unnamed
from mltune.tabular.parsing.column import Column
from mltune.tabular.series.frequency import DAY, Frequency, to_days
from mltune.tabular.series.frequency_inference import resolve_frequency
from mltune.tabular.series.keys import MIN_ROWS_PER_SERIES, find_unique_key
from mltune.tabular.series.options import ForecastOptions, OriginKind

KEY_SEARCH_ROWS = 100_000  # the latest rows, on which keys are searched for
MIN_KEY_SEARCH_TIMES = 8
MIN_EXPECTED_COLLISIONS = 3  # so that a few repeated timestamps never make a column a key
# With this fraction of the series still running in the last horizon, the others have ended.
MIN_RUNNING_FRACTION = 1 / 3
_NUMERIC_TIME_NAME = re.compile(
    r"(time|date|year|quarter|month|week|day|hour|period|step|ds|t)([ _]?(idx|index|id|num|no))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class SeriesIndex:
    options: ForecastOptions  # with every key set, and columns as the table spells them
    frequency: Frequency
    time: Column
    keys: tuple[Column, ...]
    series: Array  # of each row, consecutive from 0
    steps: Array  # of each row


def build_series_index(
    table: LabelledTable, data: DataOptions, options: ForecastOptions
) -> SeriesIndex:
    def resolve_names(key: str) -> tuple[str, ...]:
        names = getattr(options, key) or ()
        resolved = (resolve_column(table.raw, name, ("forecast", key)) for name in names)
        return tuple(dict.fromkeys(resolved))

    known = resolve_names("known")
    key_names = resolve_names("series")
    dropped = {resolve_column(table.raw, name, ("data", "drop")) for name in data.drop}
    target_name = table.special_columns["target"]
    if options.time is None:
        time_name = _infer_time_name(table, {target_name, *dropped, *key_names})
    else:
        time_name = resolve_column(table.raw, options.time, ("forecast", "time"))
    _validate_roles(target_name, time_name, key_names, known, dropped)
    time = _read_time(table, time_name)
    if options.series is None:
        key_names = _infer_key_names(table, time, {target_name, time_name, *known})
    keys = tuple(map(table.read_as_text, key_names))
    series = factorize_keys([key.values for key in keys], len(time.values))
    frequency = resolve_frequency(options.frequency, time.values, series, time.rule.kind == "date")
    if options.seasons is not None:
        frequency = replace(frequency, stated_seasons=tuple(sorted(set(options.seasons))))
    steps = compute_steps(table.raw, frequency, time)
    remedy = " Or set `forecast.series`, the columns that identify a series, or its `frequency`."
    raise_if_duplicated(table.raw, frequency, series, steps, key_names, remedy)
    resolved = {
        "time": time_name,
        "series": key_names,
        "known": tuple(name for name in known if name not in (time_name, *key_names)),
        "frequency": frequency.name,
        "origin": options.origin or _infer_origin_kind(series, steps, options.horizon),
    }
    return SeriesIndex(options.model_copy(update=resolved), frequency, time, keys, series, steps)


def factorize_keys(key_codes: list[Array], row_count: int) -> Array:
    """Returns an index for each distinct combination of codes, in their sorted order."""
    indices = np.zeros(row_count, np.int64)
    for codes in key_codes:
        combined = indices * (codes.max(initial=0) + 2) + codes + 1  # a missing key is -1
        indices = pd.factorize(combined, sort=True)[0]
    return indices


def find_last_steps(series: Array, steps: Array, series_count: int) -> Array:
    """Returns each series' greatest step; for a series with no row, that of all rows."""
    no_step = np.iinfo(np.int64).min
    last_steps = np.full(series_count, no_step)
    np.maximum.at(last_steps, series, steps)
    return np.where(last_steps == no_step, last_steps.max(), last_steps)


def find_first_steps(series: Array, steps: Array, series_count: int) -> Array:
    """Returns each series' least step; for a series with no row, that of all rows."""
    return -find_last_steps(series, -steps, series_count)


def compute_steps(raw: RawTable, frequency: Frequency, time: Column) -> Array:
    is_invalid = time.missing
    expected = "a time"
    if frequency.unit == "business day" and not is_invalid.any():
        is_invalid = ~np.is_busday(to_days(time.values))
        expected = "a business day, and `forecast.frequency` is business_daily"
    if is_invalid.any():
        location = raw.describe_row(raw.frame.index[is_invalid.argmax()])
        raise InputError(
            f"{raw.source}, {location}: {quote_value(time.name)} is not {expected}. "
            "Correct or remove the row."
        )
    return frequency.to_steps(time.values)


def raise_if_duplicated(
    raw: RawTable,
    frequency: Frequency,
    series: Array,
    steps: Array,
    key_names: tuple[str, ...],
    remedy: str = "",
) -> None:
    is_duplicate = pd.Index(factorize_keys([series, steps - steps.min()], len(steps))).duplicated()
    if not is_duplicate.any():
        return
    second = int(is_duplicate.argmax())
    first = int(((series == series[second]) & (steps == steps[second])).argmax())
    locations = " and ".join(raw.describe_row(raw.frame.index[row]) for row in (first, second))
    subject = "the table"
    if key_names:
        subject = f"one series of {format_list(map(quote_value, key_names))}"
    raise InputError(
        f"{raw.source}: duplicate timestamps in {format_count(int(is_duplicate.sum()), 'row')}. "
        f"In {subject}, {locations} are both at {frequency.format_step(steps[second])} "
        f"(frequency: {frequency.name}). Aggregate or remove them.{remedy}"
    )


def _validate_roles(
    target: str, time: str, keys: tuple[str, ...], known: tuple[str, ...], dropped: set[str]
) -> None:
    for key, names in (("time", (time,)), ("series", keys), ("known", known)):
        if target in names:
            raise SpecKeyError(("forecast", key), f"{quote_value(target)} is the target.")
    if time in keys:
        raise SpecKeyError(("forecast", "series"), f"{quote_value(time)} is the time column.")
    if conflicts := dropped.intersection(known):
        message = f"{quote_value(min(conflicts))} is also in `data.drop`. Remove it from one."
        raise SpecKeyError(("forecast", "known"), message)


def _infer_time_name(table: LabelledTable, excluded_names: set[str]) -> str:
    """Returns the date column with the most distinct values, or else a numeric one by its name."""
    columns = [column for name, column in table.columns.items() if name not in excluded_names]
    candidates = [column for column in columns if column.rule.kind == "date"]
    if not candidates:
        numeric = (column for column in columns if column.rule.kind == "number")
        candidates = [column for column in numeric if _NUMERIC_TIME_NAME.fullmatch(column.name)]
        if len(candidates) != 1:  # several may be the parts of one date
            raise SpecKeyError(
                ("forecast", "time"),
                f"{table.raw.source} has no column of dates. Name one column of dates or of "
                "ascending numbers here, or set `data.date_format`.",
            )
    return max(
        candidates, key=lambda column: (not column.missing.any(), len(pd.unique(column.values)))
    ).name


def _read_time(table: LabelledTable, name: str) -> Column:
    """Zoned times are in UTC, where no hour repeats; but whole days stay as they are written."""
    timed_table = replace(table, special_columns=table.special_columns | {"time": name})
    timed_table.columns = table.columns
    time = timed_table.read_required("time")
    assert time is not None
    written = table.columns[name]
    return written if written.rule.local_time and not np.ptp(written.values % DAY) else time


def _infer_key_names(
    table: LabelledTable, time: Column, excluded_names: set[str]
) -> tuple[str, ...]:
    times = time.values
    distinct_times = np.unique(times)
    start = min(np.sort(times)[-KEY_SEARCH_ROWS:][0], distinct_times[-MIN_KEY_SEARCH_TIMES:][0])
    rows = np.flatnonzero(times >= start)
    # Text first, so that a name is preferred to an attribute that is as unique.
    columns = sorted(
        (column for name, column in table.columns.items() if name not in excluded_names),
        key=lambda column: column.rule.kind != "text",
    )
    candidates = {}
    for position, column in enumerate(columns):
        cells = table.read_as_text(column.name) if column.rule.has_remainders else column
        codes, levels = pd.factorize(cells.values[rows], use_na_sentinel=False)
        is_recurring = 1 < len(levels) <= len(rows) / MIN_ROWS_PER_SERIES
        if is_recurring and not column.error and not is_unnamed(column.name):
            candidates[position] = codes
    positions = find_unique_key(candidates, pd.factorize(times[rows])[0], MIN_EXPECTED_COLLISIONS)
    if len(distinct_times) == len(times):
        text_positions = (index for index in candidates if columns[index].rule.kind == "text")
        positions = [
            index
            for index in text_positions
            if _changes_only_at_gaps(candidates[index], times[rows])
        ][:1]
    key_names = {columns[position].name for position in positions}
    return tuple(name for name in table.columns if name in key_names)


def _changes_only_at_gaps(codes: Array, times: Array) -> bool:
    """Whether each level has one period, apart from the others: series that share no time."""
    order = np.argsort(times)
    intervals = np.diff(times[order])
    is_change = np.diff(codes[order]) != 0
    has_one_period = is_change.sum() == codes.max()
    return bool(has_one_period and intervals[is_change].min() > intervals[~is_change].max())


def _infer_origin_kind(series: Array, steps: Array, horizon: int) -> OriginKind:
    last_steps = find_last_steps(series, steps, series.max() + 1)
    running_fraction = np.mean(last_steps > last_steps.max() - horizon)
    return "common" if running_fraction >= MIN_RUNNING_FRACTION else "series"
