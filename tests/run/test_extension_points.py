"""A new strategy, finalizer or objective takes one registration, and no other edit."""

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.core.jobs import FoldResult, JobOutput
from mltune.executors.local import LocalWorkers
from mltune.tabular.pipeline.ensemble import Combiner
from mltune.tabular.pipeline.finalizers import FINALIZERS, Finalizer
from mltune.tuning.objective import Goal, Objective, Workload
from mltune.tuning.options import SearchOptions
from mltune.tuning.samplers.base import Sampler
from mltune.tuning.schedulers import ONE_BY_ONE
from mltune.tuning.space import Space
from mltune.tuning.strategies import STRATEGIES, Strategy
from mltune.tuning.study import Study
from tests.support import generate_table, invoke, prepare_spec, write_spec

RIDGE = {"type": "linear", "l2": {"uniform": [0, 1]}}


def test_a_toy_strategy_runs_from_a_spec_and_from_minimize(monkeypatch):
    halves = Sampler(lambda history: history.space.to_point([0.5 ** len(history.points)]))
    monkeypatch.setitem(STRATEGIES, "halves", Strategy(halves, ONE_BY_ONE))
    spec = prepare_spec(model=RIDGE, search={"strategy": "halves", "trials": 4})
    assert "halves: 4 trials" in invoke("tune", write_spec(spec), "--out", "run").stdout
    assert sorted(pd.read_csv("run/trials.csv")["model.l2"]) == [0.125, 0.25, 0.5, 1]
    assert "halves" in mltune.load("run").report().read_text()
    assert '"halves"' in invoke("schema").stdout
    assert mltune.minimize(lambda c: c["x"], {"x": RIDGE["l2"]}, "halves", 3).best_value == 0.25


def test_a_toy_finalizer_builds_a_custom_ensemble(monkeypatch):
    def weight_equally(candidates):
        return np.full(count := len(candidates.predictions), 1 / count), Combiner()

    monkeypatch.setitem(
        FINALIZERS, "mean", Finalizer("a plain mean", lambda _: True, weight_equally)
    )
    spec = prepare_spec(model=RIDGE, search={"strategy": "grid", "grid_points": 2}, final="mean")
    assert "a plain mean" in invoke("tune", write_spec(spec), "--out", "run").stdout
    members = [
        mltune.train(prepare_spec(model=RIDGE | {"l2": l2})).predict(generate_table())
        for l2 in (0, 1)
    ]
    np.testing.assert_allclose(mltune.load("run").predict(generate_table()), np.mean(members, 0))


class Newton(Objective):
    """Steps towards the square root of 2, which can be paused and reports two numbers."""

    goal = Goal("error", 1)

    def get_workload(self, config):
        return Workload(get_budget=lambda rung_denominator: 9 // rung_denominator)

    def run(self, job, control):
        x = job.config["start"]
        steps = job.budgets[-1]
        for _ in range(steps):
            x = (x + 2 / x) / 2
        status = "complete" if steps == 9 else "pruned"
        return JobOutput(FoldResult(status, steps, steps, {"validation": x * x - 2, "root": x}))


def test_a_toy_objective_is_pruned_and_records_its_metrics():
    options = SearchOptions(strategy="halving", trials=9, rungs=3)
    space = Space({"start": {"log": [2, 99]}})
    study = Study(objective := Newton(), space, options, LocalWorkers(objective, 2))
    assert study.search() == "trials"
    results = study.results
    assert [result.budget for result in results.rank_trials()] == [9, 3, 3, 1, 1, 1, 1, 1, 1]
    assert results.best_trial.get_score("root") == pytest.approx(2**0.5)
    assert results.configs[results.best_trial.trial] == min(
        results.configs.values(), key=lambda c: c["start"]
    )
