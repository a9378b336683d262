"""A metric with its settings, and the decision rule from probabilities to labels."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from mltune.core.task import Task
from mltune.core.types import Array, Json
from mltune.tabular.metrics.custom import CustomMetric
from mltune.tabular.metrics.formulas import (
    ALL_METRICS,
    FORECAST_METRICS,
    METRICS,
    ROW_LOSSES,
    Metric,
    count_above_thresholds,
)

DEFAULT_THRESHOLD = 0.5
# Early stopping and ensembling use log loss instead of these piecewise-constant, noisy metrics.
_PIECEWISE_CONSTANT = ("accuracy", "error", "cost", "precision", "recall")
_MAX_ONE_HOT_CLASSES = 31  # with more, `np.bincount` is faster than a matrix product


def list_metric_names(task: Task, probabilities: bool) -> list[str]:
    return [
        name
        for name, metric in METRICS.items()
        if metric.task == task.kind and (probabilities or metric.reads != "probabilities")
    ]


@dataclass(frozen=True)
class Scorer:
    name: str
    task: Task
    threshold: float | Literal["tune"] = DEFAULT_THRESHOLD
    costs: tuple[float, float] | None = None  # of a false negative and a false positive
    quantile: float | None = None  # of `pinball`
    custom: CustomMetric | None = None

    @property
    def _settings(self) -> Json:
        """The keyword arguments of the metric's function."""
        if self.name == "cost" and self.costs:
            return {"costs": self.costs}
        if self.name == "pinball" and self.quantile:
            return {"quantile": self.quantile}
        return {}

    @property
    def metric(self) -> Metric:
        if self.custom and self.name not in ALL_METRICS:
            return self.custom.to_metric(self.task)
        metric = ALL_METRICS[self.name]
        if settings := self._settings:
            return replace(metric, function=partial(metric.function, **settings))
        return metric

    @property
    def _default_scorer(self) -> Scorer:
        return replace(self, name="log_loss" if self.task.classes else "rmse")

    @property
    def without_code(self) -> Scorer:
        """This scorer; or the task's default, if a custom function may not be executed."""
        is_executable = self.name in ALL_METRICS or (self.custom and self.custom.options)
        return self if is_executable else self._default_scorer

    def compute_row_losses(self, y_true: Array, y_pred: Array) -> Array:
        return ROW_LOSSES[self.name](y_true, y_pred, **self._settings).astype(float)

    def list_metric_names(self, probabilities: bool, is_forecast: bool = False) -> list[str]:
        """Return the names of all reported metrics, including this one."""
        lacks_setting = {"cost": self.costs is None, "pinball": self.quantile is None}
        task_names = list_metric_names(self.task, probabilities)
        names = [name for name in task_names if not lacks_setting.get(name)]
        forecast_names = FORECAST_METRICS if is_forecast else ()
        return list(dict.fromkeys([*forecast_names, *names, self.name]))

    def score(self, y_true: Array, y_pred: Array, weights: Array | None = None) -> Any:
        """Return a scalar; for `weights` of shape (resamples, rows), one score per resample."""
        weights = np.ones(len(y_true)) if weights is None else weights
        with np.errstate(all="ignore"):
            if self.metric.reads != "labels":
                return self.metric.function(y_true, y_pred, weights, self.task)[()]
            labels = self._cross_fit_labels(y_true, y_pred, weights)
            class_count = y_pred.shape[1]
            correct_labels = np.where(labels == y_true, y_true, class_count)
            correct = _sum_by_class(correct_labels, weights, class_count)
            actual = _sum_by_class(y_true, weights, class_count)
            prediction_totals = _sum_by_class(labels, weights, class_count)
            return self.metric.function(correct, actual, prediction_totals, self.task)[()]

    def compute_cost(self, y_true: Array, y_pred: Array, weights: Array | None = None) -> Any:
        """Return the score, signed so that lower is better."""
        return self.metric.sign * self.score(y_true, y_pred, weights)

    def compute_all_scores(
        self, y_true: Array, y_pred: Array, weights: Array | None, probabilities: bool
    ) -> dict[str, float]:
        """Return every reported metric. A threshold of `tune` is first resolved on these rows."""
        scorer = self.tune_threshold(y_true, y_pred, weights)
        return {
            name: float(replace(scorer, name=name).score(y_true, y_pred, weights))
            for name in self.list_metric_names(probabilities)
        }

    def get_smooth_scorer(self, probabilities: bool) -> Scorer:
        """Return the scorer for early stopping and ensembling."""
        needs_proxy = self.name in _PIECEWISE_CONSTANT or self.name not in ALL_METRICS
        has_proxy = probabilities or not self.task.classes
        return self._default_scorer if needs_proxy and has_proxy else self

    def predict_labels(self, y_pred: Array) -> Array:
        if (positive := self.task.positive) is None:
            return y_pred.argmax(1)
        return np.where(y_pred[:, positive] > self.threshold, positive, 1 - positive)

    def _cross_fit_labels(self, y_true: Array, y_pred: Array, weights: Array) -> Array:
        """With `threshold="tune"`, label each half at the optimal threshold of the other half."""
        if self.threshold != "tune":
            return self.predict_labels(y_pred)
        weights = weights.reshape(-1, len(y_true)).mean(0)
        is_first_half = np.zeros(len(y_true), bool)
        is_first_half[np.argsort(y_true, kind="stable")[::2]] = True
        labels = np.empty(len(y_true), int)
        for mask in (is_first_half, ~is_first_half):
            scorer = self.tune_threshold(y_true[~mask], y_pred[~mask], weights[~mask])
            labels[mask] = scorer.predict_labels(y_pred[mask])
        return labels

    @property
    def _threshold_metric(self) -> Metric:
        """The metric that a tuned threshold optimises."""
        if self.metric.reads == "labels":
            return self.metric
        return replace(self, name="cost" if self.costs else "f1").metric

    def tune_threshold(self, y_true: Array, y_pred: Array, weights: Array | None) -> Scorer:
        """Resolve `threshold="tune"` to the optimal threshold on these rows."""
        positive = self.task.positive
        if self.threshold != "tune" or positive is None:
            return self
        if len(np.unique(y_pred[:, positive])) < 2:
            return replace(self, threshold=DEFAULT_THRESHOLD)
        weights = np.ones(len(y_true)) if weights is None else weights
        scores, tp, fp = count_above_thresholds(y_true == positive, y_pred[:, positive], weights)
        positive_total = tp[-1]
        negative_total = fp[-1]
        # Candidates: between adjacent scores, then all rows positive, then all rows negative.
        # The last two win only if strictly better, and only if a threshold in (0, 1) gives them.
        scores = scores.astype(float)
        thresholds = np.append((scores + np.append(scores[1:], 0)) / 2, (scores[0] + 1) / 2)
        is_feasible = np.append(np.ones(len(scores) - 1, bool), [scores[-1] > 0, scores[0] < 1])
        tp = np.append(tp, 0)
        fp = np.append(fp, 0)
        correct = np.stack([negative_total - fp, tp], -1)
        actual = np.broadcast_to([negative_total, positive_total], correct.shape)
        prediction_totals = np.stack([negative_total + positive_total - tp - fp, tp + fp], -1)
        metric = self._threshold_metric
        values = metric.function(correct, actual, prediction_totals, replace(self.task, positive=1))
        best_index = np.argmin(np.where(is_feasible, metric.sign * values, np.inf))
        return replace(self, threshold=float(thresholds[best_index]))

    def find_best_constant(self, y_true: Array, weights: Array | None) -> Array:
        """Return the constant prediction with the best score on these rows."""
        weights = np.ones(len(y_true)) if weights is None else weights
        if self.task.kind == "regression":
            return self._fit_regression_constant(y_true, weights)
        class_count = len(self.task.classes)
        priors = np.bincount(y_true, weights, class_count) / weights.sum()
        if self.metric.reads != "labels":
            return priors
        one_hot = np.eye(class_count)
        if self.name == "cost":
            costs = [self.score_constant(constant, y_true, weights) for constant in one_hot]
            return one_hot[np.argmin(costs)]
        if self.name in ("f1", "precision", "recall") and self.task.positive is not None:
            return one_hot[self.task.positive]
        return one_hot[priors.argmax()]

    def _fit_regression_constant(self, y_true: Array, weights: Array) -> Array:
        if self.name == "mape":
            weights = weights / np.maximum(np.abs(y_true), 1e-300)
        if self.name in ("mae", "mape", "pinball", "mase", "wape", "smape"):
            level = self._settings.get("quantile", 0.5)
            return np.quantile(y_true, level, weights=weights, method="inverted_cdf")
        if self.name == "rmsle":
            return np.expm1(np.average(np.log1p(y_true), weights=weights))
        return np.asarray(weights @ y_true / weights.sum())

    def score_constant(self, constant: Array, y_true: Array, weights: Array | None) -> float:
        y_pred = np.broadcast_to(constant, (len(y_true), *np.shape(constant)))
        return float(replace(self, threshold=DEFAULT_THRESHOLD).score(y_true, y_pred, weights))


def _sum_by_class(labels: Array, weights: Array, class_count: int) -> Array:
    """Return the total weight of each class. Rows whose label is `class_count` are ignored."""
    if weights.ndim > 1 and class_count <= _MAX_ONE_HOT_CLASSES:
        return weights @ (labels[:, None] == np.arange(class_count)).astype(float)
    sums = [
        np.bincount(labels, row_weights, class_count + 1)[:class_count]
        for row_weights in np.atleast_2d(weights)
    ]
    return np.reshape(sums, (*weights.shape[:-1], class_count))
