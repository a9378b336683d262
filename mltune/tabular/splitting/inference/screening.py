"""Narrows a wide table to the columns that the costlier steps of the inference examine."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import names
from mltune.tabular.splitting.inference.sampling import encode_target
from mltune.tabular.splitting.inference.statistics import (
    compute_additive_residuals,
    compute_group_means,
)
from mltune.tabular.splitting.inference.timestamps import find_calendar_columns

MAX_PROBE_FEATURES = 24
RANKING_BINS = 16
MAX_AXIS_COLUMNS = 100


def select_probe_features(features: Sequence[Column], target: Column) -> list[Column]:
    """The `MAX_PROBE_FEATURES` whose bins explain most of the target's variance beyond chance."""
    if len(features) <= MAX_PROBE_FEATURES:
        return list(features)
    y = encode_target(target)

    def compute_explained_variance(column: Column) -> float:
        values = column.values
        if column.rule.kind != "text":
            values = np.searchsorted(np.sort(values)[:: len(y) // RANKING_BINS], values)
        codes = pd.factorize(values)[0]
        return float(np.square(compute_group_means(codes, y)[codes]).sum() - codes.max())

    return sorted(features, key=compute_explained_variance, reverse=True)[:MAX_PROBE_FEATURES]


def select_axis_columns(
    columns: Sequence[Column], features: Sequence[Column], target: Column
) -> list[Column]:
    """The `MAX_AXIS_COLUMNS` along which neighboring rows have the most similar targets.

    Both a group and a time make them similar. Calendar columns, and columns whose name suggests an
    axis, are always included. The arguments are a sample in random order.
    """
    if len(columns) <= MAX_AXIS_COLUMNS:
        return list(columns)
    y = encode_target(target)
    responses = [y, compute_additive_residuals(features, y)]
    variances = [response.var(axis=0).sum() or 1 for response in responses]

    def compute_roughness(column: Column) -> float:
        order = np.argsort(column.values, kind="stable")
        return min(
            float(np.square(np.diff(response[order], axis=0)).sum() / variance)
            for response, variance in zip(responses, variances, strict=True)
        )

    selected = {column.name for column in sorted(columns, key=compute_roughness)[:MAX_AXIS_COLUMNS]}
    selected.update(column.name for parts in find_calendar_columns(columns) for column in parts)
    return [
        column
        for column in columns
        if column.name in selected
        or column.rule.kind == "date"
        or names.suggests_individual(column.name)
        or names.suggests_time(column.name)
    ]
