"""Constant-time lags and rolling means. Each depends only on values up to its end index."""

import numpy as np

from mltune.core.types import Array


def gather_cells(values: Array, series: Array, indices: Array) -> Array:
    """Returns `values[series, indices]`, with NaN where an index is out of bounds."""
    width = values.shape[1]
    cells = values.take(series * width + indices, mode="clip")
    return np.where((indices >= 0) & (indices < width), cells, np.nan)


class RollingMeans:
    """Prefix sums of (series, time) values, which skip NaN."""

    def __init__(self, values: Array) -> None:
        is_present = ~np.isnan(values)
        shape = (len(values), values.shape[1] + 1)
        self._sums = np.zeros(shape)
        self._counts = np.zeros(shape, np.int32)
        np.cumsum(np.where(is_present, values, 0), 1, float, self._sums[:, 1:])
        np.cumsum(is_present, 1, out=self._counts[:, 1:])

    @property
    def nbytes(self) -> int:
        return self._sums.nbytes + self._counts.nbytes

    def set_column(self, index: int, values: Array) -> None:
        """Sets the (series,) values at time `index`. Later times are invalid until they are set."""
        self._sums[:, index + 1] = self._sums[:, index] + np.nan_to_num(values)
        self._counts[:, index + 1] = self._counts[:, index] + ~np.isnan(values)

    def compute(self, series: Array, end_indices: Array, window: int) -> Array:
        """Returns the means of `window` steps through `end_indices`; NaN if all are missing."""
        offsets = series * self._sums.shape[1]
        stops = offsets + np.maximum(end_indices + 1, 0)
        starts = offsets + np.maximum(end_indices + 1 - window, 0)
        counts = self._counts.take(stops) - self._counts.take(starts)
        sums = self._sums.take(stops) - self._sums.take(starts)
        return sums / np.where(counts > 0, counts, np.nan)


class TargetHistory:
    """The target and its rolling statistics, with `horizon` empty steps for recursive forecasts."""

    def __init__(self, target: Array, horizon: int, season: int) -> None:
        self.values = np.pad(target, ((0, 0), (0, horizon)), constant_values=np.nan)
        self._season = season
        indices = np.arange(self.values.shape[1], dtype=np.int32)
        # For each cell, the index of the latest value up to it; -1 if there is none.
        self.latest_indices = np.maximum.accumulate(np.where(np.isnan(self.values), -1, indices), 1)
        self._statistics = tuple(map(RollingMeans, self._compute_terms(indices)))
        self.levels, self.magnitudes, self.changes, self.seasonal_changes, self.zeros = (
            self._statistics
        )

    @property
    def nbytes(self) -> int:
        statistic_bytes = sum(statistic.nbytes for statistic in self._statistics)
        return self.values.nbytes + self.latest_indices.nbytes + statistic_bytes

    def _compute_terms(self, indices: Array) -> tuple[Array, ...]:
        """Returns the (series, indices) terms of each rolling statistic."""
        series = np.arange(len(self.values))[:, None]
        values = self.values[:, indices]
        previous_indices = np.where(indices > 0, self.latest_indices[:, indices - 1], -1)
        return (
            values,
            np.abs(values),
            np.abs(values - gather_cells(self.values, series, previous_indices)),
            np.abs(values - gather_cells(self.values, series, indices - self._season)),
            np.where(np.isnan(values), np.nan, values == 0),
        )

    def set_column(self, index: int, values: Array) -> None:
        """Appends (series,) forecasts at time `index`, as if they had been observed."""
        self.values[:, index] = values
        self.latest_indices[:, index] = np.where(
            np.isnan(values), self.latest_indices[:, index - 1], index
        )
        terms = self._compute_terms(np.array([index]))
        for statistic, term in zip(self._statistics, terms, strict=True):
            statistic.set_column(index, term[:, 0])
