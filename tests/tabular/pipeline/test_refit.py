"""Which fits make up the final model."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import StandardScaler

import mltune
from tests.peers import (
    BY_SITE,
    BY_TIME,
    FEATURES,
    fit_ridge,
    list_folds,
    make_survey,
    make_weighted_spec,
)
from tests.support import generate_table, prepare_spec


def test_final_best_is_the_mean_of_all_fold_models():
    frame = make_survey()
    model = {"type": "linear", "l2": 0.3}
    run = mltune.train(make_weighted_spec(frame, BY_SITE, model=model, final="best"))
    by_fold = [fit_ridge(train, 0.3).predict(frame) for train, _ in list_folds(frame, BY_SITE)]
    np.testing.assert_allclose(run.predict(frame), np.mean(by_fold, 0), atol=1e-6)


def test_deviation_includes_variance_between_fold_models():
    frame = make_survey(60)
    test_frame = make_survey(20, seed=1)
    frame["y"] += 3 * frame["site"]
    model = {"type": "gp", "kernel": "rbf", "length_scale": 1.5, "noise": 0.1}
    spec = prepare_spec(
        frame, data={"features": FEATURES}, split=BY_SITE, model=model, final="best"
    )

    def predict_mean_and_deviation(train):
        scaler = StandardScaler().fit(train[FEATURES])
        kernel = kernels.RBF(1.5) + kernels.WhiteKernel(0.1)
        reference_model = GaussianProcessRegressor(kernel, optimizer=None, normalize_y=True)
        reference_model.fit(scaler.transform(train[FEATURES]), train["y"])
        return reference_model.predict(scaler.transform(test_frame[FEATURES]), return_std=True)

    by_fold = [predict_mean_and_deviation(train) for train, _ in list_folds(frame, BY_SITE)]
    means, deviations = np.swapaxes(by_fold, 0, 1)
    expected = np.sqrt((deviations**2).mean(0) + means.var(0))
    np.testing.assert_allclose(
        mltune.train(spec).predict_table(test_frame)["std"], expected, atol=1e-6
    )


@pytest.mark.parametrize("split", [BY_SITE, BY_TIME], ids=["groups", "time"])
def test_ensemble_uses_fold_models_or_refits_under_a_time_split(split):
    frame = make_survey()
    model = {"type": "linear", "l2": {"choice": [0.001, 0.2]}}
    run = mltune.tune(make_weighted_spec(frame, split, model=model, final="ensemble"))
    l2 = run.trials.set_index("trial")["model.l2"]
    weights = {
        l2[member["trial"]]: member["weight"] for member in run.summary["ensemble"]["members"]
    }
    assert weights[0.001] > weights[0.2] > 0
    training_sets = (
        [frame] if split is BY_TIME else [train for train, _ in list_folds(frame, split)]
    )
    expected = sum(
        weight * np.mean([fit_ridge(rows, penalty).predict(frame) for rows in training_sets], 0)
        for penalty, weight in weights.items()
    )
    np.testing.assert_allclose(run.predict(frame), expected, atol=1e-6)


def tune_ridge_ensemble(rows=3000, trials=7, **sections):
    frame = make_survey(rows)
    penalties = [0.001 * 2**power for power in range(trials)]
    model = {"type": "linear", "l2": {"choice": penalties}}
    return frame, mltune.tune(
        make_weighted_spec(frame, BY_SITE, model=model, final="ensemble", **sections)
    )


def predict_ridge_ensemble(run, frame, training_sets):
    l2 = run.trials.set_index("trial")["model.l2"]
    return sum(
        member["weight"]
        * np.mean(
            [fit_ridge(rows, l2[member["trial"]]).predict(frame) for rows in training_sets], 0
        )
        for member in run.summary["ensemble"]["members"]
    )


@pytest.mark.parametrize(
    ("rows", "trials", "refits"), [(3000, 7, True), (2997, 7, False), (3000, 6, False)]
)
def test_ensemble_is_refitted_with_enough_rows_and_trials(rows, trials, refits):
    frame, run = tune_ridge_ensemble(rows, trials)
    training_sets = [frame] if refits else [train for train, _ in list_folds(frame, BY_SITE)]
    np.testing.assert_allclose(
        run.predict(frame), predict_ridge_ensemble(run, frame, training_sets), atol=2e-6
    )


def test_ensemble_is_refitted_after_a_holdout():
    frame = generate_table(3000).drop(columns="colour")
    model = {"type": "linear", "l2": {"log": [1e-9, 1e-8]}}
    split = {"validation": 0.5, "test": 0, "independent": True}
    search = {"strategy": "random", "trials": 7}
    run = mltune.tune(
        prepare_spec(frame, model=model, split=split, search=search, final="ensemble")
    )
    inputs = frame.drop(columns="y")
    expected = LinearRegression().fit(inputs, frame["y"]).predict(inputs)
    np.testing.assert_allclose(run.predict(frame), expected, atol=1e-5)


def test_ensemble_uses_fold_models_if_refits_time_out(monkeypatch):
    from mltune.tuning.study import Study

    monkeypatch.setattr(Study, "run_jobs", lambda self, jobs, deadline=0: [None] * len(jobs))
    frame, run = tune_ridge_ensemble()
    training_sets = [train for train, _ in list_folds(frame, BY_SITE)]
    np.testing.assert_allclose(
        run.predict(frame), predict_ridge_ensemble(run, frame, training_sets), atol=2e-6
    )


def test_refitted_ensemble_keeps_one_fold_for_explain(monkeypatch):
    from mltune.tabular.inspection.fold_models import load_validation_folds
    from mltune.tabular.training import final_fit

    monkeypatch.setattr(final_fit, "SPARE_BYTES", -(10**9))
    frame, run = tune_ridge_ensemble()
    assert len(run.summary["ensemble"]["members"]) > 1
    [fold] = load_validation_folds(run.record, run._model, run.record.load_dataset(), 10_000)
    assert not fold.is_in_sample
    errors = fold.model.predict(fold.rows.features) - fold.rows.target
    by_fold = [
        np.std(predict_ridge_ensemble(run, validation, [train]) - validation["y"])
        for train, validation in list_folds(frame, BY_SITE)
    ]
    assert np.isclose(np.std(errors), by_fold, atol=1e-6, rtol=0).any()


def make_boosting_spec(budget, patience):
    model = {"type": "boosting", "learning_rate": 0.1, "trees": budget, "patience": patience}
    return {"model": model}


def make_network_spec(budget, patience):
    optimizer = {"type": "adam", "learning_rate": 0.02, "schedule": "constant"}
    return {
        "model": {"type": "mlp", "hidden": [16]},
        "optimizer": optimizer | {"epochs": budget, "patience": patience},
    }


@pytest.mark.parametrize("make_sections", [make_boosting_spec, make_network_spec])
def test_refit_stops_at_the_best_validation_budget(make_sections):
    frame = generate_table(200)
    frame["y"] += np.random.default_rng(1).normal(0, 2, 200)
    stopped = mltune.train(prepare_spec(frame, **make_sections(300, patience=30)))
    curve = pd.read_csv(stopped.folder / "curves.csv").set_index("budget")["validation"]
    best = int(curve.idxmin())
    assert best + 30 <= curve.index.max() < 300
    fixed = mltune.train(prepare_spec(frame, **make_sections(best, patience=0)))
    np.testing.assert_allclose(stopped.predict(frame), fixed.predict(frame), atol=1e-5)
