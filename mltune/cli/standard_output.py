"""Names the cause when standard output is redirected to a file that cannot be written."""

import io
import sys
from collections.abc import Buffer

from mltune.core.exceptions import MltuneError


class _OutputFile(io.FileIO):
    """Raises `MltuneError` for the first failed write, and discards later ones."""

    _has_failed = False

    def write(self, content: Buffer, /) -> int:
        if self._has_failed:
            return memoryview(content).nbytes
        try:
            return super().write(content)
        except BrokenPipeError:  # as after `| head`; click exits without a message
            raise
        except OSError as error:
            self._has_failed = True
            raise MltuneError(
                f"Cannot write to standard output: {error.strerror}. The output is incomplete. "
                "Free some space there, or redirect it to another file."
            ) from None


def translate_stdout_errors() -> None:
    """Replaces `sys.stdout`, unless it is a terminal or was already replaced."""
    stream = sys.__stdout__
    if stream is None or stream is not sys.stdout or stream.isatty():
        return
    stream.flush()
    file = _OutputFile(stream.fileno(), "w", closefd=False)
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(file), stream.encoding, line_buffering=True)
