"""Validation scores by the values of a column, and by threshold."""

from dataclasses import replace

import numpy as np

from mltune.core.formatting import format_number
from mltune.core.serialization import OMITTED_IF_NONE, FrozenModel, Number
from mltune.core.types import Array
from mltune.tabular.evaluation.interval import compute_confidence_interval
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.parsing.column import Column
from mltune.tabular.parsing.dates import format_date

MAX_LEVELS = 12
QUANTILE_BIN_COUNT = 5  # for a numeric column with more than MAX_LEVELS values
THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class ClassRates(FrozenModel):
    """Weighted fractions predicted as `label`: of all rows, of its rows, and of the others."""

    label: str
    selection_rate: Number
    tpr: Number
    fpr: Number


class Segment(FrozenModel):
    segment: str
    rows: int
    value: Number
    low: Number
    high: Number
    # For the positive class; or with more than two classes, for each against the rest.
    rates: list[ClassRates] | None = OMITTED_IF_NONE


def _compute_class_rates(
    scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> list[ClassRates] | None:
    task = scorer.task
    if not task.classes:
        return None
    labels = scorer.predict_labels(y_pred)
    weights = np.ones(len(labels)) if rows.weights is None else rows.weights

    def compute_rate(index: int, mask: Array) -> float | None:
        total = weights[mask].sum()
        return float(weights[mask & (labels == index)].sum() / total) if total else None

    return [
        ClassRates(
            label=task.classes[index],
            selection_rate=compute_rate(index, np.ones(len(labels), bool)),
            tpr=compute_rate(index, np.asarray(rows.y_true) == index),
            fpr=compute_rate(index, np.asarray(rows.y_true) != index),
        )
        for index in (range(len(task.classes)) if task.positive is None else [task.positive])
    ]


def _segment_by_level(column: Column) -> tuple[Array, list[str]]:
    """Return each row's segment index, and the segment names, of which `(missing)` is the last."""
    frequencies = np.bincount(column.values[~column.missing], minlength=1)
    top_levels = np.argsort(-frequencies, kind="stable")[:MAX_LEVELS]
    level_segments = np.full(len(column.levels) + 1, len(top_levels))
    level_segments[top_levels] = np.arange(len(top_levels))
    level_names = (*column.levels, "")
    names = [level_names[level] for level in top_levels] + ["(other)"]
    indices = np.where(column.missing, len(names), level_segments[column.values])
    return indices, [*names, "(missing)"]


def _segment_by_range(column: Column) -> tuple[Array, list[str]]:
    """As `_segment_by_level`, for numbers and dates."""
    present = column.values[~column.missing]
    upper_bounds = np.unique(present)
    if len(upper_bounds) > MAX_LEVELS:
        levels = np.arange(1, QUANTILE_BIN_COUNT + 1) / QUANTILE_BIN_COUNT
        upper_bounds = np.unique(np.quantile(present, levels, method="lower"))
    indices = upper_bounds.searchsorted(column.values)
    format_value = format_date if column.rule.kind == "date" else format_number
    names = []
    for index, upper_bound in enumerate(upper_bounds):
        low = format_value(float(column.values[indices == index].min()))
        high = format_value(float(upper_bound))
        names.append(low if low == high else f"{low} to {high}")
    return indices, [*names, "(missing)"]


def score_segments(
    column: Column, scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> list[Segment]:
    segment_rows = _segment_by_level if column.rule.kind == "text" else _segment_by_range
    indices, names = segment_rows(column)
    return score_assigned_segments(indices, names, scorer, rows, y_pred)


def score_assigned_segments(
    indices: Array, names: list[str], scorer: Scorer, rows: ScoringRows, y_pred: Array
) -> list[Segment]:
    """`indices` has each row's segment, as an index into `names`."""
    segments = []
    for index in np.unique(indices):
        mask = indices == index
        subset = rows.take(mask)
        score = float(scorer.score(np.asarray(subset.y_true), y_pred[mask], subset.weights))
        bounds = compute_confidence_interval(scorer, subset, y_pred[mask], score)
        segments.append(
            Segment(
                segment=names[index],
                rows=len(subset.hashes),
                value=score,
                low=bounds.low,
                high=bounds.high,
                rates=_compute_class_rates(scorer, subset, y_pred[mask]),
            )
        )
    return segments


def score_thresholds(scorer: Scorer, rows: ScoringRows, y_pred: Array) -> list[dict[str, float]]:
    """Return a row for each threshold. `flagged` is the weighted fraction predicted positive."""
    metric_names = ["precision", "recall", "f1", "accuracy"]
    if scorer.costs:
        metric_names.append("cost")
    y_true = np.asarray(rows.y_true)
    table = []
    for threshold in sorted({*THRESHOLDS, float(scorer.threshold)}):
        is_flagged = (
            replace(scorer, threshold=threshold).predict_labels(y_pred) == scorer.task.positive
        )
        entry = {
            "threshold": threshold,
            "flagged": float(np.average(is_flagged, weights=rows.weights)),
        }
        for name in metric_names:
            metric_scorer = replace(scorer, name=name, threshold=threshold)
            entry[name] = float(metric_scorer.score(y_true, y_pred, rows.weights))
        table.append(entry)
    return table
