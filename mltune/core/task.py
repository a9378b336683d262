"""The prediction task and the table dimensions that models may read before training."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

TaskKind = Literal["regression", "classification", "clustering"]
SplitScope = Literal["rows", "groups", "time"]  # the unit that is held out for testing
ROW_FRACTION = "share of rows"  # the unit of budgets that cannot be resumed


@dataclass(frozen=True)
class Task:
    """Predictions are (rows,) values or cluster labels, or (rows, classes) probabilities."""

    kind: TaskKind
    classes: tuple[str, ...] = ()
    positive: int | None = None  # index into `classes`, when there are two


@dataclass(frozen=True)
class TableShape:
    """Table metadata that is available to a model before training."""

    task: Task
    row_count: int  # in the largest fit, which is the refit
    numeric_count: int
    level_counts: tuple[int, ...]  # per categorical column
    non_negative_target: bool = False
    weighted: bool = False
    positive_target: bool = False
    text_count: int = 0  # free-text columns
    recurring_count: int = 0  # numeric columns that may be categorical codes
    numeric_names: tuple[str, ...] = ()

    def count_encoded_columns(self, max_levels: int) -> int:
        return self.numeric_count + sum(min(count, max_levels) for count in self.level_counts)

    @property
    def output_count(self) -> int:
        return len(self.task.classes) if len(self.task.classes) > 2 else 1


class ImpliedTask(NamedTuple):
    """The only task that is compatible with `value` at `key` of a spec."""

    kind: TaskKind
    key: tuple[str, ...]
    value: str

    @property
    def reason(self) -> str:
        return f"`{'.'.join(self.key)}` is {self.value}"
