from functools import partial

import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from mltune.core.task import Task
from mltune.tabular.metrics import METRICS, Scorer

REGRESSION_METRICS = {
    "rmse": sklearn_metrics.root_mean_squared_error,
    "mse": sklearn_metrics.mean_squared_error,
    "mae": sklearn_metrics.mean_absolute_error,
    "r2": sklearn_metrics.r2_score,
    "mape": sklearn_metrics.mean_absolute_percentage_error,
    "rmsle": sklearn_metrics.root_mean_squared_log_error,
    "poisson_deviance": sklearn_metrics.mean_poisson_deviance,
    "pinball": sklearn_metrics.mean_pinball_loss,
}


def score_with_sklearn(name, y_true, probabilities, weights):
    is_binary = probabilities.shape[1] == 2
    labels = probabilities.argmax(1)
    one_hot = np.eye(probabilities.shape[1])[y_true]
    ranked = (y_true, probabilities[:, 1]) if is_binary else (one_hot, probabilities)
    average = "binary" if is_binary else "macro"
    function, arguments = {
        "accuracy": (sklearn_metrics.accuracy_score, (y_true, labels)),
        "error": (sklearn_metrics.zero_one_loss, (y_true, labels)),
        "balanced_accuracy": (sklearn_metrics.balanced_accuracy_score, (y_true, labels)),
        "f1": (partial(sklearn_metrics.f1_score, average=average), (y_true, labels)),
        "precision": (partial(sklearn_metrics.precision_score, average=average), (y_true, labels)),
        "recall": (partial(sklearn_metrics.recall_score, average=average), (y_true, labels)),
        "cost": (sklearn_metrics.zero_one_loss, (y_true, labels)),
        "brier": (sklearn_metrics.brier_score_loss, (y_true, probabilities)),
        "log_loss": (sklearn_metrics.log_loss, (y_true, probabilities)),
        "roc_auc": (sklearn_metrics.roc_auc_score, ranked),
        "average_precision": (sklearn_metrics.average_precision_score, ranked),
    }[name]
    return function(*arguments, sample_weight=weights)


def make_classification(classes, rng):
    y_true = rng.integers(classes, size=200)
    probabilities = rng.integers(1, 5, (200, classes)) + 2.0 * np.eye(classes)[y_true]  # with ties
    task = Task("classification", tuple("abcd"[:classes]), 1 if classes == 2 else None)
    return task, y_true, probabilities / probabilities.sum(1, keepdims=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", [name for name in METRICS if name != "silhouette"])
def test_metric_matches_scikit_learn(name, weighted):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0, 2, 200) if weighted else None
    for classes in [0] if name in REGRESSION_METRICS else [2] if name == "cost" else [2, 4]:
        if classes:
            task, y_true, y_pred = make_classification(classes, rng)
            expected = score_with_sklearn(name, y_true, y_pred, weights)
        else:
            task = Task("regression")
            y_true, y_pred = rng.normal(1e3, 1, (2, 200))
            expected = REGRESSION_METRICS[name](y_true, y_pred, sample_weight=weights)
        scorer = Scorer(name, task)
        resample_weights = rng.integers(0, 3, (5, 200)).astype(float)
        assert scorer.score(y_true, y_pred, weights) == pytest.approx(expected)
        individual_scores = [
            scorer.score(y_true, y_pred, row_weights) for row_weights in resample_weights
        ]
        assert scorer.score(y_true, y_pred, resample_weights) == pytest.approx(individual_scores)


def test_silhouette_matches_scikit_learn():
    points = np.random.default_rng(0).normal(size=(80, 3))
    clusters = (points[:, 0] > 0).astype(int)
    score = Scorer("silhouette", Task("clustering")).score(points, clusters)
    assert score == pytest.approx(sklearn_metrics.silhouette_score(points, clusters))


@pytest.mark.parametrize("name", ["f1", "balanced_accuracy", "accuracy"])
def test_tuned_threshold_is_optimal(name):
    task, y_true, probabilities = make_classification(2, np.random.default_rng(1))
    tuned = Scorer(name, task, "tune").tune_threshold(y_true, probabilities, None)
    scores = [
        Scorer(name, task, threshold).score(y_true, probabilities)
        for threshold in np.unique(probabilities[:, 1])
    ]
    assert tuned.score(y_true, probabilities) == pytest.approx(max(scores))
