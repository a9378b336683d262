"""Splits a cell into a number and a remainder: `<0.5` gives 0.5 and `<#`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.parsing.numbers import (
    MONEY,
    OTHER_SEPARATOR,
    NumberCells,
    extract_groups,
    parse_floats,
    replace_full_width,
)

BARE = "#"  # the remainder of a cell that is only a number
MULTIPLIERS = {
    suffix: 10.0**power
    for power, suffixes in {
        3: "k thousand",
        5: "lakh lakhs lac",
        6: "m mn mio million",
        7: "cr crore",
        9: "b bn billion",
        12: "t tn trillion",
    }.items()
    for suffix in suffixes.split()
}

BOUND = "[<>=≤≥~≈±]"
_EMBEDDED_NUMBER = (
    rf"^(?P<before>|{BOUND}+ ?|.*? )"
    rf"(?P<number>[-+]?{MONEY}?[-+]?[.,]?\d(?:[\d.,]*\d| \d{{3}}\b)*(?:[eE][-+]?\d+)?)"
    r"(?P<after>.*)$"
)
_MULTIPLIED = rf"^(?P<start>.*#) (?P<suffix>{'|'.join(MULTIPLIERS)})\.?(?P<end>$|[ +-].*)"
_COUNT = r"\d+(?:\.\d+)?"
_DURATION = (
    rf"(?i)^(?P<sign>-?)P?(?:(?P<days>{_COUNT}) ?d(?:ays?)?,? ?)?T?"
    rf"(?:(?P<hours>{_COUNT}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_COUNT}) ?m(?:in(?:ute)?s?)?,? ?)?"
    rf"(?:(?P<seconds>{_COUNT}) ?s(?:ec(?:ond)?s?)?)?"
    r"(?:(?P<plus>\+?)(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d(?:[.,]\d+)?))?$"
)
_SECONDS = {
    "days": 86_400,
    "hours": 3_600,
    "minutes": 60,
    "seconds": 1,
    "h": 3_600,
    "m": 60,
    "s": 1,
}


@dataclass(frozen=True)
class Amounts:
    """For each distinct text: its number under each decimal separator, and its remainder."""

    values: dict[str, Array]
    remainders: pd.Series

    @classmethod
    def from_cells(cls, cells: NumberCells) -> Amounts:
        full_match = cls(cells.values, (f"{BARE} " + cells.units).str.rstrip())
        if not (is_unparsed := ~full_match.has_number).any():
            return full_match
        texts = replace_full_width(cells.normalized[is_unparsed])
        parts = extract_groups(texts, _EMBEDDED_NUMBER)
        after = parts["after"].str.strip().str.removeprefix("%")
        after = after.mask(after.str.match(r"\pL|\d|°"), " " + after)
        before = parts["before"].str.replace(f"({BOUND}) $", r"\1", regex=True)
        embedded = cls(NumberCells(parts["number"]).values, (before + BARE + after).str.lower())
        values = {separator: numbers.copy() for separator, numbers in full_match.values.items()}
        for separator in values:
            values[separator][is_unparsed] = embedded.values[separator]
        return cls(
            values,
            full_match.remainders.mask(
                is_unparsed, embedded.remainders.where(embedded.has_number, texts)
            ),
        )

    @property
    def has_number(self) -> Array:
        return ~np.isnan(self.values["."]) | ~np.isnan(self.values[","])

    @property
    def is_ambiguous(self) -> Array:
        """Cells such as 1,234, whose value depends on the decimal separator."""
        return (self.values["."] < self.values[","]) | (self.values["."] > self.values[","])

    def requires_separator(self, separator: str) -> Array:
        """Cells that are a number only under this decimal `separator`."""
        return ~np.isnan(self.values[separator]) & np.isnan(self.values[OTHER_SEPARATOR[separator]])

    @property
    def evident_decimal(self) -> str | None:
        dot_count = self.requires_separator(".").sum()
        comma_count = self.requires_separator(",").sum()
        if dot_count == comma_count:
            return None
        return "." if dot_count > comma_count else ","

    @property
    def multiplier_suffixes(self) -> pd.Series:
        return extract_groups(self.remainders, _MULTIPLIED)["suffix"]

    def apply_multipliers(self) -> Amounts:
        parts = extract_groups(self.remainders, _MULTIPLIED)
        scale = parts["suffix"].map(MULTIPLIERS).to_numpy(float, na_value=1.0)
        with np.errstate(over="ignore"):
            # Rounded, so that 698.62K is exactly 698620.
            values = {
                separator: np.where(scale > 1, np.round(numbers * scale, 4), numbers)
                for separator, numbers in self.values.items()
            }
        return Amounts(values, self.remainders.mask(scale > 1, parts["start"] + parts["end"]))

    def add_durations(self, seconds: Array) -> Amounts:
        is_duration = ~np.isnan(seconds)
        values = {
            separator: np.where(is_duration, seconds, numbers)
            for separator, numbers in self.values.items()
        }
        return replace(self, values=values, remainders=self.remainders.mask(is_duration, BARE))


def parse_durations(texts: pd.Series) -> tuple[Array, int]:
    """Seconds in `1:29.4`, `2h 30m`, `PT90S` or `1 days 02:00:00`; and how many units occur."""
    parts = extract_groups(texts, _DURATION)
    counts = np.array(
        [
            parse_floats(parts[unit].str.replace(",", ".").where(parts[unit] != ""))
            for unit in _SECONDS
        ]
    )
    terms = np.nan_to_num(counts, posinf=np.inf) * np.array(list(_SECONDS.values()))[:, None]
    signs = np.where(parts["sign"] == "-", -1, 1)
    # pandas writes minus one hour as `-1 days +23:00:00`.
    seconds = signs * terms[:4].sum(0) + np.where(parts["plus"] == "+", 1, signs) * terms[4:].sum(0)
    is_present = ~np.isnan(counts)
    return np.where(is_present.any(0), seconds.round(9), np.nan), int(is_present.any(1).sum())
