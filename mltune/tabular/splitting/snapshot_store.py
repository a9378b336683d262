"""Table snapshots in a blob store: saving, indexed look-up and compaction."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from mltune.core.types import Array, Json
from mltune.storage.array_chunks import decode_state, encode_state
from mltune.storage.blob_store import BlobStore, Entry
from mltune.tabular.splitting.index_keys import (
    compute_query_groups,
    compute_stored_keys,
    has_redundant_keys,
)
from mltune.tabular.splitting.snapshot import (
    FEW_LEVELS,
    HashedColumn,
    TableSnapshot,
    TargetSequence,
    get_target,
)

SNAPSHOT = "snapshot"
MAX_UNINDEXED_SNAPSHOTS = 4  # up to this count, all snapshots are compared without the index
# Whatever the index returns, an evaluation compares these counts of the latest scored snapshots:
# of any table, and with the same target name.
RECENT_SNAPSHOT_COUNT = 4
SAME_TARGET_SNAPSHOT_COUNT = 12
MAX_RANKED_LEVELS = 400_000  # in one snapshot; ranks change with every appended row
COMPACTED_BYTES_PER_ROW = 16  # of feature columns
MAX_UNSCORED_COMPACTED_SNAPSHOTS = 4
MAX_SEQUENCE_LEVELS = 4096  # a target with more is recognised by its values


class CompactionRule(NamedTuple):
    threshold_bytes: int  # of the store; the rule applies while this is exceeded
    min_snapshot_bytes: int  # not counting what the snapshot shares with the latest one
    exempt_count: int  # of the most recent snapshots


# Large snapshots go first: one frees as much space as many small ones.
COMPACTION_RULES = (
    CompactionRule(threshold_bytes=16 << 20, min_snapshot_bytes=1 << 20, exempt_count=1),
    CompactionRule(threshold_bytes=24 << 20, min_snapshot_bytes=32 << 10, exempt_count=8),
)


def save_snapshot(store: BlobStore, snapshot: TableSnapshot, is_scored: bool) -> None:
    """Makes `snapshot` the most recent one. A scored snapshot is never deleted."""
    entry = store.get_entry(SNAPSHOT, snapshot.digest)
    if entry is None:
        keys = compute_stored_keys(snapshot.fingerprints, snapshot.columns)
        entry_id = store.add_entry(SNAPSHOT, snapshot.digest, keys)
    else:
        entry_id = entry.id
        is_scored = is_scored or entry.metadata["is_scored"]
        store.touch_entry(entry_id)
    if entry is None or entry.metadata["is_compacted"]:
        _write_snapshot(store, entry_id, snapshot, is_scored)
        _enforce_size_limit(store)
    else:
        store.set_metadata(entry_id, entry.metadata | {"is_scored": is_scored})


def load_snapshot(store: BlobStore, entry: Entry) -> TableSnapshot:
    state = decode_state(entry.metadata["root"], store.get_blobs(entry.id))
    columns = [_decode_column(column) for column in state["columns"]]
    return replace(TableSnapshot.from_state(state | {"columns": []}), columns=columns)


def find_candidates(
    store: BlobStore, fingerprints: Array, columns: Sequence[HashedColumn]
) -> list[Entry]:
    """The snapshots that may be versions of this table, most recent first.

    If the index finds none for a table with few keys, the latest with its target name is one.
    """
    if store.count_entries(SNAPSHOT) <= MAX_UNINDEXED_SNAPSHOTS:
        return store.list_entries(SNAPSHOT)
    groups = compute_query_groups(fingerprints, columns)
    entries_by_key = defaultdict(list)
    for key, entry_id in store.find_keys(np.concatenate([group.keys for group in groups]).tolist()):
        entries_by_key[key].append(entry_id)
    candidate_ids = set()
    for group in groups:
        stored_keys = entries_by_key.keys() & group.keys.tolist()
        hits = Counter(entry_id for key in stored_keys for entry_id in entries_by_key[key])
        candidate_ids |= {entry_id for entry_id, count in hits.items() if count >= group.min_hits}
    if candidate_ids or has_redundant_keys(columns):
        return store.list_entries(SNAPSHOT, candidate_ids)
    return _filter_by_target(store.list_entries(SNAPSHOT), columns)[:1]


def find_scored_candidates(store: BlobStore, snapshot: TableSnapshot) -> list[Entry]:
    scored = [entry for entry in store.list_entries(SNAPSHOT) if entry.metadata["is_scored"]]
    if len(scored) <= RECENT_SNAPSHOT_COUNT:
        return scored
    candidates = find_candidates(store, snapshot.fingerprints, snapshot.columns)
    candidates += scored[:RECENT_SNAPSHOT_COUNT]
    candidates += _filter_by_target(scored, snapshot.columns)[:SAME_TARGET_SNAPSHOT_COUNT]
    selected_ids = {entry.id for entry in candidates}
    return [entry for entry in scored if entry.id in selected_ids]


def _filter_by_target(entries: list[Entry], columns: Sequence[HashedColumn]) -> list[Entry]:
    target_name = _get_target_name(columns)
    return [entry for entry in entries if entry.metadata["target"] == target_name]


def _get_target_name(columns: Sequence[HashedColumn]) -> str | None:
    target = get_target(columns)
    return target.name if target else None


def _write_snapshot(
    store: BlobStore, entry_id: int, snapshot: TableSnapshot, is_scored: bool
) -> None:
    level_counts = np.array([len(column.counts) for column in snapshot.columns])
    order = np.argsort(level_counts, kind="stable")
    ranked_indices = order[np.cumsum(level_counts[order]) <= MAX_RANKED_LEVELS]
    columns = [
        _encode_column(column, keep_ranks=index in ranked_indices)
        for index, column in enumerate(snapshot.columns)
    ]
    state = replace(snapshot, columns=[]).to_state() | {"columns": columns}
    root, blobs = encode_state(state, snapshot.ids)
    store.set_blobs(entry_id, blobs)
    metadata = {
        "root": root,
        "is_scored": is_scored,
        "is_compacted": snapshot.is_compacted,
        "target": _get_target_name(snapshot.columns),
        "size": sum(map(len, blobs.values())),
    }
    store.set_metadata(entry_id, metadata)


def _encode_column(column: HashedColumn, keep_ranks: bool) -> Json:
    """Hashes by row, which versions share; ranks by level, in order of first occurrence."""
    level_ranks = None
    if keep_ranks and column.ranks is not None:
        level_ranks = column.ranks[~pd.Series(column.hashes).duplicated().to_numpy()]
    return {
        "name": column.name,
        "hashes": column.hashes,
        "level_ranks": level_ranks,
        "is_regular": column.is_regular,
        "is_target": column.is_target,
    }


def _decode_column(state: Json) -> HashedColumn:
    ranks = None
    if (level_ranks := state["level_ranks"]) is not None:
        # Renumbered, as distinct values with equal hashes leave gaps.
        dense_ranks = np.argsort(np.argsort(level_ranks)).astype(level_ranks.dtype)
        ranks = dense_ranks[pd.factorize(state["hashes"])[0]]
    return HashedColumn(
        name=state["name"],
        hashes=state["hashes"],
        ranks=ranks,
        is_regular=state["is_regular"],
        is_target=state["is_target"],
    )


def _enforce_size_limit(store: BlobStore) -> None:
    for rule in COMPACTION_RULES:
        if store.get_size() > rule.threshold_bytes:
            _compact_entries(store, rule)
            _delete_unscored_entries(store)


def _compact_entries(store: BlobStore, rule: CompactionRule) -> None:
    """Compacts snapshots, least recent first, while the store exceeds the rule's threshold."""
    entries = store.list_entries(SNAPSHOT)
    for entry in reversed(entries[rule.exempt_count :]):
        if entry.metadata["is_compacted"] or entry.metadata["size"] < rule.min_snapshot_bytes:
            continue
        if store.get_size() <= rule.threshold_bytes:
            break
        if store.count_unshared_bytes(entry.id, entries[0].id) < rule.min_snapshot_bytes:
            continue
        snapshot = load_snapshot(store, entry)
        if snapshot.is_test.any():
            compacted = compact_snapshot(snapshot)
            _write_snapshot(store, entry.id, compacted, entry.metadata["is_scored"])
        else:
            store.delete_entry(entry.id)


def _delete_unscored_entries(store: BlobStore) -> None:
    unscored = [
        entry
        for entry in store.list_entries(SNAPSHOT)
        if entry.metadata["is_compacted"] and not entry.metadata["is_scored"]
    ]
    for entry in unscored[MAX_UNSCORED_COMPACTED_SNAPSHOTS:]:
        store.delete_entry(entry.id)


def compact_snapshot(snapshot: TableSnapshot) -> TableSnapshot:
    """Keeps what recognises the test rows: their target and their most informative columns."""
    rows = np.flatnonzero(snapshot.is_test)
    selected_names = set()
    row_bytes = 0
    for column in sorted(snapshot.columns, key=lambda column: (column.is_regular, -column.entropy)):
        if not column.is_target and row_bytes < COMPACTED_BYTES_PER_ROW:
            selected_names.add(column.name)
            row_bytes += _estimate_cell_bytes(column)
    columns = [
        replace(column, hashes=column.hashes[rows], ranks=_select_ranks(column, rows))
        for column in snapshot.columns
        if column.is_target or column.name in selected_names
    ]
    target = snapshot.target
    sequence = None
    if target and len(target.counts) <= MAX_SEQUENCE_LEVELS:
        sequence = TargetSequence(target.hashes, snapshot.is_test)
    return replace(
        snapshot,
        columns=columns,
        fingerprints=snapshot.fingerprints[rows],
        keys=snapshot.keys[rows],
        ids=snapshot.ids[rows],
        is_test=snapshot.is_test[rows],
        groups=None if snapshot.groups is None else snapshot.groups[rows],
        is_compacted=True,
        target_sequence=sequence,
    )


def _select_ranks(column: HashedColumn, rows: Array) -> Array | None:
    """Ranks among many levels are not comparable between a subset of rows and an entire table."""
    if column.ranks is None or len(column.counts) > FEW_LEVELS:
        return None
    return np.unique(column.ranks[rows], return_inverse=True)[1].astype(column.ranks.dtype)


def _estimate_cell_bytes(column: HashedColumn) -> int:
    has_byte_codes = len(column.counts) <= np.iinfo(np.uint8).max
    return 1 if has_byte_codes else column.hashes.itemsize
