"""The overhead of a search in milliseconds per trial: sampler, study loop and journal."""

import time
from contextlib import closing

import numpy as np

import mltune
from benchmarks.harness import create_empty_directory, measure_min_seconds, print_row
from benchmarks.optuna_peer import SAMPLERS, optuna, suggest
from benchmarks.problems import PROBLEMS
from mltune.core.cpu import limit_blas_threads
from mltune.core.jobs import FoldResult, JobOutput, Outcome
from mltune.executors.local import LocalWorkers
from mltune.storage.checkpoints import Checkpoints
from mltune.storage.journal import Journal
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.training.objective import TableObjective
from mltune.tuning.history import History
from mltune.tuning.options import SearchOptions
from mltune.tuning.retention import Retention
from mltune.tuning.samplers.bayes import propose
from mltune.tuning.space import Space
from mltune.tuning.study import Study

HARTMANN = PROBLEMS["hartmann 6"](0)


def measure_optuna_ms(sampler: str, trial_count: int, storage: str | None = None) -> float:
    study = optuna.create_study(sampler=SAMPLERS[sampler](0), storage=storage)
    start = time.perf_counter()
    study.optimize(lambda trial: HARTMANN.value(suggest(trial, HARTMANN.space)), trial_count)
    return 1e3 * (time.perf_counter() - start) / trial_count


def measure_proposal_seconds(trial_count: int) -> float:
    space = Space(HARTMANN.space)
    history = History(space, SearchOptions(trials=trial_count + 1, parallel=1), 0)
    for _ in range(trial_count):
        request = history.request(history.create_trial(History.draw_random_point))
        history.outcomes[request] = Outcome(
            HARTMANN.value(space.to_config(history.points[-1])), True
        )
        list(history.reveal())
    # A second call would only read the candidates that the first one cached.
    return measure_min_seconds(lambda: propose(history), repeats=1)


class NoOpObjective(TableObjective):
    """No-op jobs that pass through the real workers, loop, checkpoints and journal."""

    def run(self, job, control):
        scores = {"validation": job.config["model"]["l2"], "train": 0.5}
        result = FoldResult("complete", 1, 1, scores)
        return JobOutput(result, np.zeros((1, 3)), np.zeros(88), b"weights")


def measure_loop_ms(trial_count: int) -> float:
    model = {"type": "linear", "l2": {"log": [1e-6, 1]}}
    spec = {"data": {"sample": "diabetes"}, "split": {"validation": 0.2}, "model": model}
    plan = make_plan(
        parse_spec(spec | {"search": {"strategy": "random", "trials": trial_count}}), "tune"
    )
    objective = NoOpObjective(plan.dataset, plan.scorer, 0)
    directory = create_empty_directory("loop")
    start = time.perf_counter()
    with (
        Journal.open_for_writing(directory) as journal,
        closing(LocalWorkers(objective, 2)) as workers,
    ):
        retention = Retention(Checkpoints(directory))
        study = Study(
            objective, plan.space, plan.spec.search, workers, journal=journal, retention=retention
        )
        study.search()
    return 1e3 * (time.perf_counter() - start) / trial_count


def main() -> None:
    seconds = measure_min_seconds(
        lambda: mltune.minimize(HARTMANN.value, HARTMANN.space, trials=50)
    )
    mltune_ms = 1e3 * seconds / 50
    peer_ms = min(measure_optuna_ms("gp", 50) for _ in range(2))
    print_row(
        "proposal, 50 trials in 6 dimensions", mltune_ms, "GPSampler", peer_ms, peer_ms / mltune_ms
    )
    with limit_blas_threads():
        seconds = min(measure_proposal_seconds(1000) for _ in range(3))
        print_row("proposal at 1,000 trials", 1e3 * seconds)
        short_search_ms = measure_loop_ms(1_000)
        long_search_ms = measure_loop_ms(50_000)
    peer_ms = measure_optuna_ms(
        "random", 1_000, f"sqlite:///{create_empty_directory('optuna')}/study.db"
    )
    print_row(
        "loop and journal: 1,000 and 50,000 trials",
        short_search_ms,
        long_search_ms,
        "Optuna, SQLite",
        peer_ms,
        peer_ms / short_search_ms,
    )


if __name__ == "__main__":
    main()
