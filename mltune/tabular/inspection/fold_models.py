"""The final model's counterpart in each fold, with that fold's validation rows."""

from typing import NamedTuple

from mltune.core.types import get_subsample_slice
from mltune.storage.checkpoints import COMPLETE, Checkpoints
from mltune.storage.packing import is_intact
from mltune.tabular.dataset import Dataset
from mltune.tabular.models import parse_model_options
from mltune.tabular.pipeline.model import FinalModel, Member
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.run.record import TableRecord
from mltune.tabular.training.transformer_cache import TransformerCache


class ValidationFold(NamedTuple):
    model: FinalModel
    rows: Rows
    is_in_sample: bool = False  # no fold model remains, so `model` is the refit, trained on `rows`


def load_validation_folds(
    record: TableRecord, model: FinalModel, dataset: Dataset, max_rows: int
) -> list[ValidationFold]:
    """Return folds from the last one backwards, until they have over `max_rows` / 2 rows."""
    trial_weights = record.state.final.weights if record.state.final else {}
    folds: list[ValidationFold] = []
    for fold_index in reversed(range(len(dataset.fold_rows))):
        rows = dataset.rows.take(dataset.fold_rows[fold_index][1])
        rows = rows.take(get_subsample_slice(len(rows), max_rows))
        members = [member for member in model.members if member.fold == fold_index]
        if len(members) < len(trial_weights):
            members = _load_checkpoints(record, dataset, fold_index, trial_weights)
        if not members:
            return folds or [ValidationFold(model, rows, is_in_sample=True)]
        folds.append(ValidationFold(model.replace_members(members), rows))
        if sum(len(fold.rows) for fold in folds) > max_rows / 2:
            break
    return folds


def _load_checkpoints(
    record: TableRecord, dataset: Dataset, fold_index: int, trial_weights: dict[int, float]
) -> list[Member]:
    """Return an empty list if any checkpoint is missing or corrupt."""
    step_cache = TransformerCache(dataset)
    checkpoints = Checkpoints(record.directory)
    members = []
    for trial, weight in trial_weights.items():
        config = record.results.configs[trial]
        packed = checkpoints.load(trial, fold_index, COMPLETE)
        if not packed or not is_intact(packed):
            return []
        steps = tuple(step_cache.get_transformers(fold_index, parse_model_options(config)))
        members.append(Member(config, weight, packed, steps))
    return members
