"""The base class of feature steps, and the training data that they are fitted on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mltune.core.task import TableShape
from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.preprocessing.rows import Features, Rows
from mltune.tabular.preprocessing.schema import Schema
from mltune.tabular.transformers.screening import compute_split_gains

MAX_CLASSES = 10  # the most frequent classes get one indicator each
MAX_SKEWNESS = 1.5  # a non-negative target with higher skewness is log-transformed
MIN_SCREENING_ROWS = 200
MAX_SCREENING_ROWS = 6_000
MAX_SCREENING_CELLS = 1_000_000


@dataclass(frozen=True)
class TrainingContext:
    """A fold's training rows. Steps never receive validation labels."""

    rows: Rows
    schema: Schema
    target_name: str
    classes: tuple[str, ...]
    groups: Array | None = None  # each row's group or timestamp
    is_time_split: bool = False
    monotone_columns: tuple[
        str, ...
    ] = ()  # columns with a monotonicity constraint, which steps must skip

    @property
    def features(self) -> Features:
        return self.rows.features

    @cached_property
    def numeric(self) -> list[int]:
        """Indices of the numeric columns that are not `barred`."""
        return [
            index
            for index, name in enumerate(self.schema.numeric_names)
            if name not in self.monotone_columns
        ]

    @cached_property
    def excluded_columns(self) -> set[int]:
        """Indices of the `barred` columns, counting numeric columns and then categorical ones."""
        names = [*self.schema.numeric_names, *(feature.name for feature in self.schema.categorical)]
        return {index for index, name in enumerate(names) if name in self.monotone_columns}

    @cached_property
    def weights(self) -> Array:
        weights = self.rows.weights
        return np.ones(len(self.rows)) if weights is None else weights / weights.mean()

    @cached_property
    def _output_classes(self) -> Array:
        counts = np.bincount(np.asarray(self.rows.target), minlength=len(self.classes))
        most_frequent = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
        return most_frequent if len(self.classes) > 2 else np.array([1])

    @property
    def target_names(self) -> list[str]:
        if not self.classes:
            return [self.target_name]
        return [
            f"{self.target_name} = {self.classes[class_index]}"
            for class_index in self._output_classes
        ]

    @cached_property
    def targets(self) -> Array:
        """(rows, outputs), standardised: class indicators, or the target (its log if skewed)."""
        target = np.asarray(self.rows.target)
        if self.classes:
            return _standardize_columns(target[:, None] == self._output_classes)
        if target.min() >= 0 and np.mean(_standardize_columns(target) ** 3) > MAX_SKEWNESS:
            target = np.log(target + 0.1 * np.median(target[target > 0]))
        return _standardize_columns(target)[:, None]

    def assign_folds(self, fold_count: int) -> tuple[Array, Array]:
        """Each row's inner fold, and a (folds, folds) mask: whether fold i may train on fold j.

        A fold holds entire groups and trains on all other folds. If `timed`, it holds one period
        and trains on the earlier folds.
        """
        group_indices = np.arange(len(self.rows))
        if self.groups is not None:
            group_indices = np.unique(self.groups, return_inverse=True)[1]
        if self.is_time_split:
            return group_indices * fold_count // (group_indices.max() + 1), np.tri(
                fold_count, k=-1, dtype=bool
            )
        permutation = np.random.default_rng(0).permutation(group_indices.max() + 1)
        return permutation[group_indices] % fold_count, ~np.eye(fold_count, dtype=bool)

    @cached_property
    def sample(self) -> slice:
        """The rows on which candidates are screened."""
        max_rows = MAX_SCREENING_CELLS // max(len(self.numeric), 1)
        return get_subsample_slice(
            len(self.rows), int(np.clip(max_rows, MIN_SCREENING_ROWS, MAX_SCREENING_ROWS))
        )

    @cached_property
    def sampled_numbers(self) -> Array:
        return self.features.take(self.sample).get_numeric()

    @cached_property
    def ranked_columns(self) -> list[int]:
        """`numeric` by descending split gain, without the columns whose gain is zero."""
        if not self.numeric:
            return []
        gains = compute_split_gains(self.sampled_numbers[self.numeric], self.targets[self.sample])
        return [self.numeric[i] for i in np.argsort(-gains, kind="stable") if gains[i] > 0]


def _standardize_columns(values: Array) -> Array:
    deviation = values.std(0)
    return (values - values.mean(0)) / np.where(deviation > 0, deviation, 1)


@dataclass(frozen=True)
class Transformer(ABC):
    """A fitted step. Its fields are JSON values and arrays, and only they are saved."""

    names: list[str]  # of the columns that it adds

    @classmethod
    @abstractmethod
    def fit(cls, training: TrainingContext, setting: Any) -> tuple[Self, Array]:
        """Returns the step, and its out-of-fold (columns, rows) values for the training rows."""

    @abstractmethod
    def transform(self, features: Features) -> Array:
        """Returns the added columns, with shape (columns, rows)."""

    @staticmethod
    @abstractmethod
    def estimate_width(shape: TableShape, setting: Any) -> int:
        """The estimated number of added columns; 0 if `shape` has no applicable input."""

    @staticmethod
    def stores_rows() -> bool:
        """Whether training rows can be recovered from the saved fields."""
        return False


def stack_columns(columns: list[Array], row_count: int) -> Array:
    """Stacks 1-D and 2-D arrays into one float32 (columns, rows) array, with NaN for infinity."""
    with np.errstate(over="ignore"):
        blocks = [column if column.ndim > 1 else column[None] for column in columns]
        values = np.concatenate(blocks or [np.empty((0, row_count))], dtype=np.float32)
    values[np.isinf(values)] = np.nan
    return values
