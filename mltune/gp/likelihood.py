"""Kernel parameters by maximum marginal likelihood under log-normal priors.

-log p(y) = n/2 log(y^T K^-1 y / n) + 1/2 log|K| + constant (Rasmussen and Williams 2006, 5.4.1).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import minimize

from mltune.core.types import Array
from mltune.gp.cholesky import compute_inverse_factor
from mltune.gp.kernels import Kernel, compute_squared_distances
from mltune.gp.posterior import Parameters

PRIOR_BOUND = 5  # the search stays within this many prior deviations


@dataclass
class MarginalLikelihood:
    """A function of log(length scales, noise, basis weights).

    `targets` (n, w) are alternative versions of y, such as warps, and `log_priors` (w,) include
    their log Jacobians. The likelihood is their mixture, with the signal variance profiled out.
    """

    kernel: Kernel
    x: Array
    groups: Array
    targets: Array
    log_priors: Array = field(default_factory=lambda: np.zeros(1))
    bases: Sequence[Array] = ()

    def __post_init__(self) -> None:
        self.scale_count = int(self.groups.max()) + 1
        self._grams = np.array([(basis @ basis.T).ravel() for basis in self.bases])

    def evaluate(self, log_parameters: Array) -> tuple[float, Array, Array, Array]:
        """The negative log likelihood and its gradient; each target's posterior and signal."""
        row_count = len(self.x)
        scale_count = self.scale_count
        values = np.exp(log_parameters)
        scaled = self.x / values[self.groups]
        covariance, differentiate = self.kernel(compute_squared_distances(scaled, scaled))
        derivative = differentiate()
        if self.bases:
            covariance += (values[scale_count + 1 :] @ self._grams).reshape(row_count, row_count)
        covariance.flat[:: row_count + 1] += values[scale_count]
        inverse = compute_inverse_factor(covariance)
        whitened = inverse @ self.targets
        signals = np.maximum(np.einsum("ij,ij->j", whitened, whitened) / row_count, 1e-12)
        log_joint = self.log_priors - row_count / 2 * np.log(signals)
        mixture = np.exp(log_joint - log_joint.max())
        value = -log_joint.max() - np.log(mixture.sum()) - np.log(inverse.diagonal()).sum()
        mixture /= mixture.sum()

        coefficients = inverse.T @ whitened
        d_covariance = (
            inverse.T @ inverse - (coefficients * (mixture / signals)) @ coefficients.T
        ) / 2
        d_distance = d_covariance * derivative
        # sum_ij g_ij (x_i - x_j)^2 for every column, without an (n, n, d) array.
        sums = d_distance.sum(1) @ scaled**2 - np.einsum("ij,ij->j", scaled, d_distance @ scaled)
        gradient = np.empty(len(log_parameters))
        gradient[:scale_count] = np.bincount(self.groups, -4 * sums, scale_count)
        gradient[scale_count] = values[scale_count] * d_covariance.trace()
        if self.bases:
            gradient[scale_count + 1 :] = values[scale_count + 1 :] * (
                self._grams @ d_covariance.ravel()
            )
        return float(value), gradient, mixture, signals

    def fit(
        self,
        medians: Array,
        deviations: Array,
        max_evaluations: int,
        raise_if_cancelled: Callable[[], None] = lambda: None,
        is_past_deadline: Callable[[], bool] = lambda: False,
    ) -> tuple[Parameters, int]:
        """Returns the MAP parameters and target index. A deviation of 0 fixes a parameter.

        If `is_past_deadline` returns true, the optimizer stops after its current iteration.
        """
        log_medians = np.log(medians)

        # In units of prior deviations, which also conditions the problem.
        def compute_objective(z: Array) -> tuple[float, Array]:
            raise_if_cancelled()
            value, gradient, *_ = self.evaluate(log_medians + deviations * z)
            return value + z @ z / 2, gradient * deviations + z

        def check_deadline(z: Array) -> None:
            if is_past_deadline():
                raise StopIteration

        result = minimize(
            compute_objective,
            np.zeros(len(log_medians)),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-PRIOR_BOUND, PRIOR_BOUND)] * len(log_medians),
            callback=check_deadline,
            options={"maxfun": max_evaluations, "ftol": 1e-4, "gtol": 2e-2},
        )
        log_parameters = log_medians + deviations * result.x
        *_, mixture, signals = self.evaluate(log_parameters)
        best_target = int(mixture.argmax())
        scale_count = self.scale_count
        values = np.exp(log_parameters)
        scales = values[self.groups]
        parameters = Parameters(
            scales=scales,
            noise=values[scale_count],
            basis_weights=list(values[scale_count + 1 :]),
            signal=signals[best_target],
        )
        return parameters, best_target
