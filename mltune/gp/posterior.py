"""mean = k^T K^-1 y, variance = k(x, x) - k^T K^-1 k (Rasmussen and Williams 2006, 2.2)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mltune.core.types import Array
from mltune.gp.cholesky import compute_inverse_factor
from mltune.gp.kernels import Kernel, compute_squared_distances

BLOCK_ROWS = 1024  # bounds the temporary arrays of the covariance


@dataclass(frozen=True)
class Parameters:
    scales: Array  # one length scale per column
    noise: float
    basis_weights: Sequence[float] = ()
    signal: float = 1.0


class Posterior:
    def __init__(
        self,
        kernel: Kernel,
        parameters: Parameters,
        x: Array,
        y: Array,
        bases: Sequence[Array] = (),
    ) -> None:
        self.kernel = kernel
        self.parameters = parameters
        self._x = x / parameters.scales
        self._basis = self._stack_weighted_bases(bases, len(x))
        covariance = np.empty((len(x), len(x)))
        for start in range(0, len(x), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            covariance[rows] = self._compute_covariance(self._x[rows], self._basis[rows])
        covariance.flat[:: len(x) + 1] += parameters.noise
        self._inverse_factor = compute_inverse_factor(covariance)
        self._coefficients = self._inverse_factor.T @ (self._inverse_factor @ y)

    def _stack_weighted_bases(self, bases: Sequence[Array], row_count: int) -> Array:
        pairs = zip(bases, self.parameters.basis_weights, strict=True)
        return np.hstack(
            [np.empty((row_count, 0)), *(basis * weight**0.5 for basis, weight in pairs)]
        )

    def _compute_covariance(self, scaled: Array, basis: Array) -> Array:
        covariance = self.kernel(compute_squared_distances(scaled, self._x))[0]
        return covariance + basis @ self._basis.T if basis.size else covariance

    def predict_mean(self, x: Array, bases: Sequence[Array] = ()) -> Array:
        basis = self._stack_weighted_bases(bases, len(x))
        return self._compute_covariance(x / self.parameters.scales, basis) @ self._coefficients

    def predict(self, x: Array, bases: Sequence[Array] = ()) -> tuple[Array, Array]:
        """The mean and variance of the latent function, without observation noise."""
        basis = self._stack_weighted_bases(bases, len(x))
        cross_covariance = self._compute_covariance(x / self.parameters.scales, basis)
        explained = cross_covariance @ self._inverse_factor.T
        prior = 1 + np.einsum("ij,ij->i", basis, basis)
        variance = prior - np.einsum("ij,ij->i", explained, explained)
        return cross_covariance @ self._coefficients, self.parameters.signal * np.maximum(
            variance, 1e-12
        )
