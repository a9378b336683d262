"""The test set manifest in a journal of any format, as plain data of the current format."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mltune.core.types import Array, Json

MANIFEST_KEY = "test_set_manifest"
_FORMAT_2_KEY = "seal"
_FORMAT_2_FIELDS = {
    "test_contents": "test_hashes",
    "test": "test_indices",
    "target_rule": "target_format",
    "twin_columns": "duplicate_columns",
    "twin_hashes": "duplicate_hashes",
    "chance_twins": "duplicate_probability",
}


class JournalReader(Protocol):
    def get(self, key: str, /) -> Any: ...

    def get_arrays(self, key: str, /) -> Json | None: ...


@dataclass(frozen=True)
class RepeatedSplit[Snapshot]:
    split_hash: str  # of the order and the partitions of all rows
    development_hashes: Array
    digest: str
    test_hashes: Array
    test_indices: Array
    test_groups: Array | None
    snapshot: Snapshot


class RunTable[Snapshot](Protocol):
    """The table that holds a run's test rows, as it is now."""

    def get_column_names(self) -> list[str]:
        """The columns that the table had when the run was created."""

    def get_target_unit(self) -> str | None:
        """None unless the task is regression."""

    def repeat_split(self) -> RepeatedSplit[Snapshot] | None:
        """The split that the spec states, with no inference. None for a separate test file."""


@dataclass(frozen=True)
class StoredManifest[Snapshot]:
    fields: Json
    rebuilt_snapshot: Snapshot | None = None  # for a run directory that has no partitions file


def read_manifest[Snapshot](
    journal: JournalReader, table: RunTable[Snapshot]
) -> StoredManifest[Snapshot]:
    """`table` is used only for format 1, which stored no manifest."""
    fields = journal.get_arrays(MANIFEST_KEY) or journal.get_arrays(_FORMAT_2_KEY)
    if not fields:
        return _rebuild_format1_manifest(journal, table)
    renamed = {_FORMAT_2_FIELDS.get(name, name): value for name, value in fields.items()}
    return StoredManifest({"test_is_seen": None} | renamed)


def read_target_format(journal: JournalReader) -> Json | None:
    """The manifest's `target_format`, without the table. None in format 1."""
    fields = journal.get_arrays(MANIFEST_KEY) or journal.get_arrays(_FORMAT_2_KEY) or {}
    return fields.get("target_format") or fields.get("target_rule")


def _rebuild_format1_manifest[Snapshot](
    journal: JournalReader, table: RunTable[Snapshot]
) -> StoredManifest[Snapshot]:
    """Format 1 stored hashes of entire development rows, and one hash of the split."""
    metadata = journal.get("about")
    development_hashes = (journal.get_arrays("development") or {})["hashes"]
    target_format = None
    if (unit := table.get_target_unit()) is not None:
        target_format = {"kind": "number", "decimal": metadata["target_decimal"], "unit": unit}
    fields: Json = {
        "columns": table.get_column_names(),
        "digest": "",  # matches no table, so one that fails the check below counts as changed
        "test_hashes": np.empty(0, np.uint64),
        "test_indices": np.empty(0, np.intp),
        "test_groups": None,
        "test_is_seen": None,
        "target_format": target_format,
        "duplicate_columns": None,
        "duplicate_hashes": development_hashes,
        "duplicate_probability": float(pd.Series(development_hashes).duplicated(keep=False).mean()),
    }
    split = table.repeat_split()
    if (
        split is None
        or split.split_hash != metadata["rows_hash"]
        or not np.array_equal(split.development_hashes, development_hashes)
    ):
        return StoredManifest(fields)
    located = {
        "digest": split.digest,
        "test_hashes": split.test_hashes,
        "test_indices": split.test_indices,
        "test_groups": split.test_groups,
    }
    return StoredManifest(fields | located, split.snapshot)
