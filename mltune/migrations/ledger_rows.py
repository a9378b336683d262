"""Finds the rows of format 1 evaluations, which stored a hash per scored row and no snapshot."""

from collections.abc import Iterator, Sequence
from typing import Protocol, Self

import pandas as pd

from mltune.core.types import Array

MAX_TRIED_COLUMNS = 200
MAX_TRIED_CELLS = 20_000_000
MIN_REMAINING_COLUMNS = 2
# Unrelated tables share ids and labels too, but not those of nearly every scored row.
MIN_LABELLED_ID_FRACTION = 0.95


class TableVersion[Snapshot](Protocol):
    def get_column_names(self) -> list[str]: ...

    def get_special_names(self) -> list[str]:
        """The target, id, weight, group and time columns, which every version has."""

    def select_columns(self, names: Sequence[str]) -> Self: ...

    def get_fingerprints(self) -> Array: ...

    def get_labelled_id_hashes(self) -> Array | None:
        """None unless the table has both an id and a target."""

    def build_snapshot(self, row_ids: Array, is_scored: Array) -> Snapshot: ...


def rebuild_snapshots[Snapshot](
    table: TableVersion[Snapshot], scored_hashes: Sequence[Array], column_names: Sequence[str] = ()
) -> Iterator[Snapshot]:
    """A snapshot for every array of `scored_hashes` that holds rows of a version of `table`.

    The versions are tried in this order, and the first with any match is used: only
    `column_names`; all columns; all but one, which may have been added since.
    """
    if not scored_hashes:
        return
    for version in _iter_versions(table, column_names):
        for row_ids, min_fraction in _iter_row_ids(version):
            matches = [
                hashes
                for hashes in scored_hashes
                if pd.Series(hashes).isin(row_ids).mean() > min_fraction
            ]
            for hashes in matches:
                yield version.build_snapshot(row_ids, pd.Series(row_ids).isin(hashes).to_numpy())
            if matches:
                return


def _iter_row_ids[Snapshot](version: TableVersion[Snapshot]) -> Iterator[tuple[Array, float]]:
    """Format 1 hashed a row's values, or else its id and label. Yields the overlap to exceed."""
    yield version.get_fingerprints(), 0.0
    if (hashes := version.get_labelled_id_hashes()) is not None:
        yield hashes, MIN_LABELLED_ID_FRACTION


def _iter_versions[Snapshot](
    table: TableVersion[Snapshot], column_names: Sequence[str]
) -> Iterator[TableVersion[Snapshot]]:
    all_names = table.get_column_names()
    special_names = table.get_special_names()
    if column_names:
        yield table.select_columns([*column_names, *special_names])
    yield table
    if len(all_names) <= MIN_REMAINING_COLUMNS:
        return
    max_count = min(MAX_TRIED_COLUMNS, MAX_TRIED_CELLS // len(table.get_fingerprints()))
    for omitted_name in all_names[::-1][:max_count]:
        if omitted_name not in special_names:
            yield table.select_columns([name for name in all_names if name != omitted_name])
