"""The disk cache of machine code. It is executed, so no other user may have write access."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import llvmlite
from platformdirs import user_cache_path

from mltune.engine.processor import HOST

MAX_CACHE_FILES = 100  # each version of mltune, on each kind of processor, writes up to six
DIGEST_BYTES = 32
GROUP_OR_OTHER_WRITE = 0o022


@cache
def _compute_cache_key() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    toolchain = repr((HOST, llvmlite.__version__, version("numba"))).encode()
    return hashlib.sha256(b"".join([*sources, toolchain])).hexdigest()[:16]


def _list_directories() -> Iterator[Path]:
    """Yields the candidate cache directories, in order of preference."""
    if configured := os.environ.get("MLTUNE_CACHE"):
        yield Path(configured).absolute()
    else:
        with suppress(RuntimeError):  # the user may have no home directory
            directory = user_cache_path("mltune", appauthor=False, opinion=False)
            if directory.is_absolute():
                yield directory
    with suppress(OSError):  # there may be no writable temporary directory
        yield Path(tempfile.gettempdir(), f"mltune-{'cache' if os.name == 'nt' else os.geteuid()}")


def _is_private(status: os.stat_result) -> bool:
    """Windows has no mode bits, and both of its default directories belong to the user."""
    return os.name == "nt" or (
        status.st_uid in (0, os.geteuid()) and not status.st_mode & GROUP_OR_OTHER_WRITE
    )


def _format_file_name(library: str) -> str:
    return f"engine-{_compute_cache_key()}-{library}.bin"


def _compute_digest(library: str, code: bytes) -> bytes:
    return hashlib.sha256(_format_file_name(library).encode() + code).digest()


def read_code(library: str) -> bytes | None:
    """The cached code, or None if no intact, private file matches this source and processor."""
    for directory in _list_directories():
        with suppress(OSError):
            if not _is_private(directory.stat()):
                continue
            with open(directory / _format_file_name(library), "rb") as file:
                if _is_private(os.fstat(file.fileno())):
                    digest = file.read(DIGEST_BYTES)
                    code = file.read()
                    if digest == _compute_digest(library, code):
                        return code
    return None


def find_writable_path(library: str) -> Path | None:
    for directory in _list_directories():
        with suppress(OSError):
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if _is_private(directory.stat()) and os.access(directory, os.W_OK):
                return directory / _format_file_name(library)
    return None


def write_code(path: Path, library: str, code: bytes) -> None:
    """Writes atomically, and evicts the oldest files. After an `OSError`, nothing is cached."""
    with suppress(OSError):
        descriptor, temporary_path = tempfile.mkstemp(prefix=path.name, dir=path.parent)
        with open(descriptor, "wb") as file:
            file.write(_compute_digest(library, code) + code)
        os.replace(temporary_path, path)
        cache_files = path.parent.glob(f"engine-{'[0-9a-f]' * len(_compute_cache_key())}-*")
        for stale_file in sorted(cache_files, key=os.path.getmtime)[:-MAX_CACHE_FILES]:
            stale_file.unlink()
