"""Monotone constraints, by column name."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.task import TableShape
from mltune.tabular.models.base import FitContext, Supervised
from mltune.tabular.preprocessing.rows import Fold, Rows
from mltune.tabular.preprocessing.schema import Schema

_SPEC_KEY = ("model", "monotone")


class Constrainable(Supervised):
    """For binary classification, a direction applies to the positive class's probability."""

    monotone: dict[str, Literal[-1, 0, 1]] | None = None

    @property
    def monotone_columns(self) -> tuple[str, ...]:
        return tuple(name for name, direction in (self.monotone or {}).items() if direction)

    def check(self, shape: TableShape) -> None:
        super().check(shape)
        if self.monotone_columns and len(shape.task.classes) > 2:
            raise SpecKeyError(
                _SPEC_KEY,
                "requires regression or binary classification; the target has "
                f"{len(shape.task.classes)} classes. Remove it.",
            )
        for name in self.monotone or ():
            if name not in shape.numeric_names:
                message = f"{quote_value(name)} is not a numeric feature."
                raise SpecKeyError(
                    _SPEC_KEY, f"{message} {suggest_name(name, shape.numeric_names)}"
                )

    def get_directions(self, context: FitContext, width: int) -> list[int] | None:
        """Return a direction for each encoded column. Libraries constrain the class of index 1."""
        if not self.monotone or context.schema is None:
            return None
        sign = -1 if context.scorer.task.positive == 0 else 1
        directions = [sign * self.monotone.get(name, 0) for name in context.schema.numeric_names]
        return directions + [0] * (width - len(directions))


def find_constrained_categories(schema: Schema, monotone_columns: tuple[str, ...]) -> list[int]:
    """Return the indices of the categorical parts of constrained columns, such as the + of 5+."""
    return [
        index
        for index, feature in enumerate(schema.categorical)
        if feature.name in monotone_columns
    ]


def mask_categories(fold: Fold, indices: list[int]) -> Fold:
    """Return `fold` with these categorical columns constant, so that no tree splits on them.

    A split on the categorical part of a constrained column would bypass the constraint.
    """

    def mask_rows(rows: Rows) -> Rows:
        codes = tuple(
            np.ones_like(column) if index in indices else column
            for index, column in enumerate(rows.features.codes)
        )
        return replace(rows, features=replace(rows.features, codes=codes))

    validation = None if fold.validation is None else mask_rows(fold.validation)
    return Fold(mask_rows(fold.train), validation, fold.cache, (fold.key, tuple(indices)))
