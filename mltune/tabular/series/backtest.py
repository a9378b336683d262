"""Labelled rows in consecutive windows, each of which is forecast from its own origin."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.series.baselines import forecast_seasonal_naive
from mltune.tabular.series.history import History
from mltune.tabular.series.index import find_first_steps
from mltune.tabular.series.panel import SeriesFeatures

LAST_VALUE = "last value"
LAST_SEASON = "last season"


class Window(NamedTuple):
    positions: Array  # of its rows among those of the backtest
    features: SeriesFeatures


@dataclass(frozen=True)
class Backtest:
    windows: list[Window]
    series_names: list[str]

    @classmethod
    def from_rows(
        cls, history: History, schema: Schema, rows: Array, first_origins: Array | None = None
    ) -> Backtest:
        """Windows are a horizon apart. By default, the first starts at the earliest of `rows`."""
        horizon = history.layout.horizon
        series = history.series[rows]
        steps = history.steps[rows]
        if first_origins is None:
            first_origins = find_first_steps(series, steps, history.series_count) - 1
            if history.layout.has_common_origin:
                first_origins = np.full_like(first_origins, first_origins.min())
        window_indices = (steps - first_origins[series] - 1) // horizon
        windows = []
        for window_index in np.unique(window_indices):
            positions = np.flatnonzero(window_indices == window_index)
            origins = first_origins + window_index * horizon
            features = history.build_features(schema, rows[positions], origins)
            windows.append(Window(positions, features))
        return cls(windows, history.list_series_names())

    @classmethod
    def from_features(cls, features: SeriesFeatures) -> Backtest:
        """Returns a single window, whose series have no names."""
        return cls([Window(np.arange(len(features)), features)], [])

    def collect(self, compute: Callable[[SeriesFeatures], Array]) -> Array:
        """Applies `compute` to every window, and returns its values in the order of the rows."""
        values = np.concatenate([compute(window.features) for window in self.windows])
        return values[np.argsort(np.concatenate([window.positions for window in self.windows]))]

    @cached_property
    def leads(self) -> Array:
        return self.collect(lambda features: features.leads)

    @cached_property
    def series_indices(self) -> Array:
        return self.collect(lambda features: features.series_indices)

    @cached_property
    def scales(self) -> Array:
        """The denominator of MASE for each row, from the history before its window."""
        return self.collect(lambda features: features.panel.scales[features.series_indices])

    def compute_baselines(self) -> dict[str, Array]:
        """Returns the naive forecasts by name."""
        seasons = {LAST_VALUE: 1}
        if (season := self.windows[0].features.panel.frequency.main_season) > 1:
            seasons[LAST_SEASON] = season
        return {
            name: self.collect(partial(_predict_naive, season=season))
            for name, season in seasons.items()
        }


def _predict_naive(features: SeriesFeatures, season: int) -> Array:
    forecasts = forecast_seasonal_naive(features.panel, season)
    return forecasts[features.series_indices, features.leads - 1]
