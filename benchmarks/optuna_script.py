"""The Optuna peer of `script_wall`: TPE with the median pruner, its best one in `search_budget`.

It runs in the libraries' environment, and prints the best loss of a complete trial.
"""

import json
import re
import subprocess
import sys
import time
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from pathlib import Path

from optuna_peer import SAMPLERS, optuna, suggest


def train_in_process(script: Path, metric: str, config: dict, report) -> None:
    argv = [sys.executable, "-u", script, *(f"--{key}={value}" for key, value in config.items())]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stdout:
                if match := re.search(rf"{metric}[=:](\S+)", line):
                    report(float(match[1]))
        finally:
            process.kill()


def tune_script(script, metric, budget, space, seed, deadline, imports_once) -> float:
    if imports_once:
        train = import_module(Path(script).stem).train
    else:
        train = partial(train_in_process, script, metric)

    def objective(trial):
        losses = []

        def report(loss):
            losses.append(loss)
            trial.report(loss, len(losses))
            if time.time() > deadline or (len(losses) < budget and trial.should_prune()):
                raise optuna.TrialPruned

        train(suggest(trial, space), report)
        return losses[-1]

    study = optuna.create_study(sampler=SAMPLERS["tpe"](seed), pruner=optuna.pruners.MedianPruner())
    study.optimize(objective, timeout=deadline - time.time())
    complete = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    return min((trial.value for trial in complete), default=float("inf"))


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        best_loss = tune_script(**json.loads(sys.argv[1]))
    print(best_loss)
