"""Jobs on a Dask cluster. No file system is shared: checkpoints are sent with the jobs."""

import asyncio
import logging
import math
import pickle
import time
import uuid
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Any

from distributed import Client, KilledWorker
from distributed.utils import silence_logging_cmgr

from mltune.core.exceptions import InputError, MltuneError
from mltune.core.jobs import FoldResult, Job, JobOutput
from mltune.executors import Work
from mltune.executors.cluster_plugin import (
    POLL_SECONDS,
    WorkPlugin,
    cancel_worker_jobs,
    register_plugin,
    run_job,
)

CONNECT_SECONDS = 10
QUERY_SECONDS = 2

logger = logging.getLogger("mltune")


class ClusterWorkers:
    """Its coroutines run on the client's event loop.

    A thread that waits on a client as it closes never wakes, and Dask runs the done-callbacks of
    all clients in a process on one thread.
    """

    def __init__(self, work: Work, address: str, deadline: float = math.inf) -> None:
        """Jobs wait for a worker until `deadline`, a `time.monotonic()`."""
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"--cluster {address}: no Dask scheduler answers ({error}). Start one with "
                "`dask scheduler`, and check the address."
            ) from None
        self._address = address
        self._deadline = deadline
        self._plugin_name = f"mltune-{uuid.uuid4().hex}"
        self._generation = 0
        self._pending: dict[Future[JobOutput], Job] = {}  # the thread that pops one resolves it
        self._remote_futures: dict[str, Any] = {}  # by Dask key
        self._stalled_keys: set[str] = set()  # cancelled in order to be submitted again
        self._retry_lock = asyncio.Lock()  # held while a job runs alone
        self._is_closed = False
        try:
            plugin = pickle.dumps(WorkPlugin(work), pickle.HIGHEST_PROTOCOL)
            error_message = self._client.run_on_scheduler(
                register_plugin, self._plugin_name, plugin, self._client.id
            )
            self._thread_count: int = sum(self._client.nthreads().values())
        except Exception as error:
            error_message = str(error)
        except KeyboardInterrupt:
            self.close()
            raise
        if error_message is not None:
            self.close()
            raise MltuneError(
                f"The cluster cannot load the objective: {error_message}. Install the same "
                "version of mltune on all its machines."
            )
        self._client.loop.add_callback(self._monitor_workers)

    @property
    def count(self) -> int:
        return max(self._thread_count, 1)

    def submit(self, job: Job) -> Future[JobOutput]:
        if self._client.status != "running":
            raise _build_connection_error("the connection closed")
        future: Future[JobOutput] = Future()
        self._pending[future] = job
        self._client.loop.add_callback(self._resolve_future, future, job, self._generation)
        return future

    def cancel_jobs(self) -> None:
        self._generation += 1
        if self._pending and self._client.status == "running":
            self._client.cancel(list(self._remote_futures.values()))
            self._client.run(
                cancel_worker_jobs, self._plugin_name, self._generation, on_error="ignore"
            )

    def close(self) -> None:
        self._is_closed = True
        # A client that is trying to reconnect logs a traceback when it is closed.
        with silence_logging_cmgr(logging.CRITICAL):
            self._client.close(timeout=2)
        for future in list(self._pending):
            self._fail_future(future, _build_connection_error("the connection closed"))

    async def _resolve_future(self, future: Future[JobOutput], job: Job, generation: int) -> None:
        try:
            output = await self._run_with_retry(job, generation)
        except MltuneError as error:
            self._fail_future(future, error)
        except BaseException as error:
            self._fail_future(future, _build_connection_error(error))
        else:
            if self._pending.pop(future, None):
                future.set_result(output)

    def _fail_future(self, future: Future[JobOutput], error: MltuneError) -> None:
        if self._pending.pop(future, None):
            future.set_exception(error)

    async def _run_with_retry(self, job: Job, generation: int) -> JobOutput:
        """Dask attributes a worker's death to all its jobs, so they are retried one at a time."""
        async with self._retry_lock:
            pass
        try:
            return await self._run_remotely(job, generation)
        except KilledWorker:
            logger.warning(f"Workers died while running trial {job.trial}. Retrying it alone.")
        async with self._retry_lock:
            while self._remote_futures:
                await asyncio.sleep(POLL_SECONDS)
            try:
                return await self._run_remotely(job, generation)
            except KilledWorker:
                note = "its worker died, also when it ran alone; check the worker's memory limit"
                return JobOutput(FoldResult("failed", note=note))

    async def _run_remotely(self, job: Job, generation: int) -> JobOutput:
        while generation == self._generation and not self._is_closed:
            # `time.monotonic()` is not comparable between machines.
            time_budget = min(job.time_budget, job.deadline - time.monotonic())
            remote_job = replace(job, time_budget=time_budget, deadline=math.inf)
            remote = self._client.submit(
                run_job, self._plugin_name, remote_job, generation, pure=False
            )
            self._remote_futures[remote.key] = remote
            try:
                output: JobOutput = await remote
                return output
            except CancelledError:
                if remote.key not in self._stalled_keys:
                    raise
            finally:
                del self._remote_futures[remote.key]
                self._stalled_keys.discard(remote.key)
        raise CancelledError

    async def _monitor_workers(self) -> None:
        """Fails the jobs that no worker can run by the deadline."""
        was_blocked = False
        while not self._is_closed:
            await asyncio.sleep(POLL_SECONDS)
            try:
                is_blocked = not await self._poll_workers() and bool(self._pending)
            except Exception as error:
                for future in list(self._pending):
                    self._fail_future(future, _build_connection_error(error))
                continue
            if is_blocked and not was_blocked:
                logger.warning(f"The {self._describe_blockage()}. Waiting for a worker.")
            was_blocked = is_blocked
            if is_blocked and time.monotonic() > self._deadline:
                for future, job in self._pending.copy().items():
                    if job.fold is not None:  # the validated model replaces a late refit
                        self._fail_future(future, self._build_deadline_error())

    async def _poll_workers(self) -> bool:
        """Counts threads and moves jobs off paused workers. Returns whether any job can run."""
        scheduler = self._client.scheduler
        thread_counts = await scheduler.ncores()
        self._thread_count = sum(thread_counts.values())
        running_workers = await scheduler.ncores_running()
        paused_workers = list(thread_counts.keys() - running_workers.keys())
        if not paused_workers or not self._remote_futures:
            return bool(running_workers)
        # A paused worker finishes the jobs that it has started, but never starts its queued ones.
        assigned = await scheduler.processing(workers=None)
        keys = {key for worker in paused_workers for key in assigned.get(worker, ())}
        keys &= self._remote_futures.keys()
        try:
            stacks = await asyncio.wait_for(scheduler.call_stack(keys=list(keys)), QUERY_SECONDS)
        except Exception:  # a paused worker is often about to be killed; poll again
            return True
        executing_keys = {key for worker_stacks in stacks.values() for key in worker_stacks}
        if stalled_keys := (keys - executing_keys) & self._remote_futures.keys():
            self._stalled_keys |= stalled_keys
            await self._client.cancel([self._remote_futures[key] for key in stalled_keys])
        return bool(running_workers or executing_keys)

    def _describe_blockage(self) -> str:
        state = "only workers that are paused for memory" if self._thread_count else "no workers"
        return f"scheduler at {self._address} has {state}"

    def _build_deadline_error(self) -> MltuneError:
        remedy = f"Start some with `dask worker {self._address}` where mltune is installed"
        if self._thread_count:
            remedy = "Restart them, or raise their --memory-limit"
        return MltuneError(
            f"search.time has elapsed, and the {self._describe_blockage()}. {remedy}, then run "
            "the same command again."
        )


def _build_connection_error(reason: object) -> MltuneError:
    return MltuneError(f"Lost the cluster: {reason!r}. The same command resumes the search.")
