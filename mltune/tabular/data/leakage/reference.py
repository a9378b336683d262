"""The reference model: how well the columns that are not suspected predict the target together."""

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.leakage.sample import Sample, compute_ranks

MAX_COLUMNS = 32
NUMERIC_BINS = 8
MAX_LEVELS = 16
MAX_CLASSES = 32
FOLD_COUNT = 4
PENALTY = 1.0


def estimate_reference_error(sample: Sample, column_indices: list[int]) -> float:
    """The cross-validated relative error of ridge regression, on the scale of `estimate_errors`.

    `column_indices` lists the strongest column first. The model is linear in the columns' ranks,
    which suits few rows, or additive in their bins; the lower error counts.
    """
    column_indices = column_indices[:MAX_COLUMNS]
    if not column_indices:
        return 1.0
    ranks = np.array([compute_ranks(sample.values[index]) for index in column_indices])
    indicators = []
    for index, column_ranks in zip(column_indices, ranks, strict=True):
        is_discrete = sample.level_counts[index] <= MAX_LEVELS
        if is_discrete or sample.columns[index].rule.kind == "text":
            indicators.append(_encode_one_hot(column_ranks, MAX_LEVELS))
        else:
            indicators.append(_encode_one_hot(np.floor(column_ranks * NUMERIC_BINS), NUMERIC_BINS))
    linear_design = (ranks.T - ranks.mean(axis=1)) / np.maximum(ranks.std(axis=1), 1e-9)
    additive_design = np.hstack([linear_design, *indicators])
    return min(_cross_validate(sample, design) for design in (linear_design, additive_design))


def _encode_one_hot(values: Array, max_levels: int) -> Array:
    """(rows, levels) indicators of the most frequent values."""
    levels, counts = np.unique(values, return_counts=True)
    frequent_levels = levels[np.argsort(-counts, kind="stable")[:max_levels]]
    return (values[:, None] == frequent_levels).astype(float)


def _cross_validate(sample: Sample, design: Array) -> float:
    if sample.is_classification:
        y_true = _encode_one_hot(sample.target, MAX_CLASSES)
    else:
        y_true = sample.response[:, None]
    means = y_true.mean(axis=0)
    units = np.arange(sample.row_count) if sample.groups is None else sample.groups
    folds = np.unique(units, return_inverse=True)[1] % FOLD_COUNT
    gram = design.T @ design + PENALTY * np.eye(design.shape[1])
    cross_products = design.T @ (y_true - means)
    y_pred = np.empty_like(y_true)
    for fold in range(FOLD_COUNT):
        rows = folds == fold
        held_out = design[rows]
        weights = np.linalg.solve(
            gram - held_out.T @ held_out, cross_products - held_out.T @ (y_true[rows] - means)
        )
        y_pred[rows] = held_out @ weights + means
    error = np.sum((y_true - y_pred) ** 2) / np.sum((y_true - means) ** 2)
    if sample.is_classification:
        # Least squares gives poor probabilities even where it separates the classes. Twice the
        # error rate bounds the Brier score of the same decisions.
        error_rate = 1 - y_true[np.arange(sample.row_count), y_pred.argmax(axis=1)].mean()
        error = min(error, 2 * error_rate / sample.chance_distance)
    return float(min(error, 1))
