"""Scoring and comparing runs and exports on new labelled rows."""

import os
from collections.abc import Sequence
from pathlib import Path

from mltune.api.export import CARD_FILE
from mltune.api.predictor import Predictor, Table
from mltune.api.run import Run, load_predictor
from mltune.core.cpu import limit_blas_threads
from mltune.core.types import Json
from mltune.run.directory import PathLike
from mltune.tabular.io.frames import to_frame
from mltune.tabular.io.sources import Source
from mltune.tabular.monitoring.comparison import compare_on_data
from mltune.tabular.monitoring.evaluation import evaluate_on_data
from mltune.tabular.monitoring.scored_model import ScoredModel
from mltune.tabular.run.record import TableRecord


def evaluate(
    model: Predictor | PathLike,
    data: Table,
    by: str | Sequence[str] = (),
    reuse_test: bool = False,
    **reading: object,
) -> Json:
    """Scores a run or an export on the labelled rows of `data` that it did not train on.

    If `data` has test rows of a run that is not evaluated, this makes its test evaluation first.

    Args:
        model: A run or an export, or its path.
        data: A table with the model's inputs and its target.
        by: Columns by whose values, or calendar periods, the score is broken down.
        reuse_test: Whether to score test rows on which another model was scored.
        **reading: `data` keys for reading a file, such as `encoding`.

    Returns:
        The output of `mltune evaluate --data --json`. The score is `["test"]["value"]`.

    Raises:
        InputError: If `data` lacks a column, has an invalid cell, or has no row to score.
        TestRowsUsed: If `data` has test rows that another model was scored on.
    """
    with limit_blas_threads():
        return evaluate_on_data(
            load_scored_model(model),
            _to_source(data),
            by=[by] if isinstance(by, str) else by,
            allow_reuse=reuse_test,
            reading=reading,
        ).to_json()


def compare(
    old: Predictor | PathLike,
    new: Predictor | PathLike,
    data: Table,
    reuse_test: bool = False,
    **reading: object,
) -> Json:
    """Computes the paired difference of two models on the rows that neither trained on.

    Args:
        old: A run or an export, or its path. Its metric is used.
        new: The candidate to replace it.
        data: A table with both models' inputs and their target.
        reuse_test: Whether to score test rows on which another model was scored.
        **reading: `data` keys for reading a file, such as `encoding`.

    Returns:
        The output of `mltune compare --data --json`. `["difference"]["verdict"]` is "better",
        "worse" or "within noise".

    Raises:
        InputError: As `evaluate` does, or if the targets, tasks or classes differ.
        TestRowsUsed: As `evaluate` does.
    """
    with limit_blas_threads():
        return compare_on_data(
            load_scored_model(old),
            load_scored_model(new),
            _to_source(data),
            allow_reuse=reuse_test,
            reading=reading,
        ).to_json()


def load_scored_model(model: Predictor | PathLike) -> ScoredModel:
    predictor = model if isinstance(model, Predictor) else load_predictor(model)
    if not isinstance(predictor, Run):
        card_path = predictor.folder / CARD_FILE
        return ScoredModel.from_export(predictor.folder, predictor._model, card_path)
    # The run may have been evaluated or extended since it was loaded.
    record = TableRecord.read(predictor.folder)
    run = Run(record, predictor._document)
    return ScoredModel.from_run(record, run._get_summarized_model(), run._document)


def _to_source(data: Table) -> Source:
    return Path(data) if isinstance(data, str | os.PathLike) else to_frame(data)
