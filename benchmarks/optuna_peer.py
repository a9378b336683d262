"""Optuna on a space written in mltune's syntax."""

import warnings
from typing import Any

import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

SAMPLERS = {
    "random": lambda seed: optuna.samplers.RandomSampler(seed=seed),
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed, multivariate=True, group=True),
    "gp": lambda seed: optuna.samplers.GPSampler(seed=seed, warn_independent_sampling=False),
}


def suggest(trial: optuna.Trial, node: Any, name: str = "") -> Any:
    if not isinstance(node, dict):
        return node
    kind, values = next(iter(node.items()))
    if kind == "choice":
        return suggest(
            trial, values[trial.suggest_categorical(name, list(range(len(values))))], name
        )
    if kind in ("uniform", "log"):
        return trial.suggest_float(name, *values, log=kind == "log")
    if kind in ("int", "log_int"):
        return trial.suggest_int(name, *values, log=kind == "log_int")
    return {key: suggest(trial, child, f"{name}.{key}") for key, child in node.items()}
