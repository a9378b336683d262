"""Segments a column of dates by calendar period."""

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.column import Column

MAX_PERIODS = 24
FREQUENCIES = ("D", "W", "M", "Q", "Y")


def assign_periods(column: Column) -> tuple[Array, list[str]]:
    """Returns each row's period index and the names, at the finest frequency that fits."""
    dates = pd.to_datetime(column.values, unit="s")
    for frequency in FREQUENCIES:
        indices, periods = pd.factorize(dates.to_period(frequency), sort=True)
        if len(periods) <= MAX_PERIODS:
            break
    return np.where(indices < 0, len(periods), indices), [*map(str, periods), "(missing)"]
