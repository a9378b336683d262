"""Kinds of target leakage. Each gives the columns to add, or None if it does not suit the task."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mltune.core.types import Array

Columns = dict[str, Array | pd.Index | pd.Series]


@dataclass
class Source:
    """A real table to plant a leak in."""

    frame: pd.DataFrame
    target: str
    task: str
    generator: np.random.Generator

    @property
    def is_classification(self) -> bool:
        return self.task == "classification"

    @property
    def is_binary(self) -> bool:
        return self.is_classification and self.frame[self.target].nunique() == 2

    @property
    def y(self) -> Array:
        """The target, or its class indices with 0 for the most frequent class."""
        values = self.frame[self.target]
        if self.is_classification:
            return values.value_counts().index.get_indexer(values).astype(float)
        return values.to_numpy(float)

    def draw_noise(self, scale: float) -> Array:
        """Normal noise with `scale` times the target's standard deviation."""
        return self.generator.normal(0, scale * self.y.std(), len(self.frame))

    def draw_amounts(self) -> Array:
        return self.generator.lognormal(3, 1, len(self.frame))

    def draw_mask(self, probability: float) -> Array:
        return self.generator.random(len(self.frame)) < probability

    def draw_days(self, max_days: int) -> Array:
        return self.generator.integers(1, max_days + 1, len(self.frame))

    def corrupt_target(self, probability: float) -> Array:
        """The target, with that fraction of its values replaced by those of random rows."""
        return np.where(self.draw_mask(probability), self.generator.permutation(self.y), self.y)

    def draw_intervals(self) -> Array:
        """Days that give the target away: its class by their range, or its rank."""
        if self.is_classification:
            return 30 * (self.y - 1) + self.draw_days(29)
        return np.round(120 * pd.Series(self.y).rank(pct=True).to_numpy())


LeakKind = Callable[[Source], Columns | None]


def convert_to_dates(days: Array) -> pd.DatetimeIndex:
    return pd.Timestamp("2019-01-01") + pd.to_timedelta(days, "D")


def convert_to_labels(values: Array) -> pd.Series:
    return pd.Series(values).map("code {:.0f}".format)


def plant_rescaled_copy(source: Source) -> Columns:
    return {"p": 1.7 * source.y + 0.3}


def plant_copy_with_10_percent_noise(source: Source) -> Columns:
    return {"p": source.y + source.draw_noise(0.1)}


def plant_copy_with_2_percent_errors(source: Source) -> Columns:
    return {"p": source.corrupt_target(0.02) + 0.5}


def plant_text_label(source: Source) -> Columns:
    codes = (
        source.y if source.is_classification else pd.qcut(source.y, 10, False, duplicates="drop")
    )
    return {"p": convert_to_labels(codes)}


def plant_missingness(source: Source) -> Columns | None:
    if not source.is_binary:
        return None
    return {"p": np.where(source.y > 0, source.draw_amounts(), np.nan)}


def plant_sum(source: Source) -> Columns:
    part = source.draw_noise(5)
    return {"p": part, "q": source.y - part}


def plant_ratio(source: Source) -> Columns:
    amounts = source.draw_amounts()
    return {"p": amounts, "q": (source.y + 1) * amounts}


def plant_product(source: Source) -> Columns:
    amounts = source.draw_amounts()
    return {"p": amounts, "q": (source.y + 1) / amounts}


def plant_two_dates(source: Source) -> Columns:
    start = source.draw_days(1000)
    return {"p": convert_to_dates(start), "q": convert_to_dates(start + source.draw_intervals())}


def plant_exclusive_or(source: Source) -> Columns | None:
    if not source.is_binary:
        return None
    mask = source.draw_mask(0.5)
    return {"p": convert_to_labels(mask), "q": convert_to_labels(mask ^ (source.y > 0))}


def plant_partly_missing_copy(source: Source) -> Columns:
    return {"p": np.where(source.draw_mask(0.4), np.nan, source.y + 0.5)}


def plant_two_noisy_copies(source: Source) -> Columns:
    return {"p": source.y + source.draw_noise(0.02), "q": source.draw_noise(0.02) - source.y}


def plant_logarithm_with_noise(source: Source) -> Columns:
    logarithm = np.log1p(source.y - source.y.min())
    noise = source.generator.normal(0, 0.15 * logarithm.std(), len(logarithm))
    return {"p": logarithm + noise}


def plant_zero_unless_positive(source: Source) -> Columns | None:
    if not source.is_binary:
        return None
    return {"p": source.corrupt_target(0.01) * source.draw_amounts()}


def plant_noisy_weighted_sum_with_a_real_column(source: Source) -> Columns:
    numbers = source.frame.drop(columns=source.target).select_dtypes("number")
    real = numbers[numbers.nunique().idxmax()]
    standardized = ((real - real.mean()) / real.std()).to_numpy()
    return {"p": 0.4 * source.y + 2 * source.y.std() * standardized + source.draw_noise(0.01)}


def plant_date_against_year_month_and_day(source: Source) -> Columns:
    start = source.draw_days(1000)
    dates = convert_to_dates(start)
    later_dates = convert_to_dates(start + source.draw_intervals())
    return {"p": dates.year, "q": dates.month, "r": dates.day, "s": later_dates}


def plant_date_only_for_one_class(source: Source) -> Columns | None:
    if not source.is_binary:
        return None
    return {"p": convert_to_dates(source.draw_days(700)).where(source.corrupt_target(0.02) > 0)}


def plant_unit_that_depends_on_a_category(source: Source) -> Columns:
    currency = source.draw_days(4)
    return {"p": convert_to_labels(currency), "q": (source.y + 1) * 2.0**currency}


DEVELOPMENT_KINDS: list[LeakKind] = [
    plant_rescaled_copy,
    plant_copy_with_10_percent_noise,
    plant_copy_with_2_percent_errors,
    plant_text_label,
    plant_missingness,
    plant_sum,
    plant_ratio,
    plant_product,
    plant_two_dates,
    plant_exclusive_or,
    plant_partly_missing_copy,
    plant_two_noisy_copies,
]
# The detector's limits were settled before these were first run.
HELD_OUT_KINDS: list[LeakKind] = [
    plant_logarithm_with_noise,
    plant_zero_unless_positive,
    plant_noisy_weighted_sum_with_a_real_column,
    plant_date_against_year_month_and_day,
    plant_date_only_for_one_class,
    plant_unit_that_depends_on_a_category,
]
