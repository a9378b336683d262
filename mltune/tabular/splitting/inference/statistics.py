"""Cheap statistics that screen candidates before any model is fitted."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference.sampling import count_distinct

KNOT_COUNT = 5
RIDGE_PENALTY = 1.0
MAX_INTEGER_LEVELS = 31
MAX_TEXT_LEVELS = 100
MIN_LEVEL_ROWS = 10
BACKFITTING_PASSES = 2
SKEW_TOLERANCE = 1.1
UNDERDISPERSION_Z = -3.0
MIN_MODAL_FRACTION = 0.6
# With fewer groups, the visit counts of patients can pass for Poisson counts.
MIN_POPULATION_SIZE = 300
MIN_EXPECTED_COUNT = 5
MAX_POISSON_Z = 3.0
MIN_POISSON_MEAN = 2.0
RATE_ITERATIONS = 20


def build_spline_basis(values: Array, knot_count: int) -> Array:
    """Shape (rows, knots): linear B-splines with knots at quantiles. Missing values get zeros."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.zeros((len(values), 0))
    ordered = np.sort(values[is_finite])
    knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, knot_count).astype(int)])
    positions = np.interp(values, knots, np.arange(len(knots)))
    positions[~is_finite] = -1
    return np.asarray(np.maximum(1 - np.abs(positions[:, None] - np.arange(len(knots))), 0))


def compute_ridge_residuals(design: Array, y: Array) -> Array:
    gram = design.T @ design + RIDGE_PENALTY * np.eye(design.shape[1])
    return np.asarray(y - design @ np.linalg.solve(gram, design.T @ y))


def compute_group_means(codes: Array, y: Array) -> Array:
    """Shape (groups, outputs). `codes` has every value from 0 to its maximum."""
    sums = np.column_stack([np.bincount(codes, output) for output in y.T])
    return sums / np.bincount(codes)[:, None]


def compute_additive_residuals(
    columns: Sequence[Column], y: Array, max_levels: int = MAX_TEXT_LEVELS
) -> Array:
    """Residuals of a coarse additive model, which has too few parameters to memorize rows."""
    bases = [np.ones((len(y), 1))]
    categories = []
    for column in columns:
        is_text = column.rule.kind == "text"
        level_limit = max_levels if is_text else min(max_levels, MAX_INTEGER_LEVELS)
        if count_distinct(column) <= min(level_limit, len(y) / MIN_LEVEL_ROWS):
            categories.append(pd.factorize(column.values, use_na_sentinel=False)[0])
        elif not is_text:
            bases.append(build_spline_basis(column.values, KNOT_COUNT))
    design = np.hstack(bases)
    residuals = y
    for _ in range(BACKFITTING_PASSES):
        for codes in categories:
            residuals = residuals - compute_group_means(codes, residuals)[codes]
        residuals = compute_ridge_residuals(design, residuals)
    return residuals


def compute_autocorrelation(series: Array) -> float:
    """At lag 1, pooled over the outputs of `series`, whose shape is (steps, outputs)."""
    centered = series - series.mean(axis=0)
    return float((centered[1:] * centered[:-1]).sum() / (np.square(centered).sum() or 1))


def compute_dispersion_z(sizes: Array) -> float:
    """The z-score of the variance of `sizes` against multinomial sampling with equal weights."""
    mean = float(sizes.mean())
    # Values with no row are not observed, which lowers the variance of small sizes.
    expected_variance = mean * (1 + _estimate_poisson_rate(mean) - mean)
    return _compute_chi_squared_z(sizes.var(ddof=1) / expected_variance, len(sizes) - 1)


def _estimate_poisson_rate(mean: float) -> float:
    """The maximum likelihood estimate, from the `mean` of the nonzero counts."""
    rate = mean
    for _ in range(RATE_ITERATIONS):
        rate = -mean * math.expm1(-rate)
    return rate


def _compute_chi_squared_z(reduced_statistic: float, degrees: int) -> float:
    """The Wilson-Hilferty approximation, as `scipy.stats` is slow to import."""
    variance = 2 / (9 * degrees)
    return float((np.cbrt(reduced_statistic) - 1 + variance) / np.sqrt(variance))


def compute_size_skew(sizes: Array) -> float:
    """At least 1: the deviation of `sizes` over that of geometric sizes with the same mean."""
    variation = np.sqrt(sizes.var() / (sizes.mean() * (sizes.mean() - 1) or 1))
    return float(max(variation / SKEW_TOLERANCE, 1))


def are_balanced(sizes: Array) -> bool:
    """Whether `sizes` come from a design: rows drawn independently would vary more."""
    if compute_dispersion_z(sizes) < UNDERDISPERSION_Z:
        return True
    median = np.median(sizes)
    tolerance = 0.25 * np.sqrt(median)  # covers about a fifth of Poisson counts
    return bool(median > 2 and np.mean(np.abs(sizes - median) <= tolerance) > MIN_MODAL_FRACTION)


def are_uniform_draws(sizes: Array) -> bool:
    """Whether `sizes` are demonstrably those of rows drawn uniformly from a fixed set of values.

    Such sizes follow a Poisson distribution without zero, as a value with no row is not observed.
    """
    mean = float(sizes.mean())
    if len(sizes) < MIN_POPULATION_SIZE or mean < MIN_POISSON_MEAN:
        return False
    if abs(compute_dispersion_z(sizes)) > MAX_POISSON_Z:
        return False
    rate = _estimate_poisson_rate(mean)
    # Pearson's test, with both tails pooled. It rejects a uniform range of the same variance.
    support = np.arange(1, 2 * sizes.max())
    cdf = np.cumsum(np.exp(np.cumsum(np.log(rate / support)) - rate)) / -math.expm1(-rate)
    tail_probability = MIN_EXPECTED_COUNT / len(sizes)
    is_edge = (cdf >= tail_probability) & (cdf <= 1 - tail_probability)
    expected = len(sizes) * np.diff(cdf[is_edge], prepend=0, append=1)
    observed = np.bincount(np.searchsorted(support[is_edge], sizes), minlength=len(expected))
    degrees = len(expected) - 2
    statistic = float(np.sum(np.square(observed - expected) / expected))
    return _compute_chi_squared_z(statistic / degrees, degrees) <= MAX_POISSON_Z
