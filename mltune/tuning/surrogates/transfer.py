"""Biases proposals towards a guess, while the best result is near it, with a decaying weight.

The expected improvement is multiplied by a Gaussian that widens with the number of results (piBO;
Hvarfner et al. 2022). An earlier run also supplies the priors of the new surrogate's length scales,
and its prediction as a basis function with a fitted coefficient, so the objective may be rescaled.
"""

import numpy as np

from mltune.core.types import Array
from mltune.tuning.space import Space
from mltune.tuning.surrogates.surrogate import Surrogate

# Distances are fractions of a range.
CONFIRMATION_RADIUS = 0.2  # a root mean square over the guessed axes
CATEGORY_DISTANCE = 0.3  # between two options of an unordered choice


class SourceModel:
    """An earlier run's surrogate. It is constant beyond the region that the run sampled."""

    def __init__(self, space: Space, coordinates: Array, depths: Array, costs: Array) -> None:
        filled = np.nan_to_num(coordinates, nan=0.5)
        self._low = filled.min(0)
        self._high = filled.max(0)
        self._surrogate = Surrogate(space, filled, depths, costs)
        # (axes,); NaN for an axis that the run did not vary.
        self.length_scales = np.where(self._low < self._high, self._surrogate.length_scales, np.nan)

    def predict(self, coordinates: Array) -> Array:
        """(m,) warped costs. Unwarping them would add kinks, which impede local convergence."""
        return self._surrogate.predict(np.clip(coordinates, self._low, self._high), 0.0)[0]


def is_confirmed(space: Space, centre: Array, best_coordinates: Array) -> bool:
    """Whether the best result so far is near `centre`."""
    squared_distance = _compute_squared_distances(space, centre, best_coordinates[None])[0]
    return bool(squared_distance <= CONFIRMATION_RADIUS**2 * np.isfinite(centre).sum())


def compute_log_prior(space: Space, centre: Array, deviation: float, candidates: Array) -> Array:
    """(m,) log densities of a Gaussian around `centre`, up to a constant."""
    return -_compute_squared_distances(space, centre, candidates) / (2 * deviation**2)


def _compute_squared_distances(space: Space, centre: Array, coordinates: Array) -> Array:
    """Of (m, axes) coordinates, along the active axes where `centre` is not NaN."""
    offsets = np.nan_to_num(coordinates - centre)
    for axis in space.axes:
        if not axis.is_ordered and not np.isnan(centre[axis.index]):
            options = axis.to_value(coordinates[:, axis.index])
            differs = options != axis.to_value(centre[axis.index])
            offsets[:, axis.index] = CATEGORY_DISTANCE * differs
        if axis.parent is not None:
            parent, option = axis.parent
            offsets[space.axes[parent].to_value(coordinates[:, parent]) != option, axis.index] = 0
    return (offsets**2).sum(1)
