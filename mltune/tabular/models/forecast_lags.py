"""`lag_boosting` and `lag_mlp`: `boosting` and `mlp` on lag features, over all series."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from mltune.core.options import BelowOne, Count, Fraction, NonNegative, Positive
from mltune.core.task import TableShape, Task
from mltune.core.types import Json
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.base import Model, ModelOptions
from mltune.tabular.models.boosting import BoostingOptions
from mltune.tabular.models.forecast_base import ABSOLUTE_METRICS
from mltune.tabular.models.forecast_lag_model import REGRESSION, LagForecaster, Objective
from mltune.tabular.models.network_options import MlpOptions
from mltune.tabular.models.panel_model import ForecasterOptions, require_series_shape
from mltune.tabular.series.panel import Panel
from mltune.tabular.transformers.lag_features import LagSettings, Scaling, find_flag_columns

LARGE_SAMPLE_ROWS = 150_000
TYPICAL_LAG_COLUMNS = 40
COLUMNS_PER_COVARIATE = 3
SECONDS_PER_FEATURE_ROW = 5e-6
SECONDS_PER_PANEL_CELL = 4e-7
MIN_BATCH_SIZE = 32
MAX_BATCH_SIZE = 256
BATCHES_PER_EPOCH = 64


class LagOptions(ForecasterOptions):
    strategy: Literal["direct", "recursive"] = "direct"
    scaling: Scaling = "change"
    window: Annotated[Count, Field(le=1000)] = 4
    rows: Annotated[Count, Field(ge=100, le=2_000_000)] = 40_000
    recency: Annotated[NonNegative, Field(le=50)] = 1.0
    static: bool = False
    loss: Literal["absolute", "huber", "squared"] | None = None

    has_cyclic_calendar: ClassVar[bool] = False
    work_factor: ClassVar[float] = 1.5  # measured seconds, over the regressor's estimate

    @abstractmethod
    def build_regressor_options(self, objective: Objective, row_count: int) -> ModelOptions: ...

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = {
            "strategy": {"choice": ["direct", "recursive"]},
            "scaling": {"choice": ["change", "level", "seasonal"]},
            "window": {"log_int": [1, 16]},
            "rows": {"choice": [cls.model_fields["rows"].default, LARGE_SAMPLE_ROWS]},
            "recency": {"uniform": [0, 4]},
            "static": {"choice": [True, False]},
        }
        return {"model": ranges}

    def build_settings(self, panel: Panel) -> LagSettings:
        return LagSettings(
            horizon=panel.horizon,
            scaling=self.scaling,
            window=self.window,
            is_recursive=self.strategy == "recursive",
            uses_static=self.static,
            has_cyclic_calendar=self.has_cyclic_calendar,
            flag_columns=find_flag_columns(panel.known),
        )

    def select_objective(self, scorer: Scorer) -> Objective:
        return Objective(
            self.loss or ("absolute" if scorer.name in ABSOLUTE_METRICS else "squared")
        )

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return LagForecaster(self, seed, state)

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        series_shape = require_series_shape(shape, self.type)
        lead_count = series_shape.horizon if self.strategy == "direct" else 1
        row_count = max(round(min(self.rows * spent, shape.row_count * lead_count)), 1)
        covariate_count = series_shape.known_count + series_shape.past_count
        column_count = TYPICAL_LAG_COLUMNS + COLUMNS_PER_COVARIATE * covariate_count
        regressor = self.build_regressor_options(Objective("squared"), row_count)
        regressor_shape = TableShape(REGRESSION, row_count, column_count, ())
        forecast_rows = series_shape.series_count * series_shape.horizon
        return (
            self.work_factor * regressor.estimate_work(regressor_shape, regressor.get_budget(1))
            + SECONDS_PER_FEATURE_ROW * (row_count + 2 * forecast_rows)
            + SECONDS_PER_PANEL_CELL * series_shape.series_count * series_shape.length
        )

    @property
    def _example_regressor(self) -> ModelOptions:
        return self.build_regressor_options(Objective("squared"), self.rows)

    @property
    def compiled_code(self) -> tuple[str, ...]:
        return self._example_regressor.compiled_code

    def import_libraries(self) -> None:
        self._example_regressor.import_libraries()


class LagBoostingOptions(LagOptions):
    scaling: Scaling = "seasonal"
    trees: Annotated[Count, Field(le=20_000)] = 80
    learning_rate: Positive = 0.13
    leaves: Annotated[Count, Field(ge=2, le=4096)] = 31
    min_leaf_rows: Count = 20
    column_share: Fraction = 0.4
    extra_trees: bool = False

    work_factor: ClassVar[float] = 3.5  # the absolute loss sorts the rows of every leaf

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = super().get_search_space(user_config, shape)["model"] | {
            "trees": {"log_int": [50, 500]},
            "learning_rate": {"log": [0.03, 0.15]},
            "leaves": {"log_int": [7, 127]},
            "min_leaf_rows": {"log_int": [5, 200]},
            "extra_trees": {"choice": [False, True]},
        }
        return {"model": ranges}

    def select_objective(self, scorer: Scorer) -> Objective:
        if scorer.name == "pinball" and self.loss is None:
            return Objective("quantile", scorer.quantile)
        return super().select_objective(scorer)

    def build_regressor_options(self, objective: Objective, row_count: int) -> ModelOptions:
        keys = self.model_dump(exclude=set(LagOptions.model_fields))
        fixed_keys = {"type": "boosting", "bins": 63, "patience": 0, "row_share": 0.4}
        loss_keys = {"loss": objective.loss, "quantile": objective.quantile}
        return BoostingOptions.model_validate(keys | fixed_keys | loss_keys)


class LagMlpOptions(LagOptions):
    rows: Annotated[Count, Field(ge=100, le=2_000_000)] = 60_000
    layers: Annotated[int, Field(ge=0, le=8)] = 2
    width: Annotated[Count, Field(le=2048)] = 96
    dropout: BelowOne = 0.0
    epochs: Count = 8
    learning_rate: Positive = 0.005
    weight_decay: NonNegative = 0.1

    has_cyclic_calendar: ClassVar[bool] = True

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = super().get_search_space(user_config, shape)["model"] | {
            "width": {"log_int": [32, 256]},
            "epochs": {"log_int": [3, 30]},
            "weight_decay": {"log": [0.02, 2]},
        }
        return {"model": ranges}

    def build_regressor_options(self, objective: Objective, row_count: int) -> ModelOptions:
        keys = self.model_dump(include={"layers", "width", "dropout"})
        fixed_keys = {"type": "mlp", "embedding": "none", "embedding_size": 4}
        optimizer = self.model_dump(include={"epochs", "learning_rate", "weight_decay"}) | {
            "batch_size": min(max(row_count // BATCHES_PER_EPOCH, MIN_BATCH_SIZE), MAX_BATCH_SIZE),
            "patience": 0,
            "averaging": 0.0,
        }
        options = MlpOptions.model_validate(keys | fixed_keys | {"loss": objective.loss})
        return options.attach_optimizer(optimizer)
