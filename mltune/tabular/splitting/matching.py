"""Finds a snapshot's rows in a table whose columns and rows may have been edited.

1. Columns are paired by their names and the distributions of their values.
2. Rows are joined on a few of the pairs, and the joined rows show which columns really agree.
3. If chance cannot explain that agreement, all rows are joined on the columns that agree.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltune.core.hashing import U
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.splitting.fingerprints import are_among, find_positions
from mltune.tabular.splitting.snapshot import HashedColumn
from mltune.tabular.splitting.snapshot_columns import (
    ColumnPair,
    hash_paired_rows,
    pair_by_agreement,
    pair_by_distribution,
)

# Only their positions distinguish renamed columns with similar distributions.
POSITION_WEIGHTS = (1e-7, 1e-2)
SAMPLE_JOIN_ROW_COUNT = 20_000
COMPARED_ROW_COUNT = 400
KEY_VARIANT_COUNT = 6
MAX_OMITTED_PAIRS = 24  # tried one at a time
MIN_CLOSE_KAPPA = 0.9
SUFFICIENT_MATCH_FRACTION = 0.9  # of the smaller table's rows; no further key is then tried

# Entropies are in nats. Margins are relative to the logarithm of a row count.
RARE_ROW_MARGIN = 7.0  # e^-7 chance duplicates of such a row are expected
JOIN_KEY_MARGIN = 2
UNIQUE_KEY_MARGIN = -1
PARTIAL_KEY_MARGIN = 3
MIN_CONFIRMING_ENTROPY = 3.0

MIN_SHARED_ROWS = 8
RECURRENCE_FACTOR = 3  # shared rows over those expected by chance
MIN_IRREGULAR_PAIRS = 2
MIN_EXPECTED_DESCENTS = 8
MAX_DESCENT_RATIO = 0.05

# For a table that is a subset of another.
MAX_ABSENT_FRACTION = 0.15
MAX_ABSENT_RATIO = 0.3  # to the absent rows of an independent sample
MIN_SUBSET_PAIRS = 3  # unless MIN_IRREGULAR_PAIRS are irregular
MIN_PAIRED_COLUMN_FRACTION = 0.6


class Match(NamedTuple):
    rows: Array  # each new row's position in the old table, or -1
    names: dict[str, str]  # the new name of each old column that was matched


def match_rows(old: Sequence[HashedColumn], new: Sequence[HashedColumn]) -> Match | None:
    """None if the tables are unrelated."""
    pairings = [pair_by_distribution(old, new, weight) for weight in POSITION_WEIGHTS]
    pairings = _drop_repeats(pairings)
    pairs = _search_join_keys(old, new, pairings)
    for pairing in pairings:
        pairs = pairs or _select_subset_pairs(pairing, min(len(old), len(new)))
    if not pairs:
        return None
    return Match(_join_rows(pairs), dict(pair.names for pair in _select_close_pairs(pairs)))


def are_rare(columns: Sequence[HashedColumn], row_count: int) -> Array:
    """Whether each row is too improbable to recur among `row_count`, with independent columns."""
    surprisal = sum(-np.log(column.counts / len(column.codes))[column.codes] for column in columns)
    return np.asarray(surprisal > np.log(row_count) + RARE_ROW_MARGIN)


def _drop_repeats(pair_lists: list[list[ColumnPair]]) -> list[list[ColumnPair]]:
    return list({tuple(pair.names for pair in pairs): pairs for pairs in pair_lists}.values())


def _select_close_pairs(pairs: list[ColumnPair]) -> list[ColumnPair]:
    return [pair for pair in pairs if pair.kappa >= MIN_CLOSE_KAPPA]


def _search_join_keys(
    old: Sequence[HashedColumn], new: Sequence[HashedColumn], pairings: list[list[ColumnPair]]
) -> list[ColumnPair]:
    """The agreeing pairs of the join key that matches the most rows; empty if none is confirmed."""
    old_count = len(old[0].hashes)
    new_count = len(new[0].hashes)
    keys = [key for pairs in pairings for key in _iter_join_keys(pairs, old_count, new_count)]
    best_count = 0
    best_pairs: list[ColumnPair] = []
    for key in _drop_repeats(keys):
        old_rows, new_rows = _sample_joined_rows(key)
        if len(old_rows) <= MIN_SHARED_ROWS:
            continue
        pairs = pair_by_agreement(old, new, old_rows, new_rows)
        close_pairs = _select_close_pairs(pairs)
        if not close_pairs:
            continue
        is_anchored = exceeds_chance_recurrence(key) and _is_confirmed(
            key, close_pairs + _pair_by_order(old, new, old_rows, new_rows)
        )
        if not is_anchored and not _exceeds_shuffled_recurrence(close_pairs):
            continue
        old_hashes, new_hashes = hash_paired_rows(close_pairs)
        match_count = int(np.isin(new_hashes, old_hashes).sum())
        if (match_count, len(pairs)) > (best_count, len(best_pairs)):
            best_count = match_count
            best_pairs = pairs
        is_sufficient = match_count > SUFFICIENT_MATCH_FRACTION * min(old_count, new_count)
        if is_sufficient and len(close_pairs) > len(key):
            break
    return best_pairs


def _iter_join_keys(
    pairs: list[ColumnPair], old_count: int, new_count: int
) -> Iterator[list[ColumnPair]]:
    """Sets of pairs that identify rows. Any pair may be wrong, so each is omitted from some."""
    min_entropy = np.log(old_count * new_count) + JOIN_KEY_MARGIN
    for start in range(min(len(pairs), KEY_VARIANT_COUNT)):
        for variant in (pairs[start:], pairs[:start] + pairs[start + 1 :], pairs[start::2]):
            if variant:
                entropies = np.cumsum([pair.old.entropy for pair in variant])
                yield variant[: np.searchsorted(entropies, min_entropy) + 1]
        if pairs[start].old.entropy > np.log(old_count) + UNIQUE_KEY_MARGIN:
            yield [pairs[start]]


def _sample_joined_rows(key: list[ColumnPair]) -> tuple[Array, Array]:
    """A sample of old rows, and the new rows that equal them in `key`."""
    old_hashes, new_hashes = hash_paired_rows(key)
    step = U(max(len(old_hashes) // SAMPLE_JOIN_ROW_COUNT, 1))
    old_rows = np.flatnonzero(old_hashes % step == 0)
    new_rows = np.flatnonzero(new_hashes % step == 0)
    _, old_indices, new_indices = np.intersect1d(
        old_hashes[old_rows], new_hashes[new_rows], return_indices=True
    )
    sample = get_subsample_slice(len(old_indices), COMPARED_ROW_COUNT)
    return old_rows[old_indices[sample]], new_rows[new_indices[sample]]


def _is_confirmed(key: list[ColumnPair], pairs: list[ColumnPair]) -> bool:
    """Whether `pairs` has the target or a high-entropy column, other than those of `key`."""
    key_names = {pair.old.name for pair in key}
    return any(
        pair.old.is_target or pair.old.entropy > MIN_CONFIRMING_ENTROPY
        for pair in pairs
        if pair.old.name not in key_names and not pair.is_regular
    )


def _pair_by_order(
    old: Sequence[HashedColumn], new: Sequence[HashedColumn], old_rows: Array, new_rows: Array
) -> list[ColumnPair]:
    """Targets, or columns of one name, that are monotonically related on the joined rows."""
    return [
        ColumnPair(old_column, new_column)
        for old_column in old
        for new_column in new
        if (old_column.name == new_column.name or (old_column.is_target and new_column.is_target))
        and _is_monotonic(old_column.codes[old_rows], new_column.codes[new_rows])
    ]


def _is_monotonic(old_codes: Array, new_codes: Array) -> bool:
    """Whether `new_codes`, sorted by `old_codes`, rarely change direction, as after a logarithm."""
    steps = np.diff(new_codes[old_codes.argsort()].astype(int))
    descent_count = min((steps < 0).sum(), (steps > 0).sum())
    expected_count = (np.diff(new_codes.astype(int)) < 0).sum()
    if expected_count < MIN_EXPECTED_DESCENTS:
        return False
    return bool(descent_count <= MAX_DESCENT_RATIO * expected_count)


def exceeds_chance_recurrence(pairs: list[ColumnPair], chance_count: int = 0) -> bool:
    """Whether far more rows recur across the tables than within each, and than `chance_count`."""
    old_counts, new_counts = (
        pd.Series(hashes).value_counts() for hashes in hash_paired_rows(pairs)
    )
    old_size = old_counts.sum()
    new_size = new_counts.sum()
    collision_count = _count_collisions(old_counts) + _count_collisions(new_counts)
    expected_count = collision_count * old_size * new_size / (old_size**2 + new_size**2)
    shared_count = old_counts.index.isin(new_counts.index).sum()
    threshold = RECURRENCE_FACTOR * max(expected_count, chance_count) + MIN_SHARED_ROWS
    return bool(shared_count > threshold)


def _count_collisions(counts: pd.Series) -> float:
    """Ordered pairs of equal rows. Storing every row several times adds none."""
    multiplicities = counts / counts.min()
    return float((multiplicities * (multiplicities - 1)).sum())


def _exceeds_shuffled_recurrence(pairs: list[ColumnPair]) -> bool:
    """`exceeds_chance_recurrence` of the irregular pairs, against independently shuffled ones."""
    irregular = [pair for pair in pairs if not pair.is_regular]
    if len(irregular) < MIN_IRREGULAR_PAIRS:
        return False
    rng = np.random.default_rng(0)
    shuffled = [
        pair._replace(new=pair.new.take(rng.permutation(len(pair.new.hashes))))
        for pair in irregular
    ]
    old_hashes, new_hashes = hash_paired_rows(shuffled)
    return exceeds_chance_recurrence(irregular, len(np.intersect1d(old_hashes, new_hashes)))


def _compute_absent_fraction(pair: ColumnPair) -> float:
    """The fraction of the smaller table's cells whose value the larger table lacks."""
    if pair.by_rank:
        return 0.0
    smaller, larger = sorted((pair.old, pair.new), key=lambda column: len(column.hashes))
    absent_count = smaller.counts[~are_among(smaller.levels, larger.levels)].sum()
    return float(absent_count / len(smaller.hashes))


def _select_subset_pairs(pairs: list[ColumnPair], column_count: int) -> list[ColumnPair]:
    """The pairs on which the smaller table is nearly a subset of the larger; or an empty list.

    This relates tables whose rows have too little entropy to be joined.
    """
    mismatched = [pair for pair in pairs if _compute_absent_fraction(pair) > MAX_ABSENT_FRACTION]
    if len(mismatched) > 1:
        return []
    rng = np.random.default_rng(0)
    for omitted in mismatched or (None, *pairs[:MAX_OMITTED_PAIRS]):
        selected = [pair for pair in pairs if pair is not omitted]
        irregular_count = sum(not pair.is_regular for pair in selected)
        if irregular_count < MIN_IRREGULAR_PAIRS and len(selected) < MIN_SUBSET_PAIRS:
            continue
        if len(selected) < MIN_PAIRED_COLUMN_FRACTION * column_count:
            continue
        if not any(pair.old.is_target for pair in selected):
            continue
        smaller, larger = sorted(hash_paired_rows(selected), key=len)
        if are_among(smaller, larger).mean() <= 1 - MAX_ABSENT_FRACTION:
            continue
        absent_count = (find_positions(smaller, larger) < 0).sum()
        expected_count = (find_positions(rng.choice(larger, len(smaller)), larger) < 0).sum()
        if absent_count < MAX_ABSENT_RATIO * expected_count - 1:
            return selected
    return []


def _join_rows(pairs: list[ColumnPair]) -> Array:
    """Joins on all `pairs`, then the remaining rows on fewer, as some cells may be edited."""
    old_count = len(pairs[0].old.hashes)
    exact_pairs = [pair for pair in pairs if pair.kappa >= 1]
    keys = [pairs, _select_close_pairs(pairs)]
    if sum(pair.old.entropy for pair in exact_pairs) > np.log(old_count) + UNIQUE_KEY_MARGIN:
        keys.append(exact_pairs)
    for omitted in sorted(exact_pairs, key=lambda pair: -pair.old.entropy)[:MAX_OMITTED_PAIRS]:
        key = [pair for pair in exact_pairs if pair is not omitted]
        entropy = sum(pair.old.entropy for pair in key if not pair.is_regular)
        if entropy > np.log(old_count) + PARTIAL_KEY_MARGIN:
            keys.append(key)
    rows = np.full(len(pairs[0].new.hashes), -1)
    is_unmatched = np.ones(old_count, bool)
    for key in filter(None, keys):
        old_rows = np.flatnonzero(is_unmatched)
        new_rows = np.flatnonzero(rows < 0)
        if not len(old_rows) or not len(new_rows):
            break
        old_hashes, new_hashes = hash_paired_rows(key)
        positions = find_positions(new_hashes[new_rows], old_hashes[old_rows])
        matched_rows = old_rows[positions[positions >= 0]]
        rows[new_rows[positions >= 0]] = matched_rows
        is_unmatched[matched_rows] = False
    return rows
