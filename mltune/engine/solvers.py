"""L-BFGS and least squares, by SciPy in double precision. Neither can be paused.

Each returns the weights, and whether `is_past_deadline` ended it early.
"""

from collections.abc import Callable

import numpy as np
lazy from scipy import linalg
lazy from scipy.optimize import Bounds, OptimizeResult, minimize

from mltune.core.types import Array
from mltune.engine.descent import TrainingLoss
from mltune.engine.network import compute_loss_and_gradient

MIN_QR_BLOCK_ROWS = 4096


def solve_lbfgs(
    objective: TrainingLoss,
    start: Array,
    max_iterations: int,
    on_step: Callable[[Array, float], None],
    is_past_deadline: Callable[[], bool],
) -> tuple[Array, bool]:
    """With L1 each penalised weight is split as u - v with u, v >= 0, so that zeros are exact."""
    net = objective.net
    trainable_count = objective.trainable_count
    split_count = net.penalised if objective.l1 else 0
    rows = np.arange(len(objective.x))
    gradient = np.empty(net.size)

    def assemble_weights(variables: Array) -> Array:
        weights = np.zeros(net.size)
        weights[:trainable_count] = variables[:trainable_count]
        weights[:split_count] -= variables[trainable_count:]
        return weights

    def evaluate_objective(variables: Array) -> tuple[float, Array]:
        weights = assemble_weights(variables)
        value = compute_loss_and_gradient(
            net, weights, objective.work, objective.data, rows, 0, gradient
        )
        penalised = weights[: net.penalised]
        gradient[: net.penalised] += objective.l2 * penalised
        value += objective.l2 / 2 * penalised @ penalised
        value += objective.l1 * (variables[:split_count].sum() + variables[trainable_count:].sum())
        derivatives = np.concatenate(
            [gradient[:trainable_count], objective.l1 - gradient[:split_count]]
        )
        derivatives[:split_count] += objective.l1
        return value, derivatives

    def report_step(result: OptimizeResult) -> None:
        weights = assemble_weights(result.x)
        on_step(weights, result.fun - objective.compute_penalty(weights))

    stopped_early = False

    def handle_iteration(intermediate_result: OptimizeResult) -> None:
        nonlocal stopped_early
        report_step(intermediate_result)
        stopped_early = is_past_deadline()
        if stopped_early:
            raise StopIteration

    lower_bounds = np.concatenate(
        [
            np.zeros(split_count),
            np.full(trainable_count - split_count, -np.inf),
            np.zeros(split_count),
        ]
    )
    solution = minimize(
        evaluate_objective,
        np.maximum(np.concatenate([start[:trainable_count], -start[:split_count]]), lower_bounds),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lower_bounds, np.inf) if split_count else None,
        callback=handle_iteration,
        options={"maxiter": max_iterations, "maxcor": 20, "ftol": 1e-12, "gtol": 1e-7},
    )
    if not solution.nit:  # `start` was already optimal
        report_step(solution)
    return assemble_weights(solution.x), stopped_early and solution.nit < max_iterations


def solve_exact(
    objective: TrainingLoss,
    raise_if_cancelled: Callable[[], None],
    is_past_deadline: Callable[[], bool],
) -> tuple[Array, bool]:
    """Least squares or ridge. QR avoids squaring the condition number."""
    row_count, column_count = objective.x.shape
    # Rows of [x, 1, y] are merged into the factor R a block at a time, which bounds memory.
    r_factor = np.sqrt(objective.l2 * row_count) * np.eye(
        column_count if objective.l2 else 0, column_count + 2
    )
    block_rows = max(MIN_QR_BLOCK_ROWS, 4 * column_count)
    for start in range(0, row_count, block_rows):
        raise_if_cancelled()
        x, y, row_weights = (array[start : start + block_rows] for array in objective.data)
        block = np.column_stack([x, np.full(len(x), float(objective.intercept)), y])
        stacked = np.vstack([r_factor, block * np.sqrt(row_weights)[:, None]])
        r_factor = np.linalg.qr(stacked, mode="r")
        stopped_early = start + block_rows < row_count and is_past_deadline()
        if stopped_early:
            break
    solution = linalg.lstsq(r_factor[:, :-1], r_factor[:, -1], cond=1e-13, lapack_driver="gelsy")
    return solution[0], stopped_early
