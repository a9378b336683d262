"""The minimum number of correct digits of `exact` on NIST's certified least-squares problems."""

import json
import re

import numpy as np

import mltune
from benchmarks.harness import DATA, create_empty_directory, print_row

for name, certified in json.loads((DATA / "nist/certified.json").read_text()).items():
    degree = re.search(r"degree (\d+)", certified["model"])
    spec = {
        "data": {"path": DATA / f"nist/{name}.csv", "target": "y", "task": "regression"},
        "split": {"test": 0, "folds": 2},
        "model": {
            "type": "linear",
            "degree": int(degree[1]) if degree else 1,
            "intercept": certified["intercept"],
        },
    }
    run = mltune.train(spec, out=create_empty_directory("nist"))
    coefficients = list(run.summary["best"]["coefficients"].values())
    expected = np.array(list(certified["estimate"].values()))
    error = np.abs(coefficients[-len(expected) :] / expected - 1).max()
    print_row(name, f"{-np.log10(max(error, 1e-15)):.1f}")
