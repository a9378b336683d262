"""`gp`: Gaussian process regression on standardised inputs and target."""

from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from mltune.core import limits
from mltune.core.exceptions import SpecKeyError
from mltune.core.options import Positive
from mltune.core.task import TableShape, Task, TaskKind
from mltune.core.types import Array, Json, get_subsample_slice
from mltune.gp.kernels import KERNELS
from mltune.tabular.models.base import FitContext, Model, ModelOptions, Progress, check_size
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions, encode_fold
from mltune.tabular.preprocessing.rows import Features
lazy from mltune.gp.likelihood import MarginalLikelihood
lazy from mltune.gp.posterior import Parameters, Posterior

ENCODING = EncodingOptions("standard", "float64")
MAX_LIKELIHOOD_ROWS = 500  # kernel parameters are fitted on this many rows, at a cubic cost
BATCH_ROWS = 1024
TIMEOUT_ROWS = 1_000  # size of the posterior after the deadline


class GpOptions(ModelOptions):
    kernel: Literal["rbf", "matern32", "matern52"] = "matern52"
    length_scale: Positive | None = None
    noise: Positive | None = None

    tasks: ClassVar[tuple[TaskKind, ...]] = ("regression",)
    stores_rows: ClassVar[bool] = True
    has_deviations: ClassVar[bool] = True

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        return {"model": {"kernel": {"choice": ["rbf", "matern32", "matern52"]}}}

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        rows = shape.row_count * spent
        return rows**3 * 3e-11 + rows**2 * 6e-8 + min(rows, MAX_LIKELIHOOD_ROWS) ** 2 * 2e-6

    def check(self, shape: TableShape) -> None:
        if shape.weighted:
            raise SpecKeyError(
                ("data", "weight"), "`gp` does not support row weights. Use another model."
            )
        remedy = "Its cost is cubic in the rows: use `boosting` or `mlp`, or fewer rows."
        limits.enforce_limit(
            limits.GP_ROWS, shape.row_count, "rows for `gp`", ("model", "type"), remedy
        )
        check_size(shape, ENCODING, 24 * shape.row_count**2, "type")

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return GpModel(self, state)

    def import_libraries(self) -> None:
        import mltune.gp.likelihood  # noqa: F401


class GpModel(Model):
    def __init__(self, options: GpOptions, state: Json | None) -> None:
        self.options = options
        if state:
            self.encoder = Encoder.from_state(state["encoder"])
            self.fitted = state["fitted"]

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, ENCODING)
        rows = context.select_training_subset(budget)
        x = data.train[rows]
        y = np.asarray(context.fold.train.target)[rows]
        centre = float(y.mean())
        scale = float(y.std()) or 1.0
        y = (y - centre) / scale
        self.encoder = data.encoder
        parameters = self._fit_parameters(x, y, context)
        timed_out = context.is_past_deadline()
        posterior_rows = get_subsample_slice(len(x), TIMEOUT_ROWS) if timed_out else slice(None)
        self.fitted = {
            "x": x[posterior_rows],
            "y": y[posterior_rows],
            "centre": centre,
            "scale": scale,
        }
        self.fitted["parameters"] = parameters
        vars(self).pop("posterior", None)
        return Progress.from_fraction(len(x), context, timed_out)

    def _fit_parameters(self, x: Array, y: Array, context: FitContext) -> Json:
        length_scale = self.options.length_scale
        noise = self.options.noise
        width = x.shape[1]
        if length_scale and noise:
            return {"scales": np.full(width, length_scale), "noise": noise, "signal": 1.0}
        rows = get_subsample_slice(len(x), MAX_LIKELIHOOD_ROWS)
        likelihood = MarginalLikelihood(
            KERNELS[self.options.kernel], x[rows], np.arange(width), y[rows, None]
        )
        # Priors of the length scales, then of the noise. A deviation of 0 fixes the parameter.
        medians = np.append(np.full(width, length_scale or 2 * width**0.5), noise or 0.03)
        deviations = np.append(np.full(width, 0 if length_scale else 1.2), 0 if noise else 3.0)
        optimum = likelihood.fit(
            medians, deviations, 40, context.raise_if_cancelled, context.is_past_deadline
        )[0]
        return {
            "scales": optimum.scales,
            "noise": float(optimum.noise),
            "signal": float(optimum.signal),
        }

    @cached_property
    def posterior(self) -> Posterior:
        kernel = KERNELS[self.options.kernel]
        fitted = self.fitted
        return Posterior(kernel, Parameters(**fitted["parameters"]), fitted["x"], fitted["y"])

    def _split_batches(self, features: Features) -> list[Array]:
        x = self.encoder.transform(features)
        return np.split(x, range(BATCH_ROWS, len(x), BATCH_ROWS))

    def predict(self, features: Features) -> Array:
        means = np.concatenate(
            [self.posterior.predict_mean(batch) for batch in self._split_batches(features)]
        )
        return means * self.fitted["scale"] + self.fitted["centre"]

    def predict_std(self, features: Features) -> Array:
        """Returns the standard deviation of a new observation, including the noise."""
        parameters = self.posterior.parameters
        variances = np.concatenate(
            [self.posterior.predict(x)[1] for x in self._split_batches(features)]
        )
        return np.sqrt(variances + parameters.signal * parameters.noise) * self.fitted["scale"]

    def to_state(self, resumable: bool) -> Json:
        return {"encoder": self.encoder.to_state(), "fitted": self.fitted}
