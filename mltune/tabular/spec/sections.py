"""The top level of a spec, validated as far as that is possible without the table."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mltune.config.ranges import is_range
from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.options import (
    NonNegative,
    NonNegativeInt,
    Options,
    Texts,
    get_registered,
    validate_options,
)
from mltune.core.requirements import MODEL_COSTS, Requirement
from mltune.core.task import Task
from mltune.core.types import Json
from mltune.tabular.data.options import DataOptions
from mltune.tabular.metrics import ALL_METRICS, FORECAST_METRICS, METRICS, Scorer
from mltune.tabular.metrics.custom import CustomMetric, CustomMetricOptions
from mltune.tabular.pipeline.finalizers import FINALIZERS
from mltune.tabular.series.options import ForecastOptions
from mltune.tabular.splitting.horizon_split import validate_forecast_split
from mltune.tabular.splitting.options import SplitOptions
from mltune.tuning.options import SearchOptions
from mltune.tuning.strategies import get_strategy

_SECTION_TYPES: dict[str, type[Options]] = {
    "data": DataOptions,
    "split": SplitOptions,
    "search": SearchOptions,
}
_METRIC_SETTINGS = [
    ("cost", "costs", "{false_negative: 5, false_positive: 1}"),
    ("pinball", "quantile", "0.9"),
]


class Costs(Options):
    false_negative: NonNegative
    false_positive: NonNegative


class TableSpec(Options):
    seed: NonNegativeInt = 0
    data: DataOptions
    split: SplitOptions
    forecast: ForecastOptions | None = None
    model: Any = None
    optimizer: Any = None
    features: Any = None
    monotone: dict[str, Literal[-1, 0, 1]] | None = None
    metric: str | CustomMetricOptions | None = None
    costs: Costs | None = None
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = None
    search: SearchOptions
    require: Texts | None = None
    final: str | None = None
    threshold: Annotated[float, Field(gt=0, lt=1)] | Literal["tune"] | None = None

    def build_scorer(self, task: Task, allow_user_code: bool = False) -> Scorer:
        """Set `allow_user_code` only for a user-supplied spec, never for one stored in a run."""
        name = str(self.metric)
        custom_metric = None
        if isinstance(options := self.metric, CustomMetricOptions):
            name = options.name
            custom_metric = CustomMetric(options.sign, options if allow_user_code else None)
        costs = self.costs and (self.costs.false_negative, self.costs.false_positive)
        # `costs` set the threshold, unless a metric other than `cost` depends on it.
        reads_labels = name in METRICS and METRICS[name].reads == "labels"
        minimizes_cost = name == "cost" or (costs is not None and not reads_labels)
        threshold = self.threshold or ("tune" if minimizes_cost else 0.5)
        return Scorer(name, task, threshold, costs or None, self.quantile, custom_metric)


def _validate_forecast(spec: TableSpec) -> None:
    if spec.forecast is None:
        if isinstance(spec.metric, str) and spec.metric in FORECAST_METRICS:
            message = f"{spec.metric} scores a forecast. Set `forecast.horizon`, or --horizon."
            raise SpecKeyError(("metric",), message)
        return
    validate_forecast_split(spec.split)
    if spec.data.task not in (None, "regression"):
        raise SpecKeyError(("data", "task"), "a forecast is a regression. Remove this key.")
    if spec.data.weight:
        raise SpecKeyError(("data", "weight"), "a forecast takes no row weights. Remove this key.")
    if spec.require:
        message = "latency and size are not measured for a forecast. Remove this key."
        raise SpecKeyError(("require",), message)
    if spec.data.known:
        raise SpecKeyError(("data", "known"), "for a forecast, list these in `forecast.known`.")
    if spec.split.time and spec.forecast.time not in (None, spec.split.time):
        raise SpecKeyError(("split", "time"), "this differs from `forecast.time`. Remove it.")


def parse_spec(values: Json) -> TableSpec:
    sections: dict[str, Options] = {}
    for name, options_type in _SECTION_TYPES.items():
        section = values.get(name, {})
        for key, value in section.items() if isinstance(section, dict) else ():
            if is_range(value):
                raise SpecKeyError(
                    (name, key), "ranges belong under `model`, `optimizer` and `features`."
                )
        sections[name] = validate_options(options_type, section, (name,))
    for name, options_type in (("metric", CustomMetricOptions), ("costs", Costs)):
        if name in values and not isinstance(values[name], str):
            sections[name] = validate_options(options_type, values[name], (name,))
    if values.get("forecast") is not None:
        sections["forecast"] = validate_options(ForecastOptions, values["forecast"], ("forecast",))
    spec = validate_options(TableSpec, values | sections, ())
    _validate_forecast(spec)
    for metric, key, example in _METRIC_SETTINGS:
        if spec.metric == metric and getattr(spec, key) is None:
            raise SpecKeyError(("metric",), f"`{metric}` needs a line such as `{key}: {example}`.")
    if isinstance(spec.metric, str) and spec.metric not in ALL_METRICS:
        hint = suggest_name(
            "roc_auc" if spec.metric == "auc" else spec.metric,
            ALL_METRICS if spec.forecast else METRICS,
        )
        raise SpecKeyError(("metric",), f"found {quote_value(spec.metric)}. {hint}")
    if spec.final is not None:
        get_registered(FINALIZERS, spec.final, ("final",))
    for condition in spec.require or ():
        if Requirement.parse(condition, "require").metric not in MODEL_COSTS:
            cost_names = " and ".join(MODEL_COSTS)
            message = f"found {quote_value(condition)}; a trial can be held to {cost_names}."
            raise SpecKeyError(("require",), f"{message} For a score, use --require.")
    get_strategy(spec.search)
    return spec
