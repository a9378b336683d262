"""A tabular run's summary.json. Numbers that are not finite are None."""

from pydantic import Field, computed_field

from mltune.core.serialization import OMITTED_IF_NONE, FrozenModel, Notes, Number
from mltune.core.task import SplitScope, Task, TaskKind
from mltune.run.summary import BestTrial, RunSummary
from mltune.tabular.data.summary import ColumnSummary, LeakageFinding
from mltune.tabular.series.options import ForecastOptions


class RowCounts(FrozenModel):
    total: int
    train: int
    validation: int
    folds: int
    development: int
    test: int | None  # None for a separate file
    identical_across_split: int


class TableSummary(FrozenModel):
    task: TaskKind
    classes: tuple[str, ...]
    positive: str | None
    rows: RowCounts
    columns: dict[str, ColumnSummary]
    notes: Notes
    data_hash: str
    scope: SplitScope = "rows"
    follows: str | None = None  # the table whose partitions were reused
    leakage: tuple[LeakageFinding, ...] = ()
    split_request: str | None = None  # a digest of the table and the stated `split` section
    forecast: ForecastOptions | None = OMITTED_IF_NONE

    def to_task(self) -> Task:
        positive = None if self.positive is None else self.classes.index(self.positive)
        return Task(self.task, self.classes, positive)


class EnsembleMember(FrozenModel):
    trial: int
    type: str
    weight: float
    validation: Number


class EnsembleSummary(FrozenModel):
    members: list[EnsembleMember]
    validation: Number
    optimistic: bool  # whether it was scored on the rows that selected it
    metrics: dict[str, Number] = Field(default={})


class ModelSummary(FrozenModel):
    """Describes the model in a run's `model` directory."""

    final: str
    best: BestTrial
    ensemble: EnsembleSummary | None
    threshold: float | None
    notes: Notes

    @property
    def weights(self) -> dict[int, float]:
        """Of the trials that make up the model."""
        members = self.ensemble.members if self.ensemble else []
        return {member.trial: member.weight for member in members} or {self.best.trial: 1.0}


class TableRunSummary(RunSummary):
    task: TaskKind
    classes: tuple[str, ...]
    positive: str | None
    threshold: float | None = None
    rows: RowCounts
    final: str | None = None
    ensemble: EnsembleSummary | None = None
    columns: dict[str, ColumnSummary]
    data_hash: str
    split: str  # such as "random" or "grouped by 'patient'"
    split_request: str | None
    scope: SplitScope
    follows: str | None
    forecast: ForecastOptions | None = OMITTED_IF_NONE
    leakage: tuple[LeakageFinding, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def validation_metrics(self) -> dict[str, Number]:
        """The scores of the final model."""
        ensemble_metrics = self.ensemble.metrics if self.ensemble else {}
        return ensemble_metrics or (self.best.metrics if self.best else {})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def validation(self) -> Number:
        """The final model's score at its threshold; until then, the best trial's."""
        if self.ensemble:
            return self.ensemble.validation
        return self.best.metrics.get(self.metric, self.best.validation) if self.best else None
