"""Worker utilisation, and the effect of asynchronous lag on the quality of a search.

The real study, proposals, threads and journal run jobs that sleep for recorded times.
"""

import time
from contextlib import closing

import numpy as np

import mltune
from benchmarks.harness import DATA, create_empty_directory, load_or_measure, print_row
from benchmarks.problems import PROBLEMS
from mltune.core.jobs import FoldResult, JobOutput
from mltune.executors.local import LocalWorkers
from mltune.storage.journal import Journal
from mltune.tabular.training.objective import TableObjective
from mltune.tuning.objective import Goal, Objective, Workload
from mltune.tuning.options import SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.study import Study

SECONDS = 5
EPOCHS = 27
SEEDS = 5
SHAPE = {"x": {"uniform": [0, 1]}, "y": {"log": [1e-3, 1]}, "z": {"uniform": [0, 1]}}
FAMILIES = {"choice": [SHAPE | {"family": name} for name in "abcd"]}
QUALITY_PROBLEMS = 6


def record_jobs() -> list[tuple[float, float]]:
    """Returns the measured seconds and the estimated work of 40 networks."""
    data = {"path": str(DATA / "tables/wine_quality.csv"), "target": "quality"}
    spec = {"data": data, "model": "mlp", "search": {"strategy": "random", "trials": 40}}
    run = mltune.tune(
        spec | {"split": {"validation": 0.2}}, out=create_empty_directory("utilisation")
    )
    objective = TableObjective(run.record.load_dataset(), run.record.scorer, 0)
    results = run.record.results
    workloads = {trial: objective.get_workload(config) for trial, config in results.configs.items()}
    return [
        (results.seconds[trial], workload.estimate_work(workload.likely_budget))
        for trial, workload in workloads.items()
    ]


class SleepingObjective(Objective):
    goal = Goal("cost", 1)

    def __init__(self, jobs: list, folds: int) -> None:
        self.jobs = jobs
        self.folds = folds
        self.spans: list[tuple[float, float]] = []

    def get_recorded_job(self, config):
        return self.jobs[hash(config["x"] + config["z"]) % len(self.jobs)]

    def get_workload(self, config):
        per_epoch = self.get_recorded_job(config)[1] / EPOCHS
        return Workload(
            lambda rung_factor: EPOCHS // rung_factor, EPOCHS, lambda spent: spent * per_epoch
        )

    def run(self, job, control):
        config = job.config
        before, goal = (0, *job.budgets)[-2:]
        full_seconds = self.get_recorded_job(config)[0]
        duration = full_seconds * (goal - before) / EPOCHS
        start = time.monotonic()
        duration = max(min(duration, job.time_budget, job.deadline - start), 0)
        self.spans.append((start, duration))
        time.sleep(duration)
        cost = (config["x"] - 0.3) ** 2 + (config["z"] - 0.6) ** 2 + config["y"] + 1 / goal
        status = "complete" if goal == EPOCHS else "pruned"
        return JobOutput(FoldResult(status, goal, goal, {"validation": cost}, duration))


def measure_utilisation(jobs: list, strategy: str, workers: int, folds: int, **limit) -> str:
    objective = SleepingObjective(jobs, folds)
    space = Space(FAMILIES if strategy == "portfolio" else SHAPE)
    options = SearchOptions(strategy=strategy, cores=workers, **limit)
    with (
        Journal.open_for_writing(create_empty_directory("utilisation")) as journal,
        closing(LocalWorkers(objective, workers)) as pool,
    ):
        study = Study(objective, space, options, pool, journal=journal)
        study.search()
        end = time.monotonic()
    busy = sum(min(duration, max(end - start, 0)) for start, duration in objective.spans)
    return f"{busy / workers / (end - study.started):.0%}"


def measure_quality(parallel: int, trials: int) -> float:
    """The mean rank of a search's best among 2,000 random configs, on a log scale."""
    quantiles = []
    for create_task in list(PROBLEMS.values())[:QUALITY_PROBLEMS]:
        for seed in range(SEEDS):
            task = create_task(seed)
            value = task.value
            space = Space(task.space)
            points = np.random.default_rng(0).random((2_000, len(space.axes)))
            random = np.array(
                [value(space.to_config(space.to_point(coordinates))) for coordinates in points]
            )
            best = mltune.minimize(value, task.space, trials=trials, seed=seed, parallel=parallel)
            quantiles.append((np.sum(random < best.best_value) + 1) / len(random))
    return float(np.exp(np.mean(np.log(quantiles))))


def main() -> None:
    jobs = load_or_measure("recorded-jobs", record_jobs)
    strategies = ["random", "bayes", "portfolio", "bayes_halving"]
    print_row("mean job, seconds", float(np.mean([seconds for seconds, _ in jobs])))
    print_row("limit, workers, folds", *strategies)
    for workers, folds in ((16, 1), (16, 5), (128, 1), (128, 5)):
        utilisations = (
            measure_utilisation(jobs, strategy, workers, folds, time=SECONDS)
            for strategy in strategies
        )
        print_row(f"{SECONDS} s, {workers}, {folds}", *utilisations)
    longer = [(5 * seconds, 5 * work) for seconds, work in jobs]
    utilisations = (
        measure_utilisation(longer, strategy, 128, 1, time=2 * SECONDS) for strategy in strategies
    )
    print_row(f"{2 * SECONDS} s, 128, 1, jobs five times as long", *utilisations)
    for trials, folds in ((50, 1), (50, 5), (200, 1)):
        utilisations = (
            measure_utilisation(jobs, strategy, 16, folds, trials=trials) for strategy in strategies
        )
        print_row(f"{trials} trials, 16, {folds}", *utilisations)


def measure_cost_of_lag() -> None:
    print_row("lag", *(lags := (1, 4, 8, 32)))
    for trials in (50, 100):
        print_row(
            f"{trials} trials: in the best",
            *(f"{measure_quality(lag, trials):.2%}" for lag in lags),
        )


if __name__ == "__main__":
    main()
    measure_cost_of_lag()
