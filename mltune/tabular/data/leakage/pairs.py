"""Pairs of columns as predictors of the target: screened cheaply, then scored on the sample."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from mltune.core.types import Array
from mltune.tabular.data.leakage.candidates import Candidate
from mltune.tabular.data.leakage.sample import Sample, compute_ranks
from mltune.tabular.data.summary import LeakageRelation

SCREENING_ROWS = 192
MAX_EXHAUSTIVE_COLUMNS = 32
MAX_CORRELATED_COLUMNS = 600
PAIRS_PER_SCREEN = 10
MAX_INTERACTION_LEVELS = 12
# A pair counts only if its error is this many times lower than that of either column alone.
MIN_PAIR_GAIN = 4
# Arithmetic on an entity's number and a time sorts rows by entity and then by time. Comparing
# rows this fraction of the sample apart tells that from a formula for a numeric target.
SMOOTHING_FRACTION = 0.01
MIN_DETERMINANT = 1e-12

Pair = tuple[int, int]


def find_pair_candidates(sample: Sample, errors: list[float]) -> list[Candidate]:
    """`errors` holds each column's error on its own."""
    ranking = np.argsort(errors, kind="stable")
    numeric = [int(index) for index in ranking if sample.columns[index].rule.kind == "number"]
    pairs = _screen_exhaustively(sample, ranking[:MAX_EXHAUSTIVE_COLUMNS], np.array(errors))
    pairs += _screen_by_correlation(sample, numeric[:MAX_CORRELATED_COLUMNS])
    if not pairs:
        return []
    distinct_pairs = np.array(list(dict.fromkeys(pairs)))
    candidates = []
    for relation, selected, pair_errors in _score_pairs(sample, distinct_pairs, fit_weights=True):
        # Each entity of a panel has a smooth curve of its own, which is such an interaction.
        can_block = sample.is_classification or relation != "interaction"
        for (left, right), error in zip(distinct_pairs[selected], pair_errors, strict=True):
            if error * MIN_PAIR_GAIN < min(errors[left], errors[right]):
                indices = (int(left), int(right))
                candidates.append(Candidate(indices, relation, float(error), can_block))
    return candidates


def _score_pairs(
    sample: Sample, pairs: Array, fit_weights: bool
) -> Iterator[tuple[LeakageRelation, Array, Array]]:
    """Yields a relation, the indices of the `pairs` that it applies to, and their errors."""
    kinds = np.array([column.rule.kind for column in sample.columns])
    selected = np.flatnonzero((kinds[pairs] == "number").all(axis=1))
    left = sample.values[pairs[selected, 0]]
    right = sample.values[pairs[selected, 1]]
    with np.errstate(all="ignore"):
        keys: dict[LeakageRelation, Array] = {
            "sum": left + right,
            "difference": left - right,
            "product": left * right,
            "ratio": left / right,
        }
    if fit_weights and len(selected):
        keys["weighted sum"] = np.array(
            [_fit_weighted_sum(sample, pair) for pair in pairs[selected]]
        )
    lag = 1 if sample.is_classification else max(1, int(SMOOTHING_FRACTION * sample.row_count))
    for relation, key in keys.items():
        yield relation, selected, sample.estimate_errors(key, lag)

    used_columns, positions = np.unique(pairs, return_inverse=True)
    ranks = np.array([compute_ranks(sample.values[index]) for index in used_columns])
    level_counts = sample.level_counts[pairs]
    is_inner_allowed = kinds[pairs] != "date"
    for outer, inner in ((0, 1), (1, 0)):
        is_discrete = level_counts[:, outer] <= MAX_INTERACTION_LEVELS
        selected = np.flatnonzero(is_discrete & is_inner_allowed[:, inner])
        # Distinct ranks differ by at least 1 / row_count, so this sorts by outer, then by inner.
        key = ranks[positions[selected, outer]] * sample.row_count
        yield (
            "interaction",
            selected,
            sample.estimate_errors(key + ranks[positions[selected, inner]]),
        )


def _fit_weighted_sum(sample: Sample, pair: Array) -> Array:
    """The least-squares combination of two columns. Two weights cannot overfit the sample."""
    inputs = _standardize(sample.values[pair])
    is_complete = ~np.isnan(sample.values[pair]).any(axis=0)
    design = np.vstack([inputs, np.ones(sample.row_count)]).T
    target = _get_linear_target(sample)
    weights = np.linalg.lstsq(design[is_complete], target[is_complete])[0]
    return np.where(is_complete, design @ weights, np.nan)


def _screen_exhaustively(sample: Sample, column_indices: Array, errors: Array) -> list[Pair]:
    """Tries every relation on every pair of `column_indices`, on a few rows."""
    pairs = np.array(list(combinations(column_indices, 2)))
    if not len(pairs):
        return []
    head = sample.take(slice(SCREENING_ROWS))
    best_errors = np.ones(len(pairs))
    for _, selected, pair_errors in _score_pairs(head, pairs, fit_weights=False):
        best_errors[selected] = np.minimum(best_errors[selected], pair_errors)
    # Relative to the better column, or one strong column would fill the list with its pairs.
    relative_errors = best_errors / np.maximum(errors[pairs].min(axis=1), MIN_DETERMINANT)
    best_pairs = pairs[np.argsort(relative_errors, kind="stable")[:PAIRS_PER_SCREEN]]
    return [(int(left), int(right)) for left, right in best_pairs]


def _screen_by_correlation(sample: Sample, column_indices: list[int]) -> list[Pair]:
    """The best pairs for linear regression, on values and on logarithms, among many columns."""
    values = sample.values[column_indices]
    target = _get_linear_target(sample)
    log_target = target if sample.is_classification else _compute_log_magnitude(target)
    pairs = _find_best_linear_pairs(values, target)
    pairs += _find_best_linear_pairs(_compute_log_magnitude(values), log_target)
    return [(column_indices[left], column_indices[right]) for left, right in pairs]


def _find_best_linear_pairs(values: Array, target: Array) -> list[Pair]:
    """Ranks all pairs by their residual variance, which follows from the correlation matrix."""
    inputs = _standardize(values)
    target_correlations = inputs @ _standardize(target[None])[0]
    left, right = np.triu_indices(len(values), 1)
    mutual = (inputs @ inputs.T)[left, right]
    first = target_correlations[left]
    second = target_correlations[right]
    determinants = np.maximum(1 - mutual**2, MIN_DETERMINANT)
    pair_residuals = 1 - (first**2 + second**2 - 2 * first * second * mutual) / determinants
    single_residuals = np.maximum(1 - np.maximum(first**2, second**2), MIN_DETERMINANT)
    best = np.argsort(pair_residuals / single_residuals, kind="stable")[:PAIRS_PER_SCREEN]
    return list(zip(left[best].tolist(), right[best].tolist(), strict=True))


def _get_linear_target(sample: Sample) -> Array:
    """The target, or an indicator of the first row's class."""
    if sample.is_classification:
        return (sample.target == sample.target[0]).astype(float)
    return sample.target


def _compute_log_magnitude(values: Array) -> Array:
    return np.log(np.where(values == 0, np.nan, np.abs(values)))


def _standardize(values: Array) -> Array:
    """Centres each row and scales it to unit length. NaN becomes the mean."""
    is_present = np.isfinite(values)
    filled = np.where(is_present, values, 0)
    means = filled.sum(axis=1, keepdims=True) / np.maximum(is_present.sum(axis=1, keepdims=True), 1)
    centred = np.where(is_present, filled - means, 0)
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    return centred / np.where(lengths > 0, lengths, 1)
