"""What a forecaster receives: every series up to its origin, and the rows to forecast."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mltune.core.task import TableShape
from mltune.core.types import Array
from mltune.tabular.preprocessing.rows import Features
from mltune.tabular.series.frequency import Frequency


@dataclass(frozen=True)
class Covariates:
    """Columns of one role, as float32. A missing value or an unseen level is NaN."""

    names: tuple[str, ...]
    level_counts: tuple[int, ...]  # 0 for a numeric column; else its codes are 0 to count - 1
    values: Array  # the first axis is the column


@dataclass(frozen=True, eq=False)
class Panel:
    """All series on a regular grid, aligned so that index `length - 1` is each one's origin.

    It holds no target and no past-only value from after an origin. A series may have no value at
    all, and the series at prediction may differ in number and order from those of the fit: only
    `static`, which includes the key columns, identifies one. `length` may differ too.
    """

    frequency: Frequency
    horizon: int
    origins: Array  # (series,) int64: the step of index `length - 1`
    target: Array  # (series, length) float64; NaN before the start, in gaps and after the end
    known: Covariates  # (columns, series, length + horizon)
    past: Covariates  # (columns, series, length)
    static: Covariates  # (columns, series)

    @property
    def series_count(self) -> int:
        return len(self.target)

    @property
    def length(self) -> int:
        return int(self.target.shape[1])

    def get_steps(self, series_indices: Array, time_indices: Array) -> Array:
        """Returns the steps of grid cells; `frequency.to_times` converts them to times."""
        return self.origins[series_indices] + time_indices - (self.length - 1)

    @cached_property
    def scales(self) -> Array:
        """(series,) positive denominators of MASE: the mean absolute seasonal difference.

        Where that is undefined or 0, the first difference replaces it, and then the median of the
        other series.
        """
        scales = _average_differences(self.target, self.frequency.main_season)
        is_undefined = ~(scales > 0)
        scales[is_undefined] = _average_differences(self.target[is_undefined], 1)
        is_defined = scales > 0
        return np.where(
            is_defined, scales, np.median(scales[is_defined]) if is_defined.any() else 1
        )


def _average_differences(target: Array, lag: int) -> Array:
    differences = np.abs(target[:, lag:] - target[:, :-lag])
    return np.nansum(differences, 1) / np.maximum(np.isfinite(differences).sum(1), 1)


@dataclass(frozen=True, kw_only=True)
class SeriesFeatures(Features):
    """Rows with their cells in a panel. Both arrays have one entry per selected row."""

    panel: Panel
    series_indices: Array
    leads: Array  # steps after the origin: 1 to `horizon`, or at most 0 for a training row

    def take(self, rows: Array | slice) -> SeriesFeatures:
        return replace(
            self,
            index=self.index[rows],
            derived=tuple(block[:, rows] for block in self.derived),
            series_indices=self.series_indices[rows],
            leads=self.leads[rows],
        )

    def materialize(self) -> SeriesFeatures:
        return attach_panel(super().materialize(), self.panel, self.series_indices, self.leads)


def attach_panel(
    features: Features, panel: Panel, series_indices: Array, leads: Array
) -> SeriesFeatures:
    return SeriesFeatures(
        numeric=features.numeric,
        codes=features.codes,
        index=features.index,
        texts=features.texts,
        derived=features.derived,
        panel=panel,
        series_indices=series_indices,
        leads=leads,
    )


def require_series(features: Features) -> SeriesFeatures:
    if not isinstance(features, SeriesFeatures):
        raise TypeError("`features` has no panel; a forecaster requires `SeriesFeatures`")
    return features


@dataclass(frozen=True, kw_only=True)
class SeriesShape(TableShape):
    """The `TableShape` of a run with a `forecast` section."""

    frequency: Frequency
    horizon: int
    series_count: int
    length: int  # of the longest history, in steps
    known_count: int
    past_count: int
    zero_fraction: float = 0.0  # of the target's values
