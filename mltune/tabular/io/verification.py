"""Checks each record of a text table against the header's width and the columns' types."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, quote_value
from mltune.tabular.io.dialect import Dialect, Record
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import HEAD_ROWS
from mltune.tabular.io.row_profile import Row, RowProfile, count_filled, has_label

MAX_REPORTED_LINES = 10


@dataclass
class SkippedLines:
    count: int = 0
    first_row: Row = ()
    first_line_number: int | None = None

    def add(self, row: Row, line_number: int | None) -> None:
        if count_filled(row):
            self.count += 1
            if self.count == 1:
                self.first_row = row
                self.first_line_number = line_number


@dataclass
class RecordVerifier:
    """Yields rows of exactly `width` fields, or raises an error that names the line."""

    read_records: Callable[[], Iterator[Record]]  # those below the header
    dialect: Dialect
    profile: RowProfile
    width: int
    options: ReadOptions
    source: str
    blank_is_row: bool

    def iterate_rows(self, skipped: SkippedLines) -> Iterator[tuple[int, Row]]:
        """Yields (line number, fields), and adds the annotations to `skipped`."""
        invalid: list[Record] = []
        in_footer = False  # after a blank line and an annotation, up to the next full row
        follows_blank = False
        for record in self._resolve_quotes():
            row = record.fields
            if not row and self.blank_is_row:
                row = [""]
            if len(row) == self.width and record.is_balanced and not self._is_prose(row):
                if invalid and in_footer:
                    break
                in_footer = False
                yield record.line_number, row
            elif not count_filled(row) and len(row) <= 1:
                follows_blank = True
                continue
            elif self._is_prose(row) or self.profile.is_annotation(row, self.width):
                in_footer |= follows_blank and not invalid and not row[0].startswith("#")
                skipped.add(row, record.line_number)
            elif (not in_footer or self._resembles_row(record)) and (
                fitted := self._fit_width(record)
            ):
                yield record.line_number, fitted
            else:
                in_footer |= follows_blank and not invalid and len(row) == 1
                invalid.append(record)
                if len(invalid) > MAX_REPORTED_LINES and not in_footer:
                    break
            follows_blank = False
        else:
            if in_footer and not any(map(self._resembles_row, invalid)):
                for record in invalid:
                    skipped.add(record.fields, record.line_number)
                return
        if invalid:
            raise self._build_width_error(invalid)

    def has_stray_quotes(self) -> bool:
        return any(
            not record.is_balanced or (len(record.lines) > 1 and self._encloses_rows(record))
            for record in self.read_records()
        )

    def _resembles_row(self, record: Record) -> bool:
        return 2 * self.profile.count_matches(record.fields)[0] > self.width

    def _is_prose(self, row: Row) -> bool:
        return self.dialect.is_aligned and self.profile.is_prose(row)

    def _resolve_quotes(self) -> Iterator[Record]:
        """Re-reads the records in which a quote is unbalanced, or encloses complete rows."""
        for record in self.read_records():
            if len(record.lines) == 1 and record.is_balanced and len(record.fields) == self.width:
                yield record
            elif len(record.lines) > 1 and self._encloses_rows(record):
                for offset, line in enumerate(record.lines):
                    yield Record(record.line_number + offset, [line], self._split_line(line))
            elif len(record.lines) == 1 and (row := self._reparse_line(record.lines[0])):
                yield Record(record.line_number, record.lines, row)
            else:
                yield record

    def _split_line(self, line: str) -> list[str]:
        record = next(self.dialect.parse_records([line]))
        is_valid = record.is_balanced and len(record.fields) == self.width
        return record.fields if is_valid else self.dialect.split_literally(line)

    def _reparse_line(self, line: str) -> list[str] | None:
        """Under a quoting convention that the first lines did not show, or with literal quotes."""
        quote = self.dialect.quote
        if quote is None or quote not in line:
            return None
        for variant in self.dialect.find_quoting_variants(line):
            record = next(variant.parse_records([line]))
            if record.is_balanced and len(record.fields) == self.width:
                return record.fields
        row = self.dialect.split_literally(line)
        if len(row) != self.width or self.options.quote:
            return None
        # A balanced quote around a separator is deliberate, except in a TSV file.
        if self.dialect.separator != "\t" and next(self.dialect.parse_records([line])).is_balanced:
            return None
        columns = zip(row, self.profile.columns, strict=False)
        return (
            None
            if any(column.is_numeric and cell.startswith(quote) for cell, column in columns)
            else row
        )

    def _is_complete_row(self, line: str) -> bool:
        row = self._split_line(line)
        match_count, mismatch_count = self.profile.count_matches(row)
        is_typed = self.dialect.separator == "\t" or match_count > mismatch_count
        return len(row) == self.width > 1 and is_typed

    def _encloses_rows(self, record: Record) -> bool:
        """Whether the lines of a multi-line record are rows by themselves."""
        lines = [line for line in record.lines if line.strip()]
        if self.options.quote or not self._is_complete_row(lines[0]):
            return False
        row_count = sum(map(self._is_complete_row, lines))
        if 2 * row_count <= len(lines):
            return False
        if not self._uses_quoting or len(record.fields) != self.width:
            return True
        if len(lines) == 2 and self.dialect.separator != "\t":
            return False
        last_line_number = record.line_number + len(record.lines) - 1
        raise InputError(
            f"{self.source}, line {record.line_number}: there are two readings. With quoting, "
            f"lines {record.line_number} to {last_line_number} are one row, "
            f"whose longest field is {quote_value(max(record.fields, key=len))}; without, they are "
            f"{len(lines)} rows, from {quote_value(lines[0].strip())}. For one row, set "
            f"`data.quote: {self.dialect.quote!r}`; otherwise remove the quote, or set "
            "`data.quote: none`."
        )

    @cached_property
    def _uses_quoting(self) -> bool:
        """Whether any record needs its quotes to have the header's width."""
        return any(
            len(self.dialect.split_literally(record.lines[0])) != self.width
            for record in self.read_records()
            if record.is_balanced and len(record.fields) == self.width
        )

    def _fit_width(self, record: Record) -> Row | None:
        """Adds or removes empty trailing fields, if no field can be in the wrong column."""
        row = record.fields
        if not record.is_balanced:
            return None
        if not count_filled(row):
            return [""] * self.width
        if self.dialect.is_aligned and len(row) < self.width:
            return self._split_fixed_width(record.lines[0])
        columns = self.profile.columns
        is_numeric = [column.is_numeric for column in columns]
        pairs = zip(row, columns, strict=False)
        if any(
            column.is_numeric and column.compare_cell(cell.strip()) is False
            for cell, column in pairs
        ):
            return None
        if len(row) > self.width:
            extra = row[self.width :]
            if self.dialect.is_aligned and all(is_numeric[-1:]) and all(map(str.isalpha, extra)):
                return [
                    *row[: self.width - 1],
                    " ".join(row[self.width - 1 :]),
                ]  # `44.6 Provisional`
            return row[: self.width] if not count_filled(extra) and self._has_ragged_rows else None
        if (
            has_label(row)
            and not self.profile.count_matches(row)[0]
            and any(is_numeric[: len(row)])
        ):
            return None  # as likely a footnote as a row
        # Had an inner field been lost, the last value would have moved to a column of another type.
        shift_is_visible = is_numeric[len(row) - 1 : len(row) + 1] == [True, False]
        if shift_is_visible or self._has_ragged_rows:
            return [*row, *[""] * (self.width - len(row))]
        return None

    def _split_fixed_width(self, line: str) -> Row | None:
        """In a fixed-width file, a value's offset gives its column, and other cells are empty."""
        row = [""] * self.width
        for token in re.finditer(r"\S+", line):
            indexes = [
                index
                for index, (start, end) in enumerate(self._column_spans)
                if token.start() < end and start < token.end()
            ]
            if len(indexes) != 1 or row[indexes[0]]:
                return None
            row[indexes[0]] = token[0]
        return row

    @cached_property
    def _column_spans(self) -> list[tuple[int, int]]:
        """Each column's range of offsets in the first full rows; none unless they are padded."""
        records = (record for record in self.read_records() if len(record.fields) == self.width)
        records = (record for record in records if not self._is_prose(record.fields))
        lines = [record.lines[0] for record in islice(records, HEAD_ROWS)]
        rows = [[token.span() for token in re.finditer(r"\S+", line)] for line in lines]
        spans = [
            (min(start for start, _ in column), max(end for _, end in column))
            for column in zip(*(row for row in rows if len(row) == self.width), strict=True)
        ]
        is_disjoint = all(left[1] < right[0] for left, right in pairwise(spans))
        return spans if is_disjoint and any("  " in line.strip() for line in lines) else []

    @cached_property
    def _has_ragged_rows(self) -> bool:
        """Whether two data rows end in empty or omitted fields. A single one may be damaged."""
        rows = (record.fields for record in self.read_records())
        ragged = (row for row in rows if row and (len(row) < self.width or not row[-1].strip()))
        data_rows = (row for row in ragged if not self.profile.is_annotation(row, self.width))
        data_rows = (row for row in data_rows if count_filled(row))
        return next(data_rows, None) is not None and next(data_rows, None) is not None

    def _build_width_error(self, invalid: list[Record]) -> InputError:
        record = invalid[0]
        location = f"{self.source}, line {record.line_number}"
        text = quote_value(record.lines[0].strip())
        if not record.is_balanced:
            return InputError(
                f"{location}: a quote opens here and does not close where its field ends: {text}. "
                "Correct it, or set `data.quote: none` if quotes are ordinary characters."
            )
        skipped = self.options.skip_rows
        line_numbers = list(range(1, skipped + 1) if isinstance(skipped, int) else skipped)
        line_numbers += [record.line_number for record in invalid]
        remedy = f"Correct it, or skip it with `data.skip_rows: {line_numbers}`"
        if len(invalid) > MAX_REPORTED_LINES:
            remedy = (
                f"Over {MAX_REPORTED_LINES} lines are like it: check `data.separator`, and that "
                f"values containing {self.dialect.separator!r} are in quotes"
            )
        return InputError(
            f"{location}: {format_count(len(record.fields), 'field')} where the header has "
            f"{self.width}: {text}. {remedy}."
        )
