"""The inferred pattern of a run, and the reports of an interrupted trial."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mltune.script.metrics.candidates import Candidate
from mltune.script.metrics.pattern import CurvePattern
from mltune.script.metrics.reports import COUNTER, EPOCH, LINE, PRECEDING_EPOCH, Report
from mltune.script.trial_directory import DIRECTORY_NAME
from mltune.storage.files import write_atomic

FILE_NAME = "metric.json"
SAMPLE_STEP_COUNT = 5  # from each end of the curve


@dataclass(frozen=True)
class InferredMetric:
    pattern: CurvePattern
    rejected: list[list[str]]  # the stream and prefix of each other pattern
    counts_units: bool
    step_count: int
    samples: list[tuple[float, float, str]]  # the unit, value and line of some steps

    @classmethod
    def from_candidate(
        cls, candidate: Candidate, reports: Sequence[Report], counts_units: bool
    ) -> InferredMetric:
        accepted = {(r.stream, r.prefix) for r in reports if candidate.pattern.matches(r)}
        rejected = {(report.stream, report.prefix) for report in reports} - accepted
        steps = candidate.steps
        shown = steps[:SAMPLE_STEP_COUNT] + steps[SAMPLE_STEP_COUNT:][-SAMPLE_STEP_COUNT:]
        samples = [(step.unit, step.report.value, step.report.text.strip()) for step in shown]
        return cls(
            candidate.pattern, sorted(map(list, rejected)), counts_units, len(steps), samples
        )

    @classmethod
    def load(cls, run_directory: Path) -> InferredMetric | None:
        try:
            fields = json.loads((run_directory / DIRECTORY_NAME / FILE_NAME).read_bytes())
            return cls(**fields | {"pattern": CurvePattern(**fields["pattern"])})
        except OSError, ValueError, TypeError, KeyError:
            return None

    def save(self, run_directory: Path) -> None:
        text = json.dumps(asdict(self), indent=1)
        write_atomic(run_directory / DIRECTORY_NAME / FILE_NAME, text, durable=False)


def append_reports(path: Path, reports: Iterable[Report]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(vars(report)) + "\n" for report in reports)


def load_reports(path: Path) -> list[Report]:
    reports = []
    with suppress(OSError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):  # a crash may have truncated it
                reports.append(Report(**json.loads(line)))
    return reports


def find_step_key(report: Report) -> str | None:
    """The most specific index that `report` has."""
    keys = report.steps.keys() - {LINE}
    return min(
        keys, key=lambda k: (k == COUNTER, k == PRECEDING_EPOCH, k != EPOCH, k), default=None
    )


def splice_reports(earlier: Sequence[Report], later: Sequence[Report]) -> list[Report]:
    """Joins two attempts. A step that both report is taken from the later one."""
    if not earlier:
        return list(later)
    if later and (key := find_step_key(later[0])):
        start = later[0].steps[key]
        earlier = [report for report in earlier if report.steps.get(key, start) < start]
    offset = max((report.steps[LINE] for report in earlier), default=-1) + 1
    shifted = [replace(r, steps={**r.steps, LINE: r.steps[LINE] + offset}) for r in later]
    return [*earlier, *shifted]
