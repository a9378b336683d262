"""`minimize` with budgets, workers, run directories, noise and several objectives."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest

import mltune
from mltune.tuning.pareto import find_non_dominated
from tests.support import invoke, prepare_spec, write_spec

UNIT_RANGE = {"uniform": [0, 1]}


@pytest.mark.parametrize("strategy", [None, "hyperband", "bayes_halving"])
def test_a_generator_is_pruned_and_no_unit_is_run_twice(strategy):
    units = []

    def train(config):
        for unit in range(1, 1000):
            units.append((config["x"], unit))
            yield (config["x"] - 0.7) ** 2 + 0.1 / unit

    result = mltune.minimize(train, {"x": UNIT_RANGE}, strategy, 18, budget=9)
    assert result.best_value == (result.best_config["x"] - 0.7) ** 2 + 0.1 / 9
    assert len(units) == result.trials["budget"].sum() < 0.8 * 18 * 9


def test_workers_are_processes_and_a_hang_times_out():
    def compute_cost(config):
        time.sleep(60 if config["x"] == 3 else 0.1)
        return {"cost": config["x"], "pid": os.getpid()}

    space = {"x": {"int": [0, 5]}}
    table = mltune.minimize(
        compute_cost, space, "grid", workers=2, trial_timeout=1, grid_points=6
    ).trials
    assert table["status"].tolist() == ["complete"] * 5 + ["timeout"]
    assert table["pid"].nunique() >= 2 and os.getpid() not in table["pid"].tolist()


def test_interrupted_search_resumes_from_its_directory():
    calls = []

    def compute_cost(config):
        calls.append(config["x"])
        if len(calls) == 6:
            raise KeyboardInterrupt
        return (config["x"] - 0.2) ** 2

    with pytest.raises(KeyboardInterrupt):
        mltune.minimize(compute_cost, {"x": UNIT_RANGE}, trials=9, out="run")
    resumed = mltune.minimize(compute_cost, {"x": UNIT_RANGE}, trials=9, out="run")
    assert len(calls) == 10 and mltune.load("run").summary["best"]["config"] == resumed.best_config
    assert (
        resumed.best_config
        == mltune.minimize(compute_cost, {"x": UNIT_RANGE}, trials=9).best_config
    )
    with pytest.raises(mltune.InputError, match="different run"):
        mltune.minimize(lambda config: 0, {"x": UNIT_RANGE}, trials=9, out="run")


def test_noisy_selection_is_better_than_the_best_observation():
    def compute_distance(x, y):
        return (x - 0.4) ** 2 + (y - 0.6) ** 2

    selected_distances = []
    observed_best_distances = []
    for seed in range(6):
        rng = np.random.default_rng(seed)

        def compute_noisy_cost(config, rng=rng):
            return compute_distance(**config) + rng.normal(0, 0.05)

        result = mltune.minimize(
            compute_noisy_cost, {"x": UNIT_RANGE, "y": UNIT_RANGE}, trials=35, seed=seed
        )
        selected_distances.append(compute_distance(**result.best_config))
        observed_best_distances.append(
            compute_distance(*result.trials.sort_values("value")[["x", "y"]].iloc[0])
        )
    assert np.mean(selected_distances) < 0.8 * np.mean(observed_best_distances)


def test_a_rugged_function_without_noise_keeps_its_lowest_value():
    result = mltune.minimize(lambda c: c["x"] + np.sin(1e4 * c["x"]), {"x": UNIT_RANGE}, trials=35)
    assert result.best_value == result.trials["value"].min() and result.trials["x"].nunique() >= 34


def test_boundary_hit_gives_a_note_except_at_a_natural_bound():
    space = {"rate": {"log": [1e-3, 0.1]}, "fraction": UNIT_RANGE}
    (note,) = mltune.minimize(lambda c: c["fraction"] - np.log(c["rate"]), space, trials=15).notes
    assert "high end of `rate`" in note and "{log: [0.001, 1]}" in note


def test_the_front_is_exactly_the_undominated_points():
    costs = np.random.default_rng(0).random((200, 3))
    is_dominated = ((costs[:, None] < costs).all(2)).any(0)
    assert sorted(find_non_dominated(costs)) == np.flatnonzero(~is_dominated).tolist()


def test_a_search_of_two_objectives_spreads_along_the_true_front():
    def compute_costs(config):
        return {"a": config["x"] + config["y"], "b": (1 - config["x"]) ** 2 + config["y"]}

    front = mltune.minimize(
        compute_costs, {"x": UNIT_RANGE, "y": UNIT_RANGE}, trials=25, objective=["a", "b"]
    ).pareto
    assert (front["y"] < 0.02).sum() >= 10 and np.ptp(front["x"]) > 0.7


def test_size_constraint_applies_to_a_table_model():
    model = {"type": "forest", "trees": {"choice": [2, 60]}}
    spec = prepare_spec(model=model, search={"strategy": "grid"})
    assert mltune.tune(spec).summary["best"]["config"]["model"]["trees"] == 60
    run = mltune.tune(spec | {"require": ["size_mb<0.03"]})
    assert run.summary["best"]["config"]["model"]["trees"] == 2 and run.costs()["size_mb"] < 0.03
    invoke("tune", write_spec(spec), "--require", "latency_ms<0.0001", code=4)


def test_a_search_that_is_resumed_at_its_noise_check_makes_the_same_trials():
    def compute_noisy_cost(config):
        return config["x"] + np.sin(1e4 * config["x"])

    def list_points(*limits):
        for trials in limits:
            result = mltune.minimize(
                compute_noisy_cost, {"x": UNIT_RANGE}, trials=trials, out=f"run{len(limits)}"
            )
        return result.trials.sort_values("trial")["x"].tolist()

    uninterrupted = list_points(22)
    assert len(set(uninterrupted)) == 21 and list_points(10, 20, 22) == uninterrupted


def test_pruning_keeps_slowly_converging_configs():
    def generate_crossing_curve(config):
        rate = 10 ** (2 * config["rate"] - 2)
        for unit in range(1, 28):
            yield np.exp(-3 * unit * rate) + rate / 2 * (1 + config["x"]) + (config["y"] - 0.7) ** 2

    space = dict.fromkeys(("rate", "x", "y"), UNIT_RANGE)
    results = [
        mltune.minimize(generate_crossing_curve, space, trials=40, seed=n, budget=27)
        for n in range(3)
    ]
    assert all(result.trials["budget"].sum() < 0.6 * 40 * 27 for result in results)
    # The minimum is 0.038; the centre ends at 0.115, and the best at the first unit at 0.28.
    assert np.median([result.best_value for result in results]) < 0.07


def test_a_function_that_uses_lazy_imports_reaches_other_processes():
    code = """
lazy import xml.dom.minidom
lazy import not_installed_and_not_used
lazy from math import floor
import mltune

def compute_cost(config):
    depth = len(xml.dom.minidom.parseString("<a><b/><b/></a>").firstChild.childNodes)
    return depth + sum(floor(value) for value in [config["x"] + 5])

space = {"x": {"uniform": [0, 0.9]}}
print(mltune.minimize(compute_cost, space, trials=2, trial_timeout=60).best_value)
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout.strip() == "7.0", process.stderr
