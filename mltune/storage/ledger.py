"""The ledger: test evaluations, and a blob store in which an objective keeps its snapshots."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from mltune.core.exceptions import InputError
from mltune.core.types import Array
from mltune.migrations import ledger as migration
from mltune.storage.array_chunks import decode_state, encode_state
from mltune.storage.blob_store import BlobStore, Entry, compute_digest
from mltune.storage.evaluations import Evaluation
from mltune.storage.files import FORMAT, check_format_version, translate_storage_errors
from mltune.storage.packing import CORRUPTION_ERRORS

PATH_VARIABLE = "MLTUNE_LEDGER"
DEFAULT_PATH = Path("runs/ledger.db")
EVALUATION = "evaluation"
PENDING_SNAPSHOT = "pending_snapshot"  # one blob from `pack`, not yet indexed
PENDING_EVALUATION = "pending_evaluation"  # an evaluation whose snapshot is yet to be rebuilt
MAX_SIBLING_DEPTH = 2

type StoreWriter = Callable[[BlobStore], None]


@dataclass(frozen=True)
class Ledger:
    path: Path

    @classmethod
    def find(cls, *search_paths: Path, run_ledger: Path | None = None) -> Ledger:
        """MLTUNE_LEDGER, or `run_ledger`, or the nearest ledger in a parent directory.

        The search starts at the working directory, and then at each of `search_paths`.
        A ledger that exists is never skipped, even if it is unusable.
        """
        if configured_path := os.environ.get(PATH_VARIABLE):
            return cls(Path(configured_path).absolute())
        working_directory = Path.cwd()
        candidates = [run_ledger] if run_ledger else []
        for start in (working_directory, *(path.resolve() for path in search_paths)):
            candidates += [directory / DEFAULT_PATH for directory in (start, *start.parents)]
        is_in_runs = working_directory.name == DEFAULT_PATH.parent.name
        project_directory = working_directory.parent if is_in_runs else working_directory
        return cls(next(filter(os.path.lexists, candidates), project_directory / DEFAULT_PATH))

    def find_siblings(self, table_path: Path) -> list[Ledger]:
        """Ledgers of neighbouring projects, if the table is in a directory just above them all."""
        project_directory = self.path.resolve().parent.parent
        table_path = table_path.resolve()
        if os.environ.get(PATH_VARIABLE) or table_path.is_relative_to(project_directory):
            return []
        ancestors = project_directory.parents[:-1][:MAX_SIBLING_DEPTH]
        for depth, ancestor in enumerate(ancestors, start=1):
            if table_path.is_relative_to(ancestor):
                paths = sorted(ancestor.glob("*/" * depth + DEFAULT_PATH.as_posix()))
                return [Ledger(path) for path in paths if path.resolve() != self.path.resolve()]
        return []

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Excludes other holders of `name`, and blocks no reader or writer of the ledger."""
        with translate_storage_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file_lock = FileLock(self.path.with_name(f".{self.path.name}.{name}.lock"))
            file_lock.acquire()
        try:
            yield
        finally:
            file_lock.release()

    def is_current(self) -> bool:
        """False if the file needs `upgrade`. Raises InputError if it is empty or too new."""
        if not os.path.lexists(self.path):
            return True
        with BlobStore.open(self.path) as store:
            version = store.get_version()
        check_format_version(version, self.path)
        if not version:
            raise InputError(
                f"{self.path} is empty or is not a ledger, so earlier test evaluations cannot be "
                "counted. Restore it from a copy, or delete it to start a new ledger."
            )
        return not migration.is_outdated(version)

    def upgrade(self) -> None:
        """Converts an earlier format in one transaction.

        What only the table objective can interpret is stored in pending entries.
        """
        if self.is_current():
            return
        with BlobStore.open(self.path, writing=True) as store, translate_corruption(self.path):
            version = store.get_version()
            if not migration.is_outdated(version):  # another process upgraded it first
                return
            store.create_schema(FORMAT)
            contents = migration.extract_contents(store.connection, version)
            for index, packed in enumerate(contents.packed_snapshots):
                entry_id = store.add_entry(PENDING_SNAPSHOT, str(index))
                store.set_blobs(entry_id, {compute_digest(packed): packed})
            for state in contents.evaluations:
                evaluation = Evaluation.from_state(state)
                _save_evaluation(store, evaluation, EVALUATION)
                if evaluation.ids_are_fingerprints:
                    _save_evaluation(store, evaluation, PENDING_EVALUATION)
            migration.drop_tables(store.connection)
        with BlobStore.open(self.path) as store:
            store.shrink_file()

    @contextmanager
    def open(self, writing: bool = False) -> Iterator[BlobStore]:
        """One transaction on the upgraded file, which is created first if `writing`."""
        if writing and not os.path.lexists(self.path):
            with self.lock("create"), translate_storage_errors(self.path):
                if not self.path.exists():
                    BlobStore.create(self.path, FORMAT)
        self.upgrade()
        with BlobStore.open(self.path, writing) as store, translate_corruption(self.path):
            yield store

    def read[T](self, query: Callable[[BlobStore], list[T]]) -> list[T]:
        """The result of `query`, or an empty list if the file does not exist."""
        if not os.path.lexists(self.path):
            return []
        with self.open() as store:
            return query(store)

    def require_writable(self) -> None:
        with self.open(writing=True) as store:
            store.set_version(FORMAT)

    def list_evaluations(self) -> list[Evaluation]:
        """Oldest first."""
        return self.read(lambda store: load_evaluations(store, store.list_entries(EVALUATION)))

    def find_scored_rows(self, ids: Array) -> Array:
        """Whether each of `ids` is a test row of any recorded evaluation."""
        scored_ids = [evaluation.row_ids for evaluation in self.list_evaluations()]
        return pd.Series(ids).isin(np.concatenate([np.empty(0, np.uint64), *scored_ids])).to_numpy()

    def list_scored_fingerprints(self) -> list[Array]:
        """The `row_ids` of every evaluation that has `ids_are_fingerprints`."""

        def load_flagged(store: BlobStore) -> list[Evaluation]:
            entries = store.list_entries(EVALUATION)
            flagged = [entry for entry in entries if entry.metadata["ids_are_fingerprints"]]
            return load_evaluations(store, flagged)

        return [evaluation.row_ids for evaluation in self.read(load_flagged)]

    def add_evaluation(
        self, evaluation: Evaluation, save_snapshot: StoreWriter | None = None
    ) -> None:
        """`save_snapshot` runs in the same transaction, and stores the rows of `row_ids`."""
        with self.open(writing=True) as store:
            _save_evaluation(store, evaluation, EVALUATION)
            if save_snapshot:
                save_snapshot(store)


def _save_evaluation(store: BlobStore, evaluation: Evaluation, kind: str) -> None:
    root, blobs = encode_state(evaluation.to_state())
    entry_id = store.add_entry(kind, f"{store.count_entries(kind)}-{root}")
    store.set_blobs(entry_id, blobs)
    metadata = {"root": root, "ids_are_fingerprints": evaluation.ids_are_fingerprints}
    store.set_metadata(entry_id, metadata)


def load_evaluations(store: BlobStore, entries: list[Entry]) -> list[Evaluation]:
    """Oldest first, for `entries` in the order of `BlobStore.list_entries`."""
    return [
        Evaluation.from_state(decode_state(entry.metadata["root"], store.get_blobs(entry.id)))
        for entry in reversed(entries)
    ]


@contextmanager
def translate_corruption(path: Path) -> Iterator[None]:
    """Converts the errors of decoding `path` to an InputError."""
    try:
        yield
    except CORRUPTION_ERRORS as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from None
