"""The default of `tune` for a forecast with no `model`: a space per family, and initial configs."""

from mltune.core.types import Json
from mltune.tabular.series.panel import SeriesShape
from mltune.tabular.spec.families import format_families, parse_families
from mltune.tabular.spec.sections import TableSpec
from mltune.tuning.strategies import get_strategy

MIN_INTERMITTENT_ZERO_FRACTION = 0.3

# In order of execution: each is unlike those before it, and the cheap ones come first.
INITIAL_MODELS: tuple[Json, ...] = (
    {"type": "naive"},
    {"type": "ets"},
    {"type": "theta"},
    {"type": "intermittent"},
    {"type": "lag_mlp"},
    {"type": "lag_boosting"},
    {"type": "lag_mlp", "scaling": "seasonal", "static": True},
    {"type": "lag_mlp", "scaling": "level"},
    {"type": "lag_boosting", "scaling": "level", "static": True},
    {"type": "lag_mlp", "width": 64, "epochs": 4, "weight_decay": 1.0},
    {"type": "lag_mlp", "strategy": "recursive"},
    {"type": "ets", "transform": "log"},
    {"type": "lag_mlp", "scaling": "seasonal", "recency": 0.0, "width": 128, "epochs": 12},
    {"type": "lag_boosting", "scaling": "change", "trees": 160, "learning_rate": 0.08},
    {"type": "lag_mlp", "window": 2, "rows": 150_000, "static": True},
    {"type": "lag_boosting", "strategy": "recursive", "scaling": "change"},
)


def _list_model_types(spec: TableSpec, shape: SeriesShape) -> list[str]:
    if spec.metric == "pinball":  # the other families estimate the mean or the median
        return ["lag_boosting"]
    model_types = ["lag_boosting", "lag_mlp", "naive", "ets", "theta"]
    if shape.zero_fraction >= MIN_INTERMITTENT_ZERO_FRACTION:
        model_types.append("intermittent")
    return model_types


def apply_forecast_portfolio(spec: TableSpec, shape: SeriesShape) -> TableSpec:
    """Returns `spec` with defaults for the models, initial configs, strategy and finalizer."""
    model_types = _list_model_types(spec, shape)
    sections = [{"type": model_type} for model_type in model_types]
    families = parse_families(spec.model_copy(update={"model": {"choice": sections}}))
    families = [family.add_default_space(shape) for family in families]
    search: Json = {} if "strategy" in spec.search.model_fields_set else {"strategy": "portfolio"}
    if spec.search.first is None and get_strategy(spec.search).sampler.model_based:
        search["first"] = tuple(
            {"model": model} for model in INITIAL_MODELS if model["type"] in model_types
        )
    final = spec.final or (None if spec.require else "ensemble")
    updates = {"search": spec.search.model_copy(update=search), "final": final}
    return spec.model_copy(update=format_families(families) | updates)
