"""Selecting the curve among the candidates, or explaining why that is impossible."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count
from mltune.core.types import Array
from mltune.script.metrics.candidates import Candidate, find_candidates
from mltune.script.metrics.reports import LINE, PRECEDING_EPOCH, Report
from mltune.script.metrics.values import find_regex

MAX_SHOWN_CANDIDATES = 8
SHOWN_TEXT_LENGTH = 160
_VALUE_GROUP = r"(\S+)"
_ASSIGNMENT = re.compile(r"[=:]\s*(?:[\w.]*\(|\W)?$")


class AmbiguousMetric(InputError):
    """The reports give no curve that agrees with the budget, or several."""


def infer_curve(
    name: str,
    reports: Sequence[Report],
    budget: int | None,
    counts_units: bool,
    prefers_summary: bool = False,
) -> Candidate:
    """Unless `counts_units`, only the score is needed, and `budget` merely breaks ties."""
    candidates = find_candidates(reports, budget)
    curves = _drop_running_bests(candidates)
    if verified := [candidate for candidate in curves if candidate.pattern.is_verified]:
        best_rank = min(map(_get_rank, verified))
        finalists = _drop_duplicates([curve for curve in verified if _get_rank(curve) == best_rank])
    elif counts_units and budget is not None:
        finalists = _select_stopped_early(curves, budget)
    else:
        finalists = _select_unverified(curves, reports, prefers_summary)
    if len(finalists) == 1:
        return finalists[0]
    shown = finalists or _drop_duplicates(candidates)
    raise AmbiguousMetric(_describe_ambiguity(name, shown, candidates, budget, counts_units))


def _drop_running_bests(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drops the cumulative minimum or maximum of another curve, however its name is spelled."""
    curves = [
        candidate
        for candidate in candidates
        if not any(_is_running_best(candidate, other) for other in candidates)
    ]
    return curves or list(candidates)


def _is_running_best(candidate: Candidate, other: Candidate) -> bool:
    if min(len(candidate.steps), len(other.steps)) <= 1 or other.pattern.matches(
        candidate.first_report
    ):
        return False
    values = _get_values(candidate)
    other_values = _get_values(other)
    tolerance = (candidate.first_report.resolution + other.first_report.resolution) / 2
    if _are_close(values, other_values, tolerance):  # every step improved: only the text differs
        return _mentions_best(candidate) and not _mentions_best(other)
    for best_values in (np.fmin.accumulate(other_values), np.fmax.accumulate(other_values)):
        # It is printed either at every step or only at improvements.
        improvements = best_values[np.append(True, best_values[1:] != best_values[:-1])]
        if _are_close(values, best_values, tolerance) or _are_close(
            values, improvements, tolerance
        ):
            return True
    return False


def _get_values(candidate: Candidate) -> Array:
    return np.array([step.report.value for step in candidate.steps])


def _are_close(left: Array, right: Array, tolerance: float) -> bool:
    return len(left) == len(right) and np.allclose(left, right, rtol=0, atol=tolerance * (1 - 1e-6))


def _mentions_best(candidate: Candidate) -> bool:
    return "best" in candidate.first_report.prefix.split()


def _get_rank(candidate: Candidate) -> tuple[bool, bool]:
    """A curve with one report for each step is preferred to a per-batch one."""
    return candidate.pattern.keeps_last, not candidate.first_report.is_exact


def _drop_duplicates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Drops those that only repeat another's values, such as "best so far" lines."""

    def get_priority(candidate: Candidate) -> tuple[int, bool, bool, bool]:
        pattern = candidate.pattern
        lacks_index = pattern.step_key in (LINE, PRECEDING_EPOCH)
        is_bar = candidate.first_report.is_bar
        return -len(candidate.steps), is_bar, lacks_index, pattern.stream != "stdout"

    distinct: list[Candidate] = []
    for candidate in sorted(candidates, key=get_priority):
        if not any(_is_duplicate(candidate, original) for original in distinct):
            distinct.append(candidate)
    return distinct


@np.errstate(invalid="ignore")
def _is_duplicate(candidate: Candidate, original: Candidate) -> bool:
    """Whether each value of `candidate` is one of `original`, up to the printed digits."""
    reports = sorted(
        (step.report for step in original.steps if np.isfinite(step.report.value)),
        key=lambda report: report.value,
    )
    values = np.array([report.value for report in reports])
    for step in candidate.steps:
        index = int(np.searchsorted(values, step.report.value))
        if np.isfinite(step.report.value) and not any(
            abs(report.value - step.report.value)
            <= (report.resolution + step.report.resolution) / 2 * (1 - 1e-6)
            for report in reports[max(index - 1, 0) : index + 1]
        ):
            return False
    return True


def _select_stopped_early(candidates: Sequence[Candidate], budget: int) -> list[Candidate]:
    """A script may stop before its budget. Such a curve scores its trial but is not verified."""
    distinct = _drop_duplicates(candidates)
    if any(len(candidate.steps) > budget for candidate in distinct):
        return []
    curves = [candidate for candidate in distinct if len(candidate.steps) > 1] or distinct
    if len({len(candidate.steps) for candidate in curves}) > 1:
        return curves
    best_rank = min(map(_get_rank, curves))
    return [candidate for candidate in curves if _get_rank(candidate) == best_rank]


def _select_unverified(
    candidates: Sequence[Candidate], reports: Sequence[Report], prefers_summary: bool
) -> list[Candidate]:
    """Exact names count first, then `name: value` and `name=value`, and then plain lines."""

    def get_priority(candidate: Candidate) -> tuple[bool, bool, bool]:
        report = candidate.first_report
        is_assignment = bool(_ASSIGNMENT.search(report.text[: report.span[0]]))
        return not report.is_exact, not is_assignment, report.is_bar

    best_priority = min(map(get_priority, candidates))
    plain = [candidate for candidate in candidates if get_priority(candidate) == best_priority]
    distinct = _drop_duplicates(plain)
    curves = [candidate for candidate in distinct if len(candidate.steps) > 1]
    if len(curves) == 1:
        distinct = [other for other in distinct if not _is_initial_value(other, curves[0])]
    if len(distinct) > 1 or not prefers_summary:
        return distinct
    # A last line that repeats one of the curve's values is the script's own choice of a score.
    summaries = [
        candidate
        for candidate in plain
        if len(candidate.steps) == 1
        and candidate.pattern.suffix is None
        and _is_duplicate(candidate, distinct[0])
        and _is_last_in_stream(candidate.first_report, reports)
    ]
    return summaries[:1] or distinct


def _is_initial_value(candidate: Candidate, curve: Candidate) -> bool:
    report = candidate.first_report
    return (
        len(candidate.steps) == 1
        and report.stream == curve.pattern.stream
        and report.steps[LINE] <= curve.first_report.steps[LINE]
    )


def _is_last_in_stream(report: Report, reports: Sequence[Report]) -> bool:
    return report is next(other for other in reversed(reports) if other.stream == report.stream)


def _describe_ambiguity(
    name: str,
    shown: Sequence[Candidate],
    candidates: Sequence[Candidate],
    budget: int | None,
    counts_units: bool,
) -> str:
    if counts_units and not shown[0].pattern.is_verified:
        lines = [
            f"No curve of `{name}` agrees with objective.budget, which is {budget}. Set the budget "
            "to the number of steps, or select a curve under objective.metrics:"
        ]
    else:
        lines = [f"`{name}` is reported in several ways. Select one under objective.metrics:"]
    for candidate in shown[:MAX_SHOWN_CANDIDATES]:
        report = candidate.steps[-1].report
        others = [
            other.steps[-1].report for other in candidates if not other.pattern.matches(report)
        ]
        regex = suggest_regex(report, others).replace("'", "''")
        start = max(report.span[1] - SHOWN_TEXT_LENGTH, 0)
        text = report.text[start : start + 2 * SHOWN_TEXT_LENGTH].strip()
        lines.append(f"\n  {format_count(len(candidate.steps), 'step')} on {report.stream}: {text}")
        lines.append(f"    metrics: {{{name}: {{regex: '{regex}'}}}}")
    return "\n".join(lines)


def suggest_regex(report: Report, others: Sequence[Report]) -> str:
    """The shortest regex that finds the value of `report`, and no value of `others`."""
    regex = ""
    for regex in _generate_regexes(report):
        compiled = re.compile(regex)
        starts = [occurrence.start for occurrence in find_regex(compiled, report.text)]
        other_texts = {other.text for other in others} - {report.text}
        if starts == [report.span[0]] and not any(
            any(find_regex(compiled, text)) for text in other_texts
        ):
            break
    return regex


def _generate_regexes(report: Report) -> Iterator[str]:
    before = report.text[: report.span[0]]
    starts = [match.start() for match in re.finditer(r"(?<![\w/.-])[^\W\d]", before)]
    for start in reversed(starts):
        yield _generalize(before[start:]) + _VALUE_GROUP
    yield f"^{_generalize(before)}{_VALUE_GROUP}"
    yield f"^{_generalize(before)}{_VALUE_GROUP}{_generalize(report.text[report.span[1] :])}$"


def _generalize(text: str) -> str:
    """A regex for `text` with any numbers and any amount of whitespace."""
    parts = re.split(r"((?<!\w)[-+]?\d[\d.]*(?:e[-+]?\d+)?|\s+)", text)
    regex = _escape(parts[0])
    for variable, literal in zip(parts[1::2], parts[2::2], strict=True):
        regex += (r"\s+" if variable.isspace() else r"\S+") + _escape(literal)
    return regex


def _escape(text: str) -> str:
    return re.escape(text).replace(r"\-", "-")
