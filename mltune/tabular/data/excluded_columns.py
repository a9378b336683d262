"""Columns that no model reads, but that may identify the series of a panel."""

from dataclasses import dataclass

import pandas as pd

from mltune.core.types import Array
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.data.roles import build_feature
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.parsing.column import Column
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.preprocessing.schema import Schema

MAX_COLUMNS = 32
MIN_ROWS_PER_VALUE = 2


@dataclass(frozen=True)
class ExcludedColumns:
    schema: Schema
    features: Features


def encode_excluded_columns(
    table: LabelledTable, unused_names: list[str], rows: Array, reading: ReadOptions
) -> ExcludedColumns | None:
    """Encode `rows` of the unused, group and id columns whose values recur, if there are any."""
    special_names = [
        table.special_columns[role] for role in ("group", "id") if role in table.special_columns
    ]
    columns: list[Column] = []
    for name in sorted({*special_names, *unused_names} & table.columns.keys()):
        column = table.columns[name]
        if column.error or column.rule.kind == "date" or len(columns) == MAX_COLUMNS:
            continue
        column = column.take(rows)
        if 1 < len(pd.unique(column.values)) <= len(rows) / MIN_ROWS_PER_VALUE:
            columns.append(column)
    if not columns:
        return None
    schema = Schema(tuple(map(build_feature, columns)), reading)
    return ExcludedColumns(schema, schema.encode(columns))
