"""Choosing, locking and finding run directories."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from mltune.core.exceptions import InputError, MltuneError
from mltune.core.formatting import format_list
from mltune.run.state import RunState
from mltune.storage.files import get_relative_path, translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE, Journal

RUNS_DIRECTORY = Path("runs")
HASH_DIGITS = 8
LOCK_FILE = "run.lock"
LOCK_TIMEOUT_SECONDS = 0.2  # longer than `mltune status` holds the lock
FRAME_FILE = "run-data.parquet"
PARTITIONS_FILE = "sides.npz"
RUN_FILES = (
    FRAME_FILE,
    PARTITIONS_FILE,
    "spec.yaml",
    "best.yaml",
    "trials.csv",
    "curves.csv",
    "summary.json",
    "model",
    "checkpoints",
    "trials",
)
PathLike = str | os.PathLike[str]


def get_default_directory(name: str, identity: str) -> Path:
    return RUNS_DIRECTORY / f"{name}-{identity[:HASH_DIGITS]}"


def check_is_run(directory: Path) -> None:
    if not (directory / JOURNAL_FILE).is_file():
        raise InputError(
            f"{directory} is not a run directory: it has no {JOURNAL_FILE}. Runs are in runs/."
        )


def check_output_directory(directory: Path) -> None:
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give --out a directory.")
    conflicts = [name for name in RUN_FILES if (directory / name).exists()]
    if conflicts and not (directory / JOURNAL_FILE).exists():
        raise InputError(
            f"{directory} holds {format_list(conflicts)}, which a run would overwrite. "
            "Give --out another directory."
        )


@contextmanager
def lock_directory(directory: Path, timeout: float = LOCK_TIMEOUT_SECONDS) -> Iterator[None]:
    """The operating system releases the lock when its process exits, for any reason."""
    try:
        with FileLock(directory / LOCK_FILE, timeout=timeout):
            yield
    except Timeout:
        raise MltuneError(
            f"Another mltune command is writing to {directory}. Wait for it, or use another --out."
        ) from None
    finally:
        with suppress(OSError):  # it is empty only if the run in it was removed
            directory.rmdir()


def remove_run(directory: Path) -> None:
    """The caller holds the lock. Releasing that removes the empty directory."""
    for name in (*RUN_FILES, JOURNAL_FILE):
        shutil.rmtree(directory / name, ignore_errors=True)
        (directory / name).unlink(missing_ok=True)
    with suppress(OSError):  # this fails on Windows, where filelock deletes it on release
        (directory / LOCK_FILE).unlink()


def remove_temporary_files(directory: Path) -> None:
    """Deletes the partial files of atomic writes that a crash interrupted."""
    for name in RUN_FILES:
        for path in directory.glob(f".{name}.*.part"):
            path.unlink()


def find_run(run_or_spec: PathLike, prefer: Callable[[Path], bool] = lambda run: True) -> Path:
    """Returns a directory unchanged; for a spec file, its only run under runs/.

    `prefer` narrows several runs of one spec file.
    """
    path = Path(run_or_spec)
    if path.is_dir():
        return path
    runs = sorted(journal.parent for journal in RUNS_DIRECTORY.glob(f"*/{JOURNAL_FILE}"))
    if not path.is_file():
        hint = f"There are: {format_list(runs)}." if runs else "`mltune tune` makes one."
        raise InputError(f"{path}: no such run directory or spec. {hint}")
    runs = [run for run in runs if _was_made_from(run, path)]
    if len(runs) > 1:
        runs = [run for run in runs if prefer(run)] or runs
    if len(runs) > 1:
        listing = "".join(f"\n  {run}" for run in runs)
        raise InputError(f"{path} has {len(runs)} runs. Name one:{listing}")
    if not runs:
        raise InputError(
            f"{path} has no run under {RUNS_DIRECTORY}/. Tune it first, or name a run directory."
        )
    return runs[0]


def _was_made_from(run_directory: Path, spec_file: Path) -> bool:
    # An unreadable run must not prevent finding another.
    with (
        suppress(MltuneError),
        translate_storage_errors(run_directory),
        Journal.open_for_reading(run_directory) as journal,
    ):
        state = RunState.read(journal)
        return state is not None and get_relative_path(spec_file, run_directory) in state.spec_files
    return False
