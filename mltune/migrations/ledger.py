"""Ledgers of formats 1 and 2, and table snapshots of format 2, as plain data of format 3."""

import json
import sqlite3
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mltune.core.types import Json

FIRST_FORMAT_WITH_SNAPSHOTS = 2
FIRST_BLOB_STORE_FORMAT = 3


class LedgerContents(NamedTuple):
    packed_snapshots: Iterator[bytes]  # least recently used first
    evaluations: Iterator[Json]  # oldest first


def is_outdated(version: int) -> bool:
    return version < FIRST_BLOB_STORE_FORMAT


def extract_contents(connection: sqlite3.Connection, version: int) -> LedgerContents:
    """Both iterators read lazily, so they must be exhausted before `drop_tables`."""
    return LedgerContents(
        packed_snapshots=_read_packed_snapshots(connection, version),
        evaluations=_read_evaluations(connection),
    )


def _read_evaluations(connection: sqlite3.Connection) -> Iterator[Json]:
    """The rows of table `looks`, oldest first. Neither format recorded the target."""
    cursor = connection.execute("SELECT * FROM looks ORDER BY rowid")
    names = [description[0] for description in cursor.description]
    for values in cursor.fetchall():
        row = dict(zip(names, values, strict=True))
        is_format_1 = row.get("recipes") is None
        yield {
            "run": row["run"],
            "time": row["time"],
            "result": json.loads(row["result"]),
            "row_ids": np.frombuffer(row["fingerprints"], "<u8"),
            "model_digest": row["model"],
            # Format 1 has only a hash of the configs and of every bit of the predictions.
            "recipes": [row["model"]] if is_format_1 else row["recipes"].split(),
            "predictions": None if is_format_1 else np.frombuffer(row["predictions"], "<f8"),
            "target": None,
            "table_key": None,
            # Format 1 stored no snapshots, and its row ids are hashes of the rows' values.
            "ids_are_fingerprints": is_format_1,
        }


def _read_packed_snapshots(connection: sqlite3.Connection, version: int) -> Iterator[bytes]:
    if version >= FIRST_FORMAT_WITH_SNAPSHOTS:
        for (row_id,) in connection.execute("SELECT rowid FROM tables ORDER BY used").fetchall():
            query = "SELECT memory FROM tables WHERE rowid = ?"
            yield connection.execute(query, (row_id,)).fetchall()[0][0]


def drop_tables(connection: sqlite3.Connection) -> None:
    connection.execute("DROP TABLE looks")
    connection.execute("DROP TABLE IF EXISTS tables")


def upgrade_snapshot(state: Json) -> Json:
    """Format 2 stored each column as a list. A current `state` is returned unchanged."""
    if "is_compacted" in state:
        return state
    columns = [
        {
            "name": name,
            "hashes": hashes,
            "codes": ranks,
            "has_ranks": ranks is not None,
            "is_regular": is_regular,
            "is_target": is_target,
        }
        for name, hashes, ranks, is_regular, is_target in state["columns"]
    ]
    return state | {"columns": columns, "is_compacted": False, "target_sequence": None}
