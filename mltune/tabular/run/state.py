"""The persistent state of a tabular run."""

from pydantic import Field

from mltune.core.types import Json
from mltune.run.state import RunState
from mltune.tabular.summary import ModelSummary, TableSummary


class TableState(RunState):
    kind: str = "tabular"
    table: TableSummary
    # Of the tables and the ledger, relative to the run directory.
    paths: dict[str, str] = Field(default={})
    # The latest saved model and the limits of its search; both outlast an unfinished extension.
    final: ModelSummary | None = None
    limits: dict[str, float | int | None] = Field(default={})
    test_rows: str | None = None  # their digest
    test_model: str | None = None  # digest of the saved model that `test` describes

    def get_stopping_limits(self) -> Json:
        return dict(self.limits)
