"""Metrics, which rank trials and score the test rows.

Weights have shape (rows,), or (resamples, rows) to score many resamples in one call. scikit-learn's
metrics cannot do that, and their input validation is too slow to run after every epoch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
lazy from sklearn.metrics import silhouette_samples

from mltune.core.task import Task, TaskKind
from mltune.core.types import Array, get_subsample_slice

MIN_PROBABILITY = 1e-15
MAX_SILHOUETTE_ROWS = 5_000  # its cost is quadratic in the rows


def _compute_mean(values: Array, weights: Array) -> Array:
    return weights @ values / weights.sum(-1)


def _divide_or_nan(numerator: Array, denominator: Array) -> Array:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _compute_nanmean(values: Array) -> Array:
    return _divide_or_nan(np.nansum(values, -1), np.isfinite(values).sum(-1))


def _score_mse(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    return _compute_mean((y_true - y_pred) ** 2, weights)


def _score_rmse(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    return np.sqrt(_score_mse(y_true, y_pred, weights, task))


def _score_r2(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    centred = y_true - y_true.mean()
    variance = _compute_mean(centred**2, weights) - _compute_mean(centred, weights) ** 2
    return 1 - _divide_or_nan(_score_mse(y_true, y_pred, weights, task), variance)


def _compute_relative_error(y_true: Array, y_pred: Array) -> Array:
    return _divide_or_nan(np.abs(y_true - y_pred), np.abs(y_true))


def _compute_squared_log_error(y_true: Array, y_pred: Array) -> Array:
    return (np.log1p(np.where(y_true < 0, np.nan, y_true)) - np.log1p(np.maximum(y_pred, 0))) ** 2


def _compute_poisson_deviance(y_true: Array, y_pred: Array) -> Array:
    mean = np.maximum(y_pred, 1e-6 * np.abs(y_true).mean() + 1e-300)  # 0 gives infinity
    return 2 * (y_true * np.log(np.where(y_true == 0, 1, y_true) / mean) - y_true + mean)


def _compute_pinball_loss(y_true: Array, y_pred: Array, quantile: float = 0.5) -> Array:
    return np.maximum(quantile * (y_true - y_pred), (1 - quantile) * (y_pred - y_true))


# Per-row losses of the metrics that are a function of their mean.
ROW_LOSSES: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(("mse", "rmse", "r2"), lambda y_true, y_pred: (y_true - y_pred) ** 2),
    "mae": lambda y_true, y_pred: np.abs(y_true - y_pred),
    "mape": _compute_relative_error,
    "rmsle": _compute_squared_log_error,
    "poisson_deviance": _compute_poisson_deviance,
    "pinball": _compute_pinball_loss,
}


def _make_mean_loss(name: str, power: float = 1) -> Callable[..., Array]:
    def score(y_true: Array, y_pred: Array, weights: Array, task: Task, **settings: float) -> Array:
        return _compute_mean(ROW_LOSSES[name](y_true, y_pred, **settings), weights) ** power

    return score


def _score_mase(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    """`weights` are the reciprocals of each row's scale, so they are not normalised."""
    return weights @ np.abs(y_true - y_pred) / len(y_true)


def _score_wape(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    return _divide_or_nan(weights @ np.abs(y_true - y_pred), weights @ np.abs(y_true))


def _score_smape(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    """A fraction from 0 to 2. A zero that is predicted as zero has no error."""
    totals = np.abs(y_true) + np.abs(y_pred)
    return _compute_mean(2 * np.abs(y_true - y_pred) / np.where(totals > 0, totals, 1), weights)


def _score_brier(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    """Halved for binary classification, by convention."""
    squares = np.square(y_pred - np.eye(y_pred.shape[1])[y_true]).sum(1)
    return _compute_mean(squares, weights) / (1 if task.positive is None else 2)


def _score_log_loss(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
    probabilities = y_pred[np.arange(len(y_true)), y_true]
    return _compute_mean(-np.log(np.maximum(probabilities, MIN_PROBABILITY), dtype=float), weights)


# Label metrics take the diagonal, row sums and column sums of the confusion matrix: (..., classes).


def _score_accuracy(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return correct.sum(-1) / actual.sum(-1)


def _score_error(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return 1 - _score_accuracy(correct, actual, y_pred, task)


def _score_balanced_accuracy(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return _compute_nanmean(_divide_or_nan(correct, actual))


def _reduce_classes(scores: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    """Return the positive class's score; for multiclass, the macro average. 0/0 counts as 0."""
    scores = np.nan_to_num(scores)
    if task.positive is None:
        return _compute_nanmean(np.where(actual + y_pred > 0, scores, np.nan))
    return scores[..., task.positive]


def _score_f1(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return _reduce_classes(_divide_or_nan(2 * correct, actual + y_pred), actual, y_pred, task)


def _score_precision(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return _reduce_classes(_divide_or_nan(correct, y_pred), actual, y_pred, task)


def _score_recall(correct: Array, actual: Array, y_pred: Array, task: Task) -> Array:
    return _reduce_classes(_divide_or_nan(correct, actual), actual, y_pred, task)


def _score_cost(
    correct: Array, actual: Array, y_pred: Array, task: Task, costs: tuple[float, float] = (1, 1)
) -> Array:
    false_negatives = (actual - correct)[..., task.positive]
    false_positives = (y_pred - correct)[..., task.positive]
    return (costs[0] * false_negatives + costs[1] * false_positives) / actual.sum(-1)


def count_above_thresholds(
    is_class: Array, scores: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Return the distinct scores, descending, and the true and false positives at or above each."""
    order = np.argsort(-scores)
    descending = scores[order]
    weights = weights[..., order]
    last_of_tie = np.append(descending[1:] != descending[:-1], True)
    tp = np.cumsum(weights * is_class[order], -1)[..., last_of_tie]
    fp = np.cumsum(weights * ~is_class[order], -1)[..., last_of_tie]
    return descending[last_of_tie], tp, fp


def _compute_roc_area(tp: Array, fp: Array) -> Array:
    heights = tp - np.diff(tp, prepend=0) / 2
    return _divide_or_nan((np.diff(fp, prepend=0) * heights).sum(-1), tp[..., -1] * fp[..., -1])


def _compute_precision_area(tp: Array, fp: Array) -> Array:
    precision = tp / np.maximum(tp + fp, 1e-300)
    return _divide_or_nan((np.diff(tp, prepend=0) * precision).sum(-1), tp[..., -1])


def _make_one_vs_rest(compute_area: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def score(y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
        classes = range(y_pred.shape[1]) if task.positive is None else [task.positive]
        areas = []
        for class_index in classes:
            _, tp, fp = count_above_thresholds(
                y_true == class_index, y_pred[:, class_index], weights
            )
            areas.append(compute_area(tp, fp))
        return _compute_nanmean(np.stack(areas, -1))

    return score


def _score_silhouette(points: Array, clusters: Array, weights: Array, task: Task) -> Array:
    rows = get_subsample_slice(len(points), MAX_SILHOUETTE_ROWS)
    points = points[rows]
    clusters = clusters[rows]
    weights = weights[..., rows]
    if not 1 < len(np.unique(clusters)) < len(clusters):
        return np.full(weights.shape[:-1], np.nan)
    return _compute_mean(silhouette_samples(points, clusters), weights)


@dataclass(frozen=True)
class Metric:
    task: TaskKind
    reads: Literal["values", "labels", "ranks", "probabilities", "anything"]  # its input
    sign: Literal[1, -1]  # score x sign is minimised
    bounds: tuple[float, float]
    function: Callable[..., Array]


_NON_NEGATIVE = (0, np.inf)
_UNIT_INTERVAL = (0, 1)
METRICS = {
    "rmse": Metric("regression", "values", 1, _NON_NEGATIVE, _score_rmse),
    "mse": Metric("regression", "values", 1, _NON_NEGATIVE, _score_mse),
    "mae": Metric("regression", "values", 1, _NON_NEGATIVE, _make_mean_loss("mae")),
    "mape": Metric("regression", "values", 1, _NON_NEGATIVE, _make_mean_loss("mape")),
    "rmsle": Metric("regression", "values", 1, _NON_NEGATIVE, _make_mean_loss("rmsle", 0.5)),
    "poisson_deviance": Metric(
        "regression", "values", 1, _NON_NEGATIVE, _make_mean_loss("poisson_deviance")
    ),
    "pinball": Metric("regression", "values", 1, _NON_NEGATIVE, _make_mean_loss("pinball")),
    "r2": Metric("regression", "values", -1, (-np.inf, 1), _score_r2),
    "accuracy": Metric("classification", "labels", -1, _UNIT_INTERVAL, _score_accuracy),
    "error": Metric("classification", "labels", 1, _UNIT_INTERVAL, _score_error),
    "balanced_accuracy": Metric(
        "classification", "labels", -1, _UNIT_INTERVAL, _score_balanced_accuracy
    ),
    "f1": Metric("classification", "labels", -1, _UNIT_INTERVAL, _score_f1),
    "precision": Metric("classification", "labels", -1, _UNIT_INTERVAL, _score_precision),
    "recall": Metric("classification", "labels", -1, _UNIT_INTERVAL, _score_recall),
    "cost": Metric("classification", "labels", 1, _NON_NEGATIVE, _score_cost),
    "brier": Metric("classification", "probabilities", 1, _NON_NEGATIVE, _score_brier),
    "log_loss": Metric("classification", "probabilities", 1, _NON_NEGATIVE, _score_log_loss),
    "roc_auc": Metric(
        "classification", "ranks", -1, _UNIT_INTERVAL, _make_one_vs_rest(_compute_roc_area)
    ),
    "average_precision": Metric(
        "classification", "ranks", -1, _UNIT_INTERVAL, _make_one_vs_rest(_compute_precision_area)
    ),
    "silhouette": Metric("clustering", "values", -1, (-1, 1), _score_silhouette),
}
# Only for a run with a `forecast` section, which reports them beside the regression metrics.
FORECAST_METRICS = {
    "mase": Metric("regression", "values", 1, _NON_NEGATIVE, _score_mase),
    "wape": Metric("regression", "values", 1, _NON_NEGATIVE, _score_wape),
    "smape": Metric("regression", "values", 1, (0, 2), _score_smape),
}
ALL_METRICS = METRICS | FORECAST_METRICS
