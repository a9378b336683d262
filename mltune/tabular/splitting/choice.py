"""Turns the inferred dependence between rows into the keys of the `split` section."""

from dataclasses import dataclass

import numpy as np

from mltune.core.formatting import format_count
from mltune.core.notes import Note
from mltune.core.types import Array, Json
from mltune.tabular.data.leakage import find_post_outcome_dates
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.axes import DUPLICATE_AXIS_KINDS, SplitColumns
from mltune.tabular.splitting.description import describe_groups, format_columns
from mltune.tabular.splitting.inference import DependenceAxis, infer_dependence
from mltune.tabular.splitting.inference.sampling import sample_rows, take_rows
from mltune.tabular.splitting.options import DuplicateOptions, SplitOptions

INFERRED_UNSEEN_FRACTION = 0.75
MAX_CHECKED_ROWS = 10_000
SERIES_EVIDENCE = ": the rows form regular series whose consecutive targets are correlated"
OVERRIDE_HINT = "Override with `split.independent`, `split.group` or `split.time`."


@dataclass(frozen=True)
class SplitChoice:
    options: SplitOptions
    notes: tuple[Note, ...] = ()


def infer_split(columns: SplitColumns, options: SplitOptions, keys: Array) -> SplitChoice:
    """Returns `options` with keys that repeat the inferred split, and the evidence for them."""
    candidates = _list_axis_candidates(columns, keys)
    dependence = infer_dependence(candidates, columns.features, columns.target, keys)
    time = dependence.time
    group = dependence.group
    duplicates = dependence.duplicates
    if not (time or group or duplicates):
        return SplitChoice(options.model_copy(update={"independent": True}))

    update: Json = {}
    if time:
        update["time"] = _to_spec_value(time.column_names)
    if group:
        update[group.kind] = _to_spec_value(group.column_names)
        # A held-out value is never learned, which would harm every future row that has it.
        update["unseen"] = 0.0 if group.values_recur else INFERRED_UNSEEN_FRACTION
    if duplicates:
        spec_kinds = {axis_kind: name for name, axis_kind in DUPLICATE_AXIS_KINDS.items()}
        update["duplicates"] = DuplicateOptions.model_validate(
            {"kind": spec_kinds[duplicates.kind], "columns": duplicates.column_names}
        )
    if any(axis.missing.any() for axis in (time, group) if axis):
        update["missing"] = "train"
    inferred = options.model_copy(update=update)

    notes = []
    if time:
        name = format_columns(time.column_names)
        evidence = _format_evidence(time, "later rows") or SERIES_EVIDENCE
        notes.append(f"Inferred the time from {name}{evidence}.")
    if group:
        notes.append(_describe_group(group, inferred))
    if duplicates and duplicates.synthetic is None:
        repeated = format_count(len(keys) - len(np.unique(duplicates.values)), "row")
        verb = "repeat" if duplicates.kind == "duplicates" else "nearly repeat"
        notes.append(f"Duplicate rows are kept in one partition: {repeated} {verb} another.")
    return SplitChoice(inferred, (Note.info(" ".join([*notes, OVERRIDE_HINT])),) if notes else ())


def _list_axis_candidates(columns: SplitColumns, keys: Array) -> list[Column]:
    """Omits dates that are recorded after the outcome: the latest rows would be a biased sample."""
    candidates = [column for column in columns.list_candidates() if not column.error]
    if columns.target is None or not any(column.rule.kind == "date" for column in candidates):
        return candidates
    rows = sample_rows(keys, MAX_CHECKED_ROWS)
    post_outcome_names = find_post_outcome_dates(
        columns=take_rows(sorted(candidates, key=lambda column: column.name), rows),
        target=columns.target.values[rows],
        is_classification=columns.task_kind == "classification",
    )
    return [column for column in candidates if column.name not in post_outcome_names]


def _to_spec_value(names: tuple[str, ...]) -> str | tuple[str, ...]:
    return names[0] if len(names) == 1 else names


def _format_evidence(axis: DependenceAxis, rows: str) -> str:
    if axis.error_ratio is None:
        return ""
    ratio = f"{axis.error_ratio:.2f}"
    return f": a quick model's error on {rows} was {ratio} times that under a random split"


def _describe_group(group: DependenceAxis, options: SplitOptions) -> str:
    finding = f"Rows depend on the {describe_groups(options)}"
    finding += _format_evidence(group, "unseen ones")
    if group.values_recur:
        return f"{finding}. They recur, so none is held out."
    return f"{finding}. The test set holds both unseen and seen ones."
