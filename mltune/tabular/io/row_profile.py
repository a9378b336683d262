"""The types of a table's columns, as a test of whether a line is one of its data rows."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from mltune.tabular.io.markers import NO_NUMBER, PLACEHOLDER_PATTERN

type Row = Sequence[str]

PROFILED_COLUMNS = 100
TYPED_ROWS = 60
MIN_CATEGORY_ROWS = 20
MAX_SINGLETON_FRACTION = 0.03  # estimates the probability that a data row has a new level
MISMATCH_RATIO = 3
NUMBER_PATTERN = r"[ '$€£(<>+−-]*[.,]?\d[\d.,:/ TZ+-]*(?:[eE][-+]?\d+)?[ '%$€£)]*"  # or a date
_NUMBER = re.compile(NUMBER_PATTERN)
_YEAR_RANGE = re.compile(r"\d{4} ?- ?\d{4}")  # as likely in a copyright line as in a row
_LABEL = re.compile(r"[^\W\d](?::|\S* +\S)|\S +[^\W\d]{3}")
_SENTENCE = re.compile(r":\s|:$|(?:\S+\s+){3}\S")


@dataclass(frozen=True)
class ColumnProfile:
    repeated_values: Collection[str]  # a value seen once may be that of the line under test
    is_numeric: bool
    is_categorical: bool
    has_sentences: bool

    @classmethod
    def fit(cls, cells: Row) -> ColumnProfile:
        filled = [cell for cell in map(str.strip, cells) if cell]
        counts = Counter(filled)
        sample = [cell[:80] for cell in filled[-TYPED_ROWS:] if not _is_missing(cell)]
        singleton_count = sum(count == 1 for count in counts.values())
        return cls(
            repeated_values={value for value, count in counts.items() if count > 1},
            is_numeric=0 < len(sample) <= 2 * sum(bool(_NUMBER.match(cell)) for cell in sample),
            is_categorical=len(filled) >= MIN_CATEGORY_ROWS
            and singleton_count <= MAX_SINGLETON_FRACTION * len(filled),
            has_sentences=2 * sum(bool(_SENTENCE.search(cell)) for cell in sample) > len(sample),
        )

    def compare_cell(self, cell: str) -> bool | None:
        """Whether `cell` has this column's type; None if it gives no evidence."""
        if not cell or _is_missing(cell) or _YEAR_RANGE.fullmatch(cell):
            return None
        if cell in self.repeated_values or (self.is_numeric and _NUMBER.fullmatch(cell[:80])):
            return True
        if self.is_numeric:
            return None if _NUMBER.match(cell[:80]) and not _SENTENCE.search(cell[:80]) else False
        is_odd_sentence = not self.has_sentences and _SENTENCE.search(cell[:80])
        return False if self.is_categorical or is_odd_sentence else None


@dataclass(frozen=True)
class RowProfile:
    columns: list[ColumnProfile]
    has_comments: bool  # False where `#` starts the first cell of most rows

    @classmethod
    def fit(cls, rows: Sequence[Row], width: int) -> RowProfile:
        rows = [row for row in rows if row and not is_comment(row)]
        body = [row[:PROFILED_COLUMNS] for row in rows if width < 2 * len(row) <= 2 * width + 2]
        hash_count = sum(bool(re.match(r"#[^\s#]", row[0])) for row in body)
        columns = [ColumnProfile.fit(cells) for cells in zip_longest(*body, fillvalue="")]
        return cls(columns, has_comments=width > 1 and 2 * hash_count <= len(body))

    def count_matches(self, row: Row) -> tuple[int, int]:
        """The numbers of cells that have their column's type, and that have another."""
        pairs = zip(self.columns, row, strict=False)
        results = [column.compare_cell(cell.strip()) for column, cell in pairs]
        return results.count(True), results.count(False)

    def is_mismatch(self, row: Row) -> bool:
        match_count, mismatch_count = self.count_matches(row)
        required = min(2, sum(not _is_missing(cell) for cell in map(str.strip, row) if cell))
        return mismatch_count >= required and mismatch_count > MISMATCH_RATIO * match_count

    def is_prose(self, row: Row) -> bool:
        """In a file split at whitespace, a sentence may have one word for each column."""
        if not row or row[0][:1].isdigit():
            return False
        match_count, mismatch_count = self.count_matches(row)
        return mismatch_count > max(1, match_count)

    def is_annotation(self, row: Row, width: int) -> bool:
        """Whether `row` is a comment, heading, legend or footnote in a table of `width` columns."""
        text = " ".join(row).strip()
        if self.has_comments and is_comment(row):
            return len(row) != width or 2 * self.count_matches(row)[0] < width - 1
        if self.has_comments and len(row) != width and re.match(r"#\D", text):
            return True
        if len(row) == width:
            return width > 1 and has_label(row) and self.is_mismatch(row)
        if any(text.count(separator) == width - 1 for separator in "\t;|"):
            return False  # a data row in another dialect
        if len(row) == 1 and (not re.search(r"[^\W_]", text) or (has_label(row) and width > 2)):
            return True
        is_key_value = has_label(row) and 2 * len(row) <= width + 1 and self.is_mismatch(row[:1])
        return is_key_value or self.starts_with_label(row) or self.is_mismatch(row)

    def starts_with_label(self, row: Row) -> bool:
        """Whether the first cell is a phrase, in a column of numbers or dates."""
        return self.is_mismatch(row[:1]) and self.columns[0].is_numeric and has_label(row[:1])


def is_comment(row: Row) -> bool:
    return bool(row and re.match(r"#(?:[#\s]|$)", row[0]))


def has_label(row: Row) -> bool:
    return any(_LABEL.search(cell[:200]) for cell in row)


def count_filled(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def _is_missing(cell: str) -> bool:
    return cell.lower() in NO_NUMBER or bool(re.fullmatch(PLACEHOLDER_PATTERN, cell))
