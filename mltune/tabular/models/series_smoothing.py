"""Exponential smoothing, Theta and TSB, vectorised over series and over smoothing parameters.

Each function takes (series, time) values, in which NaN is a missing value, and returns
(series, horizon) forecasts. Formulas follow Hyndman and Athanasopoulos, Forecasting: Principles
and Practice (3rd edition), chapters 3 and 8.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.tabular.transformers.lag_history import RollingMeans

LEVEL_RATES = (0.02, 0.07, 0.15, 0.3, 0.5, 0.75, 1.0)
SEASON_RATES = (0.0, 0.15, 0.4)
TRENDS = ((0.0, 0.0), (0.0, 0.99), (0.05, 0.97), (0.25, 0.88))  # rate and damping
THETA_LEVEL_RATES = np.linspace(0.05, 1, 20)
TREND_PARAMETER_COUNT = 2
INITIAL_LEVEL_STEPS = 5
MIN_VARIANCE = 1e-300


class Smoothing(NamedTuple):
    """(candidates,) parameters of ETS(A, Ad, A), in error-correction form."""

    alpha: Array
    beta: Array
    gamma: Array
    phi: Array


class States(NamedTuple):
    level: Array  # (series, candidates)
    trend: Array  # (series, candidates)
    seasonal: Array  # (season, series, candidates), by time index modulo the season


def average_rows(values: Array) -> Array:
    """Returns each row's mean as a column, skipping NaN; 0 if the row has no value."""
    counts = (~np.isnan(values)).sum(1, keepdims=True)
    return np.nansum(values, 1, keepdims=True) / np.maximum(counts, 1)


def run_smoothing(values: Array, parameters: Smoothing, initial: States) -> tuple[States, Array]:
    """Returns the final states, and the (series, candidates) sums of squared one-step errors."""
    shape = (len(values), len(parameters.alpha))
    season = len(initial.seasonal)
    level = np.broadcast_to(initial.level, shape).copy()
    trend = np.broadcast_to(initial.trend, shape).copy()
    seasonal = np.broadcast_to(initial.seasonal, (season, *shape)).copy()
    squared_errors = np.zeros(shape)
    is_observed = ~np.isnan(values)
    is_started = np.logical_or.accumulate(is_observed, 1)
    observations = np.nan_to_num(values)
    for index in np.flatnonzero(is_started.any(0)):
        if is_started[:, index].all():
            trend *= parameters.phi
            level += trend
        else:
            rows = is_started[:, index]
            trend[rows] *= parameters.phi
            level[rows] += trend[rows]
        errors = observations[:, index, None] - level
        errors -= seasonal[index % season]
        errors[~is_observed[:, index]] = 0
        level += parameters.alpha * errors
        trend += parameters.beta * errors
        seasonal[index % season] += parameters.gamma * errors
        squared_errors += errors * errors
    return States(level, trend, seasonal), squared_errors


def estimate_seasonal_indices(values: Array, season: int) -> Array:
    """Returns (series, season) additive indices by time index modulo `season`.

    This is the classical decomposition, with James-Stein shrinkage: the indices of a series with
    no evidence of seasonality are 0.
    """
    series_count, length = values.shape
    if season == 1:
        return np.zeros((series_count, 1))
    series = np.arange(series_count)[:, None]
    # A centred moving average, moved inwards where it would pass the start or end of a series.
    is_observed = ~np.isnan(values)
    first_ends = is_observed.argmax(1)[:, None] + season - 1
    last_ends = length - 1 - is_observed[:, ::-1].argmax(1)[:, None]
    means = RollingMeans(values)
    trend = np.zeros_like(values)
    for offset in (season // 2, (season - 1) // 2):
        ends = np.minimum(np.maximum(np.arange(length) + offset, first_ends), last_ends)
        trend += means.compute(series, ends, season) / 2
    padded = np.pad(values - trend, ((0, 0), (0, -length % season)), constant_values=np.nan)
    cycles = padded.reshape(series_count, -1, season)
    counts = (~np.isnan(cycles)).sum(1)
    indices = np.nansum(cycles, 1) / np.maximum(counts, 1)
    freedom = np.maximum(counts - 1, 0).sum(1)
    noise = np.nansum((cycles - indices[:, None]) ** 2, (1, 2)) / np.maximum(freedom, 1)
    indices -= indices.mean(1, keepdims=True)
    signal = (counts * indices**2).sum(1) / (season - 1)
    shrinkage = np.maximum(1 - noise / np.maximum(signal, MIN_VARIANCE), 0)
    return indices * np.where(freedom >= season / 2, shrinkage, 0)[:, None]


def _repeat_indices(indices: Array, start: int, count: int) -> Array:
    return indices[:, np.arange(start, start + count) % indices.shape[1]]


def _compute_slopes(values: Array) -> Array:
    """Returns the (series, 1) least-squares slopes over time."""
    times = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    times -= average_rows(times)
    covariances = average_rows(times * (values - average_rows(values)))
    return covariances / np.maximum(average_rows(times**2), MIN_VARIANCE)


def _compute_initial_levels(values: Array, slopes: Array | float) -> Array:
    """Returns the (series, candidates) levels one step before each series' first value."""
    is_observed = ~np.isnan(values)
    is_initial = is_observed & (np.cumsum(is_observed, 1) <= INITIAL_LEVEL_STEPS)
    steps = np.arange(values.shape[1]) - is_observed.argmax(1)[:, None] + 1
    mean_steps = average_rows(np.where(is_initial, steps, np.nan))
    return average_rows(np.where(is_initial, values, np.nan)) - slopes * mean_steps


def _list_candidates(has_season: bool, has_trend: bool) -> Smoothing:
    candidates = [
        (alpha, alpha * trend_rate, (1 - alpha) * season_rate, phi)
        for alpha, season_rate, (trend_rate, phi) in product(
            LEVEL_RATES, SEASON_RATES if has_season else (0.0,), TRENDS if has_trend else TRENDS[:1]
        )
    ]
    return Smoothing(*np.unique(candidates, axis=0).T.copy())


def forecast_ets(values: Array, horizon: int, season: int, has_trend: bool) -> Array:
    """Averages a grid of ETS models by their Akaike weights."""
    length = values.shape[1]
    parameters = _list_candidates(season > 1, has_trend)
    indices = estimate_seasonal_indices(values, season)
    adjusted = values - _repeat_indices(indices, 0, length)
    slopes = _compute_slopes(adjusted) * (parameters.phi > 0)
    initial = States(_compute_initial_levels(adjusted, slopes), slopes, indices.T[:, :, None])
    states, squared_errors = run_smoothing(values, parameters, initial)
    counts = (~np.isnan(values)).sum(1, keepdims=True)
    parameter_counts = TREND_PARAMETER_COUNT * (parameters.phi > 0) + (parameters.gamma > 0)
    # The small-sample correction of AICc rules out a trend in a very short series.
    penalties = 2 * parameter_counts * counts / np.maximum(counts - parameter_counts - 2, 1e-3)
    criteria = counts * np.log(squared_errors + MIN_VARIANCE) + penalties
    weights = np.exp((criteria.min(1, keepdims=True) - criteria) / 2)
    weights /= weights.sum(1, keepdims=True)
    damping = np.cumsum(parameters.phi[:, None] ** np.arange(1, horizon + 1), 1)
    level = (weights * states.level).sum(1, keepdims=True)
    trend = np.einsum("sc,ch->sh", weights * states.trend, damping)
    seasonal = (weights * states.seasonal).sum(2).T
    return level + trend + _repeat_indices(seasonal, length, horizon)


def forecast_theta(values: Array, horizon: int, season: int) -> Array:
    """Simple exponential smoothing with half the linear trend (Hyndman and Billah 2003).

    Seasonality is multiplicative for a positive series, and otherwise additive.
    """
    length = values.shape[1]
    is_positive = ~(values <= 0).any(1, keepdims=True)
    indices = estimate_seasonal_indices(take_logarithms(values, is_positive), season)
    seasonal = _repeat_indices(indices, 0, length + horizon)
    factors = np.exp(np.where(is_positive, seasonal, 0))
    offsets = np.where(is_positive, 0, seasonal)
    adjusted = (values - offsets[:, :length]) / factors[:, :length]
    zeros = np.zeros_like(THETA_LEVEL_RATES)
    parameters = Smoothing(THETA_LEVEL_RATES, zeros, zeros, zeros)
    initial = States(_compute_initial_levels(adjusted, 0.0), zeros, np.zeros((1, 1, 1)))
    states, squared_errors = run_smoothing(adjusted, parameters, initial)
    best_indices = squared_errors.argmin(1)[:, None]
    alpha = THETA_LEVEL_RATES[best_indices]
    counts = (~np.isnan(values)).sum(1, keepdims=True)
    steps = np.arange(horizon) + (1 - (1 - alpha) ** counts) / alpha
    level = np.take_along_axis(states.level, best_indices, 1)
    forecasts = level + _compute_slopes(adjusted) / 2 * steps
    return forecasts * factors[:, length:] + offsets[:, length:]


def take_logarithms(values: Array, is_selected: Array) -> Array:
    """Returns `values`, with logarithms in the rows of the (series, 1) mask `is_selected`."""
    return np.log(values, out=values.copy(), where=is_selected)


def _smooth_exponentially(values: Array, rate: float) -> Array:
    """Returns the (series, 1) final levels, starting from each first value and skipping NaN."""
    is_observed = ~np.isnan(values)
    ranks = np.cumsum(is_observed, 1)
    weights = np.where(ranks == 1, 1, rate) * (1 - rate) ** (ranks[:, -1:] - ranks)
    return np.nansum(weights * values, 1, keepdims=True)


def forecast_tsb(values: Array, horizon: int, rate: float, is_median: bool) -> Array:
    """Smooths the probability and the size of demand (Teunter, Syntetos and Babai 2011)."""
    probabilities = _smooth_exponentially(np.where(np.isnan(values), np.nan, values != 0), rate)
    sizes = _smooth_exponentially(np.where(values == 0, np.nan, values), rate)
    factors = probabilities > 1 / 2 if is_median else probabilities
    return np.repeat(factors * sizes, horizon, 1)
