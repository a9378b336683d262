"""The test evaluation of a table run: its score, intervals and diagnostics."""

from dataclasses import replace

import numpy as np

from mltune.core.types import Array, Json, get_subsample_slice
from mltune.run.summary import Confusion, EvaluationResult
from mltune.storage.ledger import Ledger
from mltune.tabular.evaluation.breakdown import score_by_horizon, score_by_series
from mltune.tabular.evaluation.forecasts import forecast_raw_table
from mltune.tabular.evaluation.interval import compute_confidence_interval
from mltune.tabular.evaluation.residuals import compute_coverage, summarize_residuals
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.pipeline.forecast import predict_forecast_interval
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.run.ledger import evaluate_table_once
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.subsets import score_subsets
from mltune.tabular.run.test_set import HeldOutSet, LabelledRows

MAX_PLOTTED_ROWS = 5_000
MAX_ROWS_FOR_ALL_INTERVALS = 20_000  # above this, only the main metric has a confidence interval
PREDICTION_INTERVAL_LEVEL = 0.9
MAX_CONFUSION_CLASSES = 50


def score_once(
    model: FinalModel, test: HeldOutSet, record: TableRecord, ledger: Ledger, reuse: bool
) -> tuple[EvaluationResult, Json]:
    """Returns the result that the ledger records, and a sample of predictions for the report."""
    y_pred = test.predict(model)
    headline, headline_pred = test.select_headline_rows(y_pred)

    def compute_score() -> EvaluationResult:
        subsets = score_subsets(test.layout, model.scorer, test.rows, y_pred)
        score = compute_result(model, headline, headline_pred, test.layout.score_of)
        return score.model_copy(update={"subsets": subsets})

    result = evaluate_table_once(ledger, record, model, test, y_pred, reuse, compute_score)
    plotted = get_subsample_slice(len(headline_pred), MAX_PLOTTED_ROWS)
    sample = {
        "truth": np.asarray(headline.rows.y_true)[plotted],
        "predicted": headline_pred[plotted],
    }
    if headline.rows.weights is not None and not test.backtest:
        sample["weights"] = headline.rows.weights[plotted]
    return result, {} if model.task.kind == "clustering" else sample


def compute_result(
    model: FinalModel, test: LabelledRows, y_pred: Array, score_of: str
) -> EvaluationResult:
    scorer = model.scorer
    rows = test.rows
    y_true = np.asarray(rows.y_true)
    metrics = rows.compute_all_scores(scorer, y_pred, model.probabilities)
    bounds = compute_confidence_interval(scorer, rows, y_pred, metrics[scorer.name])
    intervals = {}
    if len(y_true) <= MAX_ROWS_FOR_ALL_INTERVALS:
        for name, value in metrics.items():
            interval = compute_confidence_interval(
                replace(scorer, name=name), rows.weight_for_metric(name), y_pred, value
            )
            intervals[name] = (interval.low, interval.high)
    coverage = None
    backtest = test.backtest
    weights = None if backtest else rows.weights  # the scales of MASE apply to nothing else
    if backtest:
        limits = predict_forecast_interval(model, backtest, y_pred, PREDICTION_INTERVAL_LEVEL)
        coverage = compute_coverage(y_true, limits, PREDICTION_INTERVAL_LEVEL, None)
    elif "errors" in model.reference:
        limits = model.predict_interval(test.features, y_pred, PREDICTION_INTERVAL_LEVEL)
        coverage = compute_coverage(y_true, limits, PREDICTION_INTERVAL_LEVEL, rows.weights)
    residuals = None
    if model.task.kind == "regression":
        residuals = summarize_residuals(y_true - y_pred, weights)
    return EvaluationResult(
        value=metrics[scorer.name],
        low=bounds.low,
        high=bounds.high,
        open_reason=bounds.open_reason,
        metrics=dict(metrics),
        baseline=_score_baseline(model, test),
        rows=len(y_pred),
        notes=tuple(test.notes),
        resampled=_describe_resampling_unit(rows),
        score_of=score_of,
        weighted=weights is not None,
        intervals=intervals or None,
        forecasts=_score_naive_forecasts(model, test),
        coverage=coverage,
        residuals=residuals,
        weighted_residuals=True if residuals and weights is not None else None,
        confusion=_compute_confusion(model, test, y_pred),
        by_horizon=score_by_horizon(scorer, rows, y_pred, backtest) if backtest else None,
        by_series=score_by_series(scorer, rows, y_pred, backtest) if backtest else None,
    )


def _describe_resampling_unit(rows: ScoringRows) -> str:
    if rows.groups is None:
        return "rows"
    return "time blocks" if rows.is_time_split else "groups"


def _score_baseline(model: FinalModel, test: LabelledRows) -> float | None:
    """The score of the constant prediction that was fitted in training."""
    if model.task.kind == "clustering":
        return None
    constant = np.asarray(model.reference["constant"])
    if test.new_classes:
        constant = np.pad(constant, (0, len(test.new_classes)))
    return model.scorer.score_constant(constant, np.asarray(test.rows.y_true), test.rows.weights)


def _score_naive_forecasts(model: FinalModel, test: LabelledRows) -> dict[str, float | None] | None:
    rows = test.rows
    if test.backtest:
        forecasts = test.backtest.compute_baselines()
    elif "history" in model.reference and rows.groups is not None:
        forecasts = forecast_raw_table(model.reference["history"], rows.groups, test.raw)
    else:
        return None
    return {
        name: model.scorer.score(np.asarray(rows.y_true), forecast, rows.weights)
        for name, forecast in forecasts.items()
    }


def _compute_confusion(model: FinalModel, test: LabelledRows, y_pred: Array) -> Confusion | None:
    if model.task.kind != "classification" or y_pred.shape[1] > MAX_CONFUSION_CLASSES:
        return None
    class_count = y_pred.shape[1]
    cells = np.asarray(test.rows.y_true) * class_count + model.scorer.predict_labels(y_pred)
    counts = np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)
    return Confusion(labels=[*model.task.classes, *test.new_classes], counts=counts.tolist())
