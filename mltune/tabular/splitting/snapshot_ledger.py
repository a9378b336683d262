"""Table snapshots in the ledger, which itself stores only evaluations and bytes."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mltune.core.task import TaskKind
from mltune.migrations.ledger_rows import rebuild_snapshots
from mltune.storage.blob_store import BlobStore, Entry
from mltune.storage.evaluations import Evaluation
from mltune.storage.ledger import (
    PENDING_EVALUATION,
    PENDING_SNAPSHOT,
    Ledger,
    load_evaluations,
    translate_corruption,
)
from mltune.storage.packing import unpack
from mltune.tabular.data.options import DataOptions
from mltune.tabular.splitting import snapshot_store
from mltune.tabular.splitting.identity import RowIdentity
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.snapshot import TableSnapshot
from mltune.tabular.splitting.snapshot_recovery import RecoverableTable

type SnapshotRecovery = Callable[[Evaluation], Iterable[TableSnapshot]]


def read_snapshot(packed: bytes, source: Path) -> TableSnapshot:
    """Raises InputError, naming `source`, if `packed` is corrupt."""
    with translate_corruption(source):
        return TableSnapshot.from_state(unpack(packed))


def record_snapshot(ledger: Ledger, snapshot: TableSnapshot) -> None:
    with ledger.open(writing=True) as store:
        snapshot_store.save_snapshot(store, snapshot, is_scored=False)


def find_snapshots(ledger: Ledger, identity: RowIdentity) -> Iterator[TableSnapshot]:
    """Snapshots that may be versions of this table: the most recent first, loaded lazily."""

    def find_entries(store: BlobStore) -> list[Entry]:
        columns = identity.snapshot_columns
        return snapshot_store.find_candidates(store, identity.fingerprints, columns)

    return _load_snapshots(ledger, ledger.read(find_entries))


def iter_table_versions(
    ledger: Ledger, identity: RowIdentity, data: DataOptions, options: SplitOptions, kind: TaskKind
) -> Iterator[TableSnapshot]:
    """`find_snapshots`, then those rebuilt for evaluations that have no snapshot."""
    yield from find_snapshots(ledger, identity)
    table = RecoverableTable(identity, data, options, kind)
    yield from rebuild_snapshots(table, ledger.list_scored_fingerprints())


def find_scored_snapshots(ledger: Ledger, snapshot: TableSnapshot) -> Iterator[TableSnapshot]:
    entries = ledger.read(lambda store: snapshot_store.find_scored_candidates(store, snapshot))
    return _load_snapshots(ledger, entries)


def _load_snapshots(ledger: Ledger, entries: list[Entry]) -> Iterator[TableSnapshot]:
    """One transaction per entry, so another process may have compacted or deleted it."""
    for entry in entries:
        with ledger.open() as store:
            current = store.get_entry(snapshot_store.SNAPSHOT, entry.digest)
            snapshot = snapshot_store.load_snapshot(store, current) if current else None
        if snapshot:
            yield snapshot


def index_pending_entries(ledger: Ledger, recover_snapshots: SnapshotRecovery) -> None:
    """Replaces the entries that `Ledger.upgrade` left pending with indexed snapshots.

    `recover_snapshots` is called once for every evaluation whose table has no snapshot.
    """
    if not ledger.read(_list_pending_entries):
        return
    with ledger.open(writing=True) as store:
        for entry in reversed(store.list_entries(PENDING_SNAPSHOT)):
            (packed,) = store.get_blobs(entry.id).values()
            store.delete_entry(entry.id)
            snapshot_store.save_snapshot(store, read_snapshot(packed, ledger.path), is_scored=True)
        for evaluation in load_evaluations(store, store.list_entries(PENDING_EVALUATION)):
            for snapshot in recover_snapshots(evaluation):
                snapshot_store.save_snapshot(store, snapshot, is_scored=True)
        for entry in store.list_entries(PENDING_EVALUATION):
            store.delete_entry(entry.id)


def _list_pending_entries(store: BlobStore) -> list[Entry]:
    return store.list_entries(PENDING_SNAPSHOT) + store.list_entries(PENDING_EVALUATION)
