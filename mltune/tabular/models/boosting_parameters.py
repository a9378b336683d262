"""The spec keys of `boosting`, and their translation to LightGBM parameters."""

from typing import Annotated, Literal

from pydantic import Field

from mltune.core.libraries import get_lightgbm_thread_parameter
from mltune.core.options import Count, Fraction, NonNegative, NonNegativeInt, Positive
from mltune.core.task import Task
from mltune.core.types import Json
from mltune.tabular.models.monotone import Constrainable

# Each column's histogram is then summed by one thread in row order, so the trees repeat exactly.
FIXED_PARAMETERS = {"force_col_wise": True, "deterministic": True, "verbosity": -1}
HISTOGRAM_MIB = 64  # above this, a leaf's histograms are recomputed instead of cached


class BoostingParameters(Constrainable):
    loss: (
        Literal["squared", "absolute", "huber", "quantile", "poisson", "tweedie", "gamma"] | None
    ) = None
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = None
    tweedie_power: Annotated[float, Field(ge=1, lt=2)] | None = None
    trees: Count = 1000
    learning_rate: Positive = 0.05
    leaves: Annotated[Count, Field(ge=2, le=131_072)] = 31
    max_depth: NonNegativeInt = 0
    min_leaf_rows: Count = 5
    min_leaf_weight: NonNegative = 0.1
    row_share: Fraction = 0.9
    column_share: Fraction = 0.7
    l1: NonNegative = 0.0
    l2: NonNegative = 3.0
    bins: Annotated[Count, Field(ge=2, le=65_535)] = 255
    extra_trees: bool = False
    category_smoothing: NonNegative = 3.0
    max_levels: NonNegativeInt | None = None
    patience: NonNegativeInt = 60
    pauses: tuple[Count, ...] | None = None

    @property
    def quantile_level(self) -> float | None:
        """The quantile that minimises the loss, or None if the loss has none."""
        return {"absolute": 0.5, "quantile": self.quantile or 0.5}.get(self.loss or "")

    def build_binning_parameters(self) -> Json:
        # Sorting LightGBM's default sample of 200,000 rows takes longer than the binning.
        sample = {"bin_construct_sample_cnt": max(50_000, 20 * self.bins), "data_random_seed": 1}
        bins = {"max_bin": self.bins, "feature_pre_filter": False}
        return FIXED_PARAMETERS | get_lightgbm_thread_parameter() | sample | bins

    def build_parameters(self, task: Task) -> Json:
        class_count = len(task.classes)
        objective = {"absolute": "l1", "squared": "l2", None: "l2"}.get(self.loss, self.loss)
        return self.build_binning_parameters() | {
            "objective": "multiclass"
            if class_count > 2
            else "binary"
            if class_count
            else objective,
            "num_class": class_count if class_count > 2 else 1,
            "metric": "None",
            "learning_rate": self.learning_rate,
            "num_leaves": self.leaves,
            "max_depth": self.max_depth or -1,
            "min_data_in_leaf": self.min_leaf_rows,
            "min_sum_hessian_in_leaf": self.min_leaf_weight,
            "bagging_fraction": self.row_share,
            "bagging_freq": int(self.row_share < 1),
            "feature_fraction": self.column_share,
            "lambda_l1": self.l1,
            "lambda_l2": self.l2,
            "extra_trees": self.extra_trees,
            # LightGBM's defaults (10, 100 and 4) leave a small table's categories unsplit.
            "cat_smooth": self.category_smoothing,
            "min_data_per_group": self.min_leaf_rows,
            "max_cat_to_onehot": 16,
            "poisson_max_delta_step": 0.1,
            "tweedie_variance_power": self.tweedie_power or 1.5,
            "alpha": self.quantile_level or 0.9,  # also the threshold of `huber`
            "histogram_pool_size": HISTOGRAM_MIB,
        }
