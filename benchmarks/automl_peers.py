"""One AutoML peer on one table: `python -m benchmarks.automl_peers TOOL TABLE SECONDS SEED`."""

import json
import os
import sys
import threading
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.harness import (
    ROOT,
    create_empty_directory,
    load_or_measure,
    measure_min_seconds,
    time_process,
)
from benchmarks.tables import CLASSIFICATION, TABLES, Table, write_split_files

PEER_PYTHON = ROOT / ".venv-peers/bin/python"
CORES = 2
BAGS = 5
MAX_OVERRUN_FACTOR = 3  # a peer that takes this many times its limit has no result


def fit_flaml(table: Table, train: pd.DataFrame, test: pd.DataFrame, seconds: int):
    from flaml import AutoML

    settings = {}
    if table.group:
        settings = {"split_type": "group", "groups": train.pop(table.group).to_numpy()}
        test = test.drop(columns=table.group)
    if table.time:
        settings = {"split_type": "time"}
    labels = train.pop(table.target)
    # LightGBM rejects punctuation in column names.
    train.columns = test.columns = [f"x{index}" for index in range(train.shape[1])]
    for column in train.select_dtypes(["object", "string"]):
        levels = pd.CategoricalDtype(train[column].dropna().unique().astype(object))
        train[column] = train[column].astype(levels)
        test[column] = test[column].where(test[column].isin(levels.categories)).astype(levels)
    tool = AutoML()
    tool.fit(
        train,
        labels,
        task=table.task,
        metric="log_loss" if table.task == CLASSIFICATION else "rmse",
        time_budget=seconds,
        n_jobs=CORES,
        verbose=0,
        **settings,
    )
    return partial(tool.predict_proba if table.task == CLASSIFICATION else tool.predict, test)


def fit_autogluon(table: Table, train: pd.DataFrame, test: pd.DataFrame, seconds: int, preset: str):
    from autogluon.tabular import TabularPredictor

    bag_column = None
    if table.group:
        bag_column = "bag"
        train[bag_column] = pd.factorize(train.pop(table.group))[0] % BAGS
    if table.time:
        bag_column = "bag"
        train[bag_column] = np.arange(len(train)) * BAGS // len(train)
    classification_type = "binary" if train[table.target].nunique() == 2 else "multiclass"
    tool = TabularPredictor(
        table.target,
        problem_type=classification_type if table.task == CLASSIFICATION else "regression",
        eval_metric="log_loss" if table.task == CLASSIFICATION else "rmse",
        path=str(create_empty_directory("autogluon")),
        groups=bag_column,
        verbosity=0,
    )
    # Stacking and its trial run would take most of a minute on two cores, as would starting Ray.
    tool.fit(
        train,
        time_limit=seconds,
        presets=preset,
        dynamic_stacking=False,
        num_stack_levels=0,
        num_bag_folds=BAGS,
        num_cpus=CORES,
        ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
    )
    tool.persist()  # otherwise each prediction reads the models from disk
    if table.task != CLASSIFICATION:
        return lambda: tool.predict(test).to_numpy()
    classes = sorted(train[table.target].unique())
    return lambda: tool.predict_proba(test).reindex(columns=classes).to_numpy()


TOOLS = {
    "flaml": fit_flaml,
    "autogluon": partial(fit_autogluon, preset="best_quality"),
    "autogluon-v150": partial(fit_autogluon, preset="best_quality_v150"),
}


def peer_result(tool: str, name: str, seconds: int = 60, seed: int = 0) -> dict[str, float]:
    write_split_files(name, seed)
    command = [PEER_PYTHON, "-m", "benchmarks.automl_peers", tool, name, seconds, seed]
    return load_or_measure(
        f"automl-{tool}-{name}-{seconds}-{seed}",
        lambda: json.loads(time_process(command)[1].splitlines()[-1]),
    )


def exit_on_timeout() -> None:
    print(json.dumps(dict.fromkeys(("error", "seconds", "predict_seconds"), np.inf)), flush=True)
    os._exit(0)


def main(tool: str, name: str, seconds: str, seed: str) -> None:
    table = TABLES[name]
    dates = [table.time] if table.time else None
    train, test = (
        pd.read_csv(path, parse_dates=dates) for path in write_split_files(name, int(seed))
    )
    classes = sorted(train[table.target].unique())
    y_true = test.pop(table.target)
    start = time.perf_counter()
    timer = threading.Timer(MAX_OVERRUN_FACTOR * int(seconds), exit_on_timeout)
    timer.daemon = True
    timer.start()
    predict = TOOLS[tool](table, train, test, int(seconds))
    y_pred = predict()
    timings = {
        "seconds": time.perf_counter() - start,
        "predict_seconds": measure_min_seconds(predict, 2),
    }
    if table.task == CLASSIFICATION:
        error = log_loss(y_true, y_pred, labels=classes)
    else:
        error = root_mean_squared_error(y_true, y_pred)
    print(json.dumps({"error": float(error)} | timings))


if __name__ == "__main__":
    main(*sys.argv[1:])
