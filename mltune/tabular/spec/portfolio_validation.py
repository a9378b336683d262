"""Chooses between cross-validation and a holdout for a search with no `model`."""

import math

lazy import pandas as pd

from mltune.core.cpu import count_usable_cores
from mltune.core.task import TaskKind
from mltune.core.types import Json
from mltune.tabular.data.labelled import LabelledTable
from mltune.tuning.options import SearchOptions

MIN_ROWS_FOR_EXTRA_FOLDS = 100
SMALL_ROW_COUNT = 3_000
HOLDOUT_FRACTION = 0.1
ALWAYS_HOLDOUT_CELLS = 2_000_000
# A holdout ranks trials precisely enough from this many rows, and rows outside the largest class.
MIN_HOLDOUT_ROWS = 20_000
MIN_HOLDOUT_MINORITY_ROWS = 4_000
# With more core-seconds than this, five folds still leave time for large configs.
MAX_HOLDOUT_SECONDS_PER_ROW = 0.03
# With fewer core-seconds than this, five folds of the first trial may overrun the limit.
MIN_FOLD_SECONDS_PER_CELL = 1e-5
CELLS_PER_CHARACTER = 0.2
# With fewer core-seconds than this, longer trials gain more than a refit on the holdout's rows.
MIN_REFIT_SECONDS_PER_ROW = 0.002


def choose_validation_scheme(table: LabelledTable, kind: TaskKind, search: SearchOptions) -> Json:
    """Returns `folds` or `validation`. Folds give the ensemble a prediction for every row."""
    frame = table.raw.frame
    if frame.size >= ALWAYS_HOLDOUT_CELLS or _is_holdout_better(table, kind, search):
        return {"validation": HOLDOUT_FRACTION}
    return {"folds": 8 if MIN_ROWS_FOR_EXTRA_FOLDS <= len(frame) < SMALL_ROW_COUNT else 5}


def compute_core_seconds(search: SearchOptions) -> float:
    """Infinite for a repeatable search, whose trials must not depend on `time` or on the cores."""
    if not (search.time and search.never_waits):
        return math.inf
    return search.time * (search.cores or count_usable_cores())


def _is_holdout_better(table: LabelledTable, kind: TaskKind, search: SearchOptions) -> bool:
    frame = table.raw.frame
    row_count = len(frame)
    core_seconds = compute_core_seconds(search)
    if row_count < SMALL_ROW_COUNT or core_seconds == math.inf:
        return False
    cell_count = frame.size + CELLS_PER_CHARACTER * _count_characters(frame)
    is_precise = row_count >= MIN_HOLDOUT_ROWS
    if kind == "classification":
        class_counts = frame[table.special_columns["target"]].value_counts()
        cell_count += row_count * len(class_counts)
        is_precise &= row_count - int(class_counts.max()) >= MIN_HOLDOUT_MINORITY_ROWS
    is_time_scarce = core_seconds < MAX_HOLDOUT_SECONDS_PER_ROW * row_count
    return (is_precise and is_time_scarce) or core_seconds < MIN_FOLD_SECONDS_PER_CELL * cell_count


def _count_characters(frame: pd.DataFrame) -> int:
    return sum(int(cells.str.len().sum()) for _, cells in frame.items() if cells.dtype == "str")
