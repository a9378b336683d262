"""A fold with the columns of a config's feature steps. Trials share each fitted step."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mltune.core.jobs import JobControl
from mltune.core.types import Array
from mltune.tabular.dataset import Dataset
from mltune.tabular.models.base import ModelOptions
from mltune.tabular.models.monotone import find_constrained_categories, mask_categories
from mltune.tabular.preprocessing.cache import EncodingCache
from mltune.tabular.preprocessing.rows import Fold, Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.transformers import TRANSFORMERS, append_columns
from mltune.tabular.transformers.base import TrainingContext, Transformer

MIN_CACHE_BYTES = 384 * 2**20
CACHED_TABLES = 3  # the cache may take this many times the table's own memory


@dataclass(frozen=True)
class _StepOutput:
    train: Array
    validation: Array

    @property
    def nbytes(self) -> int:
        return self.train.nbytes + self.validation.nbytes


class _StepKey(NamedTuple):
    fold_index: int | None
    excluded_columns: tuple[str, ...]
    name: str
    setting: Any


class AugmentedFold(NamedTuple):
    fold: Fold
    schema: Schema


class TransformerCache:
    """Fitted steps are small and never evicted. Their output columns are, and are recomputed."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        table_bytes = 8 * dataset.shape.row_count * dataset.shape.count_encoded_columns(1)
        self._outputs = EncodingCache(max(MIN_CACHE_BYTES, CACHED_TABLES * table_bytes))
        self._transformers: dict[_StepKey, Transformer] = {}
        self._contexts: dict[tuple[int | None, tuple[str, ...]], TrainingContext] = {}

    def _list_keys(self, fold_index: int | None, options: ModelOptions) -> list[_StepKey]:
        return [
            _StepKey(fold_index, options.monotone_columns, name, setting)
            for name, setting in options.features.list_active(self._dataset.shape)
        ]

    def _get_context(
        self, fold_index: int | None, excluded_columns: tuple[str, ...]
    ) -> TrainingContext:
        key = (fold_index, excluded_columns)
        if key not in self._contexts:
            dataset = self._dataset
            rows = slice(None) if fold_index is None else dataset.fold_rows[fold_index][0]
            columns = dataset.summary.columns
            self._contexts[key] = TrainingContext(
                rows=dataset.rows.take(rows),
                schema=dataset.schema,
                target_name=next(name for name in columns if columns[name].role == "target"),
                classes=dataset.task.classes,
                groups=None if dataset.groups is None else dataset.groups[rows],
                is_time_split=dataset.summary.scope == "time",
                monotone_columns=excluded_columns,
            )
        return self._contexts[key]

    def _get_output(self, key: _StepKey) -> _StepOutput:
        def fit_step() -> _StepOutput:
            training = self._get_context(key.fold_index, key.excluded_columns)
            with np.errstate(all="ignore"):
                step, train_output = TRANSFORMERS[key.name].fit(training, key.setting)
            self._transformers.setdefault(key, step)
            validation = self._dataset.get_fold(key.fold_index).validation
            validation_output = step.transform(validation.features) if validation else np.empty(0)
            return _StepOutput(train_output, validation_output)

        return self._outputs.get(key, fit_step)

    def get_transformers(self, fold_index: int | None, options: ModelOptions) -> list[Transformer]:
        keys = self._list_keys(fold_index, options)
        for key in keys:
            if key not in self._transformers:  # it was fitted in another process
                self._get_output(key)
        return [self._transformers[key] for key in keys]

    def transform_fold(
        self, fold: Fold, fold_index: int | None, options: ModelOptions, control: JobControl
    ) -> AugmentedFold:
        """Return `fold` as a model with `options` sees it, and the schema of its columns."""
        schema = self._dataset.schema
        if masked_columns := find_constrained_categories(schema, options.monotone_columns):
            fold = mask_categories(fold, masked_columns)
        outputs = {}
        for key in self._list_keys(fold_index, options):
            control.raise_if_cancelled()
            if len((output := self._get_output(key)).train):
                outputs[key] = output
        if not outputs:
            return AugmentedFold(fold, schema)
        train = _append_columns(fold.train, [output.train for output in outputs.values()])
        validation = fold.validation
        if validation is not None:
            blocks = [output.validation for output in outputs.values()]
            validation = _append_columns(validation, blocks)
        derived_names = tuple(name for key in outputs for name in self._transformers[key].names)
        # Each step key includes the fold index and the constrained columns.
        augmented = Fold(train, validation, fold.cache, key=tuple(outputs))
        return AugmentedFold(augmented, replace(schema, derived=derived_names))


def _append_columns(rows: Rows, blocks: list[Array]) -> Rows:
    return replace(rows, features=append_columns(rows.features, blocks))
