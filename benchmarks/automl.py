"""Test error with no spec, compared with FLAML, AutoGluon and published results.

`python -m benchmarks.automl [aside | development | longer | peers | published | overhead]`
"""

import json
import sys
import time

import numpy as np

from benchmarks.automl_peers import peer_result
from benchmarks.harness import (
    MLTUNE,
    create_empty_directory,
    geometric_mean,
    print_row,
    time_process,
)
from benchmarks.tables import ASIDE, JUDGED, KINDS, SUITE, TABLES, write_split_files

PRESETS = ("autogluon", "autogluon-v150")


def mltune_result(name: str, seconds: int, *settings: str, seed: int = 0) -> tuple[dict, float]:
    """Returns the test result, and the wall time of `tune`."""
    table = TABLES[name]
    train, test = write_split_files(name, seed)
    directory = create_empty_directory(f"automl-{name}-{seed}-{seconds}")
    keys = {
        "data.task": table.task,
        "split.test": test,
        "split.group": table.group,
        "split.time": table.time,
        # All tools get the same rows, duplicates across the two files included.
        "split.independent": not (table.group or table.time),
    }
    settings = (*(f"{key}={value}" for key, value in keys.items() if value), *settings)
    command = ["tune", "--data", train, "--target", table.target, "--time", seconds, "--out", "run"]
    wall = time_process(
        [*MLTUNE, *command, *(f"--set={setting}" for setting in settings)], directory
    )[0]
    return json.loads(time_process([*MLTUNE, "evaluate", "run", "--json"], directory)[1])[
        "test"
    ], wall


def compare_with_peers() -> None:
    print_row("table", "FLAML", "AutoGluon", "mltune 60 s", "mltune 30 s", "peer s", "mltune s")
    rows = []
    for name in JUDGED:
        peers = [peer_result(tool, name) for tool in ("flaml", "autogluon")]
        mltune_results = [mltune_result(name, seconds) for seconds in (60, 30)]
        rows.append(
            [*(peer["error"] for peer in peers), *(test["value"] for test, _ in mltune_results)]
        )
        walls = [peer["seconds"] for peer in peers], [wall for _, wall in mltune_results]
        accuracy = (
            [f"accuracy {mltune_results[0][0]['metrics']['accuracy']:.4f}"]
            if name == "adult"
            else []
        )
        print_row(
            name, *rows[-1], *(", ".join(f"{s:.1f}" for s in times) for times in walls), *accuracy
        )
    errors = np.array(rows)
    print_row("against AutoGluon", *(geometric_mean(column / errors[:, 1]) for column in errors.T))
    print_row("tables won at 60 s", *(errors[:, 2:3] < errors[:, :2]).sum(0), f"of {len(errors)}")


def compare_on_suite(names: list[str], times: tuple[int, ...], splits: int) -> None:
    """AutoGluon gets 60 s, and the better of two presets. Small tables get all `splits`."""
    print_row(
        "table", "kind", "best_quality", "v150", *(f"mltune {seconds} s" for seconds in times)
    )
    ratios = {}
    for name in names:
        seeds = range(splits if len(TABLES[name].read()) < 5_000 else 1)
        peers = [[peer_result(tool, name, 60, seed) for seed in seeds] for tool in PRESETS]
        mltune_results = [
            [mltune_result(name, seconds, seed=seed) for seed in seeds] for seconds in times
        ]
        peer_errors = [float(np.mean([run["error"] for run in runs])) for runs in peers]
        errors = [float(np.mean([test["value"] for test, _ in runs])) for runs in mltune_results]
        walls = [runs[0]["seconds"] for runs in peers] + [runs[0][1] for runs in mltune_results]
        ratios[name] = np.array(errors) / min(peer_errors)
        print_row(
            name,
            KINDS[name],
            *peer_errors,
            *errors,
            " ".join(f"{seconds:.0f}" for seconds in walls),
        )
    for label, kinds in (
        ("plain", ["plain"]),
        ("other", ["levels", "text"]),
        ("all", KINDS.values()),
    ):
        if selected_ratios := [ratio for name, ratio in ratios.items() if KINDS[name] in kinds]:
            print_row(
                f"against AutoGluon, {label}", *map(geometric_mean, np.array(selected_ratios).T)
            )


def compare_at_longer_limit() -> None:
    """At 300 s, AutoGluon has the preset that was better at 60 s."""
    print_row("table", "AutoGluon 300 s", "mltune 60 s", "mltune 300 s")
    for name in ("king_county", "videogame_sales"):
        preset = min(PRESETS, key=lambda tool: peer_result(tool, name)["error"])
        mltune_errors = [mltune_result(name, seconds)[0]["value"] for seconds in (60, 300)]
        print_row(name, peer_result(preset, name, 300)["error"], *mltune_errors)


def compare_with_published() -> None:
    """`compare_with_peers` has the portfolio's first California split and its Adult accuracy."""
    mlp_settings = ("model=mlp", "final=ensemble")
    for label, settings, seeds in (("portfolio", (), (1, 2)), ("mlp", mlp_settings, (0, 1, 2))):
        scores = [
            mltune_result("california", 60, *settings, seed=seed)[0]["value"] for seed in seeds
        ]
        print_row(f"California RMSE, {label}, splits {seeds}", *scores)
    print_row(
        "Adult accuracy, mlp", mltune_result("adult", 60, *mlp_settings)[0]["metrics"]["accuracy"]
    )


def measure_boosting_overhead() -> None:
    """The same fits, each stopped early by LightGBM itself, on one binned set."""
    import lightgbm

    import mltune
    from mltune.tabular.models import boosting_binning, parse_model_options
    from mltune.tabular.preprocessing.encoder import encode_fold
    from mltune.tabular.spec.plan import make_plan
    from mltune.tabular.spec.sections import parse_spec

    for name in ("california", "adult"):
        spec = {"data": {"path": str(write_split_files(name)[0]), "target": TABLES[name].target}}
        spec |= {
            "model": "boosting",
            "search": {"strategy": "random", "trials": 12},
            "final": "best",
        }
        start = time.perf_counter()
        run = mltune.tune(spec, out=create_empty_directory("boosting"), workers=1)
        mltune_seconds = time.perf_counter() - start

        dataset = make_plan(parse_spec(spec), "tune").dataset
        fold = dataset.get_fold(0)
        data = encode_fold(fold, boosting_binning.ENCODING)
        start = time.perf_counter()
        y = [
            rows.target / (1 if dataset.task.classes else fold.train.target.std())
            for rows in (fold.train, fold.validation)
        ]
        categories = list(range(len(data.encoder.centres), data.train.shape[1]))
        train = lightgbm.Dataset(data.train, y[0], categorical_feature=categories)
        valid = train.create_valid(data.validation, y[1])
        for trial, trees in zip(run.trials["trial"], run.trials["budget"], strict=True):
            parameters = parse_model_options(run.record.results.configs[trial]).build_parameters(
                dataset.task
            )
            del parameters["metric"]
            lightgbm.train(
                parameters,
                train,
                trees,
                [valid],
                callbacks=[lightgbm.early_stopping(trees, verbose=False)],
            )
        lightgbm_seconds = time.perf_counter() - start
        print_row(
            name,
            "mltune",
            mltune_seconds,
            "LightGBM",
            lightgbm_seconds,
            f"{mltune_seconds / lightgbm_seconds - 1:+.0%}",
        )


if __name__ == "__main__":
    benchmarks = {
        "peers": compare_with_peers,
        "published": compare_with_published,
        "overhead": measure_boosting_overhead,
    }
    benchmarks["aside"] = lambda: compare_on_suite(ASIDE, (60, 15), 3)
    benchmarks["development"] = lambda: compare_on_suite(
        [name for name in SUITE if name not in ASIDE], (60,), 1
    )
    benchmarks["longer"] = compare_at_longer_limit
    for benchmark_name in sys.argv[1:] or benchmarks:
        benchmarks[benchmark_name]()
