"""Selects local workers or a Dask cluster."""

import math

from mltune.core.exceptions import InputError
from mltune.executors import Work, Workers
from mltune.executors.local import LocalWorkers


def create_workers(
    work: Work, count: int, cluster: str | None, started: float, seconds: float | None
) -> Workers:
    if count < 1:
        raise InputError(f"`workers` is {count}; give 1 or more.")
    if cluster is None:
        return LocalWorkers(work, count)
    try:
        from mltune.executors.cluster import ClusterWorkers
    except ModuleNotFoundError:
        raise InputError("--cluster needs Dask: pip install distributed.") from None
    return ClusterWorkers(work, cluster, started + (seconds or math.inf))
