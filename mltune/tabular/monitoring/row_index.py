"""Finds the rows of a model's table in another file, from two hashes of each row.

An export holds the index, so it has no hash of a single cell: that could be inverted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mltune.core.hashing import mix_bits
from mltune.core.types import Array
from mltune.tabular.parsing.column import Column, ColumnFormat
from mltune.tabular.preprocessing.schema import Feature
from mltune.tabular.splitting.fingerprints import are_among, find_positions
from mltune.tabular.splitting.matching import are_rare
from mltune.tabular.splitting.snapshot import HashedColumn, TableSnapshot

# Of the fraction of rare rows among the matches, to that in the table. A sample of the table has
# about 1, and chance matches have 0.
MIN_RARE_MATCH_RATIO = 0.5


@dataclass(frozen=True)
class RowIndex:
    """Arrays have an entry for each row of the table. It is stored by field name."""

    columns: list[str]  # the features, and the id, time and group
    numeric_categories: list[str]  # of `columns`: categories that were hashed as numbers
    target: str | None  # only for regression, as a class hardly identifies a row
    input_hashes: Array  # of `columns`
    row_hashes: Array  # of `columns` and `target`
    is_rare: Array  # whether the row is too improbable to recur by chance
    has_rare_input: Array  # the same without `target`, which may have been corrected
    is_test: Array

    @classmethod
    def from_snapshot(
        cls,
        snapshot: TableSnapshot,
        features: Sequence[Feature],
        key_names: Sequence[str],
        target: str | None,
    ) -> Self | None:
        """Returns None if `snapshot` has none of the columns."""
        hashed = {column.name: column for column in snapshot.columns}
        names = sorted(hashed.keys() & {*key_names, *(feature.name for feature in features)})
        if not names:
            return None
        inputs = [hashed[name] for name in names]
        targets = [hashed[target]] if target in hashed else []
        row_count = len(snapshot.ids)
        return cls(
            columns=names,
            numeric_categories=[
                feature.name
                for feature in features
                if feature.name in hashed and _is_numeric_category(feature, hashed[feature.name])
            ],
            target=target if targets else None,
            input_hashes=_combine_hashes(inputs),
            row_hashes=_combine_hashes(inputs + targets),
            is_rare=are_rare(inputs + targets, row_count),
            has_rare_input=are_rare(inputs, row_count),
            is_test=snapshot.is_test,
        )

    def append_test_rows(self, columns: Mapping[str, Column]) -> Self:
        """Returns the index with the rows of a separate test file."""
        inputs, targets = self._hash_columns(columns)
        row_count = len(inputs[0].hashes)
        total_count = row_count + len(self.is_test)
        return replace(
            self,
            input_hashes=np.append(self.input_hashes, _combine_hashes(inputs)),
            row_hashes=np.append(self.row_hashes, _combine_hashes(inputs + targets)),
            is_rare=np.append(self.is_rare, are_rare(inputs + targets, total_count)),
            has_rare_input=np.append(self.has_rare_input, are_rare(inputs, total_count)),
            is_test=np.append(self.is_test, np.ones(row_count, bool)),
        )

    def find_rows(self, columns: Mapping[str, Column]) -> Array:
        """Returns the position in the index of each row of `columns`, or -1."""
        inputs, targets = self._hash_columns(columns)
        positions = find_positions(_combine_hashes(inputs + targets), self.row_hashes)
        is_rare_match = self.is_rare[positions[positions >= 0]]
        if is_rare_match.sum() < MIN_RARE_MATCH_RATIO * self.is_rare.mean() * len(is_rare_match):
            positions = np.where(self.is_rare[positions], positions, -1)
        # Rows with a corrected target, and further copies of a row.
        is_unique = ~pd.Index(self.input_hashes).duplicated(keep=False)
        candidates = np.flatnonzero(self.has_rare_input & is_unique)
        matches = pd.Index(self.input_hashes[candidates]).get_indexer(
            pd.Index(_combine_hashes(inputs))
        )
        return np.where(positions >= 0, positions, np.append(candidates, -1)[matches])

    def _hash_columns(
        self, columns: Mapping[str, Column]
    ) -> tuple[list[HashedColumn], list[HashedColumn]]:
        """Returns the hashed inputs, and a list of the hashed target if the index has one."""
        inputs = [
            _convert_to_numbers(columns[name]) if name in self.numeric_categories else columns[name]
            for name in self.columns
        ]
        targets = [] if self.target is None else [HashedColumn.from_column(columns[self.target])]
        return list(map(HashedColumn.from_column, inputs)), targets


def _combine_hashes(columns: Sequence[HashedColumn]) -> Array:
    hashes = np.zeros(len(columns[0].hashes), np.uint64)
    for column in columns:
        hashes = mix_bits(hashes + column.hashes)
    return hashes


def _is_numeric_category(feature: Feature, hashed: HashedColumn) -> bool:
    """A column of numbers can become a category after its snapshot is taken."""
    if feature.rule.kind != "text" or not feature.levels:
        return False
    levels = Column(feature.name, feature.rule, np.arange(len(feature.levels)), feature.levels)
    text_count, number_count = (
        are_among(HashedColumn.from_column(column).hashes, hashed.levels).sum()
        for column in (levels, _convert_to_numbers(levels))
    )
    return bool(number_count > text_count) and not _convert_to_numbers(levels).missing.all()


def _convert_to_numbers(column: Column) -> Column:
    numbers = pd.to_numeric(pd.Series(column.levels, dtype=object), errors="coerce")
    values = np.append(numbers.to_numpy(float), np.nan)[column.values]
    return Column(column.name, ColumnFormat("number"), values)
