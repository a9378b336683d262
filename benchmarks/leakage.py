"""Leakage detection: leaks planted in real tables are found, and clean tables are not stopped.

`python -m benchmarks.leakage [clean|development|held-out|time]` runs one part; the default is all.
"""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import DATA, print_row
from benchmarks.leakage_kinds import DEVELOPMENT_KINDS, HELD_OUT_KINDS, LeakKind, Source
from mltune.core.exceptions import InputError
from mltune.core.types import Json
from mltune.tabular.data.leakage import find_leakage
from mltune.tabular.data.summary import LeakageFinding
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec

MAX_PLANTED_ROWS = 3_000
TIMED_SHAPES = ((1_000, 20), (1_000_000, 20), (20_000, 500), (2_000, 5_000))
# These include the tables of every spec in experiments/.
SAMPLES = ("breast_cancer", "diabetes", "digits", "iris", "wine")
TARGETS = {
    "tables/adult.csv.gz": "income",
    "tables/bike_sharing_hourly.csv": "cnt",
    "tables/breast_cancer.csv": "diagnosis",
    "tables/california_housing.csv.gz": "MedHouseVal",
    "tables/mammography.csv": "calcification",
    "tables/optdigits.csv": "digit",
    "tables/parkinsons_telemonitoring.csv": "total_UPDRS",
    "tables/penguins.csv": "species",
    "tables/wine_quality.csv": "quality",
    "wild/Advertising.csv": "Sales",
    "wild/AirQualityUCI.csv": "C6H6(GT)",
    "wild/Algerian_forest_fires_dataset_UPDATE.csv": "Classes",
    "wild/Consumo_cerveja.csv": "Consumo de cerveja (litros)",
    "wild/NFL_fandom_data-google_trends.csv": "Trump 2016 Vote%",
    "wild/Real estate valuation data set.xlsx": "Y house price of unit area",
    "wild/Telco-Customer-Churn.csv": "Churn",
    "wild/adult-test.csv": "column_15",
    "wild/auto_imports.csv": "column_26",
    "wild/bitcoin.csv": "Price",
    "wild/cars.json": "Miles_per_Gallon",
    "wild/credit-g.arff": "class",
    "wild/giss.csv": "Jan",
    "wild/housing.data": "column_14",
    "wild/laptop_price.csv": "Price_euros",
    "wild/loan-train.csv": "Loan_Status",
    "wild/penguins-raw.csv": "Species",
    "wild/pitstops.csv": "lap",
    "wild/special-elections.csv": "2017-2018 Dem Margin Improvement Over Partisan Lean",
    "wild/student-mat.csv": "G3",
    "wild/synchronous_machine.csv": "If",
    "wild/train.csv.zip": "Status",
    "wild/usedcars.xlsx": "Price",
    "wild/winequality-red.csv": "quality",
    "exports/auto.dta": "price",
    "exports/bikes.csv": "Berri 1",
    "exports/chinook.sqlite": "UnitPrice",
    "exports/co2.txt": "column_4",
    "exports/eurostat.tsv": "2019",
    "exports/heathrow.txt": "tmax",
    "exports/hotel_bookings.csv.zip": "is_canceled",
    "exports/inverters.csv": "Pso",
    "exports/kosis.xlsx": "계",
    "exports/pvgis.csv": "T2m",
    "exports/pvgis.json": "T2m",
    "exports/quakes.geojson": "properties.mag",
    "exports/starwars.csv": "Gender",
    "exports/steak.csv": "Do you eat steak?",
    "search/hpolib_lda_grid.csv": "perplexity",
    "search/hpolib_logreg_grid.csv": "valid_error",
    "search/hpolib_svm_grid.csv": "error",
    "search/xgboost_random.csv": "error",
}
READING_OPTIONS: dict[str, Json] = {
    "Algerian_forest_fires_dataset_UPDATE.csv": {"skip_rows": [171]},
    "adult-test.csv": {"header": False},
    "auto_imports.csv": {"header": False},
    "bikes.csv": {"encoding": "cp1252"},
    "co2.txt": {"header": False},
    "housing.data": {"header": False},
    "laptop_price.csv": {"encoding": "cp1252"},
    "starwars.csv": {"encoding": "cp1252"},
}
# Tables in which a feature is computed from the target, or is recorded after it.
REAL_LEAKS = {
    "wild/AirQualityUCI.csv": "the target is a function of the sensor `PT08.S2(NMHC)`",
    "wild/synchronous_machine.csv": "`If` is `dIf` + 1.18",
    "exports/co2.txt": "the fifth column is the target less its seasonal cycle",
    "exports/hotel_bookings.csv.zip": "the status and its date follow the outcome",
    "exports/kosis.xlsx": "the target is the total of other columns",
    "exports/quakes.geojson": "`sig` is computed from the magnitude",
    "exports/steak.csv": "only those who eat steak were asked how they like it",
    "search/hpolib_logreg_grid.csv": "`test_error` is measured together with the target",
}


def read_index(directory: str) -> list[Json]:
    return json.loads((DATA / directory / "index.json").read_text())


def detect(data: Json, frame: pd.DataFrame | None = None) -> tuple[LeakageFinding, ...]:
    """The findings of a run under default settings, with the split that it infers."""
    spec = parse_spec({"data": data, "model": {"type": "linear"}})
    return make_plan(spec, "train", frame).dataset.summary.leakage


def list_real_tables() -> Iterator[tuple[str, Json]]:
    """Yields each table's name and its `data` section."""
    for sample in SAMPLES:
        yield sample, {"sample": sample}
    targets = TARGETS | {f"nist/{path.name}": "y" for path in sorted(DATA.glob("nist/*.csv"))}
    for directory in ("suite", "series", "tabarena"):
        for entry in read_index(directory):
            targets[f"{directory}/{entry.get('name') or entry['dataset']}.csv.gz"] = entry["target"]
    for name, target in targets.items():
        reading_options = READING_OPTIONS.get(Path(name).name, {})
        yield name, {"path": str(DATA / name), "target": target} | reading_options


def measure_real_tables() -> None:
    print_row("Table", "Real leak", "Outcome", "Findings")
    counts: Counter[str] = Counter()
    for name, data in list_real_tables():
        try:
            findings = detect(data)
        except InputError as error:
            print_row(name, REAL_LEAKS.get(name, ""), "unreadable", str(error)[-100:])
            counts["unreadable"] += 1
            continue
        is_stopped = any(finding.blocking for finding in findings)
        outcome = "stopped" if is_stopped else "warned" if findings else "passed"
        counts[f"{'leaky' if name in REAL_LEAKS else 'clean'} and {outcome}"] += 1
        if findings or name in REAL_LEAKS:
            descriptions = (
                f"{', '.join(finding.columns)} ({finding.relation}): {finding.explained:.3f} "
                f"against {finding.explained_by_others:.3f}"
                for finding in findings
            )
            print_row(name, REAL_LEAKS.get(name, ""), outcome, "; ".join(descriptions))
    print(dict(sorted(counts.items())))


def measure_planted_leaks(title: str, kinds: list[LeakKind]) -> None:
    """A leak is found if a finding names a planted column."""
    planted: Counter[str] = Counter()
    detected: Counter[str] = Counter()
    stopped: Counter[str] = Counter()
    for seed, entry in enumerate(read_index("suite")):
        frame = pd.read_csv(DATA / "suite" / f"{entry['name']}.csv.gz")
        frame = frame.sample(min(len(frame), MAX_PLANTED_ROWS), random_state=0, ignore_index=True)
        data = {"target": entry["target"], "task": entry["task"]}
        for kind in kinds:
            source = Source(frame, entry["target"], entry["task"], np.random.default_rng(seed))
            if (leaked_columns := kind(source)) is None:
                continue
            findings = [
                finding
                for finding in detect(data, frame.assign(**leaked_columns))
                if not leaked_columns.keys().isdisjoint(finding.columns)
            ]
            name = kind.__name__.removeprefix("plant_").replace("_", " ")
            planted[name] += 1
            detected[name] += bool(findings)
            stopped[name] += any(finding.blocking for finding in findings)
    print_row(title, "Planted", "Found", "Stopped")
    for name, count in planted.items():
        print_row(name, count, detected[name], stopped[name])
    detected_text = f"{detected.total()} ({detected.total() / planted.total():.1%})"
    print_row("All", planted.total(), detected_text, stopped.total())


def measure_time() -> None:
    print_row("Rows", "Columns", "CPU seconds, clean", "CPU seconds, with a leak")
    generator = np.random.default_rng(0)
    for row_count, column_count in TIMED_SHAPES:
        values = generator.normal(size=(column_count, row_count))
        columns = [
            Column(f"x{index}", ColumnFormat("number"), row) for index, row in enumerate(values)
        ]
        durations = []
        for target in (values[0] + generator.normal(size=row_count), values[0] + values[1]):
            start = time.process_time()
            find_leakage(columns, target, is_classification=False)
            durations.append(time.process_time() - start)
        print_row(row_count, column_count, *durations)


def main() -> None:
    parts = sys.argv[1:] or ["clean", "development", "held-out", "time"]
    if "clean" in parts:
        measure_real_tables()
    if "development" in parts:
        measure_planted_leaks("Development kind", DEVELOPMENT_KINDS)
    if "held-out" in parts:
        measure_planted_leaks("Held-out kind", HELD_OUT_KINDS)
    if "time" in parts:
        measure_time()


if __name__ == "__main__":
    main()
