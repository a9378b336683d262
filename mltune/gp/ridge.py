"""Kernel ridge regression: f(x) = k(x)^T (K + diag(noises))^-1 (y - mean) + mean.

x (n, d) are inputs, y (n, k) targets, and noises (n,) the noise variance of each row. The kernel
is evaluated on points = x @ projection, where a projection is (d, d), or (d,) if diagonal.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mltune.core.parallel import ThreadCounter, get_single_thread_count, map_in_threads
from mltune.core.types import Array, get_subsample_slice
from mltune.gp.cholesky import compute_lower_factor, invert_triangular, solve_cholesky
from mltune.gp.kernels import Kernel, compute_squared_distances

MAX_GRADIENT_ROWS = 600
MAX_CHUNK_CELLS = 2**17
POWER_ITERATIONS = 8
MIN_CHUNK_ROWS = 64


def project(x: Array, projection: Array) -> Array:
    return x @ projection if projection.ndim == 2 else x * projection


def _split_rows(row_count: int, column_count: int) -> Iterator[slice]:
    """Yields row slices of a matrix that are small enough to stay in cache."""
    chunk_rows = max(MAX_CHUNK_CELLS // column_count, MIN_CHUNK_ROWS)
    return (slice(start, start + chunk_rows) for start in range(0, row_count, chunk_rows))


class Ridge(NamedTuple):
    points: Array
    coefficients: Array
    mean: Array

    def predict(self, kernel: Kernel, points: Array) -> Array:
        outputs = np.empty((len(points), len(self.mean)))
        for rows in _split_rows(len(points), len(self.points)):
            covariance = kernel(compute_squared_distances(points[rows], self.points))[0]
            outputs[rows] = covariance @ self.coefficients
        return outputs + self.mean


def fit_ridge(
    kernel: Kernel, points: Array, y: Array, noise_variances: Array, leave_one_out_count: int = 0
) -> tuple[Ridge, Array]:
    """Returns the fit, and leave-one-out predictions for the last `leave_one_out_count` rows.

    Those need the diagonal of K^-1 (Rasmussen and Williams 2006, equation 5.12), and for the last
    rows that needs only the trailing block of K's Cholesky factor.
    """

    def build_lower_triangle() -> Array:
        covariance = np.empty((len(points), len(points)), points.dtype)
        for rows in _split_rows(len(points), len(points)):
            squared = compute_squared_distances(points[rows], points[: rows.stop])
            covariance[rows, : rows.stop] = kernel(squared)[0]
        np.fill_diagonal(covariance, 1 + noise_variances)
        return covariance

    factor = compute_lower_factor(build_lower_triangle)
    mean = np.average(y, 0, 1 / noise_variances)
    coefficients = solve_cholesky(factor, y - mean)
    last_rows = slice(len(points) - leave_one_out_count, None)
    trailing_block = factor[last_rows, last_rows]
    for row in range(leave_one_out_count):
        trailing_block[row, row + 1 :] = 0
    inverse = invert_triangular(np.ascontiguousarray(trailing_block))
    errors = coefficients[last_rows] / np.einsum("ij,ij->j", inverse, inverse)[:, None]
    return Ridge(points, coefficients, mean), y[last_rows] - errors


def compute_gradient_outer_product(
    kernel: Kernel, ridge: Ridge, projection: Array, full: bool
) -> Array:
    """sum_i grad f(x_i) grad f(x_i)^T / 4, or its diagonal (Radhakrishnan et al. 2024)."""
    points = ridge.points
    sampled_points = points[get_subsample_slice(len(points), MAX_GRADIENT_ROWS)]
    derivatives = kernel(compute_squared_distances(sampled_points, points))[1]()
    total = np.zeros(1)
    for coefficients in ridge.coefficients.T:
        weighted = derivatives * coefficients
        gradients = weighted.sum(1)[:, None] * sampled_points - weighted @ points
        gradients = project(gradients, projection.T).astype(float)
        total = total + (gradients.T @ gradients if full else (gradients**2).sum(0))
    return total


def bisect(
    points: Array,
    max_rows: int,
    raise_if_cancelled: Callable[[], None],
    threads: ThreadCounter = get_single_thread_count,
) -> tuple[list[Array], list[Array]]:
    """Halves the rows along their first principal axis until each block has at most `max_rows`.

    Returns the planes, level by level, as (normal..., threshold); and the rows of each block.
    """

    def split_block(rows: Array) -> tuple[Array, list[Array]]:
        raise_if_cancelled()
        sample = points[rows[get_subsample_slice(len(rows), max_rows)]].astype(float)
        sample -= sample.mean(0)
        direction = np.random.default_rng(0).normal(size=points.shape[1])
        for _ in range(POWER_ITERATIONS):
            direction = sample @ direction @ sample
            direction /= np.linalg.norm(direction) or 1
        chunks = _split_rows(len(rows), points.shape[1])
        offsets = np.concatenate([points.take(rows[chunk], 0) @ direction for chunk in chunks])
        median = np.median(offsets)
        half = (len(rows) + 1) // 2
        # Rows on the plane are assigned to the lower half, in order, until it is full.
        is_lower = offsets < median
        is_lower[np.flatnonzero(~is_lower & ~(offsets > median))[: half - is_lower.sum()]] = True
        return np.append(direction, median), [rows[is_lower], rows[~is_lower]]

    planes = []
    blocks = [np.arange(len(points))]
    while max(map(len, blocks)) > max_rows:
        splits = map_in_threads(split_block, blocks, threads)
        planes += [plane for plane, _ in splits]
        blocks = [half for _, halves in splits for half in halves]
    return planes, blocks


def assign_blocks(points: Array, planes: list[Array]) -> dict[int, Array]:
    """Maps block indices of `bisect` to the rows of `points` in them; empty blocks are omitted."""
    blocks = {}
    stack = [(0, np.arange(len(points)))]
    while stack:
        node, rows = stack.pop()
        if node >= len(planes):
            blocks[node - len(planes)] = rows
            continue
        is_below = points.take(rows, 0) @ planes[node][:-1] <= planes[node][-1]
        halves = (2 * node + 1, rows[is_below]), (2 * node + 2, rows[~is_below])
        stack += [half for half in halves if len(half[1])]
    return blocks
