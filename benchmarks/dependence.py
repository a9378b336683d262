"""Whether the test score under the inferred split matches the error on fresh rows.

`--seeds N` sets the number of tables of each kind. `--timing` measures the inference alone.
"""

import argparse
import time
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import mltune
from benchmarks import dependence_tables as tables
from benchmarks.harness import create_empty_directory, print_row
from mltune.core.libraries import import_lightgbm
from mltune.tabular.splitting import choice as split_choice
from mltune.tabular.splitting.inference import Dependence, infer_dependence

MODEL = {"type": "boosting", "trees": 120, "learning_rate": 0.2}
MIN_RATIO = 0.8
MAX_RATIO = 1.25
INDEPENDENT_TABLES_PER_SEED = 12
FIRST_SEED = 1_000  # lower seeds were used in development


class Measurement(NamedTuple):
    axes: str  # as in `TableKind.expected_axes`
    test_error: float
    fresh_error: float

    @property
    def ratio(self) -> float:
        return self.test_error / self.fresh_error

    @property
    def is_accurate(self) -> bool:
        return MIN_RATIO <= self.ratio <= MAX_RATIO


def train_model(table: pd.DataFrame, is_independent: bool = False) -> mltune.Run:
    spec = {"data": {"target": "y"}, "model": MODEL}
    if is_independent:
        spec["split"] = {"independent": True}
    return mltune.train(spec, table, create_empty_directory("dependence"))


def measure_errors(kind: tables.TableKind, seed: int, is_independent: bool = False) -> Measurement:
    """An error is an RMSE, or for classes 1 - ROC AUC."""
    table, fresh = tables.generate_tables(kind, seed)
    run = train_model(table, is_independent)
    split = run.record.spec.split
    used_axes = {
        "duplicates": split.duplicates,
        "group": split.group_columns and split.unseen != 0,
        "time": split.time,
    }
    axes = "+".join(name for name, is_used in used_axes.items() if is_used)
    test = run.evaluate()
    if pd.api.types.is_numeric_dtype(fresh.y):
        fresh_error = root_mean_squared_error(fresh.y, run.predict(fresh))
        return Measurement(axes, test["value"], fresh_error)
    fresh_auc = roc_auc_score(fresh.y == "yes", run.predict_proba(fresh)["yes"])
    return Measurement(axes, 1 - test["metrics"]["roc_auc"], 1 - fresh_auc)


def report_dependent_kinds(seeds: range) -> None:
    print_row("kind", "expected split", "within 0.8 to 1.25", "median ratio", "at random")
    for is_held_out in (False, True):
        all_results = []
        for name, kind in tables.DEPENDENT_KINDS.items():
            if kind.is_held_out != is_held_out:
                continue
            results = [measure_errors(kind, seed) for seed in seeds]
            all_results += results
            print_row(
                name,
                f"{sum(result.axes == kind.expected_axes for result in results)} of {len(seeds)}",
                sum(result.is_accurate for result in results),
                f"{np.median([result.ratio for result in results]):.2f}",
                f"{measure_errors(kind, seeds[0], is_independent=True).ratio:.2f}",
            )
        accurate_count = sum(result.is_accurate for result in all_results)
        label = "**held-out kinds**" if is_held_out else "**development kinds**"
        print_row(label, "", f"{accurate_count} of {len(all_results)}", "", "")


def report_recurring_kinds(seeds: range) -> None:
    print_row("recurring values", "largest fresh error over that under split.independent")
    kinds = tables.RECURRING_KINDS
    for name, kind in kinds.items():
        ratios = [
            measure_errors(kind, seed).fresh_error
            / measure_errors(kind, seed, is_independent=True).fresh_error
            for seed in seeds
        ]
        print_row(name, max(ratios))


def report_independent_tables(seeds: range) -> None:
    table_seeds = range(seeds[0], seeds[0] + INDEPENDENT_TABLES_PER_SEED * len(seeds))
    count = sum(bool(measure_errors(tables.INDEPENDENT_KIND, seed).axes) for seed in table_seeds)
    print_row("independent tables with a needless split", f"{count} of {len(table_seeds)}")


def report_timing() -> None:
    import_lightgbm()  # a run imports it in any case
    rng = np.random.default_rng(0)
    frames = {
        name: tables.generate_tables(kind, FIRST_SEED)[0]
        for name, kind in tables.DEPENDENT_KINDS.items()
    }
    frames["500,000 independent rows"] = tables.generate_rows(rng, 500_000)
    frames["500,000 rows of subjects"] = tables.generate_subjects(rng, count=50_000)[0]
    wide = pd.DataFrame(rng.normal(size=(2_000, 1_000)).round(2)).add_prefix("x")
    frames["1,000 columns"] = wide.assign(y=wide.x0 + rng.normal(size=len(wide)))
    durations = []

    def time_inference(*arguments: object) -> Dependence:
        start = time.process_time()
        dependence = infer_dependence(*arguments)
        durations.append(time.process_time() - start)
        return dependence

    print_row("table", "rows", "CPU seconds of inference")
    with patch.object(split_choice, "infer_dependence", time_inference):
        for name, frame in frames.items():
            spec = {"data": {"target": "y"}, "model": "linear"}
            mltune.train(spec, frame, create_empty_directory("dependence"))
            print_row(name, len(frame), f"{durations[-1]:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--timing", action="store_true")
    arguments = parser.parse_args()
    if arguments.timing:
        report_timing()
        return
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.seeds)
    report_dependent_kinds(seeds)
    report_recurring_kinds(seeds)
    report_independent_tables(seeds)


if __name__ == "__main__":
    main()
