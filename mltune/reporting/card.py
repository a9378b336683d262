"""The model card of an export, in Markdown."""

import re

from mltune.core.formatting import format_list, format_number
from mltune.reporting import tables, wording
from mltune.tabular.models import parse_model_options
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.summary import TableRunSummary

FORECAST_INPUT_ROLES = ("time", "series key", "known")


def format_model_card(summary: TableRunSummary, model: FinalModel, all_rows: bool) -> str:
    target = format_list(
        name for name, column in summary.columns.items() if column.role == "target"
    )
    lines = [
        f"# A model of {_escape_markdown(target) or 'clusters'}",
        "",
        "`mltune predict THIS_DIRECTORY new.csv`",
        "",
    ]
    for name, text in _list_fields(summary, model, all_rows):
        lines.append(f"- **{name}:** {_escape_markdown(text)}")
    if metric_table := tables.build_metric_table(summary.test, {}):
        lines += _format_table(metric_table)
    lines += _format_table(_build_input_table(summary, model))
    return "\n".join([*lines, ""])


def _build_input_table(summary: TableRunSummary, model: FinalModel) -> tables.TextTable:
    columns = summary.columns
    if summary.forecast:
        rows = [
            [name, column.type, column.role]
            for name, column in columns.items()
            if column.role in FORECAST_INPUT_ROLES
        ]
        return tables.TextTable("Inputs", ["Column", "Type", "Role"], rows)
    rows = [[feature.name, columns[feature.name].type] for feature in model.schema.features]
    return tables.TextTable("Inputs", ["Column", "Type"], rows)


def _format_table(table: tables.TextTable) -> list[str]:
    rows = [table.headers, ["---"] * len(table.headers), *table.rows]
    lines = [f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows]
    return ["", f"## {table.title}", "", *lines]


def _list_fields(
    summary: TableRunSummary, model: FinalModel, all_rows: bool
) -> list[tuple[str, object]]:
    model_types = sorted({member.config["model"]["type"] for member in model.members})
    training_rows = "the training and validation rows"
    if all_rows:
        training_rows = "all rows; the scores were measured before that refit"
    test_fields = [field for field in wording.list_test_fields(summary) if field[0] != "Split"]
    if summary.threshold not in (None, model.scorer.threshold):
        reason = f"the run's threshold is {format_number(summary.threshold)}"
        test_fields.append(("Omitted", f"test scores that depend on the threshold, as {reason}"))
    fields: list[tuple[str, object]] = [
        *wording.list_leakage_fields(summary),
        ("Task", wording.format_task(summary, summary.metric)),
        ("Split", summary.split),
        ("Members", f"{len(model.members)}: {format_list(model_types)}"),
        ("Trained on", training_rows),
        ("Stores training rows", _describe_stored_rows(summary, model)),
        ("Validation", f"{summary.metric} {format_number(summary.validation)}"),
        *(test_fields or [("Test", "not scored")]),
    ]
    if model.task.positive is not None:
        fields.append(("Threshold", format_number(model.scorer.threshold)))
    versions = ", ".join(f"{name} {version}" for name, version in summary.versions.items())
    return [*fields, ("Versions", versions)]


def _describe_stored_rows(summary: TableRunSummary, model: FinalModel) -> str:
    if summary.forecast:
        return "Yes: the history of every series, with its target and its other columns."
    components = {
        member.config["model"]["type"]
        for member in model.members
        if parse_model_options(member.config).stores_rows
    }
    components |= {
        f"the {type(transformer).__name__.lower()} step"
        for transformer in model.transformers
        if transformer.stores_rows()
    }
    answer = "No."
    if components:
        answer = f"Yes: {format_list(sorted(components))} can hold training rows."
    return f"{answer} The names of levels, and some quantiles, are stored."


def _escape_markdown(value: object) -> str:
    text = wording.escape_control_characters(value).replace("\n", " ")
    return re.sub(r"([\\`*\[\]<>|])", r"\\\1", text)
