"""Compares a command with the run that its directory already holds."""

from collections.abc import Iterator
from pathlib import Path

from mltune.core.exceptions import InputError
from mltune.core.formatting import KeyPath
from mltune.core.types import Json
from mltune.run.state import RunState, Stage
from mltune.tuning.options import STOPPING_LIMITS, SearchOptions


def get_stopping_limits(search: SearchOptions) -> Json:
    return {key: getattr(search, key) for key in STOPPING_LIMITS}


def is_extension(state: RunState, search: SearchOptions, run_directory: Path) -> bool:
    """Whether `search` relaxes a stopping limit of a finished run.

    Raises `InputError` if it does and the run has been evaluated.
    """
    old_limits = state.get_stopping_limits()
    relaxed_keys = [
        key
        for key, new in get_stopping_limits(search).items()
        if new != (old := old_limits[key]) and (new is None or old is None or new > old)
    ]
    if relaxed_keys and state.stage == Stage.EVALUATED:
        raise InputError(
            f"{run_directory} has been evaluated, so search.{relaxed_keys[0]} cannot extend it: "
            "its test score belongs to its current model. Give --out another directory to start "
            "a new run."
        )
    return bool(relaxed_keys)


def find_differing_keys(left: object, right: object, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yields the path of every leaf at which two nested dicts differ."""
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from find_differing_keys(left.get(key), right.get(key), (*path, key))
    elif left != right:
        yield path
