"""Selects the rows of a file on which one or two models may be scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltune.core.exceptions import InputError, TestRowsUsed
from mltune.core.formatting import format_count
from mltune.core.notes import Note
from mltune.core.serialization import FrozenModel
from mltune.core.types import Array
from mltune.tabular.monitoring.labelled_file import LabelledFile
from mltune.tabular.monitoring.scored_model import ScoredModel
from mltune.tabular.run.ledger import compute_model_digest

# Of a run's test rows. Fewer may be chance duplicates, which must not cause its test evaluation.
MIN_EVALUATED_TEST_FRACTION = 0.1


class ScoredRowCounts(FrozenModel):
    """`total` is the sum of the next four."""

    total: int
    scored: int
    unlabelled: int
    trained: int  # training and validation rows
    reserved: int  # test rows that have no test evaluation
    test: int  # of the scored rows, those that are a model's test rows


@dataclass(frozen=True)
class RowSelection:
    models: list[ScoredModel]  # with the result of any test evaluation that was made
    indices: Array
    counts: ScoredRowCounts
    notes: list[Note]


def select_rows(
    models: Sequence[ScoredModel], files: Sequence[LabelledFile], allow_reuse: bool
) -> RowSelection:
    """`files` has one file as each model reads it. This may make a run's test evaluation.

    Raises:
        InputError: If no row remains.
        TestRowsUsed: If a run's test rows are among the rows, and another model was scored on them.
    """
    partitions = [model.partition_rows(file) for model, file in zip(models, files, strict=True)]
    notes = [note for partition in partitions for note in partition.notes]
    is_trained = np.any([partition.is_trained for partition in partitions], axis=0)
    test_masks = [partition.is_test & ~is_trained for partition in partitions]
    if not is_trained.all():
        for file in files:  # raises for invalid labels, before any test evaluation
            file.select_rows(np.flatnonzero(~is_trained))
    needs_evaluation = list(map(_has_enough_test_rows, models, test_masks, strict=True))
    if all(needs_evaluation) and not allow_reuse:
        _raise_if_evaluations_conflict(models, test_masks)
    is_reserved = np.zeros(len(is_trained), bool)
    evaluated_models = []
    for model, is_test, is_needed in zip(models, test_masks, needs_evaluation, strict=True):
        evaluated, test_notes = model.evaluate_test_set(allow_reuse) if is_needed else (model, [])
        evaluated_models.append(evaluated)
        notes += test_notes
        if not evaluated.provenance.is_test_scored:
            is_reserved |= is_test
    is_scored = ~is_trained & ~is_reserved
    table = files[0].table
    counts = ScoredRowCounts(
        total=len(is_scored) + table.unlabelled_count,
        scored=int(is_scored.sum()),
        unlabelled=table.unlabelled_count,
        trained=int(is_trained.sum()),
        reserved=int(is_reserved.sum()),
        test=int((is_scored & np.any(test_masks, axis=0)).sum()),
    )
    if not counts.scored:
        reason = f"{format_count(counts.trained, 'row')} trained on"
        if counts.reserved:
            reason += f", and {format_count(counts.reserved, 'test row')} with no evaluation"
        message = f"{table.raw.source} has no rows to score: {reason}. Give newer labelled rows."
        raise InputError("\n".join([message, *map(str, notes)]))
    return RowSelection(evaluated_models, np.flatnonzero(is_scored), counts, notes)


def _has_enough_test_rows(model: ScoredModel, is_test: Array) -> bool:
    index = model.provenance.index
    if index is None or not is_test.any():
        return False
    return bool(is_test.sum() >= MIN_EVALUATED_TEST_FRACTION * index.is_test.sum())


def _raise_if_evaluations_conflict(models: Sequence[ScoredModel], test_masks: list[Array]) -> None:
    """The ledger would record the first of two evaluations of the same rows, and then stop."""
    pending = [model for model in models if model.record and not model.provenance.is_test_scored]
    digests = {compute_model_digest(model.directory) for model in pending}
    if len(digests) > 1 and (shared_count := int(np.all(test_masks, axis=0).sum())):
        raise TestRowsUsed(
            f"The data has {format_count(shared_count, 'test row')} of both runs, and neither is "
            "evaluated. A model that is selected on test rows has a biased test score. Compare on "
            "validation rows (without --data), give new rows, or pass --reuse-test, which records "
            "two test evaluations."
        )
