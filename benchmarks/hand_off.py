"""Prediction intervals, and the speed of an ensemble, on the runs that `automl` left.

`python -m benchmarks.hand_off [intervals | speed]`
`python -m benchmarks.hand_off latency DIRECTORY` times the saved runs under any directory.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mltune
from benchmarks.automl import PRESETS, mltune_result
from benchmarks.automl_peers import peer_result
from benchmarks.harness import SCRATCH, geometric_mean, measure_min_seconds, print_row
from benchmarks.tables import ASIDE, REGRESSION, SUITE, write_split_files

LEVEL = 0.9
LATENCY_ROWS = 100


def load_or_train_run(name: str, seconds: int):
    if not (directory := SCRATCH / f"work/automl-{name}-0-{seconds}/run").exists():
        mltune_result(name, seconds)
    return mltune.load(directory)


def measure_mapie(name: str) -> tuple[float, float]:
    """The coverage and mean width of conformalised quantile regression on LightGBM."""
    from lightgbm import LGBMRegressor
    from mapie.regression import ConformalizedQuantileRegressor

    train, test = (pd.read_csv(path) for path in write_split_files(name))
    x = pd.concat([train, test]).drop(columns=SUITE[name].target)
    x = np.column_stack(
        [c if c.dtype.kind in "if" else pd.factorize(c, sort=True)[0] for _, c in x.items()]
    )
    y = train[SUITE[name].target].to_numpy()
    fit_count = int(0.75 * len(train))
    peer = ConformalizedQuantileRegressor(
        LGBMRegressor(objective="quantile", alpha=0.5, n_estimators=300, verbose=-1), LEVEL
    )
    peer.fit(x[:fit_count], y[:fit_count]).conformalize(x[fit_count : len(y)], y[fit_count:])
    low, high = peer.predict_interval(x[len(y) :])[1][:, :, 0].T
    return float(test[SUITE[name].target].between(low, high).mean()), float(np.mean(high - low))


def measure_intervals() -> None:
    print_row("table", "covered", "by third", "mean width", "MAPIE covered", "its width")
    rows = []
    for name in (name for name, table in SUITE.items() if table.task == REGRESSION):
        predictions = load_or_train_run(name, 15).predict_table(
            path := write_split_files(name)[1], interval=LEVEL
        )
        is_covered = pd.read_csv(path)[SUITE[name].target].between(
            predictions["low"], predictions["high"]
        )
        tercile_coverage = is_covered.groupby(
            pd.qcut(predictions["prediction"].rank(method="first"), 3)
        ).mean()
        width = float((predictions["high"] - predictions["low"]).mean())
        peer_coverage, peer_width = measure_mapie(name)
        rows.append([is_covered.mean(), *tercile_coverage, width / peer_width])
        print_row(
            name,
            is_covered.mean(),
            " ".join(f"{value:.3f}" for value in tercile_coverage),
            width,
            peer_coverage,
            peer_width,
        )
    print_row(
        "mean", *np.mean(rows, 0)[:4], "width over MAPIE's", geometric_mean(np.array(rows)[:, 4])
    )


def measure_speed() -> None:
    """One row is the median of 100 rows. The batch is all test rows, from a DataFrame."""
    print_row("table", "members", "one row, ms", "batch, s", "AutoGluon", "1,000 explained, s")
    ratios = []
    for name in SUITE:
        run = load_or_train_run(name, 60)
        rows = pd.read_csv(write_split_files(name)[1])
        run.predict(rows[:300])
        row_seconds = [
            measure_min_seconds(partial(run.predict, row), 1)
            for row in rows[:100].to_dict("records")
        ]
        batch = measure_min_seconds(partial(run.predict, rows), 2)
        best_peer = min(
            (peer_result(tool, name) for tool in PRESETS), key=lambda result: result["error"]
        )
        peer_seconds = best_peer.get("predict_seconds", np.nan)
        sample = rows.sample(1000, replace=True, random_state=0)
        explained = (
            measure_min_seconds(partial(run.contributions, sample), 1) if name in ASIDE else ""
        )
        print_row(
            name,
            len(run._model.members),
            1e3 * np.median(row_seconds),
            batch,
            peer_seconds,
            explained,
        )
        if np.isfinite(peer_seconds):
            ratios.append(peer_seconds / batch)
    print_row("AutoGluon's batch over mltune's", geometric_mean(ratios), "minimum", min(ratios))


def measure_latency(directory: Path) -> None:
    """Each run predicts distinct rows of its own table, one dict at a time, after one warm-up."""
    print_row("run", "members", "median, ms", "90th percentile, ms")
    medians = []
    for path in sorted(directory.rglob("run.db")):
        run = mltune.load(path.parent)
        if not isinstance(run, mltune.Run) or run.record.state.final is None:
            continue
        frame = pd.read_csv(run.record.spec.data.path, nrows=LATENCY_ROWS + 1)
        warm_up_row, *rows = frame.to_dict("records")
        run.predict(warm_up_row)
        milliseconds = [1e3 * measure_min_seconds(partial(run.predict, row), 1) for row in rows]
        medians.append(np.median(milliseconds))
        name = path.parent.relative_to(directory)
        print_row(name, len(run._model.members), medians[-1], np.quantile(milliseconds, 0.9))
    if not medians:
        sys.exit(f"{directory} has no finished run on a table.")
    print_row("median", np.median(medians), "maximum", max(medians))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["latency", directory]:
            measure_latency(Path(directory))
        case parts:
            for part in parts or ["intervals", "speed"]:
                {"intervals": measure_intervals, "speed": measure_speed}[part]()
