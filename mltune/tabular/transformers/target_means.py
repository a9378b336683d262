"""`target_means` and `crosses`: each level's mean target and its number of rows.

mean = sum / (count + m), for a centred target. m is the variance within levels over that between
them, as in an empirical Bayes estimate (Micci-Barreca 2001), so a column of noise gives zeros.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mltune.core.task import TableShape
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.levels import LevelIndex, find_recurring_columns, hash_levels
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.base import TrainingContext, Transformer, stack_columns
from mltune.tabular.transformers.screening import compute_z_scores

FOLD_COUNT = 10
MAX_OUTPUTS = 4
MAX_SCREENING_ROWS = 30_000
MAX_SINGLE_COLUMNS = 40
MAX_CROSSED_COLUMNS = 10
CROSSES_PER_EXTENDED_PAIR = 4  # a pair that is extended gives a triple for each other column
MIN_EXTENDED_PAIRS = 4
MIN_LEVELS = 8  # with fewer levels, a model learns their means without this step
MIN_Z_SCORE = 3.0
QUANTILE_BINS = 16
MIN_LEVEL_GAIN = 1.1  # of the z-score by level over the z-score by quantile bin
SHRINKAGE_BOUNDS = (0.5, 200)


class _Encoding(NamedTuple):
    levels: Array
    table: Array  # (levels + 1, outputs + 1): means and log count; last row for unseen levels
    out_of_fold: Array  # (outputs + 1, rows)


class _TargetEncoder:
    """Computes shrunk target means by level, on all of `rows` and out of fold."""

    def __init__(self, training: TrainingContext, rows: slice = slice(None)) -> None:
        self.features = training.features.take(rows)
        self.weights = training.weights[rows]
        self.targets = training.targets[rows, :MAX_OUTPUTS]
        folds, training_mask = training.assign_folds(FOLD_COUNT)
        self.folds = folds[rows]
        self.training_mask = training_mask.T.astype(float)

    def compute_means(self, columns: tuple[int, ...], targets: Array | None = None) -> _Encoding:
        targets = self.targets if targets is None else targets
        return self._compute_means_by(hash_levels(self.features, columns), targets)

    def _compute_means_by(self, hashes: Array, targets: Array) -> _Encoding:
        codes, levels = pd.factorize(hashes, sort=True)
        cells = codes * FOLD_COUNT + self.folds
        counts, *sums = (
            np.bincount(cells, row_weights, len(levels) * FOLD_COUNT).reshape(-1, FOLD_COUNT)
            for row_weights in (self.weights, *(targets.T * self.weights))
        )
        level_counts = counts.sum(1)
        training_counts = (counts @ self.training_mask).ravel()[cells]
        table = []
        out_of_fold = []
        for fold_sums, target in zip(sums, targets.T, strict=True):
            shrinkage = _estimate_shrinkage(
                level_counts, fold_sums.sum(1), self.weights @ target**2
            )
            table.append(fold_sums.sum(1) / (level_counts + shrinkage))
            out_of_fold.append(
                (fold_sums @ self.training_mask).ravel()[cells] / (training_counts + shrinkage)
            )
        # A fold trains on a fraction of the rows, so its counts are scaled up to all rows.
        training_fractions = np.maximum(
            counts.sum(0) @ self.training_mask / level_counts.sum(), 1e-9
        )
        table.append(np.log1p(level_counts))
        out_of_fold.append(np.log1p(training_counts / training_fractions[self.folds]))
        padded = np.pad(np.array(table, np.float32).T, ((0, 1), (0, 0)))
        return _Encoding(levels, padded, np.array(out_of_fold, np.float32))

    def compute_z_score(self, means: _Encoding, targets: Array) -> float:
        return float(compute_z_scores(means.out_of_fold[:-1], targets).diagonal().max())

    def is_continuous(self, column: int) -> bool:
        """Whether `column` is numeric, and its levels predict no better than its quantile bins."""
        if column >= len(self.features.numeric):
            return False
        values = self.features.numeric[column][self.features.index]
        bins = np.sort(values).searchsorted(values) * QUANTILE_BINS // len(values)
        by_bin = self._compute_means_by(bins, self.targets)
        by_level = self.compute_means((column,))
        return self.compute_z_score(by_level, self.targets) < MIN_LEVEL_GAIN * self.compute_z_score(
            by_bin, self.targets
        )


def _estimate_shrinkage(counts: Array, sums: Array, sum_of_squares: float) -> float:
    """Estimates m by the method of moments of a one-way analysis of variance."""
    row_count = counts.sum()
    between = np.sum(sums**2 / np.maximum(counts, 1e-12))
    within = max(sum_of_squares - between, 1e-9) / max(row_count - len(counts), 1)
    variance = (between - len(counts) * within) / max(row_count - counts @ counts / row_count, 1)
    return float(np.clip(within / max(variance, 1e-9), *SHRINKAGE_BOUNDS))


@dataclass(frozen=True)
class TargetMeans(Transformer):
    keys: list[list[int]]  # the column indices of each encoding
    levels: list[Array]
    tables: list[Array]

    @classmethod
    def fit(cls, training: TrainingContext, setting: int) -> tuple[Self, Array]:
        sample = _TargetEncoder(
            training, get_subsample_slice(len(training.rows), MAX_SCREENING_ROWS)
        )
        scores = {}
        for column in sorted(
            set(find_recurring_columns(training.features)) - training.excluded_columns
        ):
            means = sample.compute_means((column,))
            scores[column] = sample.compute_z_score(means, sample.targets), len(means.levels)
        best_columns = sorted(scores, key=lambda column: -scores[column][0])[:MAX_SINGLE_COLUMNS]
        keys = cls._select_keys(
            sample, {column: scores[column] for column in best_columns}, setting
        )
        encoder = _TargetEncoder(training)
        schema = training.schema
        encodings = [encoder.compute_means(key) for key in keys]
        columns = [*schema.numeric_names, *(feature.name for feature in schema.categorical)]
        outputs = [f"mean {name}" for name in training.target_names[:MAX_OUTPUTS]]
        labels = (" × ".join(columns[index] for index in key) for key in keys)
        names = [
            f"{statistic} by {label}" for label in labels for statistic in (*outputs, "log rows")
        ]
        step = cls(
            names=names,
            keys=[list(key) for key in keys],
            levels=[encoding.levels for encoding in encodings],
            tables=[encoding.table for encoding in encodings],
        )
        return step, stack_columns(
            [encoding.out_of_fold for encoding in encodings], len(training.rows)
        )

    @staticmethod
    def _select_keys(
        sample: _TargetEncoder, scores: dict[int, tuple[float, int]], setting: int
    ) -> list[tuple[int, ...]]:
        """`scores` has the z-score and the number of levels of each column, best first."""
        return [
            (column,)
            for column, (z, level_count) in scores.items()
            if z > MIN_Z_SCORE and level_count >= MIN_LEVELS and not sample.is_continuous(column)
        ]

    @cached_property
    def _lookup(self) -> tuple[LevelIndex, Array]:
        return LevelIndex(self.keys, self.levels), np.concatenate(self.tables or [np.empty((0, 0))])

    def transform(self, features: Features) -> Array:
        index, table = self._lookup
        values = table.take(index.lookup(features), 0).transpose(0, 2, 1)
        return values.reshape(len(self.names), len(features))

    @staticmethod
    def estimate_width(shape: TableShape, setting: int) -> int:
        column_count = min(len(shape.level_counts) + shape.recurring_count, MAX_SINGLE_COLUMNS)
        return -(-column_count // 2) * (min(shape.output_count, MAX_OUTPUTS) + 1)


class Crosses(TargetMeans):
    """Target means of column pairs and triples that explain the single columns' residuals."""

    @staticmethod
    def _select_keys(
        sample: _TargetEncoder, scores: dict[int, tuple[float, int]], setting: int
    ) -> list[tuple[int, ...]]:
        if len(columns := list(scores)[:MAX_CROSSED_COLUMNS]) < 2:
            return []
        singles = np.vstack([sample.compute_means((column,)).out_of_fold for column in columns]).T
        singles = singles - singles.mean(0, dtype=float)
        residuals = sample.targets - singles @ np.linalg.lstsq(singles, sample.targets)[0]

        def score_keys(keys: set[tuple[int, ...]]) -> list[tuple[float, tuple[int, ...]]]:
            return [
                (-sample.compute_z_score(sample.compute_means(key, residuals), residuals), key)
                for key in keys
            ]

        pairs = sorted(score_keys(set(itertools.combinations(sorted(columns), 2))))
        extended_count = max(setting // CROSSES_PER_EXTENDED_PAIR, MIN_EXTENDED_PAIRS)
        best_pairs = [pair for z, pair in pairs[:extended_count] if -z > MIN_Z_SCORE]
        triples = {
            tuple(sorted((*pair, column_index)))
            for pair in best_pairs
            for column_index in columns
            if column_index not in pair
        }
        return [key for z, key in sorted(pairs + score_keys(triples))[:setting] if -z > MIN_Z_SCORE]

    @staticmethod
    def estimate_width(shape: TableShape, setting: int) -> int:
        column_count = min(len(shape.level_counts) + shape.recurring_count, MAX_CROSSED_COLUMNS)
        return min(setting, column_count * (column_count - 1) // 2) * (
            min(shape.output_count, MAX_OUTPUTS) + 1
        )
