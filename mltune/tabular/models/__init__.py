"""Model families. To add one, create a module here and register it in `MODELS`."""

from mltune.core.options import validate_options_by_type
from mltune.core.task import Task
from mltune.core.types import Json
from mltune.tabular.models.base import LOG_LINKS, Model, ModelOptions
from mltune.tabular.models.boosting import BoostingOptions
from mltune.tabular.models.estimator import EstimatorOptions
from mltune.tabular.models.forecast_lags import LagBoostingOptions, LagMlpOptions
from mltune.tabular.models.forecast_local import (
    EtsOptions,
    IntermittentOptions,
    NaiveOptions,
    ThetaOptions,
)
from mltune.tabular.models.forest import ForestOptions
from mltune.tabular.models.gp import GpOptions
from mltune.tabular.models.kernel import KernelOptions
from mltune.tabular.models.kmeans import KMeansOptions
from mltune.tabular.models.network_options import LinearOptions, MlpOptions
from mltune.tabular.models.sparse_linear import SparseLinearOptions
from mltune.tabular.models.transformed import POWERS, TransformedTarget

__all__ = ["MODELS", "build_model", "parse_model_options"]

MODELS: dict[str, type[ModelOptions]] = {
    "linear": LinearOptions,
    "mlp": MlpOptions,
    "boosting": BoostingOptions,
    "forest": ForestOptions,
    "sparse_linear": SparseLinearOptions,
    "gp": GpOptions,
    "kernel": KernelOptions,
    "kmeans": KMeansOptions,
    "estimator": EstimatorOptions,
    "lag_boosting": LagBoostingOptions,
    "lag_mlp": LagMlpOptions,
    "naive": NaiveOptions,
    "ets": EtsOptions,
    "theta": ThetaOptions,
    "intermittent": IntermittentOptions,
}


def parse_model_options(config: Json) -> ModelOptions:
    """Validates a config: a `model` section, and optional `optimizer` and `features` sections."""
    options = validate_options_by_type(MODELS, config["model"], ("model",))
    return options.attach_optimizer(config.get("optimizer")).attach_features(config.get("features"))


def get_target_transform(options: ModelOptions) -> str | None:
    """Returns `target_transform`, or None if it has no effect."""
    transform = getattr(options, "target_transform", None)
    loss = getattr(options, "loss", None)
    return transform if transform in POWERS and loss not in LOG_LINKS else None


def build_model(options: ModelOptions, task: Task, seed: int, state: Json | None = None) -> Model:
    """Builds the model, wrapped in `TransformedTarget` if `target_transform` applies."""
    if get_target_transform(options):
        return TransformedTarget(options, task, seed, state)
    return options.build(task, seed, state)
