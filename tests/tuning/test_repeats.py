from collections import defaultdict

import numpy as np
import pytest

import mltune
from mltune.core.jobs import METRIC_PREFIX, VALIDATION, FoldResult, JobOutput
from mltune.executors.local import InlineWorkers
from mltune.storage.journal import Journal
from mltune.tuning.objective import Goal, Objective, Workload
from mltune.tuning.options import SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.study import Study

SPACE = Space({"x": {"uniform": [0, 1]}})


def compute_score(x, trial):
    return (x - 0.3) ** 2 + np.random.default_rng(trial).normal(0, 0.05)


class NoisyObjective(Objective):
    goal = Goal("loss", 1, repeats=3)
    runs_user_code = True

    def __init__(self, interrupt_at=None):
        self.interrupt_at = interrupt_at

    def get_workload(self, config):
        return Workload(get_budget=lambda rung_denominator: 9 // rung_denominator)

    def run(self, job, control):
        if job.trial == self.interrupt_at:
            raise KeyboardInterrupt
        budget = job.budgets[-1]
        scores = {VALIDATION: compute_score(job.config["x"], job.trial)}
        status = "complete" if budget == 9 else "pruned"
        return JobOutput(FoldResult(status, budget, budget, scores))


def run_study(strategy, objective, journal, trials=14):
    options = SearchOptions(strategy=strategy, trials=trials, rungs=2, parallel=1)
    study = Study(objective, SPACE, options, InlineWorkers(objective), journal=journal)
    assert study.search() == "trials"
    return study


@pytest.mark.parametrize("strategy", ["random", "halving", "bayes_stopping"])
def test_best_config_has_the_mean_of_all_its_seeds_and_survives_a_resume(strategy):
    study = run_study(strategy, NoisyObjective(), Journal.create_in_memory())
    points = study.journal.read_points()
    best = study.results.best_trial
    best_point = points[best.trial - 1]
    trials = [trial for trial, point in enumerate(points, 1) if point == best_point]
    assert len(trials) == 3
    expected = np.mean([compute_score(best_point[0], trial) for trial in trials])
    assert best.get_score() == pytest.approx(expected)
    assert len(set(points)) == 14 < len(points) < 28

    journal = Journal.create_in_memory()
    for trial in (11, len(points)):
        with pytest.raises(KeyboardInterrupt):
            run_study(strategy, NoisyObjective(interrupt_at=trial), journal)
    assert run_study(strategy, NoisyObjective(), journal).journal.read_points() == points
    extended = run_study(strategy, NoisyObjective(), journal, trials=18)
    assert len(set(journal.read_points())) == 18
    assert extended.results.best_trial.seed_count == 3


def test_best_trial_is_on_the_front_despite_nan_and_ties():
    scores = iter([(0.0, np.nan), (1.0, 5.0), (1.0, 4.0), (2.0, 1.0)])

    class TwoGoalObjective(Objective):
        goal = Goal("loss", 1, (("size", 1),))

        def run(self, job, control):
            loss, size = next(scores)
            return JobOutput(
                FoldResult("complete", 1, 1, {VALIDATION: loss, METRIC_PREFIX + "size": size})
            )

    objective = TwoGoalObjective()
    options = SearchOptions(strategy="random", trials=4)
    study = Study(objective, SPACE, options, InlineWorkers(objective))
    study.search()
    assert study.results.best_trial.trial == 3
    assert [result.trial for result in study.results.get_pareto_front()] == [3, 4]


def test_minimize_reports_the_mean_of_the_best_config():
    values_by_x = defaultdict(list)
    rng = np.random.default_rng(0)

    def compute_loss(config):
        values_by_x[config["x"]].append(config["x"] + rng.normal(0, 0.1))
        return values_by_x[config["x"]][-1]

    result = mltune.minimize(compute_loss, {"x": {"uniform": [0, 1]}}, "random", 4, repeats=3)
    best_values = values_by_x[result.best_config["x"]]
    assert len(best_values) == 3
    assert result.best_value == result.trials["value"][0] == pytest.approx(np.mean(best_values))
