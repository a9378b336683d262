"""A SQLite file of entries that reference content-addressed blobs and have integer index keys."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from mltune.core.types import Json
from mltune.storage.files import translate_storage_errors

BUSY_TIMEOUT_SECONDS = 600
_SCHEMA = (
    """CREATE TABLE entries (id INTEGER PRIMARY KEY, kind TEXT, digest TEXT, sequence INTEGER,
    metadata TEXT, UNIQUE (kind, digest))""",
    "CREATE TABLE blobs (id INTEGER PRIMARY KEY, digest TEXT UNIQUE, content BLOB)",
    """CREATE TABLE entry_blobs (entry INTEGER, blob INTEGER, PRIMARY KEY (entry, blob))
    WITHOUT ROWID""",
    "CREATE TABLE entry_keys (key INTEGER, entry INTEGER, PRIMARY KEY (key, entry)) WITHOUT ROWID",
)


class Entry(NamedTuple):
    id: int
    digest: str
    metadata: Json


def compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class BlobStore:
    """One open transaction. Entries are listed most recently written or touched first."""

    connection: sqlite3.Connection

    @classmethod
    @contextmanager
    def open(cls, path: Path, writing: bool = False) -> Iterator[BlobStore]:
        """Commits on normal exit and rolls back on an exception. Never creates `path`."""
        # `Path.as_uri` would import the HTTP and TLS modules.
        uri = f"file:{quote(bytes(path.absolute()), safe='')}?mode=rw"
        with (
            translate_storage_errors(path),
            closing(
                sqlite3.connect(uri, uri=True, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
            ) as connection,
        ):
            connection.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield cls(connection)
            connection.execute("COMMIT")

    @classmethod
    def create(cls, path: Path, version: int) -> None:
        """Writes an empty store atomically. The caller excludes concurrent creation."""
        temporary_path = path.with_name(f".{path.name}.part")
        temporary_path.unlink(missing_ok=True)
        with closing(sqlite3.connect(temporary_path, isolation_level=None)) as connection:
            connection.execute("PRAGMA auto_vacuum = FULL")
            connection.execute("BEGIN")
            cls(connection).create_schema(version)
            connection.execute("COMMIT")
        temporary_path.replace(path)

    def create_schema(self, version: int) -> None:
        for statement in _SCHEMA:
            self.connection.execute(statement)
        self.set_version(version)

    def get_version(self) -> int:
        return int(self.connection.execute("PRAGMA user_version").fetchone()[0])

    def set_version(self, version: int) -> None:
        self.connection.execute(f"PRAGMA user_version = {version:d}")

    def get_size(self) -> int:
        """Bytes in pages that are in use."""
        query = """SELECT (page_count - freelist_count) * page_size
        FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
        return int(self.connection.execute(query).fetchone()[0])

    def shrink_file(self) -> None:
        """Commits, then returns free pages to the file system, now and after each later commit."""
        self.connection.execute("COMMIT")
        self.connection.execute("PRAGMA auto_vacuum = FULL")
        self.connection.execute("VACUUM")
        self.connection.execute("BEGIN")

    def count_entries(self, kind: str) -> int:
        query = "SELECT count(*) FROM entries WHERE kind = ?"
        return int(self.connection.execute(query, (kind,)).fetchone()[0])

    def list_entries(self, kind: str, ids: Iterable[int] | None = None) -> list[Entry]:
        if ids is None:
            return self._select_entries("kind = ?", kind)
        condition = "+kind = ? AND id IN (SELECT value FROM json_each(?))"
        return self._select_entries(condition, kind, json.dumps(list(ids)))

    def get_entry(self, kind: str, digest: str) -> Entry | None:
        return next(iter(self._select_entries("kind = ? AND digest = ?", kind, digest)), None)

    def _select_entries(self, condition: str, *parameters: object) -> list[Entry]:
        query = f"SELECT id, digest, metadata FROM entries WHERE {condition} ORDER BY sequence DESC"
        rows = self.connection.execute(query, parameters)
        return [Entry(entry_id, digest, json.loads(text)) for entry_id, digest, text in rows]

    def add_entry(self, kind: str, digest: str, keys: Iterable[int] = ()) -> int:
        """Returns the id of a new entry with no metadata. `keys` are signed 64-bit integers."""
        query = "INSERT INTO entries (kind, digest, metadata) VALUES (?, ?, '{}') RETURNING id"
        entry_id = int(self.connection.execute(query, (kind, digest)).fetchall()[0][0])
        self.connection.execute(
            "INSERT OR IGNORE INTO entry_keys SELECT value, ? FROM json_each(?)",
            (entry_id, json.dumps(list(keys))),
        )
        self.touch_entry(entry_id)
        return entry_id

    def touch_entry(self, entry_id: int) -> None:
        query = """UPDATE entries SET sequence = (SELECT 1 + ifnull(max(sequence), 0) FROM entries)
        WHERE id = ?"""
        self.connection.execute(query, (entry_id,))

    def set_metadata(self, entry_id: int, metadata: Json) -> None:
        query = "UPDATE entries SET metadata = ? WHERE id = ?"
        self.connection.execute(query, (json.dumps(metadata), entry_id))

    def set_blobs(self, entry_id: int, blobs: Mapping[str, bytes]) -> None:
        """Replaces the entry's blobs, keyed by `compute_digest`. Unreferenced ones are deleted."""
        execute = self.connection.execute
        removed = execute("DELETE FROM entry_blobs WHERE entry = ?", (entry_id,)).rowcount
        self.connection.executemany(
            "INSERT OR IGNORE INTO blobs (digest, content) VALUES (?, ?)", blobs.items()
        )
        execute(
            """INSERT INTO entry_blobs SELECT ?, id FROM blobs
            WHERE digest IN (SELECT value FROM json_each(?))""",
            (entry_id, json.dumps(list(blobs))),
        )
        if removed:
            execute("DELETE FROM blobs WHERE id NOT IN (SELECT blob FROM entry_blobs)")

    def get_blobs(self, entry_id: int) -> dict[str, bytes]:
        query = "SELECT digest, content FROM entry_blobs JOIN blobs ON id = blob WHERE entry = ?"
        return dict(self.connection.execute(query, (entry_id,)))

    def count_unshared_bytes(self, entry_id: int, other_id: int) -> int:
        """Size of the blobs of `entry_id` that `other_id` does not reference."""
        query = """SELECT ifnull(sum(length(content)), 0) FROM entry_blobs JOIN blobs ON id = blob
        WHERE entry = ? AND blob NOT IN (SELECT blob FROM entry_blobs WHERE entry = ?)"""
        return int(self.connection.execute(query, (entry_id, other_id)).fetchone()[0])

    def delete_entry(self, entry_id: int) -> None:
        self.set_blobs(entry_id, {})
        self.connection.execute("DELETE FROM entry_keys WHERE entry = ?", (entry_id,))
        self.connection.execute("DELETE FROM entries WHERE id = ?", (entry_id,))

    def find_keys(self, keys: Iterable[int]) -> list[tuple[int, int]]:
        """A (key, entry id) pair for each entry that has one of `keys`."""
        query = "SELECT key, entry FROM entry_keys WHERE key IN (SELECT value FROM json_each(?))"
        return self.connection.execute(query, (json.dumps(list(keys)),)).fetchall()
