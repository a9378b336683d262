"""Stationary kernels k(r^2), each with dk/d(r^2) (Rasmussen and Williams 2006, section 4.2)."""

from collections.abc import Callable

import numpy as np

from mltune.core.types import Array

# The derivative is lazy, as most callers need only the values. Call it before mutating them.
Covariances = tuple[Array, Callable[[], Array]]
Kernel = Callable[[Array], Covariances]
MIN_LAPLACE_DISTANCE = 0.01


def compute_squared_distances(a: Array, b: Array) -> Array:
    distances = (-2 * a) @ b.T
    distances += np.einsum("ij,ij->i", a, a)[:, None]
    distances += np.einsum("ij,ij->i", b, b)
    return np.maximum(distances, 0, out=distances)


def rbf(squared_distance: Array) -> Covariances:
    value = np.exp(-squared_distance / 2)
    return value, lambda: -value / 2


def laplace(squared_distance: Array) -> Covariances:
    """Not differentiable at r = 0, so the derivative is 0 up to `MIN_LAPLACE_DISTANCE`."""
    r = np.sqrt(squared_distance)
    value = np.exp(-r)
    return value, lambda: value * (r > MIN_LAPLACE_DISTANCE) / (-2 * r - 1e-9)


def matern32(squared_distance: Array) -> Covariances:
    r = np.sqrt(3 * squared_distance)
    decay = np.exp(-r)
    return (1 + r) * decay, lambda: -1.5 * decay


def matern52(squared_distance: Array) -> Covariances:
    r = np.sqrt(5 * squared_distance)
    decay = np.exp(-r)
    first_order_terms = (1 + r) * decay
    return first_order_terms + 5 / 3 * squared_distance * decay, lambda: -5 / 6 * first_order_terms


KERNELS: dict[str, Kernel] = {
    kernel.__name__: kernel for kernel in (laplace, matern32, matern52, rbf)
}
