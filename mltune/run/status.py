"""The progress of a run, read from its journal while another process may be writing it."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from mltune.core.exceptions import InputError
from mltune.core.serialization import FrozenModel, Number
from mltune.core.types import Json
from mltune.run.directory import LOCK_FILE, PathLike, find_run
from mltune.run.record import RunRecord, shorten_path
from mltune.run.registry import read_record
from mltune.run.state import Stage

RunActivity = Literal["running", "stopped", "finished", "evaluated"]
POLL_SECONDS = 2.0


class TrialStatus(FrozenModel):
    trial: int
    validation: Number
    config: Json  # the active tuned keys, by dotted path


class RunStatus(FrozenModel):
    run: str
    state: RunActivity  # `stopped` is unfinished, with no command working on it
    stop_reason: str | None
    metric: str
    direction: Literal["minimize", "maximize"]
    trials: dict[str, int]  # counts by status
    repeats: int  # of those trials, the seed repeats, which do not count towards the limit
    trial_limit: int | None
    seconds: float  # up to the latest result
    time_limit: float | None
    best: TrialStatus | None
    pending: list[TrialStatus]  # started, and without a result


def read_status(run: PathLike) -> RunStatus:
    """`run` is a run directory, or a spec that has exactly one run."""
    run_directory = find_run(run)
    record = read_record(run_directory)
    activity = _get_activity(record)
    if activity == "stopped":  # or it finished between the read and the check of the lock
        record = read_record(run_directory)
        activity = _get_activity(record)
    results = record.results
    trial_numbers = range(1, len(record.points) + 1)
    best = next((result for result in record.ranked if result.cost < math.inf), None)
    config_count = len({record.points[trial - 1] for trial in results.latest})
    is_running = activity == "running"
    return RunStatus(
        run=shorten_path(record.directory),
        state=activity,
        stop_reason=None if is_running else record.state.stop_reason,
        metric=record.metric,
        direction="minimize" if results.goal.sign > 0 else "maximize",
        trials=Counter(result.status for result in results.latest.values()),
        repeats=len(results.latest) - config_count if results.goal.repeats > 1 else 0,
        trial_limit=record.search.trials,
        seconds=record.state.seconds or record.elapsed_seconds,
        time_limit=record.search.time,
        best=_describe_trial(record, best.trial, best.get_score()) if best else None,
        pending=[
            _describe_trial(record, trial, None)
            for trial in trial_numbers
            if trial not in results.latest and activity in ("running", "stopped")
        ],
    )


def watch_status(run: PathLike) -> Iterator[RunStatus]:
    """Yields the status whenever it changes, until no command is working on the run."""
    run_directory = find_run(run)
    previous = None
    while True:
        status = read_status(run_directory)
        if status != previous:
            yield status
        if status.state != "running":
            return
        previous = status
        time.sleep(POLL_SECONDS)


def _describe_trial(record: RunRecord, trial: int, score: float | None) -> TrialStatus:
    values = record.space.get_tuned_values(record.space.to_config(record.points[trial - 1]))
    config = {key: value for key, value in values.items() if value is not None}
    return TrialStatus(trial=trial, validation=score, config=config)


def _get_activity(record: RunRecord) -> RunActivity:
    if record.state.stage == Stage.SEARCHING:
        return "running" if _is_locked(record.directory / LOCK_FILE) else "stopped"
    return "evaluated" if record.state.stage == Stage.EVALUATED else "finished"


def _is_locked(path: Path) -> bool:
    """Holds the lock for an instant, which a starting command waits out."""
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError as error:
        raise InputError(f"Cannot check whether {path} is locked: {error.strerror}.") from None
