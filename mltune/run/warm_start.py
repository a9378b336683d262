"""Reads the trials of the runs that `search.warm_start` names."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, format_list
from mltune.core.types import get_subsample_slice
from mltune.run.record import RunRecord, shorten_path
from mltune.run.registry import read_record
from mltune.storage.journal import Journal
from mltune.tuning.options import SearchOptions
from mltune.tuning.pruning import compute_stopping_depth
from mltune.tuning.results import TrialResult
from mltune.tuning.space import Space
from mltune.tuning.surrogates.prior import EarlierRun, EarlierTrial, Source

JOURNAL_KEY = "warm_start"
MAX_TRIALS_PER_RUN = 200  # a Gaussian process is fitted to them, at cubic cost

type RunDirectories = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def resolve_run_directories(warm_start: RunDirectories) -> list[str]:
    """The absolute paths of a `warm_start` argument."""
    paths = warm_start if isinstance(warm_start, list | tuple) else [warm_start]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"`warm_start` is {warm_start!r:.60}; give a list of run directories.")
    return [os.path.abspath(os.path.expanduser(str(path))) for path in paths]


def load_earlier_runs(search: SearchOptions, space: Space, journal: Journal) -> list[EarlierRun]:
    """The trials to learn from. They are copied into `journal` when its search starts.

    So the search resumes exactly, even if an earlier run has since been extended or deleted.
    """
    if not search.warm_start:
        return []
    if not journal.read_points():
        runs = [read_earlier_run(Path(directory), space) for directory in search.warm_start]
        journal.put(None, **{JOURNAL_KEY: runs})
    return [[EarlierTrial(*trial) for trial in run] for run in journal.get(JOURNAL_KEY) or ()]


def read_earlier_run(run_directory: Path, space: Space) -> EarlierRun:
    """Raises `InputError` unless the run has a complete trial and shares a key with `space`."""
    try:
        record = read_record(run_directory)
    except InputError as error:
        raise InputError(f"search.warm_start: {error}") from None
    name = shorten_path(run_directory)
    # A failure or a timeout may say more about the machine than about the config.
    results = [result for result in record.ranked if result.status not in ("failed", "timeout")]
    if not results or results[0].status != "complete":
        raise InputError(f"search.warm_start: {name} has no complete trial. Resume it first.")
    trials = [
        EarlierTrial(record.results.configs[result.trial], result.cost, _get_depth(record, result))
        for result in _select_results(results)
    ]
    if Source.build(space, trials) is None:
        raise InputError(
            f"search.warm_start: {name} has no value for any tuned key "
            f"({format_list(space.get_tuned_values({}))}). Name a run with the same keys."
        )
    logging.getLogger("mltune").info(
        f"Warm start from {format_count(len(trials), 'trial')} of {name}."
    )
    return trials


def _select_results(ranked: list[TrialResult]) -> list[TrialResult]:
    """All results or, past the limit, the best ones and an even sample of the others."""
    if len(ranked) <= MAX_TRIALS_PER_RUN:
        return ranked
    best_count = MAX_TRIALS_PER_RUN // 2
    others = ranked[best_count:]
    return ranked[:best_count] + others[get_subsample_slice(len(others), best_count)]


def _get_depth(record: RunRecord, result: TrialResult) -> float:
    if result.status != "pruned":
        return 0.0
    if result.is_paused:
        return record.search.get_rung_depth(result.request.rung_denominator)
    return compute_stopping_depth(
        result.budget, record.get_full_budget(record.results.configs[result.trial])
    )
