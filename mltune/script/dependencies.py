"""The code and config files that a program may read, found by following the names in it.

The program itself, and what it imports, are part of a run's identity. The files found here are
compared separately, because some turn out to be outputs: those change while the trials run.
"""

import ast
import hashlib
import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from mltune.core.user_code import CODE_SUFFIXES
from mltune.storage.files import get_relative_path
from mltune.storage.journal import JOURNAL_FILE as JOURNAL_NAME

TRACKED_SUFFIXES = CODE_SUFFIXES | {".json", ".jsonnet", ".ini", ".cfg", ".conf", ".gin", ".env"}
TRACKED_SUFFIXES |= {".mjs", ".ts", ".lua", ".rb", ".pl", ".mk", ".ipynb"}
MAX_FILE_BYTES = 2**20  # a larger file is data
MAX_FILE_COUNT = 2000
MAX_DIRECTORY_ENTRIES = 500
MAX_NAME_COUNT = 2000  # in one file
_NAME = re.compile(r"[\w./-]{1,200}")
_DIGITS = re.compile(r"\d+")
_IMPLIED_SUFFIXES = ("", ".yaml", ".yml")  # Hydra names its configs without one
_SKIPPED_DIRECTORY_MARKERS = {JOURNAL_NAME, "pyvenv.cfg", "conda-meta"}


def find_dependencies(
    argv: Iterable[str], directory: Path, excluded: Iterable[Path] = ()
) -> dict[str, str]:
    """The digest of each file that `argv` refers to, by its path relative to `directory`."""
    directory = directory.resolve()
    names = [name for argument in argv for name in _NAME.findall(argument)]
    if "make" in names:
        names.append("Makefile")
    pending = deque(path for name in names for path in _resolve_name(name, directory))
    visited = {path.resolve() for path in excluded}
    roots = {directory}  # of imports and relative paths
    digests: dict[str, str] = {}
    while pending and len(digests) < MAX_FILE_COUNT:
        if (path := pending.popleft().resolve()) in visited:
            continue
        visited.add(path)
        with suppress(OSError):
            if path.is_dir():
                if not directory.is_relative_to(path):
                    pending.extend(_list_directory(path))
            elif _is_tracked(path):
                content = path.read_bytes()
                digests[get_relative_path(path, directory)] = hashlib.sha256(content).hexdigest()
                if path.suffix == ".py" and not path.with_name("__init__.py").exists():
                    roots.add(path.parent)
                pending.extend(_find_references(path, content, roots))
    return digests


def find_changed_files(digests: Mapping[str, str], directory: Path) -> dict[str, str]:
    """The current digests of the files that differ. A deleted one may have been an old output."""
    current = {}
    for name in digests:
        with suppress(OSError):
            if _is_tracked(path := directory / name):
                current[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    return {name: digest for name, digest in current.items() if digest != digests[name]}


def find_outputs(names: Collection[str], directory: Path, start_time: float) -> set[str]:
    """The files written since `start_time`, and those whose names differ only in digits."""
    patterns = set()
    for name in names:
        with suppress(OSError):
            if start_time <= (directory / name).stat().st_mtime <= time.time():
                patterns.add(_DIGITS.sub("0", name))
    return {name for name in names if _DIGITS.sub("0", name) in patterns}


def _is_tracked(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return False
    if path.suffix:
        return path.suffix.lower() in TRACKED_SUFFIXES
    with path.open("rb") as file:
        return path.name in ("Makefile", ".env") or file.read(2) == b"#!"


def _list_directory(directory: Path) -> list[Path]:
    names = os.listdir(directory)
    if len(names) > MAX_DIRECTORY_ENTRIES or _SKIPPED_DIRECTORY_MARKERS.intersection(names):
        return []
    return [directory / name for name in sorted(names) if not name.startswith((".", "__pycache"))]


def _resolve_name(name: str, root: Path) -> Iterator[Path]:
    """`name` may be a path, a module, or a dotted name within a module."""
    if not name.strip("./"):
        return
    if os.path.isabs(name):
        # An absolute directory may be all of /usr. In "$HERE/train.py", the path is relative.
        yield from filter(os.path.isfile, (Path(name), root / name.lstrip("/")))
        return
    yield from filter(os.path.exists, (root / f"{name}{suffix}" for suffix in _IMPLIED_SUFFIXES))
    if "/" not in name:
        yield from _resolve_module(name, root)


def _resolve_module(name: str, root: Path) -> Iterator[Path]:
    """Also finds namespace packages, which have no `__init__.py`."""
    path = root
    for part in filter(None, name.split(".")):
        path = path / part
        yield from filter(os.path.isfile, (Path(f"{path}.py"), path / "__init__.py"))
    if path != root and os.path.isfile(path / "__main__.py"):
        yield path / "__main__.py"


def _find_references(path: Path, content: bytes, roots: set[Path]) -> Iterator[Path]:
    if path.suffix in (".json", ".ipynb"):
        return
    texts = [re.sub(r"(?m)(^|\s)#.*", "", content.decode(errors="replace"))]
    if path.suffix == ".py":
        try:
            nodes = list(ast.walk(ast.parse(content)))
        except SyntaxError, ValueError, RecursionError:  # running it will report that
            return
        for node in nodes:
            yield from _resolve_import(node, path, roots)
        strings = (node.value for node in nodes if isinstance(node, ast.Constant))
        # Of prose, such as a docstring, only tokens with a file's suffix count.
        texts = [
            token
            for string in strings
            if isinstance(string, str)
            for token in string.split()
            if token == string or Path(token).suffix in TRACKED_SUFFIXES
        ]
    names = dict.fromkeys(name for text in texts for name in _NAME.findall(text))
    for name in list(names)[:MAX_NAME_COUNT]:
        for root in {*roots, path.parent}:
            yield from _resolve_name(name, root)


def _resolve_import(node: ast.AST, path: Path, roots: set[Path]) -> Iterator[Path]:
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        modules = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        roots = set(path.parents[node.level - 1 : node.level]) if node.level else roots
    else:
        return
    for module in modules:
        for root in roots:
            yield from _resolve_module(module, root)
