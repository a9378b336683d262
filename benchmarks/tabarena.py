"""Test error on TabArena's first split, divided by its published errors.

`python -m benchmarks.tabarena [--tables NAME ...] [--seconds 60 300]`

Runs and results stay under .bench/, and a result is measured once: `--label` starts a new set.
"""

import argparse
import json
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import median

import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import mltune
from benchmarks.harness import (
    DATA,
    MLTUNE,
    SCRATCH,
    create_empty_directory,
    geometric_mean,
    load_or_measure,
    measure_min_seconds,
    print_row,
    time_process,
)
from mltune.run.housekeeping import measure_directory_size

DIRECTORY = DATA / "tabarena"
ANCHOR = "AutoGluon 1.4 (best, 4h)"
PEERS = (ANCHOR, "TabICLv2", "LightGBM (default)", "CatBoost (default)")
# No design decision used these tables.
ASIDE = (
    "GiveMeSomeCredit",
    "credit_card_clients_default",
    "wine_quality",
    "Marketing_Campaign",
    "website_phishing",
)
LARGE_TABLE_ROWS = 20_000
LATENCY_REPEATS = 200


@dataclass(frozen=True)
class Table:
    dataset: str
    target: str
    metric: str
    rows: int
    inputs: int


@dataclass(frozen=True)
class Result:
    error: float  # 1 - AUC, log loss or RMSE
    seconds: float
    used_fraction: float  # of the training file's rows
    split: str
    folds: int
    trial_count: int
    latency_ms: float
    model_mb: float


def read_tables() -> dict[str, Table]:
    entries = json.loads((DIRECTORY / "index.json").read_text())
    return {entry["dataset"]: Table(**entry) for entry in entries}


@cache
def read_published_errors() -> pd.DataFrame:
    """Returns a row for each table, and a column for each method."""
    published = pd.read_csv(DIRECTORY / "published.csv")
    return published.pivot_table(index="dataset", columns="method", values="error")


def write_split_files(table: Table) -> tuple[Path, Path]:
    directory = SCRATCH / "tables" / f"tabarena-{table.dataset}"
    train_path = directory / "train.csv"
    test_path = directory / "test.csv"
    if not test_path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        path = DIRECTORY / f"{table.dataset}.csv.gz"
        frame = pd.read_csv(path, dtype=str, keep_default_na=False)
        is_test = frame.pop("fold") == "0"
        frame[~is_test].to_csv(train_path, index=False)
        frame[is_test].to_csv(test_path, index=False)
    return train_path, test_path


def compute_test_error(table: Table, run_directory: Path, test_path: Path) -> float:
    """`evaluate` rejects test rows that repeat training rows, and TabArena scores them."""
    run = mltune.load(run_directory)
    labels = pd.read_csv(test_path, dtype=str, keep_default_na=False)[table.target]
    if table.metric == "rmse":
        return float(root_mean_squared_error(labels.astype(float), run.predict(test_path)))
    probabilities = run.predict_proba(test_path).rename(columns=lambda label: str(label).lower())
    indicators = pd.get_dummies(labels.str.lower())[probabilities.columns]
    if table.metric == "log_loss":
        return float(log_loss(indicators, probabilities))
    return 1 - float(roc_auc_score(indicators.iloc[:, 1], probabilities.iloc[:, 1]))


def measure_latency(run_directory: Path, test_path: Path) -> float:
    """Returns the seconds to predict one row."""
    predictor = mltune.load(run_directory)
    row = pd.read_csv(test_path, nrows=1).to_dict("records")[0]
    return measure_min_seconds(lambda: predictor.predict(row), LATENCY_REPEATS)


def measure_table(table: Table, seconds: int, name: str, settings: list[str]) -> dict:
    """Runs the command of a user with a separate test file. Returns the fields of `Result`."""
    train_path, test_path = write_split_files(table)
    directory = create_empty_directory(name)
    settings = [f"split.test={test_path}", f"metric={table.metric}", *settings]
    command = ["tune", "--data", train_path, "--target", table.target, "--time", seconds]
    command += ["--out", "run", *(f"--set={setting}" for setting in settings)]
    wall_seconds = time_process([*MLTUNE, *command], directory)[0]
    summary = json.loads((directory / "run/summary.json").read_text())
    row_counts = summary["rows"]
    result = Result(
        error=compute_test_error(table, directory / "run", test_path),
        seconds=wall_seconds,
        used_fraction=row_counts["development"] / len(pd.read_csv(train_path)),
        split=summary["scope"],
        folds=row_counts["folds"],
        trial_count=len(pd.read_csv(directory / "run/trials.csv")),
        latency_ms=1e3 * measure_latency(directory / "run", test_path),
        model_mb=measure_directory_size(directory / "run/model") / 1e6,
    )
    return vars(result)


def print_summary(label: str, errors: dict[str, float]) -> None:
    for peer in PEERS:
        published = read_published_errors()[peer]
        ratios = [error / published[name] for name, error in errors.items()]
        wins = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
        print_row(label, peer, median(ratios), geometric_mean(ratios), max(ratios), wins)


def run_benchmark(tables: list[Table], seconds: int, label: str, settings: list[str]) -> None:
    print_row(f"{seconds} s", *Result.__annotations__, *(f"/ {peer}" for peer in PEERS))
    errors = {}
    for table in tables:
        name = f"tabarena-{label}-{table.dataset}-{seconds}"
        fields = load_or_measure(name, partial(measure_table, table, seconds, name, settings))
        errors[table.dataset] = fields["error"]
        ratios = fields["error"] / read_published_errors().loc[table.dataset, list(PEERS)]
        print_row(table.dataset, *fields.values(), *ratios)
    groups = {
        "development": [name for name in errors if name not in ASIDE],
        "put aside": [name for name in errors if name in ASIDE],
        "large": [table.dataset for table in tables if table.rows > LARGE_TABLE_ROWS],
        "all": list(errors),
    }
    print_row("tables", "peer", "median ratio", "geometric mean", "worst", "wins")
    for group, names in groups.items():
        if names:
            print_summary(group, {name: errors[name] for name in names})


def main() -> None:
    tables = read_tables()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seconds", nargs="+", type=int, default=[60])
    parser.add_argument("--label", default="current", help="names the runs and cached results")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE, for `tune`")
    arguments = parser.parse_args()
    selected_tables = [tables[name] for name in arguments.tables]
    for seconds in arguments.seconds:
        run_benchmark(selected_tables, seconds, arguments.label, arguments.set)


if __name__ == "__main__":
    main()
