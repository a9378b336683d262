"""Conditions on metrics, used as CI gates and as search constraints."""

import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mltune.core.exceptions import InputError, RequirementNotMet
from mltune.core.formatting import format_list, quote_value

MODEL_COSTS = ("latency_ms", "size_mb")  # single-row prediction latency, and size on disk
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Requirement:
    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, text: str, source: str = "--require") -> Requirement:
        number = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
        if not (match := re.fullmatch(rf"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*({number})\s*", text)):
            detail = 'write it like "rmse<0.5" or "accuracy>=0.9".'
            raise InputError(f"{source} {quote_value(text)}: {detail}")
        return cls(match[1].lower(), match[2], float(match[3]))

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{self.bound:g}"

    def get_value(self, metrics: Mapping[str, float | None]) -> float:
        """Returns the value of `self.metric` (case-insensitive), or NaN if it is missing."""
        matches = (value for name, value in metrics.items() if name.lower() == self.metric)
        value = next(matches, None)
        return math.nan if value is None else value

    def is_met(self, metrics: Mapping[str, float | None]) -> bool:
        return _COMPARISONS[self.comparison](self.get_value(metrics), self.bound)

    def compute_violation(self, metrics: Mapping[str, float | None]) -> float:
        """Returns the signed distance from `bound`, which is positive if it is violated."""
        return (self.get_value(metrics) - self.bound) * (1 if "<" in self.comparison else -1)


def validate_metric_names(requirements: Iterable[Requirement], available: list[str]) -> None:
    for requirement in requirements:
        if requirement.metric not in map(str.lower, available):
            detail = f"this run has only {format_list(available, 20)}."
            raise InputError(f"--require {requirement}: unknown metric; {detail}")


def enforce_requirements(
    requirements: list[Requirement], metrics: Mapping[str, float | None], partition: str
) -> None:
    validate_metric_names(requirements, list(metrics))
    failures = []
    for requirement in requirements:
        if not requirement.is_met(metrics):
            value = requirement.get_value(metrics)
            value_text = "undefined" if math.isnan(value) else f"{value:.6g}"
            failures.append(
                f"{requirement} is not met: {partition} {requirement.metric} is {value_text}."
            )
    if failures:
        raise RequirementNotMet("\n".join(failures))
