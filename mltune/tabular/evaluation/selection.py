"""Selection bias of the best trial, and the trials that are not significantly worse.

Bootstrap bias correction (Tsamardinos et al. 2018): select the best trial again on each resample
of the validation rows, and score it on the out-of-bag rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import stdtrit

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Metric, Scorer

MIN_RESAMPLES = 30
MAX_RESAMPLES = 500
MAX_ROWS = 50_000
MIN_TRIALS = 10
MAX_TRIALS = 1_000
# Rows x resamples x trials that take about 0.2 s, by the metric's input.
CELL_BUDGETS = {"values": 3e8, "probabilities": 3e8, "labels": 1.5e7, "ranks": 6e6, "anything": 1e5}
MAX_BUDGET_OVERRUN = 20  # trials are dropped once MIN_RESAMPLES exceed the budget by this factor
MAX_WEIGHT_CELLS = 2e6  # rows x resamples
CONFIDENCE = 0.975  # one-sided
CRITICAL_Z = 1.96
MIN_SIGN_TEST_UNITS = 5  # losing all of 5 by chance has probability 1/32
MAX_AUTOCORRELATION = 0.8


@dataclass(frozen=True)
class Selection:
    optimism: float  # to be subtracted from the best trial's score
    within_noise: list[int]  # trials that are not significantly worse than the best


def assess_selection(
    scorer: Scorer,
    rows: ScoringRows,
    trials: list[int],
    get_predictions: Callable[[int], Array],
    folds: Array,
) -> Selection:
    """`trials` are sorted best first by their mean score over folds; `folds` has each row's."""
    if len(trials) < 2:
        return Selection(0.0, [])
    sample = get_subsample_slice(len(rows.hashes), MAX_ROWS)
    rows = rows.take(sample)
    folds = folds[sample]
    y_true = np.asarray(rows.y_true)
    row_count = len(y_true)
    cell_budget = CELL_BUDGETS[scorer.metric.reads]
    # With many rows, low-ranked trials are never selected.
    max_trials = MAX_BUDGET_OVERRUN * cell_budget / row_count / MIN_RESAMPLES
    trials = trials[: int(np.clip(max_trials, MIN_TRIALS, MAX_TRIALS))]
    max_resamples = min(cell_budget / row_count / len(trials), MAX_WEIGHT_CELLS / row_count)
    resample_count = int(np.clip(max_resamples, MIN_RESAMPLES, MAX_RESAMPLES))

    blocks = rows.assign_blocks(row_count)
    draw_counts = _draw_resamples(blocks, resample_count)
    counts = np.vstack([draw_counts, draw_counts == 0, np.ones(row_count, bool)])
    fold_masks = [folds == fold for fold in np.unique(folds)]
    fold_weights = [rows.take(mask).apply_counts(counts[:, mask]) for mask in fold_masks]

    def compute_fold_costs(trial: int) -> list[Array]:
        y_pred = get_predictions(trial)[sample]
        return [
            scorer.compute_cost(y_true[mask], y_pred[mask], weights)
            for mask, weights in zip(fold_masks, fold_weights, strict=True)
        ]

    fold_costs = np.array(list(map(compute_fold_costs, trials)))  # (trials, folds, weightings)
    with np.errstate(invalid="ignore"):
        costs = np.nansum(fold_costs, 1) / np.isfinite(fold_costs).sum(1)
    in_bag = costs[:, :resample_count]
    out_of_bag = costs[:, resample_count:-1]
    full_costs = costs[:, -1]
    is_defined = np.isfinite(in_bag).all(0) & np.isfinite(out_of_bag).all(0)
    if is_defined.sum() < 2:
        return Selection(np.nan, [])
    in_bag = in_bag[:, is_defined]
    bias = _estimate_bias(in_bag, out_of_bag[:, is_defined], full_costs)
    if len(fold_masks) > 1 and not rows.is_time_split:
        # In cross-validation, two similar rows each help to predict the other. That doubles the
        # variance of the noise, and resampling rows captures only half of it.
        bias *= 2**0.5

    if rows.is_time_split:
        block_weights = rows.apply_counts(blocks == np.unique(blocks)[:, None])
        block_costs = np.array(
            [
                scorer.compute_cost(y_true, get_predictions(trial)[sample], block_weights)
                for trial in trials
            ]
        )
        is_worse = find_worse_over_time(block_costs, fold_costs[:, :, -1], scorer.metric)
    else:
        is_worse = full_costs - full_costs[0] > CRITICAL_Z * (in_bag - in_bag[0]).std(1)
    within_noise = [trials[index] for index in range(1, len(trials)) if not is_worse[index]]
    return Selection(-scorer.metric.sign * bias, within_noise)


def _draw_resamples(blocks: Array, resample_count: int) -> Array:
    """Return (resamples, rows): how often each row's block is drawn."""
    block_count = blocks.max() + 1
    draws = np.random.default_rng(0).integers(block_count, size=(resample_count, block_count))
    counts = np.array([np.bincount(draw, minlength=block_count) for draw in draws], np.int16)
    return counts[:, blocks]


def _estimate_bias(in_bag: Array, out_of_bag: Array, full_costs: Array) -> float:
    """`in_bag` and `out_of_bag` are costs of shape (trials, resamples)."""
    # Centring each trial's out-of-bag costs on its full cost cancels most of the resampling noise,
    # and the small-sample bias of metrics such as RMSE.
    centred = out_of_bag - out_of_bag.mean(1, keepdims=True) + full_costs[:, None]
    corrected_cost = centred[in_bag.argmin(0), np.arange(in_bag.shape[1])].mean()
    return max(float(corrected_cost - full_costs[0]), 0.0)


def find_worse_over_time(block_costs: Array, fold_costs: Array, metric: Metric) -> Array:
    """Return whether each trial is significantly worse than trial 0, by paired tests.

    `block_costs` is (trials, consecutive time blocks), and `fold_costs` is (trials, folds). The
    error scale can change by orders of magnitude over time, and one block would then dominate the
    variance of absolute differences. So both tests are scale-free: a t-test on relative
    differences, and a sign test.
    """
    optimum = min(metric.sign * bound for bound in metric.bounds)
    losses = block_costs - (optimum if np.isfinite(optimum) else 0)
    scales = np.abs(losses) + np.abs(losses[0])
    with np.errstate(invalid="ignore"):
        relative_differences = (losses - losses[0]) / np.where(scales > 0, scales, 1)
        fold_differences = fold_costs - fold_costs[0]
    is_worse = np.zeros(len(losses), bool)
    for index in range(len(losses)):
        by_block = relative_differences[index][np.isfinite(relative_differences[index])]
        by_fold = fold_differences[index][np.isfinite(fold_differences[index])]
        units = by_fold if len(by_fold) >= MIN_SIGN_TEST_UNITS else by_block
        loses_every_unit = len(units) >= MIN_SIGN_TEST_UNITS and (units > 0).all()
        is_worse[index] = loses_every_unit or _has_positive_mean(by_block)
    return is_worse


def _has_positive_mean(differences: Array) -> bool:
    """A one-sided t-test, with the long-run variance of an AR(1) series (Diebold-Mariano)."""
    count = len(differences)
    if count < 2:
        return False
    centred = differences - differences.mean()
    sum_of_squares = centred @ centred
    correlation = centred[1:] @ centred[:-1] / (sum_of_squares or 1)
    correlation += (1 + 3 * correlation) / count  # first-order correction of the estimator's bias
    correlation = np.clip(correlation, 0, MAX_AUTOCORRELATION)
    variance = sum_of_squares / (count - 1) * (1 + correlation) / (1 - correlation)
    return bool(differences.mean() > stdtrit(count - 1, CONFIDENCE) * np.sqrt(variance / count))
