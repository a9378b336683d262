"""A table's snapshot: hashes of its cells, and the partition of each row."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mltune.core.hashing import mix_bits
from mltune.core.task import SplitScope
from mltune.core.types import Array, Json, get_subsample_slice
from mltune.migrations.ledger import upgrade_snapshot
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.fingerprints import hash_cells, round_to_float32

FEW_LEVELS = 40
MAX_RANKED_ROWS = 200_000
MAX_SNAPSHOT_COLUMNS = 64
MAX_SNAPSHOT_BYTES = 8_000_000  # of hashed cells, unless that is under MIN_BYTES_PER_ROW
MIN_BYTES_PER_ROW = 16
SAMPLE_ROW_COUNT = 2_000
HASH_BYTES = 4
MAX_REGULAR_DISPERSION = 0.2  # the variance of the level counts over their mean
MIN_EVEN_GAP_FRACTION = 0.25
GAP_TOLERANCE = 1e-3


@dataclass(frozen=True)
class HashedColumn:
    name: str
    hashes: Array  # of each cell
    ranks: Array | None  # of each cell among the distinct values; None for large tables
    is_regular: bool  # a counter, a calendar or a grid, which unrelated tables share
    is_target: bool

    @classmethod
    def from_column(cls, column: Column, is_target: bool = False) -> Self:
        is_text = column.rule.kind == "text"
        hashes = (mix_bits(hash_cells(column)) >> np.uint64(32)).astype(np.uint32)
        values = column.values if is_text else round_to_float32(column.values)
        distinct, counts = np.unique(values, return_counts=True)
        has_even_counts = bool(counts.var() < MAX_REGULAR_DISPERSION * counts.mean())
        ranks = None
        if len(values) <= MAX_RANKED_ROWS:
            ranks = distinct.searchsorted(values).astype(np.min_scalar_type(len(distinct)))
        return cls(
            name=column.name,
            hashes=hashes,
            ranks=ranks,
            is_regular=has_even_counts and (is_text or _is_evenly_spaced(distinct)),
            is_target=is_target,
        )

    @cached_property
    def codes(self) -> Array:
        """Each row's index into `levels`."""
        return pd.factorize(self.hashes, sort=True)[0] if self.ranks is None else self.ranks

    @cached_property
    def levels(self) -> Array:
        levels = np.zeros(int(self.codes.max()) + 1, np.uint32)
        levels[self.codes] = self.hashes
        return levels

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.codes)

    @cached_property
    def entropy(self) -> float:
        """Collision entropy: -log of the probability that two rows hold the same value."""
        return float(-np.log(np.square(self.counts / len(self.codes)).sum()))

    def get_cell_hashes(self, by_rank: bool, rows: Array | slice = slice(None)) -> Array:
        """Hashes of the values, or with `by_rank` their ranks, which rescaling does not change.

        Up to FEW_LEVELS levels get dense ranks, which any sample of rows reproduces. More levels
        get ranks among all rows, which only the same set of rows reproduces.
        """
        if not by_rank:
            return self.hashes[rows]
        has_few_levels = len(self.counts) <= FEW_LEVELS
        return self.codes[rows] if has_few_levels else np.cumsum(self.counts)[self.codes[rows]]

    def take(self, rows: Array) -> Self:
        ranks = None if self.ranks is None else self.ranks[rows]
        return replace(self, hashes=self.hashes[rows], ranks=ranks)

    def to_state(self) -> Json:
        """With `codes`, `hashes` has one entry for each level; without, one for each row."""
        has_codes = self.ranks is not None or len(self.levels) < len(self.hashes) / 2
        code_type = np.min_scalar_type(len(self.levels))
        return {
            "name": self.name,
            "hashes": self.levels if has_codes else self.hashes,
            "codes": self.codes.astype(code_type) if has_codes else None,
            "has_ranks": self.ranks is not None,
            "is_regular": self.is_regular,
            "is_target": self.is_target,
        }

    @classmethod
    def from_state(cls, state: Json) -> Self:
        codes = state["codes"]
        return cls(
            name=state["name"],
            hashes=state["hashes"] if codes is None else state["hashes"][codes],
            ranks=codes if state["has_ranks"] else None,
            is_regular=state["is_regular"],
            is_target=state["is_target"],
        )


def _is_evenly_spaced(distinct: Array) -> bool:
    """True also of a counter from which rows were removed."""
    gaps = np.diff(distinct[~np.isnan(distinct)])
    if len(gaps) <= 1:
        return True
    return bool(np.isclose(gaps, gaps.min(), rtol=GAP_TOLERANCE).mean() > MIN_EVEN_GAP_FRACTION)


class ColumnProfile(NamedTuple):
    """Estimated from a sample of rows."""

    name: str
    distinct_count: int
    is_identifier: bool
    bytes_per_row: int


def _profile_column(column: Column) -> ColumnProfile:
    sample = column.values[get_subsample_slice(len(column.values), SAMPLE_ROW_COUNT)]
    distinct_count = len(np.unique(sample))
    is_identifier = distinct_count == len(sample) and bool((sample == np.rint(sample)).all())
    has_repeats = distinct_count < len(sample) / 2
    bytes_per_row = np.min_scalar_type(distinct_count).itemsize if has_repeats else HASH_BYTES
    return ColumnProfile(column.name, distinct_count, is_identifier, bytes_per_row)


def rank_columns(columns: Sequence[Column]) -> list[ColumnProfile]:
    """Most distinct values first. All identifiers but one go last: they are often dropped."""
    profiles = sorted(map(_profile_column, columns), key=lambda profile: -profile.distinct_count)
    identifiers = [profile for profile in profiles if profile.is_identifier]
    others = [profile for profile in profiles if not profile.is_identifier]
    return identifiers[:1] + others + identifiers[1:]


def select_snapshot_columns(profiles: Sequence[ColumnProfile], row_count: int) -> list[str]:
    """The leading columns that fit the size limit of a snapshot."""
    max_bytes_per_row = max(MAX_SNAPSHOT_BYTES // row_count, MIN_BYTES_PER_ROW)
    sizes = np.cumsum([profile.bytes_per_row for profile in profiles])
    column_count = min(int((sizes <= max_bytes_per_row).sum()), MAX_SNAPSHOT_COLUMNS)
    return [profile.name for profile in profiles[:column_count]]


@dataclass(frozen=True)
class SplitRule:
    """How a table was split. Partitions are reused only by a split under the same rule."""

    seed: int
    test: str  # the test fraction, the first test date, or "a file"
    scope: SplitScope = "rows"
    column: str | None = None  # of the groups or the time

    def is_like(self, other: Self) -> bool:
        """Equality that ignores `column`, which may have been renamed."""
        return (self.seed, self.test, self.scope) == (other.seed, other.test, other.scope)

    def to_state(self) -> Json:
        return {"seed": self.seed, "test": self.test, "scope": self.scope, "column": self.column}

    @classmethod
    def from_state(cls, state: Json) -> Self:
        return cls(
            seed=state["seed"], test=state["test"], scope=state["scope"], column=state["column"]
        )


class TargetSequence(NamedTuple):
    """The target of every row of a table whose snapshot keeps only some rows."""

    hashes: Array
    is_retained: Array


@dataclass(frozen=True)
class TableSnapshot:
    """Arrays have an entry for each row, in the file's order."""

    source: str
    columns: list[HashedColumn]
    fingerprints: Array  # of all a row's cells
    keys: Array  # rank the rows for a split; inherited by later versions of the table
    ids: Array  # identify the rows in the ledger; also inherited
    rule: SplitRule
    is_test: Array
    groups: Array | None  # each row's group or timestamp
    is_compacted: bool = False  # only the test rows remain, with a has_few_levels columns
    target_sequence: TargetSequence | None = None

    @property
    def target(self) -> HashedColumn | None:
        return get_target(self.columns)

    @cached_property
    def digest(self) -> str:
        """Independent of `source`, and of the order of rows and columns."""
        target = self.target
        header = json.dumps([self.rule.to_state(), target and target.name], sort_keys=True)
        rows = np.sort(mix_bits(mix_bits(self.fingerprints + self.is_test) ^ self.keys) ^ self.ids)
        return hashlib.sha256(header.encode() + rows.tobytes()).hexdigest()

    def to_state(self) -> Json:
        """`keys` and `ids` are None where they follow from `fingerprints`."""
        has_fresh_ids = np.array_equal(self.ids, generate_row_ids(self.fingerprints))
        sequence = self.target_sequence
        return {
            "source": self.source,
            "columns": [column.to_state() for column in self.columns],
            "fingerprints": self.fingerprints,
            "keys": None if np.array_equal(self.keys, self.fingerprints) else self.keys,
            "ids": None if has_fresh_ids else self.ids,
            "rule": self.rule.to_state(),
            "is_test": self.is_test,
            "groups": self.groups,
            "is_compacted": self.is_compacted,
            "target_sequence": sequence and [sequence.hashes, sequence.is_retained],
        }

    @classmethod
    def from_state(cls, state: Json) -> Self:
        state = upgrade_snapshot(state)
        fingerprints = state["fingerprints"]
        sequence = state["target_sequence"]
        return cls(
            source=state["source"],
            columns=[HashedColumn.from_state(column) for column in state["columns"]],
            fingerprints=fingerprints,
            keys=fingerprints if state["keys"] is None else state["keys"],
            ids=generate_row_ids(fingerprints) if state["ids"] is None else state["ids"],
            rule=SplitRule.from_state(state["rule"]),
            is_test=state["is_test"],
            groups=state["groups"],
            is_compacted=state["is_compacted"],
            target_sequence=sequence
            and TargetSequence(hashes=sequence[0], is_retained=sequence[1]),
        )


def get_target(columns: Sequence[HashedColumn]) -> HashedColumn | None:
    return next((column for column in columns if column.is_target), None)


def generate_row_ids(fingerprints: Array) -> Array:
    """Salted with the entire table, so that an equal row of an unrelated table has another id."""
    return mix_bits(fingerprints + np.add.reduce(fingerprints, dtype=np.uint64))
