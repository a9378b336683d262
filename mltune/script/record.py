"""A script's run as its journal holds it, finished or not."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from mltune.config.document import SpecDocument
from mltune.core.exceptions import MltuneError
from mltune.core.serialization import Notes, Number
from mltune.core.shell import format_shell_command
from mltune.core.types import Json
from mltune.run.record import RunDescription, RunRecord, read_state, shorten_path
from mltune.run.state import RunState, Stage
from mltune.run.summary import BestTrial, RunSummary
from mltune.script.options import ScriptSpec, parse_script_spec
from mltune.script.trial_directory import TrialDirectory
from mltune.storage.files import translate_storage_errors
from mltune.storage.journal import JOURNAL_FILE, Journal
from mltune.tuning.advice import Continuation
from mltune.tuning.options import SearchOptions
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.space import Space
lazy from mltune.tuning.noise import is_noisy, smooth_costs


class ScriptState(RunState):
    kind: str = "script"
    code: dict[str, str]  # digests by file name
    # The digests of further files that the program may read.
    dependencies: dict[str, str] = Field(default={})
    is_python_call: bool = False
    has_directory: bool = True
    notes: Notes = ()
    # Of a noisy objective: the trial that is best once scores are smoothed, and its smoothed score.
    winner: int | None = None
    smoothed: Number = None


def read_script_state(run_directory: Path) -> ScriptState | None:
    """None unless `run_directory` holds a script's run that can be opened."""
    if (run_directory / JOURNAL_FILE).is_file():
        with (
            suppress(MltuneError),
            translate_storage_errors(run_directory),
            Journal.open_for_reading(run_directory) as journal,
        ):
            return ScriptState.read(journal)
    return None


class ScriptRunSummary(RunSummary):
    pareto: list[BestTrial] | None


@dataclass
class ScriptRecord(RunRecord):
    state: ScriptState
    spec: ScriptSpec
    live_space: Space | None = None  # one passed in Python can hold objects that JSON cannot

    @classmethod
    def from_journal(cls, directory: Path, journal: Journal) -> Self:
        state = read_state(ScriptState, directory, journal)
        spec = parse_script_spec(state.spec)
        return cls(
            directory=directory.absolute(),
            results=Results(journal, 1, spec.objective.goal),
            points=journal.read_points(),
            elapsed_seconds=journal.read_elapsed_seconds(),
            state=state,
            spec=spec,
        )

    @cached_property
    def space(self) -> Space:
        return self.live_space or Space(self.spec.space)

    @property
    def search(self) -> SearchOptions:
        return self.spec.search

    def get_full_budget(self, config: Json) -> float:
        return self.spec.objective.budget or 1

    def get_config(self, trial: int) -> Json:
        return self.space.to_config(self.points[trial - 1])

    @cached_property
    def ranked(self) -> list[TrialResult]:
        ranked = self.results.rank_trials()
        return sorted(ranked, key=lambda result: result.trial != self.state.winner)

    @property
    def best_trial(self) -> TrialResult | None:
        return self.ranked[0] if self.results.best_trial else None

    def find_smoothed_best(self) -> tuple[int, float] | None:
        """None unless a config that ran twice scored differently."""
        if self.results.goal.repeats > 1:
            return None
        complete = [result for result in self.results.rank_trials() if result.status == "complete"]
        points = [self.points[result.trial - 1] for result in complete]
        costs = [result.cost for result in complete]
        if (
            not self.results.best_trial
            or self.results.goal.secondary
            or not is_noisy(points, costs)
        ):
            return None
        smoothed = smooth_costs(self.space, points, np.array(costs))
        is_feasible = [result.feasible for result in complete]
        best = int(np.where(is_feasible, smoothed, math.inf).argmin())
        return complete[best].trial, self.results.goal.sign * float(smoothed[best])

    @property
    def _continuation(self) -> Continuation | None:
        if not self.state.has_directory:
            return None
        return Continuation(shorten_path(self.directory), ("space",), self.state.is_python_call)

    def list_input_paths(self) -> list[Path]:
        script_directory = Path(self.spec.objective.folder or ".")
        return super().list_input_paths() + [script_directory / name for name in self.state.code]

    def build_best_spec(self) -> Json | None:
        if (best_trial := self.best_trial) is None:
            return None
        return {
            "seed": self.spec.seed + best_trial.trial - 1,
            "objective": self.state.spec["objective"],
            "space": self.results.configs[best_trial.trial],
        }

    def describe_run(self) -> RunDescription:
        return RunDescription(data=", ".join(self.state.code), model="script")

    def list_removable_directories(self) -> list[Path]:
        """The checkpoints of the best trials are the script's models, and are never deleted."""
        best_results = [*self.ranked[:1], *self.results.get_pareto_front()]
        return [
            TrialDirectory.for_trial(self.directory, result.trial).checkpoint
            for result in self.ranked
            if result not in best_results and not result.is_paused
        ]

    def suggest_evaluation(self, document: SpecDocument) -> str | None:
        if not (document.name and document.values["objective"].get("test")):
            return None
        command = format_shell_command(
            "mltune", "evaluate", document.source, "--out", self.summary.run
        )
        return f"To score the selected config on the test set: {command}"

    @cached_property
    def summary(self) -> ScriptRunSummary:
        best_trial = self.best_trial
        if best_trial is None and self.state.stage == Stage.SEARCHING:
            best_trial = self.results.incumbent
        best = None
        if best_trial and best_trial.feasible:
            best = self.summarize_trial(best_trial, corrected=self.state.smoothed)
        pareto = None
        notes = self.state.notes
        if self.results.goal.secondary:
            pareto = [self.summarize_trial(result) for result in self.results.get_pareto_front()]
        else:
            notes += tuple(self.describe_boundary_hits(self._continuation))
        fields = self.build_summary_fields()
        return ScriptRunSummary(**fields, task="script", best=best, pareto=pareto, notes=notes)
