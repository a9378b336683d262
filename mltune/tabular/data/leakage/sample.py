"""A bounded sample of rows, and the error with which an ordering of them predicts the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.column import Column

MAX_SCANNED_ROWS = 100_000
MAX_SAMPLE_ROWS = 2_000
MIN_WIDE_SAMPLE_ROWS = 200
MAX_SAMPLE_CELLS = 400_000
MIN_ROWS = 30
# Among thousands of candidates, some would single out fewer rows than this by chance.
MIN_MINORITY_ROWS = 10
MIN_NEIGHBOUR_PAIRS = 20
# A class may have this many rows in the sample, however small the other classes are.
MIN_CLASS_QUOTA = 100


@dataclass(frozen=True)
class Sample:
    """Rows in random order. `values` is (columns, rows), with NaN for a missing cell."""

    columns: Sequence[Column]
    values: Array
    target: Array  # class indices or numbers
    is_classification: bool
    groups: Array | None

    @property
    def row_count(self) -> int:
        return len(self.target)

    @property
    def has_varied_target(self) -> bool:
        """Whether enough rows differ from the most frequent target value to be evidence."""
        _, counts = np.unique(self.target, return_counts=True)
        return bool(self.row_count - counts.max() >= MIN_MINORITY_ROWS)

    @cached_property
    def response(self) -> Array:
        """Class indices, or the target's ranks, so that no outlier dominates an error."""
        return self.target if self.is_classification else compute_ranks(self.target)

    @cached_property
    def chance_distance(self) -> float:
        """The expected distance between the responses of two random rows."""
        if self.is_classification:
            return float(1 - np.sum((np.bincount(self.target) / self.row_count) ** 2))
        return float(2 * self.response.var())

    @cached_property
    def level_counts(self) -> Array:
        """The number of distinct values of each column. Missing counts as one value."""
        return np.array([len(pd.unique(values)) for values in self.values])

    def take(self, rows: Array | slice) -> Sample:
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, values=self.values[:, rows], target=self.target[rows], groups=groups)

    def estimate_errors(self, keys: Array, lag: int = 1, skip_ties: bool = False) -> Array:
        """The relative error of the best function of each row of `keys`, which is (keys, rows).

        This is the difference-based variance estimator: after sorting by a key, half the mean
        squared difference between rows `lag` apart estimates the residual variance. It fits no
        model, so it cannot overfit. The result is 1 - R² of the ranks, or the Brier score over
        that of a constant: 0 is perfect and 1 is chance. Rows of one group are never compared,
        nor, with `skip_ties`, rows with equal keys.
        """
        order = np.argsort(keys, axis=1, kind="stable")
        response = self.response[order]
        differences = response[:, lag:] - response[:, :-lag]
        distances = differences != 0 if self.is_classification else differences**2
        is_compared = np.ones(distances.shape, bool)
        if self.groups is not None:
            groups = self.groups[order]
            is_compared &= groups[:, lag:] != groups[:, :-lag]
        if skip_ties:
            sorted_keys = np.take_along_axis(keys, order, axis=1)
            is_compared &= sorted_keys[:, lag:] > sorted_keys[:, :-lag]
        pair_counts = is_compared.sum(axis=1)
        if not self.chance_distance:
            return np.ones(len(keys))
        mean_distances = (distances * is_compared).sum(axis=1) / np.maximum(pair_counts, 1)
        return np.where(
            pair_counts >= MIN_NEIGHBOUR_PAIRS, mean_distances / self.chance_distance, 1.0
        )


def compute_ranks(values: Array) -> Array:
    """Ranks in (0, 1). Ties get their mean rank, and NaN ranks last."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[inverse]


def draw_sample(
    columns: Sequence[Column], target: Array, is_classification: bool, groups: Array | None
) -> Sample:
    """Draws distinct rows with a fixed seed, with classes as balanced as their sizes allow."""
    row_limit = np.clip(MAX_SAMPLE_CELLS // len(columns), MIN_WIDE_SAMPLE_ROWS, MAX_SAMPLE_ROWS)
    # The order must be random, or rows that tie on a column would be neighbours in the file.
    generator = np.random.default_rng(0)
    rows = generator.choice(len(target), min(len(target), MAX_SCANNED_ROWS), replace=False)
    if is_classification:
        rows = generator.permutation(rows[_select_balanced(target[rows], row_limit)])
    rows = rows[:row_limit]
    sample = Sample(
        columns=columns,
        values=np.array([_read_floats(column, rows) for column in columns]),
        target=target[rows],
        is_classification=is_classification,
        groups=None if groups is None else groups[rows],
    )
    # A duplicate row is its own nearest neighbour on every column.
    row_bytes = pd.Series([row.tobytes() for row in np.vstack([sample.values, sample.target]).T])
    distinct_rows = np.flatnonzero(~row_bytes.duplicated())
    return sample.take(distinct_rows) if len(distinct_rows) >= MIN_ROWS else sample


def _select_balanced(labels: Array, row_limit: int) -> Array:
    """A mask that caps each class at the size of the second largest, and the total near the limit.

    Without it, a sample of an imbalanced table would have too few rows of the minority class.
    """
    class_sizes = np.sort(np.bincount(labels, minlength=2))
    quotas = np.arange(1, max(class_sizes[-2], MIN_CLASS_QUOTA) + 1)[:row_limit]
    totals = np.minimum(class_sizes, quotas[:, None]).sum(axis=1)
    quota = quotas[min(int(np.searchsorted(totals, row_limit)), len(quotas) - 1)]
    return pd.Series(labels).groupby(labels).cumcount().to_numpy() < quota


def _read_floats(column: Column, rows: Array) -> Array:
    values = column.values[rows].astype(float)
    if column.rule.kind == "text":
        values[values < 0] = np.nan
    return values
