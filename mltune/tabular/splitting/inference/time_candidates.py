"""Finds the ordered axes that may be time, from a sample of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import names, statistics
from mltune.tabular.splitting.inference.probe import find_late_rows
from mltune.tabular.splitting.inference.sampling import encode_target, is_integer
from mltune.tabular.splitting.inference.timestamps import (
    MIN_YEAR,
    PART_BASE,
    are_years,
    build_time_axis,
    find_calendar_columns,
    parse_ordinals,
)

MIN_PRESENT_FRACTION = 0.5
MIN_TIMESTAMPS = 5
MIN_COUNTER_STEPS = 32  # fewer are more often a visit number, an hour or a day of the month
MIN_REGULAR_FRACTION = 0.8
UNIX_SECONDS_RANGE = (6e8, 2.5e9)  # 1989 to 2049
UNIX_UNITS = (1, 1e3, 1e6, 1e9)
MIN_AUTOCORRELATION_Z = 3.0
MAX_DISPERSION = 3.0  # of the rows for each timestamp: variance over mean
MAX_SAMPLED_DISPERSION = 1.5
MAX_SPARSE_MEAN = 2.0  # rows for each timestamp; so few cannot show a design
MAX_PEAK_RATIO = 2.0
MAX_UNIFORM_DISTANCE = 0.15  # Kolmogorov-Smirnov
ROUGHNESS_KNOTS = 16
ROUGHNESS_SEGMENTS = 8
MIN_ROUGH_AUTOCORRELATION = 0.2
MIN_ROUGH_VARIANCE = 0.002  # of the target's variance
MIN_CLASS_RATE_RATIO = 0.1
MIN_EXPECTED_CLASS_ROWS = 8
MIN_YEAR_SIZE_RATIO = 0.5  # the median number of rows in a year over the maximum


class TimeEvidence(IntEnum):
    """How clearly the values alone denote time. The less they do, the more the target must."""

    NUMBER = 0  # the target must vary along it like a random walk
    COUNTER = 1  # the target must be autocorrelated along it
    CALENDAR = 2


@dataclass(frozen=True)
class TimeCandidate:
    column_names: tuple[str, ...]
    evidence: TimeEvidence
    timestamp_count: int


def find_time_candidates(
    columns: Sequence[Column], features: Sequence[Column], target: Column, is_sampled: bool
) -> list[TimeCandidate]:
    """The most plausible first. `is_sampled`: the table has more rows than the arguments."""
    y = encode_target(target)
    residuals = statistics.compute_additive_residuals(features, y)
    candidates = []
    for sources in [*find_calendar_columns(columns), *([column] for column in columns)]:
        if parse_ordinals(sources[0]) is None:
            continue
        axis = build_time_axis(sources)
        is_present = ~axis.missing
        if is_present.mean() < MIN_PRESENT_FRACTION:
            continue
        times = axis.values[is_present]
        timestamps, sizes = np.unique(times, return_counts=True)
        if len(timestamps) < MIN_TIMESTAMPS:
            continue
        evidence = _classify_values(sources, timestamps, sizes, is_sampled)
        if evidence == TimeEvidence.NUMBER:
            is_plausible = _has_steady_rate(timestamps, sizes)
            is_plausible = is_plausible and _is_rough(times, residuals[is_present])
        elif evidence == TimeEvidence.COUNTER:
            others = [column for column in features if column.name not in axis.column_names]
            unexplained = statistics.compute_additive_residuals(others, y)
            is_plausible = _is_autocorrelated(times, unexplained[is_present])
        else:
            is_plausible = True
        if is_plausible and not _is_sorted_by_target(times, target.take(is_present), evidence):
            candidates.append(TimeCandidate(axis.column_names, evidence, len(timestamps)))
    return sorted(candidates, key=lambda item: (-item.evidence, -item.timestamp_count))


def _classify_values(
    sources: Sequence[Column], timestamps: Array, sizes: Array, is_sampled: bool
) -> TimeEvidence:
    column = sources[0]
    if names.suggests_other_order(column.name):
        return TimeEvidence.NUMBER
    if len(sources) > 1:
        # Years of manufacture beside an unrelated month thin out towards the past.
        year_sizes = np.unique(column.values[~column.missing], return_counts=True)[1]
        is_even = np.median(year_sizes) >= MIN_YEAR_SIZE_RATIO * year_sizes.max()
        return TimeEvidence.CALENDAR if is_even else TimeEvidence.NUMBER
    if column.rule.kind == "text":
        has_year = timestamps[0] >= MIN_YEAR * PART_BASE
        return TimeEvidence.CALENDAR if has_year else TimeEvidence.NUMBER
    if column.rule.kind == "date" or _are_unix_times(timestamps) or _are_year_months(timestamps):
        return TimeEvidence.CALENDAR
    steps = np.diff(timestamps)
    is_regular = np.isclose(steps, np.median(steps), rtol=0.05).mean() >= MIN_REGULAR_FRACTION
    is_sparse = sizes.mean() < MAX_SPARSE_MEAN and sizes.var() < sizes.mean()
    # A period of a panel can lack some series, but has no extra ones, as a peak among ages does.
    has_peak = sizes.max() > MAX_PEAK_RATIO * np.median(sizes)
    is_balanced = is_sparse or (statistics.are_balanced(sizes) and not has_peak)
    # Sampling a large table turns equal sizes into binomial ones.
    is_binomial = is_sampled and sizes.var() <= MAX_SAMPLED_DISPERSION * sizes.mean()
    is_balanced = is_balanced or is_binomial
    if is_regular and is_balanced and are_years(timestamps):
        return TimeEvidence.CALENDAR
    if len(timestamps) < MIN_COUNTER_STEPS:
        return TimeEvidence.NUMBER
    # A random subset of a counter's values has gaps of irregular length.
    is_unique_integer = is_integer(timestamps) and sizes.max() == 1
    is_counter = is_regular and is_balanced and is_integer(timestamps)
    is_counter = is_counter or (is_unique_integer and _has_steady_rate(timestamps, sizes))
    if is_counter or (names.suggests_time(column.name) and (is_regular or sizes.max() == 1)):
        return TimeEvidence.COUNTER
    return TimeEvidence.NUMBER


def _has_steady_rate(timestamps: Array, sizes: Array) -> bool:
    """Rows arrive about uniformly in time. Quantities and coordinates have peaks and tails."""
    if len(timestamps) < MIN_COUNTER_STEPS or sizes.var() > MAX_DISPERSION * sizes.mean():
        return False
    uniform_cdf = (timestamps - timestamps[0]) / np.ptp(timestamps)
    return bool(np.abs(np.cumsum(sizes) / sizes.sum() - uniform_cdf).max() <= MAX_UNIFORM_DISTANCE)


def _are_unix_times(timestamps: Array) -> bool:
    low, high = UNIX_SECONDS_RANGE
    return any(low * unit <= timestamps[0] and timestamps[-1] <= high * unit for unit in UNIX_UNITS)


def _are_year_months(timestamps: Array) -> bool:
    """Integers such as 202403; the last two digits may also be a week."""
    years, parts = np.divmod(timestamps, PART_BASE)
    return are_years(years) and is_integer(parts) and bool(parts.min() >= 1 and parts.max() <= 53)


def _average_by_time(times: Array, y: Array) -> Array:
    return statistics.compute_group_means(np.unique(times, return_inverse=True)[1], y)


def _is_autocorrelated(times: Array, y: Array) -> bool:
    series = _average_by_time(times, y)
    z_score = statistics.compute_autocorrelation(series) * np.sqrt(len(series))
    return bool(z_score >= MIN_AUTOCORRELATION_Z)


def _is_rough(times: Array, residuals: Array) -> bool:
    """Whether autocorrelation remains along the whole axis after a smooth curve is removed."""
    if not _is_autocorrelated(times, residuals):
        return False
    basis = statistics.build_spline_basis(times, ROUGHNESS_KNOTS)
    series = _average_by_time(times, statistics.compute_ridge_residuals(basis, residuals))
    segments = np.array_split(series, ROUGHNESS_SEGMENTS)
    correlations = np.array([statistics.compute_autocorrelation(part) for part in segments])
    variances = np.array([part.var(axis=0).sum() for part in segments])
    min_correlation = max(MIN_ROUGH_AUTOCORRELATION, MIN_AUTOCORRELATION_Z / np.sqrt(len(series)))
    return bool(
        np.median(correlations) >= min_correlation
        and np.median(correlations * variances) >= MIN_ROUGH_VARIANCE
    )


def _is_sorted_by_target(times: Array, target: Column, evidence: TimeEvidence) -> bool:
    """Whether the axis is the row number of a sorted file, or would leave a class untrained."""
    is_calendar = evidence == TimeEvidence.CALENDAR
    if target.rule.kind != "text":
        steps = np.diff(target.values[np.argsort(times, kind="stable")])
        return not is_calendar and bool((steps >= 0).all() or (steps <= 0).all())
    is_late = find_late_rows(times)
    totals = np.bincount(target.values)
    for is_included in [~is_late] if is_calendar else [~is_late, is_late]:
        expected = totals * is_included.mean()
        observed = np.bincount(target.values[is_included], minlength=len(totals))
        is_absent = observed < MIN_CLASS_RATE_RATIO * expected
        if (is_absent & (expected >= MIN_EXPECTED_CLASS_ROWS)).any():
            return True
    return False
