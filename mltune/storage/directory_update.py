"""Replaces a set of files in a directory atomically, without renaming the directory itself.

The commit is one rename, of a staging directory to `PENDING_DIRECTORY` inside the target. Its files
are then moved up one by one. Readers prefer a pending file, so they see the old set or the new one
after a crash at any point. Unlike a swap of directories, this works on every file system, keeps
unrelated files, and allows the target to be a mount point. Writers must hold a lock.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PENDING_DIRECTORY = ".mltune-pending"


@contextmanager
def create_staging_directory(path: Path) -> Iterator[Path]:
    """Yield `path` as an empty directory, and delete whatever remains of it afterwards."""
    shutil.rmtree(path, ignore_errors=True)  # left by a killed process
    path.mkdir()
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def commit_files(staging: Path, directory: Path, replaced_patterns: Iterable[str]) -> None:
    """Move the files of `staging` to `directory`; delete others that match `replaced_patterns`."""
    if not directory.exists():
        staging.rename(directory)
        return
    finish_pending_commit(directory)
    names = {path.name for path in staging.iterdir()}
    staging.rename(directory / PENDING_DIRECTORY)
    finish_pending_commit(directory)
    for pattern in replaced_patterns:
        for path in list(directory.glob(pattern)):
            if path.name not in names:
                path.unlink()


def finish_pending_commit(directory: Path) -> None:
    pending = directory / PENDING_DIRECTORY
    if pending.is_dir():
        for path in list(pending.iterdir()):
            path.replace(directory / path.name)
        pending.rmdir()


def has_committed_file(directory: Path, name: str) -> bool:
    return (directory / PENDING_DIRECTORY / name).is_file() or (directory / name).is_file()


def _access_committed_file[Result](
    directory: Path, name: str, access: Callable[[Path], Result]
) -> Result:
    with suppress(FileNotFoundError):
        return access(directory / PENDING_DIRECTORY / name)
    return access(directory / name)


def read_consistently[Result](
    directory: Path, manifest_name: str, parse: Callable[[Callable[[str], bytes]], Result]
) -> Result:
    """Return `parse(read_file)`, repeated if a commit replaced `manifest_name` during the call."""

    def read_file(name: str) -> bytes:
        return _access_committed_file(directory, name, Path.read_bytes)

    def get_version() -> tuple[int, int]:
        status = _access_committed_file(directory, manifest_name, os.stat)
        return status.st_ino, status.st_mtime_ns

    while True:
        version = get_version()
        try:
            result = parse(read_file)
        except Exception:
            if get_version() == version:
                raise
        else:
            if get_version() == version:
                return result
