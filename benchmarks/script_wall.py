"""Wall time against Optuna on three scripts, and the cost of a preloaded trial.

`python -m benchmarks.script_wall preload`
`python -m benchmarks.script_wall search [SEED_COUNT [SECONDS]]`

MLTUNE_BENCH_PYTHON names an interpreter with PyTorch, Lightning, XGBoost and Optuna. Every search
has one worker, two searches run at once, and each clock starts before its tool's process does.
"""

import json
import math
import os
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import (
    MLTUNE,
    create_empty_directory,
    load_or_measure,
    print_row,
    time_process,
)

PYTHON = os.environ.get("MLTUNE_BENCH_PYTHON", sys.executable)
DIRECTORY = Path(__file__).resolve().parent
TIME_FRACTIONS = (0.5, 0.7)  # of Optuna's: with a process for each trial, and importing once
NETWORK_SPACE = {
    "rate": {"log": [1e-4, 0.1]},
    "decay": {"log": [1e-4, 1]},
    "width": {"log_int": [16, 128]},
    "layers": {"int": [1, 3]},
    "dropout": {"uniform": [0, 0.5]},
}
TREE_SPACE = {
    "eta": {"log": [0.005, 0.5]},
    "max_depth": {"int": [2, 10]},
    "min_child_weight": {"log": [1, 100]},
    "subsample": {"uniform": [0.4, 1]},
    "colsample_bytree": {"uniform": [0.4, 1]},
    "lambda": {"log": [0.01, 100]},
}
SHORT_SCRIPT = """
import sys, time
import lightning, torch
start = time.perf_counter()
torch.manual_seed(0)
network = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(network.parameters(), float(sys.argv[1]))
rows = torch.randn(256, 8)
for _ in range(20):
    optimizer.zero_grad()
    loss = (network(rows) - rows[:, :1]).square().mean()
    loss.backward()
    optimizer.step()
print(f"val_loss={loss.item()!r} work_seconds={time.perf_counter() - start}")
"""


class Script(NamedTuple):
    library: str
    metric: str
    budget: int
    space: dict

    @property
    def path(self) -> str:
        return str(DIRECTORY / f"{self.library}_script.py")


SCRIPTS = [
    Script("torch", "val_loss", 27, NETWORK_SPACE),
    Script("lightning", "val_loss", 15, NETWORK_SPACE),
    Script("xgboost", "valid-rmse", 200, TREE_SPACE),
]


def run_mltune(directory: Path, spec: dict) -> float:
    """Returns the wall seconds."""
    (directory / "spec.yaml").write_text(json.dumps(spec))
    command = [*MLTUNE, "tune", "spec.yaml", "--out", "run", "--quiet"]
    return time_process(command, directory, OMP_NUM_THREADS="1")[0]


def measure_optuna(script: Script, seconds: float, imports_once: bool, seed: int) -> float:
    def measure() -> float:
        settings = {
            "script": script.path,
            "metric": script.metric,
            "budget": script.budget,
            "space": script.space,
            "seed": seed,
            "deadline": time.time() + seconds,
            "imports_once": imports_once,
        }
        command = [PYTHON, DIRECTORY / "optuna_script.py", json.dumps(settings)]
        return float(time_process(command, create_empty_directory(name), OMP_NUM_THREADS="1")[1])

    name = f"script-optuna-{script.library}-{seconds:g}-{imports_once}-{seed}"
    return load_or_measure(name, measure)


def measure_mltune(script: Script, seconds: float, seed: int) -> list[float]:
    """The best loss of a complete trial at each of `TIME_FRACTIONS`."""
    directory = create_empty_directory(f"script-{script.library}-{seed}")
    objective = {
        "command": [PYTHON, script.path, "{args}"],
        "minimize": script.metric,
        "budget": script.budget,
        "preload": [script.library, *(["torch"] if script.library == "lightning" else [])],
    }
    search = {"time": max(TIME_FRACTIONS) * seconds}
    run_mltune(
        directory, {"seed": seed, "objective": objective, "space": script.space, "search": search}
    )
    with closing(sqlite3.connect(directory / "run/run.db")) as database:
        query = "SELECT clock, scores FROM jobs WHERE status = 'complete'"
        jobs = [
            (clock, json.loads(scores)["validation"]) for clock, scores in database.execute(query)
        ]
    return [
        min((loss for clock, loss in jobs if clock <= fraction * seconds), default=math.inf)
        for fraction in TIME_FRACTIONS
    ]


def compare_searches(seed_count: int = 10, seconds: int = 60) -> None:
    print_row(
        f"median best loss of {seed_count} seeds",
        f"Optuna, a process for each trial, {seconds} s",
        f"mltune, {TIME_FRACTIONS[0] * seconds:g} s",
        f"Optuna, importing once, {seconds} s",
        f"mltune, {TIME_FRACTIONS[1] * seconds:g} s",
    )
    seeds = range(seed_count)
    with ThreadPoolExecutor(2) as threads:
        for script in SCRIPTS:
            per_trial = threads.map(partial(measure_optuna, script, seconds, False), seeds)
            once = threads.map(partial(measure_optuna, script, seconds, True), seeds)
            early, late = zip(
                *threads.map(partial(measure_mltune, script, seconds), seeds), strict=True
            )
            columns = per_trial, early, once, late
            print_row(script.library, *(float(np.median(list(column))) for column in columns))


def measure_preload() -> None:
    def run_grid(point_count: int, **options: object) -> pd.DataFrame:
        directory = create_empty_directory("preload")
        (directory / "train.py").write_text(SHORT_SCRIPT)
        objective = {"command": [PYTHON, "train.py", "{rate}"], "minimize": "val_loss"} | options
        search = {"strategy": "grid", "grid_points": point_count}
        space = {"rate": {"log": [0.001, 0.1]}}
        run_mltune(directory, {"objective": objective, "space": space, "search": search})
        trials = pd.read_csv(directory / "run/trials.csv")
        with closing(sqlite3.connect(directory / "run/run.db")) as database:
            clocks = pd.read_sql("SELECT trial, clock FROM jobs", database)
        return trials.merge(clocks).sort_values("trial").set_index("rate")

    fresh = run_grid(3)
    forked = run_grid(41, preload=["torch", "lightning"])
    print_row("trial", "median ms beyond its own work")
    for name, trials in (("a new process", fresh), ("preloaded", forked)):
        print_row(name, float(1e3 * (trials["clock"].diff() - trials["work_seconds"]).median()))
    equal_count = (forked["val_loss"][fresh.index] == fresh["val_loss"]).sum()
    print_row("identical scores", f"{equal_count} of {len(fresh)}")


if __name__ == "__main__":
    if sys.argv[1:2] != ["search"]:
        measure_preload()
    if sys.argv[1:2] != ["preload"]:
        compare_searches(*map(int, sys.argv[2:]))
