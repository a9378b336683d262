"""Saved states of trials. They are a cache: a lost one is trained again, to the same result."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from mltune.storage.files import write_atomic

COMPLETE = 1  # the stage of a finished fold; that of a paused fold is its budget divisor
_FILE_STEM = re.compile(r"(\d+)-(\d+)-(\d+)")  # trial, fold and stage


class Checkpoints:
    def __init__(self, run_directory: Path | None) -> None:
        """If `run_directory` is None, nothing is saved."""
        self.directory = (
            Path(os.devnull) if run_directory is None else run_directory / "checkpoints"
        )
        self._is_enabled = run_directory is not None
        self._keys_by_trial: dict[int, set[tuple[int, int]]] = defaultdict(set)  # (fold, stage)
        for path in self.directory.glob("*.npz"):
            if match := _FILE_STEM.fullmatch(path.stem):
                trial, fold, stage = map(int, match.groups())
                self._keys_by_trial[trial].add((fold, stage))

    def _get_path(self, trial: int, fold: int, stage: int) -> Path:
        return self.directory / f"{trial}-{fold}-{stage}.npz"

    def save(self, trial: int, fold: int, stage: int, content: bytes) -> None:
        if self._is_enabled:
            self.directory.mkdir(exist_ok=True)
            write_atomic(self._get_path(trial, fold, stage), content, durable=False)
            self._keys_by_trial[trial].add((fold, stage))

    def load(self, trial: int, fold: int, stage: int) -> bytes | None:
        try:
            return self._get_path(trial, fold, stage).read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None

    def delete(self, trial: int, fold: int | None = None, but_stage: int | None = None) -> None:
        """Deletes the checkpoints of `fold`, or of all folds, except those at `but_stage`."""
        for saved_fold, stage in list(self._keys_by_trial.get(trial, ())):
            if fold in (None, saved_fold) and stage != but_stage:
                self._get_path(trial, saved_fold, stage).unlink(missing_ok=True)
                self._keys_by_trial[trial].remove((saved_fold, stage))

    def get_sizes(self) -> dict[int, int]:
        """Bytes by trial."""
        return {
            trial: sum(self._get_path(trial, fold, stage).stat().st_size for fold, stage in keys)
            for trial, keys in self._keys_by_trial.items()
            if keys
        }

    def keep_only(self, complete: Collection[int], paused: Collection[int] = ()) -> None:
        """Deletes all but the finished folds of `complete` and the checkpoints of `paused`.

        Also deletes temporary files that a crash left, and the directory if it is then empty.
        """
        for trial in set(self._keys_by_trial) - set(paused):
            self.delete(trial, but_stage=COMPLETE if trial in complete else None)
        for temporary_path in self.directory.glob(".*.part"):
            temporary_path.unlink()
        with suppress(OSError):
            self.directory.rmdir()
