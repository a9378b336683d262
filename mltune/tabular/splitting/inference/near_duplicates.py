"""Finds rows that repeat another row with small noise, or with other values in a few columns."""

from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import clusters
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.duplicates import MIN_DUPLICATE_FRACTION
from mltune.tabular.splitting.inference.sampling import sample_rows, standardize_columns

MIN_DIMENSIONS = 2
MAX_DIMENSIONS = 16
MAX_CELL_ROWS = 2_000
MAX_MEDIAN_NEIGHBORS = 100
MAX_CHANCE_RATIO = 0.3
MAX_TARGET_DISAGREEMENT = 0.3
MAX_SET_FRACTION = 0.1
ZERO_DISTANCE = 2 * clusters.MIN_DISTANCE


def build_near_duplicate_axis(
    columns: Sequence[Column], target: Column | None, keys: Array
) -> DependenceAxis | None:
    """None unless enough rows are much closer to another row than chance explains."""
    if len(columns) < MIN_DIMENSIONS:
        return None
    columns = columns[:MAX_DIMENSIONS]
    points = standardize_columns(columns, sample_rows(keys, MAX_CELL_ROWS))
    rows = _sample_cell(points, keys)
    radius = _find_radius(points[rows], None if target is None else target.take(rows))
    if radius is None:
        return None
    labels = clusters.label_components(points, radius, keys)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    labels = np.where(sizes[codes] > MAX_SET_FRACTION * len(keys), keys, labels)
    names = tuple(column.name for column in columns)
    return DependenceAxis("near_duplicates", names, labels, np.zeros(len(keys), bool))


def _sample_cell(points: Array, keys: Array) -> Array:
    """The rows of one cell of a k-d tree. A random sample would lose nearly all close pairs."""
    rows = np.arange(len(points))
    generator = np.random.default_rng(0)
    for _ in range(len(points).bit_length()):
        if len(rows) <= MAX_CELL_ROWS:
            break
        # Rounded, as the last bit of a matrix product can depend on the row's position.
        projection = (points[rows] @ generator.normal(size=points.shape[1])).round(8)
        rows = rows[projection <= np.median(projection)]
    return np.asarray(rows[sample_rows(keys[rows], MAX_CELL_ROWS)])


def _find_radius(points: Array, target: Column | None) -> float | None:
    squared_distances = clusters.compute_pair_distances(points)
    for radius in reversed(clusters.find_cluster_radii(squared_distances)):
        queries = np.nonzero(squared_distances <= radius**2)[0]
        neighbor_counts = np.unique(queries, return_counts=True)[1]
        # A set of n rows has n - 1 redundant ones.
        redundant_count = np.sum(neighbor_counts / (neighbor_counts + 1))
        if redundant_count < MIN_DUPLICATE_FRACTION * len(squared_distances):
            continue
        if np.median(neighbor_counts) > MAX_MEDIAN_NEIGHBORS:
            continue
        if target is not None and not _targets_agree(target, squared_distances, radius):
            continue
        if _count_chance_pairs(points, radius) <= MAX_CHANCE_RATIO * len(queries):
            return radius
    return None


def _count_chance_pairs(points: Array, radius: float) -> int:
    """Shuffling the columns keeps their rounding; shuffling principal components, correlations."""
    components = points @ np.linalg.eigh(np.cov(points.T))[1]
    generator = np.random.default_rng(0)
    return max(
        int(np.sum(clusters.compute_pair_distances(generator.permuted(item, axis=0)) <= radius**2))
        for item in (points, components)
    )


def _targets_agree(target: Column, squared_distances: Array, radius: float) -> bool:
    """Whether targets within `radius` are much more alike than those just beyond it.

    If not, the close rows are repeated measurements, or memorizing them gains nothing.
    """
    is_close = squared_distances <= radius**2
    queries, neighbors = np.nonzero(is_close)
    outer_neighbors = np.where(is_close, np.inf, squared_distances).argmin(axis=1)[queries]
    is_exact = np.median(squared_distances[is_close]) <= ZERO_DISTANCE**2

    def compute_disagreement(others: Array) -> float:
        differences = target.values[queries] - target.values[others]
        if target.rule.kind == "text" or is_exact:
            return float(np.mean(differences != 0))
        return float(np.square(differences).mean())

    reference = compute_disagreement(outer_neighbors)
    return compute_disagreement(neighbors) < MAX_TARGET_DISAGREEMENT * reference
