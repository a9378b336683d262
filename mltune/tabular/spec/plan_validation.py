"""Validates the models and the metric of a spec against the table's task and shape."""

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import format_list
from mltune.core.task import TableShape, Task
from mltune.core.types import Json
from mltune.tabular.dataset import Dataset
from mltune.tabular.metrics import FORECAST_METRICS, METRICS, Scorer, list_metric_names
from mltune.tabular.models.base import ModelOptions
from mltune.tabular.spec.sections import TableSpec

DEFAULT_THRESHOLD = 0.5


def validate_model_options(options: ModelOptions, shape: TableShape) -> None:
    kind = shape.task.kind
    implied = options.get_implied_task()
    if implied and implied.kind != kind:
        message = f"{implied.reason}, which is for {implied.kind}, and the task is {kind}."
        section: Json = {implied.key[-1]: implied.value}
        raise SpecKeyError(implied.key, f"{message} Change it, or `data.task`.", section)
    if kind not in options.tasks:
        raise SpecKeyError(("model", "type"), f"`{options.type}` cannot do {kind}. Use `kmeans`.")
    if options.features.list_active(shape) and kind == "clustering":
        raise SpecKeyError(("features",), "feature steps need a target to learn from. Remove them.")
    extended_shape = options.features.extend_shape(shape)
    if not extended_shape.count_encoded_columns(1) and not options.reads_text:
        message = "the table holds nothing but text. Set this to true."
        raise SpecKeyError(("features", "text"), message)
    options.check(extended_shape)


def resolve_scorer(spec: TableSpec, dataset: Dataset, corners: list[ModelOptions]) -> Scorer:
    task = dataset.task
    # The name of a model setting that gives no probabilities, if the space has one.
    labels_only = next(filter(None, (options.lacks_probabilities() for options in corners)), None)
    metric = spec.metric or _choose_default_metric(spec, task, not labels_only)
    if isinstance(metric, str) and metric not in FORECAST_METRICS:
        _validate_metric(metric, task, labels_only)
    for key in ("threshold", "costs"):
        if getattr(spec, key) is not None and task.positive is None:
            raise SpecKeyError((key,), "this needs a target with two classes. Remove it.")
    target = np.asarray(dataset.rows.target)
    if metric == "mape" and not target.all():
        raise SpecKeyError(("metric",), "mape divides by the target, which holds zeros. Use mae.")
    if metric in ("rmsle", "poisson_deviance") and target.min() < 0:
        message = f"{metric} needs a target that is never negative. Use rmse."
        raise SpecKeyError(("metric",), message)
    if labels_only and spec.threshold not in (None, DEFAULT_THRESHOLD, "tune"):
        message = f"this is a probability, and {labels_only} gives none. Use `tune`."
        raise SpecKeyError(("threshold",), message)
    return spec.model_copy(update={"metric": metric}).build_scorer(task, allow_user_code=True)


def _choose_default_metric(spec: TableSpec, task: Task, has_probabilities: bool) -> str:
    if spec.forecast:
        return "mase"
    if spec.costs and task.positive is not None:
        return "cost"
    if task.kind == "classification":
        return "log_loss" if has_probabilities else "accuracy"
    return "rmse" if task.kind == "regression" else "silhouette"


def _validate_metric(name: str, task: Task, labels_only: str | None) -> None:
    valid_names = list_metric_names(task, probabilities=not labels_only)
    if name in valid_names:
        return
    message = f"{name} is for {METRICS[name].task}, and the task is {task.kind}"
    if METRICS[name].task == task.kind:
        message = f"{name} needs probabilities, and {labels_only} gives none"
    raise SpecKeyError(("metric",), f"{message}. Use one of: {format_list(valid_names)}.")
