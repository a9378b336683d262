"""Recognizes a forecasting table: long, regular series whose consecutive targets are correlated.

Its rows are only ever new in time, even if the few trees of a probe gain little from that.
"""

from collections.abc import Sequence

import numpy as np

from mltune.core.types import Array
from mltune.tabular.parsing.columns import Column
from mltune.tabular.splitting.inference import statistics
from mltune.tabular.splitting.inference.sampling import encode_target, take_rows

MAX_SERIES_ROWS = 20_000
MIN_MEAN_LENGTH = 32
MAX_TIED_FRACTION = 0.02  # of the steps; a clock change repeats an hour
MIN_REGULAR_FRACTION = 0.75  # working days have a longer step in each week
STEP_TOLERANCE = 0.15  # months have 28 to 31 days
MIN_AUTOCORRELATION = 0.1
MIN_AUTOCORRELATION_Z = 4.0


def is_autocorrelated_series(
    times: Array, labels: Array, rows: Array, features: Sequence[Column], target: Column
) -> bool:
    """Whether `rows` form one such series for each label. Other arguments cover the table."""
    rows = rows[np.lexsort((times[rows], labels[rows]))][:MAX_SERIES_ROWS]
    is_same_series = labels[rows][1:] == labels[rows][:-1]
    codes = np.concatenate([[0], np.cumsum(~is_same_series)])
    if len(rows) < MIN_MEAN_LENGTH * (codes[-1] + 1):
        return False
    steps = np.diff(times[rows])[is_same_series]
    is_regular = np.isclose(steps, np.median(steps), rtol=STEP_TOLERANCE, atol=0)
    if np.mean(steps == 0) > MAX_TIED_FRACTION or is_regular.mean() < MIN_REGULAR_FRACTION:
        return False
    y = encode_target(target.take(rows))
    residuals = statistics.compute_additive_residuals(take_rows(features, rows), y)
    residuals = residuals - statistics.compute_group_means(codes, residuals)[codes]
    min_correlation = max(MIN_AUTOCORRELATION, MIN_AUTOCORRELATION_Z / np.sqrt(len(rows)))
    return statistics.compute_autocorrelation(residuals) >= min_correlation
