"""Single columns as predictors of the target."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.leakage.sample import MIN_ROWS, Sample
from mltune.tabular.data.summary import LeakageRelation

# A column with more levels may identify an entity, such as a store or a patient.
MAX_CATEGORY_LEVELS = 32
MIN_TIED_FRACTION = 0.5
# An identifier says nothing of the target at the next identifier; a measurement does.
MIN_IDENTIFIER_UNTIED_ERROR = 0.25
MIN_PRESENT_FRACTION = 0.2
# Only columns at least this good are examined further.
MAX_EXAMINED_ERROR = 0.25
EXACT_ERROR = 0.01
# So many values at each end are clipped, or one shared outlier would give a perfect correlation.
CLIPPED_VALUES = 3
MAX_LINEAR_ERROR = 0.05
MIN_SCRAMBLED_RANK_ERROR = 0.03


@dataclass(frozen=True)
class Candidate:
    """Columns of a `Sample`, and the relative error with which they predict the target."""

    column_indices: tuple[int, ...]  # the likeliest leak first
    relation: LeakageRelation
    error: float
    # False where legitimate data often has the same pattern, so that it only merits a warning.
    can_block: bool = True


def find_single_candidates(sample: Sample, errors: list[float]) -> list[Candidate]:
    """`errors` holds each column's error on its own."""
    candidates = (
        _examine_column(sample, index, error)
        if error <= MAX_EXAMINED_ERROR
        else _examine_present_rows(sample, index)
        for index, error in enumerate(errors)
    )
    linear_candidates = (
        _examine_linear_fit(sample, index)
        for index, error in enumerate(errors)
        if error > MIN_SCRAMBLED_RANK_ERROR
    )
    return [candidate for candidate in chain(candidates, linear_candidates) if candidate]


def _examine_column(sample: Sample, index: int, error: float) -> Candidate | None:
    values = sample.values[index : index + 1]
    missingness_error = float(sample.estimate_errors(np.isnan(values))[0])
    if missingness_error <= error + EXACT_ERROR and np.isnan(values).any():
        return Candidate((index,), "missingness", min(error, missingness_error))
    if sample.columns[index].rule.kind == "date":
        # A numeric target that follows a date is a trend.
        is_trend = not sample.is_classification
        return None if is_trend else Candidate((index,), "value", error, can_block=False)
    if _is_entity_identifier(sample, index):
        # Entities differ in their mean target in any panel.
        is_reported = sample.is_classification or error <= EXACT_ERROR**2
        return Candidate((index,), "value", error, can_block=False) if is_reported else None
    return Candidate((index,), "value", error)


def _examine_linear_fit(sample: Sample, index: int) -> Candidate | None:
    """Finds a noisy copy of a skewed target, whose noise scrambles the ranks of small values."""
    values = sample.values[index]
    is_numeric = sample.columns[index].rule.kind == "number" and not np.isnan(values).any()
    if sample.is_classification or not is_numeric:
        return None
    feature = _clip_and_centre(values)
    target = _clip_and_centre(sample.target)
    squared_norms = (feature @ feature) * (target @ target)
    error = float(1 - (feature @ target) ** 2 / squared_norms) if squared_norms else 1.0
    if error > MAX_LINEAR_ERROR:
        return None
    return Candidate((index,), "value", error, can_block=False)


def _clip_and_centre(values: Array) -> Array:
    sorted_values = np.sort(values)
    clipped = np.clip(values, sorted_values[CLIPPED_VALUES], sorted_values[-1 - CLIPPED_VALUES])
    return clipped - clipped.mean()


def _is_entity_identifier(sample: Sample, index: int) -> bool:
    level_count = sample.level_counts[index]
    if not MAX_CATEGORY_LEVELS < level_count <= MIN_TIED_FRACTION * sample.row_count:
        return False
    untied_error = sample.estimate_errors(sample.values[index : index + 1], skip_ties=True)[0]
    return bool(untied_error >= MIN_IDENTIFIER_UNTIED_ERROR)


def _examine_present_rows(sample: Sample, index: int) -> Candidate | None:
    """Finds a leak that was filled in for only some of the rows."""
    rows = np.flatnonzero(~np.isnan(sample.values[index]))
    if not max(MIN_ROWS, MIN_PRESENT_FRACTION * sample.row_count) <= len(rows) < sample.row_count:
        return None
    present = Sample(
        columns=[sample.columns[index]],
        values=sample.values[index : index + 1, rows],
        target=sample.target[rows],
        is_classification=sample.is_classification,
        groups=None if sample.groups is None else sample.groups[rows],
    )
    if not present.has_varied_target:
        return None
    error = float(present.estimate_errors(present.values)[0])
    if error > MAX_EXAMINED_ERROR or _examine_column(present, 0, error) is None:
        return None
    return Candidate((index,), "present values", error, can_block=False)
