"""The curves that a trial's reports could form, each checked against the budget."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mltune.script.metrics.pattern import CurvePattern, Step, apply_pattern
from mltune.script.metrics.reports import COUNTER, EPOCH, LINE, PRECEDING_EPOCH, Report

MAX_SUFFIX_COUNT = 4  # more are variable text, and not labels such as "(train)" and "(val)"
INTERVAL_TOLERANCE = 0.1  # fractional epochs are printed rounded


@dataclass(frozen=True)
class Candidate:
    pattern: CurvePattern
    steps: list[Step]

    @property
    def first_report(self) -> Report:
        return self.steps[0].report


def find_candidates(reports: Sequence[Report], budget: int | None) -> list[Candidate]:
    """One for each group of reports with a common pattern, in order of appearance."""
    groups: dict[CurvePattern, list[Report]] = defaultdict(list)
    for report in reports:
        groups[CurvePattern(report.stream, report.prefix)].append(report)
    for pattern, members in list(groups.items()):
        suffixes = {report.suffix for report in members}
        if 1 < len(suffixes) <= MAX_SUFFIX_COUNT and not members[0].is_bar:
            for report in members:
                groups[replace(pattern, suffix=report.suffix)].append(report)
    candidates = [_build_candidate(pattern, members, budget) for pattern, members in groups.items()]
    return [*candidates, *_merge_variants(reports, budget)]


def _merge_variants(reports: Sequence[Report], budget: int | None) -> Iterator[Candidate]:
    """Lines whose text varies, as with a "new best" marker, while their epochs increase."""
    for stream in dict.fromkeys(report.stream for report in reports):
        pattern = CurvePattern(stream, None, step_key=EPOCH)
        members = [report for report in reports if pattern.matches(report)]
        is_increasing = all(a.steps[EPOCH] < b.steps[EPOCH] for a, b in pairwise(members))
        if is_increasing and len({report.prefix for report in members}) > 1:
            yield _verify(pattern, members, budget)


def _build_candidate(pattern: CurvePattern, reports: list[Report], budget: int | None) -> Candidate:
    """Uses the step index that agrees with the budget, or else the most specific one."""
    keys = {key for report in reports for key in report.steps} - {LINE}
    candidates = []
    has_repeated_step = False
    for key in sorted(keys, key=lambda key: (key == PRECEDING_EPOCH, key != EPOCH, key)):
        indexed = [report for report in reports if key in report.steps]
        indices = [report.steps[key] for report in indexed]
        step_count = len(set(indices))
        # The last report may repeat an earlier step, such as the best one.
        if step_count == 1 or any(a > b for a, b in pairwise(indices[:-1])):
            continue
        line_count = len({(report.steps[key], report.steps[LINE]) for report in indexed})
        is_live_bar = key != PRECEDING_EPOCH and any(report.is_bar for report in indexed)
        keeps_last = is_live_bar or line_count >= 2 * step_count - 1
        has_repeated_step |= line_count == step_count + 1 and not keeps_last
        indexed_pattern = replace(pattern, step_key=key, keeps_last=keeps_last)
        candidates.append(_verify(indexed_pattern, indexed, budget))
    if not has_repeated_step:
        candidates.append(_verify(pattern, reports, budget))
    verified = [candidate for candidate in candidates if candidate.pattern.is_verified]
    if not reports[0].is_bar:
        verified.sort(key=lambda candidate: candidate.pattern.keeps_last)
    return (verified or candidates)[0]


def _verify(pattern: CurvePattern, reports: list[Report], budget: int | None) -> Candidate:
    steps = apply_pattern(pattern, reports)
    if budget is not None and (adjusted := _match_budget(pattern, steps, budget)):
        pattern = replace(adjusted, is_verified=True)
        steps = apply_pattern(pattern, reports)
    return Candidate(pattern, steps)


def _match_budget(pattern: CurvePattern, steps: list[Step], budget: int) -> CurvePattern | None:
    """`pattern`, adjusted so that its curve spans the budget; None if it cannot."""
    if len(steps) == budget:
        return pattern
    indices = [step.report.steps[pattern.step_key] for step in steps]
    has_index = pattern.step_key != LINE
    if len(steps) == budget + 1:
        is_repeated = steps[-1].report.value == steps[-2].report.value
        starts_at_zero = has_index and indices[0] == 0
        if is_repeated and (not starts_at_zero or steps[0].report.is_bar):
            return replace(pattern, max_steps=budget)
        if starts_at_zero:
            return replace(pattern, skips_zero=True)
    # A bar is redrawn by the clock, so the indices that it shows differ between trials.
    is_throttled = pattern.step_key == COUNTER and steps[0].report.is_bar
    if not has_index or is_throttled or np.count_nonzero(indices) <= 1:
        return None
    # Reports at a regular interval, such as every 250 iterations. The first and last may differ.
    intervals = np.diff(indices)
    interval = float(np.median(intervals))
    if not np.allclose(intervals[1:-1], interval, rtol=INTERVAL_TOLERANCE):
        return None
    if indices[-1] == budget:
        return replace(pattern, unit_offset=0, skips_zero=True)
    if interval > 1 and budget - interval <= indices[-1] < budget:
        return replace(pattern, unit_offset=int(indices[0] == 0 or indices[-1] == budget - 1))
    return None
