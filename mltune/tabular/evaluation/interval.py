"""A 95% interval for a score: a block jackknife, widened for errors absent from the sample.

With s_b the score without block b of B, the margin is t(B - 1) sqrt((B - 1) var(s_b)).
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import softmax, stdtr, stdtrit

from mltune.core.types import Array
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.evaluation.unseen import estimate_unseen_scores, get_unit_name
from mltune.tabular.metrics import Scorer

MIN_BLOCKS = 30
MAX_BLOCKS = 200
CELL_BUDGET = 20_000_000  # rows x resamples x classes
BATCH_CELLS = 2_000_000  # rows x resamples that are scored in one call
SERIAL_BLOCKS = 24  # time blocks: enough to estimate their autocorrelation
CORRELATION_GRID_SIZE = 200
MAX_BOUND_FACTOR = 1000  # a bound further than this factor from an error is reported as open
ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    """A bound is None if the rows cannot determine it; `open_reason` then says why."""

    low: float | None
    high: float | None
    open_reason: str = ""


def compute_confidence_interval(
    scorer: Scorer, rows: ScoringRows, y_pred: Array, score: float
) -> Interval:
    """Return the confidence interval of `score`, which is that of `y_pred` on all of `rows`."""
    if not np.isfinite(score):
        return Interval(None, None, "the score is not defined on these rows")
    if rows.is_time_split and rows.groups is not None:
        times, time_indices = np.unique(rows.groups, return_inverse=True)
        blocks = time_indices * min(SERIAL_BLOCKS, len(times)) // len(times)
        replicates = _score_without_each_block(blocks, scorer, rows, y_pred)
        compute_margin = compute_serial_margin
    else:
        replicates = compute_jackknife_scores(scorer, rows, y_pred)
        compute_margin = compute_jackknife_margin
    replicates = replicates[np.isfinite(replicates)]
    units = f"{get_unit_name(rows)}s"
    if len(replicates) < 2:
        return Interval(None, None, f"there are too few {units} to show how the score varies")
    bounds = _apply_margin(score, compute_margin(replicates), scorer.metric.bounds)
    unseen_scores, open_reason = estimate_unseen_scores(scorer, rows, y_pred, score)
    # A single outlier can determine the score, so the interval also contains every replicate.
    contained = [*bounds, *unseen_scores, *replicates]
    low, high = np.clip([min(contained), max(contained)], *scorer.metric.bounds).tolist()
    if not open_reason and np.isinf(high - low):
        open_reason = f"the score varies too much between so few {units}"
    if not open_reason:
        return Interval(low, high)
    if scorer.metric.sign == 1:
        return Interval(low, None, open_reason)
    return Interval(None, high, open_reason)


def compute_jackknife_scores(scorer: Scorer, rows: ScoringRows, y_pred: Array) -> Array:
    """Return the jackknife replicates: the score without each block in turn."""
    output_count = max(len(scorer.task.classes), 1) if scorer.task.positive is None else 1
    block_count = int(np.clip(CELL_BUDGET / len(y_pred) / output_count, MIN_BLOCKS, MAX_BLOCKS))
    return _score_without_each_block(rows.assign_blocks(block_count), scorer, rows, y_pred)


def _score_without_each_block(
    blocks: Array, scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> Array:
    assert rows.y_true is not None
    block_count = blocks.max() + 1
    batch_count = min(block_count, 1 + block_count * len(blocks) // BATCH_CELLS)
    scores = [
        scorer.score(rows.y_true, y_pred, rows.apply_counts(blocks != batch[:, None]))
        for batch in np.array_split(np.arange(block_count), batch_count)
    ]
    return np.concatenate(scores)


def compute_jackknife_margin(replicates: Array) -> float:
    """Return the half-width of the interval; NaN with fewer than two finite `replicates`."""
    replicates = replicates[np.isfinite(replicates)]
    degrees = len(replicates) - 1
    if degrees < 1:
        return np.nan
    return float(stdtrit(degrees, 1 - ALPHA / 2) * np.sqrt(degrees * replicates.var()))


def compute_serial_margin(replicates: Array) -> float:
    """Return the half-width for consecutive blocks, whose pseudo-values are an AR(1) series.

    Given the correlation r, generalised least squares makes the true score Student's t. So few
    blocks determine r poorly, so those distributions are averaged over its posterior. With r
    uniform on (0, 1) and the usual flat priors on the mean and the log of the variance,

        p(r | x) is proportional to sqrt((1 - r^2) / a) S^(-(B - 1) / 2),

    where, after whitening, a is the constant's squared norm and S the residual sum of squares.
    """
    degrees = len(replicates) - 1
    scale = replicates.std()
    if scale <= 1e-12 * np.abs(replicates).max():
        return 0.0
    x = (replicates - replicates.mean()) / scale
    r = (np.arange(CORRELATION_GRID_SIZE) + 0.5) / CORRELATION_GRID_SIZE
    initial_scale = np.sqrt(1 - r**2)
    whitened = np.column_stack([initial_scale * x[0], x[1:] - r[:, None] * x[:-1]])  # (r, blocks)
    constant = np.column_stack([initial_scale, np.outer(1 - r, np.ones(degrees))])
    squared_norm = (constant**2).sum(1)
    mean = (constant * whitened).sum(1) / squared_norm
    sum_of_squares = ((whitened - mean[:, None] * constant) ** 2).sum(1)
    log_posterior = np.log(initial_scale / np.sqrt(squared_norm))
    posterior = softmax(log_posterior - degrees / 2 * np.log(sum_of_squares))
    standard_error = np.sqrt(sum_of_squares / degrees / squared_norm)

    def compute_excess_tail_mass(margin: float) -> float:
        upper = stdtr(degrees, (mean - margin) / standard_error)
        lower = stdtr(degrees, (-mean - margin) / standard_error)
        return float(posterior @ (upper + lower)) - ALPHA

    return float(degrees * scale * brentq(compute_excess_tail_mass, 0, 1e4))


def _apply_margin(
    score: float, margin: float, metric_bounds: tuple[float, float]
) -> tuple[float, float]:
    """Return the interval's bounds. They are asymmetric if the metric is bounded."""
    low, high = metric_bounds
    if metric_bounds == (0, 1) and 0 < score < 1:
        # Agresti and Coull (1998), for the number of independent rows that gives this margin.
        shrinkage = margin**2 / (score * (1 - score))
        centre = (score + shrinkage / 2) / (1 + shrinkage)
        half_width = np.sqrt(centre * (1 - centre) * shrinkage / (1 + shrinkage))
        return centre - half_width, centre + half_width
    if np.isinf(low) != np.isinf(high):
        bound = high if np.isinf(low) else low
        exponent = margin / (abs(score - bound) or 1)
        factor = np.exp(exponent) if exponent < np.log(MAX_BOUND_FACTOR) else np.inf
        return bound + (score - bound) / factor, bound + (score - bound) * factor
    return score - margin, score + margin
