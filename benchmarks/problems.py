"""Search problems: test functions with moved optima, and recorded searches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import DATA


@dataclass(frozen=True)
class Problem:
    space: dict[str, Any]
    value: Callable[[dict[str, Any]], float]
    noise: float = 0.0
    optimum: dict[str, Any] | None = None  # the best config, where it is known


def branin(x):
    bowl = (x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6) ** 2
    return bowl + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0]) + 10


def goldstein_price(x):
    a, b = x
    first = 1 + (a + b + 1) ** 2 * (19 - 14 * a + 3 * a * a - 14 * b + 6 * a * b + 3 * b * b)
    second = 18 - 32 * a + 12 * a * a + 48 * b - 36 * a * b + 27 * b * b
    return first * (30 + (2 * a - 3 * b) ** 2 * second)


def hartmann(x):
    sharpness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = 1e-4 * np.array(
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ]
    )
    return -np.dot([1, 1.2, 3, 3.2], np.exp(-(sharpness * (x - centres) ** 2).sum(1)))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def ackley(x):
    ripples = np.exp(np.mean(np.cos(2 * np.pi * x)))
    return 20 + np.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - ripples


def rastrigin(x):
    return np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x))


def levy(x):
    w = 1 + (x - 1) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    last = (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2)
    return np.sin(np.pi * w[0]) ** 2 + middle + last


def styblinski_tang(x):
    return np.sum(x**4 - 16 * x**2 + 5 * x) / 2


def ellipsoid(x):
    return np.sum(np.logspace(0, 2, len(x)) * x**2)


def shift_optimum(
    function, optimum, low, high, seed, dimensions=1, noise=0.0, near_bounds=False
) -> Problem:
    """Moves the optimum anywhere in the box, depending on `seed`; or within 15% of a bound."""
    optimum = np.resize(optimum, max(dimensions, np.size(optimum)))
    coordinates = np.random.default_rng(seed).random(len(optimum))
    coordinates = (0.3 * coordinates - 0.15) % 1 if near_bounds else coordinates
    space = {f"x{i}": {"uniform": [0, 1]} for i in range(len(optimum))}

    def compute_value(config):
        offsets = np.array([config[key] for key in space]) - coordinates
        return float(function(optimum + offsets * (np.array(high) - low)))

    return Problem(space, compute_value, noise, dict(zip(space, coordinates.tolist(), strict=True)))


def build_mixed_problem(seed) -> Problem:
    rng = np.random.default_rng(seed)
    rate = rng.uniform(-4, -1)
    depth = rng.integers(2, 11)
    fraction = rng.uniform(0.1, 0.9)
    offsets = dict(zip("abcd", rng.permutation([0, 0.3, 0.6, 1.0]), strict=True))
    space = {
        "rate": {"log": [1e-5, 1]},
        "depth": {"int": [1, 12]},
        "fraction": {"uniform": [0, 1]},
        "width": {"log_int": [4, 512]},
        "kind": {"choice": list("abcd")},
    }

    def compute_value(config):
        tilt = np.log10(config["rate"]) - rate + 0.1 * (config["depth"] - depth)
        rest = (
            ((config["depth"] - depth) / 6) ** 2
            + 2 * (config["fraction"] - fraction) ** 2
            + 2 / config["width"]
        )
        return float(np.log1p(tilt**2) + rest + offsets[config["kind"]])

    optimum = {"rate": 10**rate, "depth": int(depth), "fraction": fraction, "width": 512}
    return Problem(space, compute_value, optimum=optimum | {"kind": min(offsets, key=offsets.get)})


def build_conditional_problem(seed) -> Problem:
    rng = np.random.default_rng(seed)
    floors = rng.permutation([0, 0.15, 0.3])
    centres = rng.uniform(0.1, 0.9, (3, 3))
    unit = {"uniform": [0, 1]}
    branches = [{"type": i, f"u{i}": unit, f"v{i}": unit} for i in range(3)]

    def compute_value(config):
        i = config["branch"]["type"]
        point = np.array([config["branch"][f"u{i}"], config["branch"][f"v{i}"], config["shared"]])
        return float(floors[i] + 2 * np.sum((point - centres[i]) ** 2))

    return Problem({"branch": {"choice": branches}, "shared": unit}, compute_value)


@cache
def _load_xgboost_problem(task: str) -> Problem:
    from sklearn.ensemble import ExtraTreesRegressor

    runs = pd.read_csv(DATA / "search/xgboost_random.csv").query("task == @task")
    configs = runs.drop(columns=["task", "config_id", "error"])
    surrogate = ExtraTreesRegressor(30, min_samples_leaf=3, random_state=0)
    surrogate.fit(configs.to_numpy(), runs["error"])
    space = {
        name: {"int" if name.endswith("index") else "uniform": [low.item(), high.item()]}
        for name, values in configs.items()
        for low, high in [(values.min(), values.max())]
    }
    optimum = configs.iloc[surrogate.predict(configs.to_numpy()).argmin()].to_dict()
    return Problem(
        space,
        lambda config: float(surrogate.predict([[config[k] for k in space]])[0]),
        optimum=optimum,
    )


@cache
def _load_grid_problem(name: str, axes: int, score: str) -> Problem:
    runs = pd.read_csv(DATA / f"search/hpolib_{name}_grid.csv")
    steps = {key: pd.factorize(runs[key], sort=True)[0] for key in runs.columns[:axes]}
    scores = dict(zip(zip(*steps.values(), strict=True), runs[score], strict=True))
    space = {key: {"int": [0, int(step.max())]} for key, step in steps.items()}
    optimum = dict(zip(space, map(int, min(scores, key=scores.get)), strict=True))
    return Problem(
        space, lambda config: float(scores[tuple(config[k] for k in space)]), optimum=optimum
    )


HARTMANN_OPTIMUM = [0.2017, 0.15, 0.4769, 0.2753, 0.3117, 0.6573]
FUNCTIONS = {
    "branin 2": partial(shift_optimum, branin, [np.pi, 2.275], 0, 15),
    "hartmann 6": partial(shift_optimum, hartmann, HARTMANN_OPTIMUM, 0, 1),
    "rosenbrock 4": partial(shift_optimum, rosenbrock, 1, -5, 10, dimensions=4),
    "ackley 5 (rugged)": partial(shift_optimum, ackley, 0, -20, 20, dimensions=5),
    "levy 8 (rugged)": partial(shift_optimum, levy, 1, -10, 10, dimensions=8),
    "ellipsoid 4 (noisy)": partial(shift_optimum, ellipsoid, 0, -1, 1, dimensions=4, noise=1.0),
    "styblinski-tang 10": partial(shift_optimum, styblinski_tang, -2.9035, -5, 5, dimensions=10),
    "goldstein-price 2": partial(shift_optimum, goldstein_price, [0, -1], -2, 2),
    "rastrigin 3 (rugged)": partial(shift_optimum, rastrigin, 0, -5.12, 5.12, dimensions=3),
    "ellipsoid 12": partial(shift_optimum, ellipsoid, 0, -1, 1, dimensions=12),
}


def _select_functions(
    anywhere: slice, near_bounds: list[str]
) -> dict[str, Callable[[int], Problem]]:
    variants = {f"{name}, ends": partial(FUNCTIONS[name], near_bounds=True) for name in near_bounds}
    return dict(list(FUNCTIONS.items())[anywhere]) | variants


DEVELOPMENT = _select_functions(
    slice(7), ["hartmann 6", "rosenbrock 4", "ackley 5 (rugged)", "branin 2"]
)
DEVELOPMENT |= {
    "mixed 5": build_mixed_problem,
    "xgboost a6a": lambda seed: _load_xgboost_problem("a6a"),
    "xgboost madelon": lambda seed: _load_xgboost_problem("madelon"),
    "lda grid": lambda seed: _load_grid_problem("lda", 3, "perplexity"),
    "svm grid": lambda seed: _load_grid_problem("svm", 3, "error"),
}

# Not used during development.
HELD_ASIDE = _select_functions(slice(7, None), ["rastrigin 3 (rugged)", "ellipsoid 12"]) | {
    "conditional 8": build_conditional_problem,
    "xgboost spambase": lambda seed: _load_xgboost_problem("spambase"),
    "logreg grid": lambda seed: _load_grid_problem("logreg", 4, "valid_error"),
}

PROBLEMS = DEVELOPMENT | HELD_ASIDE
