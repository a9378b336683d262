"""The interface of the objective that a study optimizes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from mltune.core.cpu import SINGLE_THREAD_ENVIRONMENT
from mltune.core.jobs import Job, JobControl, JobOutput
from mltune.core.requirements import Requirement
from mltune.core.types import Json


class Goal(NamedTuple):
    name: str
    sign: int  # score x sign is minimised
    secondary: tuple[tuple[str, int], ...] = ()  # further names and signs, for a Pareto front
    constraints: tuple[Requirement, ...] = ()
    repeats: int = 1  # the seeds of an incumbent config, whose score is their mean


class Workload(NamedTuple):
    """The resources that one config needs. By default, it runs once and cannot be paused."""

    # 1 / `rung_denominator` of the full budget, in the model's unit, such as epochs.
    get_budget: Callable[[int], float] = lambda rung_denominator: 1
    likely_budget: float = 1
    estimate_work: Callable[[float], float] = lambda spent: 1.0  # as in `Outcome.work`
    isolated: bool = False  # it may crash its process
    is_ready: Callable[[], bool] = lambda: True  # it would start without waiting for a compiler


class Objective(ABC):
    """Runs a job and returns its metrics. It is pickled to each worker once."""

    goal: Goal
    folds: int = 1
    enforces_timeouts: bool = False  # it ends a job at `Job.timeout` itself
    runs_user_code: bool = False  # so it may be noisy, and its jobs are too long to queue ahead

    def get_workload(self, config: Json) -> Workload:
        return Workload()

    def scale_config(self, config: Json, factor: float) -> Json:
        """A config with about `factor` times the work, or `config` if it has no larger version."""
        return config

    def build_child_environment(self, slot: int) -> dict[str, str]:
        """The environment of the process that runs the isolated jobs of worker `slot`."""
        return os.environ | SINGLE_THREAD_ENVIRONMENT

    def prepare(self, job: Job) -> None:  # noqa: B027
        """Imports and compiles what `job` needs, before its clock starts."""

    @abstractmethod
    def run(self, job: Job, control: JobControl) -> JobOutput: ...
