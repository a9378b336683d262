"""Naive forecasts of every series of a panel."""

import numpy as np

from mltune.core.types import Array
from mltune.tabular.series.panel import Panel


def forecast_seasonal_naive(panel: Panel, season: int) -> Array:
    """Returns (series, horizon): the latest value at the same phase of `season`.

    A phase with no value takes the series' latest value, and a series with no value the median of
    the other series' latest values.
    """
    latest = _find_latest(panel.target)
    is_observed = np.isfinite(latest)
    latest[~is_observed] = np.median(latest[is_observed]) if is_observed.any() else 0
    phase_count = min(season, panel.horizon)
    by_phase = np.column_stack(
        [
            _find_latest(panel.target[:, (panel.length + phase) % season :: season])
            for phase in range(phase_count)
        ]
    )
    forecasts = by_phase[:, np.arange(panel.horizon) % season]
    return np.where(np.isfinite(forecasts), forecasts, latest[:, None])


def _find_latest(values: Array) -> Array:
    """Returns the last finite value of each row, or NaN."""
    if not values.shape[1]:
        return np.full(len(values), np.nan)
    reversed_values = values[:, ::-1]
    return reversed_values[np.arange(len(values)), np.isfinite(reversed_values).argmax(1)]
