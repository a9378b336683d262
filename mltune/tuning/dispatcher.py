"""Converts requests to jobs, submits them to the workers, and records their outputs."""

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import NamedTuple

from mltune.core.jobs import Job, JobOutput, Outcome, Point, Request
from mltune.core.types import Json
from mltune.executors import Workers
from mltune.storage.checkpoints import COMPLETE
from mltune.storage.journal import Journal
from mltune.tuning.objective import Objective, Workload
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.retention import Retention
from mltune.tuning.space import Space

TICK_SECONDS = 0.05
SCORE_COLUMN = 2  # of `JobOutput.curve`
TOLERATED_IDLE_FRACTION = 0.25  # of the workers, plus one, when no jobs are queued ahead


class TimeLimits(NamedTuple):
    time_budget: float = math.inf  # the seconds that one job may take
    deadline: float = math.inf  # the `time.monotonic()` by which all jobs should end


class _Task(NamedTuple):
    request: Request
    fold: int
    config: Json
    workload: Workload


@dataclass
class Dispatcher:
    objective: Objective
    space: Space
    workers: Workers
    journal: Journal
    results: Results
    retention: Retention
    timeout: float | None
    clock: Callable[[], float]
    get_time_limits: Callable[[], TimeLimits]
    get_cutoffs: Callable[[Request], tuple[float, ...]]

    def __post_init__(self) -> None:
        self._waiting: deque[_Task] = deque()
        self._running: dict[Future[JobOutput], _Task] = {}
        self._ended: queue.SimpleQueue[Future[JobOutput]] = queue.SimpleQueue()

    @property
    def _capacity(self) -> int:
        """Queued jobs hide the sampler's latency, but are proposed from older results."""
        return self.workers.count * (1 if self.objective.runs_user_code else 2)

    def is_starving(self) -> bool:
        """Whether too many workers are idle for lack of requests."""
        active_count = len(self._running) + len(self._waiting) - self._ended.qsize()
        required_count = self.workers.count
        if self._capacity == self.workers.count:
            required_count -= 1 + int(TOLERATED_IDLE_FRACTION * self.workers.count)
        return active_count < required_count

    @property
    def has_capacity(self) -> bool:
        return not self._waiting and len(self._running) < self._capacity

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._running)

    def start(self, request: Request, point: Point) -> Outcome | None:
        config = self.space.to_config(point)
        if request.trial not in self.results.configs:
            self.journal.add_trial(request.trial, point, config)
            if self.objective.runs_user_code:  # the config must be as durable as its result
                self.journal.commit()
        return self.submit(request, config)

    def submit(self, request: Request, config: Json) -> Outcome | None:
        """Returns the outcome if it is already recorded; otherwise queues the missing folds."""
        workload = self.objective.get_workload(config)
        if result := self.results.get_result(request):
            return self._build_outcome(result, workload)
        for fold in range(self.results.folds):
            if self.results.get_fold_result(request, fold) is None:
                self._waiting.append(_Task(request, fold, config, workload))
        self._submit_waiting()
        return None

    def _submit_waiting(self) -> None:
        while self._waiting and len(self._running) < self._capacity:
            task = self._waiting.popleft()
            time_budget, deadline = self.get_time_limits()
            # A trial needs all its folds, so the queued ones divide the remaining time.
            round_count = math.ceil((len(self._waiting) + 1) / self.workers.count)
            time_budget = min(time_budget, (deadline - time.monotonic()) / round_count)
            job = self.build_job(task.request, task.fold, task.config, task.workload)
            future = self.workers.submit(replace(job, time_budget=time_budget, deadline=deadline))
            self._running[future] = task
            future.add_done_callback(self._ended.put)

    def build_job(self, request: Request, fold: int, config: Json, workload: Workload) -> Job:
        """All folds pause at the same budgets, so that one config reproduces every fold."""
        budget_divisors = [*self.results.list_pauses(request), request.rung_denominator]
        checkpoint = None
        if fold_pauses := self.results.list_pauses(request, [fold]):
            checkpoint = self.retention.checkpoints.load(request.trial, fold, fold_pauses[-1])
        return Job(
            config=config,
            fold=fold,
            budgets=tuple(map(workload.get_budget, budget_divisors)),
            checkpoint=checkpoint,
            isolated=workload.isolated,
            timeout=self.timeout,
            trial=request.trial,
            cutoffs=self.get_cutoffs(request),
        )

    def collect(self) -> Iterable[tuple[Request, Outcome]]:
        try:
            futures = [self._ended.get(timeout=TICK_SECONDS)]
        except queue.Empty:
            self.journal.commit_if_scheduled()
            return []
        futures += [self._ended.get() for _ in range(self._ended.qsize())]
        ended = [
            (self._running.pop(future), future) for future in futures if future in self._running
        ]
        self._submit_waiting()
        results = [(task, self._record_output(task, future.result())) for task, future in ended]
        return [
            (task.request, self._build_outcome(result, task.workload))
            for task, result in results
            if result
        ]

    def _record_output(self, task: _Task, output: JobOutput) -> TrialResult | None:
        """The writes are ordered so that a crash at any point loses only this job."""
        request = task.request
        checkpoints = self.retention.checkpoints
        stage = COMPLETE if output.result.status == "complete" else request.rung_denominator
        if output.checkpoint:
            checkpoints.save(request.trial, task.fold, stage, output.checkpoint)
        self.journal.add_job(request, task.fold, self.clock(), output)
        checkpoints.delete(request.trial, task.fold, but_stage=stage)
        self.results.refresh()
        if result := self.results.get_result(request):
            self.retention.admit(self.results.latest[request.trial], task.config)
        return result

    def drop(self, trials: Iterable[int]) -> None:
        self.retention.drop(trials)

    def cancel_jobs(self, keep_ended: bool = False) -> None:
        self._waiting.clear()
        while keep_ended and not self._ended.empty():
            self.collect()
        self._running.clear()
        self.workers.cancel_jobs()

    def _build_outcome(self, result: TrialResult, workload: Workload) -> Outcome:
        # A failure is charged the full budget, or a failing family would be retried indefinitely.
        spent_budget = result.budget if result.cost < math.inf else workload.get_budget(1)
        constraints = self.results.goal.constraints
        return Outcome(
            cost=result.cost,
            finished=result.status == "complete",
            work=workload.estimate_work(spent_budget),
            curve=self._read_cost_curve(result, workload),
            other_costs=self.results.get_costs(result)[1:],
            violations=tuple(
                constraint.compute_violation(result.metrics) for constraint in constraints
            ),
            feasible=result.feasible,
        )

    def _read_cost_curve(self, result: TrialResult, workload: Workload) -> tuple[float, ...]:
        """Empty unless the job ran user code, and was requested with a full budget above 1."""
        is_full_request = result.request.rung_denominator == 1
        if not (self.objective.runs_user_code and is_full_request and workload.get_budget(1) > 1):
            return ()
        curve = self.journal.read_curves(result.trial).get((result.trial, 0))
        return () if curve is None else tuple(self.results.goal.sign * curve[:, SCORE_COLUMN])
