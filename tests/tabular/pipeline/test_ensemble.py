import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import mltune
from mltune.core.task import Task
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.pipeline.ensemble import MAX_MEMBERS, Candidates, select_ensemble_weights
from tests.support import generate_table

REGRESSION = Task("regression")
MULTICLASS = Task("classification", ("a", "b", "c"))


def select_ensemble(predictions, scorer, y_true, families=None):
    rows = ScoringRows(y_true, None, None, False, y_true)
    families = families or ["one"] * len(predictions)
    return select_ensemble_weights(Candidates(list(predictions), families, scorer, rows))


@pytest.mark.parametrize("metric", ["rmse", "mae", "r2"])
def test_weights_follow_inverse_error_variance(metric):
    y_true, *errors = np.random.default_rng(0).normal(size=(4, 5000)) * [[3], [1], [2], [30]]
    weights, _ = select_ensemble(y_true + errors, Scorer(metric, REGRESSION), y_true)
    assert weights == pytest.approx([0.8, 0.2, 0], abs=0.04)


@pytest.mark.parametrize(("rows", "is_spread"), [(30, True), (20_000, False)])
def test_few_rows_spread_weight_beyond_the_most_confident_model(rows, is_spread):
    confident, cautious = (
        np.tile([1 - 2 * error_rate, error_rate, error_rate], (rows, 1))
        for error_rate in (0.005, 0.02)
    )
    scorer = Scorer("log_loss", MULTICLASS)
    weights, combiner = select_ensemble([confident, cautious], scorer, np.zeros(rows, int))
    assert weights.sum() == pytest.approx(1) and (weights[1] > 0.2) == is_spread
    assert combiner.calibrate(combiner.transform_member(np.eye(3))).min() > 0.1 / rows


def test_duplicate_trials_do_not_outweigh_another_family():
    confident, cautious = (
        np.tile([1 - 2 * error_rate, error_rate, error_rate], (200, 1))
        for error_rate in (1e-5, 2e-3)
    )
    candidates = [confident] * 15 + [cautious]
    families = ["mlp"] * 15 + ["forest"]
    weights, combiner = select_ensemble(
        candidates, Scorer("log_loss", MULTICLASS), np.zeros(200, int), families
    )
    outlier_row = [confident[:1]] * 15 + [np.full((1, 3), 1 / 3)]
    assert (
        combiner.calibrate(
            np.tensordot(weights, combiner.transform_member(np.array(outlier_row)), 1)
        ).min()
        > 0.1
    )


def test_complementary_models_approach_the_true_probabilities():
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(2, 6000, 3))
    true_probabilities = softmax(halves.sum(0), 1)
    y_true = (rng.random((6000, 1)) > true_probabilities.cumsum(1)).sum(1)
    models = softmax(halves, 2)
    weights, combiner = select_ensemble(models, Scorer("log_loss", MULTICLASS), y_true)
    y_pred = combiner.calibrate(np.tensordot(weights, combiner.transform_member(models), 1))
    assert log_loss(y_true, y_pred) < 1.01 * log_loss(y_true, true_probabilities)
    assert log_loss(y_true, y_pred) < 0.95 * log_loss(y_true, models.mean(0))


def test_member_count_is_limited():
    errors = np.random.default_rng(0).normal(size=(40, 200))
    weights, _ = select_ensemble(errors, Scorer("rmse", REGRESSION), np.zeros(200))
    assert np.count_nonzero(weights) == MAX_MEMBERS


def test_saved_multiclass_ensemble_beats_a_constant():
    spec = {"data": {"target": "y"}, "split": {"folds": 2}, "search": {"trials": 5}}
    run = mltune.tune(spec, generate_table(400, classes=3))
    assert run.trials["model.type"].nunique() >= 3
    test_frame = generate_table(400, classes=3, seed=1)
    probabilities = mltune.load(run.folder).predict_proba(test_frame)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(test_frame["y"], probabilities) < 0.6 * np.log(3)
