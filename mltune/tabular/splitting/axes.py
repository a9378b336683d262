"""Each row's time, group and duplicate set, from the columns that the `split` section names."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import quote_value
from mltune.core.task import TaskKind
from mltune.core.types import Array
from mltune.tabular.data.frame_index import is_index_name, read_index_columns
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.options import DataOptions
from mltune.tabular.io.raw import is_unnamed, normalize_name
from mltune.tabular.parsing.columns import Column, ColumnFormat
from mltune.tabular.splitting.description import format_columns
from mltune.tabular.splitting.fingerprints import hash_rows
from mltune.tabular.splitting.inference import AxisKind, DependenceAxis, build_axis
from mltune.tabular.splitting.inference.duplicates import (
    drop_identifier_columns,
    label_rare_duplicates,
)
from mltune.tabular.splitting.options import SplitOptions

DUPLICATE_AXIS_KINDS: dict[str, AxisKind] = {
    "exact": "duplicates",
    "near": "near_duplicates",
    "interpolated": "interpolated",
}


@dataclass(frozen=True)
class SplitAxes:
    time: Column | None = None  # has no missing values
    group: DependenceAxis | None = None
    duplicates: Array | None = None  # a label that the rows of one duplicate set share
    synthetic: Array | None = None  # a mask of the rows that belong in no partition


def select_special_columns(options: SplitOptions) -> SplitOptions:
    """Returns `options` with only the `group` and `time` that get a role when the table is read.

    The `group` role excludes a column from the features, which `unseen` prevents.
    """
    has_group_role = _is_table_column(options.group) and options.unseen is None
    return options.model_copy(
        update={
            "group": options.group if has_group_role else None,
            "time": options.time if _is_table_column(options.time) else None,
        }
    )


def _is_table_column(names: str | tuple[str, ...] | None) -> bool:
    return isinstance(names, str) and not is_index_name(names)


@dataclass
class SplitColumns:
    """The columns of a table, as the split and its inference read them."""

    table: LabelledTable
    data: DataOptions
    task_kind: TaskKind
    source: pd.DataFrame | Path | None  # of `table`, for its index

    @cached_property
    def target(self) -> Column | None:
        if (
            name := self.table.special_columns.get("target")
        ) is None or self.task_kind == "clustering":
            return None
        if self.task_kind == "regression":
            return self.table.columns[name]
        return self.table.read_as_text(name)

    @cached_property
    def dropped_names(self) -> set[str]:
        return self._resolve_data_key("drop")

    @cached_property
    def features(self) -> list[Column]:
        """Sorted by name, so that the order of the columns changes nothing."""
        names = self._resolve_data_key("features") or set(self.table.columns)
        names -= self.dropped_names
        names -= {name for role, name in self.table.special_columns.items() if role != "time"}
        sorted_names = sorted(names, key=normalize_name)
        return [self.table.columns[name] for name in sorted_names if not is_unnamed(name)]

    def list_candidates(self) -> list[Column]:
        """Returns the columns that inference searches, including dropped ones and the index."""
        candidates = [
            column
            for name, column in self.table.columns.items()
            if name not in self.table.special_columns.values()
            and (not is_unnamed(name) or column.rule.kind == "date")
        ]
        return candidates + read_index_columns(self.table, self.source, only_candidates=True)

    def get_columns(self, names: Sequence[str], key: str) -> list[Column]:
        """Returns the columns that `split.<key>` names."""
        index_columns = {}
        if any(is_index_name(name) for name in names):
            levels = read_index_columns(self.table, self.source)
            index_columns = {column.name: column for column in levels}
        return [
            index_columns.get(name)
            or self.table.columns[resolve_column(self.table.raw, name, ("split", key))]
            for name in names
        ]

    def _resolve_data_key(self, key: str) -> set[str]:
        names = getattr(self.data, key) or ()
        return {resolve_column(self.table.raw, name, ("data", key)) for name in names}


def assign_time_role(table: LabelledTable, options: SplitOptions) -> LabelledTable:
    """Returns a shallow copy of `table` in which an inferred time column has the `time` role."""
    result = copy(table)
    if isinstance(name := select_special_columns(options).time, str):
        result.special_columns = table.special_columns | {
            "time": resolve_column(table.raw, name, ("split", "time"))
        }
    return result


def build_split_axes(columns: SplitColumns, options: SplitOptions, keys: Array) -> SplitAxes:
    axes = SplitAxes(
        time=_build_time(columns, options, keys) if options.time else None,
        group=_build_group(columns, options, keys) if options.group_columns else None,
    )
    if options.duplicates:
        compared = columns.get_columns(options.duplicates.columns, "duplicates")
        kind = DUPLICATE_AXIS_KINDS[options.duplicates.kind]
        axis = build_axis(kind, compared, columns.target, keys)
        return replace(axes, duplicates=_omit_if_unique(axis.values), synthetic=axis.synthetic)
    is_ungrouped = options.independent is False and options.scope == "rows"
    if is_ungrouped and (compared := drop_identifier_columns(columns.features)):
        labels = label_rare_duplicates(compared, columns.target, keys)
        return replace(axes, duplicates=_omit_if_unique(labels))
    return axes


def _omit_if_unique(labels: Array) -> Array | None:
    return None if pd.Index(labels).is_unique else labels


def _build_group(columns: SplitColumns, options: SplitOptions, keys: Array) -> DependenceAxis:
    table = columns.table
    if (name := table.special_columns.get("group")) is not None:
        column = (
            table.read_as_text(name) if options.missing == "train" else table.read_required("group")
        )
        assert column is not None
        return DependenceAxis("group", (name,), hash_rows([column]), column.missing)
    kind: AxisKind = "spatial" if options.spatial else "group"
    sources = columns.get_columns(options.group_columns, kind)
    for column in sources:
        if kind == "spatial" and column.rule.kind != "number":
            message = f"{quote_value(column.name)} is not numeric. Name columns of coordinates."
            raise SpecKeyError(("split", kind), message)
    axis = build_axis(kind, sources, columns.target, keys)
    _validate_missing(table, axis, options, "a group")
    return axis


def _build_time(columns: SplitColumns, options: SplitOptions, keys: Array) -> Column:
    table = assign_time_role(columns.table, options)
    sources = columns.get_columns(options.time_columns, "time")
    has_role = "time" in table.special_columns
    if has_role and sources[0].rule.kind != "text":
        allows_missing = options.missing == "train" and not sources[0].error
        time = sources[0] if allows_missing else table.read_required("time")
        assert time is not None
    else:
        axis = build_axis("time", sources, None, keys)
        if has_role and axis.missing.all():
            table.read_required("time")  # raises an error that names the first cell
        _validate_missing(table, axis, options, "a date or a number")
        rule = ColumnFormat("date" if axis.is_date else "number")
        time = Column("time", rule, np.where(axis.missing, np.nan, axis.values))
    if not time.missing.any():
        return time
    # Rows with no time sort first, so they are always training rows.
    return replace(time, values=np.nan_to_num(time.values, nan=np.nanmin(time.values)))


def _validate_missing(
    table: LabelledTable, axis: DependenceAxis, options: SplitOptions, expected: str
) -> None:
    if not axis.missing.any() or (options.missing == "train" and not axis.missing.all()):
        return
    location = table.raw.describe_row(table.raw.frame.index[axis.missing.argmax()])
    raise InputError(
        f"{table.raw.source}, {location}: {format_columns(axis.column_names)} is not {expected}. "
        "Correct or remove the row, or set `split.missing: train`."
    )
