"""Combines the detectors: duplicates first, then groups and time among the distinct rows."""

from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import clusters
from mltune.tabular.splitting.inference.axis import AxisKind, Dependence, DependenceAxis
from mltune.tabular.splitting.inference.duplicates import build_duplicate_axis, find_duplicate_axis
from mltune.tabular.splitting.inference.group_candidates import build_group_axis
from mltune.tabular.splitting.inference.interpolation import build_interpolation_axis
from mltune.tabular.splitting.inference.near_duplicates import build_near_duplicate_axis
from mltune.tabular.splitting.inference.sampling import sample_rows, take_rows
from mltune.tabular.splitting.inference.search import MIN_ROWS, AxisSearch
from mltune.tabular.splitting.inference.timestamps import build_time_axis


def infer_dependence(
    columns: Sequence[Column], features: Sequence[Column], target: Column | None, keys: Array
) -> Dependence:
    """Finds the axes along which a random split would understate the error on new rows.

    The result does not depend on the order of rows or columns.

    Args:
        columns: The columns to search, without the target. They may include dropped columns.
        features: The columns that a model reads.
        target: Text for classification. With None, only duplicates are searched for.
        keys: A distinct uint64 for each row, which does not depend on the row's position.
    """
    columns = sorted((item for item in columns if not item.error), key=lambda item: item.name)
    features = sorted(features, key=lambda item: item.name)
    duplicates = _find_duplicates(features, target, keys)
    is_original = np.ones(len(keys), bool)
    if duplicates:
        # Any column would seem to be a group of the duplicates.
        is_original = duplicates.values == keys
        if duplicates.synthetic is not None:
            is_original &= ~duplicates.synthetic
    if target is None or is_original.sum() < MIN_ROWS:
        return Dependence(duplicates)
    search = AxisSearch(columns, features, target, keys, is_original)
    group, time = search.find_axes()
    return Dependence(duplicates, group, time)


def build_axis(
    kind: AxisKind, columns: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis:
    """Rebuilds an axis from its kind and the columns that its `column_names` lists, in order.

    If the table has no duplicates or clusters of that kind, each row is a group of its own.
    """
    match kind:
        case "time":
            return build_time_axis(columns)
        case "group":
            return build_group_axis(columns)
        case "spatial":
            return clusters.build_spatial_axis(columns, keys)
        case "duplicates":
            axis = build_duplicate_axis(columns, target, keys)
        case "near_duplicates":
            axis = build_near_duplicate_axis(columns, target, keys)
        case "interpolated":
            axis = build_interpolation_axis(columns, target, keys)
    names = tuple(column.name for column in columns)
    return axis or DependenceAxis(kind, names, keys, np.zeros(len(keys), bool))


def _find_duplicates(
    features: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis | None:
    exact = find_duplicate_axis(features, target, keys)
    if len(keys) < MIN_ROWS:
        return exact
    sample = take_rows(features, sample_rows(keys, clusters.MAX_POINTS))
    continuous_names = {column.name for column in clusters.select_continuous_columns(sample)}
    continuous = [column for column in features if column.name in continuous_names]
    if not exact:
        interpolated = build_interpolation_axis(continuous, target, keys)
        return interpolated or build_near_duplicate_axis(continuous, target, keys)
    rows = np.flatnonzero(exact.values == keys)
    if build_near_duplicate_axis(
        take_rows(continuous, rows), target and target.take(rows), keys[rows]
    ):
        return build_near_duplicate_axis(continuous, target, keys) or exact
    return exact
