import numpy as np
import pytest

from mltune.core.task import Task
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.evaluation.selection import assess_selection
from mltune.tabular.metrics import Scorer

BINARY = Task("classification", ("a", "b"), 1)


def make_rows(y_true, groups=None):
    return ScoringRows(y_true, None, groups, False, np.arange(len(y_true)))


def simulate_selection(accuracies, seed):
    rng = np.random.default_rng(seed)
    scorer = Scorer("accuracy", BINARY)
    y_true = rng.integers(2, size=300)
    predictions = [
        np.eye(2)[np.where(rng.random(300) < accuracy, y_true, 1 - y_true)]
        for accuracy in accuracies
    ]
    scores = np.array([scorer.score(y_true, item) for item in predictions])
    order = np.argsort(-scores).tolist()
    return scores.max(), assess_selection(
        scorer, make_rows(y_true), order, predictions.__getitem__, np.arange(300) % 5
    )


def test_selection_among_noise_is_corrected_to_chance():
    results = [simulate_selection([0.5] * 60, seed) for seed in range(8)]
    assert np.mean([best for best, _ in results]) > 0.55
    assert np.mean([best - item.optimism for best, item in results]) == pytest.approx(0.5, abs=0.02)


def test_dominant_trial_is_unbiased_and_only_an_equal_trial_is_within_noise():
    assert abs(simulate_selection([0.9, 0.6, 0.6], 0)[1].optimism) < 0.002
    assert simulate_selection([0.9, 0.9, 0.6], 0)[1].within_noise in ([0], [1])
