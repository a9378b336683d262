"""The bytes and lines of a file, which may be compressed, in an archive, or standard input."""

import io
import lzma
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from mltune.core import limits
from mltune.core.exceptions import InputError
from mltune.core.formatting import format_list, suggest_name

STANDARD_INPUT = Path("-")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_SUPPORTED_FORMATS = "CSV, Parquet, Feather, Excel, JSON, SQLite, Stata, SAS, SPSS or ARFF"
# Formats that are unsupported or have the wrong suffix, by signature or else by suffix.
_SIGNATURES = {
    b"PAR1": "Parquet",
    b"ARROW1": "Feather",
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "zip or Excel",
    b"\xd0\xcf\x11\xe0": "Microsoft Office",
    b'{"': "JSON",
    b"[{": "JSON",
    b"%PDF": "PDF",
    b"\x89HDF": "HDF5",
    b"<?xml": "XML",
    b"<!DOCTYPE": "HTML",
}
_OTHER_FORMATS = {
    suffix: name
    for name, suffixes in {
        "SPSS portable": ".por",
        "R data": ".rds .rda .rdata",
        "pickle": ".pkl .pickle .joblib",
        "NumPy": ".npy .npz",
        "MATLAB": ".mat",
        "ORC": ".orc",
        "Avro": ".avro",
        "dBase": ".dbf",
        "database": ".db .duckdb .mdb .accdb",
        "7-Zip": ".7z",
        "RAR": ".rar",
        "Apple Numbers": ".numbers",
        "HTML": ".html .htm",
        "XML": ".xml",
        "YAML": ".yaml .yml",
    }.items()
    for suffix in suffixes.split()
}


@dataclass(frozen=True)
class TableFile:
    source: str  # the name used in messages
    suffix: str  # of the unpacked file
    open: Callable[[], Any]  # a new binary stream of the unpacked bytes
    path: Path | None = None  # None for a compressed file or an archive member

    def read_bytes(self) -> bytes:
        parts = []
        size = 0
        with self.open() as stream:
            while part := stream.read(2**24):
                parts.append(part)
                if (size := size + len(part)) > limits.DOCUMENT_BYTES:
                    raise InputError(
                        f"{self.source} exceeds the limit of {limits.DOCUMENT_BYTES:,} bytes for "
                        "its format. Save it as CSV, or as Parquet outside an archive."
                    )
        return b"".join(parts)

    def open_seekable(self) -> Path | IO[bytes]:
        return self.path or io.BytesIO(self.read_bytes())

    def iterate_lines(self, encoding: str) -> Iterator[str]:
        max_length = limits.LINE_CHARACTERS
        line_number = 0
        try:
            with io.TextIOWrapper(self.open(), _get_bom_aware_encoding(encoding)) as text:
                while line := text.readline(max_length + 1):
                    line_number += 1
                    if len(line) > max_length:
                        raise InputError(
                            f"{self.source}, line {line_number}: longer than the limit of "
                            f"{max_length:,} characters. Check that the file has one row per line."
                        )
                    yield line
        except UnicodeError as error:
            raise self._build_encoding_error(error, encoding, line_number) from None

    def read_text(self, encoding: str) -> str:
        try:
            return self.read_bytes().decode(_get_bom_aware_encoding(encoding))
        except UnicodeError as error:
            raise self._build_encoding_error(error, encoding, 0) from None

    def _build_encoding_error(
        self, error: UnicodeError, encoding: str, lines_read: int
    ) -> InputError:
        if isinstance(error, UnicodeDecodeError):
            lines_read += error.object.count(b"\n", 0, error.start)
        return InputError(
            f"{self.source}, line {lines_read + 1}: this is not {encoding} text. Save the file as "
            "UTF-8, or set `data.encoding`: Windows programs write cp1252, and Excel's Unicode "
            "text is utf-16."
        )

    def starts_with(self, signature: bytes) -> bool:
        with self.open() as stream:
            return bool(stream.read(len(signature)) == signature)

    def validate_text_format(self) -> None:
        matches = (name for signature, name in _SIGNATURES.items() if self.starts_with(signature))
        if name := _OTHER_FORMATS.get(self.suffix) or next(matches, None):
            raise InputError(
                f"{self.source} is in {name} format, which is unsupported with this suffix. Use a "
                f"{_SUPPORTED_FORMATS} file whose name ends in that format's suffix."
            )


def _get_bom_aware_encoding(encoding: str) -> str:
    return "utf-8-sig" if encoding == "utf-8" else encoding


@contextmanager
def open_table_file(path: Path) -> Iterator[TableFile]:
    source = "standard input" if path == STANDARD_INPUT else str(path)
    with ExitStack() as stack:
        if path == STANDARD_INPUT or path.is_fifo():
            # The file is read more than once, which a pipe does not allow.
            temporary_directory = Path(
                stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            )
            pipe = nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb")
            with (
                pipe as stream,
                (path := temporary_directory / f"table{path.suffix}").open("wb") as file,
            ):
                shutil.copyfileobj(stream, file)
        if not path.is_file():
            sibling_names = [sibling.name for sibling in path.parent.glob("*.*")][:1000]
            hint = suggest_name(path.name, sibling_names) if sibling_names else "Check the path."
            raise InputError(f"{source}: no such file. {hint}")
        if path.stat().st_size == 0:
            raise InputError(f"{source} is empty. Provide a table with a header and rows.")
        yield _build_table_file(path, source)


def _build_table_file(path: Path, source: str) -> TableFile:
    outer_suffix = path.suffix.lower()
    inner_suffix = Path(path.stem).suffix.lower()
    if outer_suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            name = _get_single_member(
                [member for member in archive.namelist() if member[-1:] != "/"], source
            )
        return TableFile(source, Path(name).suffix.lower(), lambda: _open_zip_member(path, name))
    if outer_suffix == ".tgz" or ".tar" in (outer_suffix, inner_suffix):
        with tarfile.open(path) as tar:
            name = _get_single_member([member.name for member in tar if member.isfile()], source)
        # The archive closes its file when the member's stream is dropped.
        return TableFile(
            source,
            Path(name).suffix.lower(),
            lambda: tarfile.open(path).extractfile(name),
        )
    if outer_suffix == ".xz":
        return TableFile(source, inner_suffix, lambda: lzma.open(path))
    if outer_suffix in _CODECS:
        return TableFile(
            source, inner_suffix, lambda: pa.input_stream(str(path), _CODECS[outer_suffix])
        )
    return TableFile(source, outer_suffix, lambda: pa.input_stream(str(path), None), path)


def _open_zip_member(path: Path, name: str) -> IO[bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.open(name)
    except RuntimeError as error:  # a password, or an unknown compression
        raise InputError(f"{path} cannot be extracted: {error}. Extract it first.") from None


def _get_single_member(names: list[str], source: str) -> str:
    # macOS adds hidden files to the archives that it makes.
    visible_names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(visible_names) != 1:
        listing = format_list(visible_names) or "no file"
        raise InputError(
            f"{source} contains {listing}. Extract it, and pass the path of one table."
        )
    return visible_names[0]
