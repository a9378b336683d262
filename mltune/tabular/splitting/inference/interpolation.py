"""Finds rows that oversampling interpolated between two rows of their class, as SMOTE does."""

from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.clusters import MIN_DISTANCE, compute_squared_distances
from mltune.tabular.splitting.inference.sampling import sample_rows, standardize_columns

MIN_DIMENSIONS = 2
MAX_DIMENSIONS = 12
MAX_CLASSES = 12
NEIGHBOR_COUNT = 32
SCREENED_ROWS = 64
MAX_SCREENED_CELLS = 4_000_000
BATCH_ROWS = 1_024
CHANCE_PROBABILITY = 1e-5  # that a pair of neighbors is collinear with a row
MAX_ANGLE = 0.05  # radians
PARALLEL_ANGLE = 0.002
MAX_PARALLEL_ROWS = 6  # of `SCREENED_ROWS`
MIN_SYNTHETIC_FRACTION = 0.25
MAX_BACKGROUND_RATIO = 0.15
MAX_PASSES = 4


def build_interpolation_axis(
    columns: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis | None:
    """None unless many rows of one class, and few of another, lie between two neighbors."""
    if target is None or target.rule.kind != "text" or len(columns) < MIN_DIMENSIONS:
        return None
    classes = np.flatnonzero(np.bincount(target.values) > NEIGHBOR_COUNT)
    if not 1 < len(classes) <= MAX_CLASSES:
        return None
    columns = columns[:MAX_DIMENSIONS]
    order = sample_rows(keys, len(keys))
    points = standardize_columns(columns, order[:BATCH_ROWS])
    class_rows = [order[target.values[order] == label] for label in classes]
    fractions = np.array([_estimate_synthetic_fraction(points[rows]) for rows in class_rows])
    # Grids and trajectories are collinear in every class; oversampling spares the largest class.
    is_oversampled = fractions >= max(
        MIN_SYNTHETIC_FRACTION, fractions.min() / MAX_BACKGROUND_RATIO
    )
    if not is_oversampled.any():
        return None
    synthetic = np.zeros(len(keys), bool)
    for index in np.flatnonzero(is_oversampled):
        synthetic[class_rows[index]] = _find_synthetic_rows(points[class_rows[index]])
    names = tuple(column.name for column in columns)
    missing = np.zeros(len(keys), bool)
    return DependenceAxis("interpolated", names, keys, missing, synthetic=synthetic)


def _estimate_synthetic_fraction(points: Array) -> float:
    batch_rows = max(1, MAX_SCREENED_CELLS // len(points))
    queries = points[:SCREENED_ROWS]
    results = []
    for start in range(0, len(queries), batch_rows):
        batch = queries[start : start + batch_rows]
        distances = compute_squared_distances(batch, points)
        neighbors = np.argpartition(distances, NEIGHBOR_COUNT, axis=1)[:, : NEIGHBOR_COUNT + 1]
        results.append(_find_line_directions(batch, points[neighbors]))
    directions = np.vstack(results)
    # A linear relation between columns also gives lines, but these are all parallel.
    parallel_counts = (np.abs(directions @ directions.T) > np.cos(PARALLEL_ANGLE)).sum(axis=1)
    is_synthetic = (parallel_counts > 0) & (parallel_counts <= MAX_PARALLEL_ROWS)
    return float(is_synthetic.mean())


def _find_synthetic_rows(points: Array) -> Array:
    """Removing synthetic rows brings the parents of the remaining ones among their neighbors."""
    from scipy.spatial import KDTree  # slow to import, and rarely needed

    synthetic = np.zeros(len(points), bool)
    for _ in range(MAX_PASSES):
        rows = np.flatnonzero(~synthetic)
        remaining = points[rows]
        tree = KDTree(remaining)
        neighbor_ranks = np.arange(min(NEIGHBOR_COUNT, len(rows))) + 1
        for start in range(0, len(rows), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            neighbors = tree.query(remaining[batch], neighbor_ranks)[1]
            directions = _find_line_directions(remaining[batch], remaining[neighbors])
            synthetic[rows[batch]] = directions.any(axis=1)
        if not synthetic[rows].any():
            break
    return synthetic


def _find_line_directions(queries: Array, neighbors: Array) -> Array:
    """For each query, the unit vector of a line on which it lies between two neighbors, or zeros.

    `neighbors` has shape (queries, count, dimensions).
    """
    offsets = neighbors - queries[:, None]
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    directions = offsets / np.where(lengths > MIN_DISTANCE, lengths, np.inf)
    # Offsets along few axes are collinear by chance, as on a grid or among sparse rows.
    dimensions = np.count_nonzero(np.abs(offsets) > MIN_DISTANCE, axis=2)
    angles = np.minimum(CHANCE_PROBABILITY ** (1 / np.maximum(dimensions - 1, 1)), MAX_ANGLE)
    min_cosines = (directions @ directions.transpose(0, 2, 1)).min(axis=2)
    is_opposed = (min_cosines <= -np.cos(angles)) & (dimensions >= MIN_DIMENSIONS)
    first_directions = directions[np.arange(len(queries)), is_opposed.argmax(axis=1)]
    return np.asarray(first_directions * is_opposed.any(axis=1)[:, None])
