"""CSV and its dialects. Arrow parses regular files; others are verified record by record."""

import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from mltune.core import limits
from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.core.notes import Note
from mltune.core.prefetch import prefetch
from mltune.tabular.io.conversion import NumberConverter, build_frame, has_line_break
from mltune.tabular.io.dialect import Record, detect_dialect
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.layout import find_layout, get_modal_width
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import (
    HEAD_ROWS,
    ColumnRequest,
    RawTable,
    build_column_names,
    build_skip_note,
    has_any_name,
    is_unnamed,
    normalize_name,
)
from mltune.tabular.io.row_profile import is_comment
from mltune.tabular.io.verification import RecordVerifier, SkippedLines

# Arrow reads dozens of blocks ahead, so blocks are small; pandas has a cost per chunk.
BLOCK_BYTES = 2**20
BLOCK_BYTES_PER_COLUMN = 4_000
BLOCKS_PER_CHUNK = 12
VERIFIED_CHUNK_CELLS = 500_000
MIN_VERIFIED_CHUNK_ROWS = 200
HEAD_CHARACTERS = 200_000  # of a wide table, fewer rows are examined
MIN_HEAD_ROWS = 12
MAX_LABELS = 30  # a target with more distinct fractions in its first rows is a quantity
_KEY_NAME = re.compile(r"(?i)(?:^|[\W_])(?:id|n|no|nr|key|idx|index|row|name|date|time|year)$")


class DelimitedFile:
    def __init__(self, file: TableFile, options: ReadOptions, request: ColumnRequest) -> None:
        self.file = file
        self.options = options
        self.skipped = SkippedLines()
        head = self._read_head()
        self.dialect = detect_dialect(head, options, request)
        records = list(self.dialect.parse_records(head))
        rows = [record.fields for record in records]
        rows = [_uncomment_header(row, request, self.dialect.is_aligned) for row in rows]
        self.layout = find_layout(
            rows, options.header, request, file.source, self.dialect.is_aligned
        )
        body = records[self.layout.data_index :]
        self.names = build_column_names(self._reconcile_header(body), file.source)
        self.header_notes = self.layout.format_notes(
            rows, lambda index: f"line {records[index].line_number}"
        )
        self.lines_above = sum(len(record.lines) for record in records[: self.layout.data_index])
        width = len(self.names)
        self.verifier = RecordVerifier(
            read_records=self._read_body_records,
            dialect=self.dialect,
            profile=self.layout.profile,
            width=width,
            options=options,
            source=file.source,
            # In a file of one column, a blank line is a missing value.
            blank_is_row=width == 1 and request.every_row and not options.skip_rows,
        )
        self.is_regular = (
            self.dialect.is_standard
            and max(self._get_skipped_numbers(), default=0) <= self.lines_above
            and any(record.fields for record in body)
            and all(record.is_balanced for record in body[:-1])
            and all(len(record.lines) == 1 for record in records[: self.layout.data_index])
        )
        self.converter = self._build_converter(rows[self.layout.data_index :], request)

    def _read_head(self) -> list[str]:
        head = []
        size = 0
        row_count = 0
        for line in self._read_lines():
            head.append(line)
            size += len(line)
            row_count += not is_comment([line])
            max_size = HEAD_CHARACTERS if len(head) >= MIN_HEAD_ROWS else limits.LINE_CHARACTERS
            if row_count == HEAD_ROWS or size > max_size:
                break
        return head

    def _get_skipped_numbers(self) -> Collection[int]:
        skip = self.options.skip_rows
        return range(1, skip + 1) if isinstance(skip, int) else set(skip)

    def _read_lines(self) -> Iterator[str]:
        """The lines of `data.skip_rows` are blank, which preserves line numbers."""
        skipped = self._get_skipped_numbers()
        for number, line in enumerate(self.file.iterate_lines(self.options.encoding), 1):
            yield "\n" if number in skipped else line

    def _read_body_records(self) -> Iterator[Record]:
        body = itertools.islice(self._read_lines(), self.lines_above, None)
        return self.dialect.parse_records(body, self.lines_above + 1)

    def _reconcile_header(self, body: list[Record]) -> list[str]:
        """The header's names, with an empty one for a column that it does not name."""
        header = list(self.layout.names)
        width = get_modal_width([record.fields for record in body])
        records = [record for record in body if len(record.fields) == width]
        while len(header) > max(width, 1) and records and is_unnamed(header[-1]):
            header.pop()
        if len(header) != width - 1 or not records:
            return header
        rows = [record.fields for record in records]
        if not any(row[-1].strip() for row in rows):
            return [*header, ""]  # every data row ends in a separator
        is_rectangular = not any(len(record.fields) == len(header) for record in body)
        if len(header) == 1 or not is_rectangular or len({row[0] for row in rows}) < len(rows):
            return header
        # R writes row names, and no name for them.
        is_quoted = all(record.lines[0].startswith('"') for record in records)
        is_evident = is_quoted or _are_row_names(rows, self.dialect.separator)
        if self.options.header or (is_evident and not _KEY_NAME.search(header[0])):
            return ["", *header]
        raise InputError(
            f"{self.file.source}, line {records[0].line_number}: {width} fields where the header "
            f"has {len(header)}, so there are two readings: {quote_value(header[0])} is "
            f"{quote_value(rows[0][1])} if each row starts with a row name, and otherwise "
            f"{quote_value(rows[0][0])}. For row names, set `data.header: true`. Otherwise name "
            f"every column, and quote the values that contain {self.dialect.separator!r}."
        )

    def _build_converter(self, rows: list[list[str]], request: ColumnRequest) -> NumberConverter:
        text_keys = set(map(normalize_name, request.as_text))
        label_key = normalize_name(request.maybe_labels)
        for index, name in enumerate(self.names):
            if normalize_name(name) == label_key:
                cells = {row[index] for row in rows if len(row) == len(self.names)}
                if sum(bool(re.fullmatch(r"-?\d+\.\d+", cell)) for cell in cells) <= MAX_LABELS:
                    text_keys.add(label_key)
        # In a file with decimal commas, 1.234 is ambiguous without the rest of its column.
        suspects = (cell for row in rows for cell in row if "," in cell)
        has_commas = any(re.fullmatch(r"\s*-?[\d.]+,\d+\s*", cell) for cell in suspects)
        has_commas |= self.dialect.separator == ";" or self.options.decimal == ","
        return NumberConverter(text_keys, is_enabled=not has_commas)

    def locate_row(self, row_index: int) -> str:
        with suppress(InputError):
            for line_number, _ in itertools.islice(
                self.verifier.iterate_rows(SkippedLines()), row_index, None
            ):
                return f"line {line_number}"
        return f"row {row_index + 1}"

    def _parse_with_arrow(self) -> Iterator[Any]:
        """Raises `pa.ArrowInvalid` at the first record that does not have the header's width."""
        batches = arrow_csv.open_csv(
            self.file.open(),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=max(BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * len(self.names)),
                skip_rows=self.lines_above,
                column_names=self.names,
                encoding=self.options.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.dialect.separator,
                quote_char=self.dialect.quote or False,
                newlines_in_values=True,
                ignore_empty_lines=not self.verifier.blank_is_row,
                invalid_row_handler=self._handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(self.names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return map(
            pa.Table.from_batches, itertools.batched(batches, BLOCKS_PER_CHUNK, strict=False)
        )

    def _handle_invalid_row(self, row: Any) -> str:
        if not row.text.strip():
            return "skip"
        fields = self.dialect.split_literally(row.text)
        has_quote = self.dialect.quote is not None and self.dialect.quote in row.text
        if has_quote or not self.layout.profile.is_annotation(fields, len(self.names)):
            return "error"
        self.skipped.add(fields, None)  # `row.number` does not count blank lines
        return "skip"

    def _parse_verified(self, first_row: int) -> Iterator[Any]:
        rows = (row for _, row in self.verifier.iterate_rows(self.skipped))
        chunk_rows = max(VERIFIED_CHUNK_CELLS // len(self.names), MIN_VERIFIED_CHUNK_ROWS)
        remaining = itertools.islice(rows, first_row, None)
        for chunk in itertools.batched(remaining, chunk_rows, strict=False):
            columns = zip(*chunk, strict=True)
            arrays = [
                pa.array([cell or None for cell in column], pa.large_string()) for column in columns
            ]
            yield pa.table(arrays, names=self.names)

    def _parse_columns(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """(row count, columns) for each chunk."""
        row_count = 0
        if self.is_regular:
            with suppress(pa.ArrowInvalid):
                quotes_verified = False
                for table in prefetch(self._parse_with_arrow()):
                    columns = self.converter.convert_table(table)
                    # Arrow lets a stray quote absorb the rows after it.
                    if not quotes_verified and any(map(has_line_break, columns.values())):
                        if self.verifier.has_stray_quotes():
                            break
                        quotes_verified = True
                    row_count += len(table)
                    yield len(table), columns
                else:
                    return
        self.skipped = SkippedLines()
        for table in self._parse_verified(row_count):
            yield len(table), self.converter.convert_table(table)

    def iterate_chunks(self) -> Iterator[RawTable]:
        """Yields at least one table. The last one has all notes of the file."""
        start = 0
        table = None
        for row_count, columns in self._parse_columns():
            if row_count:
                if table is not None:
                    yield table
                index = pd.RangeIndex(start, start + row_count)
                table = self._build_table(build_frame(columns, index))
            start += row_count
        table = table or self._build_table(pd.DataFrame(columns=self.names, dtype="str"))
        yield table.with_notes(self._describe_skipped_lines())

    def _describe_skipped_lines(self) -> list[Note]:
        skipped = self.skipped
        if not skipped.count:
            return []
        records = self._read_body_records()
        numbers = (record.line_number for record in records if record.fields == skipped.first_row)
        location = f"line {skipped.first_line_number or next(numbers, self.lines_above)}"
        return [build_skip_note(skipped.count, "non-data line", location, skipped.first_row)]

    def _build_table(self, frame: pd.DataFrame) -> RawTable:
        return RawTable(
            frame,
            self.file.source,
            describe_row=self.locate_row,
            notes=tuple(self.header_notes),
            default_decimal={";": ",", ",": "."}.get(self.dialect.separator),
            writes_na=self.converter.writes_na,
            profile=self.layout.profile,
            header_rows=self.layout.header_rows,
        )


def _uncomment_header(row: list[str], request: ColumnRequest, is_aligned: bool) -> list[str]:
    """NumPy and many instruments write the header as a comment: `# a b c`."""
    if not row or not row[0].startswith("#") or normalize_name(row[0]) in request.keys:
        return row
    if row[0] == "#" and is_aligned:
        return row[1:] if has_any_name(row, request.keys) else row
    name = row[0].lstrip("#")
    return [name, *row[1:]] if normalize_name(name) in request.keys else row


def _are_row_names(rows: list[list[str]], separator: str) -> bool:
    """Whether the first fields are increasing integers or words, and no value has been split."""
    labels = [row[0].strip() for row in rows]
    is_counter = all(map(str.isdecimal, labels)) and labels == sorted(
        labels, key=lambda label: (len(label), label)
    )
    is_text = all(re.search(r"[^\W\d]{2}", label) for label in labels)
    return len(rows) > 2 and (is_counter or is_text) and not _may_have_split_value(rows, separator)


def _may_have_split_value(rows: list[list[str]], separator: str) -> bool:
    """Whether two adjacent columns could be one unquoted value, such as `Austin, TX` or `1,5`."""
    if separator not in ", ;":
        return False
    patterns = (r"[^\n]*[^\W\d][^\n]*\n ?[^\W\d].*", r"[^\n.]*\d\n ?\d+\D*", r".*\n .*")
    return any(
        all(re.fullmatch(pattern, f"{row[index]}\n{row[index + 1]}"[:200]) for row in rows)
        for index in range(len(rows[0]) - 1)
        for pattern in (patterns if separator == "," else patterns[:1])
    )
