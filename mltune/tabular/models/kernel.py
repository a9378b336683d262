"""`kernel`: kernel ridge regression under a learned distance, for regression and classification."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field
lazy from scipy.optimize import minimize

from mltune.core.options import Count, NonNegative, Positive
from mltune.core.parallel import map_in_threads
from mltune.core.task import TableShape, Task
from mltune.core.types import Array, Json, get_subsample_slice
from mltune.gp.kernels import KERNELS
from mltune.gp.ridge import (
    Ridge,
    assign_blocks,
    bisect,
    compute_gradient_outer_product,
    fit_ridge,
    project,
)
from mltune.migrations.model_states import add_target_scale
from mltune.tabular.models.base import FitContext, Model, Progress, Supervised, check_size, softmax
from mltune.tabular.preprocessing.encoder import Encoder, EncodingOptions, encode_fold
from mltune.tabular.preprocessing.rows import Features

ENCODING = EncodingOptions("robust")
FOCUS_ROUNDS = 2
FOCUS_ROWS = 1_500
CALIBRATION_ROWS = 20_000
MAX_ROTATED_COLUMNS = 300  # above this, `rotate` is not in the search space
LARGE_TABLE_ROWS = 5_000  # above this, the default `block_rows` is halved
# After the deadline, the kernel matrix is approximated by smaller diagonal blocks.
TIMEOUT_ROWS = 400  # per block
TIMEOUT_BLOCKS = 32  # at most


class KernelOptions(Supervised):
    kernel: Literal["laplace", "matern32", "matern52", "rbf"] = "laplace"
    length_scale: Positive = 3.0
    noise: Positive = 0.01
    focus: Annotated[NonNegative, Field(le=1)] = 0.4
    rotate: bool = False
    block_rows: Annotated[Count, Field(ge=100)] = 5_000

    stores_rows: ClassVar[bool] = True

    @classmethod
    def get_defaults(cls, user_config: Json, shape: TableShape) -> Json:
        return {"model": {"block_rows": 2_500}} if shape.row_count > LARGE_TABLE_ROWS else {}

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        ranges = {
            "kernel": {"choice": ["laplace", "matern32", "matern52"]},
            "length_scale": {"log": [0.2, 5]},
            "noise": {"log": [0.002, 1]},
            "focus": {"uniform": [0, 0.5]},
        }
        if shape.count_encoded_columns(32) <= MAX_ROTATED_COLUMNS:
            ranges["rotate"] = {"choice": [False, True]}
        return {"model": ranges}

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        def estimate_seconds(rows: float) -> float:
            return rows**2 * (rows * 4e-12 + shape.count_encoded_columns(32) * 2e-11 + 4e-9)

        rows = shape.row_count * spent
        blocks = 2 ** max(np.ceil(np.log2(rows / self.block_rows)), 0)
        projection_seconds = (
            FOCUS_ROUNDS * estimate_seconds(min(rows, FOCUS_ROWS)) if self.focus else 0
        )
        return float(
            blocks * estimate_seconds(rows / blocks)
            + projection_seconds * (1 + shape.output_count / 5)
        )

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        matrix_bytes = 8 * min(shape.row_count, self.block_rows) ** 2
        rotation_bytes = 40 * shape.count_encoded_columns(32) ** 2 if self.rotate else 0
        output_bytes = 32 * shape.row_count * shape.output_count
        key = "rotate" if rotation_bytes > matrix_bytes else "block_rows"
        check_size(shape, ENCODING, matrix_bytes + rotation_bytes + output_bytes, key)

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return KernelModel(self, task, state)

    def import_libraries(self) -> None:
        import scipy.optimize  # noqa: F401


class KernelModel(Model):
    """Classes are fitted one-hot, and a softmax turns the outputs into probabilities."""

    def __init__(self, options: KernelOptions, task: Task, state: Json | None) -> None:
        self.options = options
        self.task = task
        self.kernel = KERNELS[options.kernel]
        self.timed_out = False
        if state:
            state = add_target_scale(state)
            self.projection = state["stretch"]
            self.planes = state["planes"]
            self.calibration = state["softmax"]
            self.scale = state["scale"]
            self.encoder = Encoder.from_state(state["encoder"])
            self.ridges = [Ridge._make(fields) for fields in state["ridges"]]

    def advance(self, context: FitContext, budget: float) -> Progress:
        data = encode_fold(context.fold, ENCODING, context.get_thread_count)
        rows = context.select_training_subset(budget)
        x = data.train[rows]
        train = context.fold.train.take(rows)
        class_count = len(self.task.classes)
        target = np.asarray(train.target)
        weights = self.options.compute_training_weights(train)
        weights = np.ones(len(x)) if weights is None else np.maximum(weights, 1e-9)
        self.scale = 1.0 if class_count else float(target.std()) or 1.0  # coefficients are float32
        y = np.eye(class_count)[target] if class_count else target[:, None] / self.scale
        noises = self.options.noise / weights
        self.encoder = data.encoder
        self.projection = self._learn_projection(x, y, noises, context)
        calibration_mask = np.zeros(len(x), bool)
        calibration_mask[get_subsample_slice(len(x), CALIBRATION_ROWS)] = bool(class_count)
        points = project(x, self.projection)
        sample, held_out = self._fit_blocks(points, y, noises, calibration_mask, context)
        self.calibration = (
            _fit_softmax(held_out, y[sample], weights[sample]) if class_count else None
        )
        return Progress.from_fraction(len(x), context, self.timed_out)

    def _poll_deadline(self, context: FitContext) -> bool:
        """Returns and records whether the deadline has passed. Call only before optional work."""
        context.raise_if_cancelled()
        if context.is_past_deadline():
            self.timed_out = True
        return self.timed_out

    def _fit_blocks(
        self, points: Array, y: Array, noises: Array, calibration_mask: Array, context: FitContext
    ) -> tuple[Array, Array]:
        """Returns the rows in `calibration_mask`, and their leave-one-out predictions."""

        def fit_block(rows: Array) -> tuple[Ridge, Array, Array]:
            context.raise_if_cancelled()
            if len(rows) > TIMEOUT_ROWS and self._poll_deadline(context):
                rows = rows[np.linspace(0, len(rows) - 1, TIMEOUT_ROWS, dtype=int)]
            calibration_rows = rows[calibration_mask[rows]]
            rows = np.append(rows[~calibration_mask[rows]], calibration_rows)
            ridge, held_out = fit_ridge(
                self.kernel, points[rows], y[rows], noises[rows], len(calibration_rows)
            )
            return ridge, calibration_rows, held_out

        max_rows = self.options.block_rows
        if len(points) > TIMEOUT_ROWS and self._poll_deadline(context):
            max_rows = min(max_rows, max(TIMEOUT_ROWS, len(points) // TIMEOUT_BLOCKS + 1))
        self.planes, blocks = bisect(
            points, max_rows, context.raise_if_cancelled, context.get_thread_count
        )
        ridges, calibration_rows, held_out = zip(
            *map_in_threads(fit_block, blocks, context.get_thread_count), strict=True
        )
        self.ridges = list(ridges)
        return np.concatenate(calibration_rows), np.concatenate(held_out)

    def _learn_projection(self, x: Array, y: Array, noises: Array, context: FitContext) -> Array:
        """Iterates projection = M^focus, where M is the gradient outer product on a sample."""
        options = self.options
        rows = np.linspace(0, len(x) - 1, min(len(x), FOCUS_ROWS), dtype=int)
        x = x[rows]
        y = (y[rows] - y.mean(0)) / (y.std() or 1)
        noises = noises[rows]

        def normalise(projection: Array) -> Array:
            rms_distance = np.sqrt(2 * project(x, projection).var(0).sum()) or 1
            return (projection / rms_distance / options.length_scale).astype(x.dtype)

        projection = normalise(np.ones(x.shape[1]))
        for _ in range(FOCUS_ROUNDS if options.focus else 0):
            if self._poll_deadline(context):
                break
            ridge = fit_ridge(self.kernel, project(x, projection), y, noises)[0]
            moments = compute_gradient_outer_product(self.kernel, ridge, projection, options.rotate)
            if moments.any():
                eigenvalues, axes = np.linalg.eigh(moments) if options.rotate else (moments, 1)
                powers = np.maximum(eigenvalues / eigenvalues.max(), 0) ** options.focus
                projection = normalise(axes * powers)
        return projection

    def predict(self, features: Features) -> Array:
        points = project(self.encoder.transform(features), self.projection)
        outputs = np.empty((len(points), len(self.task.classes) or 1))
        for block, rows in assign_blocks(points, self.planes).items():
            outputs[rows] = self.ridges[block].predict(self.kernel, points.take(rows, 0))
        if self.calibration is None:
            return outputs[:, 0] * self.scale
        return _apply_calibration(outputs, self.calibration)

    def to_state(self, resumable: bool) -> Json:
        state = {"stretch": self.projection, "planes": self.planes, "ridges": self.ridges}
        state |= {"encoder": self.encoder.to_state()}
        return state | {"softmax": self.calibration, "scale": self.scale}


def _apply_calibration(outputs: Array, calibration: Array) -> Array:
    return softmax(calibration[0] * outputs + calibration[1:])


def _fit_softmax(held_out: Array, indicators: Array, weights: Array) -> Array:
    """Returns an inverse temperature, then a bias per class. Label smoothing: Platt (1999)."""
    rows, class_count = indicators.shape
    labels = (indicators * rows + 1 / class_count) / (rows + 1)

    def compute_loss(calibration: Array) -> tuple[float, Array]:
        y_pred = _apply_calibration(held_out, calibration)
        errors = (y_pred - labels) * weights[:, None]
        value = -weights @ (labels * np.log(y_pred + 1e-300)).sum(1)
        return value, np.append((errors * held_out).sum(), errors.sum(0))

    start = np.append(5.0, np.zeros(class_count))
    bounds = [(0, None)] + [(None, None)] * class_count
    return minimize(compute_loss, start, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
