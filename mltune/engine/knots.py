"""Fractional indices of numbers among sorted knots. `np.interp` branches, and is slower."""

import math
from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.native import LIBRARIES, PackedArguments

U = np.uint64
# Keeps positions below the last knot, so that the next row of an embedding table always exists.
POSITION_SCALE = 1 - 1e-6


@compiled
def _fill_column(
    values: Array, knots: Array, fill_value: float, lower_indices: Array, out: Array
) -> None:
    """Runs the binary search for all rows in lockstep, which hides the latency of loads."""
    for row in range(len(values)):
        value = fill_value if math.isnan(values[row]) else values[row]
        out[row] = min(max(value, knots[0]), knots[-1])
        lower_indices[row] = 0
    span = U(len(knots) - 1)
    while span > U(1):
        half = span >> U(1)
        for row in range(len(values)):
            lower_indices[row] += half * U(knots[lower_indices[row] + half] <= out[row])
        span -= half
    for row, lower_index in enumerate(lower_indices):
        fraction = (out[row] - knots[lower_index]) / (
            knots[lower_index + U(1)] - knots[lower_index]
        )
        out[row] = (lower_index + fraction) * POSITION_SCALE


@compiled
def fill_positions(
    knots: Array, starts: Array, fill_values: Array, values: Array, lower_indices: Array, out: Array
) -> None:
    output_index = 0
    for column in range(len(values)):
        column_knots = knots[starts[column] : starts[column + 1]]
        if len(column_knots):
            _fill_column(
                values[column], column_knots, fill_values[column], lower_indices, out[output_index]
            )
            output_index += 1


class Positions:
    """2.5 is halfway from the third knot to the fourth. A column has no knots, or two or more."""

    def __init__(self, knots: Sequence[Array], fill_values: Array) -> None:
        counts = [len(column_knots) for column_knots in knots]
        self._output_count = np.count_nonzero(counts)
        starts = np.cumsum([0, *counts], dtype=np.int64)
        self._packed_arguments = PackedArguments(
            np.concatenate(knots, dtype=float), starts, fill_values.astype(float)
        )
        if len(knots) != len(fill_values):
            raise ValueError(
                f"knots has {len(knots)} columns, but fill_values has {len(fill_values)}"
            )

    def __call__(self, values: Array) -> Array:
        """The positions of (columns, rows) `values`. Columns without knots are omitted."""
        out = np.empty((self._output_count, values.shape[1]))
        lower_indices = np.empty(values.shape[1], U)
        # The input is float64, but most networks load the float32 library anyway.
        LIBRARIES["float32"].call(
            fill_positions, self._packed_arguments, np.ascontiguousarray(values), lower_indices, out
        )
        return out
