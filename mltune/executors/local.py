"""Jobs on this machine."""

import itertools
import threading
from collections import defaultdict
from concurrent.futures import Future

from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import JobCancelled
from mltune.core.jobs import Job, JobControl, JobOutput
from mltune.core.parallel import create_thread_pool
from mltune.executors import Work
from mltune.executors.child import ChildProcess


class Worker:
    """Runs a job on the calling thread or, if it has to be killable, in that thread's child."""

    def __init__(self, work: Work, core_count: int = 1) -> None:
        self.work = work
        self._core_count = core_count
        self._busy_threads: set[int] = set()
        self.generation = 0  # jobs of earlier generations have been cancelled
        self._children: dict[int, ChildProcess] = {}
        self._slots: dict[int, int] = defaultdict(itertools.count().__next__)  # by thread

    def run(self, job: Job, generation: int) -> JobOutput:
        def raise_if_cancelled() -> None:
            if generation < self.generation:
                raise JobCancelled

        raise_if_cancelled()
        self._busy_threads.add(thread := threading.get_ident())
        try:
            if job.isolated or (job.timeout is not None and not self.work.enforces_timeouts):
                return self._run_in_child(job, generation)
            return self.work.run(job, JobControl(raise_if_cancelled, self._get_thread_count))
        finally:
            self._busy_threads.discard(thread)

    def _get_thread_count(self) -> int:
        return max(self._core_count // max(len(self._busy_threads), 1), 1)

    def _run_in_child(self, job: Job, generation: int) -> JobOutput:
        thread = threading.get_ident()
        child = self._children.get(thread)
        if child is None or not child.is_alive:
            child = ChildProcess(self.work, self._slots[thread])
            self._children[thread] = child
        if generation < self.generation:  # cancelled while the child was starting
            child.kill()
        return child.run(job)

    def cancel_jobs(self, generation: int | None = None) -> None:
        """`generation` is for a worker that joined late, and so missed earlier calls."""
        self.generation = generation or self.generation + 1
        for child in list(self._children.values()):
            child.kill()


class InlineWorkers:
    """Runs each job at once, on the caller's thread."""

    count = 1

    def __init__(self, work: Work) -> None:
        self._work = work

    def submit(self, job: Job) -> Future[JobOutput]:
        future: Future[JobOutput] = Future()
        future.set_result(self._work.run(job, JobControl()))
        return future

    def cancel_jobs(self) -> None:
        pass

    close = cancel_jobs


class LocalWorkers:
    def __init__(self, work: Work, count: int) -> None:
        self.count = count
        self._worker = Worker(work, min(count, count_usable_cores()))
        self._thread_pool = create_thread_pool(count)

    def submit(self, job: Job) -> Future[JobOutput]:
        return self._thread_pool.submit(self._worker.run, job, self._worker.generation)

    def cancel_jobs(self) -> None:
        self._worker.cancel_jobs()

    def close(self) -> None:
        self.cancel_jobs()
        self._thread_pool.shutdown(wait=False, cancel_futures=True)
