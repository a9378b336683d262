"""Columns whose values recur, and crosses of them, as hashed levels."""

from collections.abc import Sequence

import numpy as np

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features

SAMPLE_ROWS = 20_000
MAX_FRACTIONAL_LEVELS = 200  # a column with more distinct values must hold integers
BLOCK_CELLS = 2**16
HASH_BITS = 64


def find_recurring_columns(features: Features) -> list[int]:
    """Return the indices of code-like numeric columns and, after them, of all categorical ones."""
    rows = features.index[get_subsample_slice(len(features), SAMPLE_ROWS)]
    indices = []
    for index, column in enumerate(features.numeric):
        distinct = np.unique(column[rows])
        may_be_codes = len(distinct) <= MAX_FRACTIONAL_LEVELS or not (distinct % 1 > 0).any()
        if may_be_codes and 1 < len(distinct) <= len(rows) / 2:
            indices.append(index)
    return indices + [len(features.numeric) + index for index in range(len(features.codes))]


class _KeyHasher:
    """Hashes several keys at once. A key is a list of column indices."""

    def __init__(self, keys: Sequence[Sequence[int]]) -> None:
        self._key_count = len(keys)
        self._columns = sorted({column for key in keys for column in key})
        # For each position in a key: the keys that are long enough, and their column there.
        self._rounds: list[tuple[slice | Array, Array]] = []
        for position in range(max(map(len, keys), default=0)):
            active = [index for index, key in enumerate(keys) if position < len(key)]
            columns = np.searchsorted(self._columns, [keys[index][position] for index in active])
            selection = slice(None) if len(active) == len(keys) else np.array(active)
            self._rounds.append((selection, columns))

    def hash_rows(self, features: Features) -> Array:
        """Return (keys, rows)."""
        # Canonical bit patterns: -0.0 becomes 0.0, and NaN becomes inf.
        values = np.fmin(features.get_columns(self._columns) + 0.0, np.inf)
        bits = values.view(U) + U(1)
        hashes = np.zeros((self._key_count, len(features)), U)
        for active, columns in self._rounds:
            hashes[active] = mix_bits(hashes[active] + bits.take(columns, 0))
        return hashes


def hash_levels(features: Features, columns: Sequence[int]) -> Array:
    """Return a hash for each row, which is equal for rows that agree on `columns`."""
    return _KeyHasher([columns]).hash_rows(features)[0]


class LevelIndex:
    """Numbers the sorted hashes of several keys consecutively, with `unknown` after each key's.

    Hashes are uniform, so their leading bits select a bucket, from which a linear probe is short.
    """

    def __init__(self, keys: Sequence[Sequence[int]], levels: Sequence[Array]) -> None:
        sizes = np.array([len(hashes) for hashes in levels], int)[:, None]
        self.size = int((sizes + 1).sum())
        self.unknown = np.cumsum(sizes + 1, 0) - 1
        self._hasher = _KeyHasher(keys)
        bucket_bits = np.ceil(np.log2(sizes + 2)).astype(int)
        self._shifts = (HASH_BITS - bucket_bits).astype(U)
        self._offsets = np.cumsum(2**bucket_bits, 0) - 2**bucket_bits
        terminated_hashes = [np.zeros(0, U)]
        buckets = [np.zeros(0, int)]
        for hashes, shift, start in zip(levels, self._shifts, self.unknown - sizes, strict=True):
            terminated_hashes.append(np.append(hashes, ~U(0)))  # the sentinel stops a probe
            edges = np.arange(2 ** (HASH_BITS - int(shift[0])), dtype=U) << shift
            buckets.append(start + hashes.searchsorted(edges))
        self._hashes = np.concatenate(terminated_hashes)
        self._buckets = np.concatenate(buckets)

    def lookup(self, features: Features) -> Array:
        """Return the level numbers, as (keys, rows)."""
        numbers = np.empty((len(self.unknown), len(features)), int)
        for rows, block in features.iter_batches(BLOCK_CELLS // (len(numbers) or 1) + 1):
            hashes = self._hasher.hash_rows(block)
            positions = self._buckets[self._offsets + (hashes >> self._shifts).view(np.int64)]
            flat_positions = positions.ravel()  # a view
            flat_hashes = hashes.ravel()
            pending = (self._hashes[flat_positions] < flat_hashes).nonzero()[0]
            while len(pending):
                next_positions = flat_positions[pending] + 1
                flat_positions[pending] = next_positions
                pending = pending[self._hashes[next_positions] < flat_hashes[pending]]
            numbers[:, rows] = np.where(self._hashes[positions] == hashes, positions, self.unknown)
        return numbers
