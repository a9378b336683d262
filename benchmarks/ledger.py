"""The ledger's cost: `train` with 200 unrelated tables, and the size of twelve monthly versions.

python -m benchmarks.ledger [time | size]
"""

import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd

import mltune
from benchmarks.harness import create_empty_directory, print_row
from mltune.storage.evaluations import Evaluation, ModelIdentity, ScoredTarget
from mltune.storage.ledger import PATH_VARIABLE, Ledger
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tabular.splitting.snapshot_store import save_snapshot

SPEC = {"data": {"target": "y"}, "model": "linear", "split": {"independent": True}}
TABLE_COUNT = 200
TIMED_ROW_COUNT = 5_000
REPEAT_COUNT = 9
MONTH_COUNT = 12
MONTHLY_ROW_COUNT = 100_000
APPENDED_ROW_COUNT = 5_000
FEATURE_COUNT = 20


def make_table(row_count: int, seed: int, decimals: int = 2) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, FEATURE_COUNT)).round(decimals))
    return table.add_prefix("c").assign(y=table[0] + rng.normal(size=row_count))


def record_table(ledger: Ledger, table: pd.DataFrame) -> None:
    """Writes what `train` and `evaluate` write, with no model."""
    snapshot = make_plan(parse_spec(SPEC), "train", table, ledger).snapshot
    labels = table["y"].to_numpy()[snapshot.is_test]
    evaluation = Evaluation(
        run="",
        time="",
        row_ids=snapshot.ids[snapshot.is_test],
        model=ModelIdentity("", [], labels[:2_000]),
        result={},
        target=ScoredTarget.from_values("y", labels, is_ordered=True),
    )
    ledger.add_evaluation(evaluation, partial(save_snapshot, snapshot=snapshot, is_scored=True))


def time_training(directory: Path, ledger_path: Path, seed: int) -> float:
    os.environ[PATH_VARIABLE] = str(ledger_path)
    table = make_table(TIMED_ROW_COUNT, seed)
    start = perf_counter()
    mltune.train(SPEC, table, out=directory / f"{ledger_path.stem}-{seed}", workers=1)
    return perf_counter() - start


def measure_time() -> None:
    directory = create_empty_directory("ledger")
    full_ledger = Ledger(directory / "full.db")
    for seed in range(TABLE_COUNT):
        record_table(full_ledger, make_table(TIMED_ROW_COUNT, seed))
    empty_seconds = []
    full_seconds = []
    for seed in range(TABLE_COUNT, TABLE_COUNT + REPEAT_COUNT):
        empty_seconds.append(time_training(directory, directory / f"empty-{seed}.db", seed))
        full_seconds.append(time_training(directory, full_ledger.path, seed))
    empty_median = float(np.median(empty_seconds))
    full_median = float(np.median(full_seconds))
    print_row("`train`, no table, s", f"{TABLE_COUNT} tables, s", "Ratio")
    print_row(empty_median, full_median, full_median / empty_median)


def generate_appended(decimals: int) -> Iterator[pd.DataFrame]:
    table = make_table(MONTHLY_ROW_COUNT + MONTH_COUNT * APPENDED_ROW_COUNT, 0, decimals)
    for month in range(MONTH_COUNT):
        yield table[: MONTHLY_ROW_COUNT + month * APPENDED_ROW_COUNT]


def generate_unrelated(decimals: int) -> Iterator[pd.DataFrame]:
    for month in range(MONTH_COUNT):
        yield make_table(MONTHLY_ROW_COUNT, month, decimals)


def measure_size() -> None:
    scenarios: dict[str, Callable[[int], Iterator[pd.DataFrame]]] = {
        f"{APPENDED_ROW_COUNT:,} rows appended each month": generate_appended,
        "All rows new each month": generate_unrelated,
    }
    print_row("Versions", "Largest size, MiB", "Final size, MiB")
    for name, generate_versions in scenarios.items():
        ledger = Ledger(create_empty_directory("ledger") / "ledger.db")
        sizes = []
        for table in generate_versions(8):  # every cell is distinct, which is the worst case
            record_table(ledger, table)
            sizes.append(ledger.path.stat().st_size / 2**20)
        print_row(name, max(sizes), sizes[-1])


if __name__ == "__main__":
    measurements = {"time": measure_time, "size": measure_size}
    for name in sys.argv[1:] or measurements:
        measurements[name]()
