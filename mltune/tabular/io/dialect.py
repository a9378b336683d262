"""The separator and the quoting of a text table, detected from its first lines."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from mltune.core import limits
from mltune.tabular.io.layout import get_modal_width
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, has_any_name

SEPARATORS = "\t;|,"  # a tie goes to the first: a comma may also be a decimal separator
SINGLE_COLUMN_WEIGHT = 0.3  # every line has one field under a separator that it does not contain

# The csv module has one limit per process, so it is only ever raised.
csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_CHARACTERS))


class Record(NamedTuple):
    line_number: int  # of the first of `lines`
    lines: list[str]
    fields: list[str]
    is_balanced: bool = True  # otherwise `fields` is the line split at every separator


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str | None = '"'
    is_aligned: bool = False  # any run of whitespace is one separator
    is_padded: bool = False  # there may be spaces around a quoted field
    has_backslash_escapes: bool = False

    @property
    def is_standard(self) -> bool:
        """Whether Arrow can parse the file directly."""
        return not (self.is_aligned or self.is_padded or self.has_backslash_escapes)

    def split_literally(self, line: str) -> list[str]:
        """Quotes are ordinary characters."""
        if self.is_aligned:
            return line.split()
        line = line.removesuffix("\n")
        return line.split(self.separator) if line else []

    def parse_records(self, lines: Iterable[str], line_number: int = 1) -> Iterator[Record]:
        """After an unbalanced quote, parsing resumes at the next line."""
        source = iter(lines)
        pending: deque[str] = deque()
        consumed: list[str] = []

        def feed_lines() -> Iterator[str]:
            yield self._normalize_line(consumed[0])
            while line := pending.popleft() if pending else next(source, ""):
                consumed.append(line)
                yield self._normalize_line(line)

        while line := pending.popleft() if pending else next(source, ""):
            consumed = [line]
            if self.quote is None or self.quote not in line:
                yield Record(line_number, consumed, self.split_literally(line))
            else:
                reader = csv.reader(
                    feed_lines(),
                    delimiter=self.separator,
                    quotechar=self.quote,
                    skipinitialspace=self.is_padded,
                    strict=True,
                )
                try:
                    record = Record(line_number, consumed, next(reader))
                except csv.Error:
                    pending.extendleft(reversed(consumed[1:]))
                    consumed = [line]
                    record = Record(line_number, consumed, self.split_literally(line), False)
                yield record
            line_number += len(consumed)

    def _normalize_line(self, line: str) -> str:
        if self.has_backslash_escapes:
            escaped = {"\\": "\\", self.quote: f"{self.quote}{self.quote}"}
            line = re.sub(rf"\\([\\{self.quote}])", lambda match: escaped[match[1]], line)
        if self.is_padded:
            line = re.sub(rf"(?<={self.quote}) +(?={re.escape(self.separator)}|$)", "", line)
        return " ".join(line.split()) + "\n" if self.is_aligned else line

    def find_quoting_variants(self, text: str) -> list[Dialect]:
        """The non-standard quoting conventions of which `text` shows a sign."""
        if self.quote is None:
            return []
        separator = re.escape(self.separator)
        padding = rf"(?m)(?:^|{separator}) +{self.quote}|{self.quote} +(?:{separator}|$)"
        variants = [self]
        if self.separator != " " and re.search(padding, text):
            variants.append(replace(self, is_padded=True))
        if f"\\{self.quote}" in text:
            variants += [replace(variant, has_backslash_escapes=True) for variant in variants]
        return variants[1:]


def detect_dialect(head: list[str], options: ReadOptions, request: ColumnRequest) -> Dialect:
    """The dialect under which a header has an expected name, and most records have its width."""

    def score_dialect(dialect: Dialect) -> tuple[bool, float, int]:
        records = [record for record in dialect.parse_records(head) if any(record.fields)]
        rows = [record.fields for record in records]
        modal_width = get_modal_width(rows)
        headers = (row for row in rows if request.keys and has_any_name(row, request.keys))
        headers = (row for row in headers if 2 * len(row) > modal_width)
        header = next(headers, None)
        # A header of one name fixes the width: its rows are not to be split.
        width = 1 if header and len(header) == 1 else modal_width
        widths = range(width, max(width, len(header or ())) + 1)  # trailing fields may be omitted
        agreeing = [
            record for record in records if len(record.fields) in widths and record.is_balanced
        ]
        if not dialect.is_padded and dialect.quote == '"' and ' "' in text:
            # In `a, "b"` the quotes delimit the field; they are not part of its value.
            agreeing = [
                record
                for record in agreeing
                if not any(field.startswith(' "') for field in record.fields)
            ]
        line_count = sum(len(record.lines) for record in agreeing)
        return (
            header is not None,
            line_count * (1 if widths[-1] > 1 else SINGLE_COLUMN_WEIGHT),
            width,
        )

    text = "".join(head)
    quote = None if options.quote == "none" else options.quote or '"'
    separators = options.separator or [
        separator for separator in SEPARATORS if separator in text or separator in "\t,"
    ]
    dialects = [Dialect(separator, quote) for separator in separators]
    scores = {dialect: score_dialect(dialect) for dialect in dialects}
    best = max(dialects, key=lambda dialect: scores[dialect][:2])
    has_expected_name, _, width = scores[best]
    dialects = [best]
    is_unsplit = width == 1 or (bool(request.keys) and not has_expected_name)
    if options.separator == " " or (options.separator is None and is_unsplit):
        dialects.append(Dialect(" ", quote, is_aligned=True))
    if options.quote is None and re.search(r"(?:^|[,;|\s])'", text):
        dialects += [replace(dialect, quote="'") for dialect in dialects]
    dialects += [variant for dialect in dialects for variant in dialect.find_quoting_variants(text)]
    scores |= {dialect: score_dialect(dialect) for dialect in dialects[1:]}
    return max(dialects, key=lambda dialect: scores[dialect][:2])
