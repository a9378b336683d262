"""A sampler for a choice of families, such as model types, that favours those that score well.

The initial configs run in order, interleaved with a Bayesian search within each family. A family's
weight in that search is 1 / (1 + (gap / HALVING_GAP)^2), where gap is its relative regret. Larger
versions of the leading trials, from `scaling`, take precedence.
"""

import itertools
import math
from statistics import median

from mltune.core.jobs import Point
from mltune.tuning.history import History
from mltune.tuning.samplers.base import Sampler
lazy from mltune.tuning.samplers.bayes import propose

HALVING_GAP = 0.04
MIN_FAMILY_WEIGHT = 0.02
MIN_SCALED_FAMILY_WEIGHT = 0.025  # a gap of 25%: a family's small configs can understate it
FAILED_FAMILY_GAP = 1e9
FAILED_FAMILY_WEIGHT = 1e-3
# An ensemble gains more from diverse configs than from a search near the best one. But only the
# search adapts to the table, so after the first trials it gets one in `SEARCH_INTERVAL`.
TRIALS_BEFORE_SEARCH = 10
SEARCH_INTERVAL = 4
# The time limit may end the search at any trial, so a config is deferred while its work exceeds
# both this fraction of the work so far and this multiple of the initial configs' median.
MAX_WORK_FRACTION = 0.25
MAX_WORK_MEDIANS = 1.5
LOAD_DOUBLING_TRIALS = 10
# The first configs are chosen to be cheap, so the work limit does not apply to them.
UNLIMITED_TRIAL_COUNT = 2


def _count_families(history: History) -> int:
    """The number of options of the first axis if it is the root of the space; otherwise 0."""
    axes = history.space.axes
    return len(axes[0].options) if axes and not axes[0].path else 0


def _sample_portfolio(history: History) -> Point | None:
    if not (family_count := _count_families(history)):
        return propose(history)
    trial_count = len(history.points)
    max_work = _compute_work_limit(history)
    is_search_turn = trial_count >= TRIALS_BEFORE_SEARCH and trial_count % SEARCH_INTERVAL == 0
    should_search = is_search_turn and bool(history.revealed)
    # A search turn comes before scaling only once the initial configs are exhausted.
    if has_untried_initial_points(history) or not should_search:
        point = history.context.propose_scaled(history, _list_contenders(history, family_count))
        if point is not None:
            return point
    if not should_search and (point := _select_initial_point(history, max_work)) is not None:
        return point
    families = sorted(
        range(family_count),
        key=lambda family: (
            _compute_family_load(history, family) / _compute_family_weight(history, family)
        ),
    )
    for work_limit, family in itertools.product((max_work, math.inf), families):
        if (point := propose(history, family, work_limit)) is not None:
            return point
    return _select_initial_point(history, max_work) or history.draw_random_point()


PORTFOLIO = Sampler(_sample_portfolio, model_based=True)


def has_untried_initial_points(history: History) -> bool:
    return not history.tried.issuperset(history.prior.initial_points)


def compute_relative_gap(cost: float, best_cost: float) -> float:
    """The excess of `cost`, as a fraction of the distance of `best_cost` from a perfect score."""
    # A negative cost is a maximized score, whose upper bound is 1.
    headroom = abs(best_cost if best_cost >= 0 else 1 + best_cost) or 1e-12
    return (cost - best_cost) / headroom if cost < math.inf else math.inf


def _list_contenders(history: History, family_count: int) -> list[int]:
    """The families that are worth scaling up, best first."""
    weights = {family: _compute_family_weight(history, family) for family in range(family_count)}
    families = sorted(weights, key=lambda family: -weights[family])
    return [family for family in families if weights[family] >= MIN_SCALED_FAMILY_WEIGHT]


def _compute_family_weight(history: History, family: int) -> float:
    """1 for the best family, and for a family with no result yet."""
    totals = history.totals[family,]
    if not totals.request_count:
        return 1.0
    best_cost = min(other.best_cost for other in history.totals.values())
    gap = compute_relative_gap(totals.best_cost, best_cost)
    if gap >= FAILED_FAMILY_GAP:
        return FAILED_FAMILY_WEIGHT
    return max(1 / (1 + (gap / HALVING_GAP) ** 2), MIN_FAMILY_WEIGHT)


def _compute_work_limit(history: History) -> float:
    if not history.prior.initial_points or len(history.points) < UNLIMITED_TRIAL_COUNT:
        return math.inf
    completed_work = sum(totals.work for totals in history.totals.values())
    pending_work = sum(sum(works.values()) for works in history.pending_work.values())
    median_work = median(map(history.context.estimate_work, history.prior.initial_points))
    return max(MAX_WORK_FRACTION * (completed_work + pending_work), MAX_WORK_MEDIANS * median_work)


def _select_initial_point(history: History, max_work: float) -> Point | None:
    # A guess goes before the many built-in configs, or a short search would never reach it.
    guessed_points = [guess.point for guess in history.prior.guesses]
    points = [
        point
        for point in guessed_points + history.prior.initial_points
        if point not in history.tried
    ]
    points.sort(key=lambda point: max(history.context.estimate_work(point), max_work))
    # A config whose kernel is still compiling would block a worker.
    return next(filter(history.context.is_ready, points), points[0] if points else None)


def _compute_family_load(history: History, family: int) -> float:
    """The work that `family` would total after one more trial."""
    totals = history.totals[family,]
    pending_works = history.pending_work[family,].values()
    if not (request_count := totals.request_count + len(pending_works)):
        return math.inf if has_untried_initial_points(history) else 0.0
    next_work = totals.max_work or max(pending_works)
    # The load also grows with the trial count, or a cheap family would add many near-duplicates.
    penalty = 1 + request_count / LOAD_DOUBLING_TRIALS
    return (totals.work + sum(pending_works) + next_work) * penalty
