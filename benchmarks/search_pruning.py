"""Searches of 12 to 30 trials: the default pruning against no pruning, at equal trials.

`regret` is the pruned search's best score less the unpruned one's, as a mean over seeds. `noise` is
the standard deviation of the unpruned search's best over the same seeds.
`python -m benchmarks.search_pruning [development | held-aside]`
"""

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

import mltune
from benchmarks import search_budget
from benchmarks.harness import DATA, load_or_measure, print_row

SEED_COUNT = 10
TRIAL_COUNTS = (12, 30)
RECORDED_STEPS = 50
# The other recorded keys matter little, and would make the nearest recorded config arbitrary.
RECORDED_KEYS = ["learning_rate", "epsilon", "l1", "l2"]


class Task(NamedTuple):
    space: dict
    budget: int
    train: Callable[[dict], Iterator[float]]


@cache
def read_curves() -> pd.DataFrame:
    return pd.read_csv(DATA / "search/taskset_curves.csv")


def load_recorded_task(name: str) -> Task:
    """A config gets the curve of the nearest of TaskSet's 1,000 recorded configs."""
    configs = pd.read_csv(DATA / "search/taskset_configs.csv", index_col="config_id")[RECORDED_KEYS]
    rows = read_curves().query("task == @name").set_index("config_id").loc[configs.index]
    curves = rows[[f"valid_{step}" for step in range(1, RECORDED_STEPS + 1)]].to_numpy()
    logs = np.log(configs.to_numpy())

    def train(config: dict) -> Iterator[float]:
        offsets = (logs - np.log([config[key] for key in RECORDED_KEYS])) / np.ptp(logs, axis=0)
        yield from curves[(offsets**2).sum(1).argmin()]

    space = {key: {"log": [values.min(), values.max()]} for key, values in configs.items()}
    return Task(space, RECORDED_STEPS, train)


def load_live_task(table: str, family: str) -> Task:
    def train(config: dict) -> Iterator[float]:
        yield from islice(
            search_budget.iter_scores(table, family, config), search_budget.FULL_UNITS
        )

    return Task(search_budget.SPACES[family], search_budget.FULL_UNITS, train)


TASKS = {
    "development": {
        "LSTM128_avg": partial(load_recorded_task, "imdb_patch128_LSTM128_avg_bs64"),
        "VRNN64": partial(load_recorded_task, "imdb_patch32_VRNN64_tanh_avg_bs128"),
        "wine mlp": partial(load_live_task, "wine", "mlp"),
        "wine boosting": partial(load_live_task, "wine", "boosting"),
    },
    "held-aside": {
        "GRU64": partial(load_recorded_task, "imdb_patch32_GRU64_avg_bs128"),
        "IRNN64": partial(load_recorded_task, "imdb_patch32_IRNN64_relu_last_bs128"),
        "airfoil mlp": partial(load_live_task, "airfoil_self_noise", "mlp"),
        "insurance boosting": partial(load_live_task, "insurance_expenses", "boosting"),
    },
}


def measure_search(task: Task, strategy: str | None, seed: int) -> list[tuple[float, float]]:
    """After each of `TRIAL_COUNTS`: the best complete score, and the fraction of epochs trained.

    The shorter searches are prefixes of the longest, so one search gives them all.
    """
    result = mltune.minimize(
        task.train, task.space, strategy, max(TRIAL_COUNTS), seed, budget=task.budget
    )
    measurements = []
    for count in TRIAL_COUNTS:
        trials = result.trials[result.trials["trial"] <= count]
        best = trials.loc[trials["status"] == "complete", "value"].min()
        measurements.append((float(best), float(trials["budget"].sum() / count / task.budget)))
    return measurements


def measure_seeds(task: Task, strategy: str | None) -> list[list[tuple[float, float]]]:
    return [measure_search(task, strategy, seed) for seed in range(SEED_COUNT)]


def main(part: str = "all") -> None:
    print_row("task", "trials", "unpruned best", "regret", "noise", "regret / noise", "epochs")
    for label in TASKS if part == "all" else [part]:
        for name, load_task in TASKS[label].items():
            task = load_task()
            unpruned = np.array(
                load_or_measure(f"unpruned-{name}", partial(measure_seeds, task, "bayes"))
            )
            pruned = np.array(measure_seeds(task, None))
            for index, count in enumerate(TRIAL_COUNTS):
                baseline = unpruned[:, index, 0]
                best, epochs = pruned[:, index].mean(0)
                regret = best - baseline.mean()
                noise = baseline.std(ddof=1)
                print_row(name, count, baseline.mean(), regret, noise, regret / noise, epochs)


if __name__ == "__main__":
    main(*sys.argv[1:])
