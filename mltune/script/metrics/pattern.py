"""The pattern that selects a curve from a command's reports, and its application."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mltune.script.metrics.reports import LINE, Report


@dataclass(frozen=True)
class CurvePattern:
    stream: str
    prefix: str | None  # None matches any
    suffix: str | None = None
    step_key: str = LINE
    keeps_last: bool = False  # a step has several reports, and the last one is its value
    skips_zero: bool = False  # step 0 is an evaluation before training
    max_steps: int | None = None  # further reports repeat the last step
    # With None, each step is one unit of the budget. Otherwise its index plus this is its unit.
    unit_offset: int | None = None
    is_verified: bool = False  # it gave a curve that agreed with the budget

    def matches(self, report: Report) -> bool:
        return (
            report.stream == self.stream
            and self.prefix in (None, report.prefix)
            and self.suffix in (None, report.suffix)
            and self.step_key in report.steps
        )


class Step(NamedTuple):
    unit: float
    report: Report


class CurveBuilder:
    """Applies a pattern to reports as they arrive."""

    def __init__(self, pattern: CurvePattern) -> None:
        self._pattern = pattern
        self._step_count = 0
        self._index = -1.0
        self._pending: Report | None = None

    def add(self, report: Report) -> Iterator[Step]:
        """Yields the steps that `report` completes."""
        pattern = self._pattern
        if not pattern.matches(report):
            return
        index = report.steps[pattern.step_key]
        if index < self._index or (index == 0 and pattern.skips_zero):
            return
        if index > self._index:
            yield from self.finish()
        elif self._pending is None or not (
            pattern.keeps_last or report.steps[LINE] == self._pending.steps[LINE]
        ):
            return
        self._index = index
        self._pending = report
        if report.ends_line and not pattern.keeps_last:
            yield from self.finish()

    def finish(self) -> Iterator[Step]:
        report = self._pending
        self._pending = None
        if report is None or self._step_count == self._pattern.max_steps:
            return
        self._step_count += 1
        offset = self._pattern.unit_offset
        yield Step(self._step_count if offset is None else self._index + offset, report)


def apply_pattern(pattern: CurvePattern, reports: Iterable[Report]) -> list[Step]:
    builder = CurveBuilder(pattern)
    steps = [step for report in reports for step in builder.add(report)]
    return [*steps, *builder.finish()]
