"""Lists of runs, comparisons and explanations in the terminal."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console

from mltune.core.formatting import format_list, format_number
from mltune.reporting.tables import TextTable, format_interval
from mltune.reporting.terminal import print_line, print_notes, print_table
from mltune.reporting.wording import describe_changes
from mltune.tabular.inspection.columns import PartialDependence
from mltune.tabular.inspection.explanation import Explanation
from mltune.tabular.inspection.segments import Segment
from mltune.tabular.run.comparison import ComparedRun

MAX_COLUMN_COUNT = 25
MAX_KEY_COUNT = 12
MONOTONE_DIRECTIONS = ("rises", "falls")
BARS = "▁▂▃▄▅▆▇█"


def format_size(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def show_runs(console: Console, runs: Sequence[Any]) -> None:
    headers = ["run", "time", "data", "model", "validation", "test evaluations", "size"]
    rows = []
    for run in runs:
        model = "ensemble" if run.model == "blend" else run.model  # "blend" is the JSON value
        if run.stage == "searching":
            model += " (unfinished)"
        score = f"{run.metric} {format_number(run.validation)}"
        if run.leakage:
            score += " (possible leakage)"
        timestamp = run.when[: len("YYYY-MM-DDThh:mm")].replace("T", " ")
        size = format_size(run.bytes)
        rows.append([run.folder, timestamp, run.data, model, score, run.looks, size])
    print_table(console, TextTable("", headers, rows, numeric_columns=(5, 6)))


def show_comparison(console: Console, runs: list[ComparedRun]) -> None:
    rows = [
        [
            run.folder,
            run.trials,
            f"{run.metric} {format_number(run.validation) or 'pending'}",
            run.difference or "reference",
        ]
        for run in runs
    ]
    headers = ["run", "trials", "validation", "paired difference"]
    print_table(console, TextTable("", headers, rows, numeric_columns=[1]))
    for run in runs[1:]:
        text = format_list(describe_changes(run.differs), MAX_KEY_COUNT) or "the same spec"
        if (difference := run.difference) and difference.rows:
            text = f"{difference.metric} on {difference.rows:,} shared validation rows; {text}"
        print_line(console, f"{run.folder}: {text}", "dim")


def show_segments(console: Console, segments: dict[str, list[Segment]], metric: str) -> None:
    for name, column_segments in segments.items():
        rows = [
            [row.segment, row.rows, row.value, format_interval(row.low, row.high)]
            for row in column_segments
        ]
        headers = [name, "rows", metric, "95% CI"]
        print_table(console, TextTable(f"Scores by {name}", headers, rows, (1, 2, 3)))
        rate_rows = [
            [segment.segment, rates.label, rates.selection_rate, rates.tpr, rates.fpr]
            for segment in column_segments
            for rates in segment.rates or ()
        ]
        if rate_rows:
            headers = [name, "class", "selection rate", "TPR", "FPR"]
            print_table(console, TextTable(f"Rates by {name}", headers, rate_rows, (2, 3, 4)))


def show_explanation(console: Console, explanation: Explanation) -> None:
    print_notes(console, explanation.notes)
    print_table(console, _build_importance_table(explanation))
    show_segments(console, explanation.segments, explanation.metric)
    if thresholds := explanation.thresholds:
        table = TextTable(
            title="Metrics by threshold, on validation rows",
            headers=list(thresholds[0]),
            rows=[[format_number(value, 3) for value in row.values()] for row in thresholds],
            numeric_columns=range(len(thresholds[0])),
            footnote="`predict` and `export` take --threshold.",
        )
        print_table(console, table)


def _build_importance_table(explanation: Explanation) -> TextTable:
    rows = []
    for name, importance in list(explanation.importance.items())[:MAX_COLUMN_COUNT]:
        sparkline = ""
        description = ""
        if (dependence := explanation.effects.get(name)) and importance > 0:
            sparkline = _format_sparkline(dependence.predictions)
            description = describe_dependence(dependence)
        rows.append([name, format_number(importance, 3), sparkline, description])
    return TextTable(
        title="",
        headers=["column", "importance", "shape", "partial dependence"],
        rows=rows,
        numeric_columns=[1],
        footnote=f"Permutation importance: how much {explanation.importance_metric} worsens on "
        f"{explanation.rows:,} validation rows when the column is shuffled.",
    )


def describe_dependence(dependence: PartialDependence) -> str:
    """A monotone trend is given from its first value to its last; any other by its extremes."""
    subject = "" if dependence.of_class is None else f"p({dependence.of_class}) "
    predictions = dependence.predictions
    if dependence.direction in MONOTONE_DIRECTIONS:
        extent = f"from {format_number(predictions[0], 3)} to {format_number(predictions[-1], 3)}"
    else:
        maximum = format_number(max(predictions), 3)
        extent = f"(max {maximum}, min {format_number(min(predictions), 3)})"
    return f"{subject}{dependence.direction} {extent}"


def _format_sparkline(values: list[float]) -> str:
    low = min(values)
    extent = max(values) - low or 1
    return "".join(BARS[round((len(BARS) - 1) * (value - low) / extent)] for value in values)
