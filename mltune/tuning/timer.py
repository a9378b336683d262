"""Divides a search's time limit between its jobs and the work that follows them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from mltune.tuning.dispatcher import TICK_SECONDS, TimeLimits

MAX_TRIAL_FRACTION = 0.5  # of all the workers' time
GRACE_FRACTION = 0.02  # of the limit: jobs end this much early, so that they can still report


@dataclass
class SearchTimer:
    limit: float
    parallel_trials: float  # workers per fold
    clock: Callable[[], float]
    estimate_reserve: Callable[[], float]  # the seconds needed after the search

    def __post_init__(self) -> None:
        self._grace_seconds = GRACE_FRACTION * self.limit
        self._reserve_seconds = 0.0
        self._estimated_at = -math.inf
        self._is_reserve_released = False

    def get_seconds_left(self) -> float:
        now = self.clock()
        if not self._is_reserve_released and now > self._estimated_at + TICK_SECONDS:
            self._reserve_seconds = self.estimate_reserve()
            self._estimated_at = now
        return self.limit - now - self._reserve_seconds - self._grace_seconds

    def is_in_grace_period(self) -> bool:
        return self.get_seconds_left() + self._grace_seconds > 0

    def release_reserve(self) -> None:
        """Lets jobs use all the remaining time, to finish the best trial."""
        self._is_reserve_released = True
        self._reserve_seconds = 0.0

    def get_job_limits(self) -> TimeLimits:
        deadline = time.monotonic() + self.get_seconds_left()
        if self._is_reserve_released:
            return TimeLimits(deadline=deadline)
        return TimeLimits(MAX_TRIAL_FRACTION * self.limit * self.parallel_trials, deadline)
