"""A job's learning curve and metrics, and the decision to stop it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mltune.core.formatting import format_list
from mltune.core.jobs import METRIC_PREFIX, VALIDATION, FoldResult, Job, JobOutput, Status
from mltune.tuning.objective import Goal

UNNAMED = "value"  # the name of a function's number, if the user gives none
MAX_NAME_COUNT = 50
MAX_STORED_STEPS = 10_000  # of a curve whose steps are not units of the budget
Failure = tuple[Status, str]


def get_metric_names(goal: Goal) -> list[str]:
    """The objective first."""
    others = (name for name, _ in goal.secondary)
    constrained = (constraint.metric for constraint in goal.constraints)
    return list(dict.fromkeys([goal.name, *others, *constrained]))


@dataclass
class Curve:
    """With `counts_units`, the steps of the curve measure the budget."""

    goal: Goal
    job: Job
    full_budget: int
    counts_units: bool
    scores_best: bool = False
    can_stop: bool = True
    values: list[float] = field(default_factory=list)
    units: list[float] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)  # the latest value of each name
    stopped: bool = False  # before the full budget: pruned, diverged, or paused at a rung
    _best_cost: float = math.inf
    _scored_metrics: Mapping[str, float] = field(default_factory=dict)

    def add_report(self, report: float | Mapping[str, float]) -> None:
        """Of a function: the objective's value, or a dict that may hold it."""
        metrics = self._name_metrics(report)
        if not self.stopped:
            self.update_metrics(metrics)
            if self.goal.name in metrics:
                self.add_step(len(self.values) + 1, metrics)

    def add_result(self, result: float | Mapping[str, float]) -> None:
        """A function's return value, which overrides its reports as the score."""
        if not self.values:  # it has trained in full, whatever the budget
            self.counts_units = False
            self.full_budget = 0
            self.add_report(result)
        elif not self.stopped:
            metrics = self._name_metrics(result)
            self.update_metrics(metrics)
            if not self.scores_best:
                self._scored_metrics = {**self._scored_metrics, **metrics}

    def _name_metrics(self, report: float | Mapping[str, float]) -> dict[str, float]:
        if not isinstance(report, Mapping):
            return {self.goal.name: report}
        spellings = {name.lower(): name for name in reversed(get_metric_names(self.goal))}
        metrics = {spellings.get(name.lower(), name): value for name, value in report.items()}
        if self.goal.name == UNNAMED and metrics:
            return {UNNAMED: next(iter(metrics.values()))} | metrics
        return metrics

    def update_metrics(self, metrics: Mapping[str, float]) -> None:
        required = get_metric_names(self.goal)
        for name, value in metrics.items():
            if name in required or name in self.metrics or len(self.metrics) < MAX_NAME_COUNT:
                self.metrics[name] = value

    def add_step(self, unit: float, metrics: Mapping[str, float]) -> None:
        """`metrics` has the objective, and whatever was reported together with it."""
        if self.stopped:
            return
        value = metrics[self.goal.name]
        if not self.counts_units:
            del self.values[MAX_STORED_STEPS - 1 :], self.units[MAX_STORED_STEPS - 1 :]
        self.values.append(value)
        self.units.append(unit)
        cost = self.goal.sign * value
        if not self.scores_best or cost < self._best_cost or self._best_cost == math.inf:
            self._scored_metrics = metrics
        self._best_cost = min(self._best_cost, cost)
        if self.can_stop and self.counts_units and unit < self.full_budget:
            cutoffs = self.job.cutoffs[len(self.values) - 1 : len(self.values)]
            is_pruned = any(self._best_cost > cutoff for cutoff in cutoffs)
            self.stopped = is_pruned or unit >= self.job.budgets[-1] or math.isnan(value)

    def build_output(self, seconds: float, failure: Failure | None = None) -> JobOutput:
        self.update_metrics(self._scored_metrics)
        score = self._scored_metrics.get(self.goal.name, math.nan)
        budget = self.job.budgets[-1]
        if self.counts_units:
            units = np.array(self.units, float)
            spent = self.units[-1] if self.units else 0
        else:
            start = max(budget - len(self.values), 0)
            units = np.linspace(start, budget, len(self.values) + 1)[1:]
            spent = budget
        is_partial = self.stopped or (not self.counts_units and budget < self.full_budget)
        status, note = failure or self._get_status(is_partial)
        scores = {METRIC_PREFIX + name: value for name, value in self.metrics.items()} | {
            VALIDATION: score
        }
        curve = np.column_stack([units, np.full(len(units), np.nan), self.values])
        return JobOutput(FoldResult(status, spent, spent, scores, seconds, note), curve)

    def _get_status(self, is_partial: bool) -> tuple[Status, str]:
        others = [] if is_partial else [name for name, _ in self.goal.secondary]
        for name in (self.goal.name, *others):
            if name not in self.metrics or not self.values:
                reported = [other for other in self.metrics if other != name]
                detail = f", only {format_list(reported)}" if reported else ""
                return "failed", f"it reported no {name}{detail}"
            if not math.isfinite(self.metrics[name]):
                return "diverged", f"{name} is {self.metrics[name]}"
        return "pruned" if is_partial else "complete", ""
