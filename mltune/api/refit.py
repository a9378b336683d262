"""The arguments of `Run.refit` and `mltune refit`, as a run request."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from mltune.api.base_run import BaseRun
from mltune.api.export import find_export
from mltune.core.exceptions import InputError
from mltune.run.directory import PathLike
from mltune.run.kind import RunRequest
from mltune.tabular.io.frames import ArrowTable
from mltune.tabular.run.record import TableRecord
from mltune.tabular.run.refit import build_refit_request

type RefitTable = pd.DataFrame | ArrowTable | PathLike


def create_refit_request(
    run: object,
    data: RefitTable,
    out: PathLike,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    cluster: str | None = None,
) -> RunRequest:
    """`run` is a result of `load`. Raises `InputError` unless it is a finished tabular run."""
    if not isinstance(run, BaseRun):
        raise InputError("An export has no spec, so it cannot be refitted. Name its run.")
    if not isinstance(run.record, TableRecord):
        raise InputError(f"{run.folder} tuned a script, so it has no model to refit.")
    output_directory = Path(out)
    if find_export(output_directory) is not None:
        raise InputError(f"{output_directory} is an export. Give --out a new directory.")
    if data is None:
        raise InputError("`data` is None. Pass a table, or the path of one.")
    source = Path(data) if isinstance(data, str | os.PathLike) else data
    request = build_refit_request(run.record, run._document, source, output_directory, overrides)
    return replace(request, worker_count=workers, cluster=cluster)
