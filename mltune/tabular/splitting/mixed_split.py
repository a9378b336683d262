"""Splits whose test set and folds hold rows of both seen and unseen groups."""

from dataclasses import dataclass, replace

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.types import Array
from mltune.tabular.splitting.fingerprints import are_among
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.split import (
    ALWAYS_TRAINED,
    DEVELOPMENT,
    TEST,
    RankedRows,
    Split,
    assign_rows,
    build_split,
    count_leading_units,
    get_min_unit_count,
)

# Under a time split, a held-out group's earlier rows are lost to training. With `unseen: 1`,
# groups are held out until they cover this fraction of the later rows.
MAX_HELD_OUT_FRACTION = 1 / 3
# The error on a single group is usually far below the mean error, and has no interval.
MIN_UNSEEN_TEST_GROUPS = 2
MIN_GROUPS_PER_BIN = 5
MAX_BIN_COUNT = 20


@dataclass(frozen=True)
class RankedGroups:
    """Each array has shape (rows,)."""

    ranks: Array  # seeded hashes, equal for the rows of a group
    missing: Array  # rows with no group

    def take(self, rows: Array) -> RankedGroups:
        return RankedGroups(self.ranks[rows], self.missing[rows])


def select_atomic_rows(
    options: SplitOptions, groups: RankedGroups, previous_partitions: Array
) -> Array:
    """Returns a mask of the rows whose group stays in one partition.

    These are `options.unseen` of the groups, less those that a previous split has divided.
    """
    distinct = np.unique(groups.ranks[~groups.missing])
    min_count = get_min_unit_count(options)
    atomic = distinct[: max(round(options.unseen_fraction * len(distinct)), min_count)]
    divided = np.intersect1d(
        groups.ranks[previous_partitions == TEST], groups.ranks[previous_partitions == DEVELOPMENT]
    )
    if len(undivided := np.setdiff1d(atomic, divided)) >= min_count:
        atomic = undivided
    return np.asarray(are_among(groups.ranks, atomic) & ~groups.missing)


def split_mixed_groups(
    options: SplitOptions,
    rows: RankedRows,
    groups: RankedGroups,
    is_atomic: Array,
    target: Array | None,
) -> Split:
    """Splits the `is_atomic` rows by group and the others by row, in about the same proportions.

    Test and validation rows of the first kind have unseen groups, and the others seen ones.
    A regression `target` stratifies the groups, as `rows.classes` do for classification.
    """
    assignments = np.full(len(is_atomic), ALWAYS_TRAINED)
    grouped_rows = replace(rows, unit_ranks=groups.ranks).take(is_atomic)
    if target is not None:
        grouped_rows = replace(grouped_rows, classes=_bin_groups(grouped_rows, target[is_atomic]))
    assignments[is_atomic] = assign_rows(options, grouped_rows, MIN_UNSEEN_TEST_GROUPS)
    # A row with no group is neither seen nor unseen, so it is never a test row.
    without_test = options.model_copy(update={"test": 0.0})
    subsets = [(~is_atomic & ~groups.missing, options), (groups.missing, without_test)]
    for mask, subset_options in subsets:
        subset = rows.take(mask)
        if len(np.unique(subset.unit_ranks)) >= get_min_unit_count(subset_options):
            assignments[mask] = assign_rows(subset_options, subset)
    return build_split(options, rows.ranks, assignments)


def _bin_groups(rows: RankedRows, target: Array) -> Array:
    """Returns for each row the quantile bin of its group's deviation from the mean `target`.

    The error on unseen groups is mostly the size of these deviations, which a few random groups
    estimate poorly.
    """
    _, group_indices, sizes = np.unique(rows.unit_ranks, return_inverse=True, return_counts=True)
    order = np.argsort(rows.ranks)  # so that rounding does not depend on the order of the file
    means = np.bincount(group_indices[order], target[order]) / sizes
    deviations = np.abs(means - target[order].mean())
    bin_count = np.clip(len(sizes) // MIN_GROUPS_PER_BIN, 1, MAX_BIN_COUNT)
    positions = np.argsort(np.argsort(deviations, kind="stable"))
    return np.asarray(positions * bin_count // len(sizes))[group_indices]


def hold_out_groups(split: Split, groups: RankedGroups, unseen_fraction: float) -> Split:
    """Removes the earlier rows of some groups from a time `split` and from each of its folds."""
    is_retained = ~_find_rows_to_remove(split.development, split.test, groups, unseen_fraction)
    new_indices = np.cumsum(is_retained) - 1
    development = split.development[is_retained]
    development_groups = groups.take(development)
    folds = []
    for all_train, all_validation in split.folds:
        train = new_indices[all_train[is_retained[all_train]]]
        validation = new_indices[all_validation[is_retained[all_validation]]]
        if not len(train) or not len(validation):
            continue
        train = train[~_find_rows_to_remove(train, validation, development_groups, unseen_fraction)]
        folds.append(
            (train, _limit_seen_rows(train, validation, development_groups, unseen_fraction))
        )
    if len(folds) < len(split.folds):
        message = "too few groups span the times for a split by both group and time."
        raise SpecKeyError(("split", "group"), f"{message} Use fewer `folds`, or `unseen: 0`.")
    return Split(development, split.test, folds)


def find_seen_rows(earlier: Array, later: Array, groups: RankedGroups) -> Array:
    """Returns a mask of the `later` rows whose group is missing or occurs in the `earlier` rows."""
    return np.asarray(are_among(groups.ranks[later], groups.ranks[earlier]) | groups.missing[later])


def _find_rows_to_remove(
    earlier: Array, later: Array, groups: RankedGroups, unseen_fraction: float
) -> Array:
    """Returns a mask of the `earlier` rows without which enough `later` rows are unseen."""
    is_seen = find_seen_rows(earlier, later, groups)
    unseen_count = (~is_seen).sum()
    deficit = unseen_fraction * MAX_HELD_OUT_FRACTION * len(later) - unseen_count
    candidate_rows = later[is_seen & ~groups.missing[later]]
    candidates, sizes = np.unique(groups.ranks[candidate_rows], return_counts=True)
    count = max(count_leading_units(deficit, sizes), 0 if unseen_count else 1)
    is_removed = are_among(groups.ranks[earlier], candidates[:count])
    return np.zeros(len(earlier), bool) if is_removed.all() else is_removed


def _limit_seen_rows(
    train: Array, validation: Array, groups: RankedGroups, unseen_fraction: float
) -> Array:
    """Subsamples the seen `validation` rows, so that `unseen_fraction` of the result is unseen."""
    is_seen = find_seen_rows(train, validation, groups)
    seen = validation[is_seen]
    unseen = validation[~is_seen]
    if not len(unseen):
        return validation
    count = min(round(len(unseen) * (1 - unseen_fraction) / unseen_fraction), len(seen))
    evenly_spaced = np.linspace(0, len(seen), count, endpoint=False).astype(int)
    return np.sort(np.concatenate([unseen, seen[evenly_spaced]]))
