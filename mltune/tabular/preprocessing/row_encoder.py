"""Applies many encoders to one row in a single pass.

For one row, an encoder's time is the overhead of its NumPy calls. Their operations are elementwise,
so the encoders' parameters are concatenated, and the result equals that of `Encoder.transform`.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from mltune.core.types import Array
from mltune.tabular.preprocessing.encoder import Encoder, apply_soft_limit
from mltune.tabular.preprocessing.scaling import compress_outliers
lazy from mltune.engine.knots import Positions


def _concatenate(arrays: Iterable[Array], dtype: type = int) -> Array:
    return np.concatenate([np.empty(0, dtype), *arrays], dtype=dtype)


class RowEncoder:
    """`input_indices` has, for each encoder, the indices of its numeric columns in a row's values.

    No encoder may have product terms. Below, an input is a numeric column of one encoder, and an
    output is an element of the encoders' concatenated rows.
    """

    def __init__(self, encoders: Sequence[Encoder], input_indices: Sequence[Array]) -> None:
        self._encoders = encoders
        self._value_indices = _concatenate(input_indices)
        input_counts = [len(encoder.centres) for encoder in encoders]
        input_starts = np.cumsum([0, *input_counts])[:-1]
        output_bounds = np.cumsum([0, *(encoder.matrix_width for encoder in encoders)])
        self._output_count = int(output_bounds[-1])
        self._output_slices = [slice(*bounds) for bounds in pairwise(output_bounds.tolist())]
        by_input = list(zip(encoders, input_starts, strict=True))
        by_output = list(zip(encoders, output_bounds[:-1], strict=True))
        self._dtypes = {encoder.recipe.dtype for encoder in encoders}

        compressed = [
            (start + column, median, spread)
            for encoder, start in by_input
            for column, median, spread in encoder.compressed
        ]
        compressed_inputs, self._medians, self._spreads = np.reshape(compressed, (-1, 3)).T
        self._compressed_inputs = compressed_inputs.astype(int)
        self._centres = _concatenate((encoder.centres for encoder in encoders), float)
        self._scales = _concatenate((encoder.scales for encoder in encoders), float)
        scalings = np.repeat([encoder.recipe.scaling for encoder in encoders], input_counts)
        self._is_imputed = scalings != "trees"
        self._robust_inputs = np.flatnonzero(scalings == "robust")
        self._scaled_outputs = _concatenate(
            start + np.arange(len(encoder.centres)) for encoder, start in by_output
        )
        self._flagged_inputs = _concatenate(start + encoder.flagged for encoder, start in by_input)
        self._flag_outputs = _concatenate(
            start + len(encoder.centres) + np.arange(len(encoder.flagged))
            for encoder, start in by_output
        )

        self._position_outputs = _concatenate(
            start + encoder.dense_width + np.arange(len(encoder.knot_counts))
            for encoder, start in by_output
        )
        knots = [
            column_knots
            for encoder in encoders
            for column_knots in encoder.knots or [np.empty(0)] * len(encoder.centres)
        ]
        self._positions = Positions(knots, self._centres) if len(self._position_outputs) else None

        cells = [(encoder.level_cells, start) for encoder, start in by_output if encoder.slots]
        entry_starts = np.cumsum([0, *(len(table.values) for table, _ in cells)])[:-1]
        tables = [(table, start) for (table, _), start in zip(cells, entry_starts, strict=True)]
        self._code_indices = _concatenate(np.arange(len(table.firsts)) for table, _ in tables)
        self._first_entries = _concatenate(start + table.firsts[:, 0] for table, start in tables)
        self._last_entries = _concatenate(start + table.lasts[:, 0] for table, start in tables)
        self._level_outputs = _concatenate(start + table.columns for table, start in cells)
        self._level_values = _concatenate((table.values for table, _ in cells), float)

    def transform(self, values: Array, codes: Array) -> dict[int, Array]:
        """Return each encoder's (1, width) matrix by its `id`, from one row's values and codes."""
        raw = values[self._value_indices]
        row = np.zeros(self._output_count)
        with np.errstate(over="ignore"):
            outliers = raw[self._compressed_inputs]
            raw[self._compressed_inputs] = compress_outliers(outliers, self._medians, self._spreads)
            scaled = (raw - self._centres) / self._scales
            scaled[np.isnan(scaled) & self._is_imputed] = 0
            scaled[self._robust_inputs] = apply_soft_limit(scaled[self._robust_inputs])
            row[self._scaled_outputs] = scaled
            row[self._flag_outputs] = np.isnan(raw[self._flagged_inputs])
            if self._positions:
                row[self._position_outputs] = self._positions(raw[:, None])[:, 0]
            entries = np.minimum(
                codes[self._code_indices] + self._first_entries, self._last_entries
            )
            row[self._level_outputs[entries]] = self._level_values[entries]
            rows = {dtype: row.astype(dtype) for dtype in self._dtypes}
        return {
            id(encoder): rows[encoder.recipe.dtype][None, outputs]
            for encoder, outputs in zip(self._encoders, self._output_slices, strict=True)
        }
