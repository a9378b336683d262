"""`target_transform`: any model, fitted to the square root or the log of the target.

A prediction is factor x inverse(output). Without the factor it would approximate the median. The
factor makes the predictions sum to the target on validation rows. Duan's (1983) smearing does so on
training rows, where a flexible model's residuals are too small.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from mltune.core.task import Task
from mltune.core.types import Array, Json
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.base import FitContext, Model, Progress
from mltune.tabular.preprocessing.encoder import Encoder
from mltune.tabular.preprocessing.rows import Features, Rows
from mltune.tabular.preprocessing.schema import Schema

POWERS = {"sqrt": 0.5, "log": 0.0}
SHIFT_FRACTION = 0.1  # of the positive median; added before the log if the target has zeros


def get_inner_metric(metric_name: str) -> str:
    """Returns the metric of early stopping and of the learning curve, on the transformed scale."""
    return "mae" if metric_name == "mae" else "rmse"


class TransformedTarget(Model):
    def __init__(self, options: Any, task: Task, seed: int, state: Json | None) -> None:
        self.power = POWERS[options.target_transform]
        self.model = options.build(task, seed, state)
        shift, factor, max_output = state["way_back"] if state else (0, 1, 0)
        self.shift = float(shift)
        self.factor = float(factor)
        self.max_output = float(max_output)

    def _transform(self, values: Array) -> Array:
        return values**self.power if self.power else np.log(values + self.shift)

    def _invert(self, values: Array) -> Array:
        values = np.minimum(values, self.max_output)  # the exponential would amplify extrapolation
        if self.power:
            return np.maximum(values, 0) ** (1 / self.power)
        return np.maximum(np.exp(values) - self.shift, 0)

    def advance(self, context: FitContext, budget: float) -> Progress:
        fold = context.fold
        target = np.asarray(context.fold.train.target)
        positive_values = target[target > 0] if target.any() else np.ones(1)
        self.shift = (
            float(SHIFT_FRACTION * np.median(positive_values))
            if target.min() == 0
            else positive_values.min() / 100
        )
        self.max_output = float(self._transform(np.array(2 * positive_values.max())))

        def transform_rows(rows: Rows) -> Rows:
            return replace(rows, target=self._transform(np.asarray(rows.target)))

        validation_rows = fold.validation
        inner = replace(
            fold,
            train=transform_rows(fold.train),
            validation=None if validation_rows is None else transform_rows(validation_rows),
            key=(fold.key, self.power),
        )
        scorer = Scorer(get_inner_metric(context.scorer.name), context.scorer.task)
        progress = self.model.advance(replace(context, fold=inner, scorer=scorer), budget)
        self.factor = context.validation_scores.get("factor", 1.0)
        validation = None
        if validation_rows is not None and not progress.diverged:
            raw_predictions = progress.validation
            validation = self._invert(
                self.model.predict(validation_rows.features)
                if raw_predictions is None
                else raw_predictions
            )
            if scorer.name != "mae":  # the median minimises MAE
                validation = self._calibrate(validation, validation_rows, context.validation_parts)
        training = (
            None if progress.training is None else self.factor * self._invert(progress.training)
        )
        return replace(
            progress,
            validation=validation,
            training=training,
            fitted_parameters={"factor": self.factor},
        )

    def _calibrate(self, y_pred: Array, rows: Rows, parts: Array) -> Array:
        """Sets `self.factor`, and scales every part by a factor fitted on the other parts."""
        weights = 1 if rows.weights is None else rows.weights
        target = np.asarray(rows.target)
        actual, expected = (np.bincount(parts, weights * values) for values in (target, y_pred))

        def compute_factor(actual: Any, expected: Any) -> Any:
            return np.clip(np.nan_to_num(actual / expected, nan=1), 0.5, 4)

        self.factor = float(compute_factor(actual.sum(), expected.sum()))
        return y_pred * compute_factor(actual.sum() - actual, expected.sum() - expected)[parts]

    def get_dense_encoder(self) -> Encoder | None:
        return self.model.get_dense_encoder()

    def predict(self, features: Features) -> Array:
        return self.factor * self._invert(self.model.predict(features))

    def to_state(self, resumable: bool) -> Json:
        return self.model.to_state(resumable) | {
            "way_back": [self.shift, self.factor, self.max_output]
        }

    def get_coefficients(self, schema: Schema) -> dict[str, Array]:
        return self.model.get_coefficients(schema)
