"""Scores and comparisons on new labelled rows, in the terminal."""

from pathlib import Path

from rich.console import Console

from mltune.core.formatting import format_count, format_list, format_number
from mltune.reporting import tables, wording
from mltune.reporting.hand_off import show_segments
from mltune.reporting.terminal import print_headline, print_line, print_table
from mltune.run.record import shorten_path
from mltune.tabular.monitoring.comparison import DataComparison
from mltune.tabular.monitoring.evaluation import DataEvaluation
from mltune.tabular.monitoring.row_selection import ScoredRowCounts

SHOWN_DRIFT_COLUMNS = 8


def show_data_evaluation(console: Console, evaluation: DataEvaluation) -> None:
    print_line(console, f"{shorten_path(Path(evaluation.model))} on {evaluation.data}")
    test = evaluation.test
    fields = wording.list_score_fields(test, evaluation.metric, series=None, label="Score")
    if recorded := evaluation.recorded:
        rows = format_count(recorded.rows, "row")
        text = f"{recorded.metric} {format_number(recorded.value)} on {rows}"
        fields.append(("Test score", text))
    if evaluation.change:
        fields.append(("Change", str(evaluation.change)))
    if evaluation.drift:
        distances = (f"{name} {distance:.0%}" for name, distance in evaluation.drift.items())
        fields.append(("Drift", format_list(distances, SHOWN_DRIFT_COLUMNS)))
    fields.append(("Rows", _format_row_counts(evaluation.rows)))
    if test.look > 1:
        fields.append(("Test evaluations", wording.format_evaluation_count(test)))
    print_headline(console, fields, test.notes)
    show_segments(console, evaluation.segments, evaluation.metric)
    print_table(console, tables.build_metric_table(test, {}, score_header="score"))
    print_table(console, tables.build_residual_table(test))


def show_data_comparison(console: Console, comparison: DataComparison) -> None:
    fields = [("Difference", str(comparison.difference))]
    for name, score in (("Old", comparison.old), ("New", comparison.new)):
        value = format_number(score.value) or "undefined"
        fields.append((name, f"{comparison.metric} {value}, by {shorten_path(Path(score.model))}"))
    fields.append(("Rows", _format_row_counts(comparison.rows)))
    print_headline(console, fields, comparison.notes)


def _format_row_counts(counts: ScoredRowCounts) -> str:
    text = f"{counts.scored:,} of {counts.total:,} scored"
    if counts.test:
        text += f", including {format_count(counts.test, 'test row')}"
    exclusions = {
        "trained on": counts.trained,
        "reserved for the test evaluation": counts.reserved,
        "with no target": counts.unlabelled,
    }
    excluded = [f"{count:,} {reason}" for reason, count in exclusions.items() if count]
    return f"{text}; excluded: {', '.join(excluded)}" if excluded else text
