"""The content of a report, for one run of any kind or for a comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch

from mltune.config import yaml12
from mltune.core.formatting import format_list, format_number
from mltune.core.notes import Note, Severity
from mltune.reporting import search_sections, tables, wording
from mltune.reporting.beliefs import build_surrogate_sections
from mltune.reporting.charts import Section
from mltune.reporting.forecast_sections import build_forecast_sections
from mltune.reporting.headline import Tile, build_script_tiles, build_table_tiles
from mltune.reporting.held_out import build_test_section
from mltune.reporting.learning_curves import add_learning_curves, build_curve_comparison
from mltune.reporting.model_sections import build_model_sections
from mltune.reporting.tables import TextTable
from mltune.reporting.wording import Field
from mltune.run.record import RunRecord
from mltune.storage.journal import Journal
from mltune.tabular.run.comparison import ComparedRun
from mltune.tabular.run.record import TableRecord

MAX_LISTED_TRIALS = 5_000
MAX_LISTED_CHANGES = 6


@dataclass(frozen=True)
class Page:
    """The parts of a report, in the order in which they are shown."""

    title: str
    subtitle: str = ""
    alerts: Sequence[str] = ()  # reasons to distrust the scores, such as target leakage
    tiles: Sequence[Tile] = ()
    warnings: Sequence[str] = ()
    comparison: TextTable | None = None
    field_lists: dict[str, list[Field]] = field(default_factory=dict)  # by title
    tables: Sequence[TextTable | None] = ()
    config: tuple[str, str] | None = None  # a title, and YAML
    notes: Sequence[str] = ()
    sections: Sequence[Section] = ()
    trials: TextTable | None = None


def _select_messages(notes: Iterable[Note], severity: Severity) -> list[str]:
    return list(dict.fromkeys(note.message for note in notes if note.severity == severity))


def _build_search_page(record: RunRecord, journal: Journal) -> Page:
    """Builds the parts that every kind of run has."""
    summary = record.summary
    progress = Section("Search progress")
    if len(record.results.latest) > 1 and record.results.best_trial:
        progress = search_sections.build_progress_section([(record, journal)])
    add_learning_curves(progress, record, journal)
    best = summary.best
    return Page(
        title=record.directory.name,
        subtitle=wording.format_search(summary),
        tiles=build_script_tiles(summary),
        warnings=_select_messages(summary.notes, Severity.WARNING),
        config=(f"Config of trial {best.trial}", yaml12.dump(best.config)) if best else None,
        notes=_select_messages(summary.notes, Severity.INFO),
        sections=[
            progress,
            search_sections.build_families_section(record),
            search_sections.build_hyperparameter_section(record),
            *build_surrogate_sections(record),
        ],
        trials=_build_trial_table(record),
    )


def _build_trial_table(record: RunRecord) -> TextTable | None:
    trials = record.trials.head(MAX_LISTED_TRIALS).dropna(axis=1, how="all")
    if trials.empty:
        return None
    omitted_count = len(record.trials) - len(trials)
    return TextTable(
        title="Trials",
        headers=list(trials.columns),
        rows=[[format_number(cell, 5) for cell in row] for row in trials.astype(object).to_numpy()],
        footnote=f"{omitted_count:,} more are in trials.csv." if omitted_count else "",
    )


@singledispatch
def build_run_page(record: RunRecord, journal: Journal) -> Page:
    summary = record.summary
    page = _build_search_page(record, journal)
    return replace(
        page,
        field_lists={
            "Best trial": wording.list_script_fields(summary),
            "Test set": wording.list_script_test_fields(summary.test),
        },
        tables=[tables.build_metric_table(None, summary.validation_metrics)],
        sections=[search_sections.build_pareto_section(record), *page.sections],
    )


@build_run_page.register
def _build_table_page(record: TableRecord, journal: Journal) -> Page:
    summary = record.summary
    page = _build_search_page(record, journal)
    test = summary.test
    alerts = record.list_warnings()
    diagnosis = map(Note.warning, summary.best.diagnosis if summary.best else ())
    all_notes = (*diagnosis, *summary.notes, *(test.notes if test else ()))
    notes = [note for note in all_notes if note not in alerts]
    return replace(
        page,
        subtitle=f"{wording.format_task(summary, record.metric)}; split: {summary.split}",
        alerts=[note.message for note in alerts],
        tiles=build_table_tiles(summary),
        warnings=_select_messages(notes, Severity.WARNING),
        field_lists={
            "Test set": wording.list_test_fields(summary),
            "Validation set": wording.list_validation_fields(summary),
        },
        tables=[
            tables.build_metric_table(test, summary.validation_metrics),
            tables.build_ensemble_table(summary),
            tables.build_coefficient_table(summary),
            tables.build_residual_table(test) if test else None,
        ],
        notes=[
            wording.format_row_counts(summary.rows),
            wording.format_search(summary),
            *_select_messages(notes, Severity.INFO),
        ],
        sections=[
            *build_forecast_sections(record),
            build_test_section(record, journal.get_arrays("test_sample")),
            *build_model_sections(record),
            *page.sections,
        ],
    )


def build_comparison_page(
    runs: Sequence[tuple[RunRecord, Journal]], compared_runs: Sequence[ComparedRun]
) -> Page:
    rows = []
    for (record, _), run in zip(runs, compared_runs, strict=True):
        best = record.summary.best
        rows.append(
            [
                run.folder,
                f"{run.metric} {format_number(run.validation) or 'pending'}",
                best.train if best else None,
                run.difference or "reference",
                run.trials,
                format_list(wording.describe_changes(run.differs), MAX_LISTED_CHANGES),
            ]
        )
    headers = ["run", "validation", "training", "paired difference", "trials", "spec changes"]
    footnote = (
        "Validation scores are of the final model, and training scores of the best trial. "
        "Differences from the first run are paired row by row, over all folds."
    )
    sections = [build_curve_comparison(runs)]
    if any(run.trials > 1 for run in compared_runs):
        sections.append(search_sections.build_progress_section(runs))
    return Page(
        title=f"{len(runs)} runs compared",
        alerts=[
            f"{record.directory.name}: {note}"
            for record, _ in runs
            for note in record.list_warnings()
        ],
        comparison=TextTable("", headers, rows, (1, 2, 4), footnote),
        sections=sections,
    )
