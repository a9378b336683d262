"""The result types of dependence inference."""

from dataclasses import dataclass
from typing import Literal

from mltune.core.types import Array

type AxisKind = Literal["group", "spatial", "time", "duplicates", "near_duplicates", "interpolated"]


@dataclass(frozen=True)
class DependenceAxis:
    """One way in which the rows of a table depend on each other.

    Attributes:
        kind: `group` (equal values in the columns), `spatial` (clusters of coordinates), `time`,
            `duplicates`, `near_duplicates`, or `interpolated` (oversampling such as SMOTE).
        column_names: The source columns. `build_axis` rebuilds the axis from these and `kind`.
        values: Shape (rows,). For `time`, floats in temporal order, with NaN where `missing`.
            Otherwise uint64 labels, equal for rows that belong in one partition.
        missing: Shape (rows,). Rows with no value on this axis.
        is_date: For `time`: `values` are seconds since 1970.
        synthetic: For `interpolated`, shape (rows,): rows that were computed from other rows.
            They link the whole class, so they belong in no partition.
        error_ratio: A quick model's error on unseen values over its error under a random split.
            None if it was not measured.
        values_recur: For `group`: the evidence says that new rows will have seen values.
    """

    kind: AxisKind
    column_names: tuple[str, ...]
    values: Array
    missing: Array
    is_date: bool = False
    synthetic: Array | None = None
    error_ratio: float | None = None
    values_recur: bool = False


@dataclass(frozen=True)
class Dependence:
    """The axes that change the score. Any combination can occur."""

    duplicates: DependenceAxis | None = None  # `duplicates`, `near_duplicates` or `interpolated`
    group: DependenceAxis | None = None  # `group` or `spatial`
    time: DependenceAxis | None = None
