"""Weighted summaries of a regression model's test errors."""

import numpy as np

from mltune.core.types import Array
from mltune.run.summary import Coverage
from mltune.tabular.evaluation.weighting import compute_quantiles

QUANTILE_LEVELS = {
    "min": 0,
    "5%": 0.05,
    "25%": 0.25,
    "median": 0.5,
    "75%": 0.75,
    "95%": 0.95,
    "max": 1,
}


def summarize_residuals(residuals: Array, weights: Array | None) -> dict[str, float | None]:
    quantiles = compute_quantiles(residuals, list(QUANTILE_LEVELS.values()), weights)
    mean = float(np.average(residuals, weights=weights))
    return {"mean": mean} | dict(zip(QUANTILE_LEVELS, quantiles.tolist(), strict=True))


def compute_coverage(
    y_true: Array, bounds: tuple[Array, Array], level: float, weights: Array | None
) -> Coverage:
    """`bounds` are the lower and upper bounds of the prediction intervals at `level`."""
    low, high = bounds
    covered = np.average((low <= y_true) & (y_true <= high), weights=weights)
    with np.errstate(invalid="ignore"):  # interpolating between infinite widths gives NaN
        median_width = compute_quantiles(high - low, [0.5], weights)[0]
    return Coverage(level=level, covered=float(covered), median_width=median_width)
