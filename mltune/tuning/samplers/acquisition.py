"""Acquisition functions, and their maximization over the unit cube."""

from collections.abc import Callable

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr

from mltune.core.types import Array

CANDIDATE_COUNT = 128  # per batch
REFINEMENT_COUNT = 5
PARENT_COUNT = 4  # the best candidates, which each refinement mutates
RESAMPLING_PROBABILITY = 0.15  # of a categorical coordinate
# Mutation radii, as fractions of a range.
WIDE_RADIUS = 0.5
NARROW_RADIUS = 0.1
REFINEMENT_RADIUS = 0.3
REFINEMENT_DECAY = 0.6


def compute_log_expected_improvement(mean: Array, deviation: Array, best: float) -> Array:
    """log(deviation (z Phi(z) + phi(z))), accurate where it underflows (Ament et al. 2023)."""
    z = np.clip((best - mean) / deviation, -1e6, 1e6)
    tail = np.minimum(z, -1)
    body = np.maximum(z, -1)
    ratio = np.maximum(1 + tail * np.sqrt(np.pi / 2) * erfcx(-tail / np.sqrt(2)), 1e-300)
    log_tail = np.log(ratio / np.sqrt(2 * np.pi)) - tail**2 / 2
    log_body = np.log(body * ndtr(body) + np.exp(-(body**2) / 2) / np.sqrt(2 * np.pi))
    return np.log(deviation) + np.where(z < -1, log_tail, log_body)


def compute_log_probability_below(mean: Array, deviation: Array, limit: float) -> Array:
    return log_ndtr((limit - mean) / deviation)


def maximize_acquisition(
    acquisition: Callable[[Array], Array],
    incumbents: Array,
    box: tuple[Array, Array],
    categorical_indices: list[int],
    rng: np.random.Generator,
) -> Array:
    """Points (m, axes) in `box`, best first: random samples, then mutations of decreasing size.

    Batches of mutations cost less than a gradient method here, and also serve integers and choices.
    """
    axis_count = incumbents.shape[1]
    rows = np.arange(CANDIDATE_COUNT)

    def mutate_points(parents: Array, radius: float) -> Array:
        origins = parents[rows % len(parents)]
        step_sizes = radius * 10 ** rng.uniform(-1.3, 0, (CANDIDATE_COUNT, 1))
        draws = rng.random(origins.shape)
        is_mutated = draws < rng.uniform(1 / axis_count, 1, (CANDIDATE_COUNT, 1)) ** 1.5
        is_mutated[rows, rng.integers(axis_count, size=CANDIDATE_COUNT)] = True
        points = origins + is_mutated * step_sizes * rng.standard_normal(origins.shape)
        draws, resampled = rng.random((2, CANDIDATE_COUNT, len(categorical_indices)))
        points[:, categorical_indices] = np.where(
            draws < RESAMPLING_PROBABILITY, resampled, origins[:, categorical_indices]
        )
        return points

    batches = [
        rng.random((CANDIDATE_COUNT, axis_count)),
        mutate_points(incumbents, WIDE_RADIUS),
        mutate_points(incumbents[:1], NARROW_RADIUS),
    ]
    points = np.clip(np.vstack(batches), *box)
    values = acquisition(points)
    for step in range(REFINEMENT_COUNT):
        parents = points[np.argsort(-values)[:PARENT_COUNT]]
        children = np.clip(mutate_points(parents, REFINEMENT_RADIUS * REFINEMENT_DECAY**step), *box)
        points = np.vstack([points, children])
        values = np.append(values, acquisition(children))
    return points[np.argsort(-values)]
