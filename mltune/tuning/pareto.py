"""Pareto fronts and hypervolume. Costs have shape (points, goals), and lower is better."""

import numpy as np

from mltune.core.types import Array

DIRECTION_COUNT = 48
SAMPLE_COUNT = 12
MIN_EXTENT_FRACTION = 0.3  # of the distance from the best cost to the median
REFERENCE_MARGIN = 0.3  # from the front to the reference point, as a fraction of its extent
NO_GAIN_PENALTY = 30  # ranks a point without gain below any point with one


def find_non_dominated(costs: Array) -> list[int]:
    """The indices of the Pareto front, sorted by the first goal, without duplicate points."""
    front: list[int] = []
    for index in np.lexsort(costs.T[::-1]).tolist() if len(costs) else ():
        if np.isfinite(costs[index]).all() and not (costs[front] <= costs[index]).all(1).any():
            front.append(index)
    return front


class HypervolumeGain:
    """The hypervolume that a point adds to a front, up to a constant factor.

    That volume is the mean, over directions from the reference point, of the distance to the front
    to the power of the number of goals (Zhang and Golovin 2020).
    """

    def __init__(self, costs: Array, rng: np.random.Generator) -> None:
        front = costs[find_non_dominated(costs)]
        goal_count = costs.shape[1]
        low = front.min(0)
        high = front.max(0)
        # A front of a few points underestimates the extent of the true front.
        extent = np.maximum(high - low, MIN_EXTENT_FRACTION * (np.median(costs, 0) - low))
        self._reference = high + REFERENCE_MARGIN * extent
        self._scale = np.where(extent > 0, extent, 1)
        directions = np.abs(rng.standard_normal((DIRECTION_COUNT, goal_count)))
        self._directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        self._front_distances = np.maximum(self._compute_distances(front).max(0), 0)
        samples = rng.standard_normal((SAMPLE_COUNT // 2, 1, goal_count))
        self.normal_samples = np.vstack([samples, -samples])  # antithetic; (samples, 1, goals)

    def _compute_distances(self, costs: Array) -> Array:
        """(..., directions) distances from the reference point, for (..., goals) `costs`."""
        gaps = (self._reference - costs) / self._scale
        components = enumerate(self._directions.T)
        return np.minimum.reduce(
            [gaps[..., goal, None] / component for goal, component in components]
        )

    def compute_log_expectation(self, sampled_costs: Array) -> Array:
        """`sampled_costs` is (samples, points, goals). Points with no gain rank by proximity."""
        distances = self._compute_distances(sampled_costs)
        goal_count = sampled_costs.shape[2]
        volumes = np.maximum(distances, 0) ** goal_count - self._front_distances**goal_count
        gains = np.maximum(volumes, 0).mean((0, 2))
        proximities = (distances - self._front_distances).max((0, 2))
        return np.where(gains > 0, np.log(gains + 1e-12), proximities - NO_GAIN_PENALTY)
