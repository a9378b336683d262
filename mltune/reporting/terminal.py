"""Results in the terminal: the score, then warnings, then details.

Users' text is never read as markup.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mltune.core.dispatch import LazyDispatch
from mltune.core.formatting import format_number
from mltune.core.notes import Note, Severity
from mltune.reporting import ranking, tables, wording
from mltune.reporting.curve import draw_curve
from mltune.reporting.curve_labels import get_curve_labels
from mltune.reporting.tables import TextTable
from mltune.reporting.wording import Field, escape_control_characters
from mltune.run.record import RunRecord
from mltune.storage.journal import Journal
lazy from mltune.script.record import ScriptRecord
lazy from mltune.tabular.data.summary import ColumnSummary
lazy from mltune.tabular.run.record import TableRecord

MAX_SHOWN_FAILURES = 3
TWO_PLOTS_MIN_WIDTH = 78


def create_console(stderr: bool = False, quiet: bool = False) -> Console:
    return Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False)


def print_line(out: Console, text: str, style: str = "") -> None:
    """A log does not wrap long lines, so that paths and commands can be copied and searched for."""
    out.print(
        Text(escape_control_characters(text), style),
        soft_wrap=not out.is_terminal or "mltune " in text,
    )


def print_notes(out: Console, notes: Iterable[Note]) -> None:
    """Prints the warnings first."""
    for note in sorted(notes, key=lambda note: note.severity != Severity.WARNING):
        if note.severity == Severity.WARNING:
            print_line(out, f"Warning: {note.message}", "yellow")
        else:
            print_line(out, note.message)


def print_table(out: Console, table: TextTable | None) -> None:
    if table is None:
        return
    grid = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        show_edge=False,
        collapse_padding=True,
        padding=(0, 1, 0, 0),
    )
    for index, header in enumerate(table.headers):
        is_numeric = index in table.numeric_columns
        grid.add_column(
            Text(escape_control_characters(header)),
            justify="right" if is_numeric else "left",
            overflow="fold",
            no_wrap=is_numeric,
        )
    for row in table.rows:
        grid.add_row(*(Text(escape_control_characters(format_number(cell))) for cell in row))
    if table.title:
        print_line(out, f"\n{table.title}", "bold")
    out.print(grid)
    if table.footnote:
        print_line(out, table.footnote, "dim")


def print_fields(out: Console, fields: Sequence[Field], is_headline: bool = False) -> None:
    """With `is_headline`, the first field is highlighted."""
    if not fields:
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for index, (name, text) in enumerate(fields):
        style = "bold green" if is_headline and index == 0 else ""
        grid.add_row(Text(name), Text(escape_control_characters(text), style))
    out.print("", grid)


def print_headline(out: Console, fields: Sequence[Field], notes: Sequence[Note]) -> None:
    print_fields(out, fields, is_headline=True)
    if notes:
        out.print()
        print_notes(out, notes)


@LazyDispatch
def show_results(record: RunRecord, out: Console) -> None:
    """Shows a run's validation score and its search."""
    print_headline(out, wording.list_script_fields(record.summary), record.summary.notes)
    _show_search(out, record)


@show_results.register("mltune.tabular.run.record:TableRecord")
def _show_table_results(record: TableRecord, out: Console) -> None:
    summary = record.summary
    if (best := summary.best) is None:
        _show_search(out, record)
        return
    # The table's notes were printed before the search.
    notes = (*summary.notes[len(record.state.table.notes) :], *map(Note.warning, best.diagnosis))
    print_headline(out, wording.list_validation_fields(summary), notes)
    print_table(out, tables.build_ensemble_table(summary))
    _show_search(out, record, best.within_noise)
    print_table(out, tables.build_coefficient_table(summary))


@show_results.register("mltune.script.record:ScriptRecord")
def _show_script_results(record: ScriptRecord, out: Console) -> None:
    summary = record.summary
    print_table(out, ranking.build_pareto_table(record))
    fields = [] if summary.pareto else wording.list_script_fields(summary)
    print_headline(out, fields, summary.notes)
    if summary.best and not summary.pareto:
        print_table(out, tables.build_metric_table(None, summary.best.metrics))
    _show_search(out, record)
    failed = [result for result in record.ranked if result.note and result.status != "complete"]
    for result in failed[:MAX_SHOWN_FAILURES] if summary.best else ():
        print_line(out, f"Trial {result.trial} {result.status}: {result.note}", "dim")


def _show_search(out: Console, record: RunRecord, tied_trials: Collection[int] = ()) -> None:
    if record.summary.command == "train":
        _show_curves(out, record)
    elif len(record.trials):
        print_table(out, ranking.build_ranking_table(record, out.width, tied_trials))
        out.print()
        for line in ranking.describe_promotions(record):
            print_line(out, line)
        print_line(out, wording.format_search(record.summary))


def _show_curves(out: Console, record: RunRecord) -> None:
    with Journal.open_for_reading(record.directory) as journal:
        curve = journal.read_curves(1).get((1, 0))
    if curve is None or len(curve) <= 1:
        return
    labels = get_curve_labels(record, record.get_config(1))
    budgets, losses, scores = curve.T
    plots = [
        draw_curve(title, budgets, values, labels.budget)
        for title, values in ((labels.training, losses), (labels.validation, scores))
        if np.isfinite(values).any()
    ]
    grid = Table.grid(padding=(0, 1))
    for row in [plots] if out.width >= TWO_PLOTS_MIN_WIDTH else [[plot] for plot in plots]:
        grid.add_row(*(Text(escape_control_characters(plot), no_wrap=True) for plot in row))
    out.print("", grid)


@LazyDispatch
def show_test_result(record: RunRecord, out: Console, with_title: bool = False) -> None:
    print_fields(out, wording.list_script_test_fields(record.state.test), is_headline=True)


@show_test_result.register("mltune.tabular.run.record:TableRecord")
def _show_table_test_result(record: TableRecord, out: Console, with_title: bool = False) -> None:
    summary = record.summary
    if (test := summary.test) is None:
        return
    if with_title:
        print_line(out, f"{summary.run}: {wording.format_task(summary, summary.metric)}")
    print_headline(out, wording.list_test_fields(summary), test.notes)
    print_table(out, tables.build_metric_table(test, summary.validation_metrics))
    print_table(out, tables.build_residual_table(test))
    print_table(out, tables.build_confusion_table(test))


def show_columns(out: Console, columns: dict[str, ColumnSummary]) -> None:
    rows = [[name, column.type, column.missing, column.role] for name, column in columns.items()]
    headers = ["column", "type", "missing", "role"]
    if any(column.remainders for column in columns.values()):
        headers.append("remainders (# is a number)")
        for row, column in zip(rows, columns.values(), strict=True):
            row.append(", ".join(column.remainders or ()))
    print_table(out, TextTable("", headers, rows, numeric_columns=[2]))
