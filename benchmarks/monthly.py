"""Replays six months of hotel bookings and bike sharing with the recipe of docs/retraining.md.

Each month's refit is compared with a new search on the same rows, in time and in error.
`--trials 12 --rows 1500` is a short version. It overstates the time ratio, as an ensemble then
holds a large fraction of the trials.
"""

import argparse
import contextlib
import io
import json
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.harness import DATA, create_empty_directory, geometric_mean, print_row
from mltune.cli import cli

REQUIREMENT_EXIT_CODE = 4


@dataclass(frozen=True)
class Workload:
    name: str
    table: pd.DataFrame
    target: str
    date_column: str


@dataclass(frozen=True)
class MonthResult:
    score_difference: float  # between `evaluate --data` and scikit-learn, relative
    trained_fraction: float  # of the history's rows
    time_ratio: float  # the refit's over the search's
    search_error_ratio: float  # the refit's over the search's
    stale_error_ratio: float  # the refit's over the first model's
    is_promoted: bool


def load_hotel_bookings() -> Workload:
    with zipfile.ZipFile(DATA / "exports" / "hotel_bookings.csv.zip") as archive:
        table = pd.read_csv(io.BytesIO(archive.read("hotel_bookings.csv")))
    parts = table[["arrival_date_year", "arrival_date_month", "arrival_date_day_of_month"]]
    dates = pd.to_datetime(parts.astype("str").agg(" ".join, axis=1), format="%Y %B %d")
    table = table.drop(columns=["reservation_status", "reservation_status_date"])
    return Workload("hotel bookings", table.assign(arrival=dates), "is_canceled", "arrival")


def load_bike_sharing() -> Workload:
    table = pd.read_csv(DATA / "tables" / "bike_sharing_hourly.csv", parse_dates=["dteday"])
    return Workload("bike sharing", table, "cnt", "dteday")


def run_command(*argv: str) -> str:
    """Runs mltune in this process, so that no timing includes imports. Returns its output."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        cli.main([*argv, "--quiet"], standalone_mode=False)
    return output.getvalue()


def time_command(*argv: str) -> float:
    start = time.perf_counter()
    run_command(*argv)
    return time.perf_counter() - start


def time_search(workload: Workload, run: str, trial_count: int, worker_count: int) -> float:
    settings = [
        f"split.time={workload.date_column}",
        "split.test=0",
        f"search.trials={trial_count}",
    ]
    argv = ["tune", "--data", "history.csv", "--target", workload.target, "--out", run]
    argv += [f"--workers={worker_count}", *(f"--set={setting}" for setting in settings)]
    return time_command(*argv)


def compute_reference_error(model: str, y_true: pd.Series) -> float:
    """Scores the output of `predict` with scikit-learn."""
    run_command("predict", model, "month.csv", "-o", "predictions.parquet")
    predictions = pd.read_parquet("predictions.parquet")
    if "p_1" in predictions:
        return float(log_loss(y_true, predictions["p_1"]))
    return float(root_mean_squared_error(y_true, predictions["prediction"]))


def promote_if_better(run: str) -> bool:
    try:
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            run_command("compare", "model", run, "--data", "month.csv", "--require", "better")
    except SystemExit as exit_request:
        if exit_request.code != REQUIREMENT_EXIT_CODE:
            raise RuntimeError(errors.getvalue()) from None
        return False
    run_command("export", run, "-o", "model")
    return True


def replay_month(
    workload: Workload, month: pd.Period, trial_count: int, worker_count: int
) -> MonthResult:
    months = workload.table[workload.date_column].dt.to_period("M")
    history = workload.table[months < month]
    history.to_csv("history.csv", index=False)
    workload.table[months == month].to_csv("month.csv", index=False)
    y_true = workload.table.loc[months == month, workload.target]
    refit_run = f"runs/refit-{month}"
    search_run = f"runs/search-{month}"

    evaluation = json.loads(run_command("evaluate", "model", "--data", "month.csv", "--json"))
    shipped_error = compute_reference_error("model", y_true)
    refit_seconds = time_command(
        "refit", "runs/tuned", "--data=history.csv", "--out", refit_run, f"--workers={worker_count}"
    )
    is_promoted = promote_if_better(refit_run)
    search_seconds = time_search(workload, search_run, trial_count, worker_count)
    refit_error = compute_reference_error(refit_run, y_true)
    summary = json.loads(Path(refit_run, "summary.json").read_bytes())
    return MonthResult(
        score_difference=abs(evaluation["test"]["value"] / shipped_error - 1),
        trained_fraction=summary["rows"]["development"] / len(history),
        time_ratio=refit_seconds / search_seconds,
        search_error_ratio=refit_error / compute_reference_error(search_run, y_true),
        stale_error_ratio=refit_error / compute_reference_error("runs/tuned", y_true),
        is_promoted=is_promoted,
    )


def replay_workload(workload: Workload, options: argparse.Namespace) -> None:
    table = workload.table
    table = table.sample(min(options.rows or len(table), len(table)), random_state=0).sort_index()
    workload = Workload(workload.name, table, workload.target, workload.date_column)
    months = table[workload.date_column].dt.to_period("M")
    replayed_months = np.sort(months.unique())[-options.months :]
    # The first refit has one month of rows that the shipped model lacks, like every later one.
    table[months < replayed_months[0] - 1].to_csv("history.csv", index=False)
    time_search(workload, "runs/tuned", options.trials, options.workers)
    run_command("export", "runs/tuned", "-o", "model")
    results = []
    for month in replayed_months:
        results.append(replay_month(workload, month, options.trials, options.workers))
        print_row(workload.name, month, *vars(results[-1]).values())
    print_row(
        workload.name,
        "all",
        max(result.score_difference for result in results),
        min(result.trained_fraction for result in results),
        median(result.time_ratio for result in results),
        geometric_mean(result.search_error_ratio for result in results),
        geometric_mean(result.stale_error_ratio for result in results),
        sum(result.is_promoted for result in results),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50, help="of each search")
    parser.add_argument("--rows", type=int, help="a random sample of each table; by default, all")
    parser.add_argument("--months", type=int, default=6)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    header = ["Table", "Month", "Score against scikit-learn's", "Rows trained on"]
    header += ["Time / search's", "Error / search's", "Error / first model's", "Promoted"]
    print_row(*header)
    print_row(*("---" for _ in header))
    for load_workload in (load_hotel_bookings, load_bike_sharing):
        with contextlib.chdir(create_empty_directory("monthly")):
            replay_workload(load_workload(), options)


if __name__ == "__main__":
    main()
