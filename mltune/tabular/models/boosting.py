"""`boosting`: gradient-boosted trees by LightGBM. Defaults, search space and cost estimates."""

from typing import ClassVar, Self

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.libraries import import_lightgbm
from mltune.core.task import ImpliedTask, TableShape, Task
from mltune.core.types import Json
from mltune.tabular.models.base import MANY_CLASSES, MANY_COLUMNS, Model, check_loss, check_size
from mltune.tabular.models.boosting_binning import ENCODING
from mltune.tabular.models.boosting_model import BoostingModel
from mltune.tabular.models.boosting_parameters import BoostingParameters

NARROW_TABLE_COLUMNS = 6
MAX_FINE_BIN_COLUMNS = 15  # with more numeric columns, a small table defaults to fewer bins


class BoostingOptions(BoostingParameters):
    budget_unit: ClassVar[str] = "trees"

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        model: Json = {}
        if (
            shape.count_encoded_columns(1) <= NARROW_TABLE_COLUMNS
        ):  # a tree without the key column fits noise
            model["column_share"] = 1.0
        # With few rows and many columns, scanning the bins is most of the work.
        small_table_rows = 20_000 if shape.numeric_count > MANY_COLUMNS else 5_000
        if shape.numeric_count > MAX_FINE_BIN_COLUMNS and shape.row_count < small_table_rows:
            model["bins"] = 63
        if shape.output_count > MANY_CLASSES:
            # Every round fits one tree per class, which only has to separate that class.
            model |= {"leaves": 8, "learning_rate": 0.15, "bins": 63}
        return {"model": model}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = {
            "learning_rate": {"log": [0.015, 0.15]},
            "leaves": {"log_int": [4, 200]},
            "min_leaf_rows": {"log_int": [2, 60]},
            "row_share": {"uniform": [0.5, 1]},
            "column_share": {"uniform": [0.25, 1]},
            "l2": {"log": [0.1, 50]},
            "extra_trees": {"choice": [False, True]},
        }
        if shape.output_count > MANY_CLASSES:
            ranges |= {"learning_rate": {"log": [0.08, 0.4]}, "leaves": {"log_int": [3, 24]}}
        return {"model": ranges}

    def get_budget(self, rung_denominator: int) -> int:
        return max(self.trees // rung_denominator, 1)

    @property
    def likely_budget(self) -> float:
        rounds = 25 / self.learning_rate * (31 / self.leaves) ** 0.3  # small trees learn slowly
        return min(self.trees, rounds) if self.patience else self.trees

    def replay_budgets(self, budgets: list[float]) -> Self:
        pauses = sorted({*map(int, budgets), *(self.pauses or ())} - {self.trees})
        return self.model_copy(update={"pauses": tuple(pauses) or None})

    def get_implied_task(self) -> ImpliedTask | None:
        return ImpliedTask("regression", ("model", "loss"), self.loss) if self.loss else None

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        columns = shape.count_encoded_columns(1) * self.column_share
        leaves = min(self.leaves, shape.row_count / self.min_leaf_rows / 2 + 1)
        tree_seconds = (
            shape.row_count * np.log2(leaves + 1) * (columns + 8) * 7e-10
            + leaves * columns * self.bins * 6e-9
        )
        # Among many classes, some trees soon run out of rows worth splitting.
        return float(spent * shape.output_count**0.95 * (tree_seconds + 5e-5))

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        check_loss(self.loss, shape)
        if self.monotone_columns and self.quantile_level:
            message = f"LightGBM does not support this with `loss: {self.loss}`. Use `huber`."
            raise SpecKeyError(("model", "monotone"), message)
        leaves = min(self.leaves, shape.row_count)
        check_size(shape, ENCODING, self.trees * shape.output_count * leaves * 40, "trees")
        self.import_libraries()

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return BoostingModel(self, task, seed, state)

    def import_libraries(self) -> None:
        import_lightgbm()
