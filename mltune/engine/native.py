"""Loads the engine's machine code and calls it, without the GIL and without importing numba."""

import ctypes
import logging
import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import MltuneError
from mltune.core.types import Array
from mltune.engine import cache as code_cache
from mltune.engine.processor import HOST

CODE_DELIMITER = b"\nmachine code:\n"  # a start-up script may print before it
# numba's calling convention: status = function(&result, &exception, arguments).
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
# With few cores, the first requested library is ready sooner if the others are queued.
_compiler_slots = threading.Semaphore(max(count_usable_cores() // 2, 1))


class _TypeCodes(NamedTuple):
    """Argument types, encoded for a function's symbol and as a `struct` format."""

    symbol: str
    struct_format: str


class PackedArguments:
    """Arguments flattened once for many calls, as flattening costs more than a small call."""

    def __init__(self, *values: Any) -> None:
        self.values = values
        self.words = list[Any]()
        kinds = list[Any]()
        _flatten_arguments(values, self.words, kinds)
        self.kind = _encode_types(tuple(kinds))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return PackedArguments, self.values  # a copy's arrays have other addresses


def _flatten_arguments(values: tuple[Any, ...], words: list[Any], kinds: list[Any]) -> None:
    for value in values:
        kind = type(value)
        if kind is int or kind is float:  # checked first, as this runs at every epoch
            words.append(value)
            kinds.append(kind)
        elif isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise TypeError(f"expected a C-contiguous array; got strides {value.strides}")
            words.append(_get_address(value))
            words += value.shape
            kinds.append((value.dtype, value.ndim))
        elif kind is PackedArguments:
            words += value.words
            kinds.append(value.kind)
        elif isinstance(value, tuple):
            _flatten_arguments(value, words, kinds)
        else:
            words.append(value)
            kinds.append(float if isinstance(value, float) else int)


def _get_address(array: Array) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except TypeError, ValueError:  # read-only or empty; this fallback is several times slower
        return array.ctypes.data


@cache
def _encode_types(kinds: tuple[Any, ...]) -> _TypeCodes:
    codes = []
    formats = []
    for kind in kinds:
        if isinstance(kind, _TypeCodes):
            codes.append(kind.symbol)
            formats.append(kind.struct_format)
        elif isinstance(kind, tuple):
            codes.append(f"{kind[0]}x{kind[1]}")
            formats.append("q" * (1 + kind[1]))
        else:
            codes.append("d" if kind is float else "q")
            formats.append(codes[-1])
    return _TypeCodes("_".join(codes), "".join(formats))


@cache
def _build_signature(name: str, kinds: tuple[Any, ...]) -> tuple[str, struct.Struct]:
    symbol, struct_format = _encode_types(kinds)
    return f"{name}_{symbol}", struct.Struct(struct_format)


def pack_arguments(function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, bytes]:
    """The function's symbol for these types, and the arguments as 8-byte words.

    An array is encoded as its address and shape, and a tuple as its members.
    """
    words: list[Any] = []
    kinds: list[Any] = []
    _flatten_arguments(arguments, words, kinds)
    symbol, struct_format = _build_signature(function.__name__, tuple(kinds))
    return symbol, struct_format.pack(*words)


def load_machine_code(code: bytes) -> Any:
    """Loads `code`, which stays callable for the lifetime of the returned object."""
    loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), HOST.create_target_machine())
    loader.add_object_file(llvm.ObjectFileRef.from_data(code))
    loader.finalize_object()
    return loader


def _compile_in_subprocess(library: str) -> bytes:
    """Compiles in a new session, so that the code is cached even if this process is killed."""
    # The child must import this package, not another one in the current directory.
    root = str(Path(__file__).parents[2])
    path = list(filter(os.path.isabs, sys.path))
    process = subprocess.run(
        [sys.executable, "-P", "-m", "mltune.engine.compiler", library],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path if root in path else [root, *path])},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if process.returncode:
        stderr_lines = process.stderr.decode(errors="replace").strip().splitlines()
        reason = stderr_lines[-1] if stderr_lines else "its process was killed"
        command = f"python -m mltune.engine.compiler {library} > {os.devnull}"
        raise MltuneError(
            f"The engine could not be compiled ({reason}). "
            f"Check the available memory; `{command}` shows the full error."
        )
    return process.stdout.partition(CODE_DELIMITER)[2]


@cache
def _log_compilation() -> None:
    logging.getLogger("mltune").info("Compiling the engine; later runs skip this.")


class Library:
    """Functions that are compiled together; `list_entry_points` lists them."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._lock = threading.Lock()
        self._loader: Future[Any] | None = None
        self._functions: dict[str, Any] = {}

    def start(self) -> Future[Any]:
        """Loads the cached code, or starts compiling it in the background."""
        with self._lock:
            if self._loader is None:
                loader: Future[Any] = Future()
                if code := code_cache.read_code(self.name):
                    loader.set_result(load_machine_code(code))
                else:
                    threading.Thread(target=self._compile, args=[loader], daemon=True).start()
                self._loader = loader
            return self._loader

    def _compile(self, loader: Future[Any]) -> None:
        try:
            with _compiler_slots:
                code = code_cache.read_code(self.name) or _compile_in_subprocess(self.name)
            loader.set_result(load_machine_code(code))
        except Exception as error:
            loader.set_exception(error)

    def is_ready(self) -> bool:
        """Whether `load` would return or raise immediately. Starts the compiler if needed."""
        is_done = self.start().done()
        if not is_done:
            _log_compilation()
        return is_done

    def load(self) -> Any:
        loader = self.start()
        if not loader.done():
            _log_compilation()
        if loader.exception():
            self._loader = None  # the failure may be transient
        return loader.result()

    def call(self, function: Callable[..., Any], *arguments: Any) -> float:
        symbol, words = pack_arguments(function, arguments)
        if symbol not in self._functions:
            if not (address := self.load().get_function_address(symbol)):
                raise TypeError(f"{function.__name__} is not compiled for these types: {symbol}")
            self._functions[symbol] = _ENTRY(address)
        result = ctypes.c_double()
        exception = ctypes.c_void_p()
        if self._functions[symbol](ctypes.byref(result), ctypes.byref(exception), words):
            raise RuntimeError(f"{function.__name__} failed")
        return result.value


LIBRARIES = {name: Library(name) for name in ("float32", "float64", "trees")}


def _reset_after_fork() -> None:
    """Discards pending compilations in a forked child, which lacks their threads."""
    global _compiler_slots
    _compiler_slots = threading.Semaphore()
    for name, library in LIBRARIES.items():
        if not (library._loader and library._loader.done()):
            LIBRARIES[name] = Library(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
