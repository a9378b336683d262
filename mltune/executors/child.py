"""A child process that runs jobs for one thread, over its standard input and output.

Unlike multiprocessing it never imports the user's script again, and it can be killed on its own.
"""

import ctypes
import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

from mltune.core.exceptions import MltuneError
from mltune.core.jobs import FoldResult, Job, JobControl, JobOutput
from mltune.executors import Work, watchdog

PR_SET_PDEATHSIG = 1


class ChildProcess:
    def __init__(self, work: Work, slot: int = 0) -> None:
        self._initial_messages: list[object] = [work]
        self._kill_lock = threading.Lock()
        self._grace_seconds = watchdog.GRACE_SECONDS if work.runs_user_code else 0
        python_path = os.pathsep.join(entry or "." for entry in sys.path)
        self._process = watchdog.start_process(
            [sys.executable, "-P", "-m", __name__],
            work.build_child_environment(slot) | {"PYTHONPATH": python_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # Not in `kill`, which another thread may call while this one reads.
        weakref.finalize(self, _close_pipes, self._process)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        if self._kill_lock.acquire(blocking=False):  # only once, as the PID may be reused
            watchdog.stop_process(self._process, self._grace_seconds)
        self._process.wait()

    def run(self, job: Job) -> JobOutput:
        requests = self._process.stdin
        replies = self._process.stdout
        assert requests and replies
        start_time = None
        timer = threading.Timer(job.timeout or 0, self.kill)
        timer.daemon = True
        try:
            for message in (*self._initial_messages, job):
                pickle.dump(message, requests, pickle.HIGHEST_PROTOCOL)
            self._initial_messages = []
            requests.flush()
            pickle.load(replies)  # `Work.prepare` has returned
            start_time = time.monotonic()
            if job.timeout:
                timer.start()
            reply: JobOutput | MltuneError = pickle.load(replies)
        except EOFError, OSError, pickle.UnpicklingError:
            seconds = 0 if start_time is None else time.monotonic() - start_time
            return self._handle_exit(job, seconds)
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
        if isinstance(reply, MltuneError):
            raise reply
        return reply

    def _handle_exit(self, job: Job, seconds: float) -> JobOutput:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)  # so that SIGKILL does not replace its exit code
        self.kill()
        with suppress(OSError):
            self._process.communicate()
        if job.timeout and seconds >= job.timeout:
            note = f"stopped after {job.timeout:g} s (search.trial_timeout)"
            return JobOutput(FoldResult("timeout", seconds=seconds, note=note))
        exit_code = self._process.wait()
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        return JobOutput(
            FoldResult("failed", seconds=seconds, note=f"its process crashed: {cause}")
        )


def _close_pipes(process: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):
            pipe.close()


def _serve() -> None:
    gc.disable()  # until the libraries are imported, which allocates many live objects
    if sys.platform == "linux":
        # Works even while native code holds the GIL, which would block `read_requests`.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    replies = os.fdopen(os.dup(1), "wb")
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)  # an estimator's output must not corrupt the replies
    # Nor may it read the requests. On Windows, SciPy's Fortran runtime inspects standard input as
    # it loads, and hangs while another thread waits on that pipe.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def read_requests() -> None:
        try:
            while True:
                messages.put(pickle.load(requests))
        finally:
            os._exit(1)  # the parent has exited

    def send_reply(message: object) -> None:
        pickle.dump(message, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()

    threading.Thread(target=read_requests, daemon=True).start()
    work = messages.get()
    while True:
        job = messages.get()
        with suppress(Exception):  # `work.run` raises the same error, and reports it
            work.prepare(job)
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        send_reply(None)
        try:
            send_reply(work.run(job, JobControl()))
        except MltuneError as error:
            send_reply(error)


if __name__ == "__main__":
    _serve()
