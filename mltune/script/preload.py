"""`objective.preload`: the client of `standalone/fork_server.py`."""

import json
import select
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.executors import watchdog
from mltune.script.interpreter import PythonCommand
from mltune.script.output import TAIL_BYTES
from mltune.script.process import TICK_SECONDS

SERVER_PATH = Path(__file__).with_name("standalone") / "fork_server.py"


class ForkServer:
    """Runs one trial at a time. It exits when its socket closes."""

    def __init__(
        self,
        command: PythonCommand,
        modules: Sequence[str],
        directory: Path,
        environment: dict[str, str],
        raise_if_cancelled: Callable[[], None],
    ) -> None:
        self._socket, server_socket = socket.socketpair()
        self._replies = self._socket.makefile("rb", buffering=0)
        descriptor = server_socket.fileno()
        arguments = [str(descriptor), str(command.get_import_directory(directory)), *modules]
        with tempfile.TemporaryFile() as output:
            with server_socket:
                self._process = watchdog.start_process(
                    [*command.interpreter, str(SERVER_PATH), *arguments],
                    environment,
                    cwd=directory,
                    pass_fds=[descriptor],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            try:
                while not select.select([self._socket], [], [], TICK_SECONDS)[0]:
                    raise_if_cancelled()
                if self.read_reply() is None:
                    self._process.wait()
                    output.seek(0)
                    lines = output.read()[-TAIL_BYTES:].decode(errors="replace").splitlines()
                    cause = lines[-1] if lines else f"exit code {self._process.returncode}"
                    raise InputError(f"objective.preload failed: {cause}")
            except BaseException:
                self.close()
                raise

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def read_reply(self) -> int | None:
        """None if the server has exited."""
        try:
            return int(self._replies.readline())
        except OSError, ValueError:
            return None

    def fork(
        self, argv: list[str], environment: dict[str, str], stdout: int, stderr: int
    ) -> ForkedProcess:
        socket.send_fds(self._socket, [b"r"], [stdout, stderr])
        request = json.dumps({"argv": argv, "environment": environment})
        self._socket.sendall(request.encode() + b"\n")
        if (process_id := self.read_reply()) is None:
            raise OSError("the fork server exited")
        watchdog.register_group(process_id)
        return ForkedProcess(self, process_id)

    def close(self) -> None:
        watchdog.stop_process(self._process)
        self._replies.close()
        self._socket.close()


class ForkedProcess:
    """The part of `subprocess.Popen` that a trial needs."""

    def __init__(self, server: ForkServer, pid: int) -> None:
        self.pid = pid
        self._server = server
        self._exit_code: int | None = None
        self._lock = threading.Lock()

    def poll(self) -> int | None:
        return self._exit_code

    def wait(self) -> int:
        with self._lock:
            if self._exit_code is None:
                reply = self._server.read_reply()
                self._exit_code = -signal.SIGKILL if reply is None else reply
            return self._exit_code
