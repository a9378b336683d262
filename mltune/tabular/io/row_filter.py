"""Removes the rows that have the table's width but are not data."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mltune.core.types import Array
from mltune.tabular.io.layout import find_layout
from mltune.tabular.io.raw import (
    HEAD_ROWS,
    ColumnRequest,
    RawTable,
    build_skip_note,
    is_unnamed,
    normalize_name,
)
from mltune.tabular.io.row_profile import NUMBER_PATTERN, PROFILED_COLUMNS, Row, RowProfile

MAX_FOOTER_ROWS = 100
MIN_SUMMED_ROWS = 10  # among fewer, a row may equal the sum by chance
MAX_SUMMED_ROWS = 20_000
_TOTAL_LABEL = re.compile(r"(?i)\W*(?:(?:grand )?totals?|sum)\W*")


def flag_last[Item](items: Iterator[Item]) -> Iterator[tuple[Item, bool]]:
    previous = next(items)
    for item in items:
        yield previous, False
        previous = item
    yield previous, True


def drop_non_data_rows(tables: Iterator[RawTable], request: ColumnRequest) -> Iterator[RawTable]:
    counts: dict[str, int] = defaultdict(int)
    examples: dict[str, tuple[str, Row]] = {}
    for table, is_last in flag_last(tables):
        frame = table.frame
        if not frame.empty and (table.profile or not request.every_row):
            nouns = _classify_rows(table, request)
            if is_last:
                nouns |= _find_footer(frame.iloc[:, :PROFILED_COLUMNS], table.profile, request)
            for position, noun in sorted(nouns.items()):
                counts[noun] += 1
                if noun not in examples:
                    location = table.describe_row(frame.index[position])
                    examples[noun] = location, _get_rows(frame.iloc[[position]])[0]
            table.frame = frame.drop(frame.index[list(nouns)]) if nouns else frame
        notes = [build_skip_note(counts[noun], noun, *examples[noun]) for noun in counts]
        yield table.with_notes(notes)


def _classify_rows(table: RawTable, request: ColumnRequest) -> dict[int, str]:
    """The noun for each row that is not data, by position."""
    frame = table.frame.iloc[:, :PROFILED_COLUMNS]
    nouns: dict[int, str] = {}
    profile = table.profile
    header_rows = table.header_rows or [list(frame.columns)]
    positions = _find_rows_without_numbers(frame, profile)
    if not len(positions):
        return nouns
    if profile is None and frame.index[positions[0]] == 0:
        head = [header_rows[0], *_get_rows(frame.head(HEAD_ROWS))]
        layout = find_layout(head, True, ColumnRequest(head[0]), table.source)
        nouns = dict.fromkeys(range(layout.data_index - 1), "extra header row")
    header_keys = [_get_keys(row[:PROFILED_COLUMNS]) for row in header_rows]
    first_cells = frame.iloc[positions, 0].astype("str").fillna("").str.strip().str.lower()
    first_names = [row[0].strip().lower() for row in header_rows]
    is_suspect = first_cells.isin(["", *first_names]) | first_cells.str.startswith("#")
    is_sparse = frame.iloc[positions].notna().sum(axis=1) <= 1
    positions = positions[is_suspect | is_sparse]
    for position, row in zip(positions, _get_rows(frame.iloc[positions]), strict=True):
        keys = _get_keys(row)
        may_be_heading = len(keys) == 1 < len(row) - 1 or row[0].startswith("#")
        if keys and keys in header_keys and (len(row) > 1 or not request.every_row):
            nouns[position] = "repeated header"
        elif not keys and not request.every_row:
            if table.frame.shape[1] == len(row) or table.frame.iloc[position].isna().all():
                nouns[position] = "empty row"
        elif may_be_heading and profile and profile.is_annotation(row, len(row)):
            nouns[position] = "heading"
    return nouns


def _find_footer(
    frame: pd.DataFrame, profile: RowProfile | None, request: ColumnRequest
) -> dict[int, str]:
    """Footnotes and a row of totals at the end, with the empty rows among and above them."""
    nouns: dict[int, str] = {}
    start = max(len(frame) - MAX_FOOTER_ROWS, 1)
    for position, row in reversed(list(enumerate(_get_rows(frame[start:]), start))):
        has_totals = "totals row" in nouns.values()
        if not _get_keys(row):
            if nouns:
                nouns[position] = "empty row"
        elif profile and profile.is_annotation(row, len(row)):
            nouns[position] = "footnote"
        elif not has_totals and _is_totals_row(frame[: position + 1], row, request):
            nouns[position] = "totals row"
        else:
            break
    return nouns


def _is_totals_row(frame: pd.DataFrame, row: Row, request: ColumnRequest) -> bool:
    """Whether `row`, the last of `frame`, is labelled as a total or holds its columns' sums."""
    index, label = next((index, cell) for index, cell in enumerate(row) if cell.strip())
    labels = frame.iloc[:, index]
    if len(frame) <= 2 or labels.dtype != "str" or (labels == label).sum() > 1:
        return False
    if label in request.levels.get(labels.name, ()):
        return False
    if _TOTAL_LABEL.fullmatch(label):
        return True
    if not MIN_SUMMED_ROWS < len(frame) <= MAX_SUMMED_ROWS:
        return False
    is_sum = []
    for position in np.flatnonzero(pd.to_numeric(pd.Series(row), errors="coerce").notna()):
        numbers = pd.to_numeric(frame.iloc[:, position], errors="coerce").astype(float)
        terms = numbers.iloc[:-1]
        total = numbers.iloc[-1]
        is_sum.append(total > terms.max() and math.isclose(total, terms.sum(), rel_tol=1e-4))
    return 2 * sum(is_sum) > len(is_sum)


def _find_rows_without_numbers(frame: pd.DataFrame, profile: RowProfile | None) -> Array:
    """Positions. The first numeric column usually excludes every row."""
    positions = np.arange(len(frame))
    for index in range(frame.shape[1]):
        cells = frame.iloc[:, index]
        if cells.dtype != "str":
            positions = positions[cells.isna().to_numpy()[positions]]
        elif profile and index < len(profile.columns) and profile.columns[index].is_numeric:
            is_number = cells.iloc[positions].str.fullmatch(NUMBER_PATTERN).to_numpy()
            # A header may have numbers, such as years, for names.
            positions = positions[~is_number | (cells.iloc[positions].str.strip() == cells.name)]
        if not len(positions):
            break
    return positions


def _get_rows(frame: pd.DataFrame) -> list[list[str]]:
    cells = frame.iloc[:, :PROFILED_COLUMNS].astype(object)
    return [list(map(str, row)) for row in cells.where(cells.notna(), "").to_numpy()]


def _get_keys(row: Row) -> list[str]:
    return [normalize_name(cell) for cell in row if not is_unnamed(cell)]
