"""The role of each column, decided on training and validation rows alone."""

from dataclasses import replace

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import format_list
from mltune.core.prefetch import map_columns
from mltune.core.types import Array, Json
from mltune.tabular.data.identifiers import (
    has_shared_tokens,
    infer_integer_role,
    infer_text_role,
    is_repeated_id,
)
from mltune.tabular.data.labelled import LabelledTable, resolve_column
from mltune.tabular.data.options import DataOptions
from mltune.tabular.io.raw import is_unnamed, normalize_name
from mltune.tabular.parsing.amounts import BARE
from mltune.tabular.parsing.column import Column
from mltune.tabular.parsing.dates import CALENDAR_PARTS, extract_calendar_part
from mltune.tabular.preprocessing.schema import Feature

MAX_LISTED_REMAINDERS = 5


def find_exclusion_reason(column: Column, target: Column | None) -> str | None:
    if column.remainders and np.ptp(column.remainders.values):
        return None
    missing = column.missing
    values = column.values[~missing] if missing.any() else column.values
    if not len(values):
        return "empty"
    if values.min() == values.max() and not missing.any():
        return "constant"
    if column.rule.kind == "text":
        return infer_text_role(column)
    return infer_integer_role(column, target)


def _is_index_column(column: Column) -> bool:
    """Whether a first column with no name is an index, as R and pandas write one."""
    is_integer = column.rule.kind == "number" and not (column.values % 1).any()
    return is_integer or (column.rule.kind == "text" and pd.Series(column.values).is_unique)


def build_feature(column: Column, is_free_text: bool = False, with_text: bool = False) -> Feature:
    if is_free_text:
        return Feature(column.name, column.rule, worded=True)
    levels: tuple[str, ...] = ()
    if categories := column.categories:
        used_codes = np.flatnonzero(np.bincount(categories.values + 1)[1:])
        levels = tuple(categories.levels[code] for code in used_codes)
    if column.rule.kind != "date":
        may_be_text = with_text and column.rule.kind == "text"
        is_tokenized = may_be_text and has_shared_tokens(levels, column.allows_tokens)
        return Feature(column.name, column.rule, levels, worded=is_tokenized)
    dates = pd.unique(column.values[~column.missing])
    varying_parts = [
        part
        for part in CALENDAR_PARTS[1:]
        if len(pd.unique(extract_calendar_part(dates, part))) > 1
    ]
    return Feature(column.name, column.rule, levels, (CALENDAR_PARTS[0], *varying_parts))


def _list_frequent_remainders(remainders: Column) -> list[str]:
    row_counts = np.bincount(remainders.values + 1, minlength=len(remainders.levels) + 1)[1:]
    order = np.argsort(-row_counts, kind="stable")[: MAX_LISTED_REMAINDERS + 1]
    levels = [remainders.levels[code] for code in order if row_counts[code]]
    return [level for level in levels if level != BARE][:MAX_LISTED_REMAINDERS]


def select_feature_columns(
    table: LabelledTable, data: DataOptions, rows: Array, with_text: bool
) -> tuple[list[Column], Json]:
    def resolve_names(key: str) -> set[str]:
        return {resolve_column(table.raw, name, ("data", key)) for name in getattr(data, key) or ()}

    selected = resolve_names("features")
    dropped = resolve_names("drop")
    categorical = resolve_names("categorical")
    special_roles = {name: role for role, name in table.special_columns.items() if role != "time"}
    free_text = resolve_names("text") - set(special_roles)
    if table.special_columns.get("target") in selected:
        raise SpecKeyError(("data", "features"), "the target cannot be a feature. Remove it here.")
    names = list(table.columns)
    repeated_ids = {name for name in names if is_repeated_id(table.columns[name], rows)}
    categorical |= repeated_ids - {table.special_columns.get("time")}
    table.columns |= {
        name: table.read_as_text(name) for name in (categorical | free_text) - set(special_roles)
    }
    target = (
        table.columns[table.special_columns["target"]].take(rows)
        if "target" in table.special_columns
        else None
    )
    table.raw.frame = table.raw.frame.iloc[:0].copy()
    feature_columns = []
    counters = []
    summaries: Json = {}
    missing_counts = {name: int(column.missing.sum()) for name, column in table.columns.items()}

    def classify_column(name: str) -> tuple[Column, str | None]:
        column = replace(table.columns.pop(name), plain=None).take(rows)
        return column, find_exclusion_reason(column, target)

    for column, reason in map_columns(classify_column, names, len(rows)):
        name = column.name
        missing = missing_counts[column.name]
        is_blank = all(map(is_unnamed, column.levels)) if column.levels else column.missing.all()
        if is_unnamed(name) and is_blank:
            continue
        role = None if name in selected else special_roles.get(name)
        if role is None and (name in dropped or (selected and name not in selected)):
            role = "dropped"
        is_text = name in free_text or (reason == "free text" and name not in categorical)
        if role is None and is_text and not with_text:
            role = "free text" if name in free_text or name not in selected else None
        elif role is None and not is_text and name not in selected | categorical:
            role = "index" if name == "Unnamed: 0" and _is_index_column(column) else reason
        is_category = column.rule.kind == "text" and not role and not (is_text and with_text)
        kind = "category" if is_category else column.rule.kind
        if role == "target":
            missing += table.unlabelled_count
        summaries[name] = {"type": kind, "missing": missing, "role": role or "feature"}
        if column.remainders and (frequent := _list_frequent_remainders(column.remainders)):
            summaries[name]["remainders"] = frequent
        if role is None:
            feature_columns.append(column)
        elif role == "identifier" and column.rule.kind == "number":
            counters.append(column)
    if not feature_columns and counters:  # such as the years of a time series
        feature_columns.append(counters[-1])
        summaries[feature_columns[0].name]["role"] = "feature"
    if errors := [str(column.error) for column in feature_columns if column.error]:
        remedy = "To skip parsing a column, add it to `data.categorical` or `data.drop`."
        raise InputError("\n".join([*errors[:10], remedy]))
    if not feature_columns:
        listing = format_list(f"{name} ({summary['role']})" for name, summary in summaries.items())
        raise SpecKeyError(("data", "features"), f"no feature column remains: {listing}.")
    return sorted(
        feature_columns, key=lambda column: (normalize_name(column.name), column.name)
    ), summaries
