"""Terminates the processes that a command started, however that command exits.

A small process reads their groups from a pipe, and stops them once the pipe closes. This file is
that process too, so it imports nothing of mltune.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

GRACE_SECONDS = 10  # between SIGTERM and SIGKILL
POLL_SECONDS = 0.005
OWNER_VARIABLE = "MLTUNE_OWNER"  # on Linux, it identifies descendants that left their group
# Ctrl-C is for the parent to handle, on POSIX and on Windows.
_NEW_GROUP_OPTIONS: dict[str, Any] = {
    "start_new_session": True,
    "creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
}
_owner = uuid.uuid4().hex
_lock = threading.Lock()
_watchdog: list[subprocess.Popen[bytes]] = []


class Process(Protocol):
    """The leader of a process group."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def wait(self) -> int: ...


def _send_group(group: int) -> None:
    """Adds a positive `group`, removes a negative one, and for 0 only starts the watchdog."""
    with _lock:
        if not _watchdog:
            command = [sys.executable, "-I", "-S", __file__, _owner]
            process = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                **_NEW_GROUP_OPTIONS,
            )
            _watchdog.append(process)
            atexit.register(_close_watchdog, process)
        with suppress(OSError, ValueError):
            assert _watchdog[0].stdin
            _watchdog[0].stdin.write(f"{group}\n".encode())


def _close_watchdog(watchdog: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):  # a forked copy of this process may hold the pipe
        watchdog.communicate(timeout=1)


def start_process(
    command: list[str], env: dict[str, str], **options: Any
) -> subprocess.Popen[bytes]:
    _send_group(0)  # the watchdog must start first
    process = subprocess.Popen(
        command, env=env | {OWNER_VARIABLE: _owner}, **_NEW_GROUP_OPTIONS, **options
    )
    register_group(process.pid)
    return process


def register_group(group: int) -> None:
    _send_group(group)


def stop_process(process: Process, grace_seconds: float = GRACE_SECONDS) -> None:
    """Sends SIGTERM to the group of `process`, and SIGKILL after `grace_seconds`."""
    _stop_groups({process.pid}, grace_seconds, process.poll)
    process.wait()
    _send_group(-process.pid)


def _stop_groups(
    groups: set[int], grace_seconds: float, reap: Callable[[], object] = lambda: None
) -> None:
    if sys.platform == "win32":
        for group in groups:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(group)], capture_output=True)
        return
    running = {group for group in groups if _signal_group(group, signal.SIGTERM)}
    start = time.monotonic()
    while running and (elapsed := time.monotonic() - start) < grace_seconds:
        time.sleep(max(POLL_SECONDS, elapsed / 10))
        reap()
        running = set(filter(_is_group_running, running))
    for group in running:
        _signal_group(group, signal.SIGKILL)


def _signal_group(group: int, signal_number: int) -> bool:
    """Returns whether the group exists."""
    try:
        os.killpg(group, signal_number)
    except OSError:
        return False
    return True


def _is_group_running(group: int) -> bool:
    if not _signal_group(group, 0):
        return False
    if sys.platform != "linux":
        return True
    # Zombies receive signals too, and a container's first process may never reap them.
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, ValueError):
            state, _, process_group = path.read_bytes().rpartition(b")")[2].split()[:3]
            if int(process_group) == group and state != b"Z":
                return True
    return False


def _watch_groups(owner: str) -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    _stop_groups(groups, GRACE_SECONDS)
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"{OWNER_VARIABLE}={owner}".encode() in path.read_bytes():
                os.kill(int(path.parent.name), signal.SIGKILL)


if __name__ == "__main__":
    _watch_groups(sys.argv[1])
