"""A script's output: split into lines, and logged up to a size limit."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

LOG_BYTES = 2**20  # of the start of the output, and as many of its end
LINE_BYTES = 2**16
TAIL_BYTES = 8192
SHOWN_LINE_LENGTH = 300
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_TERMINATOR = re.compile(rb"(\r*\n|[\r\x08]+)")


class Frame(NamedTuple):
    """A line, or one state of a line that is redrawn, as a progress bar is."""

    text: str
    line_number: int
    is_redrawn: bool
    ends_line: bool


class FrameSplitter:
    """Splits one stream into frames, at any chunk boundaries."""

    def __init__(self) -> None:
        self._buffer = b""
        self._line_number = 0
        self._is_redrawn = False

    def feed(self, chunk: bytes, keywords: Sequence[bytes] = ()) -> Iterator[Frame]:
        """With lowercase `keywords`, a chunk that has none of them is skipped."""
        data = self._buffer + chunk
        # A trailing carriage return may be the start of "\r\n".
        content_end = len(data.rstrip(b"\r"))
        end = 1 + max(data.rfind(byte, 0, content_end) for byte in b"\n\r\b")
        self._buffer = data[end : content_end + 1][-LINE_BYTES:]
        if keywords and not any(map(data[:end].lower().__contains__, keywords)):
            self._line_number += data.count(b"\n")
            return
        parts = _TERMINATOR.split(data[:end])
        for content, terminator in zip(parts[::2], parts[1::2], strict=False):
            ends_line = terminator.endswith(b"\n")
            text = _ESCAPE_SEQUENCE.sub("", content[-LINE_BYTES:].decode(errors="replace"))
            if text.strip():
                yield Frame(text, self._line_number, self._is_redrawn or not ends_line, ends_line)
            self._line_number += ends_line
            self._is_redrawn = not ends_line


class Log:
    """Writes the first `LOG_BYTES` immediately, and the last `LOG_BYTES` in `finish`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 0
        self._tail = bytearray()

    def write(self, chunk: bytes) -> None:
        capacity = max(LOG_BYTES - self._size, 0)
        self._file.write(chunk[:capacity])
        self._tail += chunk[capacity:]
        del self._tail[:-LOG_BYTES]
        self._size += len(chunk)

    def finish(self) -> None:
        if (omitted_bytes := self._size - 2 * LOG_BYTES) > 0:
            self._file.write(f"\n[{omitted_bytes:,} bytes omitted]\n".encode())
        self._file.write(self._tail)


def read_log_tail(path: Path, line_count: int) -> list[str]:
    """The last `line_count` lines that are not blank."""
    if not path.is_file():
        return []
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
        frames = FrameSplitter().feed(file.read() + b"\n")
    lines = {frame.line_number: frame.text[-SHOWN_LINE_LENGTH:] for frame in frames}
    return list(lines.values())[-line_count:]
