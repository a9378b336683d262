"""Forecasting: `python -m benchmarks.forecast [accuracy|scale] [options]`.

`accuracy` compares mltune with AutoGluon-TimeSeries and seasonal naive. Each tool receives a table
without its last horizon, which this script scores. benchmarks/forecast_tables.py builds the tables.
`scale` measures features and forecasts on generated series.
"""

import argparse
import json
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.forecast_tables import TABLES, SeriesTable
from benchmarks.harness import (
    MLTUNE,
    ROOT,
    create_empty_directory,
    geometric_mean,
    load_or_measure,
    print_row,
    time_process,
)
from mltune.tabular.models import parse_model_options
from mltune.tabular.models.forecast_lag_model import sample_cells
from mltune.tabular.series.frequency import DAY, Frequency
from mltune.tabular.series.panel import Covariates, Panel
from mltune.tabular.transformers.lag_features import LagFeatures

KEYS = ["series", "time"]
SCALE_LENGTH = 500
SCALE_HORIZON = 28


def write_inputs(table: SeriesTable, directory: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Writes history.csv and future.csv. Returns the history, and the rows to score."""
    frame = table.read()
    is_future = frame["time"].isin(np.sort(frame["time"].unique())[-table.horizon :])
    history = frame[~is_future]
    future = frame[is_future]
    history.to_csv(directory / "history.csv", index=False)
    future[[*KEYS, *table.known]].to_csv(directory / "future.csv", index=False)
    grid = history.pivot(index="time", columns="series", values="value")
    grid = grid.reindex(pd.date_range(grid.index[0], grid.index[-1], freq=table.frequency))
    scales = grid.diff(table.season).abs().mean()
    test_rows = future.assign(scale=future["series"].map(scales)).query("scale > 0")
    return grid, test_rows.dropna(subset="value")


def forecast_seasonal_naive(table: SeriesTable, grid: pd.DataFrame) -> pd.DataFrame:
    times = pd.date_range(grid.index[0], periods=len(grid) + table.horizon, freq=table.frequency)
    extended = grid.reindex(times)
    seasonal = extended.groupby(np.arange(len(times)) % table.season).ffill()
    forecasts = seasonal.fillna(extended.ffill()).tail(table.horizon)
    return forecasts.rename_axis("time").stack().rename("prediction").reset_index()


def score_forecasts(test_rows: pd.DataFrame, forecasts: pd.DataFrame) -> dict[str, float]:
    forecasts = forecasts.assign(time=pd.to_datetime(forecasts["time"]))
    rows = test_rows.merge(forecasts, "left", KEYS, validate="one_to_one")
    if rows["prediction"].isna().any():
        raise ValueError(f"{rows['prediction'].isna().sum()} test rows have no forecast")
    errors = (rows["value"] - rows["prediction"]).abs() / rows["scale"]
    scores = {"mase": errors.groupby(rows["series"]).mean().mean()}
    if "low" in rows:
        is_covered = rows["value"].between(rows["low"], rows["high"])
        leads = rows["time"].rank(method="dense")
        scores["coverage"] = is_covered.mean()
        scores["late_coverage"] = is_covered[leads > 2 / 3 * leads.max()].mean()
    return scores


def tune_model(directory: Path, forecast: dict, options: argparse.Namespace) -> float:
    """Tunes on history.csv, and returns the seconds."""
    spec = {
        "data": {"path": "history.csv", "target": "value"},
        "forecast": {"time": "time", "series": ["series"]} | forecast,
        "split": {"test": 0},
        "search": {"trials": options.trials} if options.trials else {"time": options.seconds},
    }
    (directory / "spec.yaml").write_text(json.dumps(spec))
    command = [*MLTUNE, "tune", "spec.yaml", "--out", "run", "--workers", options.workers]
    return time_process(command, directory)[0]


def run_mltune(
    table: SeriesTable, directory: Path, test_rows: pd.DataFrame, options: argparse.Namespace
) -> dict[str, float]:
    seconds = tune_model(directory, {"horizon": table.horizon, "known": table.known}, options)
    command = [*MLTUNE, "predict", "run", "future.csv", "--interval", 0.9, "-o", "mltune.csv"]
    time_process(command, directory)
    forecasts = pd.read_csv(directory / "mltune.csv")
    return score_forecasts(test_rows, forecasts) | {"seconds": seconds}


def run_peer(
    table: SeriesTable, directory: Path, test_rows: pd.DataFrame, options: argparse.Namespace
) -> dict:
    def measure() -> dict:
        task = vars(table) | {"season": table.season, "seconds": options.peer_seconds}
        (directory / "task.json").write_text(json.dumps(task))
        command = [options.peer_python, "-m", "benchmarks.forecast_peer"]
        seconds, output = time_process(command, directory)
        scores = score_forecasts(test_rows, pd.read_csv(directory / "peer.csv"))
        return scores | {"seconds": seconds, "models": json.loads(output.splitlines()[-1])}

    return load_or_measure(f"forecast-{table.name}-{options.peer_seconds}", measure)


def compare_accuracy(options: argparse.Namespace) -> None:
    names = options.tables or [
        name for name, table in TABLES.items() if table.is_held_out or not options.held_out
    ]
    headings = ["Table", "Seasonal naive", "mltune", "Seconds", "Coverage", "In the last third"]
    print_row(
        *headings, *(["Peer", "Seconds", "Coverage", "Models"] if options.peer_python else [])
    )
    results = []
    for name in names:
        table = TABLES[name]
        directory = create_empty_directory(f"forecast-{name}")
        grid, test_rows = write_inputs(table, directory)
        result = run_mltune(table, directory, test_rows, options)
        result["naive"] = score_forecasts(test_rows, forecast_seasonal_naive(table, grid))["mase"]
        cells = [result[key] for key in ("naive", "mase", "seconds", "coverage", "late_coverage")]
        if options.peer_python:
            peer = run_peer(table, directory, test_rows, options)
            result["peer"] = peer["mase"]
            cells += [peer["mase"], peer["seconds"], peer["coverage"], len(peer["models"])]
        print_row(name, *cells)
        results.append(result)
    frame = pd.DataFrame(results)
    for name in frame.columns.intersection(["naive", "peer"]):
        ratios = frame["mase"] / frame[name]
        win_count = f"{(ratios < 1).sum()} of {len(ratios)}"
        print(
            f"MASE over {name}: geometric mean {geometric_mean(ratios):.3f}, lower on {win_count}"
        )
    coverage, late_coverage = frame[["coverage", "late_coverage"]].mean()
    print(f"90% intervals cover {coverage:.1%}, and {late_coverage:.1%} in the last third")


def generate_sales(series_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns (series, time) daily sales, and promotions that extend over the horizon."""
    rng = np.random.default_rng(0)
    steps = np.arange(SCALE_LENGTH + SCALE_HORIZON)
    promotions = rng.random((series_count, len(steps))) < 0.2
    rates = rng.lognormal(2, 1, (series_count, 1)) * (2 + np.sin(steps * 2 * np.pi / 7))
    return rng.poisson(rates * (1 + promotions))[:, :SCALE_LENGTH].astype(float), promotions


def measure_features(series_count: int) -> tuple[float, float]:
    """Returns the CPU seconds and peak GiB of the features for one fit and one forecast."""
    sales, promotions = generate_sales(series_count)
    panel = Panel(
        frequency=Frequency("second", DAY),
        horizon=SCALE_HORIZON,
        origins=np.full(series_count, 19_000),
        target=sales,
        known=Covariates(("promotion",), (0,), promotions[None].astype(np.float32)),
        past=Covariates(("visits",), (0,), sales[None].astype(np.float32)),
        static=Covariates((), (), np.zeros((0, series_count), np.float32)),
    )
    options = parse_model_options({"model": {"type": "lag_mlp"}})
    start = time.process_time()
    features = LagFeatures(panel, options.build_settings(panel))
    features.build_rows(sample_cells(features, options.rows, 1, np.random.default_rng(0)))
    series = np.arange(series_count)
    origins = np.full(series_count, SCALE_LENGTH - 1)
    for lead in range(1, SCALE_HORIZON + 1):
        features.build_rows(features.locate_cells(series, origins, origins + lead))
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_forecast(series_count: int, options: argparse.Namespace) -> tuple[float, float]:
    """Returns the wall seconds of `tune` and of `predict`."""
    directory = create_empty_directory("forecast-scale")
    sales, promotions = generate_sales(series_count)
    times = pd.date_range("2020-01-01", periods=promotions.shape[1])
    index = pd.MultiIndex.from_product([range(series_count), times], names=KEYS)
    frame = pd.DataFrame({"promotion": promotions.ravel().astype(int)}, index).reset_index()
    is_future = frame["time"] >= times[SCALE_LENGTH]
    frame[~is_future].assign(value=sales.ravel()).to_csv(directory / "history.csv", index=False)
    frame[is_future].to_csv(directory / "future.csv", index=False)
    seconds = tune_model(directory, {"horizon": SCALE_HORIZON, "known": ["promotion"]}, options)
    command = [*MLTUNE, "predict", "run", "future.csv", "-o", "mltune.csv"]
    return seconds, time_process(command, directory)[0]


def measure_scale(options: argparse.Namespace) -> None:
    print_row("Series", "Rows", "Features, CPU s", "Peak GiB", "`tune`, s", "`predict`, s")
    for series_count in options.series:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # for a fresh peak memory
            cells = pool.submit(measure_features, series_count).result()
        if not options.features_only:
            cells += measure_forecast(series_count, options)
        print_row(series_count, series_count * SCALE_LENGTH, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "scale"], default="accuracy")
    parser.add_argument("--tables", nargs="+", choices=list(TABLES))
    parser.add_argument("--held-out", action="store_true", help="only the held-out tables")
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--trials", type=int, help="instead of --seconds")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--peer-python", help=f"such as {ROOT / '.venv-peers/bin/python'}")
    parser.add_argument("--peer-seconds", type=int, default=60)
    parser.add_argument("--series", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--features-only", action="store_true")
    options = parser.parse_args()
    {"accuracy": compare_accuracy, "scale": measure_scale}[options.part](options)


if __name__ == "__main__":
    main()
