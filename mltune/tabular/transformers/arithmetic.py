"""`arithmetic`: sums, differences, products and ratios, and ratios to a group's mean.

Candidates combine the most important columns. Those with the highest split gain are selected.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from mltune.core.task import TableShape
from mltune.core.types import Array
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.transformers.base import TrainingContext, Transformer, stack_columns
from mltune.tabular.transformers.screening import compute_split_gains

OPERATIONS = {"+": np.add, "-": np.subtract, "×": np.multiply, "/": np.divide}
MIN_COMBINED_COLUMNS = 11
MAX_COMBINED_COLUMNS = 40
PAIRS_PER_FORMULA = 3  # candidate column pairs for each selected formula
MAX_GROUPED_COLUMNS = 6
MAX_GROUPINGS = 5
MAX_DATES = 6
MIN_LEVELS = 4
MAX_DEVIATION_RATIO = 10
PRIOR_ROWS = 3  # the weight of the overall mean in each level's mean
BINARY_FORMULA_LENGTH = 3


@dataclass(frozen=True)
class Arithmetic(Transformer):
    # (operation, left column, right column) or ("/", numeric column, category, means by level)
    formulas: list[Any]

    @classmethod
    def fit(cls, training: TrainingContext, setting: int) -> tuple[Self, Array]:
        column_count = _count_combined_columns(setting)
        candidates = (
            _propose_date_differences(training)
            + _propose_pairs(training, column_count)
            + _propose_group_ratios(training)
        )
        candidate_step = cls(
            [name for name, _ in candidates], [formula for _, formula in candidates]
        )
        selected: Any = []
        if candidates:
            # The original columns are included, so that a formula's gain is incremental.
            original_columns = training.sampled_numbers[training.ranked_columns[: 2 * column_count]]
            columns = np.vstack(
                [
                    candidate_step.transform(training.features.take(training.sample)),
                    original_columns,
                ]
            )
            gains = compute_split_gains(columns, training.targets[training.sample])[
                : len(candidates)
            ]
            selected = [i for i in np.argsort(-gains, kind="stable")[:setting] if gains[i] > 0]
        step = cls(
            [candidate_step.names[i] for i in selected],
            [candidate_step.formulas[i] for i in selected],
        )
        return step, step.transform(training.features)

    @cached_property
    def _operands(self) -> tuple[list[int], list[Any]]:
        """The used numeric columns, and (operation, output, left, right indices) per operation."""
        pairs = [
            (index, *formula)
            for index, formula in enumerate(self.formulas)
            if len(formula) == BINARY_FORMULA_LENGTH
        ]
        used_columns = sorted(
            {formula[1] for formula in self.formulas} | {right for *_, right in pairs}
        )
        batches = []
        for symbol, operation in OPERATIONS.items():
            indices = [
                (index, used_columns.index(left), used_columns.index(right))
                for index, formula_symbol, left, right in pairs
                if formula_symbol == symbol
            ]
            if indices:
                batches.append((operation, *np.array(indices).T))
        return used_columns, batches

    def transform(self, features: Features) -> Array:
        used_columns, batches = self._operands
        columns = np.empty((len(self.formulas), len(features)))
        inputs = features.get_columns(used_columns)
        with np.errstate(all="ignore"):
            for operation, output_indices, left, right in batches:
                columns[output_indices] = operation(inputs.take(left, 0), inputs.take(right, 0))
            for output_index, formula in enumerate(self.formulas):
                if len(formula) > BINARY_FORMULA_LENGTH:
                    _, left, category, means = formula
                    level_means = means.take(features.codes[category][features.index], mode="wrap")
                    columns[output_index] = inputs[used_columns.index(left)] / level_means
        return stack_columns([columns], len(features))

    @staticmethod
    def estimate_width(shape: TableShape, setting: int) -> int:
        return min(
            setting, shape.numeric_count * (2 * shape.numeric_count - 2 + len(shape.level_counts))
        )


def _count_combined_columns(formula_count: int) -> int:
    """n columns have about n^2 / 2 pairs."""
    column_count = math.isqrt(2 * PAIRS_PER_FORMULA * formula_count)
    return min(max(column_count, MIN_COMBINED_COLUMNS), MAX_COMBINED_COLUMNS)


def _build_candidate(
    training: TrainingContext, operation: str, left: int, right: int
) -> tuple[str, list[Any]]:
    names = training.schema.numeric_names
    return f"{names[left]} {operation} {names[right]}", [operation, left, right]


def _propose_date_differences(training: TrainingContext) -> list[tuple[str, list[Any]]]:
    """Every pair of dates, regardless of importance: either date alone may be uninformative."""
    dates = [column for column in training.schema.date_columns if column in training.numeric][
        :MAX_DATES
    ]
    return [_build_candidate(training, "-", *pair) for pair in itertools.combinations(dates, 2)]


def _propose_pairs(training: TrainingContext, column_count: int) -> list[tuple[str, list[Any]]]:
    dates = training.schema.date_columns
    candidates = []
    columns = [column for column in training.ranked_columns if column not in dates][:column_count]
    values = {column: training.sampled_numbers[column] for column in columns}
    deviations = {column: np.nanstd(values[column]) for column in columns}

    def score_ratio(left: int, right: int) -> float:
        """Scores one orientation of a ratio; only trees are indifferent to it."""
        ratios = np.nan_to_num(values[left] / values[right], posinf=0, neginf=0)
        defined_fraction = np.mean(values[right] != 0)
        targets = training.targets[training.sample]
        return (
            defined_fraction
            * np.abs((ratios - ratios.mean()) @ targets).max()
            / (ratios.std() or 1)
        )

    for pair in itertools.combinations(columns, 2):
        # With very different deviations, a sum nearly equals the column with the larger one.
        min_deviation, max_deviation = sorted(deviations[column] for column in pair)
        operations = "×/+-" if max_deviation < MAX_DEVIATION_RATIO * min_deviation else "×/"
        left, right = max(pair, pair[::-1], key=lambda operands: score_ratio(*operands))
        candidates += [
            _build_candidate(training, operation, left, right) for operation in operations
        ]
    return candidates


def _propose_group_ratios(training: TrainingContext) -> list[tuple[str, list[Any]]]:
    schema = training.schema
    features = training.features
    candidates = []
    categories = [
        index
        for index, feature in enumerate(schema.categorical)
        if len(feature.levels) >= MIN_LEVELS and feature.name not in training.monotone_columns
    ]
    for category in categories[:MAX_GROUPINGS]:
        codes = features.codes[category][features.index]
        feature = schema.categorical[category]
        for column in training.ranked_columns[:MAX_GROUPED_COLUMNS]:
            values = features.numeric[column][features.index]
            name = schema.numeric_names[column]
            is_present = ~np.isnan(values)
            code_count = len(feature.levels) + 2  # the last code is for unseen levels
            sums = np.bincount(codes[is_present], weights=values[is_present], minlength=code_count)
            counts = np.bincount(codes[is_present], minlength=code_count)
            # Without shrinkage, a level's only training row would always have the ratio 1.
            means = (sums + PRIOR_ROWS * values[is_present].mean()) / (counts + PRIOR_ROWS)
            candidates.append(
                (f"{name} / its mean by {feature.name}", ["/", column, category, means])
            )
    return candidates
