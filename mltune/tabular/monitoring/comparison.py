"""`compare --data`: the paired difference of two models on rows that neither trained on."""

from dataclasses import replace

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_list, quote_value
from mltune.core.serialization import FrozenModel, Notes, Number
from mltune.core.types import Array, Json
from mltune.tabular.io.raw import normalize_name
from mltune.tabular.io.sources import Source
from mltune.tabular.monitoring.evaluation import describe_model
from mltune.tabular.monitoring.labelled_file import read_labelled_file
from mltune.tabular.monitoring.row_selection import ScoredRowCounts, select_rows
from mltune.tabular.monitoring.scored_model import ScoredModel
from mltune.tabular.run.comparison import Difference, compute_paired_difference


class ModelScore(FrozenModel):
    model: str
    value: Number


class DataComparison(FrozenModel):
    data: str
    metric: str  # of the old model
    rows: ScoredRowCounts
    old: ModelScore
    new: ModelScore
    difference: Difference  # `new` less `old`
    notes: Notes


def compare_on_data(
    old: ScoredModel, new: ScoredModel, source: Source, *, allow_reuse: bool, reading: Json
) -> DataComparison:
    """Uses the metric, the weights and the groups of `old`, and each model's threshold."""
    _validate_comparable(old, new)
    old_file = read_labelled_file(old.model, old.provenance, source, reading)
    new_file = read_labelled_file(new.model, new.provenance, source, reading)
    if not old_file.table.raw.frame.index.equals(new_file.table.raw.frame.index):
        raise InputError(
            f"The two models read different rows from {old_file.table.raw.source}. Give both the "
            "same reading options, such as --set data.missing=[NA]."
        )
    selection = select_rows([old, new], [old_file, new_file], allow_reuse)
    labelled = old_file.select_rows(selection.indices)
    new_labelled = new_file.select_rows(selection.indices)
    rows = labelled.rows
    if rows.groups is None:
        groups = new_labelled.rows.groups
        rows = replace(rows, groups=groups, is_time_split=new_labelled.rows.is_time_split)

    old_scorer = old.model.scorer.without_code
    new_scorer = replace(old_scorer, threshold=new.model.scorer.threshold)
    old_pred = replace(labelled, new_classes=[]).predict(old.model)
    new_pred = replace(new_labelled, new_classes=[]).predict(new.model)
    if old_classes := old.model.task.classes:
        new_classes = new.model.task.classes
        classes = list(dict.fromkeys([*old_classes, *labelled.new_classes, *new_classes]))
        old_pred = _align_classes(old_pred, old_classes, classes)
        new_pred = _align_classes(new_pred, new_classes, classes)
    y_true = np.asarray(rows.y_true)
    notes = [*selection.notes, *labelled.notes, *describe_model(old), *describe_model(new)]
    return DataComparison(
        data=old_file.table.raw.source,
        metric=old_scorer.name,
        rows=selection.counts,
        old=ModelScore(
            model=str(old.directory), value=old_scorer.score(y_true, old_pred, rows.weights)
        ),
        new=ModelScore(
            model=str(new.directory), value=new_scorer.score(y_true, new_pred, rows.weights)
        ),
        difference=compute_paired_difference(rows, (old_scorer, old_pred), (new_scorer, new_pred)),
        notes=tuple(dict.fromkeys(notes)),
    )


def _align_classes(y_pred: Array, model_classes: tuple[str, ...], classes: list[str]) -> Array:
    """Returns a column for each of `classes`; 0 for one that the model lacks."""
    aligned = np.zeros((len(y_pred), len(classes)))
    aligned[:, [classes.index(label) for label in model_classes]] = y_pred
    return aligned


def _validate_comparable(old: ScoredModel, new: ScoredModel) -> None:
    old_task = old.model.task
    new_task = new.model.task
    targets = [str(model.provenance.data.target) for model in (old, new)]
    scorer = old.model.scorer.without_code
    is_binary = old_task.positive is not None or new_task.positive is not None
    if "clustering" in (old_task.kind, new_task.kind):
        reason = "clusters have no target"
    elif normalize_name(targets[0]) != normalize_name(targets[1]):
        reason = f"their targets are {quote_value(targets[0])} and {quote_value(targets[1])}"
    elif old_task.kind != new_task.kind:
        reason = f"their tasks are {old_task.kind} and {new_task.kind}"
    elif is_binary and old_task != new_task:
        labels = [format_list(map(quote_value, task.classes)) for task in (old_task, new_task)]
        reason = f"their classes, with any positive one last, are ({labels[0]}) and ({labels[1]})"
    elif scorer.name not in scorer.list_metric_names(new.model.probabilities) or (
        scorer.metric.reads == "probabilities" and not new.model.probabilities
    ):
        reason = f"{scorer.name} needs probabilities, which the second does not give"
    else:
        return
    raise InputError(f"{old.directory} and {new.directory} cannot be compared: {reason}.")
