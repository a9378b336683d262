"""The task and its classes."""

import numpy as np
import pandas as pd

from mltune.core import limits
from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.notes import Note
from mltune.core.task import Task, TaskKind
from mltune.core.types import Array
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.parsing.numbers import is_numeric_text
from mltune.tabular.preprocessing.schema import Feature

MAX_INFERRED_CLASSES = 10
_AFFIRMATIVE = ("1", "true", "yes", "y", "t")


def infer_task(target: Column) -> tuple[TaskKind, str]:
    """The task, and the reason to show for it."""
    if target.rule.kind == "text":
        return "classification", "holds text"
    # The first rows usually show that there are too many values for classes.
    distinct = pd.unique(target.values[:1_000])
    if len(distinct) <= MAX_INFERRED_CLASSES:
        distinct = pd.unique(target.values)
    if len(distinct) == 2:
        return "classification", "holds only 2 distinct numbers"
    if len(distinct) > min(MAX_INFERRED_CLASSES, len(target.values) / 3) or (distinct % 1).any():
        return "regression", "holds numbers"
    # Class codes start at 0 or 1. A consecutive range that starts higher is a scale.
    if distinct.min() > 1 and np.ptp(distinct) == len(distinct) - 1:
        return "regression", "holds grades"
    if _is_unimodal(target.values):
        return "regression", "holds counts or grades"
    return "classification", f"holds only {len(distinct)} distinct numbers"


def _is_unimodal(values: Array) -> bool:
    """Counts and grades become less frequent away from their mode; class sizes do not."""
    distinct, row_counts = np.unique(values, return_counts=True)
    if len(distinct) < (5 if distinct[0] == 0 else 6):
        return False
    mode = int(row_counts.argmax())
    # On the square-root scale, a count's standard error is about a half.
    increases = np.concatenate(
        [np.diff(np.sqrt(tail)) for tail in (row_counts[mode:], row_counts[mode::-1])]
    )
    return bool(5 * min(row_counts[0], row_counts[-1]) < row_counts[mode] and increases.max() < 1.5)


def build_classification_task(target: Column, positive: str | None) -> Task:
    counts = np.bincount(target.values, minlength=len(target.levels))
    row_counts = {level: count for level, count in zip(target.levels, counts, strict=True) if count}
    remedy = "If it is a quantity, set `data.task: regression`; else merge the rare classes."
    limits.enforce_limit(limits.CLASSES, len(row_counts), "classes", ("data", "target"), remedy)
    classes = list(row_counts)
    if all(map(is_numeric_text, classes)):
        numbers = pd.to_numeric(pd.Series(classes), errors="coerce")
        classes = [classes[index] for index in np.argsort(numbers.to_numpy(), kind="stable")]
    if len(classes) < 2:
        message = f"every training row has the class {quote_value(classes[0])}."
        raise SpecKeyError(("data", "target"), f"{message} At least two are needed.")
    if len(classes) > 2:
        if positive is not None:
            message = f"requires 2 classes; the target has {len(classes)}. Remove it."
            raise SpecKeyError(("data", "positive"), message)
        return Task("classification", tuple(classes))
    if positive is None:
        affirmative = [name for name in classes if name.casefold() in _AFFIRMATIVE]
        are_numeric = all(map(is_numeric_text, classes))
        positive_classes = affirmative if not are_numeric or {"0", "-1"} & set(classes) else []
        positive_classes = positive_classes or [
            min(reversed(classes), key=lambda name: row_counts[name])
        ]
    else:
        feature = Feature("", ColumnFormat("text"), tuple(classes))
        positive_classes = [
            classes[index]
            for index in feature.encode_levels([positive.strip().removesuffix(".0")])
            if index >= 0
        ]
    if not positive_classes:
        message = f"{quote_value(positive)} is not a class. {suggest_name(positive, classes)}"
        raise SpecKeyError(("data", "positive"), message)
    # The positive class comes second, so that renaming the labels does not change the model.
    classes.sort(key=lambda name: name == positive_classes[0])
    return Task("classification", tuple(classes), positive=1)


def select_task(
    table: LabelledTable, explicit_kind: TaskKind | None, reason: str
) -> tuple[TaskKind, list[Note]]:
    """`explicit_kind` is from the spec; `reason` names the key that implies it, if not `task`."""
    if "target" not in table.special_columns:
        return "clustering", []
    name = table.special_columns["target"]
    target = table.columns[name]
    if target.error and explicit_kind != "classification":
        raise InputError(
            f"{target.error} `data.skip_rows` skips a line, and `data.task: classification` "
            "reads the target as labels."
        )
    kind = explicit_kind
    if kind is None:
        kind, evidence = infer_task(target)
        reason = f"{quote_value(name)} {evidence}"
    if kind == "regression" and target.rule.kind != "number":
        example = quote_value(table.raw.frame[name].iloc[0])
        raise SpecKeyError(
            ("data", "target"),
            f"regression needs numbers, and {quote_value(name)} has values such as {example}. "
            "Check `data.task`, `metric` and `loss`.",
        )
    note = Note.info(f"The task is {kind}, as {reason}. Override with `data.task`.")
    return kind, [note] if reason else []


def build_task_and_target(
    table: LabelledTable, data: DataOptions, kind: TaskKind, rows: Array
) -> tuple[Task, Array | None]:
    if kind == "clustering":
        return Task(kind), None
    name = table.special_columns["target"]
    if kind == "classification":
        labels = table.read_as_text(name).take(rows)
        task = build_classification_task(labels, data.positive)
        return task, encode_labels(labels, task.classes)[0]
    if data.positive is not None:
        message = "requires classification; the task is regression. Remove it or set `data.task`."
        raise SpecKeyError(("data", "positive"), message)
    values = table.columns[name].values[rows]
    if values.min() == values.max():
        raise SpecKeyError(
            ("data", "target"),
            f"{quote_value(name)} is always {values[0]:g}. Choose another target.",
        )
    return Task(kind), values


def encode_labels(labels: Column, classes: tuple[str, ...]) -> tuple[Array, list[str]]:
    """Each row's index in `classes`, and the labels not among them, numbered on from there."""
    class_indexes = Feature("", ColumnFormat("text"), classes).encode_levels(labels.levels)
    unseen_indexes = np.flatnonzero(
        (class_indexes < 0) & np.isin(np.arange(len(class_indexes)), labels.values)
    )
    class_indexes[unseen_indexes] = len(classes) + np.arange(len(unseen_indexes))
    return class_indexes[labels.values], [labels.levels[index] for index in unseen_indexes]
