"""Searches on many simulated workers, whose jobs complete in random order."""

import random
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import mltune
from mltune.core.jobs import FoldResult, JobControl, JobOutput
from mltune.storage.journal import Journal
from mltune.tabular.training import final_fit
from mltune.tuning.objective import Goal, Objective, Workload
from mltune.tuning.options import SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.study import Study
from tests.support import SMALL_MLP, generate_table, prepare_spec, read_trials

SPACE = Space({"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}})


class QuadraticObjective(Objective):
    goal = Goal("cost", 1)

    def get_workload(self, config):
        return Workload(lambda rung: 27 // rung, 27, lambda spent: spent * (1 + config["y"]))

    def run(self, job, control):
        cost = (job.config["x"] - 0.3) ** 2 + job.config["y"]
        spent = job.budgets[-1]
        status = "complete" if spent == 27 else "pruned"
        return JobOutput(FoldResult(status, spent, spent, {"validation": cost + 1 / spent}))


class Killed(BaseException):
    pass


class RandomOrderWorkers:
    """Completes a job, chosen at random, whenever the study has to wait."""

    def __init__(self, count, seed, max_job_count=np.inf):
        self.count = count
        self.rng = random.Random(seed)
        self.max_job_count = max_job_count
        self.running = []
        self.started = []
        self.running_counts = []

    def submit(self, job):
        self.started.append((job.config["x"], job.config["y"], job.budgets[-1]))
        self.running.append((future := Future(), job))
        return future

    def complete_random_job(self):
        if len(self.started) >= self.max_job_count:
            raise Killed
        self.running_counts.append(len(self.running))
        future, job = self.running.pop(self.rng.randrange(len(self.running)))
        future.set_result(QuadraticObjective().run(job, JobControl()))


def run_search(workers, journal=None, **keys):
    options = SearchOptions(**keys)
    study = Study(
        QuadraticObjective(), SPACE, options, workers, journal=journal or Journal.create_in_memory()
    )
    collect = study.dispatcher.collect
    study.dispatcher.collect = lambda: workers.complete_random_job() or collect()
    if workers.max_job_count < np.inf:
        with pytest.raises(Killed):
            study.search()
    else:
        study.search()
    return study


@pytest.mark.parametrize("strategy", ["bayes", "bayes_halving", "hyperband"])
def test_time_limited_search_has_no_idle_worker_and_resumes_exactly(strategy):
    keys = {"strategy": strategy, "time": 999}
    with Journal.open_for_writing(Path()) as journal:
        run_search(first := RandomOrderWorkers(8, 0, max_job_count=50), journal, **keys)
    assert min(first.running_counts) >= 8
    with Journal.open_for_writing(Path()) as journal:
        completed = {(c["x"], c["y"], job.spent) for _, _, c, job in journal.read_jobs()}
        run_search(second := RandomOrderWorkers(8, 1, max_job_count=20), journal, **keys)
    # Lost jobs are resubmitted first, in their original order; no other job is repeated.
    lost = [job for job in first.started[:-3] if job not in completed]
    assert second.started[: len(lost)] == lost and not completed & set(second.started)


@pytest.mark.parametrize("strategy", ["bayes", "bayes_halving"])
def test_trials_are_independent_of_worker_count_and_interruption(strategy):
    keys = {"strategy": strategy, "trials": 70, "cores": 12}
    run_search(one := RandomOrderWorkers(1, 0), **keys)
    run_search(many := RandomOrderWorkers(12, 1), **keys)
    assert one.started == many.started and np.mean(many.running_counts) > 6
    with Journal.open_for_writing(Path()) as journal:
        run_search(RandomOrderWorkers(5, 2, max_job_count=45), journal, **keys)
    with Journal.open_for_writing(Path()) as journal:
        points = run_search(RandomOrderWorkers(5, 3), journal, **keys).journal.read_points()
    assert points == list(dict.fromkeys(job[:2] for job in one.started))
    assert min(x[1] + (x[0] - 0.3) ** 2 for x in points) < 0.01 and pdist(points).min() > 0


def test_resumed_run_keeps_its_lag_with_another_core_count(monkeypatch):
    def run_tune(cores, trials, out):
        monkeypatch.setattr("mltune.tabular.spec.plan.count_usable_cores", lambda: cores)
        search = {"strategy": "bayes", "trials": trials}
        return mltune.tune(
            prepare_spec(model={"type": "linear", "l2": {"log": [1e-4, 9]}}, search=search), out=out
        )

    run_tune(4, 6, "moved")
    run_tune(1, 16, "moved")
    run_tune(4, 16, "stayed")
    run_tune(1, 16, "small")
    assert read_trials("moved") == read_trials("stayed") != read_trials("small")


def test_finished_run_deletes_reproducible_checkpoints(monkeypatch):
    def run_tune(trials, out):
        search = {"strategy": "random", "trials": trials}
        return mltune.tune(
            prepare_spec(**SMALL_MLP, search=search, split={"folds": 2}, final="ensemble"), out=out
        )

    untrimmed = run_tune(9, "untrimmed")
    monkeypatch.setattr(final_fit, "SPARE_BYTES", 0)
    trimmed = run_tune(9, "trimmed")
    sizes = [
        sum(p.stat().st_size for p in Path("trimmed", name).iterdir())
        for name in ("checkpoints", "model")
    ]
    assert sizes[0] <= 1.4 * sizes[1]
    assert len(list(Path("trimmed/checkpoints").iterdir())) < len(
        list(Path("untrimmed/checkpoints").iterdir())
    )
    assert trimmed.predict(generate_table()).equals(untrimmed.predict(generate_table()))
    assert "Permutation importance" in trimmed.report().read_text()
    assert len(run_tune(12, "trimmed").trials) == 12
