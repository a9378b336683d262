"""`naive`, `ets`, `theta` and `intermittent`, which estimate each series separately.

They have no weights: a forecast estimates its parameters from the history that it receives.
"""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from mltune.core.options import Count, Fraction
from mltune.core.task import TableShape, Task
from mltune.core.types import Array, Json
from mltune.tabular.models.base import Model
from mltune.tabular.models.forecast_base import HistoryForecaster
from mltune.tabular.models.panel_model import ForecasterOptions, require_series_shape
from mltune.tabular.models.series_smoothing import (
    forecast_ets,
    forecast_theta,
    forecast_tsb,
    take_logarithms,
)
from mltune.tabular.series.panel import Panel
from mltune.tabular.transformers.lag_features import compute_median

BLOCK_SERIES = 256  # keeps the states of a block in the processor's cache
MIN_HISTORY_STEPS = 200
HISTORY_SEASONS = 10


class LocalOptions(ForecasterOptions):
    seconds_per_cell: ClassVar[float] = 1e-7

    @abstractmethod
    def extrapolate(self, values: Array, horizon: int, season: int, is_median: bool) -> Array:
        """Maps (series, time) values, each ending with an observation, to (series, horizon)."""

    def get_season(self, main_season: int) -> int:
        return main_season

    def get_history_steps(self, season: int) -> int:
        return max(MIN_HISTORY_STEPS, HISTORY_SEASONS * season)

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return LocalForecaster(self, state)

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        series_shape = require_series_shape(shape, self.type)
        season = self.get_season(series_shape.frequency.main_season)
        step_count = min(series_shape.length, self.get_history_steps(season))
        return self.seconds_per_cell * series_shape.series_count * step_count


class LocalForecaster(HistoryForecaster):
    def __init__(self, options: LocalOptions, state: Json | None) -> None:
        super().__init__(state)
        self.options = options

    def extrapolate(self, panel: Panel) -> Array:
        season = self.options.get_season(panel.frequency.main_season)
        step_count = min(self.options.get_history_steps(season), panel.length)
        forecasts = np.full((panel.series_count, panel.horizon), np.nan)
        is_observed = ~np.isnan(panel.target)
        missing_tails = is_observed[:, ::-1].argmax(1)
        series_with_history = np.flatnonzero(is_observed.any(1))
        for start in range(0, len(series_with_history), BLOCK_SERIES):
            series = series_with_history[start : start + BLOCK_SERIES, None]
            # A series that has ended is forecast from its last value, in the correct phase.
            tails = missing_tails[series]
            times = np.arange(panel.length - step_count, panel.length) - tails
            values = np.where(times >= 0, panel.target[series, times.clip(0)], np.nan)
            block = self.options.extrapolate(
                values, panel.horizon + season - 1, season, self.estimates_median
            )
            leads = tails % season + np.arange(panel.horizon)
            forecasts[series[:, 0]] = np.take_along_axis(block, leads, 1)
        return forecasts


class SeasonalOptions(LocalOptions):
    season: Annotated[Count, Field(le=10_000)] | None = None

    def get_season(self, main_season: int) -> int:
        return self.season or main_season

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        frequency = require_series_shape(shape, user_config["model"]["type"]).frequency
        return {"model": {"season": frequency.main_season}}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        frequency = require_series_shape(shape, user_config["model"]["type"]).frequency
        return {"model": {"season": {"choice": [*frequency.seasons, 1]}}}


class NaiveOptions(SeasonalOptions):
    cycles: Annotated[Count, Field(le=100)] = 1

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = super().get_search_space(user_config, shape)["model"]
        return {"model": ranges | {"cycles": {"choice": [1, 3, 7]}}}

    def get_history_steps(self, season: int) -> int:
        return (self.cycles + HISTORY_SEASONS) * season

    def extrapolate(self, values: Array, horizon: int, season: int, is_median: bool) -> Array:
        """Returns the median of the latest `cycles` values in each phase, or the last value."""
        padded = np.pad(values, ((0, 0), (-values.shape[1] % season, 0)), constant_values=np.nan)
        cycles = padded.reshape(len(values), -1, season).swapaxes(0, 1)[::-1]
        is_recent = np.cumsum(~np.isnan(cycles), 0) <= self.cycles
        profile = compute_median(np.where(is_recent, cycles, np.nan))
        profile = np.where(np.isnan(profile), values[:, -1:], profile)
        return profile[:, np.arange(horizon) % season]


class EtsOptions(SeasonalOptions):
    trend: bool = True
    transform: Literal["none", "log"] = "none"

    seconds_per_cell: ClassVar[float] = 1e-6

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = super().get_search_space(user_config, shape)["model"] | {
            "trend": {"choice": [True, False]},
            "transform": {"choice": ["none", "log"]},
        }
        return {"model": ranges}

    def extrapolate(self, values: Array, horizon: int, season: int, is_median: bool) -> Array:
        is_logged = ~(values <= 0).any(1, keepdims=True) & (self.transform == "log")
        forecasts = forecast_ets(take_logarithms(values, is_logged), horizon, season, self.trend)
        return np.exp(forecasts, out=forecasts, where=is_logged)


class ThetaOptions(SeasonalOptions):
    seconds_per_cell: ClassVar[float] = 4e-7

    def extrapolate(self, values: Array, horizon: int, season: int, is_median: bool) -> Array:
        return forecast_theta(values, horizon, season)


class IntermittentOptions(LocalOptions):
    smoothing: Fraction = 0.1

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        return {"model": {"smoothing": {"choice": [0.05, 0.1, 0.2]}}}

    def extrapolate(self, values: Array, horizon: int, season: int, is_median: bool) -> Array:
        return forecast_tsb(values, horizon, self.smoothing, is_median)
