"""Metrics. A new one is a function and an entry in `METRICS`."""

from mltune.tabular.metrics.formulas import (
    ALL_METRICS,
    FORECAST_METRICS,
    METRICS,
    MIN_PROBABILITY,
    Metric,
    count_above_thresholds,
)
from mltune.tabular.metrics.scorer import Scorer, list_metric_names

__all__ = [
    "ALL_METRICS",
    "FORECAST_METRICS",
    "METRICS",
    "MIN_PROBABILITY",
    "Metric",
    "Scorer",
    "count_above_thresholds",
    "list_metric_names",
]
