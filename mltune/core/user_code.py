"""Loading of functions from the user's source files, and hashes that detect code changes."""

import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from modulefinder import ModuleFinder
from pathlib import Path
from types import CodeType
from typing import Any

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, quote_value, suggest_name

# Other files in a command line may be its outputs, which change with every trial.
CODE_SUFFIXES = {
    ".py",
    ".r",
    ".jl",
    ".js",
    ".sh",
    ".bash",
    ".ps1",
    ".bat",
    ".yaml",
    ".yml",
    ".toml",
}
_SCRIPT_ARGUMENT_INDEX = 1  # as in `python train.py`


def find_function_file(name: str, directory: Path, key: KeyPath) -> Path | None:
    """Returns the file of `file.py:function`, or of `module:function` if it is in `directory`."""
    location, colon, function_name = name.rpartition(":")
    if not (location and colon and function_name.isidentifier()):
        raise SpecKeyError(key, f"found {quote_value(name)}; write it like `train.py:fit`.")
    if location.endswith(".py") and not (directory / location).is_file():
        raise SpecKeyError(key, f"there is no file {directory / location}.")
    return (
        directory / location if location.endswith(".py") else _find_module_file(location, directory)
    )


def _find_module_file(module: str, directory: Path) -> Path | None:
    base = directory.joinpath(*module.split("."))
    paths = Path(f"{base}.py"), base / "__main__.py", base / "__init__.py"
    return next((path for path in paths if path.is_file()), None)


def load_function(name: str, directory: Path) -> Callable[..., Any]:
    """Imports the file as a module: its `__main__` guard is false, and sibling modules resolve."""
    location, _, function_name = name.rpartition(":")
    path = (directory / location).absolute()
    import_directory = path.parent if location.endswith(".py") else directory.absolute()
    sys.path.insert(0, str(import_directory))
    if location.endswith(".py"):
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(path.stem, module)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(location)
    if not callable(function := getattr(module, function_name, None)):
        names = [
            attribute for attribute, value in vars(module).items() if inspect.isfunction(value)
        ]
        raise ImportError(
            f"{location} has no function `{function_name}`. {suggest_name(function_name, names)}"
        )
    return function


def find_referenced_files(argv: list[str], directory: Path) -> list[Path]:
    """Returns the files in `argv` that are a local executable, a script, or configuration."""
    files: list[Path] = []
    for index, argument in enumerate(argv):
        path = directory / argument.rpartition("=")[2]
        with suppress(OSError, ValueError):  # such as an argument that exceeds the file name limit
            if index and argv[index - 1] == "-m":
                files += filter(None, [_find_module_file(argument, directory)])
            elif path.is_file():
                is_program = index <= _SCRIPT_ARGUMENT_INDEX and not Path(argument).is_absolute()
                if is_program or path.suffix.lower() in CODE_SUFFIXES:
                    files.append(path)
    return files


def hash_source_files(files: Iterable[Path], directory: Path) -> dict[str, str]:
    """Returns SHA-256 digests by path, for `files` and the local modules that they import."""
    paths = set(files)
    for script in [path for path in paths if path.suffix == ".py"]:
        finder = ModuleFinder([str(script.parent), str(directory)])
        with suppress(Exception):  # the error is reported when the script runs
            finder.run_script(str(script))
        paths |= {
            Path(name) for module in finder.modules.values() if (name := vars(module)["__file__"])
        }
    digests = {}
    for path in sorted(paths):
        relative_path = path.relative_to(directory) if path.is_relative_to(directory) else path
        digests[relative_path.as_posix()] = hashlib.sha256(path.read_bytes()).hexdigest()
    return digests


def _list_instructions(code: CodeType) -> list[object]:
    constants = (
        _list_instructions(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    )
    return [code.co_code, code.co_names, *constants]


def hash_function(function: Callable[..., Any]) -> str:
    """Returns a digest of the source of `function`, excluding its callees and closure values."""
    inner = inspect.unwrap(getattr(function, "func", function))
    inner = inner if inspect.isroutine(inner) or isinstance(inner, type) else type(inner)
    try:
        text = inspect.getsource(inner).encode()
    except OSError, TypeError:  # defined in a REPL or a notebook
        routines = vars(inner).values() if isinstance(inner, type) else [inner]
        codes = [routine.__code__ for routine in routines if inspect.isfunction(routine)]
        text = repr([inner.__name__, *map(_list_instructions, codes)]).encode()
    return hashlib.sha256(text).hexdigest()
