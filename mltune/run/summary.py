"""The parts of summary.json that every kind of objective has."""

from typing import Literal

from pydantic import Field

from mltune.core.serialization import OMITTED_IF_NONE, FrozenModel, Notes, Number
from mltune.core.types import Json


class BestTrial(FrozenModel):
    trial: int
    config: Json
    validation: Number
    validation_sd: Number
    train: Number
    metrics: dict[str, Number] = Field(default={})
    baseline: Number = None
    forecasts: dict[str, Number] | None = OMITTED_IF_NONE  # further baselines, by time
    series: list[str] | None = OMITTED_IF_NONE  # the columns that key those baselines
    corrected: Number = None
    within_noise: list[int] = Field(default=[])
    diagnosis: list[str] = Field(default=[])
    coefficients: dict[str, Number] | dict[str, dict[str, Number]] | None = OMITTED_IF_NONE


class Confusion(FrozenModel):
    labels: list[str]
    counts: list[list[int]]


class Coverage(FrozenModel):
    """Of prediction intervals."""

    level: float
    covered: float
    median_width: Number


class SubsetScore(FrozenModel):
    """The test score on the rows whose group was, or was not, seen in training."""

    label: str
    seen: bool
    rows: int
    value: Number
    low: Number
    high: Number


class EvaluationResult(FrozenModel):
    value: Number
    low: Number
    high: Number
    metrics: dict[str, Number]
    baseline: Number
    rows: int
    notes: Notes
    resampled: str
    score_of: str = "new rows"
    subsets: list[SubsetScore] | None = OMITTED_IF_NONE
    weighted: bool = False
    open_reason: str = ""  # why the interval lacks a bound
    intervals: dict[str, tuple[Number, Number]] | None = OMITTED_IF_NONE  # of the other metrics
    forecasts: dict[str, Number] | None = OMITTED_IF_NONE
    coverage: Coverage | None = OMITTED_IF_NONE
    residuals: dict[str, Number] | None = OMITTED_IF_NONE
    weighted_residuals: bool | None = OMITTED_IF_NONE  # also applies to `coverage`
    confusion: Confusion | None = OMITTED_IF_NONE
    by_horizon: list[Number] | None = OMITTED_IF_NONE  # of a forecast, from its first step
    by_series: dict[str, Number] | None = OMITTED_IF_NONE  # of a forecast, the worst first
    look: int = 1
    reused_rows: int = 0


class RunSummary(FrozenModel):
    format: int
    run: str
    command: str
    task: str
    metric: str
    direction: Literal["minimize", "maximize"]
    strategy: str
    trials: dict[str, int]  # counts by status
    stop_reason: str
    seconds: float
    best: BestTrial | None
    test: EvaluationResult | None
    notes: Notes
    versions: dict[str, str]

    @property
    def validation(self) -> Number:
        return self.best.validation if self.best else None

    @property
    def validation_metrics(self) -> dict[str, Number]:
        return self.best.metrics if self.best else {}
