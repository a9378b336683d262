"""Descriptions of a run that the terminal, the HTML report and notebooks share."""

import re

from mltune.core.formatting import format_count, format_list, format_number
from mltune.core.types import Json
from mltune.reporting.tables import format_interval
from mltune.run.summary import BestTrial, EvaluationResult, RunSummary
lazy from mltune.tabular.data.leakage import describe_findings
lazy from mltune.tabular.data.summary import SCORE_OF
lazy from mltune.tabular.pipeline.finalizers import FINALIZERS
lazy from mltune.tabular.summary import RowCounts, TableRunSummary, TableSummary

type Field = tuple[str, str]  # a label and its value

MAX_LISTED_SERIES = 3
MAX_CHANGE_LENGTH = 100
DEFAULT_THRESHOLDS = (None, 0.5)
_STOP_REASONS = {
    "trials": "trial limit reached",
    "time": "time limit reached",
    "patience": "no improvement in `patience` trials",
    "space exhausted": "search space exhausted",
    "finished": "all brackets completed",
    "interrupted": "interrupted",
    "failures": "stopped after consecutive failures",
    "unfinished": "not finished",
}


def escape_control_characters(text: object) -> str:
    """Control characters in names and labels must not be interpreted by a terminal."""
    return re.sub(
        r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\ufffe\uffff]",
        lambda c: ascii(c[0])[1:-1],
        str(text),
    )


def format_task(table: TableSummary | TableRunSummary, metric: str) -> str:
    if table.forecast:
        return f"forecast of {format_count(table.forecast.horizon, 'step')}; metric: {metric}"
    classes = table.classes
    task = f"{len(classes)} classes" if classes else table.task
    positive = f", positive class {table.positive!r}" if table.positive is not None else ""
    features = sum(column.role == "feature" for column in table.columns.values())
    return f"{task}{positive}; {format_count(features, 'feature')}; metric: {metric}"


def format_row_counts(rows: RowCounts) -> str:
    development = f"{rows.train:,} training, {rows.validation:,} validation"
    if rows.folds > 1:
        development = f"{rows.development:,} in {rows.folds} folds"
    test = "test rows in a separate file" if rows.test is None else f"{rows.test:,} test"
    return f"{format_count(rows.total, 'row')}: {development}, {test}"


def format_status_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in sorted(counts.items()))


def format_search(summary: RunSummary) -> str:
    counts = summary.trials
    statuses = format_status_counts(counts)
    trials = f"{format_count(sum(counts.values()), 'trial')} ({statuses or 'none finished'})"
    stop_reason = _STOP_REASONS[summary.stop_reason]
    return f"{summary.strategy}: {trials} in {summary.seconds:.1f} s; {stop_reason}"


def get_baselines(
    result: BestTrial | EvaluationResult, series: list[str] | None
) -> dict[str, float]:
    """Returns each baseline's score by its description. `series` are a panel's key columns."""
    scope = f" of each {' and '.join(series)}" if series else ""
    scores = {"best constant prediction": result.baseline}
    scores |= {name + scope: score for name, score in (result.forecasts or {}).items()}
    return {name: score for name, score in scores.items() if score is not None}


def _list_baseline_fields(
    result: BestTrial | EvaluationResult, series: list[str] | None
) -> list[Field]:
    baselines = get_baselines(result, series)
    return [("Baseline", f"{format_number(score)} ({name})") for name, score in baselines.items()]


def list_leakage_fields(summary: TableRunSummary) -> list[Field]:
    return [("Warning", note.message) for note in describe_findings(summary.leakage)]


def list_validation_fields(summary: TableRunSummary) -> list[Field]:
    """The final model's validation score and baselines, then those of the best trial."""
    if (best := summary.best) is None:
        return []
    trial_score = format_number(best.validation)
    trial_details = f", by trial {best.trial}" if summary.command == "tune" else ""
    if best.validation_sd:
        trial_details = f" (sd {format_number(best.validation_sd, 2)} over folds){trial_details}"
    score = format_number(summary.validation)
    is_trial_score = not summary.ensemble and score == trial_score
    details = trial_details if is_trial_score else f", by {_describe_predictor(summary)}"
    fields = [("Validation", f"{summary.metric} {score}{details}")]
    fields += _list_baseline_fields(best, best.series)
    if summary.threshold not in DEFAULT_THRESHOLDS:
        fields.append(("Threshold", f"{format_number(summary.threshold)} for {summary.positive!r}"))
    if not is_trial_score:
        fields.append(("Best trial", trial_score + trial_details))
    if best.corrected is not None and summary.trials.get("complete", 0) > 1:
        corrected = format_number(best.corrected)
        fields.append(("Corrected", f"{corrected} (trial {best.trial}, for selection bias)"))
    if best.train is not None:
        subject = f" (trial {best.trial})" if summary.command == "tune" else ""
        fields.append(("Training", format_number(best.train) + subject))
    if summary.final:
        fields.append(("Final model", FINALIZERS[summary.final].description))
    return fields


def _describe_predictor(summary: TableRunSummary) -> str:
    """Names the model whose validation score is not that of the best trial."""
    if summary.ensemble:
        method = "fitted on these rows" if summary.ensemble.optimistic else "cross-validated"
        return f"the ensemble ({method})"
    adjustment = "at its threshold" if summary.classes else "after clipping at 0"
    return f"the final model {adjustment}"


def list_test_fields(summary: TableRunSummary) -> list[Field]:
    if (test := summary.test) is None:
        return []
    fields = list_score_fields(test, summary.metric, summary.best.series if summary.best else None)
    fields.append(("Split", summary.split))
    # The description of a grouped or time split already says what the score applies to.
    if test.subsets or (summary.scope == "rows" and test.score_of != SCORE_OF["rows"]):
        fields.append(("Applies to", test.score_of))
    return [*fields, ("Test evaluations", format_evaluation_count(test))]


def format_confidence_interval(test: EvaluationResult) -> str:
    """Returns the bounds of the main metric, or an empty string if none were computed."""
    if test.low is not None and test.high is not None:
        method = "" if test.resampled == "rows" else f" (resampling {test.resampled})"
        return format_interval(test.low, test.high) + method
    if test.open_reason:
        return f"{format_interval(test.low, test.high)}, as {test.open_reason}"
    return ""


def list_score_fields(
    test: EvaluationResult, metric: str, series: list[str] | None, label: str = "Test"
) -> list[Field]:
    name = f"weighted {metric}" if test.weighted else metric
    value = format_number(test.value) or "undefined"
    fields = [(label, f"{name} {value} on {format_count(test.rows, 'row')}")]
    if interval := format_confidence_interval(test):
        fields.append(("95% CI", interval))
    fields += _list_baseline_fields(test, series)
    for subset in test.subsets or ():
        score = format_number(subset.value) or "undefined"
        if subset.low is not None and subset.high is not None:
            score += f" ({format_interval(subset.low, subset.high)})"
        text = f"{score} on {format_count(subset.rows, 'row')} with {subset.label}"
        fields.append(("Seen" if subset.seen else "Unseen", text))
    fields += _list_forecast_fields(test)
    if coverage := test.coverage:
        text = f"{coverage.covered:.1%} for {coverage.level:.0%} prediction intervals"
        if coverage.median_width is not None:
            text += f" (median width {format_number(coverage.median_width)})"
        fields.append(("Coverage", text))
    return fields


def _list_forecast_fields(test: EvaluationResult) -> list[Field]:
    def format_score(score: float | None) -> str:
        return format_number(score, 3) or "undefined"

    fields = []
    if (scores := test.by_horizon) and len(scores) > 1:
        steps = sorted({1, (len(scores) + 1) // 2, len(scores)})
        texts = (f"{format_score(scores[step - 1])} at step {step}" for step in steps)
        fields.append(("By horizon", ", ".join(texts)))
    if test.by_series and len(test.by_series) > 1:
        worst_series = list(test.by_series.items())[:MAX_LISTED_SERIES]
        texts = (f"{name} ({format_score(score)})" for name, score in worst_series)
        fields.append(("Worst series", ", ".join(texts)))
    return fields


def list_script_fields(summary: RunSummary) -> list[Field]:
    if (best := summary.best) is None:
        return []
    fields = [("Best", f"{summary.metric} {format_number(best.validation)}, by trial {best.trial}")]
    if best.corrected is not None:
        reason = "the objective is noisy, so trials are ranked by smoothed scores"
        fields.append(("Smoothed", f"{format_number(best.corrected)} ({reason})"))
    if config := " ".join(f"{key}={format_number(value)}" for key, value in best.config.items()):
        fields.append(("Config", config))
    return fields


def list_script_test_fields(test: EvaluationResult | None) -> list[Field]:
    if test is None:
        return []
    scores = format_list(f"{name} {format_number(value)}" for name, value in test.metrics.items())
    count = str(test.look)
    if test.look > 1:
        count += " (this test was run before, so the score may be optimistic)"
    return [("Test", scores), ("Test evaluations", count)]


def format_evaluation_count(test: EvaluationResult) -> str:
    if test.look == 1:
        return "1"
    reused = format_count(test.reused_rows, "row")
    return f"{test.look} ({reused} had been scored before, so the score may be optimistic)"


def describe_changes(changes: dict[str, tuple[object, object]]) -> list[str]:
    """`changes` has the old and the new value of each spec key."""
    return [f"{key}: {old} -> {new}"[:MAX_CHANGE_LENGTH] for key, (old, new) in changes.items()]


def format_config(values: Json) -> str:
    """Tuned values by dotted path, without the section name."""
    shown = {key.split(".", 1)[-1]: format_number(value, 2) for key, value in values.items()}
    return " ".join(
        text if key == "type" else f"{key}={text}" for key, text in shown.items() if text
    )
