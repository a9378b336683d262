"""Finds tight clusters of points from the distribution of their pairwise distances.

The number of pairs within a radius grows as a power of the radius (Grassberger and Procaccia,
1983). If points form clusters, growth stalls at the clusters' diameter and resumes beyond it.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference.axis import DependenceAxis
from mltune.tabular.splitting.inference.sampling import (
    count_distinct,
    is_integer,
    sample_rows,
    standardize_columns,
)

MAX_POINTS = 1_500
MAX_QUERIES = 500
MAX_DENSE_POINTS = 500
MAX_SCREENED_COLUMNS = 40
MIN_CONTINUOUS_VALUES = 20
MAX_CORRELATION = 0.99
MIN_DISTANCE = 1e-5  # in standard deviations; smaller distances count as zero
BINS_PER_OCTAVE = 4
SLOPE_WINDOW = 2  # bins
MIN_PAIR_COUNT = 15
MAX_PAIR_FRACTION = 0.2
MAX_SLOPE_RATIO = 0.6
MIN_BACKGROUND_SLOPE = 1.0
LINKED_NEIGHBORS = 8
COARSE_GRID = 6
FINE_GRID = 48
MIN_COLLISION_RATIO = 1.3
MAX_COORDINATE_PAIRS = 2


def select_continuous_columns(columns: Sequence[Column]) -> list[Column]:
    """Measurements with many values, without identifiers and rescaled copies of other columns."""
    candidates: list[Column] = []
    for column in columns:
        if column.rule.kind != "number" or len(candidates) == MAX_SCREENED_COLUMNS:
            continue
        distinct_count = count_distinct(column)
        is_identifier = distinct_count == len(column.values) and is_integer(column.values)
        if distinct_count >= MIN_CONTINUOUS_VALUES and not is_identifier:
            candidates.append(column)
    if not candidates:
        return []
    points = standardize_columns(candidates, np.arange(len(candidates[0].values)))
    correlations = np.abs(points.T @ points) / len(points)
    is_redundant = np.tril(correlations > MAX_CORRELATION, k=-1).any(axis=1)
    return [candidates[index] for index in np.flatnonzero(~is_redundant)]


def compute_squared_distances(queries: Array, points: Array) -> Array:
    squared = queries @ (-2 * points.T)
    squared += np.square(queries).sum(axis=1)[:, None]
    squared += np.square(points).sum(axis=1)
    return np.asarray(np.maximum(squared, MIN_DISTANCE**2, out=squared))


def compute_pair_distances(points: Array) -> Array:
    """Squared distances from the first `MAX_QUERIES` points to all; infinite to themselves."""
    squared = compute_squared_distances(points[:MAX_QUERIES], points)
    np.fill_diagonal(squared, np.inf)
    return squared


def find_cluster_radii(squared_distances: Array) -> list[float]:
    """In increasing order, a radius for each scale at which the pair count stalls."""
    finite = squared_distances[np.isfinite(squared_distances)].astype(np.float32)
    bins = np.log2(finite / MIN_DISTANCE**2) * (BINS_PER_OCTAVE / 2)
    pair_counts = np.cumsum(np.bincount(bins.astype(np.intp), minlength=SLOPE_WINDOW + 1))
    log_counts = np.log2(np.maximum(pair_counts, 1))
    slopes = (log_counts[SLOPE_WINDOW:] - log_counts[:-SLOPE_WINDOW]) * (
        BINS_PER_OCTAVE / SLOPE_WINDOW
    )
    pair_counts = pair_counts[:-SLOPE_WINDOW]
    background_slopes = np.maximum.accumulate(slopes[::-1])[::-1]
    stalled_bins = np.flatnonzero(
        (pair_counts >= MIN_PAIR_COUNT)
        & (pair_counts <= MAX_PAIR_FRACTION * len(finite))
        & (background_slopes >= MIN_BACKGROUND_SLOPE)
        & (slopes <= MAX_SLOPE_RATIO * background_slopes)
    )
    runs = np.split(stalled_bins, np.flatnonzero(np.diff(stalled_bins) > 1) + 1)
    flattest_bins = [run[::-1][slopes[run[::-1]].argmin()] for run in runs if len(run)]
    # The radius is at the center of the window that starts at the bin's upper edge.
    exponents = (np.array(flattest_bins) + 1 + SLOPE_WINDOW / 2) / BINS_PER_OCTAVE
    return [float(MIN_DISTANCE * 2**exponent) for exponent in exponents]


def label_components(points: Array, radius: float, keys: Array) -> Array:
    """Links each point to its nearest neighbors within `radius`. A label is the lowest key."""
    order = np.argsort(keys, kind="stable")
    point_codes = np.empty(len(keys), np.intp)
    point_hashes = pd.util.hash_pandas_object(pd.DataFrame(points[order]), index=False)
    point_codes[order] = pd.factorize(point_hashes)[0]
    distinct = np.empty((point_codes.max() + 1, points.shape[1]))
    distinct[point_codes] = points
    is_small = len(distinct) <= MAX_DENSE_POINTS
    find_components = _find_components_densely if is_small else _find_components_by_tree
    components = find_components(distinct, radius)[point_codes]
    return np.asarray(pd.Series(keys).groupby(components).transform("min").to_numpy())


def _find_components_by_tree(points: Array, radius: float) -> Array:
    neighbors = KDTree(points).query(points, LINKED_NEIGHBORS, distance_upper_bound=radius)[1]
    sources, ranks = np.nonzero(neighbors < len(points))
    edges = (np.ones(len(sources), bool), (sources, neighbors[sources, ranks]))
    graph = coo_array(edges, shape=(len(points), len(points)))
    return np.asarray(connected_components(graph, directed=False)[1])


def _find_components_densely(points: Array, radius: float) -> Array:
    """Like `_find_components_by_tree`, without SciPy, whose import outlasts a small run."""
    distances = np.zeros((len(points), len(points)))
    for coordinates in points.T:  # `compute_squared_distances` would round close pairs to a tie
        distances += np.square(coordinates[:, None] - coordinates)
    neighbor_count = min(LINKED_NEIGHBORS, len(points))
    neighbors = np.argpartition(distances, neighbor_count - 1, axis=1)[:, :neighbor_count]
    sources, ranks = np.nonzero(np.take_along_axis(distances, neighbors, axis=1) < radius**2)
    targets = neighbors[sources, ranks]
    # Both ends of an edge take the lower label, until no edge joins different labels.
    labels = np.arange(len(points))
    while (labels[sources] != labels[targets]).any():
        np.minimum.at(labels, sources, labels[targets])
        np.minimum.at(labels, targets, labels[sources])
        labels = labels[labels]
    return labels


def find_coordinate_pairs(columns: Sequence[Column]) -> list[list[Column]]:
    """Pairs whose points share cells of a fine grid more than a coarse grid explains."""
    quantiles = [
        pd.Series(column.values[:MAX_POINTS]).rank(pct=True, method="first", na_option="top")
        for column in columns
    ]
    grids = {
        size: [np.minimum(item.to_numpy() * size, size - 1).astype(int) for item in quantiles]
        for size in (COARSE_GRID, FINE_GRID)
    }

    def count_collisions(first: int, second: int, size: int) -> float:
        counts = np.bincount(grids[size][first] * size + grids[size][second])
        return float(counts @ (counts - 1) * size**2)

    ratios = {
        pair: count_collisions(*pair, FINE_GRID) / (count_collisions(*pair, COARSE_GRID) or np.inf)
        for pair in combinations(range(len(columns)), 2)
    }
    best_pairs = sorted(ratios, key=lambda pair: -ratios[pair])[:MAX_COORDINATE_PAIRS]
    return [
        [columns[index] for index in pair]
        for pair in best_pairs
        if ratios[pair] >= MIN_COLLISION_RATIO
    ]


def build_spatial_axis(columns: Sequence[Column], keys: Array) -> DependenceAxis:
    """If the coordinates in `columns` form no clusters, each row is a group of its own."""
    missing = np.all([column.missing for column in columns], axis=0)
    present_rows = np.flatnonzero(~missing)
    labels = keys.copy()
    rows = present_rows[sample_rows(keys[present_rows], MAX_POINTS)]
    points = standardize_columns(columns, rows)
    if radii := find_cluster_radii(compute_pair_distances(points[rows])):
        labels[present_rows] = label_components(points[present_rows], radii[-1], keys[present_rows])
    return DependenceAxis("spatial", tuple(column.name for column in columns), labels, missing)
