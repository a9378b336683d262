"""Reads newer history and future rows, in the formats that a model was trained with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.types import Array
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import RawTable, match_names
from mltune.tabular.io.sources import Source, read_table
from mltune.tabular.preprocessing.schema import Feature, Schema, read_features
from mltune.tabular.series.history import History
from mltune.tabular.series.index import compute_steps, find_first_steps, raise_if_duplicated
from mltune.tabular.series.layout import SeriesLayout


def list_required_features(layout: SeriesLayout, is_labelled: bool) -> tuple[Feature, ...]:
    features = (layout.time, *layout.keys, *layout.known)
    return (*features, layout.target, *layout.past) if is_labelled else features


def read_series_table(
    layout: SeriesLayout, source: Source, reading: ReadOptions, keep: Sequence[str] = ()
) -> RawTable:
    """The columns of `keep` are read as text."""
    features = (*list_required_features(layout, is_labelled=True), *layout.static)
    request = Schema(features, reading).column_request
    required_names = [feature.name for feature in list_required_features(layout, False)]
    request = replace(request, names=required_names, as_text=[*request.as_text, *keep])
    return read_table(source, reading, request)


def parse_series_rows(
    history: History, raw: RawTable, saved: ReadOptions, reading: ReadOptions, is_labelled: bool
) -> History:
    """Returns the rows of `raw`, for `history.append`.

    Args:
        history: A model's history.
        raw: A table with at least one row. Static columns are optional.
        saved: The options with which the training table was read.
        reading: Those of `raw`.
        is_labelled: Whether to read the target and the past-only columns.
    """
    layout = history.layout
    static_matches = match_names([feature.name for feature in layout.static], raw.frame)
    static = (feature for feature, name in zip(layout.static, static_matches, strict=True) if name)
    schema = Schema((*list_required_features(layout, is_labelled), *static), saved)
    features = schema.apply_overrides(reading).features
    names = [feature.name for feature in features]
    columns = dict(zip(names, read_features(raw, features, reading), strict=True))
    steps = compute_steps(raw, layout.frequency, columns[layout.time.name])
    rows = History.from_columns(layout, columns, steps, history.key_levels)
    key_names = tuple(key.name for key in layout.keys)
    raise_if_duplicated(raw, layout.frequency, rows.series, steps, key_names)
    if is_labelled and not np.isfinite(rows.target).any():
        raise InputError(f"{raw.source}: the target column has no values.")
    return rows


def update_history(history: History, newer: History) -> tuple[History, Array]:
    """Returns `newer` after the rows of `history` that precede it, and the indices of its rows."""
    merged = history.append(newer)
    old_series, new_series = np.split(merged.series, [len(history)])
    # A series that `newer` lacks keeps its rows up to the end of `newer`.
    limits = np.full(merged.series_count, newer.steps[np.isfinite(newer.target)].max() + 1)
    limits[new_series] = find_first_steps(new_series, newer.steps, merged.series_count)[new_series]
    is_retained = np.append(history.steps < limits[old_series], np.ones(len(newer), bool))
    updated = merged.take(is_retained)
    return updated, np.arange(len(updated) - len(newer), len(updated))
