"""Trials that a `default` or a warm start saves when it is good, and costs when it is wrong.

Each figure is the median, over seeds, of the trial at which a search reaches a target: the median
best of 50 trials of Optuna's GP sampler, or of our own cold search. Peers get no prior. A search
that does not reach its target in 50 trials counts as 100.
`python -m benchmarks.search_priors [development | held-aside] [COLUMN ...]`
"""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.harness import geometric_mean, load_or_measure, print_row
from benchmarks.problems import PROBLEMS, Problem
from benchmarks.search_trials import count_trials_to_target, get_peer_progress
from mltune.api.ask_tell import Study
from mltune.tuning.space import Space
from mltune.tuning.surrogates.prior import EarlierTrial

SEED_COUNT = 10
TRIAL_COUNT = 50
# The target for a slowdown is the cold best of fewer trials, so that the limit cannot hide it.
SLOWDOWN_TRIAL_COUNT = 25
PRIOR_ERROR = 0.1  # the standard deviation of a good default, as a fraction of each range
OPTIMUM_SHIFT = 0.03  # likewise, of the changed objective's optimum
PARTS = {
    "development": ["branin 2", "hartmann 6"],
    "held-aside": ["goldstein-price 2", "xgboost spambase", "logreg grid"],
}


def run_search(
    problem: Problem, seed: int, target: float | None = None, earlier: Sequence[EarlierTrial] = ()
) -> list[EarlierTrial]:
    """`TRIAL_COUNT` trials, or fewer if they reach `target`."""

    class InMemoryStudy(Study):
        def _load_earlier_runs(self, warm_start):
            return [earlier] if earlier else []

    study = InMemoryStudy(problem.space, seed=seed)
    trials = []
    while len(trials) < TRIAL_COUNT:
        trial = study.ask()
        trials.append(EarlierTrial(trial.config, problem.value(trial.config), 0.0))
        study.tell(trial, trials[-1].cost)
        if target is not None and trials[-1].cost <= target:
            break
    return trials


def move_config(space: Space, config: dict, offsets: np.ndarray, wrap: bool = False) -> dict:
    """Adds `offsets` to its coordinates. Without `wrap`, a choice of names stays as it is."""
    coordinates = space.to_coordinates(space.find_nearest_point(config))
    if wrap:
        return space.to_config(space.to_point((coordinates + offsets) % 1))
    is_ordered = np.array([axis.is_ordered for axis in space.axes])
    return space.to_config(space.to_point(np.clip(coordinates + offsets * is_ordered, 0, 1)))


def sample_configs(space: Space, count: int, rng: np.random.Generator) -> list[dict]:
    return [space.to_config(space.to_point(row)) for row in rng.random((count, len(space.axes)))]


def add_defaults(problem: Problem, seed: int, is_good: bool) -> Problem:
    """A good default is near the optimum. A wrong one is anywhere but there."""
    space = Space(problem.space)
    rng = np.random.default_rng([seed, 1])
    if is_good:
        offsets = rng.normal(0, PRIOR_ERROR, len(space.axes))
    else:
        offsets = rng.uniform(0.25, 0.75, len(space.axes))
    default = move_config(space, problem.optimum, offsets, wrap=not is_good)
    ranges = {key: node | {"default": default[key]} for key, node in problem.space.items()}
    return replace(problem, space=ranges)


def change_objective(problem: Problem, seed: int) -> Problem:
    """Moves the optimum, rescales and offsets the values, and adds a key."""
    space = Space(problem.space)
    rng = np.random.default_rng([seed, 2])
    offsets = rng.normal(0, OPTIMUM_SHIFT, len(space.axes))
    best_extra = rng.uniform(0.1, 0.9)
    configs = sample_configs(space, 25, np.random.default_rng(0))
    spread = np.quantile([*map(problem.value, configs)], 0.25) - problem.value(problem.optimum)

    def compute_value(config: dict) -> float:
        moved = problem.value(move_config(space, config, offsets))
        # The minimum is the same for every seed, so that a median over seeds is meaningful.
        return float(1.2 * moved + 1 + spread * (config["extra"] - best_extra) ** 2)

    return Problem(problem.space | {"extra": {"uniform": [0, 1]}}, compute_value)


def get_cold_runs(name: str, is_changed: bool) -> list[list[EarlierTrial]]:
    def run_seed(seed: int) -> list[EarlierTrial]:
        problem = PROBLEMS[name](seed)
        return run_search(change_objective(problem, seed) if is_changed else problem, seed)

    key = f"priors-cold-{name}-{'changed' if is_changed else 'original'}"
    runs = load_or_measure(key, lambda: [run_seed(seed) for seed in range(SEED_COUNT)])
    return [[EarlierTrial(*trial) for trial in run] for run in runs]


def compute_median_progress(runs: list[list[EarlierTrial]]) -> list[float]:
    costs = [[trial.cost for trial in run] for run in runs]
    return np.median(np.minimum.accumulate(costs, axis=1), axis=0).tolist()


def count_trials(runs: list[list[EarlierTrial]], target: float) -> float:
    counts = [count_trials_to_target(target, [trial.cost for trial in run]) for run in runs]
    return float(np.median(counts))


def measure_prior(name: str, is_good: bool) -> tuple[float, float]:
    """The trials of the baseline (Optuna's GP sampler, or our cold search), and with the prior."""
    cold_runs = get_cold_runs(name, is_changed=False)
    if is_good:
        peer = get_peer_progress("gp", name)
        target = peer[-1]
        baseline = count_trials_to_target(target, peer)
    else:
        target = compute_median_progress(cold_runs)[SLOWDOWN_TRIAL_COUNT - 1]
        baseline = count_trials(cold_runs, target)
    runs = [
        run_search(add_defaults(PROBLEMS[name](seed), seed, is_good), seed, target)
        for seed in range(SEED_COUNT)
    ]
    return baseline, count_trials(runs, target)


def measure_warm_start(name: str, is_related: bool) -> tuple[float, float]:
    """The trials of the cold search of the changed objective, and of the warm one."""
    cold_runs = get_cold_runs(name, is_changed=True)
    progress = compute_median_progress(cold_runs)
    target = progress[-1] if is_related else progress[SLOWDOWN_TRIAL_COUNT - 1]
    runs = []
    for seed, earlier in enumerate(get_cold_runs(name, is_changed=False)):
        problem = PROBLEMS[name](seed)
        if not is_related:
            space = Space(problem.space)
            offsets = np.random.default_rng([seed, 3]).random(len(space.axes))
            earlier = [
                trial._replace(config=move_config(space, trial.config, offsets, wrap=True))
                for trial in earlier
            ]
        ranked = sorted(earlier, key=lambda trial: trial.cost)
        runs.append(run_search(change_objective(problem, seed), seed, target, ranked))
    baseline = (
        count_trials_to_target(target, progress) if is_related else count_trials(cold_runs, target)
    )
    return baseline, count_trials(runs, target)


COLUMNS = {
    "good-prior": partial(measure_prior, is_good=True),
    "wrong-prior": partial(measure_prior, is_good=False),
    "related-run": partial(measure_warm_start, is_related=True),
    "unrelated-run": partial(measure_warm_start, is_related=False),
}


def main(part: str = "all", *columns: str) -> None:
    columns = columns or tuple(COLUMNS)
    print_row("baseline's trials / mltune", *columns)
    for label in PARTS if part == "all" else [part]:
        ratios = []
        for name in PARTS[label]:
            counts = [COLUMNS[column](name) for column in columns]
            ratios.append([baseline / count for baseline, count in counts])
            print_row(name, *(f"{baseline:g} / {count:g}" for baseline, count in counts))
        print_row(label, *map(geometric_mean, np.transpose(ratios)))


if __name__ == "__main__":
    main(*sys.argv[1:])
