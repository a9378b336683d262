"""A private mirror of the working directory, so that parallel trials never share an output file.

Small files are copied. Large files and directories are linked, as are the neighbours of the
nearest ancestors, so that a path such as `../data` resolves.
"""

import json
import os
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.storage.journal import JOURNAL_FILE as JOURNAL_NAME

MAX_COPIED_FILE_BYTES = 2**24
MAX_COPIED_BYTES = 2**28
MAX_DIRECTORY_ENTRIES = 500  # a directory with more is a data set
MAX_ENTRIES = 5000
ANCESTOR_COUNT = 3
MANIFEST_NAME = "manifest.json"
_LINKED_DIRECTORY_MARKERS = {JOURNAL_NAME, "pyvenv.cfg", "conda-meta"}


def _get_version(path: Path) -> list[int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_size]


def _list_directory(directory: Path) -> list[Path]:
    try:
        return sorted(directory.iterdir())
    except OSError:
        return []


def create_workspace(source: Path, root: Path) -> Path:
    """Mirrors `source` under `root`, and returns the mirror. Earlier outputs there are kept."""
    clean_workspace(root)
    source = source.resolve()
    ancestors = source.parents[:ANCESTOR_COUNT]
    top = ancestors[-1] if ancestors else source
    mirror = root / "tree" / source.relative_to(top)
    mirror.mkdir(parents=True, exist_ok=True)
    for ancestor in ancestors:
        for path in _list_directory(ancestor)[:MAX_ENTRIES]:
            with suppress(OSError):
                (root / "tree" / path.relative_to(top)).symlink_to(path, path.is_dir())
    try:
        copies, links = _mirror_directory(source, mirror)
    except OSError as error:
        raise InputError(
            f"Cannot mirror {source} for parallel workers: {error}. If its trials write no "
            "common file, set `objective.isolate: false`; otherwise use --workers 1."
        ) from None
    manifest = {
        "copies": {str(path.relative_to(root)): _get_version(path) for path in copies},
        "links": {str(path): _get_version(path) for path in links},
    }
    (root / MANIFEST_NAME).write_text(json.dumps(manifest), "utf-8")
    return mirror


def _mirror_directory(source: Path, mirror: Path) -> tuple[list[Path], list[Path]]:
    """Breadth first. Returns the copies, and the files that were linked instead."""
    copies: list[Path] = []
    links: list[Path] = []
    copied_bytes = 0
    pending = deque(_list_directory(source))
    entry_count = len(pending)
    while pending:
        path = pending.popleft()
        target = mirror / path.relative_to(source)
        if path.is_dir():
            children = [] if path.name.startswith(".") else _list_directory(path)
            is_mirrored = (
                not path.name.startswith(".")
                and not path.is_symlink()
                and len(children) <= min(MAX_DIRECTORY_ENTRIES, MAX_ENTRIES - entry_count)
                and _LINKED_DIRECTORY_MARKERS.isdisjoint(child.name for child in children)
            )
            if is_mirrored:
                target.mkdir(exist_ok=True)
                pending.extend(children)
                entry_count += len(children)
            elif not target.exists():
                target.symlink_to(path, target_is_directory=True)
        elif path.is_file() and os.access(path, os.R_OK):
            size = path.stat().st_size
            target.unlink(missing_ok=True)
            if size <= min(MAX_COPIED_FILE_BYTES, MAX_COPIED_BYTES - copied_bytes):
                copies.append(Path(shutil.copy2(path, target)))
                copied_bytes += size
            else:
                target.symlink_to(path)
                links.append(path)
    return copies, links


def _read_manifest(root: Path) -> dict[str, dict[str, list[int] | None]]:
    try:
        manifest: dict[str, dict[str, list[int] | None]] = json.loads(
            (root / MANIFEST_NAME).read_bytes()
        )
    except OSError, ValueError:
        return {"copies": {}, "links": {}}
    return manifest


def raise_if_shared_file_changed(root: Path) -> None:
    for name, version in _read_manifest(root)["links"].items():
        if _get_version(Path(name)) != version:
            raise InputError(
                f"{name} changed during the search. It is too large to copy for each worker, so "
                "parallel trials share it. If it is an output, move it away or write it under "
                "{checkpoint}; or use --workers 1."
            )


def clean_workspace(root: Path) -> None:
    """Deletes the links and the unmodified copies, which leaves the trials' outputs."""
    for name, version in _read_manifest(root)["copies"].items():
        path = root / name
        # The manifest of a run that came from elsewhere must not reach outside the run.
        if path.resolve().is_relative_to(root.resolve()) and _get_version(path) == version:
            path.unlink(missing_ok=True)
    (root / MANIFEST_NAME).unlink(missing_ok=True)
    for directory, _, names in root.walk(top_down=False):
        for name in names:
            if (directory / name).is_symlink() or directory.name == "__pycache__":
                (directory / name).unlink()
        with suppress(OSError):  # it has outputs
            directory.rmdir()
