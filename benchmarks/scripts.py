"""Scripts as objectives: Pareto fronts, worker utilisation, overhead and kills.

`python -m benchmarks.scripts [fronts | busy | kills]`
"""

import json
import random
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd

import mltune
from benchmarks.harness import (
    MLTUNE,
    create_empty_directory,
    geometric_mean,
    get_process_pool,
    load_or_measure,
    print_row,
    time_process,
)

SEEDS = 10
KILL_COUNT = 30


def prepare_tune_command(directory, objective: dict, space: dict, search: dict, *arguments) -> list:
    spec = {"objective": objective, "space": space, "search": search}
    (directory / "spec.yaml").write_text(json.dumps(spec))
    return [*MLTUNE, "tune", "spec.yaml", "--out", "run", "--json", "--quiet", *map(str, arguments)]


def _zdt(x, power):
    spread = 1 + 3 * np.abs(x[1:] - 0.3).mean()
    return x[0], spread * (1 - (x[0] / spread) ** power)


def _sphere_front(x):
    radius = 1 + 4 * np.sum((x[1:] - 0.7) ** 2)
    return radius * np.cos(x[0] * np.pi / 2), radius * np.sin(x[0] * np.pi / 2)


# Dimensions, the two costs, and the reference point.
FRONTS = {
    "convex": (5, partial(_zdt, power=0.5), (1.1, 1.5)),
    "sphere": (4, _sphere_front, (1.3, 1.3)),
    "two bowls (held out)": (
        6,
        lambda x: (np.sum((x - 0.2) ** 2), np.sum((x - 0.9) ** 2)),
        (3, 3),
    ),
}


def measure_hypervolumes(tool: str, name: str, seed: int) -> list[float]:
    """Returns the hypervolume after 50 and after 100 trials."""
    size, costs, reference = FRONTS[name]
    observed_costs = []
    space = {f"x{index}": {"uniform": [0, 1]} for index in range(size)}

    def observe(config):
        observed_costs.append(costs(np.array([config[key] for key in space])))
        return dict(zip("ab", map(float, observed_costs[-1]), strict=True))

    if tool == "mltune":
        mltune.minimize(observe, space, trials=100, seed=seed, objective=["a", "b"])
    else:
        from benchmarks.optuna_peer import SAMPLERS, optuna, suggest

        study = optuna.create_study(sampler=SAMPLERS[tool](seed), directions=["minimize"] * 2)
        study.optimize(lambda trial: list(observe(suggest(trial, space)).values()), 100)

    def compute_hypervolume(points):
        first, second = np.minimum(sorted(points), reference).T
        return float(
            np.diff(first, append=reference[0]) @ (reference[1] - np.minimum.accumulate(second))
        )

    return [compute_hypervolume(observed_costs[:50]), compute_hypervolume(observed_costs)]


def compare_fronts() -> None:
    def measure_medians(tool, name):
        return np.median(
            list(get_process_pool().map(partial(measure_hypervolumes, tool, name), range(SEEDS))), 0
        ).tolist()

    print_row("hypervolume at 50 and 100", "mltune", "", "TPE", "", "GP", "")
    ratios = []
    for name in FRONTS:
        peers = [
            load_or_measure(f"front-{t}-{name}", partial(measure_medians, t, name))
            for t in ("tpe", "gp")
        ]
        print_row(name, *(mltune_volumes := measure_medians("mltune", name)), *peers[0], *peers[1])
        ratios.append(mltune_volumes[0] / max(peer_volumes[1] for peer_volumes in peers))
    print_row("mltune at 50 over the best at 100", geometric_mean(ratios))


def _prepare_sleep_command(
    directory, seconds: str, trials: int, workers: int, strategy: str = "bayes"
) -> list:
    (directory / "nap.sh").write_text(f'sleep {seconds}; echo "loss=$1"; echo "$2" >> ended')
    space = {"x": {"uniform": [0, 1]}, "nap": {"uniform": [0.5, 1.5]}}
    objective = {"command": "sh nap.sh {x} {trial} {nap}", "minimize": "loss"}
    return prepare_tune_command(
        directory, objective, space, {"trials": trials, "strategy": strategy}, "--workers", workers
    )


def measure_utilisation() -> None:
    wall_seconds = time_process(
        _prepare_sleep_command(directory := create_empty_directory("scripts"), "$3", 250, 16),
        directory,
    )[0]
    slept = pd.read_csv(directory / "run/trials.csv")["nap"].sum()
    print_row("16 workers busy, end to end", f"{slept / 16 / wall_seconds:.0%}")
    for strategy in ("random", "bayes"):
        short_seconds, long_seconds = (
            time_process(
                _prepare_sleep_command(
                    directory := create_empty_directory("scripts"), "0", n, 1, strategy
                ),
                directory,
            )[0]
            for n in (20, 100)
        )
        process_seconds = min(time_process(["sh", "nap.sh", 0, 0], directory)[0] for _ in range(20))
        print_row(
            f"ms a job beyond its process, {strategy}",
            1e3 * ((long_seconds - short_seconds) / 80 - process_seconds),
        )


def measure_kills() -> None:
    """A job counts as finished once its result is on disk."""
    directory = create_empty_directory("scripts")
    rng = random.Random(0)
    rerun_count = 0
    command = _prepare_sleep_command(directory, "0.05", 400, 2)
    completion_log = directory / "ended"
    for kill in range(KILL_COUNT + 1):
        finished = {path.parent.name for path in directory.glob("run/trials/*/result.json")}
        completion_log.write_text("")
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL)
        while not completion_log.stat().st_size and process.poll() is None:
            time.sleep(0.01)
        if kill < KILL_COUNT:
            time.sleep(rng.uniform(0, 0.25))
            process.kill()
        process.wait()
        rerun_count += len(finished & set(completion_log.read_text().split()))
    print_row(
        f"{KILL_COUNT} kills: finished jobs that ran again",
        rerun_count,
        "trials",
        len(pd.read_csv(directory / "run/trials.csv")),
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["fronts", "busy", "kills"]:
        {"fronts": compare_fronts, "busy": measure_utilisation, "kills": measure_kills}[part]()
