"""The interface that a kind of objective implements to get the run lifecycle."""

# ruff: noqa: B027 (optional hooks have empty bodies)

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from mltune.config.document import SpecDocument
from mltune.core.exceptions import MltuneError
from mltune.core.jobs import Point
from mltune.core.types import Json
from mltune.executors import Workers
from mltune.executors.factory import create_workers
from mltune.run.record import RunRecord
from mltune.run.state import RunState
from mltune.run.summary import EvaluationResult
from mltune.storage.checkpoints import Checkpoints
from mltune.storage.journal import Journal
from mltune.storage.ledger import Ledger
from mltune.tuning.objective import Objective
from mltune.tuning.options import SearchOptions
from mltune.tuning.retention import Retention
from mltune.tuning.space import Space
from mltune.tuning.study import Study

type Command = Literal["train", "tune"]


@dataclass(frozen=True)
class RunRequest:
    """The arguments of one `train` or `tune` command."""

    command: Command
    document: SpecDocument
    data: Any = None  # an in-memory table that replaces `data.path`
    output_directory: Path | None = None
    worker_count: int | None = None
    cluster: str | None = None
    ledger: Ledger | None = None  # by default, the project's
    start_time: float = field(default_factory=lambda: time.monotonic())

    @property
    def spec_file(self) -> str | None:
        return self.document.source if self.document.name else None


@dataclass(frozen=True)
class SearchPlan:
    """What a session searches, and where it stores the run."""

    run_directory: Path | None  # None keeps the run in memory
    space: Space
    options: SearchOptions
    seed: int = 0
    initial_points: Sequence[Point] = ()


@dataclass(frozen=True)
class EvaluationOptions:
    document: SpecDocument | None = None  # the spec that the user named; only its code is run
    allow_reuse: bool = False
    known_columns: Sequence[str] = ()


@dataclass(frozen=True)
class ScoredTestSet:
    """A test result, and what is stored in the same commit."""

    result: EvaluationResult
    state_changes: Json = field(default_factory=dict)
    arrays: dict[str, Json] | None = None


class SearchAbortedError(Exception):
    """Ends a search without `finalize`. The session writes its outputs, then raises `error`."""

    def __init__(self, stop_reason: str, error: MltuneError) -> None:
        super().__init__(stop_reason)
        self.stop_reason = stop_reason
        self.error = error


class ObjectiveKind[State: RunState, Record: RunRecord](ABC):
    """One command's work on a kind of objective. The constructor validates and plans the request.

    `Session` calls the instance methods, and `evaluate` the class methods, in the order below.
    """

    state_type: ClassVar[type[RunState]]
    record_type: ClassVar[type[RunRecord]]
    # Whether a new run is deleted when its input is rejected before any job ends.
    removes_rejected_run: ClassVar[bool] = False

    search_plan: SearchPlan

    def __init__(self, request: RunRequest) -> None:
        self.request = request

    def list_metric_names(self) -> list[str] | None:
        """Returns the names that `--require` may use, or None if only a trial can show them."""
        return None

    def check_has_test_set(self) -> None:
        """Raises `InputError` if the run could not be evaluated."""

    @abstractmethod
    def build_objective(self) -> Objective: ...

    def create_workers(self, objective: Objective) -> Workers:
        return self._create_worker_pool(objective, self.request.worker_count or 1)

    def _create_worker_pool(self, objective: Objective, worker_count: int) -> Workers:
        request = self.request
        time_limit = self.search_plan.options.time
        return create_workers(
            objective, worker_count, request.cluster, request.start_time, time_limit
        )

    def is_replaceable(self, journal: Journal) -> bool:
        """Whether the stored run is replaced by a new one, whatever its identity."""
        return False

    @abstractmethod
    def describe_difference(self, state: State) -> str | None:
        """Returns why the stored run is not the requested one, or None if it is."""

    def has_artifacts(self) -> bool:
        """Whether the files that `finalize` wrote still exist."""
        return True

    @abstractmethod
    def create_state(self, journal: Journal) -> State:
        """Returns the state of a new run."""

    def update_state(self, state: State, is_finished: bool) -> State:
        """Returns `state` with this command's settings. It may also update `search_plan`."""
        if is_finished:
            return state
        search = self.search_plan.options.model_dump(mode="json", exclude_none=True)
        return state.model_copy(update={"spec": state.spec | {"search": search}})

    def build_retention(self) -> Retention:
        return Retention(Checkpoints(None))

    def run_search(self, study: Study) -> str:
        """Returns the stop reason, or raises `SearchAbortedError`."""
        return study.search()

    def observe_study(self, study: Study) -> None:
        """Is polled while jobs run."""

    @abstractmethod
    def finalize(self, study: Study, stop_reason: str) -> None:
        """Builds the run's product from the finished search, and saves it with the state."""

    def list_libraries(self, study: Study) -> list[str]:
        """Returns the distributions whose versions are recorded."""
        return []

    def read_record(self, run_directory: Path, journal: Journal) -> RunRecord:
        return self.record_type.from_journal(run_directory, journal)

    def handle_no_result(self, study: Study) -> MltuneError:
        """Returns the error for a search without a best trial, after its outputs are written."""
        return MltuneError("No trial succeeded.")

    def clean_up_search(self, record: Record) -> None:
        """Deletes what a finished run no longer needs."""

    @classmethod
    def matches_document(cls, record: Record, document: SpecDocument) -> bool:
        """Whether to prefer this run among several that were made from the same spec file."""
        return True

    @classmethod
    def prepare_evaluation(
        cls, record: Record, journal: Journal, options: EvaluationOptions
    ) -> bool:
        """Updates the stored state, and returns whether `score_test_set` is needed."""
        return record.state.test is None

    @classmethod
    @abstractmethod
    def score_test_set(
        cls, record: Record, journal: Journal, options: EvaluationOptions
    ) -> ScoredTestSet | None:
        """Returns None if the recorded result still holds."""

    @classmethod
    def clean_up_evaluation(cls, record: Record) -> None:
        """Deletes what an evaluated run no longer needs."""
