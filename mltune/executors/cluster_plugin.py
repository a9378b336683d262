"""The code that runs on a Dask cluster's scheduler and workers."""

import asyncio
import sys
from typing import Any

from distributed import WorkerPlugin, get_worker

from mltune.core.cpu import get_blas_libraries
from mltune.core.jobs import Job, JobOutput
from mltune.executors import Work
from mltune.executors.local import Worker

POLL_SECONDS = 0.25

_cleanup_tasks: set[asyncio.Task[None]] = set()  # asyncio holds only weak references to tasks


class WorkPlugin(WorkerPlugin):  # type: ignore[misc]
    """Holds `work`. The scheduler sends a plugin once to every worker, including later ones."""

    def __init__(self, work: Work) -> None:
        self.work = work

    def setup(self, worker: Any) -> None:
        self.worker = Worker(self.work)
        others = self._find_other_plugins(worker)
        self.limiter: Any = others[0].limiter if others else get_blas_libraries().limit(limits=1)

    def teardown(self, worker: Any) -> None:
        self.worker.cancel_jobs(generation=sys.maxsize)
        if not self._find_other_plugins(worker):
            self.limiter.restore_original_limits()

    def _find_other_plugins(self, worker: Any) -> list[WorkPlugin]:
        """Concurrent runs on a worker use one BLAS thread limit, which the last one removes."""
        return [
            plugin
            for plugin in worker.plugins.values()
            if isinstance(plugin, WorkPlugin) and plugin is not self
        ]


async def register_plugin(
    name: str, plugin: bytes, client_id: str, dask_scheduler: Any
) -> str | None:
    """Registers `plugin` for as long as the client is connected. Returns any error message.

    Dask itself keeps a plugin until it is unregistered, which a killed command cannot do.
    """

    async def unregister_on_disconnect() -> None:
        while client_id in dask_scheduler.clients:
            await asyncio.sleep(POLL_SECONDS)
        await dask_scheduler.unregister_worker_plugin(None, name)

    try:
        replies = await dask_scheduler.register_worker_plugin(None, plugin, name, idempotent=False)
    except Exception as error:  # if it were raised, Dask would log the arguments, with the table
        return str(error)
    finally:
        task = asyncio.create_task(unregister_on_disconnect())
        _cleanup_tasks.add(task)
        task.add_done_callback(_cleanup_tasks.discard)
    failures = (reply for reply in replies.values() if reply["status"] != "OK")
    return next((reply["exception_text"] for reply in failures), None)


def run_job(plugin_name: str, job: Job, generation: int) -> JobOutput:
    worker: Worker = get_worker().plugins[plugin_name].worker
    return worker.run(job, generation)


def cancel_worker_jobs(plugin_name: str, generation: int, dask_worker: Any) -> None:
    dask_worker.plugins[plugin_name].worker.cancel_jobs(generation)
