"""From candidates to findings: which predictors are implausible, given the other columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.leakage.candidates import Candidate, find_single_candidates
from mltune.tabular.data.leakage.dates import find_date_candidates, find_post_outcome_columns
from mltune.tabular.data.leakage.pairs import find_pair_candidates
from mltune.tabular.data.leakage.reference import estimate_reference_error
from mltune.tabular.data.leakage.sample import MIN_ROWS, Sample, draw_sample
from mltune.tabular.data.summary import LeakageFinding
from mltune.tabular.parsing.column import Column


class ErrorLimits(NamedTuple):
    """The largest relative errors at which a candidate is considered."""

    single: float
    pair: float  # lower, as two legitimate columns explain more than one
    near_perfect: float


# With two balanced classes, 1% of wrong labels give a relative error of 0.04, and 5% give 0.19.
CLASSIFICATION_LIMITS = ErrorLimits(single=0.25, pair=0.15, near_perfect=0.06)
# Noise with 10% of the target's standard deviation gives about 0.01, and 30% gives about 0.1.
REGRESSION_LIMITS = ErrorLimits(single=0.1, pair=0.04, near_perfect=0.015)
# At or below this error, a column is reported however good the other columns are.
ALWAYS_REPORTED_ERROR = 0.01
MAX_FINDINGS = 4
# The other columns' error, as a multiple of the candidate's.
MIN_WARNING_RATIO = 4
MIN_BLOCKING_RATIO = 10
MIN_BLOCKING_REFERENCE_ERROR = 0.05
MIN_BLOCKING_OTHER_COLUMNS = 4
# With more strong predictors than this, the task may simply be easy.
MAX_ISOLATED_FINDINGS = 2
# Candidates whose errors round to the same value are ranked by simplicity.
ERROR_DIGITS = 4


def find_leakage(
    columns: Sequence[Column],
    target: Array | None,
    is_classification: bool,
    groups: Array | None = None,
) -> tuple[LeakageFinding, ...]:
    """Finds columns, or pairs of them, that predict `target` implausibly well; strongest first.

    `target` holds class indices or numbers, or is None for clustering. Rows with the same value in
    `groups` are never used to predict each other. The result is deterministic.
    """
    if not columns or target is None or len(target) < MIN_ROWS:
        return ()
    sample = draw_sample(columns, target, is_classification, groups)
    if not sample.has_varied_target:
        return ()
    limits = CLASSIFICATION_LIMITS if is_classification else REGRESSION_LIMITS
    errors = sample.estimate_errors(sample.values).tolist()
    candidates = [
        *find_single_candidates(sample, errors),
        *find_pair_candidates(sample, errors),
        *find_date_candidates(sample, errors),
    ]
    candidates.sort(key=lambda candidate: round(candidate.error, ERROR_DIGITS))
    suspects = _select_suspects(candidates, limits)
    # One leak hides another from a comparison with all other columns, so the longest list is first.
    for count in range(len(suspects), 0, -1):
        reference_error = _estimate_error_without(sample, suspects[:count], candidates, errors)
        weakest = suspects[count - 1]
        stands_out = (
            weakest.error * MIN_WARNING_RATIO <= reference_error
            and (count <= MAX_ISOLATED_FINDINGS or weakest.error <= limits.near_perfect)
            and len(_collect_columns(suspects[:count])) < len(columns)
        )
        if stands_out or _is_exact(weakest):
            return _build_findings(sample, suspects[:count], reference_error, limits)
    return ()


def find_post_outcome_dates(
    columns: Sequence[Column], target: Array, is_classification: bool
) -> set[str]:
    """Returns the names of the date columns that seem to be recorded after the outcome."""
    if len(target) < MIN_ROWS or not any(column.rule.kind == "date" for column in columns):
        return set()
    sample = draw_sample(columns, target, is_classification, None)
    if not sample.has_varied_target:
        return set()
    limits = CLASSIFICATION_LIMITS if is_classification else REGRESSION_LIMITS
    return find_post_outcome_columns(sample, limits.pair)


def _is_exact(candidate: Candidate) -> bool:
    return len(candidate.column_indices) == 1 and candidate.error <= ALWAYS_REPORTED_ERROR


def _select_suspects(candidates: list[Candidate], limits: ErrorLimits) -> list[Candidate]:
    """The best candidates within `limits` that share no column."""
    suspects: list[Candidate] = []
    used_columns: set[int] = set()
    for candidate in candidates:
        limit = limits.single if len(candidate.column_indices) == 1 else limits.pair
        if candidate.error <= limit and used_columns.isdisjoint(candidate.column_indices):
            suspects.append(candidate)
            used_columns.update(candidate.column_indices)
    return suspects[:MAX_FINDINGS]


def _collect_columns(suspects: list[Candidate]) -> set[int]:
    return {index for suspect in suspects for index in suspect.column_indices}


def _estimate_error_without(
    sample: Sample, suspects: list[Candidate], candidates: list[Candidate], errors: list[float]
) -> float:
    """The lowest error, alone, in pairs or together, without each suspect's first column."""
    excluded = {suspect.column_indices[0] for suspect in suspects}
    others = [int(index) for index in np.argsort(errors, kind="stable") if index not in excluded]
    other_errors = [errors[index] for index in others]
    other_errors += [
        candidate.error for candidate in candidates if excluded.isdisjoint(candidate.column_indices)
    ]
    return min([estimate_reference_error(sample, others), *other_errors])


def _build_findings(
    sample: Sample, suspects: list[Candidate], reference_error: float, limits: ErrorLimits
) -> tuple[LeakageFinding, ...]:
    other_column_count = len(sample.columns) - len(_collect_columns(suspects))
    near_perfect_count = sum(suspect.error <= limits.near_perfect for suspect in suspects)
    is_isolated = (
        other_column_count >= MIN_BLOCKING_OTHER_COLUMNS
        and near_perfect_count <= MAX_ISOLATED_FINDINGS
        and reference_error >= MIN_BLOCKING_REFERENCE_ERROR
    )
    max_blocking_error = min(limits.near_perfect, reference_error / MIN_BLOCKING_RATIO)
    return tuple(
        LeakageFinding(
            columns=tuple(sample.columns[index].name for index in suspect.column_indices),
            relation=suspect.relation,
            explained=round(1 - suspect.error, ERROR_DIGITS),
            explained_by_others=round(1 - reference_error, ERROR_DIGITS),
            blocking=is_isolated and suspect.can_block and suspect.error <= max_blocking_error,
        )
        for suspect in suspects
    )
