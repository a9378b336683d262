"""Finds the columns whose values have one row at each time."""

from itertools import combinations

import numpy as np
import pandas as pd

from mltune.core.types import Array

MIN_ROWS_PER_SERIES = 2
MAX_COMBINED_COLUMNS = 7
MAX_KEY_COLUMNS = 4
# A key's collisions (pairs of rows with equal key and time), relative to a random assignment.
MAX_COLLISION_RATIO = 0.05


def _combine_codes(first: Array, second: Array) -> Array:
    return pd.factorize(first * (second.max() + 1) + second)[0]


def _count_pairs(codes: Array) -> float:
    """Return the number of pairs of rows with equal codes."""
    counts = np.bincount(codes).astype(float)
    return float(counts @ (counts - 1) / 2)


def _count_collisions(codes: Array, time_codes: Array) -> tuple[float, float]:
    """Return the pairs of rows with equal code and time: observed, and expected by chance."""
    all_pairs = len(codes) * (len(codes) - 1) / 2
    expected = _count_pairs(time_codes) * _count_pairs(codes) / all_pairs
    return _count_pairs(_combine_codes(codes, time_codes)), expected


def find_unique_key(
    candidates: dict[int, Array], time_codes: Array, min_expected_collisions: float
) -> list[int]:
    """Return the key with the fewest series among those with one row per series and time.

    `candidates` are level codes by column. A key counts only if a random assignment of its levels
    would give at least `min_expected_collisions`.
    """
    if not _count_pairs(time_codes):
        return []
    # Each level of a key column has the same row count at every time, so it has fewer collisions
    # than chance gives. The deficit is in units of its approximate standard deviation.
    deficits = {}
    for column, codes in candidates.items():
        observed, expected = _count_collisions(codes, time_codes)
        deficits[column] = (expected - observed) / np.sqrt(expected + 1)
    balanced = sorted(deficits, key=deficits.__getitem__, reverse=True)[:MAX_COMBINED_COLUMNS]
    keys: list[tuple[int, ...]] = [(column,) for column in candidates]
    for size in range(2, MAX_KEY_COLUMNS + 1):
        keys += combinations(sorted(balanced), size)

    best_key: tuple[int, ...] = ()
    max_series = len(time_codes) // MIN_ROWS_PER_SERIES
    for key in keys:
        if best_key and set(best_key) <= set(key):
            continue
        codes = candidates[key[0]]
        for column in key[1:]:
            codes = _combine_codes(codes, candidates[column])
        series_count = int(codes.max()) + 1
        if series_count > max_series:
            continue
        observed, expected = _count_collisions(codes, time_codes)
        if expected >= min_expected_collisions and observed <= MAX_COLLISION_RATIO * expected:
            best_key = key
            max_series = series_count - 1
    return list(best_key)
