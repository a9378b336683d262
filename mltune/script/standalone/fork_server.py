"""Imports modules once, and runs each requested script in a fork of itself.

Usage: python fork_server.py SOCKET_DESCRIPTOR IMPORT_DIRECTORY MODULE...

A request is one byte with the descriptors of standard output and error, and then a line of JSON.
The replies are a line with the fork's process ID, and a line with its exit code.
"""

import atexit
import gc
import importlib
import io
import json
import os
import runpy
import select
import socket
import sys
import tempfile
import threading
import traceback
import weakref
from contextlib import suppress
from typing import IO, Any, NoReturn

POLL_SECONDS = 0.01


def _reseed_generators() -> None:
    """A new process seeds these from the operating system. `random` reseeds itself on a fork."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _run_script(argv: list[str]) -> int:
    """Returns the exit code that the interpreter would give."""
    try:
        if argv[0] == "-m":
            sys.argv = argv[1:]
            runpy.run_module(argv[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = argv
            runpy.run_path(os.path.abspath(argv[0]), run_name="__main__")
    except SystemExit as error:
        if error.code is None or isinstance(error.code, int):
            return error.code or 0
        print(error.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _finalize_interpreter() -> None:
    """The observable part of an exit. Unloading large libraries would take up to a second."""
    vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
    # Preloaded objects are frozen, so these are only the script's own.
    files = [value for value in gc.get_objects() if issubclass(type(value), io.IOBase)]
    for file in (*files, sys.stdout, sys.stderr):
        with suppress(Exception):
            file.flush()
    files.clear()
    gc.collect()


def _run_trial(
    request: dict[str, Any], descriptors: list[int], imports_file: IO[str], exit_pipe: int
) -> NoReturn:
    exit_code = 1
    try:
        for target, descriptor in enumerate(descriptors, start=1):
            os.dup2(descriptor, target)
            os.close(descriptor)
        os.environ.update(request["environment"])
        _reseed_generators()
        preloaded = set(sys.modules)
        process_id = os.getpid()
        exit_code = _run_script(request["argv"]) & 0xFF
        _finalize_interpreter()
        if os.getpid() == process_id:  # else the script has forked too
            imports_file.write(" ".join(n for n in list(sys.modules) if n not in preloaded))
            imports_file.flush()
            # Unmapping the libraries takes tens of milliseconds, so the trial ends before that.
            os.closerange(1, 3)
            os.setpgid(0, os.getppid())
            os.write(exit_pipe, bytes([exit_code]))
    finally:
        os._exit(exit_code)


def _wait_for_exit_code(process_id: int, exit_pipe: int) -> int:
    """The code that the fork announces or, if it is killed or calls `os._exit`, its real one."""
    while not select.select([exit_pipe], [], [], POLL_SECONDS)[0]:
        exited_id, status = os.waitpid(process_id, os.WNOHANG)
        if exited_id:
            return os.waitstatus_to_exitcode(status)
    return os.read(exit_pipe, 1)[0]


def _reap_forks() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _freeze_preloaded_objects() -> None:
    """They belong to the server, so a fork neither collects nor finalizes them."""
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    gc.freeze()


def _import_submodules(names: list[str], packages: list[str]) -> None:
    """Libraries import parts of themselves on first use, as PyTorch does for an optimizer."""
    prefixes = tuple(f"{package}." for package in packages)
    for name in names:
        if name.startswith(prefixes) and name not in sys.modules:
            with suppress(Exception):
                importlib.import_module(name)


def _serve(connection: socket.socket, packages: list[str]) -> None:
    connection.set_inheritable(False)
    gc.disable()  # importing creates many objects and no garbage
    for name in packages:
        importlib.import_module(name)
    if "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        sys.exit("A preloaded module initializes CUDA, which a fork cannot use.")
    _freeze_preloaded_objects()
    gc.enable()
    connection.sendall(b"0\n")
    while descriptors := socket.recv_fds(connection, 1, 2)[1]:
        with connection.makefile("rb") as reader:
            request = json.loads(reader.readline())
        _reap_forks()
        exit_pipe = os.pipe()
        with tempfile.TemporaryFile("w+", encoding="utf-8") as imports_file:
            if (process_id := os.fork()) == 0:
                os.setpgid(0, 0)
                connection.sendall(b"%d\n" % os.getpid())
                connection.close()
                _run_trial(request, descriptors, imports_file, exit_pipe[1])
            for descriptor in descriptors:
                os.close(descriptor)
            connection.sendall(b"%d\n" % _wait_for_exit_code(process_id, exit_pipe[0]))
            imports_file.seek(0)
            imported = imports_file.read().split()
        for descriptor in exit_pipe:
            os.close(descriptor)
        module_count = len(sys.modules)
        _import_submodules(imported, packages)
        if len(sys.modules) > module_count:
            _freeze_preloaded_objects()


if __name__ == "__main__":
    sys.path[0] = sys.argv[2]
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[3:])
    os._exit(0)
