"""Which of a table's rows were seen before, in this or another version of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mltune.core.hashing import mix_bits
from mltune.core.types import Array
from mltune.tabular.splitting.fingerprints import are_among, find_positions
from mltune.tabular.splitting.matching import Match, are_rare, match_rows
from mltune.tabular.splitting.snapshot import (
    HashedColumn,
    TableSnapshot,
    generate_row_ids,
    get_target,
)
from mltune.tabular.splitting.target_matching import match_targets


class Version(NamedTuple):
    snapshot: TableSnapshot
    match: Match


@dataclass
class Recognition:
    """`select_columns` returns the table's columns that are to be compared with a snapshot."""

    fingerprints: Array
    select_columns: Callable[[TableSnapshot], Sequence[HashedColumn]]
    versions: list[Version] = field(default_factory=list)  # the latest first
    # Versions whose target values recur, in rows that cannot be paired reliably. They pass on row
    # ids, so that an evaluation is still counted, but no partitions.
    ambiguous_versions: list[Version] = field(default_factory=list)

    def search(self, snapshots: Iterable[TableSnapshot], is_enough: Callable[[], bool]) -> None:
        for snapshot in snapshots:
            match = self._match_through_later_version(snapshot) or self._match_cells(snapshot)
            if match is None or not _covers_majority(match, snapshot):
                match = self._match_target(snapshot, match)
            if match:
                self.versions.append(Version(snapshot, match))
                if is_enough():
                    return

    def _match_through_later_version(self, snapshot: TableSnapshot) -> Match | None:
        """Reuses the match of a version that contains every row of `snapshot` unchanged."""
        for later, match in self.versions:
            if len(later.ids) < len(snapshot.ids) or not (later.ids == snapshot.ids[0]).any():
                continue
            positions = find_positions(later.ids, snapshot.ids)
            is_shared = positions >= 0
            shared_fingerprints = snapshot.fingerprints[positions[is_shared]]
            if is_shared.sum() == len(snapshot.ids) and np.array_equal(
                later.fingerprints[is_shared], shared_fingerprints
            ):
                return Match(np.where(match.rows >= 0, positions[match.rows], -1), match.names)
        return None

    def _match_cells(self, snapshot: TableSnapshot) -> Match | None:
        exact = find_positions(self.fingerprints, snapshot.fingerprints)
        if len(exact) == len(snapshot.fingerprints) and (exact >= 0).all():
            return Match(exact, {column.name: column.name for column in snapshot.columns})
        if match := match_rows(snapshot.columns, self.select_columns(snapshot)):
            return match._replace(rows=_merge_positions(exact, match.rows))
        # A few equal rows are evidence only if each is too improbable to recur by chance.
        irregular = [column for column in snapshot.columns if not column.is_regular]
        if not irregular or not (exact >= 0).any():
            return None
        exact = np.where(are_rare(irregular, len(exact) ** 2)[exact], exact, -1)
        return Match(exact, {}) if (exact >= 0).any() else None

    def _match_target(self, snapshot: TableSnapshot, cell_match: Match | None) -> Match | None:
        """`cell_match`, extended by the rows that the target alone identifies."""
        target = get_target(self.select_columns(snapshot))
        target_match = target and match_targets(snapshot, target)
        if not target_match:
            return cell_match
        if target_match.is_ambiguous:
            self.ambiguous_versions.append(Version(snapshot, Match(target_match.rows, {})))
            return cell_match
        if cell_match is None:
            return Match(target_match.rows, {})
        return cell_match._replace(rows=_merge_positions(cell_match.rows, target_match.rows))

    def inherit_values(
        self, defaults: Array, get_values: Callable[[TableSnapshot], Array | None]
    ) -> tuple[Array, Array]:
        """Returns each row's value in its latest version, or its default; and which have one."""
        values = defaults.copy()
        is_inherited = np.zeros(len(defaults), bool)
        for snapshot, match in self.versions:
            if (stored_values := get_values(snapshot)) is not None:
                is_new_match = (match.rows >= 0) & ~is_inherited
                values[is_new_match] = stored_values[match.rows[is_new_match]]
                is_inherited |= is_new_match
        return values, is_inherited

    def get_row_ids(self, default: Array | None = None) -> Array:
        """A distinct id for each row: its id in the latest version that has it, or `default`."""
        ids = generate_row_ids(self.fingerprints) if default is None else default.copy()
        is_matched = np.zeros(len(ids), bool)
        for snapshot, match in (*self.versions, *self.ambiguous_versions):
            rows = np.flatnonzero((match.rows >= 0) & ~is_matched)
            rows = rows[~are_among(snapshot.ids[match.rows[rows]], ids[is_matched])]
            ids[rows] = snapshot.ids[match.rows[rows]]
            is_matched[rows] = True
        is_taken = ~is_matched & are_among(ids, ids[is_matched])
        return np.where(is_taken, mix_bits(ids + self.fingerprints), ids)


def _covers_majority(match: Match, snapshot: TableSnapshot) -> bool:
    return bool((match.rows >= 0).sum() > min(len(match.rows), len(snapshot.ids)) / 2)


def _merge_positions(preferred: Array, fallback: Array) -> Array:
    """`preferred`, with each -1 replaced from `fallback` unless that position is already used."""
    is_used = np.isin(fallback, preferred[preferred >= 0])
    return np.where((preferred >= 0) | is_used, preferred, fallback)
