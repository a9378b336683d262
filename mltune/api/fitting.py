"""`train` and `tune`."""

from pathlib import Path
from typing import overload

import pandas as pd

from mltune.api.base_run import BaseRun
from mltune.api.run import Run, wrap_record
from mltune.config.document import SpecDocument, SpecSource
from mltune.run.directory import PathLike
from mltune.run.kind import Command, RunRequest
from mltune.run.registry import plan_request
from mltune.run.session import Session
from mltune.tabular.io.frames import ArrowTable

type Table = pd.DataFrame | ArrowTable


@overload
def train(
    spec: SpecSource,
    data: Table,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> Run: ...
@overload
def train(
    spec: SpecSource,
    data: None = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> Run | BaseRun: ...
def train(
    spec: SpecSource,
    data: Table | None = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> BaseRun:
    """Fits the single config of `spec`.

    Args:
        spec: The path of a spec file, or its content as a dict.
        data: An in-memory table that replaces `data.path`.
        out: The run directory. By default, runs/NAME-HASH.
        workers: The number of concurrent jobs. By default, the usable cores; for a script, 1.
        cluster: The address of a Dask scheduler that runs the jobs.

    Returns:
        A `Run` for a table, or a `ScriptRun` for a spec with an `objective` section.

    Raises:
        InputError: If the spec or the data is invalid, or `out` holds a different run.
        MltuneError: If training fails, or another command is writing to the run directory.
    """
    return _run_session("train", spec, data, out, workers, cluster)


@overload
def tune(
    spec: SpecSource,
    data: Table,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> Run: ...
@overload
def tune(
    spec: SpecSource,
    data: None = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> Run | BaseRun: ...
def tune(
    spec: SpecSource,
    data: Table | None = None,
    out: PathLike | None = None,
    *,
    workers: int | None = None,
    cluster: str | None = None,
) -> BaseRun:
    """Searches the ranges of `spec` and fits the final model.

    The same call resumes an unfinished run, and larger stopping limits extend a finished one.

    Args:
        spec: The path of a spec file, or its content as a dict.
        data: An in-memory table that replaces `data.path`.
        out: The run directory. By default, runs/NAME-HASH.
        workers: The number of concurrent jobs. By default, the usable cores; for a script, 1.
        cluster: The address of a Dask scheduler that runs the jobs.

    Returns:
        A `Run` for a table, or a `ScriptRun` for a spec with an `objective` section.

    Raises:
        InputError: If the spec or the data is invalid, or `out` holds a different run.
        MltuneError: If no trial succeeds, or another command is writing to the run directory.
    """
    return _run_session("tune", spec, data, out, workers, cluster)


def _run_session(
    command: Command,
    spec: SpecSource,
    data: Table | None,
    out: PathLike | None,
    workers: int | None,
    cluster: str | None,
) -> BaseRun:
    request = RunRequest(
        command=command,
        document=SpecDocument.open(spec),
        data=data,
        output_directory=None if out is None else Path(out),
        worker_count=workers,
        cluster=cluster,
    )
    return wrap_record(Session(plan_request(request)).run(), request.document)
