"""What scoring needs besides the model: its target, its split, its rows and its test score."""

from dataclasses import asdict, dataclass
from typing import Self

from mltune.core.serialization import FrozenModel, Number
from mltune.core.types import Json
from mltune.tabular.data.options import DataOptions
from mltune.tabular.monitoring.row_index import RowIndex
from mltune.tabular.parsing.column import ColumnFormat
from mltune.tabular.splitting.options import SplitOptions

PROVENANCE_KEY = "provenance"  # in the `reference` of an exported model


class RecordedScore(FrozenModel):
    metric: str
    rows: int
    value: Number
    low: Number
    high: Number


@dataclass(frozen=True)
class Provenance:
    """It holds no path and no row."""

    data: DataOptions  # only `target`, `task`, `weight` and `id`
    split: SplitOptions  # only the keys that name the groups and the time
    target_format: ColumnFormat | None = None  # None: inferred from each file
    index: RowIndex | None = None  # None if the rows are unknown
    test_score: RecordedScore | None = None
    is_test_scored: bool = False  # by this model, at its threshold

    def to_state(self) -> Json:
        return {
            "data": self.data.to_dict(),
            "split": self.split.to_dict(),
            "target_format": self.target_format and asdict(self.target_format),
            "index": self.index and vars(self.index),
            "test_score": self.test_score and self.test_score.to_state(),
            "is_test_scored": self.is_test_scored,
        }

    @classmethod
    def from_state(cls, state: Json) -> Self:
        return cls(
            data=DataOptions(**state["data"]),
            split=SplitOptions(**state["split"]),
            target_format=state["target_format"] and ColumnFormat.from_json(state["target_format"]),
            index=state["index"] and RowIndex(**state["index"]),
            test_score=state["test_score"] and RecordedScore(**state["test_score"]),
            is_test_scored=state["is_test_scored"],
        )
