"""The state of a search as its strategy sees it, and the steps that a strategy can yield.

A strategy is a generator. A result is revealed to it at a step that depends only on the sequence of
requests, so the search is deterministic at any worker count. Under `never_waits`, results are
revealed in order of arrival instead, and that order is recorded. A resumed search replays the
generator against the journal, without proposing or training anything twice.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mltune.core.jobs import Arrival, Outcome, Point, Request
from mltune.core.types import Array
from mltune.tuning.options import LAG_PER_CORE, MIN_LAG, SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.space.untried import UntriedPoints
from mltune.tuning.surrogates.prior import EarlierRun, Prior

CURVE_UNITS = 27  # the length of a curve that is built from the costs at rungs
# One fit of a surrogate proposes this fraction of the lag. Under `never_waits` the batch size
# adapts instead: it grows while workers starve, and decays otherwise.
BATCH_FRACTION = 0.25
BATCH_GROWTH = 2
BATCH_DECAY = 0.8
MAX_BATCH_SIZE = 512
WORK_TOLERANCE = 1e-9  # relative; absorbs the rounding error of summed work


class Wait(NamedTuple):
    requests: Sequence[Request]


class Drop(NamedTuple):
    """These trials will never be continued."""

    trials: Sequence[int]


class Ranking(NamedTuple):
    """The proposals from one fit of a surrogate."""

    points: Iterator[Point]  # best first
    is_noisy: bool  # the fitted noise variance is significant


class Snapshot(NamedTuple):
    """The state of the search at the start of a batch of proposals."""

    trial_count: int
    revealed_count: int
    pending: list[Request]
    starvation_count: int
    is_batch: bool
    rankings: dict[int | None, Ranking | None]  # the sampler's cache, by family


class Totals(NamedTuple):
    """Aggregates the revealed requests with one value of the first axis, such as a model family."""

    request_count: int = 0
    best_cost: float = math.inf
    work: float = 0.0
    max_work: float = 0.0

    def add_outcome(self, outcome: Outcome) -> Totals:
        return Totals(
            request_count=self.request_count + 1,
            best_cost=min(self.best_cost, outcome.cost),
            work=self.work + outcome.work,
            max_work=max(self.max_work, outcome.work),
        )


class _Deadline(NamedTuple):
    """A pending result is revealed once the requests so far reach both totals."""

    request_count: int
    work: float


@dataclass(frozen=True)
class SearchContext:
    """Properties of a search's objective, scheduler and workers."""

    estimate_work: Callable[[Point], float] = lambda point: 1.0  # as in `Outcome.work`
    is_ready: Callable[[Point], bool] = lambda point: True  # it could start at once
    is_starving: Callable[[], bool] = lambda: False
    on_arrival: Callable[[int, Arrival], None] = lambda step, arrival: None
    may_be_noisy: bool = False  # the same point may score differently on another run
    repeats: int = 1  # as in `Goal.repeats`
    earlier_runs: Sequence[EarlierRun] = ()
    follows_curves: bool = False  # as in `Schedule.follows_curves`
    # A larger version of a leading trial, for the families in order of priority.
    propose_scaled: Callable[[History, Sequence[int]], Point | None] = lambda *_: None


Step = Request | Wait | Drop
Steps = Iterator[Step]


class History:
    def __init__(
        self,
        space: Space,
        options: SearchOptions,
        seed: int,
        first: Sequence[Point] = (),
        recorded: Sequence[Point] = (),
        arrivals: Mapping[int, Arrival] | None = None,
        folds: int = 1,
        context: SearchContext | None = None,
    ) -> None:
        self.space = space
        self.options = options
        self.seed = seed
        self.context = context or SearchContext()
        self.prior = Prior.build(space, first, bool(options.first), self.context.earlier_runs)
        self.points: list[Point] = []  # trial n is at index n - 1
        self.tried: set[Point] = set()
        self.outcomes: dict[Request, Outcome] = {}  # strategies may read only the revealed ones
        self.revealed: list[Request] = []
        self.stop_reason = "finished"
        self.starvation_count = 0  # the steps at which workers were idle for lack of requests
        self.snapshot = Snapshot(0, 0, [], 0, is_batch=False, rankings={})
        # By the value of the first axis.
        self.totals: dict[Point, Totals] = defaultdict(Totals)
        self.pending_work: dict[Point, dict[Request, float]] = defaultdict(dict)

        self._recorded_points = recorded
        self._recorded_arrivals = arrivals or {}
        self._last_recorded_step = max(self._recorded_arrivals, default=0)
        self._step = 0
        self._is_starved = False
        self._lag = options.get_lag(folds)
        self._batch_size = 1.0 if options.never_waits else BATCH_FRACTION * self._lag
        self._pending: dict[Request, _Deadline] = {}
        self._request_count = 0
        self._requested_work = 0.0
        self._best_cost = math.inf
        self._trial_count_at_best = 0
        self._last_revealed_trial = 0
        self._cutoffs: dict[int, tuple[float, ...]] = {}  # by trial
        self._coordinates: dict[int, Array] = {}
        self._outcomes_with_curves: dict[Request, Outcome] = {}
        self._space_size = space.count_configs()
        self._untried = UntriedPoints(space, options.grid_points)

    def get_point(self, trial: int) -> Point:
        return self.points[trial - 1]

    def get_coordinates(self, trial: int) -> Array:
        if trial not in self._coordinates:
            self._coordinates[trial] = self.space.to_coordinates(self.get_point(trial))
        return self._coordinates[trial]

    @property
    def pending(self) -> list[Request]:
        return list(self._pending)

    @property
    def trial_limit(self) -> float:
        return min(self.options.trials or math.inf, self._space_size)

    @property
    def trials_left(self) -> float:
        return self.trial_limit - self._counted_trials

    @property
    def _counted_trials(self) -> int:
        """The trials that count towards `options.trials`, which excludes seed repeats."""
        return len(self.tried) if self.context.repeats > 1 else len(self.points)

    @property
    def next_recorded_point(self) -> Point | None:
        """The point of the next trial while a resumed search is being replayed."""
        count = len(self.points)
        return self._recorded_points[count] if count < len(self._recorded_points) else None

    def get_cutoffs(self, trial: int) -> tuple[float, ...]:
        """As in `Job.cutoffs`."""
        return self._cutoffs.get(trial, ())

    def make_rng(self, trial_count: int | None = None) -> np.random.Generator:
        """The random stream of the trial after `trial_count`; by default, of the next trial."""
        stream = len(self.points) if trial_count is None else trial_count
        return np.random.default_rng([self.seed, stream])

    def create_trial(self, sample_point: Callable[[History], Point | None]) -> int | None:
        """Adds a trial at `sample_point(self)`. Returns its number, or None if the search ended."""
        if self.is_over():
            return None
        trial_count = len(self.points)
        if not trial_count or trial_count >= self.snapshot.trial_count + int(self._batch_size):
            self._start_batch()
        point = self.next_recorded_point
        if point is None:
            point = sample_point(self)
        if point is None:
            self.stop_reason = "space exhausted"
            return None
        return self.add_trial(point)

    def _start_batch(self) -> None:
        if self.options.never_waits:
            has_starved = self.starvation_count > self.snapshot.starvation_count
            factor = BATCH_GROWTH if has_starved else BATCH_DECAY
            self._batch_size = min(max(factor * self._batch_size, 1), MAX_BATCH_SIZE)
        self.snapshot = Snapshot(
            trial_count=len(self.points),
            revealed_count=len(self.revealed),
            pending=self.pending,
            starvation_count=self.starvation_count,
            is_batch=int(self._batch_size) > 1,
            rankings={},
        )

    def add_trial(self, point: Point) -> int:
        self.points.append(point)
        self.tried.add(point)
        return len(self.points)

    def is_over(self) -> bool:
        """Checks the stopping criteria, and sets `stop_reason` if one is met."""
        stale_count = self._last_revealed_trial - self._trial_count_at_best
        if self.trials_left <= 0:
            is_at_limit = self._counted_trials == self.options.trials
            self.stop_reason = "trials" if is_at_limit else "space exhausted"
        elif self._best_cost < math.inf and stale_count >= (self.options.patience or math.inf):
            self.stop_reason = "patience"
        return self.stop_reason != "finished"

    def request(
        self, trial: int, rung_denominator: int = 1, cutoffs: tuple[float, ...] = ()
    ) -> Request:
        """Registers a pending request.

        Its result is revealed after a number of further requests, and once their work totals the
        lag times its work. By then the result has usually arrived, so no worker waits.
        """
        request = Request(trial, rung_denominator)
        point = self.get_point(trial)
        if cutoffs:
            self._cutoffs[trial] = cutoffs
        if point and not self.space.axes[0].path:  # the first axis is a choice of families
            self.pending_work[point[:1]][request] = self.context.estimate_work(point)
        work_lag = self._lag - 1
        request_lag = work_lag
        work = 1 / rung_denominator
        if self.options.parallel is None and self._lag > MIN_LAG and not self.options.never_waits:
            # With many workers, waiting for a slow job idles the rest, so its lag is longer.
            request_lag //= LAG_PER_CORE
            work *= self.context.estimate_work(point)
        self._request_count += 1
        self._requested_work += work
        self._pending[request] = _Deadline(
            request_count=self._request_count + request_lag,
            work=self._requested_work + work_lag * work * (1 - WORK_TOLERANCE),
        )
        return request

    def _advance_step(self) -> Sequence[Request]:
        """Returns the requests to reveal at the new step."""
        self._step += 1
        if self._step <= self._last_recorded_step:
            arrival = self._recorded_arrivals.get(self._step, Arrival([], self._is_starved))
        elif self.options.never_waits:
            arrived = [request for request in self._pending if request in self.outcomes]
            arrival = Arrival(arrived, bool(self.revealed) and self.context.is_starving())
            if arrived or arrival.starved != self._is_starved:
                self.context.on_arrival(self._step, arrival)
        else:
            return [
                request
                for request, (request_count, work) in self._pending.items()
                if request_count <= self._request_count and work <= self._requested_work
            ]
        self._is_starved = arrival.starved
        self.starvation_count += arrival.starved
        return arrival.requests

    def reveal(self, required: Sequence[Request] = ()) -> Generator[Wait]:
        """Waits for and reveals the results that are past their deadline, and `required`."""
        awaited = {*self._advance_step(), *required}
        requests = [request for request in self._pending if request in awaited] if awaited else []
        yield Wait(requests)
        self.set_revealed(requests)

    def set_revealed(self, requests: Sequence[Request]) -> None:
        """Makes pending `requests`, which must be in `outcomes`, visible to the strategy."""
        for request in requests:
            del self._pending[request]
            self.revealed.append(request)
            self._last_revealed_trial = max(self._last_revealed_trial, request.trial)
            outcome = self.outcomes[request]
            family = self.get_point(request.trial)[:1]
            self.pending_work.get(family, {}).pop(request, None)
            self.totals[family] = self.totals[family].add_outcome(outcome)
            if outcome.finished and outcome.feasible and outcome.cost < self._best_cost:
                self._best_cost = outcome.cost
                self._trial_count_at_best = self._last_revealed_trial

    def get_outcome_with_curve(self, request: Request) -> Outcome:
        """With several rungs, the curve is a step function of the costs at the rungs."""
        outcome = self.outcomes[request]
        if self.options.rungs == 1:
            return outcome
        if Request(request.trial, self.options.max_rung_denominator) not in self.outcomes:
            return outcome._replace(curve=())  # a seed repeat, which skips the lower rungs
        if request not in self._outcomes_with_curves:
            curve = self._build_rung_curve(request)
            self._outcomes_with_curves[request] = outcome._replace(curve=curve)
        return self._outcomes_with_curves[request]

    def _build_rung_curve(self, request: Request) -> tuple[float, ...]:
        curve = np.full(
            max(CURVE_UNITS // request.rung_denominator, 1), self.outcomes[request].cost
        )
        for rung in range(self.options.rungs):
            rung_denominator = self.options.reduction**rung
            if rung_denominator > request.rung_denominator:
                cost = self.outcomes[Request(request.trial, rung_denominator)].cost
                curve[: CURVE_UNITS // rung_denominator] = cost
        return tuple(curve)

    def get_latest_outcomes(self, requests: Sequence[Request]) -> dict[Request, Outcome]:
        """The outcome, with its curve, of each trial's last request among `requests`."""
        latest_requests = {request.trial: request for request in requests}.values()
        return {request: self.get_outcome_with_curve(request) for request in latest_requests}

    def is_revealed(self, requests: Sequence[Request]) -> bool:
        return not any(request in self._pending for request in requests)

    def draw_grid_point(self) -> Point | None:
        """The next untried point of the grid."""
        return self._untried.draw_grid_point(self.tried)

    def draw_random_point(self) -> Point | None:
        """A random untried point."""
        return self._untried.draw_random_point(self.tried, self.make_rng())
