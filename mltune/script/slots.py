"""Worker slots: the value of `{worker}`, and the resources that its trials reuse."""

import itertools
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mltune.executors.watchdog import GRACE_SECONDS
from mltune.script.preload import ForkServer
from mltune.script.workspace import clean_workspace, create_workspace


@dataclass
class Slot:
    index: int
    working_directory: Path
    workspace: Path | None = None  # the root of its mirror of the working directory
    lock: Any = None
    fork_server: ForkServer | None = None


class SlotPool:
    """With a `shared_directory`, an index is unique among all of a run's processes on a host."""

    def __init__(
        self, working_directory: Path, shared_directory: Path | None, isolates: bool
    ) -> None:
        self._working_directory = working_directory
        self._shared_directory = shared_directory
        self._isolates = isolates
        self._slots: dict[int, Slot] = {}
        self._busy: set[int] = set()
        self._changed = threading.Condition()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts with no slots."""
        return SlotPool, (self._working_directory, self._shared_directory, self._isolates)

    def acquire(self) -> Slot:
        with self._changed:
            index = min(self._slots.keys() - self._busy, default=None)
            slot = self._reserve_slot() if index is None else self._slots[index]
            self._slots[slot.index] = slot
            self._busy.add(slot.index)
        if self._isolates and self._shared_directory and slot.workspace is None:
            root = self._shared_directory / _format_name(slot.index)
            try:
                slot.working_directory = create_workspace(self._working_directory, root)
            except BaseException:
                self._release(slot)
                raise
            slot.workspace = root
        return slot

    def _release(self, slot: Slot) -> None:
        with self._changed:
            self._busy.discard(slot.index)
            self._changed.notify_all()

    @contextmanager
    def borrow(self) -> Iterator[Slot]:
        slot = self.acquire()
        try:
            yield slot
        finally:
            self._release(slot)

    def _reserve_slot(self) -> Slot:
        indices = (index for index in itertools.count() if index not in self._slots)
        if self._shared_directory is None:
            return Slot(next(indices), self._working_directory)
        self._shared_directory.mkdir(parents=True, exist_ok=True)
        while True:
            index = next(indices)
            path = self._shared_directory / f"{_format_name(index)}.lock"
            lock = FileLock(path, timeout=0, thread_local=False)
            try:
                lock.acquire()
            except Timeout:
                continue
            return Slot(index, self._working_directory, lock=lock)

    def wait_until_idle(self) -> None:
        """Abandoned trials need time to handle SIGTERM."""
        with self._changed:
            self._changed.wait_for(lambda: not self._busy, 2 * GRACE_SECONDS)

    def close(self) -> None:
        for slot in list(self._slots.values()):
            if slot.fork_server is not None:
                slot.fork_server.close()
            if slot.lock is not None:
                slot.lock.release()
        self._slots.clear()
        if self._shared_directory is not None:
            for root in self._shared_directory.glob("*/", recurse_symlinks=False):
                if not root.is_symlink():
                    clean_workspace(root)


def _format_name(index: int) -> str:
    return f"{socket.gethostname()}-{index}"
