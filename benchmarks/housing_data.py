"""California Housing, standardized and split, for the scripts that `script_wall` tunes."""

import os
from pathlib import Path

import numpy as np

DEFAULT_DATA = Path(__file__).resolve().parents[2] / "shared/data"
TRAINING_ROW_COUNT = 12_000


def load_housing():
    """The training and validation rows. The last column is the target."""
    directory = Path(os.environ.get("MLTUNE_BENCH_DATA", DEFAULT_DATA))
    rows = np.loadtxt(directory / "tables/california_housing.csv.gz", delimiter=",", skiprows=1)
    rows = np.random.default_rng(0).permutation(rows)
    rows = ((rows - rows.mean(0)) / rows.std(0)).clip(-4, 4).astype("float32")
    return rows[:TRAINING_ROW_COUNT], rows[TRAINING_ROW_COUNT:]
