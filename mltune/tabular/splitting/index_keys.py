"""Keys that two versions of a table share and unrelated tables do not, for the ledger's index.

A key group is a bottom-k sample of one kind of hash. Each kind survives different edits:

| Hash of                       | Survives                                                   |
|-------------------------------|------------------------------------------------------------|
| An entire row                 | Any change to other rows                                   |
| Adjacent cells, a unique cell | That, and any change to other columns                      |
| Consecutive target values     | Any change to the features; appended or truncated rows     |
| All target values             | Any change to the features; reordered rows                 |
| Ranks of two adjacent cells   | Rescaling of every column; reordered rows                  |
| A column's value counts       | Recoding of that column; any change to others; reordering  |
"""

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array
from mltune.tabular.splitting.snapshot import FEW_LEVELS, HashedColumn, get_target
from mltune.tabular.splitting.target_matching import compute_shingles

MIN_HITS = 4  # within one group
MIN_DISTINCT_COUNTS = 6  # for a column's value counts to identify it
MIN_UNIQUE_FRACTION = 0.999
# In nats above log(row_count), so that a row of an unrelated table matches with probability e^-10.
WINDOW_ENTROPY_MARGIN = 10.0
UNIQUE_COLUMN_ENTROPY = 12.0  # a sample's own entropy cannot exceed log(row_count)
MAX_RANK_PAIRS = 3
MIN_REDUNDANT_WINDOWS = 3
_POSITION_MULTIPLIER = U(0x9E3779B97F4A7C15)  # so that permuted cells have another hash


class KeyGroup(NamedTuple):
    keys: Array  # int64
    min_hits: int


class SampleSize(NamedTuple):
    min_count: int
    min_fraction: float


# A query samples more than is stored, so that it also finds a much smaller version.
_STORED_SIZE = SampleSize(min_count=24, min_fraction=0.0005)
_QUERY_SIZE = SampleSize(min_count=64, min_fraction=0.001)
_STORED_FINGERPRINTS_SIZE = SampleSize(min_count=64, min_fraction=0.005)
_QUERY_FINGERPRINTS_SIZE = SampleSize(min_count=1024, min_fraction=0.02)
_MAX_STORED_GROUPS = 8  # of windows, and of unique columns


def compute_stored_keys(fingerprints: Array, columns: Sequence[HashedColumn]) -> list[int]:
    groups = [_sample_keys(fingerprints, _STORED_FINGERPRINTS_SIZE)]
    groups += _build_shared_groups(columns, _STORED_SIZE)
    for column in _select_unique_columns(columns)[:_MAX_STORED_GROUPS]:
        groups.append(_sample_keys(_widen_hashes(column), _STORED_SIZE))
    for windows in _build_windows(columns):
        for start, stop in islice(windows.list_disjoint(), _MAX_STORED_GROUPS):
            groups.append(_sample_keys(windows.hash_rows(start, stop), _STORED_SIZE))
    return [key for group in groups for key in group.keys.tolist()]


def compute_query_groups(fingerprints: Array, columns: Sequence[HashedColumn]) -> list[KeyGroup]:
    """A snapshot is a candidate if it has `min_hits` keys of any one group."""
    groups = [_sample_keys(fingerprints, _QUERY_FINGERPRINTS_SIZE)._replace(min_hits=1)]
    groups += _build_shared_groups(columns, _QUERY_SIZE)
    for column in _select_unique_columns(columns):
        groups.append(_sample_keys(_widen_hashes(column), _QUERY_SIZE))
    for windows in _build_windows(columns):
        for start, stop in windows.list_overlapping():
            groups.append(_sample_keys(windows.hash_rows(start, stop), _QUERY_SIZE))
    return groups


def has_redundant_keys(columns: Sequence[HashedColumn]) -> bool:
    """False if editing one or two columns could change every window of cells."""
    windows = _CellWindows(columns, len(columns[0].hashes))
    return len(list(windows.list_disjoint())) >= MIN_REDUNDANT_WINDOWS


def _build_windows(columns: Sequence[HashedColumn]) -> list[_CellWindows]:
    """The file's order survives renaming, and the order by name survives reordering."""
    row_count = len(columns[0].hashes)
    by_name = sorted(columns, key=lambda column: column.name)
    return [_CellWindows(columns, row_count), _CellWindows(by_name, row_count)]


def _sample_keys(hashes: Array, size: SampleSize) -> KeyGroup:
    """The smallest of uniformly distributed `hashes`."""
    fraction = max(size.min_count / max(len(hashes), 1), size.min_fraction)
    if fraction < 1:
        hashes = hashes[hashes < U(fraction * np.iinfo(U).max)]
    return KeyGroup(hashes.astype(U).view(np.int64), MIN_HITS)


def _build_multiset_group(hashes: Array) -> KeyGroup:
    return KeyGroup(hashes.sum(keepdims=True).view(np.int64), min_hits=1)


def _widen_hashes(column: HashedColumn) -> Array:
    return mix_bits(column.hashes.astype(U) + U(1))


def _is_unique(column: HashedColumn) -> bool:
    return not column.is_regular and len(column.counts) >= MIN_UNIQUE_FRACTION * len(column.hashes)


def _is_mostly_distinct(column: HashedColumn) -> bool:
    return len(column.counts) > len(column.hashes) / 2


def _select_unique_columns(columns: Sequence[HashedColumn]) -> list[HashedColumn]:
    """The target first."""
    return sorted(filter(_is_unique, columns), key=lambda column: not column.is_target)


def _build_shared_groups(columns: Sequence[HashedColumn], size: SampleSize) -> list[KeyGroup]:
    groups = []
    if target := get_target(columns):
        groups.append(_sample_keys(compute_shingles(target.hashes).hashes, size))
        if len(target.counts) > FEW_LEVELS and not target.is_regular:
            groups.append(_build_multiset_group(_widen_hashes(target)))
    for column in columns:
        if len(np.unique(column.counts)) >= MIN_DISTINCT_COUNTS:
            groups.append(_build_multiset_group(mix_bits(column.counts.astype(U))))
    ranked = [
        column
        for column in columns
        if column.ranks is not None and not column.is_regular and _is_mostly_distinct(column)
    ]
    for left, right in islice(pairwise(ranked), MAX_RANK_PAIRS):
        salted = mix_bits(left.codes.astype(U) + (U(len(left.hashes)) << U(32)))
        groups.append(_sample_keys(mix_bits(salted + right.codes.astype(U)), size))
    return groups


class _CellWindows:
    """Ranges of adjacent columns that hold enough entropy to identify a row."""

    def __init__(self, columns: Sequence[HashedColumn], row_count: int) -> None:
        self.columns = [column for column in columns if len(column.counts) > 1]
        entropies = [self._estimate_entropy(column) for column in self.columns]
        self.cumulative_entropy = np.cumsum([0.0, *entropies])
        self.min_entropy = np.log(row_count) + WINDOW_ENTROPY_MARGIN
        self.row_count = row_count

    @staticmethod
    def _estimate_entropy(column: HashedColumn) -> float:
        if column.is_regular and _is_mostly_distinct(column):
            return 0.0  # a counter, which unrelated tables share
        return max(column.entropy, UNIQUE_COLUMN_ENTROPY) if _is_unique(column) else column.entropy

    def _find_stop(self, start: int) -> int:
        """Past the last column if the remaining ones have too little entropy."""
        required = self.cumulative_entropy[start] + self.min_entropy
        return int(np.searchsorted(self.cumulative_entropy, required))

    def list_disjoint(self) -> Iterator[tuple[int, int]]:
        start = 0
        while (stop := self._find_stop(start)) <= len(self.columns):
            yield start, stop
            start = stop

    def list_overlapping(self) -> Iterator[tuple[int, int]]:
        """Also one column narrower and wider, as entropies vary between versions."""
        for start in range(len(self.columns)):
            stop = self._find_stop(start)
            for candidate in range(max(stop - 1, start + 2), min(stop + 1, len(self.columns)) + 1):
                yield start, candidate

    def hash_rows(self, start: int, stop: int) -> Array:
        total = np.zeros(self.row_count, U)
        for column in self.columns[start:stop]:
            total *= _POSITION_MULTIPLIER
            total += column.hashes
        return mix_bits(total)
