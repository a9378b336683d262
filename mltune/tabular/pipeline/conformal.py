"""Prediction intervals, by normalised conformal prediction on out-of-fold residuals.

interval = prediction + scale(row) x quantiles of residual / scale (Papadopoulos et al. 2008). The
scale is a product of factors for bins of the prediction and of a few columns. Each residual is
divided by a scale fitted without it, and each tercile of the predictions has its own quantiles.
With row weights, the factors, the terciles and the quantiles are all weighted.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.evaluation.weighting import (
    compute_effective_size,
    compute_quantiles,
    sample_by_weight,
)
from mltune.tabular.preprocessing.bins import BINS, Profile, assign_bins, compute_bin_edges
from mltune.tabular.preprocessing.rows import Features

MAX_ROWS = 20_000
MAX_COLUMNS = 100
CROSS_FIT_FOLDS = 4
BOOSTING_ROUNDS = 10
# These two shrink each factor towards 1.
PRIOR_ROWS = 20
LEARNING_RATE = 0.7
MIN_GAIN = 10  # chi-squared, in excess of the number of bins
MIN_ROWS_FOR_TERCILES = 600
MIN_TERCILE_FRACTION = 1 / 6  # tied predictions can leave a tercile nearly empty
PREDICTION_COLUMN = -1  # the column index that denotes the prediction

type ProfiledRows = tuple[Profile, Features]


@dataclass(frozen=True)
class ErrorModel:
    """The field names are keys of a model's `reference.npz`."""

    edges: Array  # of the prediction's bins
    factors: list[Any]  # pairs of a column index and the factor of each of its bins
    thirds: Array  # tercile boundaries of the prediction; empty if there is one stratum
    ratios: list[Array]  # for each stratum, sorted quantiles of residual / scale

    @classmethod
    def fit(
        cls,
        y_pred: Array,
        y_true: Array,
        rows: ProfiledRows | None,
        weights: Array | None = None,
    ) -> Self:
        sample = np.arange(len(y_true)) if weights is None else np.flatnonzero(weights)
        sample = sample[get_subsample_slice(len(sample), MAX_ROWS)]
        residuals = (y_true - y_pred)[sample]
        y_pred = y_pred[sample]
        sample_weights = np.ones(len(sample)) if weights is None else weights[sample]
        # Scaled to sum to the effective sample size, so that they can replace row counts.
        effective_size = compute_effective_size(sample_weights)
        sample_weights = sample_weights * (effective_size / sample_weights.sum())

        edges = compute_bin_edges(y_pred)
        bins = {PREDICTION_COLUMN: assign_bins(y_pred, edges)}
        if rows is not None:
            profile, features = rows
            features = features.take(sample)
            for column in range(min(len(profile.fractions), MAX_COLUMNS)):
                bins[column] = profile.assign_bins(features, column)
        ratios = residuals / _cross_fit_scales(residuals, bins, sample_weights)

        levels = [1 / 3, 2 / 3] if effective_size >= MIN_ROWS_FOR_TERCILES else []
        terciles = compute_quantiles(y_pred, levels, None if weights is None else sample_weights)
        stratum_sizes = np.bincount(terciles.searchsorted(y_pred), sample_weights, len(levels) + 1)
        if stratum_sizes.min() < MIN_TERCILE_FRACTION * effective_size:
            terciles = terciles[:0]
        strata = terciles.searchsorted(y_pred)
        masks = [strata == stratum for stratum in range(len(terciles) + 1)]
        return cls(
            edges=edges,
            factors=_fit_factors(residuals, bins, sample_weights),
            thirds=terciles,
            ratios=[_summarize_ratios(ratios[mask], sample_weights[mask]) for mask in masks],
        )

    def predict_bounds(
        self, y_pred: Array, rows: ProfiledRows | None, level: float
    ) -> tuple[Array, Array]:
        """The bounds are infinite if there were too few validation rows for `level`."""
        scales = np.ones(len(y_pred))
        for column, bin_factors in self.factors:
            if rows is None or column == PREDICTION_COLUMN:
                scales *= bin_factors[assign_bins(y_pred, self.edges)]
            else:
                profile, features = rows
                scales *= bin_factors[profile.assign_bins(features, column)]
        stratum_bounds = np.array([_compute_ratio_bounds(ratios, level) for ratios in self.ratios])
        if (is_infinite := np.isinf(stratum_bounds)).any():
            # The strata together may have enough rows. Each keeps at least its observed range.
            pooled_bounds = _compute_ratio_bounds(np.sort(np.concatenate(self.ratios)), level)
            fallback_bounds = [
                [min(pooled_bounds[0], ratios[0]), max(pooled_bounds[1], ratios[-1])]
                for ratios in self.ratios
            ]
            stratum_bounds = np.where(is_infinite, fallback_bounds, stratum_bounds)
        low, high = stratum_bounds[self.thirds.searchsorted(y_pred)].T
        return y_pred + scales * low, y_pred + scales * high


def _cross_fit_scales(residuals: Array, bins: dict[int, Array], weights: Array) -> Array:
    """Return each row's scale, from factors fitted on the other folds."""
    scales = np.ones(len(residuals))
    if len(residuals) <= CROSS_FIT_FOLDS:
        return scales
    folds = np.arange(len(residuals)) % CROSS_FIT_FOLDS
    for fold in range(CROSS_FIT_FOLDS):
        is_train = folds != fold
        train_bins = {column: indices[is_train] for column, indices in bins.items()}
        for column, bin_factors in _fit_factors(residuals[is_train], train_bins, weights[is_train]):
            scales[~is_train] *= bin_factors[bins[column][~is_train]]
    return scales


def _summarize_ratios(ratios: Array, weights: Array) -> Array:
    """Return sorted, equally probable values: at most one for each effective row."""
    order = np.argsort(ratios)
    sample_size = round(compute_effective_size(weights))
    return ratios[order][sample_by_weight(weights[order], sample_size)]


def _compute_ratio_bounds(ratios: Array, level: float) -> Array:
    """A new ratio is equally likely to fall in each of the n + 1 gaps between `ratios`."""
    rank = (len(ratios) + 1) * (1 - level) / 2 + 1e-9
    if rank < 1:
        return np.array([-np.inf, np.inf])
    return np.interp([rank - 1, len(ratios) - rank], np.arange(len(ratios)), ratios)


def _fit_factors(
    residuals: Array, bins: dict[int, Array], weights: Array
) -> list[tuple[int, Array]]:
    """Fit greedily to sqrt(|residual|), which is robust to outliers."""
    roots = np.sqrt(np.abs(residuals))
    if not roots.any():
        return []
    factors = []
    counts = {column: np.bincount(indices, weights, BINS) for column, indices in bins.items()}
    for _ in range(BOOSTING_ROUNDS):
        roots = roots / np.average(roots, weights=weights)
        variance = np.average((roots - 1) ** 2, weights=weights)
        deviations = weights * (roots - 1)
        excess = {column: np.bincount(bins[column], deviations, BINS) for column in bins}
        gains = {
            column: np.sum(excess[column] ** 2 / np.maximum(counts[column], 1)) for column in bins
        }
        best_column = max(gains, key=gains.__getitem__)
        if gains[best_column] < (BINS + MIN_GAIN) * variance + 1e-9:
            break
        shrunk_means = 1 + excess[best_column] / (counts[best_column] + PRIOR_ROWS)
        bin_factors = shrunk_means**LEARNING_RATE
        roots = roots / bin_factors[bins[best_column]]
        factors.append((best_column, bin_factors**2))
    return factors
