"""The commented spec that `mltune init` writes."""

import textwrap
from pathlib import Path

from mltune.config import yaml12
from mltune.core.types import Json
from mltune.reporting.wording import escape_control_characters
from mltune.storage.files import get_relative_path
from mltune.tabular.data.leakage import describe_findings
from mltune.tabular.metrics import FORECAST_METRICS, list_metric_names
from mltune.tabular.series.options import ForecastOptions
from mltune.tabular.spec.plan import TablePlan
from mltune.tabular.splitting.options import SplitOptions


def _format_comment(text: str, indent: str = "") -> str:
    prefix = f"{indent}# "
    return (
        textwrap.fill(
            escape_control_characters(text), 96, initial_indent=prefix, subsequent_indent=prefix
        )
        + "\n"
    )


def _format_split_section(split: SplitOptions) -> str:
    text = yaml12.dump({"split": split.to_dict()})
    text += _format_comment("To state the split:", "  ")
    text += _format_comment(
        "group: a_column          keep each subject's rows in one partition", "  "
    )
    text += _format_comment(
        "unseen: 0.75             with group: keep it a feature, and score both", "  "
    )
    text += _format_comment("time: a_column           train on the past, test on the future", "  ")
    text += _format_comment(
        "independent: true        split by row; false keeps duplicates together", "  "
    )
    return text


def _format_forecast_sections(forecast: ForecastOptions, user_split: Json | None) -> str:
    text = yaml12.dump({"forecast": forecast.to_dict()})
    text += _format_comment("known: columns whose future values you have, such as promotions", "  ")
    return text + yaml12.dump({"split": user_split}) if user_split else text


def build_starter_spec(plan: TablePlan, user_spec: Json, output_directory: Path) -> str:
    """`user_spec` holds the keys that the user set. Paths are relative to `output_directory`."""
    spec = plan.spec
    task = plan.dataset.task
    data = user_spec["data"] | {
        "path": get_relative_path(str(spec.data.path), output_directory),
        "task": task.kind,
    }
    data |= {} if spec.data.positive is None else {"positive": spec.data.positive}
    text = _format_comment("Run `mltune tune` on this file, then `mltune evaluate`, once.")
    table = plan.dataset.summary
    for note in (*table.notes, *describe_findings(table.leakage)):
        text += _format_comment(note.message)
    text += yaml12.dump({"data": data})
    text += _format_comment(
        "drop: [a_column]         leave out what is unknown when you predict", "  "
    )
    text += _format_comment("categorical: [a_column]  numbers that are really codes", "  ")
    metric_names = list_metric_names(task, probabilities=True)
    if spec.forecast:
        text += _format_forecast_sections(spec.forecast, user_spec.get("split"))
        metric_names = [*FORECAST_METRICS, *metric_names]
    else:
        text += _format_split_section(spec.split)
    text += _format_comment(f"One of: {', '.join(metric_names)}")
    text += yaml12.dump({"metric": spec.metric})
    text += yaml12.dump({"search": user_spec.get("search", {"trials": 30, "time": "60s"})})
    if other_sections := {
        k: v
        for k, v in user_spec.items()
        if k not in ("data", "split", "forecast", "metric", "search")
    }:
        text += yaml12.dump(other_sections)
    if "model" not in user_spec:
        text += _format_comment(
            "With no `model`, mltune tries its default portfolio and ensembles the best. To choose:"
        )
        example = (
            "kmeans\n#   clusters: {int: [2, 10]}"
            if task.kind == "clustering"
            else "boosting\n#   leaves: {log_int: [8, 128]}"
        )
        if spec.forecast:
            example = "lag_boosting"
        text += f"# model:\n#   type: {example}\n"
    return text
