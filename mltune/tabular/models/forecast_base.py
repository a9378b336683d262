"""What the forecasting families share: bounds, and a value for series with no history."""

from abc import abstractmethod

import numpy as np

from mltune.core.types import Array, Json
from mltune.tabular.models.base import FitContext, Progress
from mltune.tabular.models.panel_model import Forecaster
from mltune.tabular.series.panel import Panel

# The median minimises these metrics. For any other, the families estimate the mean.
ABSOLUTE_METRICS = ("mase", "wape", "smape", "mae", "mape")
RECENT_STEPS = 12


class HistoryForecaster(Forecaster):
    """Forecasts a series from its history. A new series gets the median series' recent mean."""

    def __init__(self, state: Json | None) -> None:
        super().__init__()
        self.default_value: float = state["default_value"] if state else 0.0
        self.is_non_negative: bool = state["is_non_negative"] if state else False
        self.estimates_median: bool = state["estimates_median"] if state else True

    @abstractmethod
    def extrapolate(self, panel: Panel) -> Array:
        """Returns (series, horizon) forecasts, with NaN for a series that has no history."""

    def fit(self, panel: Panel, context: FitContext, budget: float) -> Progress:
        is_observed = ~np.isnan(panel.target)
        is_recent = is_observed & (np.cumsum(is_observed[:, ::-1], 1)[:, ::-1] <= RECENT_STEPS)
        counts = is_recent.sum(1)
        means = np.sum(panel.target, 1, where=is_recent)[counts > 0] / counts[counts > 0]
        self.default_value = float(np.median(means)) if len(means) else 0.0
        self.is_non_negative = not (panel.target < 0).any()
        self.estimates_median = context.scorer.name in ABSOLUTE_METRICS
        return Progress(budget_spent=1, finished=True)

    def forecast(self, panel: Panel) -> Array:
        with np.errstate(all="ignore"):
            forecasts = self.extrapolate(panel)
        forecasts = np.where(np.isfinite(forecasts), forecasts, self.default_value)
        if not self.is_non_negative:
            return forecasts
        has_negative_history = (panel.target < 0).any(1, keepdims=True)
        return np.where(has_negative_history, forecasts, np.maximum(forecasts, 0))

    def to_state(self, resumable: bool) -> Json:
        return {
            "default_value": self.default_value,
            "is_non_negative": self.is_non_negative,
            "estimates_median": self.estimates_median,
        }
