"""Finds the existing run of a command whose split would be different today.

A run's identity includes its split, which also depends on the ledger and on the version of the
inference. A command therefore tries the stored splits of the runs that it may have made.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from mltune.core.exceptions import MltuneError
from mltune.migrations.split_inference import has_inference_note
from mltune.migrations.table_run import upgrade_kind_keys
from mltune.run.directory import (
    HASH_DIGITS,
    PARTITIONS_FILE,
    RUNS_DIRECTORY,
    PathLike,
    get_default_directory,
)
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE, Journal
from mltune.tabular.run.state import TableState
from mltune.tabular.spec.plan import TablePlan, get_identity_keys, make_plan
from mltune.tabular.spec.sections import TableSpec, parse_spec
from mltune.tabular.splitting.options import SplitOptions


@dataclass(frozen=True)
class _Candidate:
    directory: Path
    state: TableState


def restore_existing_plan(
    plan: TablePlan, spec: TableSpec, frame: pd.DataFrame | None, name: str, out: PathLike | None
) -> TablePlan:
    """Returns the plan of the run that this command made before, or else `plan`.

    Args:
        plan: The plan with today's split.
        spec: The spec as the command states it.
        frame: The command's DataFrame, if it has one.
        name: The prefix of the default run directory.
        out: The command's output directory, if it has one.
    """
    if out is not None:
        directories = [Path(out)]
    elif (get_default_directory(name, plan.identity) / JOURNAL_FILE).exists():
        return plan
    else:
        directories = _list_run_directories(name)
    candidates = list(_find_candidates(directories, plan))
    # An old random split may have been stated, so runs that are certainly inferred come first.
    candidates.sort(key=lambda candidate: not has_inference_note(candidate.state.table.notes))
    plans: dict[str, TablePlan] = {}
    for candidate in candidates:
        options = _restore_options(spec.split, plan, candidate)
        if options is None:
            continue
        table_summary = candidate.state.table
        key = table_summary.data_hash + json.dumps(
            options.model_dump(mode="json", exclude={"follows"})
        )
        with suppress(MltuneError):
            if key not in plans:
                plans[key] = make_plan(
                    spec.model_copy(update={"split": options}), plan.command, frame
                )
            if (restored := plans[key]).identity == candidate.state.identity:
                return replace(restored, dataset=replace(restored.dataset, summary=table_summary))
    return plan


def _list_run_directories(name: str) -> list[Path]:
    paths = RUNS_DIRECTORY.glob(f"*-{'?' * HASH_DIGITS}")
    return sorted(path for path in paths if path.name.rpartition("-")[0] == name)


def _find_candidates(directories: list[Path], plan: TablePlan) -> Iterator[_Candidate]:
    """Yields the runs of the same kind of command on a table that may be the same."""
    table_summary = plan.dataset.summary
    data_keys = get_identity_keys(plan.spec)["data"]
    for directory in directories:
        if not (directory / JOURNAL_FILE).is_file():
            continue
        if _read_request_digest(directory) not in (None, table_summary.split_request):
            continue
        # A run that cannot be opened is no reason to fail.
        with suppress(MltuneError), translate_storage_errors(directory):
            with Journal.open_for_reading(directory) as journal:
                state = TableState.read(journal)
            if (
                state is not None
                and state.identity != plan.identity
                and state.command == plan.command
                and state.table.split_request in (None, table_summary.split_request)
                and state.table.rows.total == table_summary.rows.total
                and get_identity_keys(parse_spec(state.spec))["data"] == data_keys
            ):
                yield _Candidate(directory, state)


def _read_request_digest(directory: Path) -> str | None:
    """Reads summary.json, which is many times faster than opening the journal."""
    with suppress(OSError, ValueError, AttributeError):
        digest: str | None = json.loads((directory / "summary.json").read_bytes()).get(
            "split_request"
        )
        return digest
    return None


def _restore_options(
    stated: SplitOptions, plan: TablePlan, candidate: _Candidate
) -> SplitOptions | None:
    """Returns options that repeat the candidate's split, or None if they are not worth a try."""
    table_summary = candidate.state.table
    stored = parse_spec(candidate.state.spec).split
    # Without a request digest, nothing shows which file an old run followed.
    if stated.seed != stored.seed or (stated.follows and not table_summary.split_request):
        return None
    options = stated
    if not stated.is_kind_stated and not isinstance(stated.test, str):
        is_random = table_summary.scope == "rows" and stored.independent is not False
        if not (
            table_summary.split_request or is_random or has_inference_note(table_summary.notes)
        ):
            return None
        kind_keys = upgrade_kind_keys(stored.get_kind_keys(), stored.is_kind_stated)
        options = stated.model_copy(update=kind_keys)
    if not (stated.folds or stated.validation):
        # The default depends on `search.time`, which an extension changes.
        scheme = {"folds": stored.folds, "validation": stored.validation}
        options = options.model_copy(update=scheme)
    has_same_kind = options.get_kind_keys() == plan.spec.split.get_kind_keys()
    has_same_scheme = bool(options.folds) == bool(plan.spec.split.folds)
    has_same_data = table_summary.data_hash == plan.dataset.summary.data_hash
    if has_same_kind and has_same_scheme and has_same_data:
        return None
    partitions_file = candidate.directory / PARTITIONS_FILE
    if partitions_file.is_file():
        return options.model_copy(update={"follows": str(partitions_file)})
    return options
