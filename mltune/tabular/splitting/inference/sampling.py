"""Bounded samples of rows and columns that do not depend on the order of either."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.hashing import mix_bits
from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column

MAX_TARGET_OUTPUTS = 3
WINSORIZED_FRACTION = 0.005
MIN_SAMPLED_GROUPS = 30


def sample_rows(keys: Array, max_rows: int) -> Array:
    """Row indices in a pseudo-random order that depends on `keys` alone."""
    ranks = mix_bits(keys)
    rows = np.arange(len(keys))
    if len(keys) > max_rows:
        rows = np.argpartition(ranks, max_rows)[:max_rows]
    return rows[np.argsort(ranks[rows], kind="stable")]


def sample_groups(labels: Array, missing: Array, keys: Array, max_rows: int) -> Array:
    """Like `sample_rows`, but takes entire groups: thinning would hide what their rows share."""
    rows = np.flatnonzero(~missing)
    if len(rows) > max_rows:
        _, codes, sizes = np.unique(mix_bits(labels[rows]), return_inverse=True, return_counts=True)
        group_count = max(int(np.searchsorted(np.cumsum(sizes), max_rows)), MIN_SAMPLED_GROUPS)
        rows = rows[codes < group_count]
    return np.asarray(rows[sample_rows(keys[rows], max_rows)])


def take_rows(columns: Sequence[Column], rows: Array) -> list[Column]:
    """Only the values are taken; remainders play no part in inference."""
    return [Column(item.name, item.rule, item.values[rows], item.levels) for item in columns]


def count_distinct(column: Column) -> int:
    values = np.sort(column.values[~column.missing])
    return int(np.count_nonzero(values[1:] != values[:-1])) + min(len(values), 1)


def is_integer(values: Array) -> bool:
    return not (values % 1 > 0).any()


def encode_target(target: Column) -> Array:
    """Shape (rows, outputs), with unit total variance. Frequent classes become indicators."""
    if target.rule.kind == "text":
        codes = pd.factorize(target.values)[0]
        classes = np.argsort(-np.bincount(codes), kind="stable")
        output_count = np.clip(len(classes) - 1, 1, MAX_TARGET_OUTPUTS)
        outputs = (codes[:, None] == classes[:output_count]).astype(float)
    else:
        bounds = np.quantile(target.values, [WINSORIZED_FRACTION, 1 - WINSORIZED_FRACTION])
        outputs = np.clip(target.values, *bounds)[:, None]
    return np.asarray((outputs - outputs.mean(axis=0)) / (np.sqrt(outputs.var(axis=0).sum()) or 1))


def standardize_columns(columns: Sequence[Column], rows: Array) -> Array:
    """Shape (all rows, columns), by the mean and deviation of `rows`. Missing values become 0."""
    points = np.zeros((len(columns[0].values), len(columns)))
    for index, column in enumerate(columns):
        reference = column.values[rows]
        reference = reference[np.isfinite(reference)]
        if len(reference):
            points[:, index] = (column.values - reference.mean()) / (reference.std() or 1)
    return np.nan_to_num(points, copy=False, posinf=0, neginf=0)
