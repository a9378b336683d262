"""Trials that `bayes` needs to reach each peer's median best after 50.

`python -m benchmarks.search_trials [development | held-aside]`
"""

import sys
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import geometric_mean, get_process_pool, load_or_measure, print_row
from benchmarks.problems import DEVELOPMENT, HELD_ASIDE, PROBLEMS

SEED_COUNT = 10
PEER_TRIALS = 50
MAX_TRIALS = 100
PEERS = ["tpe", "gp", "random"]


def measure_progress(tool: str, name: str, seed: int, trials: int = PEER_TRIALS) -> list[float]:
    """After each trial, the noise-free value of the config that looked best so far."""
    problem = PROBLEMS[name](seed)
    rng = np.random.default_rng(seed)
    observed_values = []
    true_values = []

    def observe(config):
        true_values.append(problem.value(config))
        observed_values.append(true_values[-1] + problem.noise * rng.standard_normal())
        return observed_values[-1]

    if tool == "mltune":
        import mltune

        mltune.minimize(observe, problem.space, trials=trials, seed=seed)
    else:
        from benchmarks.optuna_peer import SAMPLERS, optuna, suggest

        study = optuna.create_study(sampler=SAMPLERS[tool](seed))
        with threadpool_limits(1):
            study.optimize(lambda trial: observe(suggest(trial, problem.space)), trials)
    return [
        true_values[np.argmin(observed_values[: count + 1])]
        for count in range(len(observed_values))
    ]


def measure_median_progress(tool: str, name: str, trials: int = PEER_TRIALS) -> list[float]:
    runs = get_process_pool().map(
        partial(measure_progress, tool, name, trials=trials), range(SEED_COUNT)
    )
    return np.median(list(runs), 0).tolist()


def get_peer_progress(peer: str, name: str) -> list[float]:
    return load_or_measure(f"trials-{peer}-{name}", partial(measure_median_progress, peer, name))


def count_trials_to_target(target: float, curve: list[float]) -> int:
    """`MAX_TRIALS` if `curve` never reaches `target`."""
    return next((n for n, value in enumerate(curve, 1) if value <= target), MAX_TRIALS)


def main(part: str = "all") -> None:
    names = {"development": DEVELOPMENT, "held-aside": HELD_ASIDE, "all": PROBLEMS}[part]
    ratios = {peer: [] for peer in PEERS}
    print_row(
        "problem", *(f"{peer}: its trials / mltune" for peer in PEERS), "mltune at 50", "random"
    )
    for name in names:
        cells = []
        mltune_curve = measure_median_progress("mltune", name)
        if min(mltune_curve) > min(get_peer_progress(peer, name)[-1] for peer in PEERS):
            mltune_curve = measure_median_progress("mltune", name, MAX_TRIALS)
        for peer in PEERS:
            peer_curve = get_peer_progress(peer, name)
            counts = (
                count_trials_to_target(peer_curve[-1], peer_curve),
                count_trials_to_target(peer_curve[-1], mltune_curve),
            )
            ratios[peer].append(counts[0] / counts[1])
            cells.append("{} / {}".format(*counts))
        print_row(
            name, *cells, mltune_curve[PEER_TRIALS - 1], get_peer_progress("random", name)[-1]
        )
    parts = {"all": names, "near the ends": [name for name in names if name.endswith("ends")]}
    for label, subset in (parts | {"held aside": HELD_ASIDE}).items():
        if (rows := np.isin(list(names), list(subset))).any():
            print_row(label, *(geometric_mean(np.array(ratios[peer])[rows]) for peer in PEERS))


if __name__ == "__main__":
    main(*sys.argv[1:])
