"""`threshold: tune`."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score

import mltune
from mltune.core.task import Task
from mltune.tabular.metrics import Scorer
from tests.peers import make_survey, make_weighted_spec


def test_cross_fitted_threshold_scores_noise_at_chance():
    rng = np.random.default_rng(0)
    y_true = np.arange(40) % 2
    scorer = Scorer("accuracy", Task("classification", ("no", "yes"), 1), "tune")
    scores = [scorer.score(y_true, rng.dirichlet([1, 1], 40)) for _ in range(200)]
    # A threshold fitted on the rows that it scores would reach 0.6.
    assert np.mean(scores) == pytest.approx(0.5, abs=0.02)


def test_saved_threshold_is_optimal_for_weighted_validation_rows():
    frame = make_survey(400)
    is_positive = frame["y"] + np.random.default_rng(1).normal(0, 3, 400) > 0
    frame = frame.assign(y=np.where(is_positive, "yes", "no"), w=np.where(is_positive, 5, 1))
    split = {"test": 0, "time": "step", "validation": 0.5}
    sections = {"model": "linear", "metric": "accuracy", "threshold": "tune", "final": "best"}
    run = mltune.train(make_weighted_spec(frame, split, **sections))
    validation = frame[200:]
    probabilities = run.predict_proba(validation)["yes"].to_numpy()
    correct = (probabilities > probabilities[:, None]) == is_positive[200:].to_numpy()
    best = np.average(correct, axis=1, weights=validation["w"]).max()
    accuracy = accuracy_score(
        validation["y"], run.predict(validation), sample_weight=validation["w"]
    )
    assert accuracy == pytest.approx(best)
