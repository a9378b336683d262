"""A run as its journal holds it, finished or not, for any kind of objective."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError
from mltune.core.jobs import TRAIN, Point
from mltune.core.notes import Note
from mltune.core.requirements import Requirement
from mltune.core.shell import format_shell_command
from mltune.core.types import Json
from mltune.run.state import RunState
from mltune.run.summary import BestTrial, RunSummary
from mltune.storage.files import FORMAT
from mltune.storage.journal import Journal
from mltune.tuning.advice import Continuation, find_boundary_hits
from mltune.tuning.options import SearchOptions
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.space import Space

RESULT_COLUMNS = (
    "rank",
    "trial",
    "status",
    "budget",
    "validation",
    "validation_sd",
    "train",
    "seconds",
)


def shorten_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_state[State: RunState](
    state_type: type[State], run_directory: Path, journal: Journal
) -> State:
    """Raises `InputError` if the journal holds no state of `state_type`."""
    if (state := state_type.read(journal)) is None:
        raise InputError(
            f"{run_directory} holds no results yet. Run its `train` or `tune` command."
        )
    return state


class RunDescription(NamedTuple):
    """The columns of `mltune runs` that depend on the kind of objective."""

    data: str
    model: str
    has_leakage: bool = False


@dataclass
class RunRecord(ABC):
    directory: Path
    results: Results
    points: list[Point]
    elapsed_seconds: float
    state: RunState

    @classmethod
    @abstractmethod
    def from_journal(cls, directory: Path, journal: Journal) -> Self: ...

    @property
    @abstractmethod
    def space(self) -> Space: ...

    @property
    @abstractmethod
    def search(self) -> SearchOptions: ...

    @property
    def budget_unit(self) -> str:
        return "budget"

    @property
    def metric(self) -> str:
        return self.results.goal.name

    @property
    def ranked(self) -> list[TrialResult]:
        return self.results.rank_trials()

    @property
    def has_model_families(self) -> bool:
        return False

    def reload_state(self, journal: Journal) -> Self:
        """Returns this record with the stored state, without reading the trials again."""
        return replace(self, state=self.state.read_required(journal))

    def get_full_budget(self, config: Json) -> float:
        return 1

    def get_config(self, trial: int) -> Json:
        return self.results.configs[trial]

    def list_input_paths(self) -> list[Path]:
        """Returns the files that the run was made from, which no output may replace."""
        return [self.directory / path for path in self.state.spec_files]

    def build_best_spec(self) -> Json | None:
        """Returns the content of best.yaml, or None if the run has none."""
        return None

    def describe_run(self) -> RunDescription:
        return RunDescription(data="", model=self.state.kind)

    def list_warnings(self) -> list[Note]:
        """Returns the warnings that accompany the run's scores in a comparison."""
        return []

    def list_removable_directories(self) -> list[Path]:
        """Returns the directories that `mltune clean` deletes."""
        return [self.directory / "checkpoints"]

    def list_requirements(self) -> list[Requirement]:
        """Returns the spec's conditions on the final validation scores."""
        return []

    def list_metric_names(self) -> list[str] | None:
        """Returns the names that `evaluate --require` may use, or None if they are unknown."""
        return None

    def measure_costs(self) -> dict[str, float]:
        """Returns the final model's latency and size, if the run has a model."""
        return {}

    def suggest_evaluation(self, document: SpecDocument) -> str | None:
        """Returns a hint with the command that evaluates the run, if it can be evaluated."""
        command = format_shell_command("mltune", "evaluate", self.summary.run)
        return f"To score the selected model on the test set: {command}"

    @cached_property
    def summary(self) -> RunSummary:
        best_trial = self.results.best_trial
        best = self.summarize_trial(best_trial) if best_trial else None
        return RunSummary(**self.build_summary_fields(), task=self.state.kind, best=best, notes=())

    def summarize_trial(self, result: TrialResult, corrected: float | None = None) -> BestTrial:
        return BestTrial.model_validate(
            {
                "trial": result.trial,
                "config": self.results.configs[result.trial],
                "train": result.get_score(TRAIN),
                "validation": result.get_score(),
                "validation_sd": result.score_sd,
                "metrics": result.metrics,
                "corrected": corrected,
            }
        )

    def build_summary_fields(self) -> Json:
        """Returns the fields of `RunSummary` that are computed alike for every kind."""
        return {
            "format": FORMAT,
            "run": shorten_path(self.directory),
            "command": self.state.command,
            "metric": self.metric,
            "direction": "minimize" if self.results.goal.sign > 0 else "maximize",
            "strategy": self.search.strategy,
            "trials": Counter(result.status for result in self.results.latest.values()),
            "stop_reason": self.state.stop_reason,
            "seconds": self.state.seconds or self.elapsed_seconds,
            "test": self.state.test,
            "versions": self.state.versions,
        }

    @cached_property
    def key_columns(self) -> dict[str, str]:
        """The column of every tuned key. A key with a reserved name gets a prefix."""
        reserved_names = (*RESULT_COLUMNS, "note", "pareto", "value")
        keys = self.space.get_tuned_values({})
        return {key: f"config.{key}" if key in reserved_names else key for key in keys}

    def describe_boundary_hits(self, continuation: Continuation | None = None) -> list[Note]:
        scored = (result for result in self.ranked if result.status in ("complete", "pruned"))
        points = [self.points[result.trial - 1] for result in scored]
        return find_boundary_hits(self.space, points, continuation)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial, best first."""
        ranked = self.ranked
        seconds = self.results.seconds
        rows = [
            (
                rank,
                result.trial,
                result.status,
                result.budget,
                result.get_score(),
                result.score_sd,
                result.get_score(TRAIN),
                round(seconds[result.trial], 4),
            )
            for rank, result in enumerate(ranked, 1)
        ]
        table = pd.DataFrame(rows, columns=list(RESULT_COLUMNS))
        if not np.any(table["budget"] % 1):
            table["budget"] = table["budget"].astype(int)
        tuned = [self.space.get_tuned_values(self.get_config(result.trial)) for result in ranked]
        for key, column in self.key_columns.items():
            values = [row[key] for row in tuned]
            is_integer = all(type(value) is int or value is None for value in values)
            dtype = "Int64" if is_integer and None in values else None
            table[column] = pd.Series(values, dtype=dtype)
        metrics = pd.DataFrame([result.metrics for result in ranked])
        renames = {name: f"reported.{name}" for name in (*table, "note", "pareto")}
        table = table.join(metrics.rename(columns=renames))
        if self.results.goal.secondary:
            front = [result.trial for result in self.results.get_pareto_front()]
            table["pareto"] = table["trial"].isin(front)
        return table.assign(note=[result.note for result in ranked])
