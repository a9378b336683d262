"""`--time 10s` on tables of awkward shapes: wall time, peak memory and run size.

`python -m benchmarks.on_time [wide | widest | classes | many_classes | levels | texts]`
"""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import SCRATCH, print_row
from benchmarks.sizes import measure_fit, table_path
from mltune.run.housekeeping import measure_directory_size

VOCABULARY_SIZE = 20_000


def write_table(name: str, generate: Callable[[], pd.DataFrame]) -> str:
    path = SCRATCH / f"tables/{name}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        generate().to_csv(path, index=False)
    return str(path)


def generate_class_table(class_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=20_000)
    centres = rng.normal(size=(class_count, 20))
    frame = pd.DataFrame(centres[labels] + rng.normal(size=(len(labels), 20)))
    return frame.round(4).add_prefix("x").assign(y=[f"c{label}" for label in labels])


def generate_text_table() -> pd.DataFrame:
    """10,000 texts of 1,000 words, with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY_SIZE, 5))
    vocabulary = np.array(["".join(word) for word in letters])
    frequencies = 1 / np.arange(1, VOCABULARY_SIZE + 1)
    words = rng.choice(VOCABULARY_SIZE, (10_000, 1_000), p=frequencies / frequencies.sum())
    y = rng.normal(size=VOCABULARY_SIZE)[words].sum(1).round(3)
    return pd.DataFrame({"review": [" ".join(vocabulary[row]) for row in words], "y": y})


TABLES: dict[str, tuple[str, Callable[[], str]]] = {
    "wide": ("5,000 x 2,000", partial(table_path, 5_000, 2_000, 0)),
    "widest": ("200 x 22,000", partial(table_path, 200, 22_000, 0)),
    "classes": (
        "20,000 x 20, 100 classes",
        partial(write_table, "classes-100", partial(generate_class_table, 100)),
    ),
    "many_classes": (
        "20,000 x 20, 1,000 classes",
        partial(write_table, "classes-1000", partial(generate_class_table, 1_000)),
    ),
    "levels": ("300,000 x 11, 120,000 levels", partial(table_path, 300_000, 10, 120_000)),
    "texts": ("10,000 texts of 1,000 words", partial(write_table, "texts", generate_text_table)),
}


if __name__ == "__main__":
    print_row("table", "seconds", "peak MiB", "run, MB", "its model, MB")
    for table_name in sys.argv[1:] or TABLES:
        label, get_path = TABLES[table_name]
        seconds, peak = measure_fit("tune", get_path(), {}, "--time", "10s")
        sizes = (
            measure_directory_size(SCRATCH / f"work/sizes/{directory}") / 1e6
            for directory in ("run", "run/model")
        )
        print_row(label, seconds, peak, *sizes)
