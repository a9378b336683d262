"""A coarse histogram of each training column. It stores no training row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features

QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
BINS = len(QUANTILES) + 2  # the last is for a missing number, or the rarer levels
# The sample has BASE_ROWS rows, plus as many as both limits allow.
BASE_ROWS = 200
MAX_CELLS = 2_000_000
MAX_ROWS = 20_000


def compute_bin_edges(values: Array) -> Array:
    ordered = np.sort(values[~np.isnan(values)])
    if not len(ordered):
        return np.zeros(len(QUANTILES))
    return ordered[(len(ordered) * np.array(QUANTILES)).astype(int)]


def assign_bins(values: Array, edges: Array) -> Array:
    return np.where(np.isnan(values), BINS - 1, edges.searchsorted(values))


@dataclass(frozen=True)
class Profile:
    """Numeric columns precede categorical ones. The field names are keys of `reference.npz`."""

    edges: Array  # (numeric columns, BINS - 2)
    levels: Array  # (categorical columns, BINS - 1): the most frequent codes
    fractions: Array  # (columns, BINS)

    @classmethod
    def from_features(cls, features: Features) -> Self:
        column_count = len(features.numeric) + len(features.codes) or 1
        row_count = BASE_ROWS + min(MAX_CELLS // column_count, MAX_ROWS)
        sample = features.take(get_subsample_slice(len(features), row_count))
        edges = [compute_bin_edges(column) for column in sample.get_numeric()]
        level_counts = (np.bincount(codes[sample.index], minlength=BINS) for codes in sample.codes)
        levels = [np.argsort(-counts)[: BINS - 1] for counts in level_counts]
        profile = cls(
            edges=np.reshape(edges, (-1, BINS - 2)),
            levels=np.reshape(levels, (-1, BINS - 1)),
            fractions=np.empty(0),
        )
        return replace(profile, fractions=profile.count_bins(sample) / len(sample))

    def assign_bins(self, features: Features, column: int) -> Array:
        if column < len(self.edges):
            return assign_bins(features.numeric[column][features.index], self.edges[column])
        category = column - len(self.edges)
        matches = features.codes[category][features.index, None] == self.levels[category]
        return np.where(matches.any(1), matches.argmax(1), BINS - 1)

    def count_bins(self, features: Features) -> Array:
        counts = [
            np.bincount(self.assign_bins(features, column), minlength=BINS)
            for column in range(len(self.edges) + len(self.levels))
        ]
        return np.reshape(counts, (-1, BINS))

    def compute_drift(self, counts: Array) -> Array:
        """Return each column's total variation distance between `counts` and training."""
        fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        return np.abs(fractions - self.fractions).sum(1) / 2
