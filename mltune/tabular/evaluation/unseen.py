"""Bounds on a score from kinds of row that are absent from the test set.

Resampling sees only the errors in the sample. A kind of row that is absent from n rows can
still make up a fraction z^2 / (n + z^2) of the population (Wilson 1927), which would give

    score + fraction x (score of such rows - score).

Such rows score 0 or 1 where the metric lies between those, are misclassified for log loss, and
come from the tail beyond the largest error for regression.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import exprel, gammaincinv

from mltune.core.types import Array
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import METRICS, MIN_PROBABILITY, Scorer
from mltune.tabular.metrics.formulas import ROW_LOSSES

Z_SQUARED = 1.96**2
TAIL_SIZE_FACTOR = 1.2  # the tail index is estimated from the largest factor x sqrt(n) losses
MAX_TAIL_RARITY = 1000  # the tail is extrapolated to losses this many times rarer than the largest
SQUARED_ERROR_METRICS = ("mse", "rmse", "r2", "rmsle")
ROW_MEAN_METRICS = ("accuracy", "error", "log_loss", "brier", "cost")


class UnseenScores(NamedTuple):
    scores: list[float]  # that the interval must contain
    open_reason: str = ""  # why the worse bound is open


def estimate_unseen_scores(
    scorer: Scorer, rows: ScoringRows, y_pred: Array, score: float
) -> UnseenScores:
    y_true = np.asarray(rows.y_true)
    row_indices = np.arange(len(y_pred))
    weights = np.ones(len(y_true)) if rows.weights is None else rows.weights.astype(float)
    groups = row_indices if rows.groups is None else np.unique(rows.groups, return_inverse=True)[1]
    if scorer.name in ROW_LOSSES:
        return _extrapolate_tail(scorer, y_true, y_pred, weights, groups, get_unit_name(rows))
    if scorer.task.kind != "classification" or scorer.name not in METRICS:
        return UnseenScores([])
    max_loss = _compute_misclassification_loss(scorer, y_true, y_pred, weights)
    labels = y_true
    if scorer.name == "precision" and (predicted_labels := scorer.predict_labels(y_pred)).std():
        labels = predicted_labels  # the denominator of precision counts predicted labels
    sign = scorer.metric.sign
    perfect_score = 0 if sign == 1 else 1
    loss = abs(score - perfect_score)
    class_fractions, unseen_fractions = _compute_fractions(scorer, labels, weights, row_indices)
    # A set of classes can change a macro average by at most its fraction of the classes.
    max_changes = class_fractions * max_loss
    low_loss = loss - np.max(unseen_fractions * np.minimum(max_changes, loss))
    high_loss = loss + np.max(unseen_fractions * np.clip(max_loss - loss, 0, max_changes))
    if rows.groups is not None:
        # An entire group can be misclassified. Adding that to every score would dominate the
        # jackknife, so it only keeps the worse bound at least as far out as a perfect score's.
        class_fractions, unseen_fractions = _compute_fractions(scorer, labels, weights, groups)
        high_loss = max(high_loss, np.max(unseen_fractions * class_fractions * max_loss))
    return UnseenScores([perfect_score + sign * low_loss, perfect_score + sign * high_loss])


def get_unit_name(rows: ScoringRows) -> str:
    """Return the resampling unit's name, for messages."""
    if rows.groups is None:
        return "row"
    return "time point" if rows.is_time_split else "group"


def _compute_misclassification_loss(
    scorer: Scorer, y_true: Array, y_pred: Array, weights: Array
) -> float:
    """Return the distance from a perfect score if every row were misclassified."""
    if scorer.name == "cost":
        return max(scorer.costs or [1.0])
    if scorer.name == "brier":
        return 2.0 if scorer.task.positive is None else 1.0
    if scorer.name != "log_loss":
        return 1.0
    # The log loss if each row belonged to its most probable other class.
    other_probabilities = np.where(np.arange(y_pred.shape[1]) == y_true[:, None], 0, y_pred)
    losses = -np.log(np.maximum(other_probabilities.max(1), MIN_PROBABILITY), dtype=float)
    return float(np.average(losses, weights=weights))


def _compute_fractions(
    scorer: Scorer, labels: Array, weights: Array, groups: Array
) -> tuple[Array, Array]:
    """For the rarest 1, 2, ... classes, return their fraction of the score and of unseen rows.

    A metric that is not a macro average has one entry, which counts all rows or one class.
    """
    if scorer.name in ROW_MEAN_METRICS:
        counts = _compute_effective_counts(np.zeros_like(labels), 1, weights, groups)
    else:
        counts = _compute_effective_counts(labels, len(scorer.task.classes), weights, groups)
        positive = scorer.task.positive
        if positive is not None and scorer.name != "balanced_accuracy":
            class_index = int(counts[:2].argmin()) if scorer.name == "roc_auc" else positive
            counts = counts[[class_index]]
    class_fractions = np.arange(1, len(counts) + 1) / len(counts)
    return class_fractions, Z_SQUARED / (np.sort(counts).cumsum() + Z_SQUARED)


def _compute_effective_counts(
    labels: Array, class_count: int, weights: Array, groups: Array
) -> Array:
    """For each class, return Kish's (sum w)^2 / sum w^2, with w its weight in each group."""
    cell_codes = labels.astype(np.int64) * len(groups) + groups
    cells, cell_indices = np.unique(cell_codes, return_inverse=True)
    cell_weights = np.bincount(cell_indices, weights)
    cell_classes = cells // len(groups)
    totals = np.bincount(cell_classes, cell_weights, class_count)
    squares = np.bincount(cell_classes, cell_weights**2, class_count)
    return totals**2 / np.where(squares > 0, squares, 1)


def _extrapolate_tail(
    scorer: Scorer, y_true: Array, y_pred: Array, weights: Array, groups: Array, unit_name: str
) -> UnseenScores:
    """A Pareto tail of index g beyond the largest loss x has, out to R times rarer, the mean

    x (R^(g - 1) - 1) / (g - 1).

    For g >= 1 that diverges as R grows, so the bound is open if g is significantly above 1.
    """
    losses = scorer.compute_row_losses(y_true, y_pred)
    group_weights = np.bincount(groups, weights)
    group_losses = np.bincount(groups, weights * losses)
    mean_loss = group_losses.sum() / group_weights.sum()
    if mean_loss == 0:
        return UnseenScores([], "no row has an error, so nothing shows how large one could be")
    group_losses = group_losses[group_weights > 0]
    group_weights = group_weights[group_weights > 0]
    group_count = len(group_losses)
    # Jackknife pseudo-values: the losses of equal-sized groups with the same influence on the mean.
    pseudo_values = mean_loss + (group_losses - mean_loss * group_weights) / group_weights.mean()
    max_tail_size = min(int(TAIL_SIZE_FACTOR * np.sqrt(group_count)), group_count // 2)
    tail = np.sort(pseudo_values)[::-1][: max_tail_size + 1]
    tail = tail[tail > 1e-12 * mean_loss]  # a loss of zero has no logarithm
    tail_size = len(tail) - 1
    if tail_size == 0:
        return UnseenScores([], _describe_concentration(scorer, group_losses, unit_name))
    tail_index = estimate_tail_index(tail)
    if tail_index * tail_size > gammaincinv(tail_size, 0.975):
        return UnseenScores([], _describe_concentration(scorer, group_losses, unit_name))

    log_rarity = np.log(MAX_TAIL_RARITY)
    tail_mean = tail[0] * log_rarity * exprel((tail_index - 1) * log_rarity)
    extra_loss = Z_SQUARED / (group_count + Z_SQUARED) * max(tail_mean - mean_loss, 0)
    total_loss = mean_loss + extra_loss
    if scorer.name != "r2":
        return UnseenScores(
            [np.sqrt(total_loss) if scorer.name in ("rmse", "rmsle") else total_loss]
        )
    # An outlying target adds to both the variance and the error; an outlying prediction does not.
    squared_deviations = (y_true - np.average(y_true, weights=weights)) ** 2
    worst_row = np.argmax(weights * losses)
    extra_variance = extra_loss * min(squared_deviations[worst_row] / losses[worst_row], 1)
    variance = np.average(squared_deviations, weights=weights) + extra_variance
    return UnseenScores([1 - total_loss / variance])


def _describe_concentration(scorer: Scorer, group_losses: Array, unit_name: str) -> str:
    """Return a message with the fewest units that account for over half of the loss."""
    fractions = np.sort(group_losses)[::-1].cumsum() / group_losses.sum()
    count = int(np.searchsorted(fractions, 0.5, "right")) + 1
    verb = "carries" if count == 1 else "carry"
    loss_name = "squared error" if scorer.name in SQUARED_ERROR_METRICS else "error"
    return (
        f"{count:,} of the {len(group_losses):,} {unit_name}s {verb} "
        f"{fractions[count - 1]:.0%} of the {loss_name}"
    )


def estimate_tail_index(descending: Array) -> float:
    """Return Hill's (1975) estimate from the k + 1 largest values: the mean of log(x_i / x_(k+1)).

    Under a Pareto tail of index g, k times the estimate is g times a Gamma(k) variable.
    """
    logs = np.log(descending)
    counts = np.arange(1, len(descending))
    estimates = logs[:-1].cumsum() / counts - logs[1:]
    # The gap below a cluster of large, similar errors resembles a heavy tail. So the estimate is
    # capped by the 95% upper confidence bounds from fewer of the largest values.
    upper_bounds = estimates * counts / gammaincinv(counts, 0.05)
    return float(upper_bounds[max(2, len(counts) // 4) :].min(initial=estimates[-1]))
