"""Naive forecasts for a time split: each series' last value, and its value a season earlier.

Like the model, they use no target after the end of the training rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.types import Array, Json
from mltune.tabular.evaluation.series_keys import hash_keys
from mltune.tabular.io.raw import RawTable
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.series.backtest import LAST_SEASON, LAST_VALUE

DAY = 86_400
DATE_SEASONS = (DAY, 7 * DAY, 364 * DAY, 365.25 * DAY)
STEP_SEASONS = (4, 7, 12, 24, 52)  # for a time column of plain numbers
MIN_SEASON_STEPS = 1.5
MAX_POOLED_TIMES = 20_000
# The season is selected by forecasting the rest of each series from this initial fraction.
BACKTEST_FRACTION = 0.75
MIN_BACKTEST_TIMES = 4


@dataclass(frozen=True)
class _Panel:
    """The mean target of each series at each of its times, sorted by series and then by time."""

    series: Array  # consecutive indices from 0
    times: Array
    means: Array

    @classmethod
    def aggregate(cls, series: Array, times: Array, target: Array, weights: Array) -> Self:
        order = np.lexsort((times, series))
        series = series[order]
        times = times[order]
        is_first = np.append(True, (np.diff(series) != 0) | (np.diff(times) != 0))
        starts = np.flatnonzero(is_first)
        sums = np.add.reduceat((weights * target)[order], starts)
        return cls(series[starts], times[starts], sums / np.add.reduceat(weights[order], starts))

    def take(self, mask: Array) -> _Panel:
        return _Panel(self.series[mask], self.times[mask], self.means[mask])

    def get_bounds(self, series: Array) -> tuple[Array, Array]:
        """Return the first and the last index of each of `series`."""
        return self.series.searchsorted(series), self.series.searchsorted(series, "right") - 1

    def compute_step(self) -> float:
        """Return the median interval within a series; 0 if no series has two times."""
        steps = np.diff(self.times)[np.diff(self.series) == 0]
        return float(np.median(steps)) if len(steps) else 0.0

    def forecast_seasonal(self, series: Array, times: Array, season: float, step: float) -> Array:
        """Return the mean nearest to the same phase of each series' last season."""
        first, last = self.get_bounds(series)
        # Half a step of tolerance, as years and months vary in length.
        season_counts = np.maximum(np.ceil((times - self.times[last] - step / 2) / season), 1)
        query_times = np.clip(times - season_counts * season, self.times[first], self.times[last])
        # One ascending axis for all series: series index + time scaled to [0, 0.5].
        origin = self.times.min()
        scale = 2.0 * (np.ptp(self.times) or 1)
        axis = self.series + (self.times - origin) / scale
        positions = np.interp(series + (query_times - origin) / scale, axis, np.arange(len(axis)))
        return self.means[np.rint(positions).astype(int)]

    def select_season(self, step: float) -> float | None:
        """Return the season with the lowest backtest MAE; None if the series are too short."""
        first, last = self.get_bounds(self.series)
        train_lengths = (BACKTEST_FRACTION * (last - first + 1)).astype(int)
        is_train = np.arange(len(self.series)) - first < train_lengths
        is_long = train_lengths >= MIN_BACKTEST_TIMES
        if not is_long.any():
            return None
        train = self.take(is_long & is_train)
        validation = self.take(is_long & ~is_train)
        first, last = train.get_bounds(train.series)
        span = np.median(train.times[last] - train.times[first])
        seasons = DATE_SEASONS if span > DAY else [step * count for count in STEP_SEASONS]

        def compute_error(season: float) -> float:
            y_pred = train.forecast_seasonal(validation.series, validation.times, season, step)
            return float(np.abs(y_pred - validation.means).mean())

        candidates = [season for season in seasons if MIN_SEASON_STEPS * step < season <= span]
        return min(candidates, key=compute_error, default=None)


def build_history(rows: Rows, times: Array, series_ids: Array | None) -> Json:
    """Return the state of the forecasts, in the layout of a model's `reference["history"]`.

    `moments` and `means` are the pooled series. With `series_ids`, `panel` has the last season
    of every series.
    """
    if rows.weights is not None:
        is_weighted = rows.weights > 0
        times = times[is_weighted]
        series_ids = None if series_ids is None else series_ids[is_weighted]
        rows = rows.take(is_weighted)
    target = np.asarray(rows.target)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    pooled = _Panel.aggregate(np.zeros(len(rows), int), times, target, weights)
    history: Json = {
        "moments": pooled.times[-MAX_POOLED_TIMES:],
        "means": pooled.means[-MAX_POOLED_TIMES:],
    }
    if series_ids is None:
        return history
    keys, series = np.unique(series_ids, return_inverse=True)
    panel = _Panel.aggregate(series, times, target, weights)
    step = panel.compute_step()
    season = panel.select_season(step)
    end_times = panel.times[panel.get_bounds(panel.series)[1]]
    history["panel"] = {
        "keys": keys,
        "step": step,
        "season": season,
        "values": vars(panel.take(panel.times >= end_times - (season or 0) - step)),
    }
    return history


def forecast_raw_table(history: Json, times: Array, table: RawTable) -> dict[str, Array]:
    """Return forecasts for the rows of `table`; none if its key columns cannot be read."""
    if "key_schema" not in history:
        return compute_forecasts(history, times, None)
    schema = Schema.from_json(history["key_schema"])
    try:
        features = schema.read(table, schema.reading)
    except InputError:  # a test file need not have a column that the model does not read
        return {}
    return compute_forecasts(history, times, hash_keys(features))


def compute_forecasts(history: Json, times: Array, series_ids: Array | None) -> dict[str, Array]:
    """Return forecasts by name. A series that `history` lacks gets those of the pooled series."""
    pooled = _Panel(np.zeros(len(history["means"]), int), history["moments"], history["means"])
    step = pooled.compute_step()
    predictions = {LAST_VALUE: np.full(len(times), pooled.means[-1])}
    if season := pooled.select_season(step):
        series = np.zeros(len(times), int)
        predictions[LAST_SEASON] = pooled.forecast_seasonal(series, times, season, step)
    if series_ids is None:
        return predictions

    state = history["panel"]
    panel = _Panel(**state["values"])
    series = pd.Index(state["keys"]).get_indexer(series_ids)
    is_seen = series >= 0
    series = series[is_seen]
    seasonal = predictions.pop(LAST_SEASON, predictions[LAST_VALUE]).copy()
    predictions[LAST_VALUE][is_seen] = panel.means[panel.get_bounds(series)[1]]
    if season := state["season"]:
        seasonal[is_seen] = panel.forecast_seasonal(series, times[is_seen], season, state["step"])
        predictions[LAST_SEASON] = seasonal
    return predictions
