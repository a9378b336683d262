"""From the output of one attempt at a job to its curve."""

import json
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from mltune.script.curve import Curve, get_metric_names
from mltune.script.metrics import store
from mltune.script.metrics.candidates import Candidate
from mltune.script.metrics.files import MetricFile
from mltune.script.metrics.inference import AmbiguousMetric, infer_curve
from mltune.script.metrics.pattern import CurveBuilder, Step, apply_pattern
from mltune.script.metrics.reports import Report, StreamParser
from mltune.script.options import ObjectiveOptions
from mltune.script.output import FrameSplitter
from mltune.script.process import STDERR, STDOUT
from mltune.script.standalone.call_function import REPORT_PREFIX, RESULT_PREFIX
from mltune.script.template import flatten_config

MAX_EXTRA_REPORTS = 200_000  # of one pattern, beyond the budget
FILE_POLL_FRACTION = 0.05  # of the time, at most, is spent on reading a metric's file


class OutputReader(Protocol):
    curve: Curve  # so far; the job is stopped once `curve.stopped`

    def feed(self, stream: str, chunk: bytes) -> None: ...

    def finish(self, has_succeeded: bool) -> Curve: ...


class FunctionReader:
    """Reads the messages of `standalone/call_function.py`."""

    def __init__(self, curve: Curve) -> None:
        self.curve = curve
        self._splitter = FrameSplitter()

    def feed(self, stream: str, chunk: bytes) -> None:
        for frame in self._splitter.feed(chunk) if stream == STDOUT else ():
            if frame.text.startswith(REPORT_PREFIX):
                self.curve.add_report(json.loads(frame.text.removeprefix(REPORT_PREFIX)))
            elif frame.text.startswith(RESULT_PREFIX):
                self.curve.add_result(json.loads(frame.text.removeprefix(RESULT_PREFIX)))

    def finish(self, has_succeeded: bool) -> Curve:
        return self.curve


class CommandReader:
    """Prunes only by a verified pattern. Without a `run_directory`, nothing is inferred."""

    def __init__(
        self,
        curve: Curve,
        options: ObjectiveOptions,
        files: Mapping[str, MetricFile],
        run_directory: Path | None,
        reports_path: Path | None = None,
    ) -> None:
        self.curve = curve
        self._options = options
        self._files = files
        self._run_directory = run_directory
        self._reports_path = reports_path
        self._name = curve.goal.name
        sources = options.metrics or {}
        regexes = {name: source.regex for name, source in sources.items() if source.regex}
        names = list(dict.fromkeys([*get_metric_names(curve.goal), *sources]))
        config = dict(flatten_config(curve.job.config))
        config_text = " ".join(value for value in config.values() if isinstance(value, str))
        self._ignored_names = (config.keys() - set(names)) | files.keys()
        self._parsers = {
            stream: StreamParser(stream, names, regexes, config_text) for stream in (STDOUT, STDERR)
        }
        self._reports: list[Report] = []
        self._report_counts: Counter[tuple[str, str]] = Counter()
        self._earlier_reports = store.load_reports(reports_path) if reports_path else []
        self._next_poll_time = 0.0
        self._inferred = store.InferredMetric.load(run_directory) if run_directory else None
        self._builder = None
        if self._inferred and self._inferred.pattern.is_verified and curve.counts_units:
            self._builder = CurveBuilder(self._inferred.pattern)

    def feed(self, stream: str, chunk: bytes) -> None:
        reports = list(self._parsers[stream].feed(chunk))
        if self._name in self._files:
            reports = self._poll_file()
        if reports and self._reports_path:
            store.append_reports(self._reports_path, reports)
        for report in reports:
            self._add_report(report)

    def _poll_file(self) -> list[Report]:
        if self._builder is None or (start := time.monotonic()) < self._next_poll_time:
            return []
        reports = self._files[self._name].read_reports(is_final=False)
        self._next_poll_time = start + (time.monotonic() - start) / FILE_POLL_FRACTION
        return reports[len(self._reports) :]

    def _add_report(self, report: Report) -> None:
        if self._earlier_reports and not self._reports:
            self._replay_earlier_reports(report)
        pattern = report.stream, report.prefix
        self._report_counts[pattern] += 1
        is_full = self._report_counts[pattern] > self.curve.full_budget + MAX_EXTRA_REPORTS
        if is_full and (self._reports[-1].stream, self._reports[-1].prefix) == pattern:
            self._reports.pop()
        self._reports.append(report)
        self._add_live_steps(report)

    def _replay_earlier_reports(self, first_report: Report) -> None:
        """Without a step index, it is unknown whether the script has resumed or restarted."""
        if store.find_step_key(first_report) is None:
            self._builder = None
        for report in store.splice_reports(self._earlier_reports, [first_report])[:-1]:
            self._add_live_steps(report)

    def _add_live_steps(self, report: Report) -> None:
        for step in self._builder.add(report) if self._builder else ():
            self._add_step(self.curve, step)

    def _add_step(self, curve: Curve, step: Step) -> None:
        metrics = self._drop_ignored(self._parsers[STDOUT].find_metrics(step.report.text))
        curve.add_step(step.unit, metrics | {self._name: step.report.value})

    def _drop_ignored(self, metrics: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in metrics.items() if name not in self._ignored_names}

    def finish(self, has_succeeded: bool) -> Curve:
        """Raises `AmbiguousMetric` if the pattern cannot be inferred."""
        curve = self.curve
        if has_succeeded and not curve.stopped and self._run_directory is not None:
            if self._name in self._files:
                self._reports = self._files[self._name].read_reports(is_final=True)
            curve = Curve(
                curve.goal, curve.job, curve.full_budget, curve.counts_units, curve.scores_best
            )
            curve.can_stop = False
            for step in self._resolve_steps():
                self._add_step(curve, step)
        stdout = self._parsers[STDOUT]
        stderr = self._parsers[STDERR]
        for metrics in (stderr.bar_metrics, stdout.bar_metrics, stderr.metrics, stdout.metrics):
            curve.update_metrics(self._drop_ignored(metrics))
        for name, file in self._files.items():
            if reports := file.read_reports(is_final=True):
                curve.update_metrics({name: reports[-1].value})
        return curve

    def _resolve_steps(self) -> list[Step]:
        """A script that was interrupted has either resumed or restarted."""
        if not self._earlier_reports:
            return self._select_steps(self._reports)
        try:
            steps = self._select_steps(store.splice_reports(self._earlier_reports, self._reports))
        except AmbiguousMetric:
            return self._select_steps(self._reports)
        if self.curve.counts_units and steps and steps[-1].unit > self.curve.full_budget:
            return self._select_steps(self._reports) or steps
        return steps

    def _select_steps(self, reports: Sequence[Report]) -> list[Step]:
        inferred = self._inferred
        if inferred is None:
            return self._infer_and_save(reports).steps if reports else []
        steps = apply_pattern(inferred.pattern, reports)
        is_complete = (
            inferred.pattern.is_verified and steps and steps[-1].unit == self.curve.full_budget
        )
        if is_complete or (steps and not self.curve.counts_units):
            return steps
        # The script stopped early, or this config changes the text of its lines.
        rejected = set(map(tuple, inferred.rejected))
        eligible = [report for report in reports if (report.stream, report.prefix) not in rejected]
        try:
            candidate = self._infer(eligible) if eligible else None
        except AmbiguousMetric:
            return steps
        if candidate is None or (steps and not candidate.pattern.is_verified):
            return steps
        if candidate.pattern.is_verified and not inferred.pattern.is_verified:
            self._save(candidate, reports)
        return candidate.steps

    def _infer(self, reports: Sequence[Report]) -> Candidate:
        budget = int(self.curve.job.budgets[-1]) if self._options.budget else None
        if self.curve.counts_units:
            budget = self.curve.full_budget
        prefers_summary = self._options.score is None
        return infer_curve(self._name, reports, budget, self.curve.counts_units, prefers_summary)

    def _infer_and_save(self, reports: Sequence[Report]) -> Candidate:
        candidate = self._infer(reports)
        if not self.curve.counts_units:  # later jobs have other budgets
            candidate = replace(candidate, pattern=replace(candidate.pattern, max_steps=None))
        self._save(candidate, reports)
        return candidate

    def _save(self, candidate: Candidate, reports: Sequence[Report]) -> None:
        assert self._run_directory is not None
        inferred = store.InferredMetric.from_candidate(candidate, reports, self.curve.counts_units)
        inferred.save(self._run_directory)
