"""A custom metric: the user's function `score(y_true, y_pred, weights)`."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.options import Options
from mltune.core.task import Task
from mltune.core.types import Array
from mltune.core.user_code import find_function_file, hash_source_files, load_function
from mltune.tabular.metrics.formulas import METRICS, Metric

_SPEC_KEY = ("metric", "function")


class CustomMetricOptions(Options):
    function: str
    goal: Literal["minimize", "maximize"]
    digest: str | None = None  # of its code, so that a changed metric makes a new run

    @property
    def name(self) -> str:
        name = self.function.rpartition(":")[2]
        return f"own_{name}" if name in METRICS else name

    @property
    def sign(self) -> Literal[1, -1]:
        return 1 if self.goal == "minimize" else -1

    def add_digest(self) -> CustomMetricOptions:
        file = find_function_file(self.function, Path(), _SPEC_KEY)
        file_digests = hash_source_files([file], file.parent).values() if file else ()
        return self.model_copy(update={"digest": "".join(digest[:16] for digest in file_digests)})


@cache
def _load_metric_function(function: str, digest: str | None) -> Any:
    """`digest` is part of the cache key, so that changed code is loaded again."""
    try:
        return load_function(function, Path())
    except Exception as error:
        raise SpecKeyError(_SPEC_KEY, f"cannot load it: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class CustomMetric:
    """`options` is None unless the user passed the spec: a run directory never executes code."""

    sign: Literal[1, -1]
    options: CustomMetricOptions | None = None

    def to_metric(self, task: Task) -> Metric:
        return Metric(task.kind, "anything", self.sign, (-np.inf, np.inf), self._score)

    def _score(self, y_true: Array, y_pred: Array, weights: Array, task: Task) -> Array:
        if self.options is None:
            raise InputError(
                "This run's metric is a custom function. Name its spec, not its run directory."
            )
        function = _load_metric_function(self.options.function, self.options.digest)
        scores = []
        for row_weights in np.atleast_2d(weights):
            mask = row_weights > 0  # so that resampling works if `function` ignores its weights
            try:
                scores.append(float(function(y_true[mask], y_pred[mask], row_weights[mask])))
            except Exception as error:
                message = f"score(truth, predicted, weights) raised {type(error).__name__}: {error}"
                raise SpecKeyError(_SPEC_KEY, f"{message}. It must return one number.") from error
        return np.reshape(scores, weights.shape[:-1])
