"""The `Split` type, and the stratified split of rows or groups by their hash ranks."""

from dataclasses import dataclass

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.types import Array
from mltune.tabular.splitting.options import SplitOptions

NEW, DEVELOPMENT, TEST = range(3)  # a row's partition in a previous version of the table

# A row's assignment is the index of the fold that validates on it, or one of these.
EXCLUDED = -3
HELD_OUT = -2
ALWAYS_TRAINED = -1

# Development rows move to the test set only to reach this fraction of its requested size.
MIN_TEST_SIZE_RATIO = 0.25


@dataclass(frozen=True)
class Split:
    """`development` and `test` index the table; each fold's two arrays index `development`."""

    development: Array
    test: Array
    folds: list[tuple[Array, Array]]


@dataclass(frozen=True)
class RankedRows:
    """The inputs of a split. Each array has shape (rows,)."""

    ranks: Array  # seeded hashes, which order the rows independently of the file
    unit_ranks: Array  # equal for rows that stay in one partition; the lowest become test rows
    classes: Array | None
    previous_partitions: Array  # NEW, DEVELOPMENT or TEST

    def take(self, rows: Array) -> RankedRows:
        return RankedRows(
            ranks=self.ranks[rows],
            unit_ranks=self.unit_ranks[rows],
            classes=None if self.classes is None else self.classes[rows],
            previous_partitions=self.previous_partitions[rows],
        )


def split_by_rank(options: SplitOptions, rows: RankedRows) -> Split:
    return build_split(options, rows.ranks, assign_rows(options, rows))


def build_split(options: SplitOptions, row_ranks: Array, assignments: Array) -> Split:
    order = np.argsort(row_ranks)
    development = order[assignments[order] >= ALWAYS_TRAINED]
    fold_indices = assignments[development]
    folds = [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in range(options.folds or 1)
    ]
    return Split(development, order[assignments[order] == HELD_OUT], folds)


def get_min_unit_count(options: SplitOptions) -> int:
    """Returns the number of rows or groups that `assign_rows` requires."""
    return _get_min_development_count(options) + (options.test_fraction > 0)


def _get_min_development_count(options: SplitOptions) -> int:
    return options.folds or 2


def assign_rows(options: SplitOptions, rows: RankedRows, min_test_units: int = 1) -> Array:
    """Returns each row's assignment.

    Rows keep their previous partitions, so a development row in a unit of test rows is excluded.
    """
    _, unit_indices, sizes = np.unique(rows.unit_ranks, return_inverse=True, return_counts=True)
    if len(sizes) < (required_count := get_min_unit_count(options)):
        key = "group" if options.group else "folds"
        noun = "groups" if options.unseen_fraction else "rows"
        message = f"{len(sizes)} {noun} are too few to split; at least {required_count} are needed."
        raise SpecKeyError(("split", key), f"{message} Add data, or use fewer folds.")
    strata = _compute_strata(rows.classes, unit_indices, len(sizes))
    order = _interleave_strata(strata, sizes)

    previous = np.full(len(sizes), NEW)
    np.maximum.at(previous, unit_indices, rows.previous_partitions)
    if (previous != TEST).sum() < _get_min_development_count(options):
        previous[:] = NEW
    is_test = _select_test_units(options, order, sizes, previous, min_test_units)

    assignments = np.where(is_test, HELD_OUT, ALWAYS_TRAINED)
    if options.folds:
        by_stratum = np.argsort(strata, kind="stable")
        remaining = by_stratum[~is_test[by_stratum]]
        assignments[remaining] = np.arange(len(remaining)) % options.folds
    else:
        remaining = order[~is_test[order]]
        validation_size = (options.validation or 0) * len(unit_indices)
        count = count_leading_units(validation_size, sizes[remaining])
        assignments[remaining[: np.clip(count, 1, len(remaining) - 1)]] = 0
    is_excluded = (rows.previous_partitions == DEVELOPMENT) & (previous[unit_indices] == TEST)
    return np.where(is_excluded, EXCLUDED, assignments[unit_indices])


def count_leading_units(row_count: float, sizes: Array) -> int:
    """Returns the number of leading units whose total size is closest to `row_count`."""
    return int(np.searchsorted(np.cumsum(sizes) - sizes / 2, row_count, side="right"))


def _compute_strata(classes: Array | None, unit_indices: Array, unit_count: int) -> Array:
    """A unit's stratum is its rarest class, which spreads rare classes over the partitions."""
    if classes is None:
        return np.zeros(unit_count, np.int64)
    frequency_ranks = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(unit_count, len(frequency_ranks), np.int64)
    np.minimum.at(strata, unit_indices, frequency_ranks[classes])
    return strata


def _interleave_strata(strata: Array, sizes: Array) -> Array:
    """Orders units by their quantile within their stratum, so that every prefix is stratified."""
    by_stratum = np.argsort(strata, kind="stable")
    totals = np.bincount(strata, sizes)
    offsets = (np.cumsum(totals) - totals)[strata[by_stratum]]
    midpoints = np.cumsum(sizes[by_stratum]) - offsets - sizes[by_stratum] / 2
    quantiles = np.empty(len(sizes))
    quantiles[by_stratum] = midpoints / totals[strata[by_stratum]]
    return np.argsort(quantiles, kind="stable")


def _select_test_units(
    options: SplitOptions, order: Array, sizes: Array, previous: Array, min_test_units: int
) -> Array:
    """Returns a mask of the previous test units, plus new units up to the requested size."""
    is_test: Array = previous == TEST
    requested_size = options.test_fraction * sizes.sum()
    target_sizes = {NEW: requested_size, DEVELOPMENT: requested_size * MIN_TEST_SIZE_RATIO}
    for partition, target_size in target_sizes.items():
        current_size = sizes[is_test].sum()
        if target_size <= current_size:
            continue
        candidates = order[previous[order] == partition]
        count = count_leading_units(target_size - current_size, sizes[candidates])
        min_count = 0 if current_size else min_test_units
        max_count = (~is_test).sum() - _get_min_development_count(options)
        is_test[candidates[: min(max(count, min_count), max_count)]] = True
    return is_test
