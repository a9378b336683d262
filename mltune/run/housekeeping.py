"""Listing runs, and deleting their checkpoints."""

import logging
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from mltune.core.exceptions import InputError, MltuneError
from mltune.core.serialization import FrozenModel, Number
from mltune.run.directory import RUNS_DIRECTORY, PathLike, lock_directory
from mltune.run.record import RunRecord
from mltune.run.registry import find_run_directories, read_record
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE


class ListedRun(FrozenModel):
    folder: str
    when: str
    data: str
    model: str
    stage: str
    metric: str
    validation: Number
    looks: int  # the ordinal of its test evaluation on those rows; 0 if it has none
    bytes: int
    leakage: bool  # whether it has an unconfirmed finding


def measure_directory_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def _build_listed_run(record: RunRecord) -> ListedRun:
    description = record.describe_run()
    paths = (record.directory / "spec.yaml", record.directory / JOURNAL_FILE)
    timestamp = next(path for path in paths if path.exists()).stat().st_mtime
    return ListedRun(
        folder=record.summary.run,
        when=datetime.fromtimestamp(timestamp, UTC).astimezone().isoformat(timespec="seconds"),
        data=description.data,
        model=description.model,
        stage=record.state.stage,
        metric=record.metric,
        validation=record.summary.validation,
        looks=record.state.test.look if record.state.test else 0,
        leakage=description.has_leakage,
        bytes=measure_directory_size(record.directory),
    )


def list_runs(directory: PathLike | None = None) -> list[ListedRun]:
    """Returns the runs, oldest first. An unreadable one is logged and omitted."""
    if directory is not None and not Path(directory).is_dir():
        raise InputError(f"{directory} is not a directory. Give the one that holds your runs.")
    root = Path(directory or RUNS_DIRECTORY)
    runs = []
    for path in sorted([*root.glob(JOURNAL_FILE), *root.glob(f"*/{JOURNAL_FILE}")]):
        try:
            runs.append(_build_listed_run(read_record(path.parent)))
        except MltuneError as error:
            logging.getLogger("mltune").warning(str(error))
    return sorted(runs, key=lambda run: run.when)


def delete_checkpoints(runs: Sequence[PathLike]) -> int:
    """Returns the number of bytes deleted."""
    deleted_bytes = 0
    records = [read_record(directory) for directory in find_run_directories(runs)]
    for record in records:
        with translate_storage_errors(record.directory), lock_directory(record.directory):
            for directory in filter(Path.is_dir, record.list_removable_directories()):
                deleted_bytes += measure_directory_size(directory)
                shutil.rmtree(directory)
    return deleted_bytes
