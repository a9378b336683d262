"""Parses formatted numbers: decimal commas, thousands separators, signs and units."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mltune.core.types import Array

NO_TEXT = ("", "?")
BOOLEANS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
OTHER_SEPARATOR = {".": ",", ",": "."}
_FROM_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}

MONEY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)"
_NUMBER = (
    rf"^(?P<bracket>\(?)(?P<sign>[-+]?) ?(?P<money>{MONEY}?) ?(?P<late_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?[.,]?)(?P<exponent>(?:[eE][-+]?\d+)?)"
    rf" ?(?:%|(?P<late_money>{MONEY})|(?P<unit>[A-Za-z°µ][A-Za-z/²³]{{0,4}}))?"
    r"(?P<end>[-)]?)$"
)
_DIGITS = {
    separator: rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d\d)*(?:[{other}' ]\d{{3}})+)"
    rf"(?:[{separator}]\d*)?"
    for separator, other in OTHER_SEPARATOR.items()
}


def is_numeric_text(cell: str) -> bool:
    return bool(re.fullmatch(r"[\s$€£(+-]*\.?\d[\d.,\s]*(?:[eE][-+]?\d+)?[\s%$€£)]*", cell[:80]))


def replace_full_width(texts: pd.Series) -> pd.Series:
    if not texts.str.contains("[\uff01-\uff5e]").any():
        return texts
    return texts.str.translate(_FROM_FULL_WIDTH)


def strip_quotes(texts: pd.Series) -> pd.Series:
    if not texts.str.startswith("'").any():
        return texts
    return texts.str.replace(r"^' *(.*?) *'$", r"\1", regex=True)


def extract_groups(texts: pd.Series, pattern: str) -> pd.DataFrame:
    """The pattern's named groups; empty where it does not match. RE2 takes linear time."""
    matches = pc.extract_regex(pa.array(texts, pa.large_string()), pattern)
    parts = pa.table(matches.flatten(), names=[part.name for part in matches.type]).to_pandas()
    return parts.fillna("").set_axis(texts.index)


def parse_floats(texts: pd.Series) -> Array:
    """Correctly rounded, so that a CSV file and a Parquet file of one table give equal numbers."""
    return np.array(pc.cast(pa.array(texts), pa.float64()).to_numpy(zero_copy_only=False))


@dataclass
class NumberCells:
    """Distinct, stripped texts of one column, and the numbers that they could be."""

    texts: pd.Series

    @cached_property
    def _is_bare(self) -> bool:
        return bool(self.texts.str.fullmatch(r"-?[0-9]+(?:[.,][0-9]+)?").all())

    @cached_property
    def normalized(self) -> pd.Series:
        """With typographic signs and spaces replaced by ASCII."""
        if self._is_bare:
            return self.texts
        normalized = self.texts.str.replace("[−–]", "-", regex=True).str.replace("’", "'")
        return normalized.str.replace("[\u00a0\u202f\u2009]", " ", regex=True)

    @cached_property
    def _parts(self) -> pd.DataFrame:
        if not self._is_bare:
            return extract_groups(self.normalized, _NUMBER)
        bare = dict.fromkeys(re.compile(_NUMBER).groupindex, "")
        sign = self.texts.str.slice(0, 1).where(self.texts.str.startswith("-"), "")
        return pd.DataFrame(bare | {"sign": sign, "digits": self.texts.str.lstrip("-")})

    @cached_property
    def units(self) -> pd.Series:
        """Each cell's unit, as in 8GB, in lower case."""
        return self._parts["unit"].str.lower()

    @cached_property
    def has_dollars_or_pounds(self) -> bool:
        return bool(self._parts["money"].isin(["$", "£"]).any())

    @cached_property
    def values(self) -> dict[str, Array]:
        """The cells' numbers under each decimal separator; NaN where a cell does not match."""
        parts = self._parts
        is_well_formed = (parts["digits"] != "") & (
            (parts["bracket"] == "(") == (parts["end"] == ")")
        )
        is_negative = (parts["sign"] == "-") | (parts["late_sign"] == "-") | (parts["end"] != "")

        def parse_with_separator(separator: str) -> Array:
            is_valid = is_well_formed & parts["digits"].str.fullmatch(_DIGITS[separator])
            digits = (
                parts["digits"].where(is_valid).str.replace(rf"[^\d{separator}]", "", regex=True)
            )
            numbers = parse_floats(digits.str.replace(",", ".") + parts["exponent"])
            return np.where(is_negative, -numbers, numbers)

        return {separator: parse_with_separator(separator) for separator in _DIGITS}
