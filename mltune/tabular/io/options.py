"""The keys of the `data` section that control how a file is read."""

import codecs
import re
from typing import Literal, Self

import pandas as pd
from pydantic import field_validator, model_validator

from mltune.core.exceptions import SpecKeyError
from mltune.core.options import Count, NonNegativeInt, Options, Text, Texts


class ReadOptions(Options):
    """How a file is read. These keys are saved with the model."""

    separator: str | None = None
    quote: Literal['"', "'", "none"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    skip_rows: NonNegativeInt | tuple[Count, ...] = 0
    sheet: Text | None = None
    table: Text | None = None
    query: str | None = None
    missing: Texts | None = None
    date_format: str | None = None

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", "\\t") else separator
        if separator is None or (len(separator.encode()) == 1 and separator not in '"\r\n\0'):
            return separator
        raise ValueError('should be one character, such as ";", or `tab`')

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "a".encode(encoding)
        except LookupError, ValueError:
            raise ValueError("should be a text encoding, such as cp1252 or utf-16") from None
        return codecs.lookup(encoding).name

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        try:
            pd.to_datetime(["x"], format=date_format or "%Y", errors="coerce")
        except ValueError, re.error:
            raise ValueError('should be a strptime format, such as "%d/%m/%Y"') from None
        return date_format

    @model_validator(mode="after")
    def _validate_one_selection(self) -> Self:
        if self.table and self.query:
            raise SpecKeyError(("data", "query"), "set `table` or `query`, not both.")
        return self

    def drop_file_specific_keys(self) -> ReadOptions:
        """`skip_rows` belongs to one file; in another it would drop valid rows."""
        return self.model_copy(update={"skip_rows": 0})
