"""CPU time and peak memory of a forecast's steps, on generated daily series.

python -m benchmarks.series_scale [--series 10000] [--steps 500] [--model lag_boosting]
"""

import argparse
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd

import mltune
from benchmarks.harness import SCRATCH

HORIZON = 28
KIB_PER_GIB = 2**20


def generate_table(series_count: int, step_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    dates = pd.date_range("2022-01-01", periods=step_count)
    promotions = rng.random((series_count, step_count)) < 0.1
    means = rng.lognormal(3, 1, (series_count, 1)) * (1 + 0.1 * dates.day_of_week.to_numpy())
    return pd.DataFrame(
        {
            "store": np.repeat(np.arange(series_count) % 20, step_count),
            "item": np.repeat(np.arange(series_count) // 20, step_count),
            "date": np.tile(dates, series_count),
            "promotion": promotions.ravel().astype(np.int8),
            "sales": rng.poisson(means * (1 + 0.5 * promotions)).ravel(),
        }
    )


@contextmanager
def print_cost(label: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / KIB_PER_GIB
    print(f"{label}: {time.process_time() - start:.1f} CPU s, peak {peak_gib:.2f} GiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--model", default="lag_boosting")
    arguments = parser.parse_args()
    directory = SCRATCH / "series_scale"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    table = generate_table(arguments.series, arguments.steps + HORIZON)
    is_future = table["date"] > table["date"].max() - pd.Timedelta(days=HORIZON)
    table[~is_future].to_parquet(directory / "history.parquet", index=False)
    future = table[is_future]
    del table
    spec = {
        "data": {"path": str(directory / "history.parquet"), "target": "sales"},
        "forecast": {"horizon": HORIZON, "known": ["promotion"]},
        "model": arguments.model,
    }
    with print_cost("train"):
        mltune.train(spec, out=directory / "run", workers=1)
    with print_cost("load and forecast"):
        mltune.load(directory / "run").forecast(future, interval=0.9)


if __name__ == "__main__":
    main()
