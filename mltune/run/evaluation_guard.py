"""Decides whether a test evaluation is new, a repetition or a reuse, and records it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from mltune.core.exceptions import TestRowsUsed
from mltune.core.formatting import format_count
from mltune.core.types import Array
from mltune.run.summary import EvaluationResult
from mltune.storage.evaluations import Evaluation, ModelIdentity, ScoredTarget
from mltune.storage.ledger import Ledger, StoreWriter


@dataclass(frozen=True)
class EvaluationRequest:
    run_directory: Path
    model: ModelIdentity
    row_ids: Array
    allow_reuse: bool
    # Other ids of the same rows, from versions of the table that were not linked when saved.
    alias_ids: list[Array] = field(default_factory=list)
    target: ScoredTarget | None = None
    save_snapshot: StoreWriter | None = None  # None for a script, whose rows are not visible
    table_key: str | None = None


def evaluate_once(
    ledger: Ledger,
    request: EvaluationRequest,
    history: Sequence[Evaluation],
    compute_score: Callable[[], EvaluationResult],
) -> EvaluationResult:
    """The recorded result, or that of `compute_score` with `look` and `reused_rows` set.

    The caller holds a ledger lock from before it reads `history`, so racing commands make one
    evaluation. `compute_score` runs outside any transaction, and its result is recorded before it
    is returned. Raises `TestRowsUsed` if another model was scored on any of the rows.
    """
    is_reused = np.zeros(len(request.row_ids), bool)
    earlier = []
    for evaluation in history:
        is_shared = np.zeros(len(request.row_ids), bool)
        for row_ids in (request.row_ids, *request.alias_ids):
            is_shared |= evaluation.find_reused_rows(row_ids, request.target)
        has_same_rows = is_shared.all() and len(is_shared) == len(evaluation.row_ids)
        if has_same_rows and request.model.is_equivalent(evaluation.model):
            return _repeat_evaluation(request, evaluation, compute_score)
        if is_shared.any():
            is_reused |= is_shared
            earlier.append(evaluation)
    reused_count = int(is_reused.sum())
    if earlier and not request.allow_reuse:
        raise _build_reuse_error(request, earlier, reused_count)
    ledger.require_writable()
    counts = {"look": len(earlier) + 1, "reused_rows": reused_count}
    result = compute_score().model_copy(update=counts)
    evaluation = Evaluation(
        run=str(request.run_directory),
        time=f"{datetime.now(UTC):%Y-%m-%d %H:%M UTC}",
        row_ids=request.row_ids,
        model=request.model,
        result=result.to_json(),
        target=request.target,
        table_key=request.table_key,
    )
    ledger.add_evaluation(evaluation, request.save_snapshot)
    return result


def _repeat_evaluation(
    request: EvaluationRequest,
    evaluation: Evaluation,
    compute_score: Callable[[], EvaluationResult],
) -> EvaluationResult:
    """An equivalent model with another digest keeps the count, but is scored again."""
    recorded = EvaluationResult.model_validate(evaluation.result)
    if request.model.digest == evaluation.model.digest:
        return recorded
    counts = {"look": recorded.look, "reused_rows": recorded.reused_rows}
    return compute_score().model_copy(update=counts)


def _build_reuse_error(
    request: EvaluationRequest, earlier: Sequence[Evaluation], reused_count: int
) -> TestRowsUsed:
    subject = f"{reused_count:,} of these {format_count(len(request.row_ids), 'test row')} were"
    if request.save_snapshot is None:
        subject = "This test command was"
    return TestRowsUsed(
        f"{subject} already scored by {earlier[0].run} on {earlier[0].time}, with another model, "
        "threshold, metric or version of the data. A score that is selected after seeing another "
        "is biased. Compare models on validation rows (`mltune report`), get new test rows, or "
        f"pass --reuse-test, which records this as test evaluation {len(earlier) + 1}."
    )
