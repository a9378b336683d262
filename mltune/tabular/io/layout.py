"""Finds the header of the table in the first rows of a file."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.core.notes import Note
from mltune.tabular.io.raw import (
    ColumnRequest,
    build_skip_note,
    count_names,
    has_any_name,
    is_unnamed,
    normalize_name,
)
from mltune.tabular.io.row_profile import Row, RowProfile, count_filled, is_comment

MAX_HEADER_ROWS = 12
MAX_HEADER_CANDIDATES = 20


@dataclass(frozen=True)
class Layout:
    """Indexes refer to the rows given to `find_layout`."""

    names: list[str]
    header_index: int
    data_index: int
    profile: RowProfile
    header_rows: Sequence[Row] = ()

    def format_notes(self, rows: Sequence[Row], locate: Callable[[int], str]) -> list[Note]:
        notes = []
        for noun, indexes in (
            ("title line", range(self.header_index)),
            ("extra header row", range(self.header_index + 1, self.data_index)),
        ):
            if filled := [index for index in indexes if count_filled(rows[index])]:
                location = locate(filled[0])
                notes.append(build_skip_note(len(filled), noun, location, rows[filled[0]]))
        return notes


def get_modal_width(rows: Sequence[Row]) -> int:
    rows = [row for row in rows if any(row)]
    widths = Counter(len(row) for row in rows if not is_comment(row))
    widths = widths or Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width] * min(width, 3), width), default=0)


def find_layout(
    rows: Sequence[Row],
    header: bool | None,
    request: ColumnRequest,
    source: str,
    is_aligned: bool = False,
) -> Layout:
    """Chooses the header that has the most expected names, and the width of the rows below it."""
    width = get_modal_width(rows)
    filled = [count_filled(row) for row in rows]
    if not any(filled):
        raise InputError(f"{source} is empty. Provide a table with a header and rows.")
    full_indexes = [index for index, row in enumerate(rows) if len(row) == width]
    max_filled = max(filled[index] for index in full_indexes)
    is_dense = [2 * count > max_filled for count in filled]
    dense_indexes = [index for index in full_indexes if is_dense[index]] or full_indexes
    if header is False:
        indexes = full_indexes if request.every_row else dense_indexes
        return _build_headerless_layout(rows, indexes, is_aligned)
    name_indexes = [
        index
        for index, row in enumerate(rows)
        if filled[index] >= min(2, max_filled) and (len(row) >= width - 1 or is_dense[index])
        if request.keys and has_any_name(row, request.keys)
    ]

    def rank_layout(layout: Layout) -> tuple[int, ...]:
        # Split at whitespace, a title may contain the names too; the header is nearer the data.
        prefers_last = is_aligned and layout.header_index in name_indexes
        return (
            count_names(layout.names, request.keys),
            is_dense[layout.header_index],
            any(len(row) == len(layout.names) for row in rows[layout.data_index :]),
            *((-layout.data_index, layout.header_index) if prefers_last else (0, 0)),
        )

    first_index = dense_indexes[0]
    candidates = [*name_indexes[:MAX_HEADER_CANDIDATES], first_index, max(first_index - 1, 0)]
    layouts = (_build_layout(rows, index, request) for index in dict.fromkeys(candidates))
    layout = max(layouts, key=rank_layout)
    if header is None and _is_header_data(rows[layout.header_index], layout, request):
        raise InputError(
            f"{source}: the first row, {quote_value(', '.join(rows[first_index]))}, looks like "
            "data and not like column names. Set `data.header: false`, which names the columns "
            f"column_1 to column_{width}; or `data.header: true` if these are the names."
        )
    return layout


def _build_headerless_layout(rows: Sequence[Row], indexes: list[int], is_aligned: bool) -> Layout:
    """The data starts at the first of the rows at `indexes` that has the columns' types."""
    width = len(rows[indexes[0]])
    profile = RowProfile.fit(rows[len(rows) // 2 :], width)

    def is_data(row: Row) -> bool:
        is_prose = is_aligned and profile.is_prose(row)
        return not (is_prose or profile.is_annotation(row, width) or profile.is_mismatch(row))

    start = next((index for index in indexes if is_data(rows[index])), indexes[0])
    names = [f"column_{number}" for number in range(1, width + 1)]
    return Layout(names, start, start, RowProfile.fit(rows[start:], width))


def _is_header_data(header: Row, layout: Layout, request: ColumnRequest) -> bool:
    """Whether `header` has the columns' types, and any expected name in it is also a value."""
    match_count, mismatch_count = layout.profile.count_matches(header)
    is_value = [
        cell.strip() in column.repeated_values
        for cell, column in zip(header, layout.profile.columns, strict=False)
        if normalize_name(cell) in request.keys
    ]
    lacks_names = all(is_value) if is_value else not count_names(layout.names, request.keys)
    return lacks_names and match_count > 0 and not mismatch_count


def _build_layout(rows: Sequence[Row], header_index: int, request: ColumnRequest) -> Layout:
    """The header continues for as long as rows disagree with the types of the rows below them."""
    header = rows[header_index]
    width = max(len(header), 1)
    end = header_index + 1
    for index in range(end, min(header_index + MAX_HEADER_ROWS, len(rows))):
        below = [row for row in rows[index + 1 :] if row not in rows[header_index : index + 1]]
        if not count_filled(rows[index]):
            continue
        # Below a blank name, a survey's subheader is the same text as the answers.
        pairs = list(zip(header, rows[index], strict=False))
        row = [cell if name.strip() else "" for name, cell in pairs]
        row = row if count_filled(row) else list(rows[index])
        has_training_level = any(
            cell in request.levels.get(name, ()) for name, cell in pairs if name.strip()
        )
        profile = RowProfile.fit(below, width)
        is_divider = all(
            re.fullmatch(r"[-=+: ]*-[-=+: ]*", column) for name, column in pairs if name.strip()
        )
        has_training_level = has_training_level and not profile.count_matches(row)[0]
        # After one extra row, a key such as `Release date` may have a value that fits its column.
        has_key = end > header_index + 1 and profile.starts_with_label(row)
        if (
            width == 1
            or has_training_level
            or not (is_divider or has_key or profile.is_mismatch(row))
        ):
            break
        end = index + 1
    header_rows = [row for row in rows[header_index:end] if count_filled(row)]
    names = list(header)
    if len(header_rows) > 1 and len(header_rows[1]) > 1:
        names = _join_names(names, parents=header, children=header_rows[1], request=request)
    elif header_index and count_filled(rows[header_index - 1][2:]):
        names = _join_names(names, parents=rows[header_index - 1], children=header, request=request)
    body = [row for row in rows[end:] if row not in header_rows]
    return Layout(names, header_index, end, RowProfile.fit(body, width), header_rows)


def _join_names(names: Row, parents: Row, children: Row, request: ColumnRequest) -> list[str]:
    """Replaces blank and duplicate `names` by the group's name and the column's name within it."""
    counts = Counter(map(str.strip, names))
    groups: Iterator[str] = accumulate(parents, lambda left, cell: cell if cell.strip() else left)
    joined = list(names)
    for index, (name, parent, group, child) in enumerate(
        zip(names, parents, groups, children, strict=False)
    ):
        following = (*names[index + 1 : index + 2], *children[index + 1 : index + 2])
        starts_group = [bool(cell.strip()) for cell in following] == [False, True]
        is_ambiguous = is_unnamed(name) or counts[name.strip()] > 1
        is_ambiguous |= starts_group and normalize_name(name) not in request.keys
        if is_ambiguous and f"unnamed: {index}" not in request.keys:
            joined[index] = f"{group} {child}" if child.strip() else parent
    return joined
