"""Coverage of 90% forecast intervals on each table's last horizon, which the run never reads.

python -m benchmarks.series_intervals [--trials N] [--held-out] [TABLE ...]
"""

import argparse
import shutil

import pandas as pd

import mltune
from benchmarks.forecast_tables import TABLES, SeriesTable
from benchmarks.harness import SCRATCH
from mltune.api.run import Run

LEVEL = 0.9


def tune_without_last_horizon(table: SeriesTable, trial_count: int) -> tuple[Run, pd.DataFrame]:
    """Returns the run, and the rows of the last horizon with their `lead`."""
    frame = table.read()
    times = frame["time"].drop_duplicates().nlargest(table.horizon)
    is_future = frame["time"].isin(times)
    future = frame[is_future].dropna(subset="value")
    spec = {
        "data": {"target": "value"},
        "split": {"test": 0},
        "forecast": {"horizon": table.horizon, "known": list(table.known)},
        "search": {"trials": trial_count},
    }
    directory = SCRATCH / "series_intervals" / table.name
    shutil.rmtree(directory, ignore_errors=True)
    run = mltune.tune(spec, frame[~is_future], directory, workers=1)
    return run, future.assign(lead=future["time"].rank(method="dense"))


def measure_coverage(run: Run, future: pd.DataFrame, horizon: int) -> dict[str, float]:
    forecast = run.forecast(future, interval=LEVEL)
    is_covered = future["value"].between(forecast["low"], forecast["high"])
    is_late = future["lead"] > 2 * horizon / 3
    return {"coverage": is_covered.mean(), "last third": is_covered[is_late].mean()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--held-out", action="store_true")
    arguments = parser.parse_args()
    names = arguments.tables or [
        name for name, table in TABLES.items() if table.is_held_out == arguments.held_out
    ]
    results = {}
    for name in names:
        run, future = tune_without_last_horizon(TABLES[name], arguments.trials)
        results[name] = measure_coverage(run, future, TABLES[name].horizon)
        print(name, {key: f"{value:.1%}" for key, value in results[name].items()}, flush=True)
    print(pd.DataFrame(results).mean(axis=1).map("{:.1%}".format).to_string())


if __name__ == "__main__":
    main()
