"""The portfolio strategy scales up its leading trials, on a clock that only jobs advance."""

import math
import time
from contextlib import closing
from dataclasses import dataclass

import pytest

from mltune.core.jobs import VALIDATION, FoldResult, JobOutput
from mltune.executors.local import LocalWorkers
from mltune.tuning import portfolio
from mltune.tuning.objective import Goal, Objective, Workload
from mltune.tuning.options import SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.study import Study

RANGES = {"offset": {"uniform": [0, 1]}, "size": {"log_int": [1, 1000]}}
SPACE = Space({"choice": [{"type": "good"} | RANGES, {"type": "poor"} | RANGES]})


@dataclass
class SizedObjective(Objective):
    """A job takes `size` seconds, and its error is proportional to `size ** exponent`."""

    exponent: float = -0.05
    seconds: float = 0.0
    goal = Goal("error", 1)

    def get_workload(self, config):
        return Workload(estimate_work=lambda spent: config["size"])

    def scale_config(self, config, factor):
        return config | {"size": config["size"] * factor}

    def run(self, job, control):
        size = job.config["size"]
        self.seconds += size
        base_error = 1 if job.config["type"] == "good" else 3
        scores = {VALIDATION: (base_error + job.config["offset"]) * size**self.exponent}
        return JobOutput(FoldResult("complete", 1, 1, scores=scores, seconds=size))


@pytest.fixture(autouse=True)
def disable_search_turns(monkeypatch):
    monkeypatch.setattr(portfolio, "TRIALS_BEFORE_SEARCH", math.inf)


def run_study(objective, initial_count, worker_count=1, **options):
    """Returns the initial configs that ran and their scaled versions, in order."""
    offsets = [(index + 1) / 1000 for index in range(initial_count // 2)]
    initial_points = [
        SPACE.find_nearest_point({"type": family, "offset": offset, "size": 1})
        for offset in offsets
        for family in ("good", "poor")
    ]
    search = SearchOptions(strategy="portfolio", **options)
    with closing(LocalWorkers(objective, worker_count)) as workers:
        study = Study(objective, SPACE, search, workers, initial_points=initial_points)
        study.search()
    configs = [config for _, config in sorted(study.results.configs.items())]
    return [config for config in configs if config["offset"] in offsets]


def test_exhausted_list_scales_best_trial_at_any_worker_count():
    configs = run_study(SizedObjective(), initial_count=6, trials=10)
    assert [config["size"] for config in configs[:6]] == [1] * 6
    assert configs[6] == configs[0] | {"size": 3}
    assert configs == run_study(SizedObjective(), initial_count=6, worker_count=3, trials=10)


def test_time_limit_is_spent_on_scaled_trials_that_fit(monkeypatch):
    objective = SizedObjective()
    monkeypatch.setattr(time, "monotonic", lambda: objective.seconds)
    configs = run_study(objective, initial_count=400, time=300)
    scaled_configs = [config for config in configs if config["size"] > 1]
    assert all(config["size"] == 1 for config in configs[:55])
    assert {config["type"] for config in scaled_configs} == {"good"}
    assert sum(config["size"] for config in scaled_configs) > 150
    assert 10 < max(config["size"] for config in scaled_configs) <= 90


def test_scaling_stops_if_it_does_not_lower_the_error(monkeypatch):
    objective = SizedObjective(exponent=0.05)
    monkeypatch.setattr(time, "monotonic", lambda: objective.seconds)
    configs = run_study(objective, initial_count=400, time=200)
    assert 1 <= sum(config["size"] == 10 for config in configs) <= 4
