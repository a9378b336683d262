"""Proposes larger versions of the leading trials, sized to the time that is left.

Small configs show cheaply which settings suit the data. Most of a budget is better spent on a few
of them at several times the work, such as more epochs or a lower learning rate.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from mltune.core.jobs import Point, Request
from mltune.tuning.history import History
from mltune.tuning.objective import Objective
from mltune.tuning.portfolio import compute_relative_gap, has_untried_initial_points
from mltune.tuning.results import Results
from mltune.tuning.space import Space
from mltune.tuning.timer import SearchTimer

SCREENING_FRACTION = 0.2  # of the time limit, for the initial configs alone
MIN_SCREENED_TRIALS = 5
MAX_TRIAL_FRACTION = 0.3  # of all the workers' time, for a trial and its refit
TIME_MARGIN = 0.9  # a network that is cut short misses the end of its schedule
# Factors of a trial's work.
MIN_FACTOR = 1.5
MAX_FACTOR = 10.0
REPEATABLE_FACTOR = 3.0  # for a search that must not depend on timing
MAX_RELATIVE_GAP = 0.1  # of a trial to scale, from the best of its family
# Relative gaps below this are noise. It is also the handicap of a lineage for each scaled trial,
# as an ensemble gains more from a different config.
GAP_TOLERANCE = 0.02
MIN_RELATIVE_GAIN = 0.005  # for scaling a family further while initial configs are untried

type Lineage = list[int]  # trials that differ only in their scaled keys, by ascending work


@dataclass
class TrialScaler:
    objective: Objective
    space: Space
    results: Results
    get_timer: Callable[[], SearchTimer | None]  # None unless proposals may depend on timing
    get_worker_count: Callable[[], int]
    get_refit_ratio: Callable[[], float]  # a refit's seconds over one fold's; 0 if there is none

    def __post_init__(self) -> None:
        self._get_lineage_key = cache(self._scale_to_bounds)

    def propose(self, history: History, families: Sequence[int]) -> Point | None:
        """Scales the best trial that can grow, in the least scaled of `families`."""
        timer = self.get_timer()
        is_list_open = has_untried_initial_points(history)
        if is_list_open and not _is_screening_over(history, timer):
            return None
        lineages = self._group_lineages(history)
        costs = {request.trial: history.outcomes[request].cost for request in history.revealed}
        max_seconds = self._compute_max_seconds(history, lineages, timer) if timer else None
        by_family = {
            family: [lineage for lineage in lineages if history.get_point(lineage[0])[0] == family]
            for family in families
        }
        scaled_work = {family: _sum_scaled_work(history, by_family[family]) for family in families}
        for family in sorted(families, key=scaled_work.__getitem__):
            if is_list_open and _is_scaling_ineffective(by_family[family], costs):
                continue
            for trial in _list_scalable_trials(by_family[family], costs):
                if (point := self._scale_trial(history, trial, max_seconds)) is not None:
                    return point
        return None

    def _scale_point(self, point: Point, factor: float) -> Point:
        config = self.space.to_config(point)
        scaled = self.objective.scale_config(config, factor)
        return point if scaled == config else self.space.find_nearest_point(scaled)

    def _scale_to_bounds(self, point: Point) -> Point:
        visited = set()
        while point not in visited:
            visited.add(point)
            point = self._scale_point(point, MAX_FACTOR)
        return point

    def _scale_trial(self, history: History, trial: int, max_seconds: float | None) -> Point | None:
        """Returns None if the time or the space allows less than `MIN_FACTOR` times the work."""
        factor = REPEATABLE_FACTOR
        if max_seconds is not None:
            factor = min(max_seconds / max(self.results.seconds[trial], 1e-9), MAX_FACTOR)
        if factor < MIN_FACTOR:
            return None
        point = history.get_point(trial)
        scaled = self._scale_point(point, factor)
        estimate_work = history.context.estimate_work
        is_larger = estimate_work(scaled) >= MIN_FACTOR * estimate_work(point)
        return scaled if is_larger and scaled not in history.tried else None

    def _group_lineages(self, history: History) -> list[Lineage]:
        lineages = defaultdict(list)
        for trial, point in enumerate(history.points, 1):
            lineages[self._get_lineage_key(point)].append(trial)
        return [
            sorted(trials, key=lambda trial: _estimate_trial_work(history, trial))
            for trials in lineages.values()
        ]

    def _compute_max_seconds(
        self, history: History, lineages: list[Lineage], timer: SearchTimer
    ) -> float:
        """The seconds, over all folds, that a trial can take and still be refitted in time."""
        worker_count = self.get_worker_count()
        fold_count = self.results.folds
        refit_factor = 1 + self.get_refit_ratio() / fold_count
        pending = set(history.pending)
        finished_trials = [request.trial for request in history.revealed]
        committed_seconds = 0.0
        for lineage in lineages:
            if Request(trial := lineage[-1]) in pending:
                # Seconds per unit of work vary between configs, and least within a lineage.
                references = lineage[-2:-1] or finished_trials
                seconds = self._predict_seconds(history, trial, references)
                committed_seconds += seconds * (refit_factor if len(lineage) > 1 else 1)
        seconds_left = timer.get_seconds_left()
        available_seconds = min(
            MAX_TRIAL_FRACTION * timer.limit * worker_count,
            seconds_left * worker_count - committed_seconds,
            # The trial starts after the queued jobs, and its folds run in parallel.
            (seconds_left - committed_seconds / worker_count / 2) * min(fold_count, worker_count),
        )
        return TIME_MARGIN * available_seconds / refit_factor

    def _predict_seconds(self, history: History, trial: int, references: list[int]) -> float:
        seconds = sum(self.results.seconds.get(reference, 0) for reference in references)
        work = sum(_estimate_trial_work(history, reference) for reference in references)
        return _estimate_trial_work(history, trial) * seconds / work if work else 0.0


def _is_screening_over(history: History, timer: SearchTimer | None) -> bool:
    if timer is None or len(history.revealed) < MIN_SCREENED_TRIALS:
        return False
    return timer.clock() >= SCREENING_FRACTION * timer.limit


def _estimate_trial_work(history: History, trial: int) -> float:
    return history.context.estimate_work(history.get_point(trial))


def _sum_scaled_work(history: History, lineages: list[Lineage]) -> float:
    scaled_trials = (trial for lineage in lineages for trial in lineage[1:])
    return sum(_estimate_trial_work(history, trial) for trial in scaled_trials)


def _is_scaling_ineffective(lineages: list[Lineage], costs: dict[int, float]) -> bool:
    """Whether some scaled trials have finished, and none has clearly beaten its origin."""
    gains = [
        compute_relative_gap(costs[origin], costs[trial])
        for origin, *scaled_trials in lineages
        for trial in scaled_trials
        if origin in costs and trial in costs
    ]
    return bool(gains) and not any(gain >= MIN_RELATIVE_GAIN for gain in gains)


def _list_scalable_trials(lineages: list[Lineage], costs: dict[int, float]) -> list[int]:
    """The largest trial of each leading lineage that scaling has not made worse, best first."""
    all_costs = (costs.get(trial, math.inf) for lineage in lineages for trial in lineage)
    best_cost = min(all_costs, default=math.inf)
    priorities = {}
    for lineage in lineages:
        if not all(trial in costs for trial in lineage):
            continue
        gaps = [compute_relative_gap(costs[trial], best_cost) for trial in lineage]
        if gaps[-1] <= min(min(gaps) + GAP_TOLERANCE, MAX_RELATIVE_GAP):
            priorities[lineage[-1]] = gaps[-1] + GAP_TOLERANCE * len(lineage)
    return sorted(priorities, key=priorities.__getitem__)
