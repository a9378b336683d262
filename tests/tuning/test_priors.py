import shlex
from pathlib import Path

import numpy as np
import pytest

import mltune
from mltune.tuning.space import Space
from mltune.tuning.surrogates.prior import EarlierTrial, Source
from mltune.tuning.surrogates.surrogate import Surrogate
from tests.support import invoke, prepare_spec, write_spec

UNIT = {"uniform": [0, 1]}
OPTIMUM = {"a": 0.85, "b": 0.1, "c": 0.2, "d": 0.9}
SPACE = dict.fromkeys(OPTIMUM, UNIT)


def compute_loss(config):
    """A narrow well, which a cold search takes long to find."""
    return -np.exp(-12 * sum((config[key] - value) ** 2 for key, value in OPTIMUM.items()))


def run_study(study, function, trial_count):
    configs = []
    for _ in range(trial_count):
        trial = study.ask()
        study.tell(trial, function(trial.config))
        configs.append(trial.config)
    return configs


def add_defaults(defaults):
    return {key: UNIT | {"default": value} for key, value in defaults.items()}


def test_good_default_is_tried_first_and_searched_around():
    defaults = {"a": 0.75, "b": 0.2, "c": 0.3, "d": 0.8}
    study = mltune.Study(add_defaults(defaults))
    configs = run_study(study, compute_loss, 16)
    assert configs[0] == defaults
    distances = [max(abs(config[key] - defaults[key]) for key in SPACE) for config in configs[3:]]
    assert max(distances) < 0.25
    assert study.best_value < -0.9 < compute_loss(defaults)


def test_wrong_default_costs_one_trial_of_the_initial_design():
    study = mltune.Study(add_defaults({"a": 0.0, "b": 1.0, "c": 1.0, "d": 0.0}))
    configs = run_study(study, compute_loss, 4)
    assert configs[1:3] == run_study(mltune.Study(SPACE), compute_loss, 2)


def test_warm_start_handles_a_shifted_objective_and_an_added_key():
    earlier = mltune.minimize(compute_loss, SPACE, trials=12, out="earlier", first=[OPTIMUM])

    def compute_changed_loss(config):
        return 5 + 3 * compute_loss(config | {"a": config["a"] + 0.05}) + (config["e"] - 0.2) ** 2

    warm = mltune.Study(SPACE | {"e": UNIT}, warm_start="earlier")
    cold = mltune.Study(SPACE | {"e": UNIT})
    assert run_study(warm, compute_changed_loss, 14)[0] == earlier.best_config | {"e": 0.5}
    run_study(cold, compute_changed_loss, 14)
    assert warm.best_value < 2.12 < 2.5 < cold.best_value


def test_source_supplies_length_scales_only_for_the_keys_that_it_varied():
    rows = np.random.default_rng(0).random((30, 2))
    run = [EarlierTrial({"a": a, "b": b}, np.sin(9 * a * (1 + b / 20)), 0.0) for a, b in rows]
    space = Space(dict.fromkeys("abc", UNIT))
    scales = Source.build(space, run).model.length_scales
    assert scales[0] < scales[1]
    assert np.isnan(scales[2])
    # One result carries no information about length scales, so the fit returns the priors.
    surrogate = Surrogate(space, np.full((1, 3), 0.5), np.zeros(1), np.ones(1), (), scales)
    np.testing.assert_allclose(surrogate.length_scales[:2], scales[:2])


def test_earlier_trials_are_projected_onto_a_changed_space():
    space = Space(
        {
            "widened": {"uniform": [0, 4]},
            "narrowed": {"int": [1, 5]},
            "added": {"uniform": [0, 1], "default": 0.25},
            "optimizer": {"choice": [{"type": "adam"}, {"type": "sgd", "momentum": UNIT}]},
        }
    )
    sgd = {"type": "sgd", "momentum": 0.9, "removed": 1}
    configs = [
        {"widened": 1.0, "narrowed": 9, "optimizer": sgd},
        {"widened": 0.2, "narrowed": 2, "optimizer": {"type": "adam"}},
    ]
    source = Source.build(space, [EarlierTrial(config, 0.0, 0.0) for config in configs])
    assert space.to_config(source.best_point) == {
        "widened": 1.0,
        "narrowed": 5,
        "added": 0.25,
        "optimizer": {"type": "sgd", "momentum": 0.9},
    }
    # The best value of `widened` was at its former bound, so the search is not held there.
    assert np.isnan(source.find_centre()[:4]).tolist() == [True, False, True, False]


def test_advised_command_continues_a_table_search_which_resumes_without_its_source():
    model = {"type": "linear", "l2": {"log": [1, 10]}}
    spec = prepare_spec(model=model, search={"strategy": "bayes", "trials": 10, "parallel": 1})
    invoke("tune", write_spec(spec), "--out", "narrow", "--workers", "1")
    narrow = mltune.load("narrow")
    (note,) = [note for note in narrow.summary["notes"] if "low end" in note]
    command = [*shlex.split(note.partition("mltune ")[2]), "--workers", "1"]

    invoke(*command, "--out", "straight", "--set", "search.trials=7")
    invoke(*command, "--out", "resumed", "--set", "search.trials=4")
    Path("narrow/run.db").unlink()
    invoke(*command, "--out", "resumed", "--set", "search.trials=7")
    straight = mltune.load("straight").trials.set_index("trial")["model.l2"]
    assert straight[1] == narrow.trials["model.l2"][0]
    assert straight.min() < 1
    assert mltune.load("resumed").trials.set_index("trial")["model.l2"].equals(straight)


def test_unusable_earlier_run_is_rejected():
    with pytest.raises(mltune.InputError, match=r"warm_start: .*missing is not a run"):
        mltune.Study(SPACE, warm_start=["missing"])
    mltune.minimize(lambda config: config["other"], {"other": UNIT}, trials=1, out="other")
    with pytest.raises(mltune.InputError, match="no value for any tuned key"):
        mltune.Study(SPACE, warm_start=["other"])
