"""Messages about a run that are shown with its results."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class Severity(StrEnum):
    INFO = "info"  # a decision that mltune made, such as an inferred split
    WARNING = "warning"  # a condition that may make a model or its score unreliable


@dataclass(frozen=True)
class Note:
    message: str
    severity: Severity

    @classmethod
    def info(cls, message: str) -> Self:
        return cls(message, Severity.INFO)

    @classmethod
    def warning(cls, message: str) -> Self:
        return cls(message, Severity.WARNING)

    def __str__(self) -> str:
        return self.message
