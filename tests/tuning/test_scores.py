"""Compares the validation scores of a run with those computed by scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

import mltune
from tests.peers import BY_SITE, BY_TIME, fit_ridge, list_folds, make_survey, make_weighted_spec
from tests.support import generate_table, prepare_spec


def score_rows(rows, y_pred, metric=root_mean_squared_error):
    return metric(rows["y"], np.broadcast_to(y_pred, len(rows)), sample_weight=rows["w"])


@pytest.mark.parametrize("split", [BY_SITE, BY_TIME], ids=["groups", "time"])
def test_scores_are_weighted_per_fold_and_then_averaged(split):
    frame = make_survey()
    run = mltune.train(make_weighted_spec(frame, split, model={"type": "linear", "l2": 0.3}))
    fits = [(fit_ridge(train, 0.3), train, valid) for train, valid in list_folds(frame, split)]
    validation = [score_rows(valid, model.predict(valid)) for model, _, valid in fits]
    training = [score_rows(train, model.predict(train)) for model, train, _ in fits]
    mae = [score_rows(valid, model.predict(valid), mean_absolute_error) for model, _, valid in fits]

    best = run.summary["best"]
    assert best["validation"] == pytest.approx(np.mean(validation))
    assert best["validation_sd"] == pytest.approx(np.std(validation, ddof=1))
    assert best["train"] == pytest.approx(np.mean(training))
    assert best["metrics"]["mae"] == pytest.approx(np.mean(mae))
    curves = pd.read_csv(run.folder / "curves.csv")
    assert sorted(curves["validation"]) == pytest.approx(sorted(validation))


def test_baseline_is_fitted_per_fold_on_training_rows():
    frame = make_survey()
    frame["y"] += frame["step"] / 20
    run = mltune.train(make_weighted_spec(frame, BY_TIME, model="linear"))
    expected = [
        score_rows(valid, np.average(train["y"], weights=train["w"]))
        for train, valid in list_folds(frame, BY_TIME)
    ]
    assert run.summary["best"]["baseline"] == pytest.approx(np.mean(expected))


def test_folds_are_stratified():
    counts = [140, 40, 20]
    frame = generate_table(200).assign(y=np.repeat(["common", "uncommon", "rare"], counts))
    spec = prepare_spec(frame, model="linear", split={"test": 0, "folds": 5})
    # The baseline log loss equals the entropy only if every fold has the same class fractions.
    assert mltune.train(spec).summary["best"]["baseline"] == pytest.approx(entropy(counts))
