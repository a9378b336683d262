"""A Gaussian process over a search space, with the budget as one more input.

k = Matern 5/2 with a length scale per axis (Snoek et al. 2012) + linear kernels on basis
functions.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mltune.core.types import Array
from mltune.gp.kernels import matern52
from mltune.gp.likelihood import MarginalLikelihood
from mltune.gp.posterior import Posterior
from mltune.tuning.space import Space
from mltune.tuning.surrogates.warps import warp_costs

# Log-normal priors, as (median, standard deviation of the log).
LENGTH_SCALE_PRIOR = (0.7, 0.6)  # for `REFERENCE_AXIS_COUNT` axes; it grows with their square root
REFERENCE_AXIS_COUNT = 4
DEPTH_LENGTH_SCALE_PRIOR = (1.5, 0.6)
NOISE_PRIOR = (1e-3, 3.0)
QUADRATIC_WEIGHT_PRIOR = (0.03, 2.0)
COSINE_WEIGHT_PRIOR = (0.1, 2.0)
TREND_WEIGHT_PRIOR = (1.0, 2.0)
HARMONIC_COUNT = 6
MAX_FIT_EVALUATIONS = 25


class Embedding:
    """Converts coordinates in the unit cube (m, axes) to the inputs of the Gaussian process.

    Integers are rounded first, so the model is a step function of them. A categorical axis is
    one-hot, with one length scale. An is_inactive key is set to its midpoint, and adds no distance.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.ordered_indices = [axis.index for axis in space.axes if axis.is_ordered]
        self.categorical_axes = [axis for axis in space.axes if not axis.is_ordered]
        self._discrete_axes = [axis for axis in space.axes if axis.is_discrete or axis.parent]
        one_hot = [axis.index for axis in self.categorical_axes for _ in axis.options]
        self.groups = np.array([*self.ordered_indices, *one_hot, len(space.axes)])

    def compute_inputs(self, coordinates: Array, depths: Array | float) -> Array:
        """`depths` run from 0 at the full budget to 1 at the smallest."""
        coordinates = coordinates.copy()
        values: dict[int, Array] = {}  # of the discrete axes, by index; -1 where is_inactive
        for axis in self._discrete_axes:
            column = coordinates[:, axis.index]
            if axis.is_discrete:
                values[axis.index] = axis.to_value(column)
                column[:] = axis.to_coordinate(values[axis.index])
            if axis.parent:
                is_inactive = values[axis.parent[0]] != axis.parent[1]
                column[is_inactive] = 0.5
                if axis.is_discrete:
                    values[axis.index][is_inactive] = -1
        columns = [coordinates[:, self.ordered_indices] - 0.5]
        for axis in self.categorical_axes:
            columns.append((values[axis.index][:, None] == np.arange(len(axis.options))) * 0.5)
        return np.hstack([*columns, np.broadcast_to(depths, len(coordinates))[:, None]])

    def compute_bases(self, inputs: Array) -> list[Array]:
        """Additive features: a parabola and cosines per axis. The kernel covers interactions."""
        x, other_inputs = np.hsplit(inputs, [len(self.ordered_indices)])
        scale = len(self.space.axes) ** -0.5
        quadratic = np.hstack([2 * x, 6 * x * x - 0.5, 2 * other_inputs]) * scale
        harmonics = [np.ones_like(x), np.cos(np.pi * (x + 0.5))]
        for _ in range(HARMONIC_COUNT - 1):
            harmonics.append(
                2 * harmonics[1] * harmonics[-1] - harmonics[-2]
            )  # cos(k t), by Chebyshev's rule
        cosines = np.hstack(
            [harmonic * (2 * scale / k) for k, harmonic in enumerate(harmonics[2:], 2)]
        )
        return [quadratic, cosines]


class Surrogate:
    """Predicts warped, standardised costs.

    Each of `trends` maps coordinates (m, axes) to (m,) values, and is one more basis function.
    `length_scales` (axes,) replace the medians of their priors, except where they are NaN.
    """

    def __init__(
        self,
        space: Space,
        coordinates: Array,
        depths: Array,
        costs: Array,
        trends: Sequence[Callable[[Array], Array]] = (),
        length_scales: Array | None = None,
    ) -> None:
        self._trends = trends
        self.embedding = embedding = Embedding(space)
        self._x = embedding.compute_inputs(coordinates, depths)
        targets, log_jacobians = warp_costs(costs)
        # The prior mean is the worst cost: most of a space scores badly, especially its corners.
        targets -= targets.max(0)
        self._bases = bases = self._compute_bases(coordinates, self._x)
        medians, deviations = np.array(_list_priors(len(space.axes), len(trends))).T
        if length_scales is not None:
            np.copyto(medians[: len(space.axes)], length_scales, where=~np.isnan(length_scales))
        likelihood = MarginalLikelihood(
            matern52, self._x, embedding.groups, targets, log_jacobians, bases
        )
        self.parameters, warp_index = likelihood.fit(medians, deviations, MAX_FIT_EVALUATIONS)
        self.y = targets[:, warp_index]
        is_finite = np.isfinite(costs)
        self._sorted_targets = np.sort(self.y[is_finite])
        self._sorted_costs = np.sort(costs[is_finite])
        self._posterior = Posterior(matern52, self.parameters, self._x, self.y, bases)

    def _compute_bases(self, coordinates: Array, inputs: Array) -> list[Array]:
        trends = [trend(coordinates)[:, None] for trend in self._trends]
        return self.embedding.compute_bases(inputs) + trends

    def predict(self, coordinates: Array, depths: Array | float) -> tuple[Array, Array]:
        inputs = self.embedding.compute_inputs(coordinates, depths)
        mean, variance = self._posterior.predict(inputs, self._compute_bases(coordinates, inputs))
        return mean, np.sqrt(variance)

    @property
    def length_scales(self) -> Array:
        """The fitted length scale of each axis."""
        scales = np.empty(len(self.embedding.space.axes) + 1)
        scales[self.embedding.groups] = self.parameters.scales
        return scales[:-1]  # the last is of the depth

    @property
    def noise_variance(self) -> float:
        return float(self.parameters.noise * self.parameters.signal)

    def unwarp(self, values: Array) -> Array:
        """The warp is monotone, so the observed pairs invert it."""
        return _interpolate(values, self._sorted_targets, self._sorted_costs)

    def warp(self, cost: float) -> float:
        return float(_interpolate(np.array(cost), self._sorted_costs, self._sorted_targets))

    def condition_on_pending(self, coordinates: Array, depths: Array | float) -> None:
        """Kriging believer: pending trials score as predicted, so they are not proposed again."""
        y = np.append(self.y, self.predict(coordinates, depths)[0])
        inputs = self.embedding.compute_inputs(coordinates, depths)
        x = np.vstack([self._x, inputs])
        pairs = zip(self._bases, self._compute_bases(coordinates, inputs), strict=True)
        bases = [np.vstack(pair) for pair in pairs]
        self._posterior = Posterior(matern52, self.parameters, x, y, bases)


def _list_priors(axis_count: int, trend_count: int) -> list[tuple[float, float]]:
    """In the order of the parameters of `MarginalLikelihood`."""
    median, deviation = LENGTH_SCALE_PRIOR
    length_scale_prior = (median * (axis_count / REFERENCE_AXIS_COUNT) ** 0.5, deviation)
    return [
        *[length_scale_prior] * axis_count,
        DEPTH_LENGTH_SCALE_PRIOR,
        NOISE_PRIOR,
        QUADRATIC_WEIGHT_PRIOR,
        COSINE_WEIGHT_PRIOR,
        *[TREND_WEIGHT_PRIOR] * trend_count,
    ]


def _interpolate(values: Array, inputs: Array, outputs: Array) -> Array:
    """Piecewise linear in the sorted `inputs`. Below them, it extrapolates the lowest quartile."""
    if not len(inputs):
        return values
    quartile = min(max(len(inputs) // 4, 1), len(inputs) - 1)
    slope = (outputs[quartile] - outputs[0]) / ((inputs[quartile] - inputs[0]) or 1)
    return np.interp(values, inputs, outputs) + slope * np.minimum(values - inputs[0], 0)
