"""The hashes by which the split and the ledger identify a table's rows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.hashing import mix_bits
from mltune.core.prefetch import map_columns
from mltune.core.types import Array
from mltune.tabular.data.labelled import LabelledTable
from mltune.tabular.io.raw import is_unnamed, normalize_name
from mltune.tabular.parsing.columns import Column, ColumnParser
from mltune.tabular.parsing.plain import Conventions, PlainCells
from mltune.tabular.splitting.fingerprints import hash_rows, number_duplicates
from mltune.tabular.splitting.snapshot import (
    ColumnProfile,
    HashedColumn,
    SplitRule,
    TableSnapshot,
    rank_columns,
    select_snapshot_columns,
)

MIN_COMPARED_COLUMNS = 8
MAX_COMPARED_COLUMNS = 512
MAX_COMPARED_CELLS = 8_000_000


def read_identity_columns(table: LabelledTable) -> dict[str, Column]:
    """The column values from which row hashes are computed.

    Runs and ledgers store those hashes, so the values must not depend on improvements to parsing.
    They come from the first pass of type inference, with single quotes and empty merged cells.
    """
    columns = {name: column.plain or column for name, column in table.columns.items()}
    raw = table.raw
    if not raw.quoted and not raw.merged:
        return columns
    unmerged = {
        name: raw.frame[name].mask(raw.marked(raw.merged, name))
        for name in raw.merged
        if name in raw.frame
    }
    raw = replace(raw, frame=raw.frame.assign(**unmerged))
    parsers = [
        PlainCells(ColumnParser(raw, name, table.reading, unquote=False)) for name in columns
    ]
    conventions = Conventions.from_columns(parsers)
    changed_names = raw.quoted | set(unmerged)
    return columns | {
        parser.cells.name: parser.read(conventions)
        for parser in parsers
        if parser.cells.name in changed_names
    }


@dataclass
class RowIdentity:
    table: LabelledTable
    _hashed_columns: dict[str, HashedColumn] = field(default_factory=dict)

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The columns that make up a row's values: all but the id and any unnamed index."""
        all_columns = read_identity_columns(self.table)
        id_name = self.table.special_columns.get("id")
        value_columns = {
            name: column
            for name, column in all_columns.items()
            if not is_unnamed(name) and name != id_name
        }
        return value_columns or all_columns

    @property
    def target_column(self) -> Column:
        return read_identity_columns(self.table)[self.table.special_columns["target"]]

    @cached_property
    def value_hashes(self) -> Array:
        """Equal for identical rows."""
        return hash_rows(list(self.columns.values()))

    def hash_columns(self, names: Iterable[str]) -> Array:
        """`value_hashes`, as if the table had only the columns `names`."""
        keys = set(map(normalize_name, names))
        excluded = [
            column for name, column in self.columns.items() if normalize_name(name) not in keys
        ]
        return self.value_hashes - hash_rows(excluded) if excluded else self.value_hashes

    @cached_property
    def _duplicate_numbers(self) -> Array:
        return number_duplicates(self.value_hashes)

    def compute_keys(self, with_target: bool) -> Array:
        """The key that ranks a row: a hash of its id, or else of its values. Keys are distinct."""
        if "id" in self.table.special_columns:
            return self._id_hashes
        target_hashes = 0 if with_target else hash_rows([self.target_column])
        return mix_bits(self.value_hashes - target_hashes + self._duplicate_numbers)

    @cached_property
    def _id_hashes(self) -> Array:
        ids = self.table.read_required("id")
        assert ids is not None
        counts = np.bincount(ids.values)
        if counts.max() > 1:
            parser = ColumnParser(self.table.raw, ids.name, self.table.reading)
            location = parser.describe_cell(int(counts[ids.values].argmax()))
            raise InputError(
                f"{location} is the id of {counts.max()} rows. `data.id` must be unique; for rows "
                "that belong together use `split.group`."
            )
        return hash_rows([ids])

    @cached_property
    def fingerprints(self) -> Array:
        """`value_hashes`, made distinct among duplicate rows."""
        return mix_bits(self.value_hashes + self._duplicate_numbers)

    @cached_property
    def labelled_id_hashes(self) -> Array | None:
        """Hashes of the id and the target, or None if the table lacks either."""
        special_columns = self.table.special_columns
        if "id" not in special_columns or "target" not in special_columns:
            return None
        target = replace(self.columns[special_columns["target"]], name="target")
        return self._id_hashes + hash_rows([target])

    @property
    def format1_fingerprints(self) -> Array:
        """`labelled_id_hashes`, which no edit to a feature changes, or else `fingerprints`."""
        hashes = self.labelled_id_hashes
        return self.fingerprints if hashes is None else hashes

    @cached_property
    def _column_profiles(self) -> list[ColumnProfile]:
        return rank_columns(list(self.table.columns.values()))

    def _hash_columns(self, names: Iterable[str]) -> list[HashedColumn]:
        """The columns of `names` that the table has, in the file's order."""
        selected = set(names) & self.table.columns.keys()
        target_name = self.table.special_columns.get("target")
        pending = [self.table.columns[name] for name in selected - self._hashed_columns.keys()]

        def hash_column(column: Column) -> HashedColumn:
            return HashedColumn.from_column(column, is_target=column.name == target_name)

        for hashed in map_columns(hash_column, pending, len(self.value_hashes)):
            self._hashed_columns[hashed.name] = hashed
        return [self._hashed_columns[name] for name in self.table.columns if name in selected]

    @property
    def snapshot_columns(self) -> list[HashedColumn]:
        names = select_snapshot_columns(self._column_profiles, len(self.value_hashes))
        return self._hash_columns([*names, *self.table.special_columns.values()])

    def select_comparable_columns(self, snapshot: TableSnapshot) -> list[HashedColumn]:
        """The columns to compare with those of `snapshot`."""
        column_count = MAX_COMPARED_CELLS // len(self.value_hashes)
        column_count = min(max(column_count, MIN_COMPARED_COLUMNS), MAX_COMPARED_COLUMNS)
        columns = (*snapshot.columns, *self.snapshot_columns)
        names = [column.name for column in columns]
        names += [profile.name for profile in self._column_profiles[:column_count]]
        return self._hash_columns(names)

    def build_snapshot(
        self, keys: Array, ids: Array, rule: SplitRule, is_test: Array, groups: Array | None = None
    ) -> TableSnapshot:
        return TableSnapshot(
            source=Path(self.table.raw.source).name,
            columns=self.snapshot_columns,
            fingerprints=self.fingerprints,
            keys=keys,
            ids=ids,
            rule=rule,
            is_test=is_test,
            groups=groups,
        )
