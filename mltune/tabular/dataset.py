"""The rows that a search may see, and the manifest that locates the test rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mltune.core.notes import Note
from mltune.core.task import TableShape, Task
from mltune.core.types import Array, Json
from mltune.tabular.data.excluded_columns import ExcludedColumns
from mltune.tabular.preprocessing.levels import find_recurring_columns
from mltune.tabular.preprocessing.rows import Fold, Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.series.backtest import Backtest, Window
from mltune.tabular.series.panel import require_series
from mltune.tabular.series.windows import SeriesWindows
from mltune.tabular.splitting.group_features import (
    mask_levels,
)
from mltune.tabular.summary import TableSummary


@dataclass(frozen=True)
class TestSetManifest:
    """Identifies the test rows, and detects a changed table. It is stored by field name."""

    __test__ = False  # not a pytest class

    columns: list[str]  # the hashed columns
    digest: str  # of all rows, in any order
    test_hashes: Array  # a hash of each test row, distinct also among duplicate rows
    test_indices: Array  # the test rows' indices in the table
    test_groups: Array | None
    target_format: Json | None
    # For a separate test file: the features that its rows must not repeat, and their hashes.
    duplicate_columns: list[str] | None  # None: the hashes are of entire rows
    duplicate_hashes: Array
    duplicate_probability: float  # the fraction of rows that have a duplicate by chance
    test_is_seen: Array | None = None  # for a mixed test set: rows whose group was trained on


@dataclass(frozen=True)
class Dataset:
    """Training and validation rows, in an order that does not depend on the file's."""

    task: Task
    schema: Schema
    rows: Rows
    fold_rows: list[tuple[Array, Array]]
    groups: Array | None  # each row's group or time, where the split has them
    row_hashes: Array
    row_keys: Array  # stable across edits of the table
    summary: TableSummary
    feature_order: tuple[str, ...]  # `data.features`, as the table spells them
    group_categories: tuple[int, ...] = ()  # categorical columns with held-out levels
    excluded: ExcludedColumns | None = None  # for naive forecasts only
    series: SeriesWindows | None = None  # with a `forecast` section

    @cached_property
    def shape(self) -> TableShape:
        features = self.rows.features
        min_target = np.asarray(self.rows.target).min() if self.task.kind == "regression" else -1
        shape = TableShape(
            self.task,
            len(self.rows),
            len(features.numeric),
            tuple(len(feature.levels) + 1 for feature in self.schema.categorical),
            non_negative_target=bool(min_target >= 0),
            weighted=self.rows.weights is not None,
            positive_target=bool(min_target > 0),
            text_count=len(features.texts),
            recurring_count=len(find_recurring_columns(features)) - len(features.codes),
            numeric_names=tuple(self.schema.numeric_names),
        )
        return self.series.extend_shape(shape) if self.series else shape

    @cached_property
    def scales(self) -> Array | None:
        """Each row's denominator of MASE, in a forecast."""
        return self.series.compute_row_scales(self.fold_rows) if self.series else None

    @property
    def validation_rows(self) -> Array:
        """The validation rows of all folds, in the order in which predictions are pooled."""
        return np.concatenate([validation for _, validation in self.fold_rows])

    def weight_for_metric(self, metric_name: str) -> Dataset:
        """Returns a copy with the row weights that MASE needs, if that is the metric."""
        if metric_name != "mase" or self.scales is None:
            return self
        return replace(self, rows=replace(self.rows, weights=1 / self.scales))

    def add_notes(self, notes: Iterable[Note]) -> Dataset:
        """Returns a copy whose summary also has `notes`."""
        summary = self.summary.model_copy(update={"notes": (*self.summary.notes, *notes)})
        return replace(self, summary=summary)

    def get_fold(self, fold_index: int | None) -> Fold:
        """Returns a fold; for `fold_index` None, one that trains on all rows."""
        if self.series:
            return self._get_window(self.series, fold_index)
        if fold_index is None:
            return Fold(mask_levels(self.rows, self.group_categories), None)
        train, validation = self.fold_rows[fold_index]
        training_rows = mask_levels(self.rows.take(train), self.group_categories)
        return Fold(training_rows, self.rows.take(validation))

    def _get_window(self, series: SeriesWindows, fold_index: int | None) -> Fold:
        panel = series.get_panel(fold_index)

        def take_rows(indices: Array | slice) -> Rows:
            rows = self.rows.take(indices)
            return replace(
                rows, features=series.history.attach_panel(rows.features, indices, panel)
            )

        if fold_index is None:
            return Fold(take_rows(slice(None)), None)
        train, validation = self.fold_rows[fold_index]
        return Fold(take_rows(train), take_rows(validation))

    def get_series(self) -> SeriesWindows:
        if self.series is None:
            raise ValueError("`series` is None: the dataset has no `forecast` section")
        return self.series

    def build_backtest(self) -> Backtest:
        """Returns the validation windows of a forecast, with the rows of `validation_rows`."""
        windows = []
        start = 0
        for fold_index in range(len(self.fold_rows)):
            rows = self.get_fold(fold_index).validation
            assert rows is not None
            windows.append(Window(start + np.arange(len(rows)), require_series(rows.features)))
            start += len(rows)
        return Backtest(windows, self.get_series().history.list_series_names())
