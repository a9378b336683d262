"""Reads labelled rows in the formats that a model was trained with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.notes import Note
from mltune.core.options import validate_options
from mltune.core.types import Array, Json
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.options import DataOptions
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import match_names
from mltune.tabular.io.sources import Source
from mltune.tabular.monitoring.provenance import Provenance
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.pipeline.forecast import LAST_TRAINED_STEP_KEY, is_forecaster, load_history
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Feature, count_unseen_rows, read_features
from mltune.tabular.run.test_set import MIN_RESAMPLED_TIMES, LabelledRows, read_classes
from mltune.tabular.series.backtest import Backtest
from mltune.tabular.series.history import History
from mltune.tabular.series.reading import parse_series_rows, update_history
from mltune.tabular.splitting.axes import SplitColumns, build_split_axes, select_special_columns


@dataclass(frozen=True)
class LabelledFile:
    """Arrays and columns have an entry for each row that has a target."""

    model: FinalModel
    table: LabelledTable
    features: Features
    columns: dict[str, Column]  # the model's inputs, keys and target, by their names in training
    weights: Array | None
    groups: Array | None  # each row's time or group, if the model's split had them
    is_time_split: bool

    def get_column(self, name: str) -> Column:
        """Returns a column for `by`."""
        if (match := match_names([name], self.table.columns)[0]) is None:
            hint = suggest_name(name, self.table.columns)
            raise InputError(
                f"by: {self.table.raw.source} has no column {quote_value(name)}. {hint}"
            )
        return self.table.columns[match]

    def select_rows(self, indices: Array) -> LabelledRows:
        model = self.model
        table = self.table
        features = self.features.take(indices)
        notes = list(table.raw.notes)
        new_classes: list[str] = []
        if model.task.kind == "classification":
            y_true, new_classes = read_classes(table, indices, model)
        elif model.task.kind == "regression":
            y_true = table.columns[table.special_columns["target"]].values[indices]
        else:
            y_true = model.embed_rows(features)
        if new_classes:
            labels = ", ".join(map(quote_value, new_classes))
            notes.append(Note.warning(f"Classes unseen in training count as errors: {labels}."))
        notes += model.schema.describe_unseen_levels(count_unseen_rows(features), "Rows")
        if not is_forecaster(model):
            notes += model.schema.describe_outliers(model.count_outlier_rows(features), "Rows")
        rows = ScoringRows(
            y_true=y_true,
            weights=None if self.weights is None else self.weights[indices],
            groups=None if self.groups is None else self.groups[indices],
            is_time_split=self.is_time_split,
            hashes=table.raw.frame.index.to_numpy()[indices],
        )
        if rows.is_time_split and len(np.unique(np.asarray(rows.groups))) < MIN_RESAMPLED_TIMES:
            rows = replace(rows, groups=None, is_time_split=False)
        if rows.weights is not None and not rows.weights.any():
            raise InputError(f"{table.raw.source}: every row that can be scored has weight 0.")
        raw = replace(table.raw, frame=table.raw.frame.iloc[indices])
        labelled = LabelledRows(features, rows, new_classes, notes, raw)
        if not is_forecaster(model):
            return labelled
        history, history_rows = self._updated_history
        backtest = Backtest.from_rows(history, model.schema, history_rows[indices])
        return labelled.attach_backtest(backtest, model.scorer.without_code.name)

    @cached_property
    def _updated_history(self) -> tuple[History, Array]:
        """A forecaster's history with the file's rows, and the indices of those rows in it."""
        history = load_history(self.model)
        saved_reading = self.model.schema.reading
        newer = parse_series_rows(
            history, self.table.raw, saved_reading, self.table.reading, is_labelled=True
        )
        return update_history(history, newer)

    def find_trained_periods(self) -> Array:
        """Returns a mask of the rows at times that a forecaster with a common origin trained on."""
        if not is_forecaster(self.model) or not self._updated_history[0].layout.has_common_origin:
            return np.zeros(len(self.features), bool)
        history, history_rows = self._updated_history
        return np.asarray(
            history.steps[history_rows] <= self.model.reference[LAST_TRAINED_STEP_KEY]
        )


def read_labelled_file(
    model: FinalModel, provenance: Provenance, source: Source, reading: Json
) -> LabelledFile:
    """`reading` has `data` keys that override those of the training file."""
    read_options = validate_options(
        ReadOptions, model.schema.reading.to_dict() | reading, ("data",)
    )
    schema = model.schema.apply_overrides(read_options)
    data = provenance.data.model_copy(
        update=dict(read_options) | {"categorical": tuple(schema.column_request.as_text)}
    )
    table = _read_table(source, data, provenance)
    feature_columns = read_features(table.raw, schema.features, read_options)
    table.columns |= {column.name: column for column in feature_columns}
    if model.task.kind == "regression":
        target = _read_regression_target(table, provenance.target_format, reading)
        table.columns[target.name] = target
    columns = {
        feature.name: column
        for feature, column in zip(schema.features, feature_columns, strict=True)
    }
    if index := provenance.index:
        key_names = [name for name in (*index.columns, index.target) if name]
        columns |= _find_columns(table, [name for name in key_names if name not in columns])
    weights = table.read_required("weight")
    return LabelledFile(
        model=model,
        table=table,
        features=schema.encode(feature_columns),
        columns=columns,
        weights=weights.values if weights else None,
        groups=_read_groups(SplitColumns(table, data, model.task.kind, source), provenance),
        is_time_split=provenance.split.scope == "time",
    )


def _read_table(source: Source, data: DataOptions, provenance: Provenance) -> LabelledTable:
    split = select_special_columns(provenance.split)
    try:
        table = LabelledTable.from_source(
            source,
            data,
            group=split.group if isinstance(split.group, str) else None,
            time=split.time if isinstance(split.time, str) else None,
        )
    except SpecKeyError as error:  # the user has no spec to correct
        raise InputError(f"{error} Scoring needs the columns of the training table.") from None
    if table.raw.frame.empty:
        raise InputError(f"{table.raw.source} has no rows to score.")
    return table


def _read_regression_target(
    table: LabelledTable, saved_format: ColumnFormat | None, reading: Json
) -> Column:
    name = table.special_columns["target"]
    target_format = table.columns[name].rule
    if saved_format and "decimal" not in reading:
        target_format = saved_format
    elif target_format.kind != "number":
        target_format = ColumnFormat("number")
    [target] = read_features(table.raw, [Feature(name, target_format)], table.reading)
    if not (is_finite := np.isfinite(target.values)).all():
        location = table.raw.describe_row(table.raw.frame.index[is_finite.argmin()])
        raise InputError(
            f"{table.raw.source}, {location}: the target {quote_value(name)} is not a finite "
            "number. Correct or remove the row."
        )
    return target


def _find_columns(table: LabelledTable, names: Sequence[str]) -> dict[str, Column]:
    columns = {}
    for name, match in zip(names, match_names(names, table.columns), strict=True):
        if match is None:
            raise InputError(
                f"{table.raw.source} has no column {quote_value(name)}, which identifies the rows "
                f"that the model trained on. {suggest_name(name, table.columns)}"
            )
        columns[name] = table.columns[match]
    return columns


def _read_groups(columns: SplitColumns, provenance: Provenance) -> Array | None:
    """Returns the units that intervals resample: times, groups, or None for rows."""
    split = provenance.split
    if split.scope == "rows":
        return None
    if split.scope == "time":
        split = split.model_copy(update={"group": None, "spatial": None})
    row_numbers = np.arange(len(columns.table.raw.frame), dtype=np.uint64)
    try:
        axes = build_split_axes(columns, split, row_numbers)
    except SpecKeyError as error:
        raise InputError(f"{error} The model's split used that column.") from None
    axis = axes.time or axes.group
    return None if axis is None else axis.values
