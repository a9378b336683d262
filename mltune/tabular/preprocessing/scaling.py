"""Fits the centre, scale, outlier compression and knots of numeric columns."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from mltune.core.types import Array, get_subsample_slice

QUANTILE_SAMPLE_ROWS = 20_000
SPREAD_SAMPLE_ROWS = 5_000
MIN_KNOTS = 3
CAPPING_ROUNDS = 8


class ScalingOptions(Protocol):
    """The fields of `EncodingOptions` that apply to numeric columns."""

    @property
    def scaling(self) -> str: ...
    @property
    def centred(self) -> bool: ...
    @property
    def outlier_spreads(self) -> float: ...
    @property
    def bins(self) -> int: ...


class ColumnScaling(NamedTuple):
    centre: float
    scale: float
    has_missing: bool
    knots: Array | None
    compression: tuple[float, float] | None  # median and spread


def fit_scalings(columns: Array, options: ScalingOptions) -> list[ColumnScaling]:
    """Fit (columns, rows). Columns with equal missing counts are vectorised, for wide tables."""
    is_present = ~np.isnan(columns)
    counts = is_present.sum(1)
    scalings: dict[int, ColumnScaling] = {}
    for count in np.unique(counts):
        indices = np.flatnonzero(counts == count)
        has_missing = bool(count < columns.shape[1])
        values = columns if len(indices) == len(columns) else columns[indices]
        if has_missing:
            present = values[is_present[indices]].reshape(len(indices), count)
            values = present if count else np.zeros((len(indices), 1))
        scalings.update(zip(indices, _fit_without_nan(values, options, has_missing), strict=True))
    return [scalings[index] for index in range(len(columns))]


def _fit_without_nan(
    values: Array, options: ScalingOptions, has_missing: bool
) -> Iterator[ColumnScaling]:
    medians, spreads = _compute_robust_scales(values)
    minima = values.min(1)
    maxima = values.max(1)
    max_distances = np.maximum(maxima - medians, medians - minima)
    has_outliers = max_distances > (options.outlier_spreads or np.inf) * spreads
    sample = values[:, get_subsample_slice(values.shape[1], QUANTILE_SAMPLE_ROWS)]
    if options.scaling == "standard":
        centres = values.mean(1) if options.centred else np.zeros(len(values))
        deviations = np.sqrt(np.mean((values - centres[:, None]) ** 2, 1))
        scales = np.where(maxima > minima, deviations, 0)
    else:
        sample = np.sort(sample)
        low, centres, high = sample.T[[sample.shape[1] * quartile // 4 for quartile in (1, 2, 3)]]
        scales = np.where(high > low, high - low, (sample[:, -1] - sample[:, 0]) / 2)
    for index, column in enumerate(sample):
        compression = None
        if has_outliers[index]:
            compression = float(medians[index]), float(spreads[index])
            column = compress_outliers(column, *compression)
        yield ColumnScaling(
            centre=0.0 if compression else centres[index],
            scale=1.0 if compression else scales[index] or 1.0,
            has_missing=has_missing,
            knots=_compute_knots(column, options.bins) if options.bins else None,
            compression=compression,
        )


def compute_robust_scale(values: Array) -> tuple[float, float]:
    """Return a median and a spread of the distinct values, so a sentinel value counts once."""
    medians, spreads = _compute_robust_scales(values[None])
    return float(medians[0]), float(spreads[0])


def _compute_robust_scales(values: Array) -> tuple[Array, Array]:
    """Apply `compute_robust_scale` to each row of `values`."""
    sample = values[:, get_subsample_slice(values.shape[1], SPREAD_SAMPLE_ROWS)]
    distinct = np.sort(sample).astype(float)
    is_repeat = distinct[:, 1:] == distinct[:, :-1]
    distinct[:, 1:][is_repeat] = np.inf  # sorts last
    rows = np.arange(len(values))
    last_indices = (~is_repeat).sum(1)
    medians = np.sort(distinct)[rows, last_indices // 2]
    spreads = np.sort(np.abs(distinct - medians[:, None]))[rows, 3 * last_indices // 4]
    spreads[spreads == 0] = np.ptp(values[spreads == 0], axis=1)
    return medians, np.where(spreads == 0, 1, spreads)


def compress_outliers(values: Array, median: float | Array, spread: float | Array) -> Array:
    """Monotone, and close to (values - median) / spread near the median; 1e9 spreads become 11."""
    return 3 * np.arcsinh(np.arcsinh((values - median) / (3 * spread)))


def _compute_knots(values: Array, bins: int) -> Array:
    """Return quantiles, with counts capped so that a frequent value fills at most one bin."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct if len(distinct) >= MIN_KNOTS else np.empty(0)
    for _ in range(CAPPING_ROUNDS):
        counts = np.minimum(counts, counts.sum() / bins)
    cumulative_counts = np.cumsum(counts)
    edges = np.searchsorted(cumulative_counts, np.linspace(0, cumulative_counts[-1], bins + 1))
    return np.unique(distinct[np.minimum(edges, len(distinct) - 1)])
