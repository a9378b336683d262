"""Each column's contribution to a row's prediction: its Shapley value against background rows.

A coalition's value is the mean prediction with its columns from the row and the others from the
background. If there are too many coalitions, permutations of the columns are sampled, each with its
reverse (Strumbelj and Kononenko 2014). Folds vary less than permutations do, so each fold model
gets different permutations.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, pairwise

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.pipeline.model import FinalModel
from mltune.tabular.pipeline.predict import parse_class_labels
from mltune.tabular.preprocessing.background import concatenate_features
from mltune.tabular.preprocessing.rows import Columns, Features

# Budgets of member predictions: for one row, and for all rows of a block.
MAX_PREDICTIONS_PER_ROW = 2**17
MAX_PREDICTIONS_PER_BLOCK = 2_500_000
# For a block, whatever the member count: a few slow members and their steps take as long as many.
MAX_HYBRID_ROWS = 250_000
MAX_BATCH_ROWS = 50_000
MAX_BATCH_CELLS = 2**21
MAX_EXACT_COLUMNS = 60  # bounds the exponent in the count of coalitions
MAX_ANCHOR_ROWS = 4  # background rows on which main effects are measured
MAX_MAIN_EFFECT_ROWS = 2**17  # hybrid rows for the main effects, over all fold models

# Maps a slice of n hybrid rows to a (columns, n) mask of the columns that come from the explained
# row. A mask of all the hybrid rows would be quadratic in the columns.
type CoalitionGetter = Callable[[slice], Array]
# Predicts (n, outputs) from n row indices, n background row indices, and their coalitions.
type HybridPredictor = Callable[[Array, Array, CoalitionGetter], Array]


def compute_contributions(
    model: FinalModel, features: Features, background: Features
) -> pd.DataFrame:
    """Return `base` and a Shapley value for each feature; for multiclass, also `class`."""
    names = [feature.name for feature in model.schema.features]
    y_pred = _predict_matrix(model, features)
    is_multiclass = bool(model.task.classes) and model.task.positive is None
    # The explained output is the predicted class, the positive class, or the only output.
    outputs = (
        y_pred.argmax(1) if is_multiclass else np.full(len(features), model.task.positive or 0)
    )
    row_indices = np.arange(len(features))
    values = _compute_shapley_values(model, features, background)[row_indices, :, outputs]
    base = _predict_matrix(model, background).mean(0)[outputs]
    # The sampling error of the sum is distributed in proportion to the values' magnitudes.
    magnitudes = np.abs(values) + 1e-300
    residual = y_pred[row_indices, outputs] - base - values.sum(1)
    values += residual[:, None] * magnitudes / magnitudes.sum(1, keepdims=True)
    leading_columns = {"base": base}
    if is_multiclass:
        leading_columns = {"class": parse_class_labels(model.task.classes)[outputs], "base": base}
    headers = [f"{name} (column)" if name in leading_columns else name for name in names]
    return pd.DataFrame(leading_columns | dict(zip(headers, values.T, strict=True)))


def _predict_matrix(model: FinalModel, features: Features) -> Array:
    return model.predict(features).reshape(len(features), -1)


def _predict_hybrids(
    model: FinalModel,
    table: Features,
    rows: Array,
    background_rows: Array,
    get_coalitions: CoalitionGetter,
) -> Array:
    """A `HybridPredictor`, once `model` and a materialised `table` are bound."""
    schema = model.schema
    indices = {feature.name: index for index, feature in enumerate(schema.features)}
    numeric_indices = [indices[name] for name in schema.numeric_sources]
    categorical_indices = [indices[feature.name] for feature in schema.categorical]
    text_indices = [indices[feature.name] for feature in schema.text_features]

    def build_hybrids(batch: slice) -> Features:
        coalitions = get_coalitions(batch)

        def select_cells(columns: Columns, feature_indices: list[int] | int) -> Array:
            row_cells = np.take(columns, rows[batch], -1)
            background_cells = np.take(columns, background_rows[batch], -1)
            return np.where(coalitions[feature_indices], row_cells, background_cells)

        return Features(
            numeric=select_cells(table.numeric, numeric_indices),
            codes=select_cells(table.codes, categorical_indices),
            index=np.arange(coalitions.shape[1]),
            texts=tuple(
                replace(texts, codes=select_cells(texts.codes, index))
                for texts, index in zip(table.texts, text_indices, strict=True)
            ),
        )

    batch_size = min(MAX_BATCH_ROWS, MAX_BATCH_CELLS // len(indices) + 1)
    batches = (slice(start, start + batch_size) for start in range(0, len(rows), batch_size))
    return np.concatenate([_predict_matrix(model, build_hybrids(batch)) for batch in batches])


def _compute_evaluation_budget(model: FinalModel, row_count: int) -> int:
    """Return the number of hybrid rows to predict for each explained row."""
    member_predictions = min(MAX_PREDICTIONS_PER_ROW, MAX_PREDICTIONS_PER_BLOCK // row_count)
    return min(member_predictions // len(model.members), MAX_HYBRID_ROWS // row_count)


def _compute_shapley_values(model: FinalModel, features: Features, background: Features) -> Array:
    """Return (rows, columns, outputs): exact if the budget allows, and otherwise sampled."""
    row_count = len(features)
    column_count = len(model.schema.features)
    table = concatenate_features(features, background).materialize()
    exact_evaluations = 2 ** min(column_count, MAX_EXACT_COLUMNS) * len(background)
    if exact_evaluations <= _compute_evaluation_budget(model, row_count):
        predict = partial(_predict_hybrids, model, table)
        return _enumerate_coalitions(predict, row_count, len(background), column_count)

    # A pair is a permutation and its reverse.
    affordable_pairs = _compute_evaluation_budget(model.by_fold[0], row_count) // column_count // 2
    pair_count = int(np.clip(affordable_pairs, min(len(model.by_fold), 2), len(background)))
    fold_models = model.by_fold[:pair_count]
    bounds = np.arange(len(fold_models) + 1) * pair_count // len(fold_models)
    predictors = [partial(_predict_hybrids, fold_model, table) for fold_model in fold_models]
    pair_ranges = [range(start, stop) for start, stop in pairwise(bounds)]
    fold_values = [
        _sample_permutations(
            predict=predict,
            y_pred=_predict_matrix(fold_model, features),
            background_pred=_predict_matrix(fold_model, background),
            column_count=column_count,
            pairs=pairs,
        )
        for fold_model, predict, pairs in zip(fold_models, predictors, pair_ranges, strict=True)
    ]

    # A control variate: the paths start at a sample of the background rows, and each column's main
    # effect measures the bias that this causes. On a wide table, the folds use one model's.
    anchor_budget = MAX_MAIN_EFFECT_ROWS // (column_count * len(background))
    anchor_count = int(np.clip(anchor_budget // len(predictors), 1, MAX_ANCHOR_ROWS))
    measured_predictors = predictors if anchor_budget >= len(predictors) else predictors[:1]
    main_effects = [
        _measure_main_effects(predict, row_count, (anchor_count, column_count, len(background)))
        for predict in measured_predictors
    ]
    corrections = [
        effects[:, _get_start_rows(pairs, len(background))].mean(1) - effects.mean(1)
        for pairs, effects in zip(pair_ranges, cycle(main_effects))
    ]
    return np.mean(fold_values, 0) + np.mean(corrections, 0)


def _get_start_rows(pairs: range, background_count: int) -> Array:
    """Return the background row at which the path of each permutation starts."""
    return np.arange(2 * pairs.start, 2 * pairs.stop) % background_count


def _measure_main_effects(
    predict: HybridPredictor, row_count: int, shape: tuple[int, int, int]
) -> Array:
    """Return (columns, background rows, outputs): the anchors' mean, with one cell substituted.

    `shape` has the counts of anchors, columns and background rows.
    """
    anchors, columns, background_rows = np.indices(shape).reshape(3, -1)
    all_columns = np.arange(shape[1])[:, None]
    y_pred = predict(
        row_count + anchors,
        row_count + background_rows,
        lambda batch: all_columns != columns[batch],
    )
    return y_pred.reshape(*shape, -1).mean(0)


def _enumerate_coalitions(
    predict: HybridPredictor, row_count: int, background_count: int, column_count: int
) -> Array:
    coalitions = (np.arange(2**column_count)[:, None] >> np.arange(column_count) & 1).astype(bool)
    shape = (row_count, len(coalitions), background_count)
    rows, coalition_indices, background_rows = np.indices(shape).reshape(3, -1)
    y_pred = predict(
        rows, row_count + background_rows, lambda batch: coalitions[coalition_indices[batch]].T
    )
    coalition_values = y_pred.reshape(*shape, -1).mean(2)
    weights_by_size = np.zeros(column_count + 1)
    for size in range(column_count):
        weights_by_size[size] = 1 / (column_count * math.comb(column_count - 1, size))
    sizes = coalitions.sum(1, keepdims=True)
    weights = np.where(coalitions, weights_by_size[sizes - 1], -weights_by_size[sizes])
    return np.einsum("rko,kc->rco", coalition_values, weights)


def _sample_permutations(
    predict: HybridPredictor, y_pred: Array, background_pred: Array, column_count: int, pairs: range
) -> Array:
    """Each permutation is a path from one background row to the explained row."""
    row_count, output_count = y_pred.shape
    rng = np.random.default_rng(pairs.start)
    ranks = np.array([rng.permutation(column_count) for _ in pairs])
    ranks = np.vstack([ranks, column_count - 1 - ranks])  # (permutations, columns)
    start_rows = _get_start_rows(pairs, len(background_pred))
    paths = np.empty((row_count, len(ranks), column_count + 1, output_count))
    paths[:, :, 0] = background_pred[start_rows]
    paths[:, :, -1] = y_pred[:, None]
    if column_count > 1:
        shape = (row_count, len(ranks), column_count - 1)
        rows, permutations, steps = np.indices(shape).reshape(3, -1)
        interior = predict(
            rows,
            row_count + start_rows[permutations],
            lambda batch: ranks.T.take(permutations[batch], 1) <= steps[batch],
        )
        paths[:, :, 1:-1] = interior.reshape(*shape, output_count)
    return np.take_along_axis(np.diff(paths, axis=2), ranks[None, :, :, None], 2).mean(1)
