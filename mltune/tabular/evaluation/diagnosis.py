"""Diagnoses divergence, overfitting and underfitting from a learning curve."""

import numpy as np

from mltune.core.types import Array
from mltune.tabular.metrics import Metric

MIN_CURVE_POINTS = 3
TAIL_DENOMINATOR = 5  # the tail is the last fifth of the curve
# The tail's training loss has diverged above factor x minimum + margin, or a factor x its start.
MINIMUM_LOSS_FACTOR = 2
MINIMUM_LOSS_MARGIN = 0.05
INITIAL_LOSS_FACTOR = 1.05
RELATIVE_NOISE = 0.02  # of a validation score
MAX_OVERFIT_LOSS_RATIO = 0.98  # the tail's training loss, relative to that at the best point
# The loss is still decreasing if its latest decrease exceeds either of these fractions.
MIN_FRACTION_OF_TOTAL_DECREASE = 0.05
MIN_FRACTION_OF_FINAL_LOSS = 0.03
NEGLIGIBLE_DECREASE = 1e-6
_OVERFITTING_REMEDIES = {
    "epochs": "add regularisation, such as a larger `l2`, or use a smaller model",
    "trees": "lower `leaves` or raise `min_leaf_rows`",
}


def diagnose(curve: Array, metric: Metric, unit: str, stopped_early: bool) -> list[str]:
    """Return at most one message. `curve` has rows of (budget, training loss, validation score)."""
    if len(curve) < MIN_CURVE_POINTS or not np.isfinite(curve).all():
        return []
    budgets, losses, scores = curve.T
    costs = metric.sign * scores
    tail_length = max(len(curve) // TAIL_DENOMINATOR, 1)
    tail_loss = losses[-tail_length:].mean()
    if (
        tail_loss > MINIMUM_LOSS_FACTOR * losses.min() + MINIMUM_LOSS_MARGIN
        or tail_loss > INITIAL_LOSS_FACTOR * losses[0]
    ):
        return ["The training loss is diverging: lower `learning_rate`."]

    best_index = int(costs.argmin())
    degradation = (
        costs[-tail_length:].mean() - costs[max(best_index - 1, 0) : best_index + 2].mean()
    )
    if (
        degradation > _estimate_noise(costs, metric)
        and best_index < len(curve) - tail_length
        and tail_loss < MAX_OVERFIT_LOSS_RATIO * losses[best_index]
    ):
        return [
            f"The validation score worsened after {budgets[best_index]:g} {unit} while the "
            f"training loss fell. The model overfits: {_OVERFITTING_REMEDIES[unit]}."
        ]

    latest_decrease = losses[-2 * tail_length : -tail_length].mean() - tail_loss
    is_decreasing = (
        latest_decrease > MIN_FRACTION_OF_TOTAL_DECREASE * (losses[0] - losses[-1]) > 0
        or latest_decrease > MIN_FRACTION_OF_FINAL_LOSS * losses[-1] > NEGLIGIBLE_DECREASE
    )
    is_best_recent = best_index >= len(curve) - 2 * tail_length
    has_plateaued = _has_plateaued(costs, metric, tail_length)
    if is_decreasing and is_best_recent and not stopped_early and not has_plateaued:
        return [f"The loss was still falling at the end: raise `{unit}` or `learning_rate`."]
    return []


def _has_plateaued(costs: Array, metric: Metric, tail_length: int) -> bool:
    """Return whether the validation cost's latest decrease is both noise and a minor part."""
    tail_cost = costs[-tail_length:].mean()
    latest_decrease = costs[-2 * tail_length : -tail_length].mean() - tail_cost
    min_decrease = MIN_FRACTION_OF_TOTAL_DECREASE * (costs[0] - tail_cost)
    return bool(latest_decrease < min(min_decrease, _estimate_noise(costs, metric)))


def _estimate_noise(costs: Array, metric: Metric) -> float:
    """Return the change in validation cost that is attributed to noise."""
    floor = 1e-3 * np.ptp(costs)
    if metric.sign > 0:
        return RELATIVE_NOISE * (abs(costs.min()) + floor)
    # A metric such as accuracy changes by a point or two when a single row changes its label.
    return RELATIVE_NOISE * max(abs(1 + costs.min()) + floor, 1)
