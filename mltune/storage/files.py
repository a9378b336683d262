"""Atomic file writes, the format version, and translation of storage errors."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mltune.core.exceptions import InputError, MltuneError

FORMAT = 3


@contextmanager
def open_atomic(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Replaces `path` on normal exit. `durable` adds an fsync, which a cache does not need."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as file:
            yield file
        return
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.part")
    try:
        with temporary_path.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def write_atomic(path: Path, content: bytes | str, durable: bool = True) -> None:
    with open_atomic(path, durable) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def get_relative_path(path: str | Path, start: Path) -> str:
    """With forward slashes, so that a spec or a run can move between systems."""
    try:
        result = os.path.relpath(path, start)
    except ValueError:  # on Windows, no relative path leads to another drive
        result = os.path.abspath(path)
    return result.replace(os.path.sep, "/")


def check_format_version(version: int, path: Path) -> None:
    if version > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this mltune reads up to format {FORMAT}. "
            "Upgrade mltune to open it."
        )


@contextmanager
def translate_storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        reason = getattr(error, "strerror", None) or error
        remedy = "Check the free space and permissions there"
        if isinstance(error, PermissionError) and getattr(error, "winerror", None):
            # Windows cannot replace or delete an open file, such as trials.csv in a spreadsheet.
            file = error.filename2 or error.filename
            remedy = f"Close any program that has {file} open, and check the permissions"
        raise MltuneError(
            f"Cannot use {path}: {reason}. {remedy}, then run the same command again; what was "
            "already stored is safe."
        ) from None
    except sqlite3.DatabaseError as error:
        raise InputError(
            f"{path} is damaged ({error}). Restore it from a copy, or move it away to start anew."
        ) from None
