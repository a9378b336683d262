"""Immutable values exchanged between a strategy, a study and its workers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from mltune.core.types import Array, Json

Status = Literal["complete", "pruned", "diverged", "failed", "timeout"]

VALIDATION = "validation"
TRAIN = "train"
METRIC_PREFIX = "named."  # prefix of the keys of all other user-visible scores

# One entry per range of a space: its value, the index of a choice, or None where inactive.
Point = tuple[float | None, ...]


class Request(NamedTuple):
    """Train `trial` up to 1/`rung_denominator` of its full budget."""

    trial: int
    rung_denominator: int = 1


class Arrival(NamedTuple):
    """The state that an asynchronous search observed at one step."""

    requests: list[Request]  # completed since the previous step
    starved: bool


class Outcome(NamedTuple):
    """The result of a request, as passed to a strategy."""

    cost: float  # the validation score, signed so that lower is better; inf for a failure
    finished: bool  # more budget would change nothing
    work: float = 1.0  # estimated, never timed, so that searches are reproducible
    curve: tuple[float, ...] = ()  # costs after each unit of budget, if the objective reports them
    other_costs: tuple[float, ...] = ()  # of the secondary objectives
    violations: tuple[float, ...] = ()  # per constraint; positive or NaN if it is violated
    feasible: bool = True


@dataclass(frozen=True)
class Job:
    """One config on one fold, up to a budget."""

    config: Json
    fold: int | None  # None trains on all rows
    budgets: tuple[float, ...]  # the last is the target; the trial paused at the others
    checkpoint: bytes | None = None
    isolated: bool = False
    timeout: float | None = None
    # Training stops with a partial result after `time_budget` seconds, or when
    # `time.monotonic()` reaches `deadline`.
    time_budget: float = math.inf
    deadline: float = math.inf
    # For a refit: the cross-validation scores.
    validation_scores: Mapping[str, float] = field(default_factory=dict)
    trial: int = 0
    cutoffs: tuple[float, ...] = ()  # per budget unit; a higher best cost allows pruning


class JobControl(NamedTuple):
    """Callbacks through which a running job polls its worker."""

    raise_if_cancelled: Callable[[], None] = lambda: None
    get_thread_count: Callable[[], int] = lambda: 1  # one core, plus a fraction of the idle cores


@dataclass(frozen=True)
class FoldResult:
    """One request on one fold. `pruned` means paused: a later request may continue it."""

    status: Status
    spent: float = 0
    best: float = 0  # the budget at which the returned weights were saved
    scores: Mapping[str, float] = field(default_factory=dict)  # `VALIDATION` ranks the trials
    seconds: float = 0.0
    note: str = ""


@dataclass(frozen=True)
class JobOutput:
    result: FoldResult
    curve: Array | None = None  # rows of (budget, training loss, validation score)
    predictions: Array | None = None  # on the fold's validation rows, once complete
    checkpoint: bytes | None = None
