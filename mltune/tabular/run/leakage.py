"""Keeps a run with overwhelming evidence of target leakage from spending its test set."""

import json
from collections.abc import Collection

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.shell import format_shell_command
from mltune.tabular.data.leakage.findings import confirm_findings, describe_evidence
from mltune.tabular.data.summary import LeakageFinding
from mltune.tabular.io.raw import normalize_name
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.state import TableState


def confirm_known_columns(state: TableState, known_columns: Collection[str]) -> TableState:
    """Returns `state` with `known_columns` added to `data.known`, and its findings confirmed."""
    column_keys = set(map(normalize_name, state.table.columns))
    for name in known_columns:
        if normalize_name(name) not in column_keys:
            hint = suggest_name(name, state.table.columns)
            raise InputError(f"known: the run's table has no column {quote_value(name)}. {hint}")
    confirmed_columns = list(dict.fromkeys([*state.spec["data"].get("known", ()), *known_columns]))
    findings = confirm_findings(state.table.leakage, confirmed_columns)
    return state.model_copy(
        update={
            "spec": state.spec | {"data": state.spec["data"] | {"known": confirmed_columns}},
            "table": state.table.model_copy(update={"leakage": findings}),
        }
    )


def raise_if_leakage_blocks(record: TableRecord) -> None:
    """Raises `InputError`, with a command for each remedy, if the run has a blocking finding."""
    findings = [finding for finding in record.state.table.leakage if finding.blocking]
    if not findings:
        return
    lines = [
        *map(describe_evidence, findings),
        "The test set was not scored. If the data is recorded after the outcome, drop it:",
        f"  {_format_drop_command(record, findings)}",
        "If it is known at prediction time, confirm that here or in `data.known`; "
        "the search is not repeated:",
        f"  {_format_confirm_command(record, findings)}",
    ]
    raise InputError("\n".join(lines))


def _format_drop_command(record: TableRecord, findings: list[LeakageFinding]) -> str:
    leaked_columns = [finding.columns[0] for finding in findings]
    dropped_columns = json.dumps([*record.spec.data.drop, *leaked_columns], ensure_ascii=False)
    argv = ["mltune", record.state.command, f"{record.summary.run}/spec.yaml"]
    argv += ["--set", f"data.drop={dropped_columns}"]
    if normalize_name(record.spec.split.time or "") in map(normalize_name, leaked_columns):
        argv += ["--set", "split.time=null"]
    return format_shell_command(*argv)


def _format_confirm_command(record: TableRecord, findings: list[LeakageFinding]) -> str:
    argv = ["mltune", "evaluate", record.summary.run]
    for finding in findings:
        for name in finding.columns:
            argv += ["--known", name]
    return format_shell_command(*argv)
