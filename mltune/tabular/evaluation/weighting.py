"""Statistics under row weights. `weights=None` gives every row the same weight."""

import numpy as np

from mltune.core.types import Array


def compute_effective_size(weights: Array) -> float:
    """Kish's effective sample size: (sum w)^2 / sum w^2."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / np.square(scaled).sum())


def sample_by_weight(weights: Array, sample_size: int) -> Array:
    """Return ascending row indices, by systematic sampling in proportion to `weights`.

    An unweighted statistic of the sampled rows estimates the weighted statistic of all rows.
    """
    cumulative_weights = np.cumsum(weights, dtype=float)
    positions = (np.arange(sample_size) + 0.5) / sample_size * cumulative_weights[-1]
    return cumulative_weights.searchsorted(positions)


def compute_quantiles(values: Array, levels: Array | list[float], weights: Array | None) -> Array:
    if weights is None:
        return np.quantile(values, levels)
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
