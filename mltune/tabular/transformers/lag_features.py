"""Features for forecasting one cell of a panel from an earlier origin.

A row reads the target and the past-only columns up to its origin, and the known columns at any
time. Its centre and scale obey the same rule, so one model serves series of any magnitude.
"""

import hashlib
import threading
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from mltune.core.types import Array
from mltune.tabular.preprocessing.cache import EncodingCache
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.series.panel import Covariates, Panel
from mltune.tabular.transformers.lag_calendar import iter_calendar
from mltune.tabular.transformers.lag_history import RollingMeans, TargetHistory, gather_cells

Scaling = Literal["level", "change", "seasonal"]

RECENT_LAGS = 6
SEASONAL_LAGS = 3
SEASONAL_CYCLES = 12  # that the seasonal means read
LONG_SEASON_CYCLES = 4
CENTRE_CYCLES = 4
MEDIAN_CYCLES = 5
CYCLE_DECAY = 0.75  # the weight of a cycle, relative to the next one
MIN_SPAN = 4
MAX_CONTEXT_COLUMNS = 8  # with more known columns, only their values at the forecast time are used
MAX_SCALED_VALUE = 1e3  # bounds the outliers after a nearly constant history
HASH_MULTIPLIER = 1_000_003
HASH_MODULUS = 2**31 - 1
PANEL_CACHE_BYTES = 64 * 2**20

# The members of an ensemble and the trials of a search share most of their features.
_panel_caches: WeakKeyDictionary[Panel, EncodingCache] = WeakKeyDictionary()
_panel_caches_lock = threading.Lock()


class Cells(NamedTuple):
    """One entry per row. `origins` and `times` index the time axis of a panel."""

    series: Array
    origins: Array  # each has an observed target
    times: Array


class ScaledRows(NamedTuple):
    """A row's target is `centres + scales * output`. A scale of 0 marks a constant history."""

    features: Features
    centres: Array
    scales: Array


@dataclass(frozen=True)
class LagSettings:
    horizon: int  # of the fit; it determines the window lengths
    scaling: Scaling
    window: int  # of the scale, in spans
    is_recursive: bool
    uses_static: bool
    has_cyclic_calendar: bool  # sines and cosines, instead of ordinals
    flag_columns: tuple[int, ...]  # known columns that are categorical or binary


def find_flag_columns(known: Covariates) -> tuple[int, ...]:
    return tuple(
        index
        for index, values in enumerate(known.values)
        if known.level_counts[index] or (np.isnan(values) | (values == 0) | (values == 1)).all()
    )


def _average(values: Array, weights: Array | float = 1.0) -> Array:
    """Returns the weighted mean over the first axis, which skips NaN."""
    is_present = ~np.isnan(values)
    total_weights = (is_present * weights).sum(0)
    totals = (np.where(is_present, values, 0) * weights).sum(0)
    return totals / np.where(total_weights > 0, total_weights, np.nan)


def compute_median(values: Array) -> Array:
    """Returns the median over the first axis, which skips NaN. `np.nanmedian` is slower."""
    ordered = np.sort(values, 0)
    counts = (~np.isnan(values)).sum(0)
    return np.take_along_axis(ordered, np.stack([(counts - 1) // 2, counts // 2]), 0).mean(0)


class LagFeatures:
    """Builds rows from one panel, in time proportional to their number."""

    def __init__(self, panel: Panel, settings: LagSettings) -> None:
        self.panel = panel
        self.settings = settings
        self.season = panel.frequency.main_season
        # The unit of window lengths: the fewest full seasons that cover the horizon.
        self.span = -(-max(settings.horizon, MIN_SPAN) // self.season) * self.season
        with _panel_caches_lock:
            self._cache = _panel_caches.setdefault(panel, EncodingCache(PANEL_CACHE_BYTES))
        self.history = self._cache.get(
            "history", lambda: TargetHistory(panel.target, panel.horizon, self.season)
        )
        if settings.is_recursive:  # it will receive this model's forecasts
            self.history = deepcopy(self.history)
        self._flag_hashes = np.zeros(panel.known.values.shape[1:])
        for index in settings.flag_columns:
            codes = np.nan_to_num(panel.known.values[index], nan=-1)
            self._flag_hashes = (self._flag_hashes * HASH_MULTIPLIER + codes) % HASH_MODULUS
        has_context = len(panel.known.names) <= MAX_CONTEXT_COLUMNS
        self._known_means = self._build_means(panel.known) if has_context else {}
        self._past_means = {} if settings.is_recursive else self._build_means(panel.past)

    @staticmethod
    def _build_means(columns: Covariates) -> dict[int, RollingMeans]:
        return {
            index: RollingMeans(columns.values[index])
            for index, level_count in enumerate(columns.level_counts)
            if not level_count
        }

    def locate_cells(self, series: Array, origins: Array, times: Array) -> Cells:
        """Moves each origin back to the latest observed target, and drops rows with none."""
        latest_indices = self.history.latest_indices[series, np.maximum(origins, 0)]
        has_history = (origins >= 0) & (latest_indices >= 0)
        return Cells(series[has_history], latest_indices[has_history], times[has_history])

    def build_rows(self, cells: Cells) -> ScaledRows:
        centres, scales = self._compute_scaling(cells)
        divisors = np.where(scales > 0, scales, np.nan)
        relative = np.vstack([self._get_levels(cells) - centres, *self._iter_spreads(cells)])
        relative /= divisors
        numeric = list(relative.clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE, out=relative))
        numeric += self._iter_unscaled(cells, divisors)
        steps = self.panel.get_steps(cells.series, cells.times)
        numeric += iter_calendar(self.panel.frequency, steps, self.settings.has_cyclic_calendar)
        numeric += self._iter_covariate_context(cells)
        codes = []
        for values, level_count in self._iter_covariates(cells):
            if level_count:
                codes.append(np.nan_to_num(values + 1).astype(np.int32))  # 0 is missing
            else:
                numeric.append(values)
        features = Features(
            numeric=np.array(numeric, float),
            codes=np.array(codes, np.int32).reshape(len(codes), len(scales)),
            index=np.arange(len(scales)),
        )
        return ScaledRows(features, centres, scales)

    def _compute_scaling(self, cells: Cells) -> tuple[Array, Array]:
        series, origins, _ = cells
        history = self.history
        scaling = self.settings.scaling
        statistic = {
            "level": history.magnitudes,
            "change": history.changes,
            "seasonal": history.seasonal_changes,
        }[scaling]
        window = self.settings.window * self.span
        recent_scales = statistic.compute(series, origins, window)
        overall_scales = statistic.compute(series, origins, history.values.shape[1])
        scales = np.nan_to_num(np.where(recent_scales > 0, recent_scales, overall_scales))
        if scaling == "level":  # the mean becomes 1, and the centre of a non-negative series is 0
            return history.levels.compute(series, origins, window) - recent_scales, scales
        centres = history.levels.compute(series, origins, self.season)
        if scaling == "change":
            return centres, scales
        lag_times = self._compute_seasonal_times(cells, self.season, CENTRE_CYCLES)
        lags = gather_cells(history.values, series, lag_times)
        deviations = lags - self._compute_cycle_levels(cells, lag_times)
        return centres + np.nan_to_num(_average(deviations)), scales

    def _compute_cycle_levels(self, cells: Cells, lag_times: Array) -> Array:
        """Returns the means of the main seasons that are centred on `lag_times`."""
        ends = np.minimum(lag_times + self.season // 2, cells.origins)
        return self.history.levels.compute(cells.series, ends, self.season)

    def _compute_seasonal_times(self, cells: Cells, season: int, cycle_count: int) -> Array:
        """Returns (cycles, rows): the latest indices up to the origin in the phase of `times`."""
        latest_times = cells.times + (cells.origins - cells.times) // season * season
        return latest_times - season * np.arange(cycle_count)[:, None]

    def _get_levels(self, cells: Cells) -> Array:
        def build_levels() -> Array:
            return np.array(list(self._iter_levels(cells)))

        if self.settings.is_recursive:
            return build_levels()
        digest = hashlib.sha256(np.array(cells).tobytes()).digest()
        return self._cache.get((self.span, self.settings.flag_columns, digest), build_levels)

    def _iter_levels(self, cells: Cells) -> Iterator[Array]:
        """Yields the features that are in the units of the target."""
        series, origins, _ = cells
        for lag in range(RECENT_LAGS):
            yield gather_cells(self.history.values, series, origins - lag)
        windows = {3, self.season, self.span, 2 * self.span, 4 * self.span, 12 * self.span}
        for window in sorted(windows - {1}):
            yield self.history.levels.compute(series, origins, window)
        for season in self.panel.frequency.seasons:
            yield from self._iter_seasonal_levels(cells, season)

    def _iter_seasonal_levels(self, cells: Cells, season: int) -> Iterator[Array]:
        series, origins, times = cells
        history = self.history
        is_main = season == self.season
        cycle_count = SEASONAL_CYCLES if is_main else LONG_SEASON_CYCLES
        lag_times = self._compute_seasonal_times(cells, season, cycle_count)
        lags = gather_cells(history.values, series, lag_times)
        yield from lags[: SEASONAL_LAGS if is_main else 1]
        yield compute_median(lags[:MEDIAN_CYCLES])
        # Each cycle's value, moved by the change in level since the same origin in that cycle.
        level = history.levels.compute(series, origins, self.season)
        lag_origins = lag_times - (times - origins)
        lag_levels = history.levels.compute(series, lag_origins, self.season)
        yield lags[0] - lag_levels[0] + level
        yield compute_median(lags - lag_levels) + level
        # Each cycle's deviation from its surrounding season, which excludes the trend.
        cycle_levels = self._compute_cycle_levels(cells, lag_times)
        deviations = lags - cycle_levels
        decay = CYCLE_DECAY ** np.arange(cycle_count)[:, None]
        yield _average(deviations, decay) + level
        if not is_main:
            yield _average(cycle_levels - lag_levels) + level
            return
        ratios = lags / np.where(cycle_levels > 0, cycle_levels, np.nan)
        yield _average(ratios, decay) * level
        # The latest values without their seasonal component, plus that of the forecast time.
        for window in (1, 3):
            ends = origins - season * np.arange(1, CENTRE_CYCLES + 1)[:, None]
            recent = history.levels.compute(series, origins, window)
            yield (
                recent
                + _average(lags[:CENTRE_CYCLES])
                - _average(history.levels.compute(series, ends, window))
            )
        if self.settings.flag_columns:
            lag_hashes = gather_cells(self._flag_hashes, series, lag_times)
            is_match = lag_hashes == self._flag_hashes[series, times]
            yield _average(lags, decay * (is_match + 1e-3))
            yield compute_median(np.where(is_match, lags, np.nan))

    def _iter_spreads(self, cells: Cells) -> Iterator[Array]:
        for window in (self.span, 4 * self.span):
            yield self.history.changes.compute(cells.series, cells.origins, window)
        yield self.history.seasonal_changes.compute(cells.series, cells.origins, 4 * self.span)

    def _iter_unscaled(self, cells: Cells, scales: Array) -> Iterator[Array]:
        series, origins, times = cells
        yield np.minimum(times - origins, self.settings.horizon)
        yield self.history.zeros.compute(series, origins, 2 * self.span)
        yield np.arcsinh(self.history.levels.compute(series, origins, self.span) / scales)
        if self.settings.uses_static:
            yield np.log(scales)

    def _iter_covariate_context(self, cells: Cells) -> Iterator[Array]:
        """Yields how numeric columns differ from their values in the history."""
        series, origins, times = cells
        lag_times = self._compute_seasonal_times(cells, self.season, 1)[0]
        for index, means in self._known_means.items():
            values = self.panel.known.values[index]
            current = values[series, times]
            yield current - means.compute(series, origins, self.span)
            yield current - gather_cells(values, series, lag_times)
            yield gather_cells(values, series, times - 1)
            # The last step of the horizon has no successor, and repeats its value.
            following = gather_cells(values, series, times + 1)
            yield np.where(np.isnan(following), current, following)
        for index, means in self._past_means.items():
            baseline = means.compute(series, origins, 4 * self.span)
            for recent in (
                self.panel.past.values[index][series, origins],
                means.compute(series, origins, self.span),
            ):
                yield (recent - baseline) / (np.abs(recent) + np.abs(baseline) + 1e-30)

    def _iter_covariates(self, cells: Cells) -> Iterator[tuple[Array, int]]:
        """Yields each column's values, and its level count."""
        panel = self.panel
        known_values = panel.known.values[:, cells.series, cells.times]
        yield from zip(known_values, panel.known.level_counts, strict=True)
        if not self.settings.is_recursive:
            past_values = panel.past.values[:, cells.series, cells.origins]
            yield from zip(past_values, panel.past.level_counts, strict=True)
        if self.settings.uses_static:
            static_values = panel.static.values[:, cells.series]
            yield from zip(static_values, panel.static.level_counts, strict=True)
