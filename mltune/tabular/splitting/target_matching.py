"""Finds a snapshot's rows by the target alone, for a table whose features have all changed."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array
from mltune.tabular.splitting.fingerprints import find_positions
from mltune.tabular.splitting.matching import exceeds_chance_recurrence
from mltune.tabular.splitting.snapshot import FEW_LEVELS, HashedColumn, TableSnapshot
from mltune.tabular.splitting.snapshot_columns import ColumnPair

RUNS_PER_SHINGLE = 32  # a power of two; about 50 bits of evidence for balanced binary labels
MIN_SHARED_SHINGLES = 8
MIN_CHANCE_VALUES = 6  # that unrelated targets are assumed to have in common
MIN_VALUE_MATCH_RATIO = 2  # to the rows matched by order, for the match by value to be used
MIN_EXPECTED_SURPLUS_LEVELS = 12
MAX_SURPLUS_RATIO = 0.25  # of the count of surplus levels that an independent sample would have
MIN_SUBSET_FRACTION = 0.5  # of the smaller table's target values, that the larger one has
MIN_UNIQUE_FRACTION = 0.9  # of the rows, for their target values to identify them


class TargetMatch(NamedTuple):
    rows: Array  # each new row's position in the snapshot, or -1
    is_ambiguous: bool  # rows with equal target values were paired arbitrarily


class Shingles(NamedTuple):
    hashes: Array
    starts: Array  # the first row of each


def compute_shingles(hashes: Array) -> Shingles:
    """Hashes of the windows of consecutive runs of equal values that occur exactly once.

    Sorted labels have too few runs and periodic labels repeat their windows, so neither has any.
    """
    starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
    run_lengths = np.diff(starts, append=len(hashes)).astype(U)
    windows = mix_bits((hashes[starts].astype(U) << U(32)) + run_lengths)
    width = 1
    while width < RUNS_PER_SHINGLE:
        windows = mix_bits(windows[:-width]) + windows[width:]
        width *= 2
    is_unique = ~pd.Series(windows).duplicated(keep=False).to_numpy()
    return Shingles(windows[is_unique], starts[: len(windows)][is_unique])


def match_targets(snapshot: TableSnapshot, new: HashedColumn) -> TargetMatch | None:
    """None unless the order or the distribution of the values rules out an unrelated table."""
    old = snapshot.target
    if old is None or _is_counter(new):
        return None
    if sequence := snapshot.target_sequence:
        retained_positions = np.where(sequence.is_retained, np.cumsum(sequence.is_retained) - 1, -1)
        by_order = _match_order(sequence.hashes, new.hashes)
        by_order = np.where(by_order >= 0, retained_positions[by_order], -1)
    else:
        by_order = _match_order(old.hashes, new.hashes)
    order_count = (by_order >= 0).sum()
    if _have_common_values(old, new):
        by_value = _find_value_positions(new.hashes, old.hashes)
        if (by_value >= 0).sum() > MIN_VALUE_MATCH_RATIO * order_count:
            unique_fraction = np.mean(new.counts[new.codes] == 1)
            return TargetMatch(by_value, is_ambiguous=bool(unique_fraction < MIN_UNIQUE_FRACTION))
    return TargetMatch(by_order, is_ambiguous=False) if order_count else None


def _find_value_positions(queries: Array, hashes: Array) -> Array:
    """Spreads the short hashes over 64 bits, or a duplicate's offset would reach another hash."""
    return find_positions(mix_bits(queries.astype(U)), mix_bits(hashes.astype(U)))


def _is_counter(column: HashedColumn) -> bool:
    if not column.is_regular or len(column.levels) <= FEW_LEVELS:
        return False
    return column.ranks is None or pd.Series(column.ranks).is_monotonic_increasing


def _match_order(old: Array, new: Array) -> Array:
    """Anchors on shared shingles, and extends each anchor both ways until the values differ."""
    old_shingles = compute_shingles(old)
    new_shingles = compute_shingles(new)
    shingle_indices = pd.Index(old_shingles.hashes).get_indexer(pd.Index(new_shingles.hashes))
    positions = np.full(len(new), -1)
    if (shingle_indices >= 0).sum() < MIN_SHARED_SHINGLES:
        return positions
    anchors = new_shingles.starts[shingle_indices >= 0]
    offsets = old_shingles.starts[shingle_indices[shingle_indices >= 0]] - anchors
    rows = np.arange(len(new))
    previous_anchor = np.searchsorted(anchors, rows, side="right") - 1
    for nearest in (previous_anchor, previous_anchor + 1):
        anchor_index = np.clip(nearest, 0, len(anchors) - 1)
        candidates = rows + offsets[anchor_index]
        is_inside = (candidates >= 0) & (candidates < len(old))
        is_equal = is_inside & (old[np.where(is_inside, candidates, 0)] == new)
        mismatch_counts = np.cumsum(~is_equal)
        is_contiguous = is_equal & (mismatch_counts == mismatch_counts[anchors[anchor_index]])
        positions = np.where((positions < 0) & is_contiguous, candidates, positions)
    return np.where(pd.Series(positions).duplicated().to_numpy(), -1, positions)


def _have_common_values(old: HashedColumn, new: HashedColumn) -> bool:
    """Whether the two multisets of values overlap more than independent samples would."""
    if old.is_regular or new.is_regular:
        return False
    if exceeds_chance_recurrence([ColumnPair(old, new)], MIN_CHANCE_VALUES):
        return True
    smaller, larger = sorted((old.hashes, new.hashes), key=len)
    # A target with few levels has few surplus levels, even if hardly any of its rows recur.
    if np.mean(_find_value_positions(smaller, larger) >= 0) < MIN_SUBSET_FRACTION:
        return False
    resampled = np.random.default_rng(0).choice(larger, len(smaller))
    expected_count = _count_surplus_levels(resampled, larger)
    if expected_count < MIN_EXPECTED_SURPLUS_LEVELS:
        return False
    return _count_surplus_levels(smaller, larger) < MAX_SURPLUS_RATIO * expected_count


def _count_surplus_levels(sample: Array, population: Array) -> int:
    """Values that occur more often in `sample` than in `population`."""
    counts = pd.Series(sample).value_counts()
    available = pd.Series(population).value_counts().reindex(counts.index, fill_value=0)
    return int((counts > available).sum())
