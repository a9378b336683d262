"""Schedulers, which allocate budgets: in full, by curve, or by halving (Li et al. 2018)."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mltune.core.jobs import Request
from mltune.tuning.history import Drop, History, Steps
from mltune.tuning.options import SearchOptions
from mltune.tuning.pruning import compute_cautious_cutoffs, compute_cutoffs, should_prune_at_rung
from mltune.tuning.samplers.base import Sampler

LARGE_SEARCH_TRIALS = 50  # a search with fewer trials prunes cautiously
SKIPPED_RUNG_DECAY = 0.03  # in rungs, per bracket during which no worker starved


class Bracket(NamedTuple):
    trials: int
    rungs: int

    def list_rounds(self, reduction: int) -> list[tuple[int, int]]:
        """(trial count, budget divisor) for each rung."""
        return [
            (max(self.trials // reduction**rung, 1), reduction ** (self.rungs - 1 - rung))
            for rung in range(self.rungs)
        ]


class Schedule(NamedTuple):
    steps: Callable[[History, Sampler, Iterator[Bracket]], Steps]
    # Returns the brackets, from the options and the maximum trial count.
    plan: Callable[[SearchOptions, float], Iterable[Bracket]] = lambda options, trials: ()
    is_finite: bool = False  # `plan` ends without a limit on trials or time
    follows_curves: bool = False  # it prunes by the learning curve, also within a job

    @property
    def prunes(self) -> bool:
        return self.steps is not _schedule_full_budgets

    def iter_brackets(self, options: SearchOptions, config_count: float) -> Iterator[Bracket]:
        """The iterator is infinite if only `time` limits the search."""
        remaining_trials = min(options.trials or math.inf, config_count)
        for bracket in self.plan(options, remaining_trials):
            if remaining_trials <= 0:
                return
            yield bracket._replace(trials=int(min(bracket.trials, remaining_trials)))
            remaining_trials -= bracket.trials


def _schedule_full_budgets(history: History, sampler: Sampler, plan: Iterator[Bracket]) -> Steps:
    while True:
        if sampler.model_based or history.options.patience:
            yield from history.reveal()
        if (trial := history.create_trial(sampler.next_point)) is None:
            return
        yield history.request(trial)


def _schedule_by_curves(history: History, sampler: Sampler, plan: Iterator[Bracket]) -> Steps:
    """Continues each trial until its curve exceeds its cutoffs.

    The curve is checked at each rung or, with one rung, by the job itself at each budget unit.
    """
    options = history.options
    running: list[Request] = []
    while True:
        yield from history.reveal()
        if ended := next((request for request in running if history.is_revealed([request])), None):
            running.remove(ended)
            if not _should_continue(history, ended):
                yield Drop([ended.trial])
                continue
            running.append(
                history.request(ended.trial, ended.rung_denominator // options.reduction)
            )
        elif (trial := history.create_trial(sampler.next_point)) is not None:
            cutoffs = _compute_trial_cutoffs(history, trial) if options.rungs == 1 else ()
            running.append(history.request(trial, options.max_rung_denominator, cutoffs))
        elif running:
            yield from history.reveal(required=running[:1])
            continue
        else:
            return
        yield running[-1]


def _compute_trial_cutoffs(history: History, trial: int) -> tuple[float, ...]:
    if history.points.count(history.get_point(trial)) > 1:
        return ()  # a repeat must finish, to be compared with the first result
    latest_outcomes = history.get_latest_outcomes(history.revealed).values()
    # With several goals there is no single incumbent to compare with.
    outcomes = [outcome for outcome in latest_outcomes if not outcome.other_costs]
    if history.trial_limit < LARGE_SEARCH_TRIALS:
        return compute_cautious_cutoffs(outcomes, trial)
    return compute_cutoffs(outcomes, trial)


def _should_continue(history: History, ended: Request) -> bool:
    outcome = history.outcomes[ended]
    if ended.rung_denominator == 1 or outcome.finished or outcome.cost == math.inf:
        return False
    curve = history.get_outcome_with_curve(ended).curve
    cutoffs = _compute_trial_cutoffs(history, ended.trial)
    return len(curve) > len(cutoffs) or min(curve) <= cutoffs[len(curve) - 1]


@dataclass
class _RunningBracket:
    rung_denominator: int  # of the current rung
    unproposed_count: int
    promoted: deque[int] = field(default_factory=deque)  # trials to request at the current rung
    requests: list[Request] = field(default_factory=list)  # at the current rung

    @property
    def is_fully_requested(self) -> bool:
        return not self.unproposed_count and not self.promoted

    def advance_rung(self, history: History, should_prune: bool) -> Drop:
        """Promotes the best trials of the completed rung, and returns the others."""
        reduction = history.options.reduction
        ranked = sorted(
            (history.outcomes[request].cost, request.trial) for request in self.requests
        )
        promoted_count = max(len(ranked) // reduction, 1) if self.rung_denominator > 1 else 0
        references = []
        if should_prune and promoted_count:
            references = _list_rung_references(history, self.rung_denominator)
        self.promoted.extend(
            trial
            for cost, trial in ranked[:promoted_count]
            if cost < math.inf and not should_prune_at_rung(cost, references)
        )
        self.rung_denominator //= reduction
        self.requests = []
        return Drop([trial for _, trial in ranked[len(self.promoted) :]])


def _list_rung_references(history: History, rung_denominator: int) -> list[tuple[float, float]]:
    """(final cost, cost at the rung of `rung_denominator`) for each finished, feasible trial."""
    references = []
    for request in history.revealed:
        outcome = history.outcomes[request]
        if request.rung_denominator == 1 and outcome.finished and outcome.feasible:
            rung_outcome = history.outcomes.get(Request(request.trial, rung_denominator))
            if rung_outcome is not None:
                references.append((outcome.cost, rung_outcome.cost))
    return references


def _schedule_brackets(history: History, sampler: Sampler, plan: Iterator[Bracket]) -> Steps:
    """Serves the oldest unblocked bracket, and opens a new one while all wait for results."""
    running: list[_RunningBracket] = []
    # Lower rungs are skipped while their jobs end faster than they can be dispatched.
    skipped_rungs = 0.0
    starvation_count = 0
    while True:
        yield from history.reveal()
        for bracket in running:
            if bracket.is_fully_requested and history.is_revealed(bracket.requests):
                yield bracket.advance_rung(history, should_prune=sampler.model_based)
        running = [
            bracket for bracket in running if bracket.requests or not bracket.is_fully_requested
        ]
        ready = next((bracket for bracket in running if not bracket.is_fully_requested), None)
        if ready is None:
            if not history.is_over() and (planned := next(plan, None)):
                has_starved = history.starvation_count > starvation_count
                starvation_count = history.starvation_count
                skipped_rungs += 1 if has_starved else -SKIPPED_RUNG_DECAY
                skipped_rungs = min(max(skipped_rungs, 0), planned.rungs - 1)
                promotion_count = planned.rungs - 1 - round(skipped_rungs)
                rung_denominator = history.options.reduction**promotion_count
                running.append(_RunningBracket(rung_denominator, planned.trials))
            elif running:
                # The lowest rung ends first, and its promoted trials have the most work left.
                lowest = max(running, key=lambda bracket: bracket.rung_denominator)
                yield from history.reveal(required=lowest.requests)
            else:
                return
            continue
        if ready.promoted:
            trial: int | None = ready.promoted.popleft()
        else:
            trial = history.create_trial(sampler.next_point)
            ready.unproposed_count = 0 if trial is None else ready.unproposed_count - 1
        if trial is not None:
            ready.requests.append(history.request(trial, ready.rung_denominator))
            yield ready.requests[-1]


def _plan_halving(options: SearchOptions, trials: float) -> Iterable[Bracket]:
    size = options.trials or options.max_rung_denominator
    return itertools.repeat(Bracket(size, options.rungs))


def _plan_hyperband(options: SearchOptions, trials: float) -> Iterable[Bracket]:
    """With r of R rungs, a bracket starts ceil(R / r x reduction^(r - 1)) trials."""
    reduction = options.reduction
    rungs = options.rungs
    brackets = [
        Bracket(math.ceil(rungs * reduction ** (r - 1) / r), r) for r in range(rungs, 0, -1)
    ]
    return itertools.cycle(brackets) if options.trials or options.time else brackets


def _plan_small_brackets(options: SearchOptions, trials: float) -> Iterable[Bracket]:
    """Small brackets give the surrogate results at the upper rungs early."""
    if trials <= options.reduction**2:  # cheaper to train in full than to misrank at a low rung
        return [Bracket(int(trials), 1)]
    return itertools.repeat(Bracket(options.reduction ** min(options.rungs - 1, 2), options.rungs))


ONE_BY_ONE = Schedule(_schedule_full_budgets)
STOPPING = Schedule(_schedule_by_curves, follows_curves=True)
HALVING = Schedule(_schedule_brackets, _plan_halving)
HYPERBAND = Schedule(_schedule_brackets, _plan_hyperband, is_finite=True)
SMALL_BRACKETS = Schedule(_schedule_brackets, _plan_small_brackets)
