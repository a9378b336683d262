"""Distinguishes a broken environment from failing configs, so that it consumes no trials."""

import re
from dataclasses import dataclass, field

from mltune.core.jobs import FoldResult, Job, Request
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.study import Study

MAX_SIMILAR_FAILURES = 5
MIN_TRAILING_FAILURES = 2  # at the end of a search, these many are checked too


class Outage(Exception):
    """`failures` are the last jobs in the journal."""

    def __init__(self, failures: list[TrialResult], control_trial: int | None = None) -> None:
        super().__init__(failures, control_trial)
        self.failures = failures
        self.control_trial = control_trial  # it succeeded earlier, and its config now fails


def _get_signature(result: TrialResult | FoldResult) -> tuple[str, str]:
    return result.status, re.sub(r"0x[\da-f]+|[\d.e+-]*\d", "", result.note)


def _find_failure_streak(results: Results) -> list[TrialResult]:
    """The latest consecutive failures that have one signature, latest first."""
    streak: list[TrialResult] = []
    for result in reversed(results.by_request.values()):
        if result.status not in ("failed", "timeout"):
            break
        if streak and _get_signature(result) != _get_signature(streak[0]):
            break
        streak.append(result)
    return streak


@dataclass
class OutageDetector:
    """After a streak of failures, runs a config that has succeeded before, as a control."""

    _checked_job_count: int = 0
    _cleared: set[Request] = field(default_factory=set)  # failures that their configs explain

    def check_study(self, study: Study, min_failures: int = MAX_SIMILAR_FAILURES) -> None:
        """Raises `Outage`."""
        results = study.results
        if len(results.by_request) == self._checked_job_count:
            return
        self._checked_job_count = len(results.by_request)
        streak = _find_failure_streak(results)
        if sum(failure.request not in self._cleared for failure in streak) < min_failures:
            return
        if (incumbent := results.incumbent) is None:
            if len(streak) == len(results.latest) >= MAX_SIMILAR_FAILURES:
                raise Outage(streak)
            return
        workload = study.objective.get_workload(config := results.configs[incumbent.trial])
        job = Job(
            config=config,
            fold=None,
            budgets=(workload.get_budget(streak[0].request.rung_denominator),),
            isolated=workload.isolated,
            timeout=study.options.trial_timeout,
            trial=streak[0].trial,
        )
        (output,) = study.run_jobs([job], deadline=study.options.time or float("inf"))
        if output is not None and output.result.status in ("failed", "timeout"):
            raise Outage([f for f in streak if f.request not in self._cleared], incumbent.trial)
        self._cleared.update(failure.request for failure in streak)

    def check_finished_study(self, study: Study) -> None:
        self._checked_job_count = 0
        self.check_study(study, MIN_TRAILING_FAILURES)
