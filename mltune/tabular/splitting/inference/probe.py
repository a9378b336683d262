"""Quick fits that measure how much a stricter split changes the error."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.parsing.dates import CALENDAR_PARTS, extract_calendar_part
from mltune.tabular.splitting.inference.booster import fit_predict_trees
from mltune.tabular.splitting.inference.sampling import (
    count_distinct,
    encode_target,
    standardize_columns,
)
from mltune.tabular.splitting.inference.statistics import compute_group_means

MAX_PROBE_ROWS = 3_000
GROUP_FOLD_COUNT = 3
TIME_FOLD_COUNT = 2
LATE_FRACTION = 0.25
SMOOTHED_ROWS = 5
MIN_NEIGHBOR_RATIO = 1.25
BOOSTING_ROUNDS = 16
LINEAR_PENALTY = 0.05  # per training row
MAX_Z_SCORE = 4.0
MAX_LEVEL_FRACTION = 0.5
MIN_SQUARED_ERROR = 1e-3  # of the target's variance; ratios of smaller errors mean nothing
# (error ratio, z-score). On few rows a large ratio counts although it is less certain.
SIGNIFICANCE_LEVELS = ((1.07, 2.0), (1.3, 1.3))
PARAMETERS = {
    "learning_rate": 0.35,
    "num_leaves": 32,
    "min_data_in_leaf": 4,
    "max_bin": 127,
    "min_data_in_bin": 1,
    "min_data_per_group": 1,
    "cat_smooth": 1,
    "cat_l2": 1,
    "lambda_l2": 4,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class ErrorGap(NamedTuple):
    """How much worse the same rows are predicted under the stricter split."""

    ratio: float  # of root mean squared errors
    z_score: float  # of the paired difference

    @classmethod
    def from_residuals(cls, strict: Array, reference: Array, labels: Array | None = None) -> Self:
        """Rows with equal `labels` count as one observation in the z-score."""
        strict_losses = np.square(strict).sum(axis=1)
        reference_losses = np.square(reference).sum(axis=1)
        # Absolute errors, so that a few large ones do not dominate the test.
        differences = np.sqrt(strict_losses) - np.sqrt(reference_losses)
        deviations = differences - differences.mean()
        if labels is not None:
            deviations = np.bincount(pd.factorize(labels)[0], deviations)
        standard_error = np.linalg.norm(deviations) / len(differences)
        strict_error = strict_losses.mean() + MIN_SQUARED_ERROR
        reference_error = reference_losses.mean() + MIN_SQUARED_ERROR
        z_score = differences.mean() / (standard_error or 1)
        return cls(float(np.sqrt(strict_error / reference_error)), float(z_score))

    @property
    def is_significant(self) -> bool:
        return any(self.ratio >= ratio and self.z_score >= z for ratio, z in SIGNIFICANCE_LEVELS)


class ProbeModel:
    """Ridge regression followed by boosted trees, on a sample whose rows are in random order."""

    def __init__(
        self, features: Sequence[Column], target: Column, nonlinear_names: Collection[str] = ()
    ) -> None:
        """`nonlinear_names` get no linear term, which would extrapolate where trees cannot."""
        self.y = encode_target(target)
        self.categorical_indices: list[int] = []
        inputs = [np.zeros(len(self.y))]
        linear_columns = []
        for column in features:
            if column.rule.kind == "text":
                if count_distinct(column) > MAX_LEVEL_FRACTION * len(self.y):
                    continue  # free text or an identifier, which is slow to fit and adds nothing
                self.categorical_indices.append(len(inputs))
                inputs.append(pd.factorize(column.values)[0])
            elif column.rule.kind == "date":
                inputs += [extract_calendar_part(column.values, part) for part in CALENDAR_PARTS]
            else:
                inputs.append(column.values)
                if column.name not in nonlinear_names:
                    linear_columns.append(column)
        self.x = np.column_stack(inputs)
        self.design = np.ones((len(self.y), 1))
        if linear_columns:
            z_scores = standardize_columns(linear_columns, np.arange(len(self.y)))
            self.design = np.hstack([self.design, z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE)])

    def compute_linear_residuals(self, is_train: Array) -> Array:
        """Shape (rows, outputs)."""
        design = self.design[is_train]
        gram = design.T @ design + LINEAR_PENALTY * len(design) * np.eye(design.shape[1])
        return np.asarray(self.y - self.design @ np.linalg.solve(gram, design.T @ self.y[is_train]))

    def compute_residuals(self, is_train: Array, is_query: Array) -> Array:
        """Shape (predicted rows, outputs)."""
        if not is_train.any() or not is_query.any():
            return np.asarray(self.y[is_query])
        residuals = self.compute_linear_residuals(is_train)
        corrections = fit_predict_trees(
            x_train=self.x[is_train],
            y_train=residuals[is_train],
            x_query=self.x[is_query],
            categorical_indices=self.categorical_indices,
            parameters=PARAMETERS,
            round_count=BOOSTING_ROUNDS,
        )
        return np.asarray(residuals[is_query] - corrections)

    def cross_validate(self, folds: Array) -> Array:
        """Out-of-fold residuals, shape (rows, outputs)."""
        residuals = np.empty_like(self.y)
        for fold in np.unique(folds):
            residuals[folds == fold] = self.compute_residuals(folds != fold, folds == fold)
        return residuals


def measure_group_gap(
    features: Sequence[Column], target: Column, labels: Array, is_feature: bool
) -> ErrorGap:
    """Rows of unseen groups against rows of seen ones. `is_feature`: a model reads the group."""
    model = ProbeModel(features, target)
    codes = pd.factorize(labels)[0]
    unseen = model.cross_validate(codes % GROUP_FOLD_COUNT)
    if is_feature:
        gap = ErrorGap.from_residuals(unseen, _subtract_group_intercepts(unseen, codes))
        if gap.is_significant:
            return gap
    seen = model.cross_validate(np.arange(len(codes)) % GROUP_FOLD_COUNT)
    return ErrorGap.from_residuals(unseen, seen)


def _subtract_group_intercepts(residuals: Array, codes: Array) -> Array:
    """Subtracts from each row the mean of its group's other rows, shrunk by one pseudo-count."""
    sizes = np.bincount(codes)[codes, None]
    other_sums = compute_group_means(codes, residuals)[codes] * sizes - residuals
    return np.asarray(residuals - other_sums / sizes)


def find_late_rows(times: Array) -> Array:
    """A mask of about the last `LATE_FRACTION` of `times`, which never has the first timestamp."""
    return np.asarray(
        (times >= np.nanquantile(times, 1 - LATE_FRACTION)) & (times > np.nanmin(times))
    )


def _interpolate_residuals(times: Array, residuals: Array, query_times: Array) -> Array:
    """The moving average of `residuals` over `SMOOTHED_ROWS` rows, at `query_times`."""
    order = np.argsort(times, kind="stable")
    window = pd.DataFrame(residuals[order]).rolling(SMOOTHED_ROWS, center=True, min_periods=1)
    outputs = window.mean().to_numpy().T
    return np.column_stack([np.interp(query_times, times[order], output) for output in outputs])


def measure_time_gap(
    features: Sequence[Column],
    target: Column,
    times: Array,
    time_names: Collection[str],
    group_labels: Array | None,
) -> ErrorGap:
    """The latest rows, predicted from earlier rows and from as many rows of all times.

    With `group_labels`, both predictions are for unseen groups, so the gap is that of time alone.
    """
    is_late = find_late_rows(times)
    codes = np.arange(len(times)) if group_labels is None else pd.factorize(group_labels)[0]
    folds = codes % TIME_FOLD_COUNT
    test_masks = [is_late & (folds == fold) for fold in range(TIME_FOLD_COUNT)]
    allowed_masks = [~mask for mask in test_masks]
    if group_labels is not None:
        allowed_masks = [folds != fold for fold in range(TIME_FOLD_COUNT)]
    model = ProbeModel(features, target, time_names)
    other_features = [column for column in features if column.name not in time_names]
    is_feature = len(other_features) < len(features)
    test_labels = np.concatenate([codes[is_test] for is_test in test_masks])
    fold_residuals = []
    for is_allowed, is_test in zip(allowed_masks, test_masks, strict=True):
        is_train = is_allowed & (np.cumsum(is_allowed) <= np.sum(is_allowed & ~is_late))
        if not is_train.any():
            return ErrorGap(ratio=1.0, z_score=0.0)
        variants = []
        for residuals in (
            model.compute_residuals(is_train, np.ones(len(times), bool)),
            model.compute_linear_residuals(is_train),
        ):
            trend = _interpolate_residuals(times[is_train], residuals[is_train], times[is_test])
            variants += [residuals[is_test], residuals[is_test] - trend]
        fold_residuals.append(np.stack(variants))
    boosted, boosted_smoothed, linear, linear_smoothed = np.hstack(fold_residuals)
    # A tuned model that reads the time resolves it more finely than these few trees.
    references = [boosted, boosted_smoothed, linear_smoothed] if is_feature else [boosted]
    reference = min(references, key=lambda values: np.square(values).sum())

    def measure_forward_gap(forward_model: ProbeModel) -> ErrorGap:
        forward = [
            forward_model.compute_residuals(is_allowed & ~is_late, is_test)
            for is_allowed, is_test in zip(allowed_masks, test_masks, strict=True)
        ]
        return ErrorGap.from_residuals(np.vstack(forward), reference, test_labels)

    gap = measure_forward_gap(model)
    if gap.is_significant and is_feature:
        # Trees carry the noise of the last timestamps forward, which is no evidence of drift.
        gap = min(gap, measure_forward_gap(ProbeModel(other_features, target)))
    if not gap.is_significant and group_labels is None:
        # One period can be easy by chance, although neighbors in time predict each other.
        neighbor_gap = ErrorGap.from_residuals(linear, linear_smoothed)
        if neighbor_gap.ratio >= MIN_NEIGHBOR_RATIO:
            return neighbor_gap
    return gap
