"""A read-only view of a journal's jobs, grouped by trial."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from mltune.core.formatting import format_list
from mltune.core.jobs import METRIC_PREFIX, VALIDATION, FoldResult, Request, Status
from mltune.core.types import Json
from mltune.storage.journal import Journal
from mltune.tuning.objective import Goal
from mltune.tuning.pareto import find_non_dominated


@dataclass(frozen=True)
class TrialResult:
    """A request's result over all folds."""

    request: Request
    folds: tuple[FoldResult, ...]
    status: Status
    cost: float = math.inf
    note: str = ""
    feasible: bool = True
    seed_count: int = 1  # under `Goal.repeats`: the trials averaged here, or 0 for a repeat
    other_costs: tuple[float, ...] = ()  # of `Goal.secondary`, once it is complete

    @property
    def trial(self) -> int:
        return self.request.trial

    @property
    def budget(self) -> float:
        return max(fold.spent for fold in self.folds)

    def get_score(self, name: str = VALIDATION) -> float:
        return _compute_fold_mean(self.folds, name) if self.cost < math.inf else math.nan

    @property
    def metrics(self) -> dict[str, float]:
        """The objective's metrics other than the validation and training scores."""
        names = (name for name in self.folds[0].scores if name.startswith(METRIC_PREFIX))
        return {
            name.removeprefix(METRIC_PREFIX): _compute_fold_mean(self.folds, name) for name in names
        }

    @property
    def is_paused(self) -> bool:
        """Whether it can be continued. A request for the full budget is pruned permanently."""
        return self.status == "pruned" and self.request.rung_denominator > 1

    @property
    def score_sd(self) -> float:
        mean = self.get_score()
        scores = [fold.scores.get(VALIDATION, math.nan) for fold in self.folds]
        squares = [(score - mean) ** 2 for score in scores if not math.isnan(score)]
        return math.sqrt(sum(squares) / (len(squares) - 1)) if len(squares) > 1 else math.nan

    @property
    def sort_key(self) -> tuple[float, int, int, float, tuple[float, ...], int]:
        """Complete trials first, then by the budget reached; secondary goals break ties.

        So the first trial in this order is on the Pareto front, if that is not empty.
        """
        pruned = self.request.rung_denominator if self.is_paused else 1 + 1 / (1 + self.budget)
        stage = {"complete": float(not self.feasible), "pruned": pruned}.get(self.status, math.inf)
        missing_goals = sum(not math.isfinite(cost) for cost in self.other_costs)
        tiebreak = () if missing_goals else self.other_costs
        return stage, missing_goals, -self.seed_count, self.cost, tiebreak, self.trial


class Results:
    def __init__(self, journal: Journal, folds: int, goal: Goal) -> None:
        self.folds = folds
        self.goal = goal
        self.configs: dict[int, Json] = {}
        self.by_request: dict[Request, TrialResult] = {}
        self.latest: dict[int, TrialResult] = {}  # by trial
        self.incumbent: TrialResult | None = None
        self.seconds: dict[int, float] = defaultdict(float)
        self._journal = journal
        self._read_job_count = 0
        # By (trial, fold), then by budget rung_denominator.
        self._fold_results: dict[tuple[int, int], dict[int, FoldResult]] = defaultdict(dict)
        self.refresh()

    def refresh(self) -> None:
        """Reads the jobs that were added to the journal since the last call."""
        for request, fold, config, job in self._journal.read_jobs(after=self._read_job_count):
            self._read_job_count += 1
            self.configs[request.trial] = config
            self._fold_results[request.trial, fold][request.rung_denominator] = job
            self.seconds[request.trial] += job.seconds
            if (result := self.get_result(request)) is None:
                continue
            self.by_request[request] = result
            previous = self.latest.get(request.trial)
            if previous is None or (previous.status == "pruned" and request < previous.request):
                self.latest[request.trial] = result
                self._update_incumbent(result)
        if self.goal.repeats > 1 and self.incumbent:
            self.incumbent = self.rank_trials()[0]

    def _update_incumbent(self, result: TrialResult) -> None:
        if self.incumbent and self.incumbent.trial == result.trial and result.cost == math.inf:
            self.incumbent = None  # it failed at a higher rung
            result = self.rank_trials()[0]
        is_better = not self.incumbent or result.sort_key < self.incumbent.sort_key
        if result.cost < math.inf and is_better:
            self.incumbent = result

    def get_fold_result(self, request: Request, fold: int) -> FoldResult | None:
        """A fold that has ended, or has reached a larger budget, also satisfies `request`."""
        results = self._fold_results.get((request.trial, fold), {})
        sufficient = [
            rung_denominator
            for rung_denominator, result in results.items()
            if rung_denominator <= request.rung_denominator or result.status != "pruned"
        ]
        return results.get(request.rung_denominator) or results.get(max(sufficient, default=0))

    def get_result(self, request: Request) -> TrialResult | None:
        if request in self.by_request:
            return self.by_request[request]
        folds = tuple(
            filter(None, (self.get_fold_result(request, fold) for fold in range(self.folds)))
        )
        if len(folds) < self.folds:
            return None
        for fold in folds:
            if fold.status not in ("complete", "pruned"):
                return TrialResult(request, folds, fold.status, note=fold.note)
        if math.isnan(score := _compute_fold_mean(folds, VALIDATION)):
            note = f"{self.goal.name} is undefined for its validation predictions"
            return TrialResult(request, folds, "failed", note=note)
        status: Status = (
            "complete" if all(fold.status == "complete" for fold in folds) else "pruned"
        )
        result = TrialResult(request, folds, status, self.goal.sign * score)
        if status == "complete":
            result = replace(result, other_costs=self.get_costs(result)[1:])
        violated = [
            str(constraint)
            for constraint in self.goal.constraints
            if not constraint.is_met(result.metrics)
        ]
        if violated and status == "complete":
            return replace(result, feasible=False, note=f"misses {', '.join(violated)}")
        return replace(result, note=next((fold.note for fold in folds if fold.note), ""))

    def list_pauses(self, request: Request, folds: Iterable[int] | None = None) -> list[int]:
        """The budget divisors at which the trial paused before `request`, in training order."""
        paused = {
            rung_denominator
            for fold in (range(self.folds) if folds is None else folds)
            for rung_denominator, job in self._fold_results.get((request.trial, fold), {}).items()
            if rung_denominator > request.rung_denominator and job.status == "pruned"
        }
        return sorted(paused, reverse=True)

    def rank_trials(self) -> list[TrialResult]:
        results = self._average_repeats() if self.goal.repeats > 1 else self.latest.values()
        return sorted(results, key=lambda result: result.sort_key)

    def _average_repeats(self) -> Iterator[TrialResult]:
        """The first complete trial of result config carries the mean over its complete trials."""
        by_config: dict[str, list[TrialResult]] = defaultdict(list)
        for trial, result in sorted(self.latest.items()):
            if result.status == "complete":
                by_config[repr(self.configs[trial])].append(result)
            else:
                yield result
        for first, *repeats in by_config.values():
            yield self._average_seeds([first, *repeats]) if repeats else first
            for repeat in repeats:
                yield replace(repeat, seed_count=0, note=f"repeat of trial {first.trial}")

    def _average_seeds(self, results: list[TrialResult]) -> TrialResult:
        mean = TrialResult(
            request=results[0].request,
            folds=tuple(fold for result in results for fold in result.folds),
            status="complete",
            cost=fmean(result.cost for result in results),
            note=f"mean of trials {format_list(result.trial for result in results)}",
            feasible=all(result.feasible for result in results),
            seed_count=len(results),
        )
        return replace(mean, other_costs=self.get_costs(mean)[1:])

    @property
    def best_trial(self) -> TrialResult | None:
        incumbent = self.incumbent
        return (
            incumbent
            if incumbent and incumbent.status == "complete" and incumbent.feasible
            else None
        )

    def get_costs(self, result: TrialResult) -> tuple[float, ...]:
        """The cost of every goal, starting with the primary one."""
        others = (sign * result.metrics.get(name, math.nan) for name, sign in self.goal.secondary)
        return result.cost, *others

    def get_pareto_front(self) -> list[TrialResult]:
        """The non-dominated trials, sorted by the primary goal."""
        eligible = [
            result
            for result in self.rank_trials()
            if result.status == "complete" and result.feasible
        ]
        max_seed_count = max((result.seed_count for result in eligible), default=1)
        eligible = [result for result in eligible if result.seed_count == max_seed_count]
        return [
            eligible[index]
            for index in find_non_dominated(np.array([*map(self.get_costs, eligible)]))
        ]


def _compute_fold_mean(folds: Iterable[FoldResult], name: str) -> float:
    return average_defined([fold.scores.get(name, math.nan) for fold in folds])


def average_defined(scores: list[float]) -> float:
    """The mean without NaNs. A fold with one class has no AUC, but the others rank the trial."""
    defined = [score for score in scores if not math.isnan(score)]
    return fmean(defined) if defined else math.nan
