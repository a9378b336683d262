"""Permutation importance and partial dependence of each feature, under the row weights."""

import numpy as np

from mltune.core.serialization import FrozenModel
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.evaluation.weighting import sample_by_weight
from mltune.tabular.inspection.fold_models import ValidationFold
from mltune.tabular.metrics import Scorer
from mltune.tabular.parsing.dates import format_date
from mltune.tabular.preprocessing.background import concatenate_features, swap_features
from mltune.tabular.preprocessing.rows import Rows
from mltune.tabular.preprocessing.schema import Feature

MAX_PERMUTATIONS = 120
INITIAL_GROUP_COUNT = 20  # if there are more features than MAX_PERMUTATIONS
PERMUTED_CELLS = 20_000  # rows x features x repeats
MAX_REPEATS = 10
GRID_LEVELS = np.linspace(0.03, 0.97, 9)  # the quantiles at which partial dependence is computed
PARTIAL_DEPENDENCE_ROWS = 200
# The fraction of a curve's total variation that must be in one direction for it to have a trend.
MIN_TREND_FRACTION = 0.85


class PartialDependence(FrozenModel):
    """A partial dependence curve."""

    direction: str
    values: list[float] | list[str]
    predictions: list[float]  # the mean prediction with the feature set to each of `values`
    of_class: str | None


def compute_importance(folds: list[ValidationFold], scorer: Scorer) -> dict[str, float]:
    """Return the permutation importance by feature name, in descending order.

    With more than MAX_PERMUTATIONS features, groups are permuted and the most important group is
    bisected repeatedly. Only the features that were isolated are returned.
    """
    schema = folds[0].model.schema
    rng = np.random.default_rng(0)
    names = [feature.name for feature in schema.features]
    row_count = sum(len(fold.rows) for fold in folds)
    repeats = int(np.clip(PERMUTED_CELLS / row_count / len(names), 1, MAX_REPEATS))
    tables = [
        concatenate_features(fold.rows.features, fold.rows.features.take(slice(0)))
        for fold in folds
    ]
    y_true = np.concatenate([np.tile(np.asarray(fold.rows.target), repeats) for fold in folds])
    weights = None
    if folds[0].rows.weights is not None:
        weights = np.concatenate([np.tile(np.asarray(f.rows.weights), repeats) for f in folds])

    def compute_cost(permuted_names: list[str]) -> float:
        predictions = []
        for fold, table in zip(folds, tables, strict=True):
            indices = np.tile(np.arange(len(table)), repeats)
            donors = indices
            if fold.rows.weights is not None:
                donors = sample_by_weight(fold.rows.weights, len(indices))
            features = swap_features(
                table, schema, indices, rng.permutation(donors), set(permuted_names)
            )
            predictions.append(fold.model.predict(features))
        return scorer.compute_cost(y_true, np.concatenate(predictions), weights)

    baseline_cost = compute_cost([])

    def score_group(group: list[str]) -> tuple[float, list[str]]:
        return float(np.nan_to_num(compute_cost(group) - baseline_cost)), group

    group_count = len(names) if len(names) <= MAX_PERMUTATIONS else INITIAL_GROUP_COUNT
    scored_groups = [score_group(names[start::group_count]) for start in range(group_count)]
    for _ in range((MAX_PERMUTATIONS - group_count) // 2):
        divisible = [(importance, group) for importance, group in scored_groups if len(group) > 1]
        if not divisible:
            break
        importance, group = max(divisible)
        scored_groups.remove((importance, group))
        scored_groups += [score_group(group[::2]), score_group(group[1::2])]
    scored_groups.sort(reverse=True)
    return {group[0]: importance for importance, group in scored_groups if len(group) == 1}


def compute_partial_dependence(fold: ValidationFold, feature: Feature) -> PartialDependence | None:
    """Return None for free text or a constant. For multiclass, use the most affected class."""
    is_text = feature.rule.kind == "text"
    if is_text and not feature.is_categorical:
        return None
    build_grid = _build_categorical_grid if is_text else _build_numeric_grid
    donors, values = build_grid(fold, feature)
    if len(values) < 2:
        return None
    indices, weights = _sample_rows(fold.rows)
    features = swap_features(
        fold.rows.features,
        fold.model.schema,
        np.tile(indices, len(donors)),
        donors.repeat(len(indices)),
        {feature.name},
    )
    y_pred = fold.model.predict(features).reshape(len(donors), len(indices), -1)
    curves = np.average(y_pred, axis=1, weights=weights)  # (grid values, outputs)
    task = fold.model.task
    output = int(np.ptp(curves, axis=0).argmax()) if task.positive is None else task.positive
    curve = curves[:, output]
    if is_text:
        direction = f"highest for {values[curve.argmax()]}, lowest for {values[curve.argmin()]}"
    else:
        direction = _describe_trend(curve)
    return PartialDependence(
        direction=direction,
        values=values,
        predictions=curve.tolist(),
        of_class=task.classes[output] if task.classes else None,
    )


def _sample_rows(rows: Rows) -> tuple[Array, Array | None]:
    """Return the indices and the weights of the rows that partial dependence averages over."""
    if rows.weights is None or len(rows) <= PARTIAL_DEPENDENCE_ROWS:
        return np.arange(len(rows))[
            get_subsample_slice(len(rows), PARTIAL_DEPENDENCE_ROWS)
        ], rows.weights
    return sample_by_weight(rows.weights, PARTIAL_DEPENDENCE_ROWS), None


def _build_categorical_grid(fold: ValidationFold, feature: Feature) -> tuple[Array, list[str]]:
    """Return a row index for each of the most frequent levels, and those levels."""
    features = fold.rows.features
    codes = features.codes[fold.model.schema.categorical.index(feature)][features.index]
    levels, first_rows, level_indices = np.unique(codes, return_index=True, return_inverse=True)
    frequencies = np.bincount(level_indices, fold.rows.weights)
    selected = np.argsort(-frequencies, kind="stable")[: len(GRID_LEVELS)]
    level_names = ("(missing)", *feature.levels)
    return first_rows[selected], [level_names[code] for code in levels[selected]]


def _build_numeric_grid(
    fold: ValidationFold, feature: Feature
) -> tuple[Array, list[float] | list[str]]:
    """Return a row index for each distinct quantile, and those quantiles."""
    features = fold.rows.features
    values = features.numeric[fold.model.schema.numeric_sources.index(feature.name)][features.index]
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    weights = np.ones(len(order)) if fold.rows.weights is None else fold.rows.weights[order]
    if not weights.any():
        return order[:0], []
    cumulative_weights = np.cumsum(weights)
    indices = order[cumulative_weights.searchsorted(GRID_LEVELS * cumulative_weights[-1], "right")]
    if values[indices[0]] == values[indices[-1]]:
        indices = order[[0, -1]]  # a rare flag, whose quantiles are all equal
    quantiles, first_indices = np.unique(values[indices], return_index=True)
    if feature.parts:
        return indices[first_indices], [format_date(value)[:10] for value in quantiles]
    return indices[first_indices], quantiles.tolist()


def _describe_trend(curve: Array) -> str:
    steps = np.diff(curve)
    total_variation = np.abs(steps).sum()
    if not total_variation:
        return "flat"
    if abs(steps.sum()) > (2 * MIN_TREND_FRACTION - 1) * total_variation:
        return "rises" if steps.sum() > 0 else "falls"
    if 2 * curve.max() - curve[0] - curve[-1] > MIN_TREND_FRACTION * total_variation:
        return "rises, then falls"
    if curve[0] + curve[-1] - 2 * curve.min() > MIN_TREND_FRACTION * total_variation:
        return "falls, then rises"
    return "varies"
