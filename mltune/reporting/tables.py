"""Tables of results, independent of whether the terminal, the report or the card renders them."""

from collections.abc import Sequence
from dataclasses import dataclass

from mltune.core.formatting import format_number
from mltune.core.serialization import Number
from mltune.run.summary import EvaluationResult
lazy from mltune.tabular.summary import TableRunSummary

MAX_COEFFICIENT_ROWS = 12
MAX_COEFFICIENT_CLASSES = 5
MAX_CONFUSION_CLASSES = 12
COEFFICIENT_DIGITS = 7


@dataclass(frozen=True)
class TextTable:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]  # cells are rendered by `format_number`
    numeric_columns: Sequence[int] = ()  # right-aligned, and never wrapped
    footnote: str = ""


def format_interval(low: Number, high: Number) -> str:
    if low is None and high is None:
        return "unbounded"
    return f"{format_number(low) or 'unbounded'} to {format_number(high) or 'unbounded'}"


def build_metric_table(
    test: EvaluationResult | None, validation_metrics: dict[str, Number], score_header: str = "test"
) -> TextTable | None:
    """Returns a row for each metric, or None if there is only the main one."""
    columns: dict[str, dict[str, str]] = {}
    if test:
        columns[score_header] = _format_scores(test.metrics)
        intervals = test.intervals or {}
        columns["95% CI"] = {name: format_interval(*bounds) for name, bounds in intervals.items()}
    columns["validation"] = _format_scores(validation_metrics)
    names = list(columns[score_header if test else "validation"])
    if len(names) <= 1:
        return None
    columns = {header: cells for header, cells in columns.items() if cells}
    return TextTable(
        title="Metrics, weighted" if test and test.weighted else "Metrics",
        headers=["metric", *columns],
        rows=[[name, *(cells.get(name, "") for cells in columns.values())] for name in names],
        numeric_columns=range(1, len(columns) + 1),
    )


def _format_scores(scores: dict[str, Number]) -> dict[str, str]:
    return {name: format_number(score) for name, score in scores.items() if score is not None}


def build_residual_table(test: EvaluationResult) -> TextTable | None:
    if not test.residuals:
        return None
    ignores_weights = test.weighted and not test.weighted_residuals
    return TextTable(
        title="Residuals (actual - predicted)" + (", unweighted" if ignores_weights else ""),
        headers=list(test.residuals),
        rows=[[format_number(value, 3) for value in test.residuals.values()]],
        numeric_columns=range(len(test.residuals)),
    )


def build_confusion_table(test: EvaluationResult) -> TextTable | None:
    confusion = test.confusion
    if confusion is None or len(confusion.labels) > MAX_CONFUSION_CLASSES:
        return None
    labels = confusion.labels
    return TextTable(
        title="Confusion matrix" + (" (counts of rows, unweighted)" if test.weighted else ""),
        headers=["actual \\ predicted", *labels],
        rows=[[label, *counts] for label, counts in zip(labels, confusion.counts, strict=True)],
        numeric_columns=range(1, len(labels) + 1),
    )


def build_ensemble_table(summary: TableRunSummary) -> TextTable | None:
    if summary.ensemble is None:
        return None
    return TextTable(
        title="Ensemble members",
        headers=["trial", "model", "weight", f"validation {summary.metric}"],
        rows=[
            [member.trial, member.type, f"{member.weight:.2f}", member.validation]
            for member in summary.ensemble.members
        ],
        numeric_columns=(0, 2, 3),
    )


def build_coefficient_table(summary: TableRunSummary) -> TextTable | None:
    if summary.best is None or not (coefficients := summary.best.coefficients):
        return None
    shown_classes = summary.classes[:MAX_COEFFICIENT_CLASSES]
    headers = [f"coefficient (towards {summary.positive})" if summary.classes else "coefficient"]
    is_truncated = len(coefficients) > MAX_COEFFICIENT_ROWS
    rows = []
    for term, value in list(coefficients.items())[:MAX_COEFFICIENT_ROWS]:
        if isinstance(value, dict):
            headers = list(shown_classes)
            is_truncated |= len(shown_classes) < len(value)
            rows.append([term, *(format_number(value[name], 3) for name in shown_classes)])
        else:
            rows.append([term, format_number(value, COEFFICIENT_DIGITS)])
    return TextTable(
        title="Coefficients",
        headers=["term", *headers],
        rows=rows,
        numeric_columns=range(1, len(headers) + 1),
        footnote="... and more in summary.json" if is_truncated else "",
    )
