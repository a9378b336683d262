"""The search loop: passes a strategy's requests to a runner, and stores their outcomes."""

from collections.abc import Callable, Iterable
from typing import Protocol

from mltune.core.jobs import Outcome, Point, Request
from mltune.tuning.history import Drop, History, Steps, Wait


class Runner(Protocol):
    @property
    def has_capacity(self) -> bool: ...

    @property
    def is_busy(self) -> bool: ...

    def start(self, request: Request, point: Point) -> Outcome | None:
        """Returns the outcome if it is already recorded; otherwise `collect` returns it later."""

    def collect(self) -> Iterable[tuple[Request, Outcome]]:
        """Waits briefly for running jobs, and returns the requests that completed."""

    def drop(self, trials: Iterable[int]) -> None: ...


def run_search(
    steps: Steps,
    history: History,
    runner: Runner,
    is_time_exhausted: Callable[[], bool] = lambda: False,
) -> str:
    """Returns the reason for stopping. After "time", jobs may still be running."""

    def wait_until(condition: Callable[[], bool]) -> bool:
        """Returns False if the time limit is reached first."""
        while not is_time_exhausted():
            if condition():
                return True
            history.outcomes.update(runner.collect())
        return False

    for step in steps:
        if isinstance(step, Drop):
            runner.drop(step.trials)
        elif isinstance(step, Wait):
            required = set(step.requests)
            if not wait_until(lambda: history.outcomes.keys() >= required):  # noqa: B023
                return "time"
        elif not wait_until(lambda: runner.has_capacity):
            return "time"
        elif (outcome := runner.start(step, history.get_point(step.trial))) is not None:
            history.outcomes[step] = outcome
    return history.stop_reason if wait_until(lambda: not runner.is_busy) else "time"
