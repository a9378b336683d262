"""`evaluate --data`: a model's scores on new labelled rows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from mltune.core.exceptions import InputError
from mltune.core.notes import Note
from mltune.core.requirements import MODEL_COSTS, Requirement, validate_metric_names
from mltune.core.serialization import OMITTED_IF_NONE, FrozenModel, Number
from mltune.core.types import Array, Json
from mltune.run.summary import EvaluationResult
from mltune.tabular.data.leakage import describe_findings
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.inspection.segments import Segment, score_assigned_segments, score_segments
from mltune.tabular.io.sources import Source
from mltune.tabular.metrics import Scorer
from mltune.tabular.monitoring.labelled_file import read_labelled_file
from mltune.tabular.monitoring.periods import assign_periods
from mltune.tabular.monitoring.provenance import RecordedScore
from mltune.tabular.monitoring.row_selection import ScoredRowCounts, select_rows
from mltune.tabular.monitoring.scored_model import ScoredModel
from mltune.tabular.parsing.column import Column
from mltune.tabular.pipeline.forecast import is_forecaster
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import compute_column_drift
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.run.comparison import Difference, get_verdict
from mltune.tabular.run.evaluate import compute_result


class DataEvaluation(FrozenModel):
    model: str
    data: str
    task: str
    metric: str
    direction: Literal["minimize", "maximize"]
    rows: ScoredRowCounts
    test: EvaluationResult  # on the scored rows of `data`
    recorded: RecordedScore | None  # the run's test score
    change: Difference | None  # `test` less `recorded`
    drift: dict[str, Number]
    segments: dict[str, list[Segment]]
    costs: dict[str, float] | None = OMITTED_IF_NONE  # only if a requirement names one


def evaluate_on_data(
    scored_model: ScoredModel,
    source: Source,
    *,
    by: Sequence[str],
    allow_reuse: bool,
    reading: Json,
    requirements: Sequence[Requirement] = (),
) -> DataEvaluation:
    """Validates every argument before `select_rows`, which may make a test evaluation."""
    scorer = scored_model.model.scorer.without_code
    model = replace(scored_model.model, scorer=scorer)
    metric_names = scorer.list_metric_names(model.probabilities, is_forecaster(model))
    cost_names = () if is_forecaster(model) else MODEL_COSTS
    validate_metric_names(requirements, [*metric_names, *cost_names])
    if by and model.task.kind == "clustering":
        raise InputError("`by` requires a target; the task is clustering.")
    file = read_labelled_file(model, scored_model.provenance, source, reading)
    segment_columns = [file.get_column(name) for name in by]
    selection = select_rows([scored_model], [file], allow_reuse)
    [evaluated] = selection.models
    labelled = file.select_rows(selection.indices)
    y_pred = labelled.predict(model)

    notes = [*selection.notes, *labelled.notes, *describe_model(evaluated)]
    result = compute_result(model, replace(labelled, notes=notes), y_pred, "rows like these")
    if selection.counts.test and evaluated.record and (test := evaluated.record.state.test):
        result = result.model_copy(update={"look": test.look, "reused_rows": test.reused_rows})
    recorded = evaluated.provenance.test_score
    needs_costs = any(requirement.metric in MODEL_COSTS for requirement in requirements)
    return DataEvaluation(
        model=str(scored_model.directory),
        data=file.table.raw.source,
        task=model.task.kind,
        metric=scorer.name,
        direction="minimize" if scorer.metric.sign == 1 else "maximize",
        rows=selection.counts,
        test=result,
        recorded=recorded,
        change=_compute_change(result, recorded, scorer) if recorded else None,
        drift=_compute_drift(model, labelled.features),
        segments={
            column.name: _score_by(column.take(selection.indices), scorer, labelled.rows, y_pred)
            for column in segment_columns
        },
        costs=model.measure_costs(labelled.features) if needs_costs else None,
    )


def describe_model(scored_model: ScoredModel) -> list[Note]:
    """Returns warnings that apply to any score of the model."""
    notes = []
    scorer = scored_model.model.scorer
    if scorer.without_code != scorer:
        name = scorer.without_code.name
        notes.append(Note.warning(f"Scores are {name}; name the spec to use the custom metric."))
    if scored_model.record:
        notes += describe_findings(scored_model.record.state.table.leakage)
    return notes


def _score_by(column: Column, scorer: Scorer, rows: ScoringRows, y_pred: Array) -> list[Segment]:
    if column.rule.kind != "date":
        return score_segments(column, scorer, rows, y_pred)
    indices, names = assign_periods(column)
    return score_assigned_segments(indices, names, scorer, rows, y_pred)


def _compute_drift(model: FinalModel, features: Features) -> dict[str, float | None]:
    if model.profile is None:
        return {}
    drift = compute_column_drift(model, model.profile.count_bins(features))
    return {str(name): float(distance) for name, distance in drift.items()}


def _compute_change(
    result: EvaluationResult, recorded: RecordedScore, scorer: Scorer
) -> Difference | None:
    """Combines the two intervals as independent, by MOVER (Zou and Donner 2008)."""
    if recorded.metric != scorer.name or result.value is None or recorded.value is None:
        return None

    def compute_margin(score: float, bound: float | None) -> float:
        return math.inf if bound is None else abs(score - bound)

    value = result.value - recorded.value
    low = value - math.hypot(
        compute_margin(result.value, result.low), compute_margin(recorded.value, recorded.high)
    )
    high = value + math.hypot(
        compute_margin(result.value, result.high), compute_margin(recorded.value, recorded.low)
    )
    return Difference(
        verdict=get_verdict(low, high, scorer),
        metric=scorer.name,
        rows=result.rows,
        value=value,
        low=low,
        high=high,
    )
