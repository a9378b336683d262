"""A typed column, and the format that it was parsed with."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from mltune.core.types import Array, Json
from mltune.migrations.column_formats import migrate_column_format
from mltune.tabular.parsing.epochs import Epoch
from mltune.tabular.parsing.numbers import BOOLEANS

Kind = Literal["number", "date", "time", "text"]
_MIDNIGHT = re.compile(r"[ t]00:00(?::00)?$")
_DECIMAL = re.compile(r"[-+]?(?:[0-9]{1,25}\.?[0-9]{0,20}|\.[0-9]{1,20})")


@dataclass(frozen=True)
class ColumnFormat:
    """Determines a cell's value from that cell alone. It is saved with the model, by field name."""

    kind: Kind
    decimal: str | None = None
    date_order: str | None = None
    unit: str = ""
    na_is_missing: bool = False
    mixed: bool = False  # cells may hold text in addition to a value, or instead of one
    codes: tuple[float, ...] = ()  # numbers that are not amounts, such as -999
    thousands: bool = True  # training had thousands separators, so 1,234 follows `decimal`
    mixed_separators: bool = False  # training wrote both 1.5 and 1,5
    # 45% is 45 points, or the fraction 0.45; `signs` is points, where training wrote % throughout.
    percent: Literal["points", "signs", "fraction"] | None = None
    multipliers: bool = False  # 5K is 5000
    duration: bool = False  # 1:30 is 90 seconds
    boolean: bool = False  # training held only 0 and 1, so True is 1
    local_time: bool = False  # a zone is ignored; otherwise the time is converted to UTC
    last_year: int | None = None  # the latest year that two digits can denote
    letter_flags: bool = False  # letters after a number are a flag, as in `84.2 b`
    epoch: Epoch | None = None  # numbers in a date column count from this

    @classmethod
    def from_json(cls, stored: Json) -> ColumnFormat:
        fields = migrate_column_format(stored)
        return replace(cls(**fields), codes=tuple(fields["codes"]))

    @property
    def has_remainders(self) -> bool:
        return self.mixed or bool(self.codes)


class ParseError(NamedTuple):
    """Why a column cannot be used. Callers add the remedies that suit their command."""

    finding: str
    remedy: str
    setting: tuple[str, str] | None = None  # a `data` key, and the YAML value that resolves it

    def __str__(self) -> str:
        return self.message("set `data.{}: {}`".format)

    def message(self, format_setting: Callable[[str, str], str]) -> str:
        setting = f", {format_setting(*self.setting)}" if self.setting else ""
        return f"{self.finding}. {self.remedy}{setting}."


@dataclass(frozen=True)
class Column:
    """`values` are floats with NaN for missing or, for text, indices into `levels` with -1."""

    name: str
    rule: ColumnFormat
    values: Array
    levels: tuple[str, ...] = ()
    error: ParseError | None = None  # an error only if the column is used
    # Text: the rest of each cell, with # substituted for the value, as in `<#`.
    remainders: Column | None = None
    # The column as its first pass of inference read it, where that differs: see `plain.py`.
    plain: Column | None = None
    allows_tokens: bool = True  # False where a stored run did not tokenize this column

    @property
    def missing(self) -> Array:
        return self.values < 0 if self.rule.kind == "text" else np.isnan(self.values)

    @property
    def categories(self) -> Column | None:
        """The part of the column that is categorical."""
        return self if self.rule.kind == "text" else self.remainders

    def take(self, rows: Array) -> Column:
        remainders = self.remainders and self.remainders.take(rows)
        plain = self.plain and self.plain.take(rows)
        return replace(self, values=self.values[rows], remainders=remainders, plain=plain)


def normalize_level(level: str) -> str:
    """Yes, YES and `yes.` are one level. Short codes such as Aa and AA stay distinct."""
    text = unicodedata.normalize("NFKC", level)
    text = text.removesuffix(".") if len(text) > 2 else text
    # Stored fingerprints follow Arrow, which lowercases a final sigma and a dotted I differently.
    is_plain = "Σ" not in text and "İ" not in text
    lowered = text.lower() if is_plain else pc.utf8_lower(text).as_py()
    return lowered if len(text) > 2 or lowered in ("no", "ok", "on") else text


def normalize_levels(levels: Sequence[str] | pd.Series) -> pd.Series:
    texts = levels.tolist() if isinstance(levels, pd.Series) else levels
    return pd.Series(list(map(normalize_level, texts)), dtype="str")


def normalize_value(key: str) -> str:
    """Equal for spellings of one value: `True` and `1`, `01234` and `1234`, `1.50` and `1.5`."""
    key = key[1:-1].strip(" ") if len(key) > 1 and key[0] == key[-1] in "'\"" else key
    key = _MIDNIGHT.sub("", key.lower())
    key = str(BOOLEANS.get(key, key))
    return f"{Decimal(key).normalize():f}" if _DECIMAL.fullmatch(key) else key


def format_cell_number(value: object) -> str:
    return str(value).removesuffix(".0")
