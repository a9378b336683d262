import math

import pytest

import mltune

SPACE = {"x": {"uniform": [0, 1]}, "kind": {"choice": ["a", "b"]}}


def compute_loss(config):
    return (config["x"] - 0.3) ** 2 + (config["kind"] == "b")


def test_sequential_study_proposes_the_trials_of_minimize():
    study = mltune.Study(SPACE, "maximize", seed=3)
    for _ in range(8):
        trial = study.ask()
        study.tell(trial, -compute_loss(trial.config))
    expected = mltune.minimize(compute_loss, SPACE, trials=8, seed=3)
    assert study.best_config == expected.best_config
    assert study.best_value == -expected.best_value
    assert list(study.trials["x"]) == list(expected.trials["x"])


def test_outstanding_trials_differ_and_may_be_told_in_any_order():
    study = mltune.Study(SPACE)
    trials = [study.ask() for _ in range(5)]
    assert len({trial.config["x"] for trial in trials}) == 5
    study.tell(trials[3], 1.0)
    study.tell(1, None)
    study.tell(trials[1], -math.inf)
    assert study.best_config == trials[3].config
    assert study.ask().number == 6
    statuses = study.trials.sort_values("trial")["status"].tolist()
    assert statuses == ["failed", "failed", "running", "complete", "running", "running"]


def test_misuse_raises_a_clear_error():
    study = mltune.Study({"n": {"int": [1, 2]}})
    with pytest.raises(mltune.MltuneError, match="No trial has a value"):
        _ = study.best_value
    trial = study.ask()
    with pytest.raises(mltune.InputError, match="give a number"):
        study.tell(trial, "low")
    with pytest.raises(mltune.InputError, match="did not return"):
        study.tell(2, 1.0)
    study.tell(trial, 1.0)
    with pytest.raises(mltune.InputError, match="already has"):
        study.tell(trial, 2.0)
    study.ask()
    with pytest.raises(mltune.MltuneError, match="exhausted"):
        study.ask()
