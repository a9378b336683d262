"""`neighbours`: the mean target of the nearest training rows, in subspaces of a few columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy.spatial import cKDTree  # `KDTree` only adds checks, which take longer than a row

from mltune.core.task import TableShape
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.base import TrainingContext, Transformer, stack_columns

NEIGHBOUR_COUNTS = np.array([3, 10, 30])
FOLD_COUNT = 5
MAX_OUTPUTS = 4
HOLDOUT_FOLDS = 2
MAX_STORED_ROWS = 50_000
MAX_SCREENING_ROWS = 3_000
MAX_PAIRED_COLUMNS = 5
MAX_JOINT_COLUMNS = 4
MIN_DISTINCT_VALUES = 20


@dataclass(frozen=True)
class Neighbours(Transformer):
    spaces: list[list[Any]]  # per subspace: columns, centres, scales and the stored rows' points
    targets: Array

    @classmethod
    def fit(cls, training: TrainingContext, setting: int) -> tuple[Self, Array]:
        features = training.features
        stored_rows = get_subsample_slice(len(training.rows), MAX_STORED_ROWS)
        targets = training.targets[:, :MAX_OUTPUTS]
        folds, training_mask = training.assign_folds(FOLD_COUNT)
        spaces = []
        values = []
        names = []
        for columns in _rank_subspaces(training)[:setting]:
            centre, scale = _fit_scaling(training, columns)
            points = _compute_points(features, columns, centre, scale)
            spaces.append([columns, centre, scale, points[stored_rows]])
            values.append(_compute_out_of_fold(points, targets, folds, training_mask, stored_rows))
            label = ", ".join(training.schema.numeric_names[column] for column in columns)
            names += [
                f"mean {target} of the {count} nearest in {label}"
                for count in NEIGHBOUR_COUNTS
                for target in training.target_names[:MAX_OUTPUTS]
            ] + [f"distance to the nearest in {label}"]
        stored_targets = targets[stored_rows if spaces else slice(0)].astype(np.float32)
        return cls(names, spaces, stored_targets), stack_columns(values, len(features))

    @cached_property
    def _trees(self) -> list[Any]:
        return [_build_tree(points) for *_, points in self.spaces]

    def transform(self, features: Features) -> Array:
        columns = [
            _query_means(tree, self.targets, _compute_points(features, indices, centre, scale))
            for tree, (indices, centre, scale, _) in zip(self._trees, self.spaces, strict=True)
        ]
        return stack_columns(columns, len(features))

    @staticmethod
    def estimate_width(shape: TableShape, setting: int) -> int:
        if shape.numeric_count <= 1:
            return 0
        return setting * (len(NEIGHBOUR_COUNTS) * min(shape.output_count, MAX_OUTPUTS) + 1)

    @staticmethod
    def stores_rows() -> bool:
        return True


class StackedNeighbours:
    """Transforms one row with several `Neighbours`. Only the trees' queries are separate calls."""

    def __init__(self, transformers: Sequence[Neighbours]) -> None:
        transformers = [transformer for transformer in transformers if transformer.spaces]
        spaces = [space for transformer in transformers for space in transformer.spaces]
        columns, centres, scales, _ = zip(*spaces, strict=True)
        self._columns = [column for indices in columns for column in indices]
        self._centres = np.concatenate(centres)
        self._scales = np.concatenate(scales)
        bounds = itertools.pairwise(itertools.accumulate(map(len, columns), initial=0))
        self._coordinate_slices = list(itertools.starmap(slice, bounds))
        self._trees = [tree for transformer in transformers for tree in transformer._trees]
        self._targets = np.concatenate([transformer.targets for transformer in transformers])
        starts = np.cumsum([0, *(len(transformer.targets) for transformer in transformers)])
        space_counts = [len(transformer.spaces) for transformer in transformers]
        self._target_starts = np.repeat(starts[:-1], space_counts)[:, None]

    def transform(self, features: Features) -> Array:
        point = _compute_points(features, self._columns, self._centres, self._scales).astype(float)
        results = [
            _query_tree(tree, point[:, coordinates])
            for tree, coordinates in zip(self._trees, self._coordinate_slices, strict=True)
        ]
        distances, nearest = map(np.concatenate, zip(*results, strict=True))
        values = _summarize_neighbours(distances, nearest + self._target_starts, self._targets)
        return stack_columns([values.T.reshape(-1, 1)], 1)


def _build_tree(points: Array) -> Any:
    # A k-d tree cannot split equal points, and would scan all of them for every query.
    jitter = np.random.default_rng(0).uniform(-1e-4, 1e-4, points.shape)
    return cKDTree(points + jitter, leafsize=10, balanced_tree=False)


def _fit_scaling(training: TrainingContext, columns: list[int]) -> tuple[Array, Array]:
    low, centre, high = np.nanquantile(training.sampled_numbers[columns], [0.1, 0.5, 0.9], axis=1)
    return centre, np.where(high > low, high - low, 1)


def _compute_points(features: Features, columns: list[int], centre: Array, scale: Array) -> Array:
    values = (features.get_columns(columns).T - centre) / scale
    values[np.isnan(values)] = 0
    return np.arcsinh(values).astype(np.float32)


def _query_tree(tree: Any, points: Array) -> tuple[Array, Array]:
    """Returns the distances and indices of each point's neighbours, nearest first."""
    ranks = (
        NEIGHBOUR_COUNTS[-1]
        if tree.n >= NEIGHBOUR_COUNTS[-1]
        else np.minimum(np.arange(NEIGHBOUR_COUNTS[-1]) + 1, tree.n)
    )
    return tree.query(points, ranks)


def _query_means(tree: Any, targets: Array, points: Array) -> Array:
    distances, nearest = _query_tree(tree, points)
    return _summarize_neighbours(distances, nearest, targets)


def _summarize_neighbours(distances: Array, nearest: Array, targets: Array) -> Array:
    """The mean target for each of `NEIGHBOUR_COUNTS`, then the log of the mean distance."""
    sums = targets.take(nearest.T, 0).cumsum(0, float).take(NEIGHBOUR_COUNTS - 1, 0)
    means = (sums.transpose(0, 2, 1) / NEIGHBOUR_COUNTS[:, None, None]).reshape(-1, len(nearest))
    mean_distance = (
        np.add.reduce(distances.T[: NEIGHBOUR_COUNTS[1]], keepdims=True) / NEIGHBOUR_COUNTS[1]
    )
    return np.concatenate([means, np.log(mean_distance + 1e-3)])


def _compute_out_of_fold(
    points: Array, targets: Array, folds: Array, training_mask: Array, stored_rows: slice
) -> Array:
    values = np.full(
        (len(NEIGHBOUR_COUNTS) * targets.shape[1] + 1, len(points)), np.nan, np.float32
    )
    for fold, training_folds in enumerate(training_mask):
        is_training = training_folds[folds[stored_rows]]
        is_held_out = folds == fold
        if is_training.any() and is_held_out.any():
            tree = _build_tree(points[stored_rows][is_training])
            values[:, is_held_out] = _query_means(
                tree, targets[stored_rows][is_training], points[is_held_out]
            )
    return values


def _rank_subspaces(training: TrainingContext) -> list[list[int]]:
    """Candidate subspaces, by ascending holdout error of their nearest-neighbour means."""
    values = training.sampled_numbers
    rows = get_subsample_slice(len(training.rows), MAX_SCREENING_ROWS)
    ranked_columns = [
        column
        for column in training.ranked_columns
        if len(np.unique(values[column])) >= MIN_DISTINCT_VALUES
    ]
    subspaces = [
        list(pair) for pair in itertools.combinations(ranked_columns[:MAX_PAIRED_COLUMNS], 2)
    ]
    if len(ranked_columns) > 2:  # otherwise it is one of the pairs
        subspaces.append(ranked_columns[:MAX_JOINT_COLUMNS])
    sample = training.features.take(rows)
    targets = training.targets[rows, :MAX_OUTPUTS]
    is_held_out = training.assign_folds(FOLD_COUNT)[0][rows] >= FOLD_COUNT - HOLDOUT_FOLDS
    if is_held_out.all() or not is_held_out.any():
        return []

    def compute_error(columns: list[int]) -> float:
        points = _compute_points(sample, columns, *_fit_scaling(training, columns))
        means = _query_means(
            _build_tree(points[~is_held_out]), targets[~is_held_out], points[is_held_out]
        )[:-1]
        y_pred = means.reshape(len(NEIGHBOUR_COUNTS), targets.shape[1], -1).mean(0).T
        return float(np.mean((y_pred - targets[is_held_out]) ** 2))

    return sorted(subspaces, key=compute_error)
