"""What a trial's learning curve measures. Only curves with equal labels may share an axis."""

from typing import NamedTuple

from mltune.core.dispatch import LazyDispatch
from mltune.core.types import Json
from mltune.run.record import RunRecord
lazy from mltune.tabular.models import get_target_transform, parse_model_options
lazy from mltune.tabular.models.transformed import get_inner_metric
lazy from mltune.tabular.run.record import TableRecord


class CurveLabels(NamedTuple):
    budget: str
    training: str
    validation: str
    sign: int  # 1 if a lower validation score is better, else -1
    loss_name: str | None = None  # of the training loss, if the config sets one


@LazyDispatch
def get_curve_labels(record: RunRecord, config: Json) -> CurveLabels:
    return CurveLabels(record.budget_unit, "training loss", record.metric, record.results.goal.sign)


@get_curve_labels.register("mltune.tabular.run.record:TableRecord")
def _get_table_curve_labels(record: TableRecord, config: Json) -> CurveLabels:
    options = parse_model_options(config)
    metric = record.metric
    suffix = ""
    if transform := get_target_transform(options):
        metric = get_inner_metric(metric)
        suffix = f" of {transform}(target)"
    return CurveLabels(
        budget=options.budget_unit,
        training=f"training loss{suffix}",
        validation=f"validation {metric}{suffix}",
        sign=1 if transform else record.results.goal.sign,
        loss_name=getattr(options, "loss", None),
    )


@LazyDispatch
def format_score_label(record: RunRecord) -> str:
    """Names the score that ranks trials. A script's metric has the name that its author chose."""
    return record.metric


@format_score_label.register("mltune.tabular.run.record:TableRecord")
def _format_table_score_label(record: TableRecord) -> str:
    return f"validation {record.metric}"
