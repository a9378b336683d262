"""A run's model explained on its validation rows. No test row is read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.notes import Note
from mltune.core.serialization import FrozenModel, Notes
from mltune.core.types import Array
from mltune.tabular.evaluation.breakdown import rank_series
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.inspection.columns import (
    MAX_PERMUTATIONS,
    PartialDependence,
    compute_importance,
    compute_partial_dependence,
)
from mltune.tabular.inspection.fold_models import ValidationFold, load_validation_folds
from mltune.tabular.inspection.forecast_inputs import compute_forecast_importance
from mltune.tabular.inspection.segments import (
    Segment,
    score_assigned_segments,
    score_segments,
    score_thresholds,
)
from mltune.tabular.metrics import Scorer
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.record import TableRecord
from mltune.tabular.series.backtest import Backtest

CELL_BUDGET = 40_000_000  # rows x columns x permutations
MIN_ROWS = 200
MAX_ROWS = 3_000
MAX_EFFECTS = 20
MAX_HORIZON_SEGMENTS = 12
MAX_SERIES_SEGMENTS = 10


class Explanation(FrozenModel):
    metric: str
    importance_metric: str
    rows: int  # on which columns were permuted
    importance: dict[str, float]
    effects: dict[str, PartialDependence]
    segments: dict[str, list[Segment]]
    thresholds: list[dict[str, float]] | None
    notes: Notes


def explain(
    record: TableRecord,
    model: FinalModel,
    by: Sequence[str] = (),
    max_effects: int = MAX_EFFECTS,
    top_segment_count: int = 0,
) -> Explanation:
    """Scores are segmented by the columns in `by` and the `top_segment_count` most important."""
    if model.out_of_fold is None:
        raise InputError("Clusters have no target, so there is nothing to explain.")
    if record.spec.forecast:
        return _explain_forecast(record, model, by)
    features = {feature.name: feature for feature in model.schema.features}
    dataset, columns, _ = record.reload_unchanged_table(
        [*by, *features] if top_segment_count else by
    )
    scorer = model.scorer.without_code
    max_rows = CELL_BUDGET // len(features) // min(len(features), MAX_PERMUTATIONS)
    folds = load_validation_folds(
        record, model, dataset, int(np.clip(max_rows, MIN_ROWS, MAX_ROWS))
    )
    # A piecewise-constant metric barely changes when a minor feature is permuted.
    importance_scorer = scorer.get_smooth_scorer(model.probabilities)
    importance = compute_importance(folds, importance_scorer)
    effects = {
        name: effect
        for name in list(importance)[:max_effects]
        if (effect := compute_partial_dependence(folds[0], features[name]))
    }

    feature_columns = {column.name: column for column in columns[len(by) :]}
    top_names = [name for name in list(effects)[:top_segment_count] if name in feature_columns]
    segment_columns = columns[: len(by)] + [feature_columns[name] for name in top_names]
    rows = ScoringRows.from_validation(dataset)
    segments = {
        column.name: score_segments(
            column.take(dataset.validation_rows), scorer, rows, model.out_of_fold
        )
        for column in segment_columns
    }

    notes = _list_warnings(model, folds[0])
    if len(importance) < len(features):
        notes.append(
            Note.info("Columns were permuted in groups, and singly within the important groups.")
        )
    is_binary = model.task.positive is not None
    return Explanation(
        metric=scorer.name,
        importance_metric=importance_scorer.name,
        rows=sum(len(fold.rows) for fold in folds),
        importance=importance,
        effects=effects,
        segments=segments,
        thresholds=score_thresholds(scorer, rows, model.out_of_fold) if is_binary else None,
        notes=tuple(notes),
    )


def _list_warnings(model: FinalModel, fold: ValidationFold) -> list[Note]:
    messages = []
    if fold.is_in_sample:
        messages.append(
            "The checkpoints were deleted, so importance is from the refit's training rows."
        )
    if (scorer := model.scorer.without_code) != model.scorer:
        messages.append(f"Scores are {scorer.name}; name the spec to use the custom metric.")
    return list(map(Note.warning, messages))


def _explain_forecast(record: TableRecord, model: FinalModel, by: Sequence[str]) -> Explanation:
    dataset, columns, _ = record.reload_unchanged_table(by)
    scorer = model.scorer.without_code
    [fold] = load_validation_folds(record, model, dataset, max_rows=1)
    importance, row_count = compute_forecast_importance(fold.model, dataset.get_series(), scorer)
    rows = ScoringRows.from_validation(dataset)
    y_pred = np.asarray(model.out_of_fold)
    segments = _segment_backtest(dataset.build_backtest(), scorer, rows, y_pred)
    for column in columns:
        validation_column = column.take(dataset.validation_rows)
        segments[column.name] = score_segments(validation_column, scorer, rows, y_pred)
    return Explanation(
        metric=scorer.name,
        importance_metric=scorer.name,
        rows=row_count,
        importance=importance,
        effects={},
        segments=segments,
        thresholds=None,
        notes=tuple(_list_warnings(model, fold)),
    )


def _segment_backtest(
    backtest: Backtest, scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> dict[str, list[Segment]]:
    """Returns scores by ranges of steps, and for the worst series."""
    leads = np.arange(1, backtest.leads.max() + 1)
    ranges = np.array_split(leads, min(len(leads), MAX_HORIZON_SEGMENTS))
    names = [f"{steps[0]} to {steps[-1]}" if len(steps) > 1 else f"{steps[0]}" for steps in ranges]
    indices = np.searchsorted([steps[-1] for steps in ranges], backtest.leads)
    ranked_series = rank_series(scorer, rows, y_pred, backtest).index[:MAX_SERIES_SEGMENTS]
    step_rows = rows
    if len(ranked_series) > len(backtest.windows):  # a step has only one time in each window
        step_rows = replace(rows, groups=backtest.series_indices, is_time_split=False)
    segments = {"steps ahead": score_assigned_segments(indices, names, scorer, step_rows, y_pred)}
    if len(ranked_series) > 1:
        ranks = ranked_series.get_indexer(pd.Index(backtest.series_indices))
        is_listed = ranks >= 0
        names = [backtest.series_names[index] for index in ranked_series]
        segments["worst series"] = score_assigned_segments(
            ranks[is_listed], names, scorer, rows.take(is_listed), y_pred[is_listed]
        )
    return segments
