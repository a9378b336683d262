"""Combines a table's axes and the splitting algorithms into the partitions of its rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mltune.core.hashing import U
from mltune.core.task import SplitScope
from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.axes import SplitAxes
from mltune.tabular.splitting.fingerprints import rank_hashes
from mltune.tabular.splitting.mixed_split import (
    RankedGroups,
    find_seen_rows,
    hold_out_groups,
    select_atomic_rows,
    split_mixed_groups,
)
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.split import DEVELOPMENT, RankedRows, Split, split_by_rank
from mltune.tabular.splitting.time_split import TimeHistory, split_by_time

MAX_FOLDS_PER_GROUP = 0.75
DEVELOPMENT_QUANTILE = 0.8
MIN_FOLD_COUNT = 2


@dataclass(frozen=True)
class RowPartitions:
    split: Split
    # Each row's time, or a label of the rows that stay with it. Target encodings and early
    # stopping cross-fit by these, so they meet seen and unseen groups as the folds do.
    units: Array | None
    test_is_seen: Array | None


@dataclass(frozen=True)
class RowSplitter:
    axes: SplitAxes
    scope: SplitScope
    keys: Array
    class_labels: Column | None
    regression_target: Array | None

    @cached_property
    def labels(self) -> Array | None:
        """Each row's time, group or duplicate set, according to `scope`."""
        if self.axes.time:
            return self._align_duplicates(self.axes.time.values)
        if self.axes.group and self.scope == "groups":
            return self._align_duplicates(self.axes.group.values)
        return self.axes.duplicates

    def limit_fold_count(self, options: SplitOptions, fold_count: int) -> int:
        labels = self.keys if self.labels is None else self.labels
        if self.scope == "time":  # each fold needs a distinct time before the test rows
            max_count = len(np.unique(labels[labels < np.quantile(labels, DEVELOPMENT_QUANTILE)]))
            max_count -= 1
        else:
            unit_count = len(np.unique(labels))
            if self.scope == "groups" and options.has_mixed_test_set:
                unit_count = round(unit_count * options.unseen_fraction)
            max_count = int(unit_count * MAX_FOLDS_PER_GROUP)
        return max(min(fold_count, max_count), MIN_FOLD_COUNT)

    def split(
        self, options: SplitOptions, previous_partitions: Array, history: TimeHistory
    ) -> RowPartitions:
        indices = np.arange(len(self.keys))
        if self.axes.synthetic is not None:
            indices = indices[~self.axes.synthetic]
        rows = self._rank_rows(options.seed, previous_partitions).take(indices)
        groups = self._rank_groups(options.seed)
        real_groups = groups and groups.take(indices)

        units = self.labels
        if self.axes.time and units is not None:
            time = replace(self.axes.time, values=units[indices])
            split = split_by_time(options, rows.ranks, time, history)
            if real_groups and options.unseen_fraction:
                split = hold_out_groups(split, real_groups, options.unseen_fraction)
        elif self.scope == "rows" or groups is None or real_groups is None:
            split = split_by_rank(options, rows)
        elif options.has_mixed_test_set:
            is_atomic = select_atomic_rows(options, groups, previous_partitions)
            target = None if self.regression_target is None else self.regression_target[indices]
            split = split_mixed_groups(options, rows, real_groups, is_atomic[indices], target)
            row_units = self.keys if self.axes.duplicates is None else self.axes.duplicates
            units = np.where(is_atomic, groups.ranks, row_units)
        else:
            # A row with no group cannot be shown to be unseen, so it is never a test row.
            partitions = np.where(real_groups.missing, DEVELOPMENT, rows.previous_partitions)
            rows = replace(rows, unit_ranks=real_groups.ranks, previous_partitions=partitions)
            split = split_by_rank(options, rows)

        split = Split(indices[split.development], indices[split.test], split.folds)
        test_is_seen = None
        if groups and options.has_mixed_test_set:
            test_is_seen = find_seen_rows(split.development, split.test, groups)
        return RowPartitions(split, units, test_is_seen)

    def _align_duplicates(self, values: Array) -> Array:
        """Gives the rows of each duplicate set their minimum value, so that they stay together."""
        if self.axes.duplicates is None:
            return values
        return np.asarray(pd.Series(values).groupby(self.axes.duplicates).transform("min"))

    def _rank_groups(self, seed: int) -> RankedGroups | None:
        if (group := self.axes.group) is None:
            return None
        labels = self._align_duplicates(group.values)
        return RankedGroups(rank_hashes(labels, seed), self._align_duplicates(group.missing))

    def _rank_rows(self, seed: int, previous_partitions: Array) -> RankedRows:
        row_ranks = rank_hashes(self.keys, seed)
        classes = None
        if self.class_labels is not None:
            # The names of the classes must not matter. Keys therefore omit the label, and a class
            # is numbered by its lowest rank, which also separates rows that are otherwise equal.
            codes = self.class_labels.values
            lowest_ranks = np.full(codes.max() + 1, np.iinfo(U).max, U)
            np.minimum.at(lowest_ranks, codes, row_ranks)
            classes = np.argsort(np.argsort(lowest_ranks, kind="stable"))[codes]
            row_ranks = row_ranks ^ classes.astype(U)
        duplicates = self.axes.duplicates
        return RankedRows(
            ranks=row_ranks,
            unit_ranks=row_ranks if duplicates is None else rank_hashes(duplicates, seed),
            classes=classes,
            previous_partitions=previous_partitions,
        )
