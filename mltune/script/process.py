"""Runs one process, and yields its output as it arrives."""

import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Self

from mltune.executors import watchdog

TICK_SECONDS = 0.05
DRAIN_SECONDS = 0.5
CHUNK_BYTES = 2**16
MAX_QUEUED_CHUNKS = 64
# Wide, as progress bars truncate or wrap their metrics to fit.
TERMINAL_ROWS = 50
TERMINAL_COLUMNS = 250
STDOUT = "stdout"
STDERR = "stderr"
Chunk = tuple[str, bytes]
# Starts a process group, given the descriptors of its standard output and error.
Launcher = Callable[[int, int], watchdog.Process]


def _open_terminal() -> tuple[int, int]:
    """Most programs flush every line to a terminal, but only full buffers to a pipe."""
    if sys.platform != "win32":
        import termios
        import tty

        with suppress(OSError):
            reading, writing = os.openpty()
            tty.setraw(writing)
            termios.tcsetwinsize(writing, (TERMINAL_ROWS, TERMINAL_COLUMNS))
            return reading, writing
    return os.pipe()


class RunningProcess:
    """A context manager. The process and its descendants are stopped on exit."""

    def __init__(self, launch: Launcher) -> None:
        self._chunks: queue.Queue[Chunk | None] = queue.Queue(MAX_QUEUED_CHUNKS)
        self._is_closed = False
        self._is_stopped = False
        self._stop_lock = threading.Lock()
        pipes = {STDOUT: _open_terminal(), STDERR: os.pipe()}
        self._readers = [
            threading.Thread(target=self._read_stream, args=(stream, reading), daemon=True)
            for stream, (reading, _) in pipes.items()
        ]
        for reader in self._readers:
            reader.start()
        try:
            self.process = launch(pipes[STDOUT][1], pipes[STDERR][1])
        finally:
            for _, writing in pipes.values():
                os.close(writing)
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed = True
        self._stop_group()

    def read_chunks(self) -> Iterator[Chunk]:
        """Until the process exits. While it is silent, the chunks are empty."""
        while True:
            try:
                queued = [self._chunks.get(timeout=TICK_SECONDS)]
            except queue.Empty:
                yield STDOUT, b""
                continue
            # A terminal delivers 4 KiB at a time, and each chunk has a fixed cost to parse.
            queued += [self._chunks.get() for _ in range(self._chunks.qsize())]
            for stream, chunks in groupby(filter(None, queued), key=itemgetter(0)):
                yield stream, b"".join(data for _, data in chunks)
            if None in queued:
                return

    def _put(self, chunk: Chunk | None) -> None:
        while not self._is_closed:
            with suppress(queue.Full):
                return self._chunks.put(chunk, timeout=TICK_SECONDS)

    def _read_stream(self, stream: str, descriptor: int) -> None:
        """Reads to the end, so that a script can still print while it handles SIGTERM."""
        with suppress(OSError):  # a terminal signals its end with EIO
            while chunk := os.read(descriptor, CHUNK_BYTES):
                self._put((stream, chunk))
        os.close(descriptor)
        self._put((stream, b"\n"))

    def _stop_group(self) -> None:
        with self._stop_lock:
            if not self._is_stopped:
                self._is_stopped = True
                watchdog.stop_process(self.process)

    def _wait_for_exit(self) -> None:
        self.process.wait()
        self._stop_group()  # its descendants would keep the streams open
        for reader in self._readers:
            while reader.is_alive() and not self._is_closed:
                reader.join(DRAIN_SECONDS)
                if self._chunks.empty():
                    break
        self._put(None)
