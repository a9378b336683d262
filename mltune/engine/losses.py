"""Losses of the residual f - y or the margin y f (y = -1 or 1), each with its derivative."""

import math

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import LOSSES
from mltune.engine.products import Matrix

SQUARED, ABSOLUTE, HUBER, POISSON, LOGISTIC, HINGE, SQUARED_HINGE, CROSS_ENTROPY = range(
    len(LOSSES)
)
# Smaller exponentials and derivatives would become denormals later, which are slow.
MIN_LOGIT = -40
MIN_DERIVATIVE = 1e-17
MAX_LOG_MEAN = 30.0


@compiled
def _compute_residual_loss(kind: int, residual: float) -> tuple[float, float]:
    if kind == SQUARED or (kind == HUBER and abs(residual) <= 1):
        return 0.5 * residual * residual, residual
    sign = 1.0 if residual > 0 else -1.0 if residual < 0 else 0.0
    return abs(residual) - (0.5 if kind == HUBER else 0.0), sign


@compiled
def _compute_margin_loss(kind: int, margin: float) -> tuple[float, float]:
    if kind == LOGISTIC:
        decay = math.exp(-abs(margin))
        if margin > 0:
            return math.log(1 + decay), -decay / (1 + decay)
        return math.log(1 + decay) - margin, -1 / (1 + decay)
    if margin >= 1:
        return 0.0, 0.0
    if kind == HINGE:
        return 1 - margin, -1.0
    return (1 - margin) ** 2, -2 * (1 - margin)


@compiled
def _compute_cross_entropy(outputs: Array, deltas: Array, label: int, weight: float) -> float:
    class_count = len(outputs)
    max_output = outputs[0]
    for column in range(class_count):
        max_output = max(max_output, outputs[column])
    total = 0.0
    for column in range(class_count):
        deltas[column] = math.exp(max(outputs[column] - max_output, outputs.dtype.type(MIN_LOGIT)))
        total += deltas[column]
    for column in range(class_count):
        deltas[column] *= weight / total
    deltas[label] -= weight
    return math.log(total) + max_output - outputs[label]


@compiled
def compute_loss_and_deltas(
    kind: int, outputs: Matrix, deltas: Matrix, y: Array, weights: Array, rows: Array, scale: float
) -> float:
    """The weighted loss of a block, times `scale`. Fills `deltas` with its gradient.

    Margin losses take one output for two classes, else one for each class (one-vs-rest).
    """
    total = 0.0
    output_count = outputs.columns
    for row in range(len(rows)):
        target = y[rows[row]]
        weight = scale * weights[rows[row]]
        if kind <= HUBER:
            value, derivative = _compute_residual_loss(kind, outputs.values[row] - target)
            total += weight * value
            deltas.values[row] = weight * derivative
        elif kind == POISSON:  # half the deviance, for the mean exp(f)
            output = outputs.values[row]
            mean = math.exp(min(max(output, -MAX_LOG_MEAN), MAX_LOG_MEAN))
            total += weight * (mean - target + target * (math.log(max(target, 1e-30)) - output))
            deltas.values[row] = weight * (mean - target)
        elif kind == CROSS_ENTROPY:
            cells = slice(row * output_count, (row + 1) * output_count)
            scores = outputs.values[cells]
            derivatives = deltas.values[cells]
            total += weight * _compute_cross_entropy(scores, derivatives, int(target), weight)
        else:
            for column in range(output_count):
                cell = row * output_count + column
                sign = 1.0 if target == (column if output_count > 1 else 1) else -1.0
                value, derivative = _compute_margin_loss(kind, sign * outputs.values[cell])
                total += weight * value
                deltas.values[cell] = (
                    weight * sign * derivative if abs(derivative) > MIN_DERIVATIVE else 0.0
                )
    return total
