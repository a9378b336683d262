"""Every command, model and strategy on synthetic tables of four shapes; and growth with size.

`python -m benchmarks.sizes [growth | small | large | wide | levels | report]`
"""

import json
import os
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

import mltune
from benchmarks.harness import (
    MLTUNE,
    SCRATCH,
    create_empty_directory,
    measure_min_seconds,
    print_row,
    time_process,
)
from mltune.tabular.preprocessing.encoder import EncodingOptions, encode_fold
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec
from mltune.tuning.strategies import STRATEGIES

# rows, numeric columns, levels of one more column
SHAPES = {
    "small": (500, 10, 5),
    "large": (1_000_000, 30, 0),
    "wide": (5_000, 2_000, 0),
    "levels": (200_000, 10, 50_000),
}
# Budgets are fixed, so that the times compare across shapes.
MODELS: dict[str, dict] = {
    "linear": {"model": "linear"},
    "mlp": {"model": {"width": 64}, "optimizer": {"epochs": 3}},
    "boosting": {"model": {"type": "boosting", "trees": 30}},
    "forest": {"model": {"type": "forest", "trees": 10}},
    "gp": {"model": "gp"},
    "kernel": {"model": "kernel"},
    "kmeans": {"model": "kmeans"},
    "estimator": {"model": {"type": "estimator", "class": "sklearn.linear_model.Ridge"}},
}
SEARCH_SECTIONS: dict = {
    "model": "linear",
    "optimizer": {"type": "adam", "epochs": 3, "learning_rate": {"log": [1e-4, 1e-2]}},
}


def table_path(rows: int, columns: int, levels: int) -> str:
    path = SCRATCH / f"tables/made-{rows}-{columns}-{levels}.csv"
    if not path.exists():
        rng = np.random.default_rng(0)
        x = rng.normal(size=(columns, rows)).round(5)
        cells = {f"x{index}": column for index, column in enumerate(x)}
        y = x[0] + np.sin(2 * x[1]) + x[2] * x[3] + rng.normal(0, 0.3, rows)
        if levels:
            codes = rng.permutation(rows) % levels
            cells["shop"] = np.char.add("s", codes.astype(str))
            y = y + rng.normal(size=levels)[codes]
        path.parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(pa.table(cells | {"y": y.round(5)}), path)
    return str(path)


def measure_command(*argv) -> tuple[float, float]:
    """Seconds and peak MiB of a command, under a small parent: it inherits its parent's peak."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    seconds, peak = time_process(
        [sys.executable, "-c", launcher, *MLTUNE, *argv], SCRATCH / "work/sizes"
    )
    return seconds, float(peak)


def measure_fit(command: str, path: str, sections: dict, *argv) -> tuple[float, float]:
    spec = {"data": {"path": path, "target": "y"}} | sections
    (create_empty_directory("sizes") / "spec.yaml").write_text(json.dumps(spec))
    return measure_command(command, "spec.yaml", "--out", "run", *argv)


def time_cli_and_api(command: str, path: str, sections: dict) -> str:
    """Seconds through the command line and through Python, where the libraries are loaded."""
    try:
        start = time.perf_counter()
        getattr(mltune, command)(
            {"data": {"path": path, "target": "y"}} | sections, out=create_empty_directory("api")
        )
        in_python = time.perf_counter() - start
    except mltune.InputError:
        return "rejected"
    return f"{measure_fit(command, path, sections)[0]:.1f} / {in_python:.1f}"


def measure_shape(name: str) -> None:
    path = table_path(*SHAPES[name])
    for model, sections in MODELS.items():
        print_row(name, f"train {model}", time_cli_and_api("train", path, sections))
    for strategy in STRATEGIES:
        search = {"strategy": strategy, "trials": 6, "rungs": 2, "grid_points": 6}
        print_row(
            name,
            f"tune {strategy}",
            time_cli_and_api("tune", path, SEARCH_SECTIONS | {"search": search}),
        )
    os.environ["MLTUNE_LEDGER"] = str(create_empty_directory("ledger") / "ledger.db")
    run = mltune.load(SCRATCH / "work/api")
    commands = {
        ("evaluate", "run"): run.evaluate,
        ("predict", "run", path, "-o", "out.csv"): lambda: run.predict(path),
        ("report", "run"): run.report,
    }
    for argv, call in commands.items():
        print_row(
            name, argv[0], f"{measure_command(*argv)[0]:.1f} / {measure_min_seconds(call, 1):.1f}"
        )
    print_row(name, "init", f"{measure_command('init', path, '--target', 'y')[0]:.1f}")
    seconds = 30 if name == "large" else 10
    print_row(
        name,
        f"tune --time {seconds}s",
        f"{measure_fit('tune', path, {}, '--time', seconds)[0]:.1f}",
    )


def measure_growth() -> None:
    tiny, small, large = (table_path(rows, 30, 0) for rows in (200, 100_000, 1_000_000))

    def encode() -> None:
        plan = make_plan(parse_spec({"data": {"path": large, "target": "y"}}), "train")
        encode_fold(plan.dataset.get_fold(0), EncodingOptions("standard"))

    mltune_seconds = measure_min_seconds(encode, 2)
    pandas_seconds = measure_min_seconds(lambda: pd.read_csv(large), 2)
    print_row(
        "read and encode",
        mltune_seconds,
        "pandas.read_csv",
        pandas_seconds,
        mltune_seconds / pandas_seconds,
    )
    table_mib = 1_000_000 * 30 * 4 / 2**20
    for model in ("linear", "boosting", "mlp"):
        (_, base), small_result, large_result = (
            measure_fit("train", path, MODELS[model]) for path in (tiny, small, large)
        )
        print_row(
            model,
            "seconds",
            small_result[0],
            large_result[0],
            "MiB",
            base,
            small_result[1],
            large_result[1],
            "tables",
            (large_result[1] - base) / table_mib,
        )
    seconds, peak = measure_command("predict", "run", large, "-o", "out.csv")
    out = SCRATCH / "work/sizes/out.csv"
    written = pd.read_csv(out)
    pandas_seconds += measure_min_seconds(lambda: written.to_csv(out, index=False), 1)
    print_row(
        "predict",
        seconds,
        "pandas in and out",
        pandas_seconds,
        seconds / pandas_seconds,
        "MiB",
        peak,
        "at a tenth",
        measure_command("predict", "run", small, "-o", "out.csv")[1],
    )
    peaks = [
        measure_fit(
            "tune", small, SEARCH_SECTIONS | {"search": {"strategy": "random", "trials": n}}
        )[1]
        for n in (20, 200)
    ]
    print_row("MiB at 20 and 200 trials", *peaks)


def measure_large_report() -> None:
    optimizer = SEARCH_SECTIONS["optimizer"] | {"beta1": {"uniform": [0.5, 0.99]}}
    sections = {
        "model": {"type": "linear", "l2": {"log": [1e-6, 1]}},
        "optimizer": optimizer,
        "split": {"validation": 0.2},
    }
    tuning = measure_fit(
        "tune",
        table_path(*SHAPES["small"]),
        sections | {"search": {"strategy": "random", "trials": 5_000}},
    )[0]
    seconds = measure_command("report", "run")[0]
    print_row(
        "5,000 trials: tune",
        tuning,
        "report",
        seconds,
        "MB",
        (SCRATCH / "work/sizes/run/report.html").stat().st_size / 1e6,
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["growth", *SHAPES, "report"]:
        if part in SHAPES:
            measure_shape(part)
        else:
            {"growth": measure_growth, "report": measure_large_report}[part]()
