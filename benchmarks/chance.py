"""Random binary labels: every score that mltune reports should average 0.5.

Independent labels leave one class slightly larger, and stratified folds repeat that in every fold,
so the majority class has an accuracy above 0.5. With balanced classes it does not.
"""

import os
import sys
from functools import partial

import numpy as np
import pandas as pd

import mltune
from benchmarks.harness import create_empty_directory, get_process_pool, print_row
from mltune.tabular.models import MODELS

ROW_COUNT = 150
COLUMN_COUNT = 8
REPEATS = 50
PORTFOLIO_TRIALS = 20
MEASURES = {
    "`roc_auc`": ("roc_auc", False),
    "`accuracy`": ("accuracy", False),
    "`accuracy`, equal classes": ("accuracy", True),
}
REQUIRED_KEYS = {"estimator": {"class": "sklearn.neighbors.KNeighborsClassifier"}}


def coin_flips(seed: int, is_balanced: bool = False) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, COLUMN_COUNT))).add_prefix("x")
    return frame.assign(
        y=rng.permutation(ROW_COUNT) % 2 if is_balanced else rng.integers(2, size=ROW_COUNT)
    )


def measure_scores(model: str, metric: str, is_balanced: bool, seed: int) -> dict[str, float]:
    spec = {"data": {"target": "y"}, "metric": metric}
    frame = coin_flips(seed, is_balanced)
    directory = create_empty_directory(f"chance-{os.getpid()}")
    if model == "portfolio":
        summary = mltune.tune(
            spec | {"search": {"trials": PORTFOLIO_TRIALS}}, frame, directory, workers=1
        ).summary
        scores = {key: summary["best"][key] for key in ("validation", "corrected", "baseline")}
        return scores | {"ensemble": summary["ensemble"]["validation"]}
    spec["model"] = {"type": model} | REQUIRED_KEYS.get(model, {})
    return {
        "validation": mltune.train(spec, frame, directory, workers=1).summary["best"]["validation"]
    }


def main(models: list[str]) -> None:
    print_row("mean ± standard error", *MEASURES)
    for model in models:
        tables = [
            pd.DataFrame(
                get_process_pool().map(
                    partial(measure_scores, model, metric, is_balanced), range(REPEATS)
                )
            )
            for metric, is_balanced in MEASURES.values()
        ]
        for key in tables[0]:
            cells = (f"{table[key].mean():.3f} ± {table[key].sem():.3f}" for table in tables)
            print_row(f"{model}, {key}", *cells)


if __name__ == "__main__":
    classifiers = [name for name, options in MODELS.items() if "classification" in options.tasks]
    main(sys.argv[1:] or [*classifiers, "portfolio"])
