"""The roles and formats of a forecast's columns. They are saved, and applied to later files."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.types import Array, Json
from mltune.tabular.data.identifiers import infer_text_role
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.roles import build_feature
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import is_unnamed
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.parsing.inference import FEW_VALUES
from mltune.tabular.preprocessing.schema import Feature, Schema
from mltune.tabular.series.frequency import Frequency
from mltune.tabular.series.index import SeriesIndex

_ROLES = ("keys", "known", "static", "past")


@dataclass(frozen=True)
class SeriesLayout:
    frequency: Frequency
    horizon: int
    has_common_origin: bool  # otherwise each series is forecast from its own end
    time: Feature
    target: Feature
    keys: tuple[Feature, ...]
    known: tuple[Feature, ...]
    static: tuple[Feature, ...]  # constant within each series
    past: tuple[Feature, ...]  # used only up to an origin

    @property
    def future_features(self) -> tuple[Feature, ...]:
        """The columns whose values may be used at a date after the origin."""
        return (self.time, *self.keys, *self.known, *self.static)

    def to_state(self) -> Json:
        groups = {"time": (self.time,), "target": (self.target,)}
        groups_by_role = groups | {role: getattr(self, role) for role in _ROLES}
        return {
            "frequency": asdict(self.frequency),
            "horizon": self.horizon,
            "has_common_origin": self.has_common_origin,
            "columns": {
                role: Schema(features, ReadOptions()).to_json()
                for role, features in groups_by_role.items()
            },
        }

    @classmethod
    def from_state(cls, state: Json) -> SeriesLayout:
        groups = {
            role: Schema.from_json(saved).features for role, saved in state["columns"].items()
        }
        frequency = Frequency(**state["frequency"])
        if frequency.stated_seasons is not None:
            frequency = replace(frequency, stated_seasons=tuple(frequency.stated_seasons))
        return cls(
            frequency=frequency,
            horizon=state["horizon"],
            has_common_origin=state["has_common_origin"],
            time=groups["time"][0],
            target=groups["target"][0],
            **{role: groups[role] for role in _ROLES},
        )


def build_layout(
    table: LabelledTable,
    data: DataOptions,
    index: SeriesIndex,
    development_rows: Array,
    earliest_rows: Array,
) -> tuple[SeriesLayout, dict[str, Column]]:
    """Returns the layout, and the columns of `table` that it names.

    `earliest_rows` precede every origin. The levels of past-only columns come from them alone.
    """

    def resolve_names(key: str) -> set[str]:
        return {resolve_column(table.raw, name, ("data", key)) for name in getattr(data, key) or ()}

    categorical_names = resolve_names("categorical")

    def read_column(name: str) -> Column:
        column = table.columns[name]
        # A panel has no remainders, so a few codes such as 0, a and b are levels.
        is_coded = column.rule.mixed and len(pd.unique(column.values)) <= FEW_VALUES
        if is_coded or name in categorical_names:
            column = table.read_as_text(name)
        if column.error:
            remedy = "To skip parsing a column, add it to `data.categorical` or `data.drop`."
            raise InputError(f"{column.error}\n{remedy}")
        return column

    target = table.columns[table.special_columns["target"]]
    known = list(map(read_column, index.options.known))
    columns = {column.name: column for column in (index.time, target, *index.keys, *known)}
    other_names = (resolve_names("features") or set(table.columns)) - resolve_names("drop")
    other_names -= {*columns, *table.special_columns.values()}
    series = index.series[development_rows]
    static = []
    past = []
    for column in (read_column(name) for name in sorted(other_names) if not is_unnamed(name)):
        values = column.values[development_rows]
        if _is_constant(values, np.zeros_like(series)):
            continue
        if _is_constant(values, series):
            static.append(build_feature(column.take(development_rows)))
        elif _is_usable_as_past(earliest := column.take(earliest_rows)):
            past.append(build_feature(earliest))
        columns[column.name] = column
    layout = SeriesLayout(
        frequency=index.frequency,
        horizon=index.options.horizon,
        has_common_origin=index.options.origin == "common",
        time=Feature(index.time.name, index.time.rule),
        target=Feature(target.name, target.rule),
        keys=tuple(map(build_feature, index.keys)),
        known=tuple(build_feature(column.take(development_rows)) for column in known),
        static=tuple(static),
        past=tuple(past),
    )
    return layout, columns


def _is_constant(values: Array, groups: Array) -> bool:
    """Whether each group has one value. A missing value counts as a value."""
    group_values = np.empty(groups.max() + 1, values.dtype)
    group_values[groups] = values
    return np.array_equal(group_values[groups], values, equal_nan=True)


def _is_usable_as_past(column: Column) -> bool:
    if column.rule.kind != "text":
        return column.rule.kind != "date"
    return not column.missing.all() and infer_text_role(column) is None


def encode_column(feature: Feature, column: Column) -> Array:
    """Returns floats; for text, indices into `feature.levels`. Missing and unseen are NaN."""
    if feature.rule.kind != "text":
        return column.values
    codes = np.append(feature.encode_levels(column.levels), -1)
    return np.where(codes < 0, np.nan, codes)[column.values]


def decode_column(feature: Feature, values: Array) -> Column:
    """The inverse of `encode_column`. The remainders of a mixed column are missing."""
    if feature.rule.kind == "text":
        codes = np.where(values < len(feature.levels), values, -1).astype(np.int32)
        return Column(feature.name, feature.rule, codes, feature.levels)
    remainders = None
    if feature.rule.has_remainders:
        remainders = Column(feature.name, ColumnFormat("text"), np.full(len(values), -1))
    return Column(feature.name, feature.rule, np.ascontiguousarray(values), remainders=remainders)
