"""The speedup of one large fit from a second core, and the slowest cases of `sizes`.

`python -m benchmarks.idle_cores [boosting | forest | kernel | estimator]`
"""

import sys
import time

import numpy as np
import pandas as pd

from benchmarks.harness import print_row
from benchmarks.sizes import MODELS, SHAPES, measure_fit, table_path
from mltune.core.libraries import import_lightgbm
from mltune.core.task import Task
from mltune.tabular.models.boosting import BoostingOptions

# More trees than in `sizes`, where starting and reading are a third of the time; far fewer than
# the defaults, which would take minutes.
TREE_COUNTS = {"boosting": 150, "forest": 30}
SPLIT = {"test": 0.2, "validation": 0.2}


def compare_worker_counts(name: str, trees: int) -> float:
    """Times the command with one and two workers. Returns the seconds with two."""
    sections = {"model": {"type": name, "trees": trees}, "split": SPLIT}
    path = table_path(*SHAPES["large"])
    one, two = (measure_fit("train", path, sections, "--workers", workers)[0] for workers in (1, 2))
    print_row(f"{name}, {trees} trees", "one worker", one, "two", two, one / two)
    return two


def time_lightgbm(trees: int) -> tuple[float, float]:
    """Seconds of reading, and of `train`'s two fits: a validated one, and the refit.

    The trees' parameters are mltune's. LightGBM selects its layout, and need not be deterministic.
    """
    parameters = BoostingOptions(type="boosting").build_parameters(Task("regression"))
    for key in ("deterministic", "force_col_wise", "histogram_pool_size"):
        del parameters[key]
    parameters |= {"num_threads": 2, "metric": "l2"}
    library = import_lightgbm()
    start = time.perf_counter()
    frame = pd.read_csv(table_path(*SHAPES["large"]), engine="pyarrow")
    y = frame.pop("y").to_numpy()
    x = frame.to_numpy(np.float32)
    read_end = time.perf_counter()
    development_count = round(len(y) * (1 - SPLIT["test"]))
    train_count = round(development_count * (1 - SPLIT["validation"]))
    train = library.Dataset(x[:train_count], y[:train_count])
    validation = train.create_valid(
        x[train_count:development_count], y[train_count:development_count]
    )
    library.train(parameters, train, trees, [validation])
    library.train(parameters, library.Dataset(x[:development_count], y[:development_count]), trees)
    return read_end - start, time.perf_counter() - read_end


def measure_tree_model(name: str) -> None:
    compare_worker_counts(name, MODELS[name]["model"]["trees"])
    mltune_seconds = compare_worker_counts(name, TREE_COUNTS[name])
    if name == "boosting":
        reading, fits = time_lightgbm(TREE_COUNTS[name])
        print_row(
            "LightGBM on two threads", "fits", fits, "mltune over that", mltune_seconds / fits
        )
        print_row(
            "",
            "with reading",
            reading + fits,
            "mltune over that",
            mltune_seconds / (reading + fits),
        )


def measure_kernel() -> None:
    seconds = measure_fit("train", table_path(*SHAPES["large"]), MODELS["kernel"], "--workers", 2)[
        0
    ]
    print_row("kernel", "two workers", seconds)


def measure_estimator() -> None:
    path = table_path(*SHAPES["small"])
    mltune_seconds, baseline_seconds = (
        min(measure_fit("train", path, MODELS[name])[0] for _ in range(2))
        for name in ("estimator", "kernel")
    )
    print_row(
        "estimator, small",
        mltune_seconds,
        "over a model that loads nothing",
        mltune_seconds - baseline_seconds,
    )


if __name__ == "__main__":
    measure_fit("train", table_path(*SHAPES["small"]), MODELS["forest"])  # compiles what it needs
    for part in sys.argv[1:] or [*TREE_COUNTS, "kernel", "estimator"]:
        if part in TREE_COUNTS:
            measure_tree_model(part)
        else:
            {"kernel": measure_kernel, "estimator": measure_estimator}[part]()
