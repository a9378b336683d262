"""`sparse_linear`: ridge or logistic regression on n-grams, levels and binned numeric columns.

It minimises the summed loss + `l2`/2 x the squared weights, by L-BFGS.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
lazy from scipy import sparse
lazy from scipy.optimize import minimize

from mltune.core.options import Count, Positive
from mltune.core.task import TableShape, Task
from mltune.core.types import Array, Json, get_field_values, get_subsample_slice
from mltune.tabular.models.base import FitContext, Model, Progress, Supervised, softmax
from mltune.tabular.preprocessing.levels import LevelIndex, find_recurring_columns, hash_levels
from mltune.tabular.preprocessing.ngrams import Entries, compute_tf_idf, select_common_terms
from mltune.tabular.preprocessing.rows import Features

MAX_TERMS = 100_000
INTERVAL_COUNT = 8
KNOT_ROWS = 20_000
MAX_PAIRED_COLUMNS = 10
# Matrix entries. A larger value is penalised less.
LEVEL_VALUE = 0.5
PAIR_VALUE = 0.25


class SparseLinearOptions(Supervised):
    l2: Positive = 0.5
    pairs: bool = False
    iterations: Count = 40

    reads_text: ClassVar[bool] = True

    @classmethod
    def get_search_space(cls, user_config: Json, shape: TableShape) -> Json:
        return {"model": {"l2": {"log": [0.03, 10]}, "pairs": {"choice": [False, True]}}}

    def estimate_work(self, shape: TableShape, spent: float) -> float:
        paired = (
            min(len(shape.level_counts) + shape.recurring_count, MAX_PAIRED_COLUMNS)
            if self.pairs
            else 0
        )
        cells = (
            shape.count_encoded_columns(1)
            + 2 * shape.numeric_count
            + paired**2 / 2
            + 150 * shape.text_count
        )
        return (
            spent
            * shape.row_count
            * (cells + 20)
            * (1 + shape.output_count / 2)
            * self.iterations
            * 3e-9
        )

    def build(self, task: Task, seed: int, state: Json | None = None) -> Model:
        return SparseLinearModel(self, task, state)

    def import_libraries(self) -> None:
        import scipy.optimize  # noqa: F401


@dataclass(frozen=True)
class SparseEncoder:
    knots: list[Array]  # per numeric column; a value is interpolated between two knots
    keys: list[Any]  # columns, and their recurring levels
    vocabularies: list[Any]

    @classmethod
    def fit(cls, features: Features, pairs: bool) -> SparseEncoder:
        knots = []
        for values in features.take(get_subsample_slice(len(features), KNOT_ROWS)).get_numeric():
            non_missing = values[~np.isnan(values)]
            quantiles = (
                np.quantile(non_missing, np.linspace(0, 1, INTERVAL_COUNT + 1))
                if len(non_missing)
                else [0.0]
            )
            knots.append(np.unique(quantiles))

        def find_levels(*columns: int) -> tuple[Any, Array]:
            levels, counts = np.unique(hash_levels(features, columns), return_counts=True)
            return columns, levels[counts >= min(len(columns), int(counts.max()))]

        singles = [find_levels(column) for column in find_recurring_columns(features)]
        by_cardinality = sorted(singles, key=lambda single: -len(single[1]))
        paired = [columns for columns, _ in by_cardinality[:MAX_PAIRED_COLUMNS]] if pairs else []
        crosses = [find_levels(*left, *right) for left, right in itertools.combinations(paired, 2)]
        vocabularies = [
            select_common_terms(texts.count_ngrams(features.index), MAX_TERMS)
            for texts in features.texts
        ]
        return cls(knots, singles + crosses, vocabularies)

    @cached_property
    def _levels(self) -> tuple[LevelIndex, Array]:
        keys = [key for key, _ in self.keys]
        levels = [levels for _, levels in self.keys]
        values = [PAIR_VALUE if len(key) > 1 else LEVEL_VALUE for key in keys]
        return LevelIndex(keys, levels), np.array(values, np.float32)[:, None]

    @cached_property
    def _bins(self) -> tuple[list[Array], Array, Array]:
        """Per numeric column: knot indices; then knot count and offset, of shape (columns, 1)."""
        counts = np.array([len(knots) for knots in self.knots], int)[:, None]
        knot_indices = [np.arange(len(knots), dtype=float) for knots in self.knots]
        return knot_indices, counts, np.cumsum(counts + 2, 0) - counts - 1

    @cached_property
    def first_level_column(self) -> int:
        """After the column of ones and each numeric column's knots, with two more columns each."""
        return 1 + sum(len(knots) + 2 for knots in self.knots)

    @cached_property
    def _padded_knots(self) -> Array:
        """(numeric columns, knots), with at least one infinity at the end of each row."""
        padded = np.full((len(self.knots), max(map(len, self.knots), default=0) + 1), np.inf)
        for row, knots in zip(padded, self.knots, strict=True):
            row[: len(knots)] = knots
        return padded

    def _interpolate_row(self, values: Array) -> Array:
        """As `np.interp` on each of (columns, 1) `values`, without a call for each column."""
        knots = self._padded_knots
        values = np.maximum(values, knots[:, :1])
        lower_indices = (knots[:, 1:-1] <= values).sum(1, keepdims=True)
        columns = np.arange(len(knots))[:, None]
        lower_knots = knots[columns, lower_indices]
        slopes = 1 / (knots[columns, lower_indices + 1] - lower_knots)
        return slopes * (values - lower_knots) + lower_indices

    def iter_submatrices(self, features: Features) -> Iterator[tuple[Entries, int]]:
        """Yields the submatrices from left to right, with their widths. Column 0 is all ones."""
        index, level_values = self._levels
        knot_indices, counts, offsets = self._bins
        numeric = features.get_numeric()
        levels = index.lookup(features)
        rows = len(features)
        if rows == 1:
            positions = self._interpolate_row(numeric)
        else:
            interpolated = list(map(np.interp, numeric, self.knots, knot_indices, strict=True))
            positions = np.array(interpolated).reshape(-1, rows)
        fractions, lower_knots = np.modf(np.where(np.isnan(numeric), counts, positions))
        lower_knots = lower_knots.astype(int) + offsets
        width = self.first_level_column
        columns = [np.zeros((1, rows), int), lower_knots, lower_knots + 1, width + levels]
        values = [np.ones((1, rows)), 1 - fractions, fractions]
        values.append((levels != index.unknown) * level_values)
        entry_values = np.concatenate(values, dtype=np.float32)
        entry_columns = np.concatenate(columns, dtype=np.int32)
        starts = np.arange(rows + 1) * len(entry_values)
        yield Entries(entry_values.T.ravel(), entry_columns.T.ravel(), starts), width + index.size
        for texts, vocabulary in zip(features.texts, self.vocabularies, strict=True):
            yield (
                compute_tf_idf(texts.count_ngrams(features.index), *vocabulary),
                len(vocabulary[0]),
            )

    def transform(self, features: Features) -> Any:
        submatrices = [
            entries.to_matrix(width) for entries, width in self.iter_submatrices(features)
        ]
        return sparse.hstack(submatrices, "csr") if len(submatrices) > 1 else submatrices[0]


@dataclass(frozen=True)
class _Encoded:
    encoder: SparseEncoder
    train: Any

    @property
    def nbytes(self) -> int:
        return 8 * self.train.nnz


class SparseLinearModel(Model):
    def __init__(self, options: SparseLinearOptions, task: Task, state: Json | None) -> None:
        self.options = options
        self.task = task
        if state:
            self.encoder = SparseEncoder(**state["encoder"])
            self.weights = state["weights"]
            self.centre = state["centre"]
            self.scale = state["scale"]

    def advance(self, context: FitContext, budget: float) -> Progress:
        def encode() -> _Encoded:
            encoder = SparseEncoder.fit(context.fold.train.features, self.options.pairs)
            return _Encoded(encoder, encoder.transform(context.fold.train.features))

        data = context.fold.get_cached(("sparse", self.options.pairs), encode)
        rows = context.select_training_subset(budget)
        train = context.fold.train.take(rows)
        self.encoder = data.encoder
        y = np.asarray(train.target)
        weights = self.options.compute_training_weights(train)
        weights = np.ones(len(y)) if weights is None else weights
        if class_count := len(self.task.classes):
            log_counts = np.log(np.bincount(y, weights, class_count) + 0.5)
            self.centre = log_counts if class_count > 2 else np.diff(log_counts)
            self.scale = 1.0
            targets = np.eye(class_count)[y][:, -len(self.centre) :]
        else:
            self.centre = np.average(y, 0, weights, keepdims=True)
            self.scale = float(y.std()) or 1
            targets = ((y - self.centre) / self.scale)[:, None]
        x = data.train if len(y) == data.train.shape[0] else data.train[rows]
        timed_out = self._solve(x, targets, weights, context)
        return Progress.from_fraction(len(y), context, timed_out)

    def _solve(self, x: Any, targets: Array, weights: Array, context: FitContext) -> bool:
        """Fits `self.weights`, and returns whether it timed out."""
        l2 = self.options.l2
        outputs = targets.shape[1]
        timed_out = False
        # Diagonal preconditioner: the number of non-zero entries varies widely among columns.
        loss_curvature = 0.2 if self.task.classes else 1
        curvature = np.bincount(x.indices, x.data**2, x.shape[1]) * loss_curvature
        scales = (curvature + 10 * l2)[:, None] ** -0.5

        def compute_objective(flat: Array) -> tuple[float, Array]:
            context.raise_if_cancelled()
            coefficients = flat.reshape(-1, outputs) * scales
            scores = x @ coefficients.astype(np.float32)
            if self.task.classes:
                probabilities = softmax(scores + self.centre)
                errors = probabilities[:, -outputs:] - targets
                true_probabilities = (probabilities[:, -outputs:] * targets).sum(1)
                losses = -np.log(
                    true_probabilities + (1 - targets.sum(1)) * probabilities[:, 0] + 1e-300
                )
            else:
                errors = scores - targets
                losses = errors[:, 0] ** 2 / 2
            gradient = x.T @ (errors * weights[:, None]).astype(np.float32) + l2 * coefficients
            return weights @ losses + l2 / 2 * np.sum(coefficients * coefficients), (
                gradient * scales
            ).ravel()

        def check_deadline(flat: Array) -> None:
            nonlocal timed_out
            if context.is_past_deadline():
                timed_out = True
                raise StopIteration

        solver_options = {"maxiter": self.options.iterations, "maxcor": 5, "ftol": 1e-6}
        start = np.zeros(x.shape[1] * outputs)
        result = minimize(
            compute_objective,
            start,
            method="L-BFGS-B",
            jac=True,
            callback=check_deadline,
            options=solver_options,
        )
        self.weights = (result.x.reshape(-1, outputs) * scales).astype(np.float32)
        return timed_out

    def predict(self, features: Features) -> Array:
        scores = self.centre
        start = 0
        for entries, width in self.encoder.iter_submatrices(features):
            scores = scores + entries.multiply(self.weights[start : start + width]) * self.scale
            start += width
        return softmax(scores) if self.task.classes else scores[:, 0]

    def to_state(self, resumable: bool) -> Json:
        target = {"centre": self.centre, "scale": self.scale}
        return target | {"encoder": get_field_values(self.encoder), "weights": self.weights}
