"""Distinguishes a noisy objective from a rugged one, and denoises its costs.

A surrogate fits both with a high noise variance. In that case the search repeats its incumbent
once, and the two costs are compared.
"""

from collections.abc import Sequence

import numpy as np

from mltune.core.jobs import Point
from mltune.core.types import Array
from mltune.tuning.space import Space
from mltune.tuning.surrogates.surrogate import Surrogate

CHECK_INTERVAL = 10  # in trials
MIN_TRAININGS_BEFORE_CHECK = 8  # in full budgets
MIN_NOISE_VARIANCE = 0.02  # as a fraction of the costs' variance
MAX_SMOOTHED_TRIALS = 200
COST_TOLERANCE = 1e-6  # relative


def is_noisy(points: Sequence[Point], costs: Sequence[float]) -> bool:
    """Whether any point has two different costs."""
    first_costs: dict[Point, float] = {}
    return any(
        not np.isclose(first_costs.setdefault(point, cost), cost, rtol=COST_TOLERANCE, atol=0)
        for point, cost in zip(points, costs, strict=True)
    )


def smooth_costs(space: Space, points: Sequence[Point], costs: Array) -> Array:
    """The posterior mean cost of the best `MAX_SMOOTHED_TRIALS` trials; inf for the others."""
    indices = np.argsort(costs)[:MAX_SMOOTHED_TRIALS]
    coordinates = np.array([space.to_coordinates(points[index]) for index in indices])
    surrogate = Surrogate(space, coordinates, np.zeros(len(indices)), costs[indices])
    smoothed = np.full(len(costs), np.inf)
    smoothed[indices] = surrogate.unwarp(surrogate.predict(coordinates, 0)[0])
    return smoothed
