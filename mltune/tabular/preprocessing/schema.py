"""A model's input columns and their formats. It is saved, and applied to every later file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, format_list, quote_value, suggest_name
from mltune.core.notes import Note
from mltune.core.types import Array, Json
from mltune.migrations.model_manifest import migrate_feature
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable, match_names
from mltune.tabular.parsing.column import (
    Column,
    ColumnFormat,
    ParseError,
    normalize_level,
    normalize_value,
)
from mltune.tabular.parsing.columns import ColumnParser, find_decimal_conflict
from mltune.tabular.parsing.dates import CALENDAR_PARTS, extract_calendar_part, get_date_order
from mltune.tabular.parsing.single_row import read_cell
from mltune.tabular.preprocessing.ngrams import Texts
from mltune.tabular.preprocessing.rows import Features


@dataclass(frozen=True)
class Feature:
    name: str
    rule: ColumnFormat
    levels: tuple[str, ...] = ()  # of a category, or of a mixed column's remainders
    parts: tuple[str, ...] = ()  # of the calendar, for a date
    worded: bool = False  # it gives TF-IDF features: free text, or levels with common tokens

    @property
    def is_categorical(self) -> bool:
        """True of mixed columns too, which give their remainders as a category."""
        is_free_text = self.worded and not self.levels
        return (self.rule.kind == "text" and not is_free_text) or self.rule.has_remainders

    @cached_property
    def _indices_by_key(self) -> dict[str, int]:
        return {normalize_level(level): index for index, level in enumerate(self.levels)}

    @cached_property
    def _indices_by_value(self) -> dict[str, int]:
        indices: dict[str, int] = {}
        for key, index in self._indices_by_key.items():
            value = normalize_value(key)
            indices[value] = -1 if value in indices else index  # -1 if ambiguous
        return indices

    def level_number(self, level: str) -> int:
        """Return the index in `levels`, or -1. An unambiguous other spelling matches too."""
        for spelling in (key := normalize_level(level), key.lower(), key.upper()):
            if spelling in self._indices_by_key:
                return self._indices_by_key[spelling]
        return self._indices_by_value.get(normalize_value(key), -1)

    def encode_levels(self, levels: Sequence[str]) -> Array:
        return np.array(list(map(self.level_number, levels)), int)


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]
    reading: ReadOptions
    derived: tuple[str, ...] = ()  # the columns that one model's transformers add

    @cached_property
    def _numeric_parts(self) -> list[tuple[str, str]]:
        numeric = (feature for feature in self.features if feature.rule.kind != "text")
        return [(feature.name, part) for feature in numeric for part in feature.parts or [""]]

    @cached_property
    def numeric_names(self) -> list[str]:
        return [f"{name} ({part})" if part else name for name, part in self._numeric_parts]

    @property
    def numeric_sources(self) -> list[str]:
        return [name for name, _ in self._numeric_parts]

    @property
    def date_columns(self) -> list[int]:
        """The numeric columns that hold a complete date."""
        parts = (part for _, part in self._numeric_parts)
        return [index for index, part in enumerate(parts) if part == CALENDAR_PARTS[0]]

    @cached_property
    def categorical(self) -> list[Feature]:
        return [feature for feature in self.features if feature.is_categorical]

    @property
    def text_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.worded]

    @property
    def column_request(self) -> ColumnRequest:
        names = [feature.name for feature in self.features]
        # The reader converts numbers early only where that is what the column's format would do.
        text_names = [
            feature.name
            for feature in self.features
            if feature.rule.kind != "number" or feature.rule.decimal == ","
        ]
        levels = {feature.name: feature.levels for feature in self.features if feature.levels}
        return ColumnRequest(names, text_names, every_row=True, levels=levels)

    def encode(self, columns: list[Column]) -> Features:
        numeric = []
        codes = []
        texts = []
        for feature, column in zip(self.features, columns, strict=True):
            if feature.worded:  # normalised, so that no other row's spelling affects a cell
                texts.append(Texts(column.values, list(map(normalize_level, column.levels))))
            if feature.is_categorical and (categories := column.categories):
                level_codes = [feature.level_number(level) + 1 or -1 for level in categories.levels]
                codes.append(np.array([*level_codes, 0], np.int32)[categories.values])
            if feature.parts:
                numeric += [extract_calendar_part(column.values, part) for part in feature.parts]
            elif feature.rule.kind != "text":
                numeric.append(column.values)
        rows = np.arange(len(columns[0].values))
        return Features(tuple(numeric), tuple(codes), rows, tuple(texts))

    def read_row(self, row: Mapping[str, object]) -> Features | None:
        """Return None if `read` is required, to match column names or to report an error."""
        columns = []
        for feature in self.features:
            cell = feature.name in row and read_cell(row[feature.name], feature.rule, self.reading)
            if not cell:
                return None
            columns.append(cell)
        return self.encode(columns)

    def read(
        self,
        table: RawTable,
        reading: ReadOptions,
        format_error: Callable[[ParseError], str] | None = None,
    ) -> Features:
        return self.encode(read_features(table, self.features, reading, format_error))

    def extend_levels(self, table: RawTable) -> Schema:
        """Append the unseen levels of `table`. Existing levels keep their codes."""
        features = []
        columns = read_features(table, self.features, self.reading)
        for feature, column in zip(self.features, columns, strict=True):
            levels = (
                column.categories.levels if feature.is_categorical and column.categories else ()
            )
            new_levels = (level for level in levels if feature.level_number(level) < 0)
            features.append(replace(feature, levels=(*feature.levels, *new_levels)))
        return replace(self, features=tuple(features))

    def apply_overrides(self, reading: ReadOptions) -> Schema:
        """Return the schema with the decimal separator and the date order of `reading`."""
        overrides: Json = {}
        if reading.decimal not in (None, self.reading.decimal):
            overrides |= {"decimal": reading.decimal, "thousands": True}
        if reading.date_format != self.reading.date_format and (
            order := get_date_order(reading.date_format)
        ):
            overrides |= {"date_order": order}
        features = (
            replace(feature, rule=replace(feature.rule, **overrides)) for feature in self.features
        )
        return Schema(tuple(features), reading)

    def describe_unseen_levels(self, row_counts: Array, subject: str) -> list[Note]:
        """`row_counts` has, for each categorical column, the rows with an unseen level."""
        if not row_counts.any():
            return []
        details = _format_counts([feature.name for feature in self.categorical], row_counts)
        message = f"{subject} with a category unseen in training, encoded as a separate level"
        return [Note.info(f"{message}: {details}.")]

    def describe_outliers(self, row_counts: Array, subject: str) -> list[Note]:
        """`row_counts` has, for each numeric column, the rows far outside its training range."""
        if not row_counts.any():
            return []
        details = _format_counts(self.numeric_names, row_counts)
        message = f"{subject} with a value far outside those in training, so the model extrapolates"
        return [Note.warning(f"{message}: {details}.")]

    def to_json(self) -> Json:
        features = [asdict(feature) for feature in self.features]
        reading = self.reading.to_dict()
        return {"features": features, "reading": reading}

    @classmethod
    def from_json(cls, saved: Json) -> Schema:
        features = tuple(map(_parse_feature, saved["features"]))
        return cls(features, ReadOptions(**saved["reading"]))


def _format_counts(names: Sequence[str], counts: Array) -> str:
    pairs = zip(names, counts, strict=True)
    return format_list([f"{name} ({count:,})" for name, count in pairs if count])


def _parse_feature(saved: Json) -> Feature:
    saved = migrate_feature(saved)
    return Feature(
        name=saved["name"],
        rule=ColumnFormat.from_json(saved["rule"]),
        levels=tuple(saved["levels"]),
        parts=tuple(saved["parts"]),
        worded=saved["worded"],
    )


def read_features(
    table: RawTable,
    features: Sequence[Feature],
    reading: ReadOptions,
    format_error: Callable[[ParseError], str] | None = None,
) -> list[Column]:
    """Match the columns of `table` by name, and parse them in the saved formats."""
    names = match_names([feature.name for feature in features], table.frame)
    matches = list(zip(features, names, strict=True))
    if missing := [feature.name for feature, name in matches if name is None]:
        raise InputError(
            f"{table.source} lacks {format_count(len(missing), 'column')} that the model needs: "
            f"{format_list(map(quote_value, missing))}. For {quote_value(missing[0])}: "
            + suggest_name(missing[0], table.frame)
        )
    parsers = [(ColumnParser(table, str(name), reading), feature.rule) for feature, name in matches]
    columns = [parser.read(column_format) for parser, column_format in parsers]
    errors = (column.error for column in columns if column.error)
    if error := next(errors, find_decimal_conflict(parsers)):
        default_message = f"{error.finding}. Write it as in the training file."
        raise InputError(format_error(error) if format_error else default_message)
    return columns


def count_unseen_rows(features: Features) -> Array:
    return (features.get_codes() < 0).sum(1)
