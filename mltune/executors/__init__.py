"""Executors: threads, child processes that can be killed, or a Dask cluster."""

from concurrent.futures import Future
from typing import Protocol

from mltune.core.jobs import Job, JobControl, JobOutput


class Work(Protocol):
    """The data and the code that jobs need. It is sent to each worker once."""

    enforces_timeouts: bool
    runs_user_code: bool  # it may handle SIGTERM

    def build_child_environment(self, slot: int) -> dict[str, str]: ...

    def prepare(self, job: Job) -> None:
        """Imports and compiles what `job` needs, before `job.timeout` starts to count."""

    def run(self, job: Job, control: JobControl) -> JobOutput: ...


class Workers(Protocol):
    @property
    def count(self) -> int: ...

    def submit(self, job: Job) -> Future[JobOutput]: ...

    def cancel_jobs(self) -> None:
        """Stops the jobs submitted so far, without waiting for them."""

    def close(self) -> None: ...
