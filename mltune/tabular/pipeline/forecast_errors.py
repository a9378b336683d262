"""Conformal prediction intervals for forecasts, which scale by series and widen with the lead.

A row's error is modelled as `unit x lead^growth x z`, with z drawn from the validation windows.
"""

import math
from dataclasses import dataclass

import numpy as np

from mltune.core.types import Array
from mltune.tabular.series.backtest import Backtest
from mltune.tabular.series.panel import SeriesFeatures

# Uncertainty never falls with the lead, even where a few windows suggest that it does.
MIN_GROWTH = 0.05
MAX_GROWTH = 1.0
MAX_STORED_ERRORS = 2_000
CLIPPING_QUANTILE = 0.98  # so that a few outliers do not determine the growth


@dataclass(frozen=True)
class ForecastErrors:
    growth: float
    errors: Array  # ascending quantiles of |z|

    @classmethod
    def fit(cls, backtest: Backtest, y_true: Array, y_pred: Array) -> ForecastErrors:
        errors = np.abs(y_true - y_pred) / backtest.collect(_compute_units)
        growth = _estimate_growth(errors, backtest.leads)
        levels = np.linspace(0, 1, min(len(errors), MAX_STORED_ERRORS))
        return cls(growth, np.quantile(errors / backtest.leads**growth, levels))

    def compute_margins(self, features: SeriesFeatures, level: float) -> Array:
        """Returns the half-width of each row's interval."""
        rank = min(math.ceil(level * (len(self.errors) + 1)), len(self.errors))
        return self.errors[rank - 1] * _compute_units(features) * features.leads**self.growth


def _compute_units(features: SeriesFeatures) -> Array:
    """A series with no history may be at the level of any other, so its unit is their spread."""
    panel = features.panel
    is_observed = np.isfinite(panel.target)
    units = panel.scales
    if (is_new := ~is_observed.any(1)).any() and not is_new.all():
        units = np.where(is_new, np.maximum(units, panel.target[is_observed].std()), units)
    return units[features.series_indices]


def _estimate_growth(errors: Array, leads: Array) -> float:
    """Returns the slope of the log of the mean error against the log of the lead."""
    clipped = np.minimum(errors, np.quantile(errors, CLIPPING_QUANTILE))
    sums = np.bincount(leads, clipped)
    distinct_leads = np.flatnonzero(sums > 0)
    if len(distinct_leads) <= 1:
        return MIN_GROWTH
    means = sums[distinct_leads] / np.bincount(leads)[distinct_leads]
    slope = np.polyfit(np.log(distinct_leads), np.log(means), 1)[0]
    return float(np.clip(slope, MIN_GROWTH, MAX_GROWTH))
