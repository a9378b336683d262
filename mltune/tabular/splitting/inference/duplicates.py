"""Distinguishes duplicates of a row from rows that are equal by chance."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mltune.core.hashing import U, mix_bits
from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.fingerprints import hash_rows, round_to_float32
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.sampling import count_distinct, sample_rows, take_rows

MIN_DUPLICATE_FRACTION = 0.03  # memorizing that many rows lowers an RMSE by about 2.5%
SAMPLED_ROWS = 20_000
RANKED_ROWS = 2_000
MAX_VARIED_COLUMNS = 64
MAX_RARITY_COLUMNS = 512
MIN_REPLICATED_ROWS = 30
RARITY_MARGIN = 7.0  # a row is rare if fewer than exp(-7) equal rows are expected by chance
MAX_NEIGHBOR_FRACTION = 0.5
MAX_TARGET_DISAGREEMENT = 0.05  # relative to that of random pairs
MIN_DEFAULT_ROW_COUNT = 20
MIN_DEFAULT_ROW_FRACTION = 0.01
MIN_OVERSAMPLED_ROWS = 5
MAX_COUNT_RATIO = 3


def drop_identifier_columns(columns: Sequence[Column]) -> list[Column]:
    """Without text, dates and integers that are distinct in every row, which hide duplicates."""
    return [column for column in columns if not _is_identifier(column)]


def _is_identifier(column: Column) -> bool:
    if column.rule.kind == "number" and (column.values[:SAMPLED_ROWS] % 1).any():
        return False
    return all(
        pd.Index(values).is_unique for values in (column.values[:RANKED_ROWS], column.values)
    )


def find_duplicate_axis(
    features: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis | None:
    """Duplicates in all features, or in all but one, such as a `source` column."""
    if not (columns := drop_identifier_columns(features)):
        return None
    sample = take_rows(columns, sample_rows(keys, RANKED_ROWS))
    order = np.argsort([-count_distinct(column) for column in sample], kind="stable")
    ranked = [columns[index] for index in order[:MAX_VARIED_COLUMNS]]
    # One differing column cannot be in both subsets, so a few columns rule duplicates out.
    subsets = [subset for subset in (ranked[0:6:2], ranked[1:6:2]) if subset]
    target_hashes = _hash_cells(target, len(ranked)) if target else U(0)
    subset_hashes = [
        hashes
        for hashes in map(_hash_rows, subsets)
        if _has_many_duplicates(hashes + target_hashes)
    ]
    if not subset_hashes:
        return None
    if target and (name := _find_differing_column(ranked, target, subset_hashes)):
        remaining = [column for column in columns if column.name != name]
        if axis := build_duplicate_axis(remaining, target, keys):
            return axis
    return build_duplicate_axis(columns, target, keys)


def _hash_rows(columns: Sequence[Column]) -> Array:
    """Faster than `hash_rows`, but valid only for comparisons within one table."""
    hashes = np.zeros(len(columns[0].values), U)
    for salt, column in enumerate(columns):
        hashes += _hash_cells(column, salt)
    return hashes


def _hash_cells(column: Column, salt: int) -> Array:
    bits = np.nan_to_num(round_to_float32(column.values.astype(float)), nan=np.inf).view(U)
    return mix_bits(mix_bits(bits) + U(salt + 1))


def _count_duplicates(hashes: Array) -> int:
    ordered = np.sort(hashes)
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _count_pairs(hashes: Array) -> int:
    counts = np.unique(hashes, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2


def _has_many_duplicates(hashes: Array) -> bool:
    return _count_duplicates(hashes) >= MIN_DUPLICATE_FRACTION * len(hashes)


def _find_differing_column(
    columns: Sequence[Column], target: Column, subset_hashes: Sequence[Array]
) -> str | None:
    """The column without which many more rows are equal, in their targets too."""
    best_name = None
    best_gain = MIN_DUPLICATE_FRACTION
    for hashes in subset_hashes if len(columns) > 1 else ():
        # Sampling by a hash of values keeps duplicates together.
        rows = np.flatnonzero(hashes % U(-(-len(hashes) // SAMPLED_ROWS)) == 0)
        if not len(rows):
            continue
        sample = take_rows(columns, rows)
        feature_hashes = _hash_rows(sample)
        target_hashes = _hash_cells(target.take(rows), len(columns))
        frequencies = np.unique(target_hashes, return_counts=True)[1] / len(rows)
        max_disagreement = MAX_TARGET_DISAGREEMENT * (1 - frequencies @ frequencies)
        baseline_count = _count_duplicates(feature_hashes + target_hashes)
        for salt, column in enumerate(sample):
            other_hashes = feature_hashes - _hash_cells(column, salt)
            agreeing_count = _count_duplicates(other_hashes + target_hashes)
            gain = (agreeing_count - baseline_count) / len(rows)
            if gain <= best_gain:
                continue
            agreement = _count_pairs(other_hashes + target_hashes) / _count_pairs(other_hashes)
            if 1 - agreement <= max_disagreement:
                best_name = column.name
                best_gain = gain
    return best_name


def build_duplicate_axis(
    columns: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis | None:
    """None if too few rows repeat both `columns` and `target` of another row."""
    if not _has_many_duplicates(_hash_rows([*columns, target] if target else columns)):
        return None
    hashes, is_rare, sizes = _find_rare_duplicates(columns)
    # Oversampling makes many rows frequent, and so they are no defaults.
    rare_set_sizes = np.unique(hashes[is_rare], return_counts=True)[1]
    max_size = _compute_max_set_size(len(keys))
    if len(rare_set_sizes) >= MIN_OVERSAMPLED_ROWS:
        max_size = max(max_size, MAX_COUNT_RATIO * float(np.median(rare_set_sizes)))
    if not (
        is_duplicate := _confirm_duplicates(columns, target, is_rare & (sizes <= max_size))
    ).any():
        return None
    # Once duplicates are certain, common rows have them too.
    labels = _label_sets(hashes, is_duplicate | (sizes <= MIN_DEFAULT_ROW_COUNT), keys)
    names = tuple(column.name for column in columns)
    return DependenceAxis("duplicates", names, labels, np.zeros(len(keys), bool))


def label_rare_duplicates(columns: Sequence[Column], target: Column | None, keys: Array) -> Array:
    """The labels for `split.independent: false`. Stored runs' folds depend on them."""
    hashes, is_duplicate = find_duplicate_rows(columns)
    return _label_sets(hashes, _confirm_duplicates(columns, target, is_duplicate), keys)


def _label_sets(hashes: Array, is_duplicate: Array, keys: Array) -> Array:
    return np.where(is_duplicate, pd.Series(keys).groupby(hashes).transform("min").to_numpy(), keys)


def _confirm_duplicates(
    columns: Sequence[Column], target: Column | None, is_duplicate: Array
) -> Array:
    """`is_duplicate`, or no row if too few of them also repeat the target."""
    hashes = _hash_rows([*columns, target] if target else columns)
    counts = np.unique(hashes, return_counts=True)[1]
    # However common its rows are, a table that was stored several times over has duplicates.
    if len(counts) >= MIN_REPLICATED_ROWS and np.gcd.reduce(counts) > 1:
        return np.ones(len(hashes), bool)
    is_material = _count_duplicates(hashes[is_duplicate]) >= MIN_DUPLICATE_FRACTION * len(hashes)
    return np.asarray(is_duplicate & is_material)


def _compute_max_set_size(row_count: int) -> float:
    """A more frequent row is a default, such as all zeros."""
    return max(MIN_DEFAULT_ROW_FRACTION * row_count, MIN_DEFAULT_ROW_COUNT)


def find_duplicate_rows(features: Sequence[Column]) -> tuple[Array, Array]:
    """Each row's `hash_rows`, and whether it equals another row beyond chance."""
    hashes, is_rare, sizes = _find_rare_duplicates(features)
    return hashes, is_rare & (sizes <= _compute_max_set_size(len(hashes)))


def _find_rare_duplicates(features: Sequence[Column]) -> tuple[Array, Array, Array]:
    """For each row: its hash, whether it repeats despite rare values, and how often it occurs."""
    hashes = hash_rows(features)
    is_repeated = pd.Series(hashes).duplicated(keep=False).to_numpy()
    if is_repeated.mean() < MIN_DUPLICATE_FRACTION:
        return hashes, np.zeros(len(hashes), bool), np.ones(len(hashes), int)
    # Judged on distinct rows, or the duplicates would make their own values look common.
    _, first_rows, row_codes = np.unique(hashes, return_index=True, return_inverse=True)
    columns_by_codes = {}  # a column that restates another, as in other units, adds nothing
    for column in take_rows(features[:MAX_RARITY_COLUMNS], first_rows):
        codes = pd.factorize(column.values, use_na_sentinel=False)[0]
        columns_by_codes[codes.tobytes()] = column
    information = np.zeros(len(first_rows))
    for encoded in columns_by_codes:
        codes = np.frombuffer(encoded, np.intp)
        information -= np.log(np.bincount(codes) / len(codes))[codes]
    is_rare = information > np.log(len(first_rows)) + RARITY_MARGIN
    is_duplicate = is_rare & is_repeated[first_rows]
    if is_duplicate.any():
        # Correlated columns make rows look rarer than they are. But where rows are equal by
        # chance, others differ from them in exactly one column.
        has_neighbor = _find_rows_with_neighbor(list(columns_by_codes.values()))
        if has_neighbor[is_duplicate].mean() > MAX_NEIGHBOR_FRACTION:
            is_duplicate &= ~has_neighbor
    return hashes, is_duplicate[row_codes], np.bincount(row_codes)[row_codes]


def _find_rows_with_neighbor(columns: Sequence[Column]) -> Array:
    """Whether each of the distinct rows differs from another in exactly one column."""
    hashes = _hash_rows(columns)
    has_neighbor = np.zeros(len(hashes), bool)
    order = np.argsort([-count_distinct(column) for column in columns], kind="stable")
    for index in order[:MAX_VARIED_COLUMNS]:
        other_hashes = hashes - _hash_cells(columns[index], int(index))
        has_neighbor |= pd.Series(other_hashes).duplicated(keep=False).to_numpy()
    return has_neighbor
