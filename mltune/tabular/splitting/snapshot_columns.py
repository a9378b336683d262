"""Pairs the columns of a snapshot with those of a table that may be a later version of it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array
from mltune.tabular.splitting.snapshot import FEW_LEVELS, HashedColumn

SKETCH_LEVEL_COUNT = 256
PROFILE_TOLERANCE = 0.01  # relative, of the level counts and entropies of one column's versions
RESAMPLED_ENTROPY_TOLERANCE = 0.1  # if the row counts differ
MAX_RESCALED_OVERLAP = 0.9  # above this, the values themselves are compared
RESCALED_SCORE = 0.6
MAX_PENALIZED_DISTANCE = 10  # between column positions
MIN_KAPPA = 0.5
INDIRECT_KAPPA_FACTOR = 0.999  # for ranks and recoded levels, whose rare levels may still differ
MIN_EXPECTED_MISMATCHES = 4  # by chance, for agreement to be evidence
MIN_ROWS_PER_RECODED_LEVEL = 10
_CHANCE_SHIFTS = (1, 2, 3)
_NAME_TIEBREAK = 1e-9
_MIN_KAPPA_GAIN = 1e-6
_MIN_DENOMINATOR = 1e-9


class ColumnPair(NamedTuple):
    old: HashedColumn
    new: HashedColumn
    by_rank: bool = False
    kappa: float = 1.0  # Cohen's: agreement beyond chance

    @property
    def names(self) -> tuple[str, str]:
        return self.old.name, self.new.name

    @property
    def is_regular(self) -> bool:
        return self.old.is_regular or self.new.is_regular


def hash_paired_rows(pairs: Sequence[ColumnPair]) -> tuple[Array, Array]:
    """Hashes of the old rows and of the new rows, over the columns of `pairs`."""
    old_hashes = np.zeros(len(pairs[0].old.codes), U)
    new_hashes = np.zeros(len(pairs[0].new.codes), U)
    for pair in pairs:
        old_hashes = mix_bits(old_hashes + pair.old.get_cell_hashes(pair.by_rank).astype(U))
        new_hashes = mix_bits(new_hashes + pair.new.get_cell_hashes(pair.by_rank).astype(U))
    return old_hashes, new_hashes


def pair_by_distribution(
    old: Sequence[HashedColumn], new: Sequence[HashedColumn], position_weight: float
) -> list[ColumnPair]:
    """A one-to-one pairing by value distribution, name and position; highest entropy first."""
    overlap = _compute_overlap(old, new)
    is_rescaled = _compare_profiles(old, new) & (overlap < MAX_RESCALED_OVERLAP)
    old_names = [column.name for column in old]
    new_names = [column.name for column in new]
    has_same_name = np.equal.outer(old_names, new_names, dtype=object).astype(float)
    distance = np.abs(np.subtract.outer(np.arange(len(old)), np.arange(len(new))))
    scores = np.where(is_rescaled, RESCALED_SCORE, overlap) * (1 + has_same_name)
    scores *= 1 - position_weight * np.minimum(distance, MAX_PENALIZED_DISTANCE)
    pairs = []
    while scores.max() > 0:
        old_index, new_index = np.unravel_index(scores.argmax(), scores.shape)
        by_rank = bool(is_rescaled[old_index, new_index])
        pairs.append(ColumnPair(old[old_index], new[new_index], by_rank))
        scores[old_index] = 0
        scores[:, new_index] = 0
    informative = [pair for pair in pairs if pair.old.entropy > 0]
    return sorted(informative, key=lambda pair: -pair.old.entropy)


def _compute_overlap(old: Sequence[HashedColumn], new: Sequence[HashedColumn]) -> Array:
    """Bhattacharyya coefficients, of shape (old, new), over the levels with the lowest hashes."""

    def build_sketch(column: HashedColumn) -> tuple[Array, Array]:
        indices = np.argsort(column.levels)[:SKETCH_LEVEL_COUNT]
        counts = column.counts[indices]
        return column.levels[indices], np.sqrt(counts / counts.sum())

    sketches = [build_sketch(column) for column in (*old, *new)]
    old_levels = pd.Index(np.unique(np.concatenate([levels for levels, _ in sketches[: len(old)]])))
    # The last column receives the levels that no old column has.
    roots = np.zeros((len(sketches), len(old_levels) + 1), np.float32)
    for row, (levels, values) in zip(roots, sketches, strict=True):
        row[old_levels.get_indexer(levels)] = values
    return roots[: len(old), :-1] @ roots[len(old) :, :-1].T


def _compare_profiles(old: Sequence[HashedColumn], new: Sequence[HashedColumn]) -> Array:
    """Of shape (old, new): whether ranks are comparable, and level counts and entropies agree."""
    old_profiles = np.array([(len(column.levels), column.entropy) for column in old])
    new_profiles = np.array([(len(column.levels), column.entropy) for column in new])
    has_same_length = len(old[0].hashes) == len(new[0].hashes)
    entropy_tolerance = PROFILE_TOLERANCE if has_same_length else RESAMPLED_ENTROPY_TOLERANCE
    tolerances = [PROFILE_TOLERANCE, entropy_tolerance]
    is_similar = np.isclose(old_profiles[:, None], new_profiles, rtol=tolerances).all(-1)
    has_ranks = np.array([[column.ranks is not None] for column in old])
    return is_similar & ((has_same_length & has_ranks) | (old_profiles[:, :1] <= FEW_LEVELS))


def pair_by_agreement(
    old: Sequence[HashedColumn], new: Sequence[HashedColumn], old_rows: Array, new_rows: Array
) -> list[ColumnPair]:
    """Pairs every old column with the new one that agrees best on the joined rows, if any does."""
    new_by_name = {column.name: column for column in new}
    recoded = [
        _recode_levels(column, new_by_name[column.name], old_rows, new_rows)
        for column in old
        if column.name in new_by_name
        and MIN_ROWS_PER_RECODED_LEVEL * len(column.levels) <= len(old_rows)
    ]
    comparisons = (
        (old, False, 1.0),
        (old, True, INDIRECT_KAPPA_FACTOR),
        (recoded, False, INDIRECT_KAPPA_FACTOR),
    )
    best_pairs: dict[str, ColumnPair] = {}
    for columns, by_rank, kappa_factor in comparisons:
        new_cells = np.array([column.get_cell_hashes(by_rank, new_rows) for column in new])
        for column in columns:
            old_cells = column.get_cell_hashes(by_rank, old_rows)
            agreement = (new_cells == old_cells).mean(1)
            agreement += _NAME_TIEBREAK * np.array([other.name == column.name for other in new])
            index = int(agreement.argmax())
            shifted = [np.roll(old_cells, shift) == new_cells[index] for shift in _CHANCE_SHIFTS]
            chance = np.mean(shifted)
            kappa = (agreement[index] - chance) / max(1 - chance, _MIN_DENOMINATOR) * kappa_factor
            best_kappa = best_pairs[column.name].kappa if column.name in best_pairs else MIN_KAPPA
            is_evidence = len(old_cells) * (1 - chance) >= MIN_EXPECTED_MISMATCHES
            if kappa > best_kappa + _MIN_KAPPA_GAIN and is_evidence:
                best_pairs[column.name] = ColumnPair(column, new[index], by_rank, float(kappa))
    return list(best_pairs.values())


def _recode_levels(
    old: HashedColumn, new: HashedColumn, old_rows: Array, new_rows: Array
) -> HashedColumn:
    """`old`, with every level replaced by the level of `new` that it co-occurs with most often."""
    new_levels, new_codes = np.unique(new.hashes[new_rows], return_inverse=True)
    counts = np.zeros((len(old.levels), len(new_levels)))
    np.add.at(counts, (old.codes[old_rows], new_codes), 1)
    levels = np.where(counts.any(1), new_levels[counts.argmax(1)], old.levels)
    return replace(old, hashes=levels[old.codes])
