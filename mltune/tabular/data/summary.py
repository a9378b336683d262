"""Descriptions of a table's columns, as stored in summary.json."""

from typing import Literal

from mltune.core.serialization import OMITTED_IF_NONE, FrozenModel

SCORE_OF = {"rows": "new rows", "groups": "new subjects", "time": "later dates"}


class ColumnSummary(FrozenModel):
    type: str
    missing: int
    role: str
    remainders: list[str] | None = OMITTED_IF_NONE  # the most frequent, of a mixed column
    words: bool | None = OMITTED_IF_NONE  # true if the column gives text features


LeakageRelation = Literal[
    "value",
    "missingness",
    "present values",
    "sum",
    "difference",
    "product",
    "ratio",
    "weighted sum",
    "interaction",
    "date interval",
]


class LeakageFinding(FrozenModel):
    """Columns that predict the target implausibly well on training and validation rows."""

    columns: tuple[str, ...]  # the likeliest leak first
    relation: LeakageRelation
    explained: float  # R² of the target's ranks, or the Brier skill score
    explained_by_others: float  # the same, without the first column of each finding
    blocking: bool  # whether it keeps the test set from being scored
    confirmed: bool = False  # whether `data.known` lists all of `columns`
