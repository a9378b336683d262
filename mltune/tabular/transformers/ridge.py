"""Ridge regression for all inner folds at once: (X'WX + penalty I) b = X'Wy."""

from typing import Any

import numpy as np

from mltune.core.types import Array
from mltune.tabular.transformers.base import TrainingContext

FOLD_COUNT = 5
ITERATIONS = 12
MIN_DENOMINATOR = 1e-20


def cross_fit_ridge(x: Any, training: TrainingContext, penalty: float) -> tuple[Array, Array]:
    """Returns (columns, outputs) coefficients, and (outputs, rows) out-of-fold scores.

    Conjugate gradients handle all folds and outputs in one product, where a library's solver would
    pass over the matrix for each.
    """
    folds, training_mask = training.assign_folds(FOLD_COUNT)
    row_count, output_count = training.targets.shape
    # New rows use the mean of the folds' coefficients or, if `timed`, a fit on all periods.
    training_mask = (
        np.vstack([training_mask, np.ones(FOLD_COUNT, bool)])
        if training.is_time_split
        else training_mask
    )
    weights = (
        (training_mask.T[folds] * training.weights[:, None])
        .repeat(output_count, 1)
        .astype(np.float32)
    )
    residual = x.T @ (weights * np.tile(training.targets, len(training_mask)).astype(np.float32))
    solution = np.zeros_like(residual)
    direction = residual.copy()
    squared_norm = np.einsum("ij,ij->j", residual, residual)
    for _ in range(ITERATIONS):
        product = x.T @ (weights * (x @ direction)) + penalty * direction
        step_size = squared_norm / np.maximum(
            np.einsum("ij,ij->j", direction, product), MIN_DENOMINATOR
        )
        solution += step_size * direction
        residual -= step_size * product
        previous_squared_norm = squared_norm
        squared_norm = np.einsum("ij,ij->j", residual, residual)
        direction = (
            residual + squared_norm / np.maximum(previous_squared_norm, MIN_DENOMINATOR) * direction
        )
    scores = (x @ solution).reshape(row_count, len(training_mask), output_count)[
        np.arange(row_count), folds
    ]
    coefficients = solution.reshape(x.shape[1], len(training_mask), output_count)
    return coefficients[:, -1] if training.is_time_split else coefficients.mean(1), scores.T
