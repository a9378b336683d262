"""A table with its special columns resolved: target, weight, id, group and time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from mltune.core.exceptions import InputError, SpecKeyError
from mltune.core.formatting import KeyPath, format_count, quote_value, suggest_name
from mltune.core.notes import Note
from mltune.core.types import Array
from mltune.migrations.column_formats import select_restoration
from mltune.tabular.data.options import DataOptions
from mltune.tabular.data.summary import ColumnSummary
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable, match_names
from mltune.tabular.io.sources import Source, read_table
from mltune.tabular.parsing.amounts import BARE
from mltune.tabular.parsing.codes import is_nines
from mltune.tabular.parsing.column import Column, ColumnFormat, format_cell_number
from mltune.tabular.parsing.columns import ColumnParser
from mltune.tabular.parsing.flags import has_letter_flags, match_flagged
from mltune.tabular.parsing.inference import FEW_VALUES, infer_columns
from mltune.tabular.parsing.numbers import NO_TEXT, is_numeric_text

MIN_CODE_COLUMNS = 3  # a special code in this many columns denotes a missing target too


@dataclass
class LabelledTable:
    """Rows that have a target. `special_columns` maps a role to the name of its column."""

    raw: RawTable
    reading: ReadOptions
    special_columns: dict[str, str]
    unlabelled_count: int = 0  # dropped rows

    @classmethod
    def from_source(
        cls,
        source: Source,
        data: DataOptions,
        *,
        group: str | None = None,
        time: str | None = None,
        time_values: Iterable[str | None] = (),
    ) -> LabelledTable:
        """`group` and `time` are column names; `time_values` are the split's gap and test start."""
        names = {
            ("data", "target"): data.target,
            ("data", "weight"): data.weight,
            ("data", "id"): data.id,
            ("split", "group"): group,
            ("split", "time"): time,
        }
        special_names = {path: name for path, name in names.items() if name is not None}
        label_name = data.target if data.task == "classification" else None
        text_names = [*data.categorical, *(data.text or ())]
        text_names += filter(None, [label_name, data.id, group])
        request = ColumnRequest(
            names=list(special_names.values()),
            as_text=text_names,
            maybe_labels=None if data.task else data.target,
        )
        raw = read_table(source, data.reading, request)
        special = {path[1]: resolve_column(raw, name, path) for path, name in special_names.items()}
        table = cls(raw, data.reading, special)
        if "target" in special:
            # Before type inference, as a footnote or a total often has no target.
            cells = raw.frame[special["target"]]
            is_empty = cells.isna()
            if cells.dtype == "str":
                is_empty |= cells.str.strip().isin([*NO_TEXT, *(data.missing or ())])
            table._drop_unlabelled_rows(is_empty.to_numpy())
            table._read_target(data)
        if "time" in special and any(value and is_numeric_text(value) for value in time_values):
            table._keep_time_numeric()
        return table

    def select_rows(self, mask: Array, data: DataOptions) -> LabelledTable:
        """Returns the rows of `mask`, with types and levels inferred from them alone."""
        raw = replace(self.raw, frame=self.raw.frame[mask])
        table = LabelledTable(raw, self.reading, self.special_columns, self.unlabelled_count)
        if "target" in self.special_columns:
            table._read_target(data)
        if (time := self.special_columns.get("time")) and not self.columns[time].rule.epoch:
            table._keep_time_numeric()
        return table

    def _keep_time_numeric(self) -> None:
        """A numeric `split.gap` or `split.test` is in the unit of a column of timestamps."""
        column = self.columns[self.special_columns["time"]]
        if column.rule.epoch and column.plain:
            self.columns[column.name] = column.plain

    def _read_target(self, data: DataOptions) -> None:
        """The target has no remainders: each cell is valid, missing or invalid."""
        name = self.special_columns["target"]
        inferred = self.columns[name]
        plain = inferred.plain or inferred
        is_categorical = plain.rule.kind == "text" and (
            data.task == "classification" or (data.task is None and len(plain.levels) <= FEW_VALUES)
        )
        is_coded = plain.rule.kind == "number" and inferred.rule.kind != "number"  # 007 or 20240131
        if is_categorical:
            target = plain
        elif is_coded:
            target = self._parse_strictly(replace(inferred, rule=plain.rule), reread=True)
        else:
            target = self._parse_strictly(inferred)
        self.columns[name] = target
        if target.rule.na_is_missing:
            raise SpecKeyError(
                ("data", "missing"),
                f"{self.raw.source} writes NA for missing numbers, and NA is also among the labels "
                f"of {quote_value(name)}. Set `data.missing: [NA]` to drop those rows, "
                "or `data.missing: []` if NA is a class.",
            )
        if not target.error:
            if not is_categorical:
                self.raw = self.raw.with_notes(self._describe_flags(inferred, target.rule))
            self._drop_unlabelled_rows(
                target.missing | np.isin(target.values, self._find_missing_codes(inferred, data))
            )

    def _describe_flags(self, column: Column, column_format: ColumnFormat) -> list[Note]:
        if column.remainders is None:
            return []
        levels = pd.Series(column.remainders.levels, dtype="str")
        flag_codes = np.flatnonzero(match_flagged(levels, column_format.letter_flags))
        is_flagged = np.isin(column.remainders.values, flag_codes)
        if not is_flagged.any():
            return []
        example = str(self.raw.frame[column.name].iloc[is_flagged.argmax()]).strip()
        count = format_count(int(is_flagged.sum()), "target value")
        return [Note.info(f"Ignored the flag after {count}, such as {quote_value(example)}.")]

    def _find_missing_codes(self, target: Column, data: DataOptions) -> list[float]:
        """The target's special codes that the table's other columns identify as missing values."""
        codes = [code for code in target.rule.codes if code <= -9]
        if not codes or data.missing or len(np.unique(target.values[~target.missing])) <= 5:
            return []
        common_codes = [
            code
            for code in codes
            if 1 + sum(code in column.rule.codes for column in self.columns.values())
            >= MIN_CODE_COLUMNS
        ]
        for code in codes if not common_codes else ():
            if code <= -999 and is_nines(code):
                raise SpecKeyError(
                    ("data", "missing"),
                    f"{format_cell_number(code)} repeats far below all other values of the target, "
                    f"{quote_value(target.name)}. If it denotes a missing value, set "
                    f"`data.missing: [{format_cell_number(code)}]`; otherwise set "
                    "`data.missing: []`.",
                )
        return codes if common_codes else []

    def _parse_strictly(self, column: Column, reread: bool = False) -> Column:
        """Parses `column` without remainders, and converts zoned times to UTC."""
        column_format = replace(column.rule, mixed=False, codes=(), local_time=False)
        if column_format == column.rule and not reread:
            return column
        if has_letter_flags(column):
            column_format = replace(column_format, letter_flags=True)
        elif column.rule.mixed and not column_format.unit and (remainders := column.remainders):
            # With the most frequent unit, the error names a cell that lacks it.
            modal_remainder = remainders.levels[
                np.bincount(remainders.values[~remainders.missing]).argmax()
            ]
            column_format = replace(
                column_format,
                unit=modal_remainder.removeprefix(f"{BARE} ")
                if f"{BARE} " in modal_remainder
                else "",
            )
        strict_column = ColumnParser(self.raw, column.name, self.reading).read(column_format)
        return replace(strict_column, plain=column.plain)

    def _drop_unlabelled_rows(self, is_unlabelled: Array) -> None:
        if is_unlabelled.all():
            name = quote_value(self.special_columns["target"])
            raise InputError(f"{self.raw.source}: the target column {name} has no values.")
        if is_unlabelled.any():
            first = self.raw.describe_row(self.raw.frame.index[is_unlabelled.argmax()])
            rows = format_count(int(is_unlabelled.sum()), "row")
            note = Note.warning(f"Dropped {rows} with no target, the first at {first}.")
            self.raw = self.raw.with_notes([note])
            self.unlabelled_count += int(is_unlabelled.sum())
            self.raw.frame = self.raw.frame[~is_unlabelled]
            if "columns" in vars(self):
                self.columns = {
                    name: _select_rows(column, ~is_unlabelled)
                    for name, column in self.columns.items()
                }

    @cached_property
    def columns(self) -> dict[str, Column]:
        return infer_columns(self.raw, self.reading)

    def restore_types(
        self, stored_columns: Mapping[str, ColumnSummary], formats: Mapping[str, ColumnFormat]
    ) -> None:
        """Gives the columns a stored run's types, where inference now gives others.

        `formats` are those of the run's features, if it has a final model.
        """
        for name in stored_columns.keys() & self.columns.keys():
            stored = stored_columns[name]
            column = self.columns[name]
            restoration = select_restoration(
                stored_type=stored.type,
                inferred_kind=column.rule.kind,
                first_pass_kind=column.plain.rule.kind if column.plain else None,
                has_saved_format=name in formats,
            )
            if restoration == "saved format":
                restored = ColumnParser(self.raw, name, self.reading).read(formats[name])
                column = replace(restored, plain=column.plain or column)
            elif restoration == "first pass":
                column = column.plain or column
            self.columns[name] = replace(column, allows_tokens=bool(stored.words))

    def read_as_text(self, name: str) -> Column:
        column = self.columns[name]
        if column.rule.kind == "text":
            return column
        is_numeric = column.rule.kind == "number" and not column.error and not column.rule.mixed
        text = ColumnParser(self.raw, name, self.reading).read(
            ColumnFormat("text", na_is_missing=is_numeric)
        )
        return replace(text, plain=column.plain or column)

    def read_required(self, role: str) -> Column | None:
        """A special column, which must have a usable value in every row."""
        if (name := self.special_columns.get(role)) is None:
            return None
        if role not in ("id", "group"):
            column = self._parse_strictly(self.columns[name])
        elif (column := self.read_as_text(name)) and name in self.raw.quoted:
            # With its quotes, as stored splits hashed it.
            column = ColumnParser(self.raw, name, self.reading, unquote=False).read(
                ColumnFormat("text")
            )
        if column.error:
            raise InputError(str(column.error))
        is_invalid = column.missing
        expected = f"a {role}"
        if role in ("weight", "time") and column.rule.kind == "text":
            is_invalid = np.ones_like(is_invalid)
            expected = (
                "a number" if role == "weight" else "a date or a number (see `data.date_format`)"
            )
        elif role == "weight":
            is_invalid = ~(column.values >= 0) | ~column.values.any()
            expected = "a weight of 0 or more"
        if is_invalid.any():
            location = ColumnParser(self.raw, name, self.reading).describe_cell(
                int(is_invalid.argmax())
            )
            raise InputError(
                f"{location} is not {expected}. Every row needs one: correct or remove it."
            )
        return column


def _select_rows(column: Column, rows: Array) -> Column:
    """A column is no longer mixed if its remainders were all in dropped rows."""
    column = column.take(rows)
    if (remainders := column.remainders) is None or column.rule.codes:
        return column
    if {remainders.levels[code] for code in np.unique(remainders.values[~remainders.missing])} != {
        BARE
    }:
        return column
    return replace(column, rule=replace(column.rule, mixed=False), remainders=None)


def resolve_column(table: RawTable, name: str, path: KeyPath) -> str:
    if name in table.frame:  # `match_names` is linear in the columns
        return name
    if (match := match_names([name], table.frame)[0]) is not None:
        return match
    hint = suggest_name(name, table.frame)
    if len(table.frame.columns) == 1:
        hint = "It was read as a single column: set `data.separator`."
    raise SpecKeyError(path, f"{table.source} has no column {quote_value(name)}. {hint}")
