"""Hashes of rows that do not depend on row order, column order or file format."""

import hashlib
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.hashing import U, mix_bits
from mltune.core.prefetch import map_columns
from mltune.core.types import Array
from mltune.tabular.io.markers import NO_NUMBER
from mltune.tabular.parsing.columns import Column, normalize_levels


def _hash_text(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def round_to_float32(values: Array) -> Array:
    """Rounds non-integers to float32, as programs write different trailing digits."""
    with np.errstate(over="ignore"):
        return np.where(values == np.rint(values), values, values.astype(np.float32)) + 0.0


def hash_cells(column: Column) -> Array:
    if column.rule.kind == "text":
        keys = normalize_levels(column.levels)
        bits = pd.util.hash_array(keys.to_numpy(object), categorize=False)
        bits[keys.str.lower().isin(NO_NUMBER).to_numpy()] = 0
        return np.append(bits, U(0))[column.values]
    return np.where(np.isnan(column.values), U(0), round_to_float32(column.values).view(U) + U(1))


def _hash_salted_cells(column: Column) -> Array:
    salt = _hash_text(re.sub(r"[\W_]", "", column.name.casefold()))
    return mix_bits(hash_cells(column) + U(salt))


def hash_rows(columns: Sequence[Column]) -> Array:
    """Equal for rows with equal values. A sum, so that the order of columns does not matter."""
    total = np.zeros(len(columns[0].values), U)
    for hashes in map_columns(_hash_salted_cells, columns, len(total)):
        total += hashes
    return total


def are_among(hashes: Array, candidates: Array) -> Array:
    return pd.Series(hashes).isin(candidates).to_numpy()


def number_duplicates(hashes: Array) -> Array:
    """0 for the first row with a hash, 1 for the second, and so on."""
    series = pd.Series(hashes)
    if series.is_unique:
        return np.zeros(len(hashes), U)
    return series.groupby(hashes, sort=False).cumcount().to_numpy(U)


def rank_hashes(hashes: Array, seed: int) -> Array:
    return mix_bits(hashes + U(_hash_text(f"split {seed}")))


def disambiguate_hashes(hashes: Array) -> Array:
    """Distinct hashes: duplicates are distinguished by their order."""
    return mix_bits(hashes + number_duplicates(hashes))


def find_positions(queries: Array, hashes: Array) -> Array:
    """For each of `queries`, a position in `hashes` or -1. Duplicates are paired in order."""
    return pd.Index(disambiguate_hashes(hashes)).get_indexer(pd.Index(disambiguate_hashes(queries)))


def digest_rows(ids: Array) -> str:
    return hashlib.sha256(np.sort(ids).astype("<u8").tobytes()).hexdigest()
