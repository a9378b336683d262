"""Runs one search within its time limit."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import cache

from mltune.core.jobs import Job, JobOutput, Point, Request
from mltune.executors import Workers
from mltune.storage.checkpoints import Checkpoints
from mltune.storage.journal import Journal
from mltune.tuning.dispatcher import TICK_SECONDS, Dispatcher, TimeLimits
from mltune.tuning.history import History, SearchContext
from mltune.tuning.loop import run_search
from mltune.tuning.objective import Objective
from mltune.tuning.options import SearchOptions
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.retention import Retention
from mltune.tuning.scaling import TrialScaler
from mltune.tuning.space import Space
from mltune.tuning.strategies import get_strategy
from mltune.tuning.surrogates.prior import EarlierRun
from mltune.tuning.timer import SearchTimer

MAX_INITIAL_FAILURES = 10  # with no success yet, the time limit stops a search only after these


@dataclass
class Study:
    objective: Objective
    space: Space
    options: SearchOptions
    workers: Workers
    seed: int = 0
    initial_points: Sequence[Point] = ()
    journal: Journal = field(default_factory=Journal.create_in_memory)
    retention: Retention = field(default_factory=lambda: Retention(Checkpoints(None)))
    started: float = field(default_factory=lambda: time.monotonic())
    earlier_runs: Sequence[EarlierRun] = ()
    observer: Callable[[Study], None] = lambda study: None  # polled while jobs run; it may raise

    def __post_init__(self) -> None:
        self.results = Results(self.journal, self.objective.folds, self.objective.goal)
        self._earlier_seconds = self.journal.read_elapsed_seconds()
        self._timer: SearchTimer | None = None  # only while a search has a time limit
        self._reserve: Callable[[float], float] = lambda fold_seconds: 0.0
        self.dispatcher = Dispatcher(
            objective=self.objective,
            space=self.space,
            workers=self.workers,
            journal=self.journal,
            results=self.results,
            retention=self.retention,
            timeout=self.options.trial_timeout,
            clock=self.get_elapsed_seconds,
            get_time_limits=self._get_time_limits,
            get_cutoffs=self._get_cutoffs,
        )
        self._history = self._build_history()
        for trial, result in self.results.latest.items():
            self.retention.admit(result, self.results.configs[trial])

    def _build_history(self) -> History:
        goal = self.objective.goal
        scaler = TrialScaler(
            objective=self.objective,
            space=self.space,
            results=self.results,
            get_timer=lambda: self._timer if self.options.never_waits else None,
            get_worker_count=lambda: self.workers.count,
            get_refit_ratio=self._compute_refit_ratio,
        )
        context = SearchContext(
            estimate_work=cache(self._estimate_work),
            is_ready=self._is_ready,
            is_starving=self.dispatcher.is_starving,
            on_arrival=self.journal.add_arrival,
            may_be_noisy=self.objective.runs_user_code and goal.repeats == 1,
            repeats=goal.repeats,
            earlier_runs=self.earlier_runs,
            follows_curves=get_strategy(self.options).schedule.follows_curves,
            propose_scaled=scaler.propose,
        )
        return History(
            space=self.space,
            options=self.options,
            seed=self.seed,
            first=self.initial_points,
            recorded=self.journal.read_points(),
            arrivals=self.journal.read_arrivals(),
            folds=self.results.folds,
            context=context,
        )

    def get_elapsed_seconds(self) -> float:
        """The seconds of this session and of the sessions that it resumes."""
        return time.monotonic() - self.started + self._earlier_seconds

    def search(self, reserve: Callable[[float], float] = lambda fold_seconds: 0.0) -> str:
        """Runs or resumes the search, once, and returns why it stopped.

        `reserve` gives the time needed afterwards, from the seconds of one fold of the best trial.
        """
        self._reserve = reserve

        def estimate_remaining_work() -> float:
            finishing_seconds, fold_seconds = self._estimate_seconds_to_finish()
            return finishing_seconds + reserve(fold_seconds)

        if self.options.time:
            parallel_trials = self.workers.count / self.results.folds
            self._timer = SearchTimer(
                self.options.time,
                parallel_trials,
                self.get_elapsed_seconds,
                estimate_remaining_work,
            )
        steps = get_strategy(self.options).generate_steps(self._history)
        reason = run_search(steps, self._history, self.dispatcher, self._poll_time_limit)
        if self._timer and reason == "time":
            while self.dispatcher.is_busy and self._timer.is_in_grace_period():
                self.dispatcher.collect()
            self.dispatcher.cancel_jobs(keep_ended=True)
            self._timer.release_reserve()
            self._finish_best_trial(self._timer.limit)
        self.journal.commit()  # the final fit may be long
        return reason

    def _compute_refit_ratio(self) -> float:
        """The slope of the reserve, for a trial that is slower than any so far."""
        fold_seconds = self.get_elapsed_seconds() + 1
        return (self._reserve(2 * fold_seconds) - self._reserve(fold_seconds)) / fold_seconds

    def _poll_time_limit(self) -> bool:
        """Notifies the observer, and returns whether the time limit ends the search."""
        self.observer(self)
        has_result = (
            bool(self.results.incumbent) or len(self.results.latest) >= MAX_INITIAL_FAILURES
        )
        return self._timer is not None and has_result and self._timer.get_seconds_left() <= 0

    def _get_time_limits(self) -> TimeLimits:
        return self._timer.get_job_limits() if self._timer else TimeLimits()

    def _get_cutoffs(self, request: Request) -> tuple[float, ...]:
        return self._history.get_cutoffs(request.trial)

    def _is_ready(self, point: Point) -> bool:
        """Readiness depends on timing, so a repeatable search must ignore it."""
        if not self.options.never_waits:
            return True
        return self.objective.get_workload(self.space.to_config(point)).is_ready()

    def _estimate_work(self, point: Point) -> float:
        workload = self.objective.get_workload(self.space.to_config(point))
        return workload.estimate_work(workload.likely_budget)

    def _find_trial_to_finish(self) -> TrialResult | None:
        """A paused incumbent, or a paused trial that already beats the best complete trial."""
        if (best_trial := self.results.best_trial) is None:
            incumbent = self.results.incumbent
            return incumbent if incumbent and incumbent.is_paused else None
        paused = self.retention.paused.values()
        best_paused = min(paused, key=lambda result: (result.cost, result.trial), default=None)
        return best_paused if best_paused and best_paused.cost < best_trial.cost else None

    def _estimate_seconds_to_finish(self) -> tuple[float, float]:
        """The seconds until the likely best trial is complete, and those of one full fold of it."""
        results = self.results
        paused_trial = self._find_trial_to_finish()
        if (candidate := paused_trial or results.best_trial) is None:
            return 0.0, 0.0
        spent_seconds = results.seconds[candidate.trial] / results.folds
        fold_seconds = spent_seconds * (candidate.request.rung_denominator if paused_trial else 1)
        round_count = math.ceil(results.folds / self.workers.count)
        return (fold_seconds - spent_seconds) * round_count, fold_seconds

    def _finish_best_trial(self, deadline: float) -> None:
        dispatcher = self.dispatcher
        results = self.results
        while paused_trial := self._find_trial_to_finish():
            dispatcher.submit(Request(paused_trial.trial), results.configs[paused_trial.trial])
            while dispatcher.is_busy:
                self.observer(self)
                if results.best_trial and self.get_elapsed_seconds() > deadline:
                    dispatcher.cancel_jobs()
                else:
                    dispatcher.collect()
            if results.best_trial:
                return

    def run_jobs(self, jobs: list[Job], deadline: float = math.inf) -> list[JobOutput | None]:
        """Runs `jobs` without recording them. The output is None if a job misses `deadline`."""
        futures = [self.workers.submit(job) for job in jobs]
        while self.get_elapsed_seconds() < deadline and wait(futures, TICK_SECONDS).not_done:
            self.observer(self)
        outputs = [future.result() if future.done() else None for future in futures]
        if None in outputs:
            self.workers.cancel_jobs()
        return outputs
