"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

import pandas as pd
lazy import openpyxl
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mltune.core.cpu import ignore_warnings
from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value, suggest_name
from mltune.core.notes import Note
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.layout import find_layout
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import (
    HEAD_ROWS,
    ColumnRequest,
    RawTable,
    build_column_names,
    count_names,
    match_names,
    normalize_name,
)
from mltune.tabular.io.row_profile import count_filled

_PERCENT_STYLE = re.compile(rb'numFmtId="(?:9|10)"|formatCode="[^"]*%')
_UNCACHED_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*><f\b(?:[^<]*</f>|[^<>]*/>)(?:<v ?/>|<v></v>)?</c>'
)
_STRICT_NAMESPACES = {
    b"purl.oclc.org/ooxml/spreadsheetml/": b"schemas.openxmlformats.org/spreadsheetml/2006/",
    b"purl.oclc.org/ooxml/officeDocument/": b"schemas.openxmlformats.org/officeDocument/2006/",
}


def read_workbook(
    file: TableFile, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    content = file.read_bytes()
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
            sheets = _list_worksheets(book)
            sheet = _choose_sheet(book, options, request, file.source)
            has_merged_cells = file.suffix != ".ods"  # calamine raises for those of OpenDocument
            worksheet = book.get_sheet_by_name(sheet, load_merged_cells=has_merged_cells)
            grid = _read_grid(worksheet)
            merged = worksheet.merged_cell_ranges if has_merged_cells else None
    except (CalamineError, ValueError, IndexError) as error:
        raise _build_workbook_error(file, error) from None
    skip = options.skip_rows
    grid = grid[~(grid.index < skip if isinstance(skip, int) else (grid.index + 1).isin(skip))]
    head = _get_head(grid)
    source = f"{file.source} (sheet {quote_value(sheet)})" if len(sheets) > 1 else file.source
    layout = find_layout(head, options.header, request, source)
    names = build_column_names(layout.names, source)
    body = grid.iloc[layout.data_index :].set_axis(names, axis=1)
    filled_rows = _fill_merged(body, merged or [])
    table = read_frame(body.mask(body == ""), source, request)
    table.frame.index = body.index
    table.merged = filled_rows
    table.profile = layout.profile
    table.header_rows = layout.header_rows
    notes = layout.format_notes(head, lambda index: f"row {grid.index[index] + 1}")
    try:
        table.percents = _find_percent_cells(content, sheet, table, request)
    except InputError:
        raise
    except Exception as error:  # openpyxl raises many types for a damaged file
        raise _build_workbook_error(file, error) from None
    if len(sheets) > 1 and not options.sheet:
        notes.append(Note.info(f"Read the sheet {quote_value(sheet)}. Override with `data.sheet`."))
    yield table.with_notes(notes)


def _build_workbook_error(file: TableFile, error: Exception) -> InputError:
    return InputError(f"{file.source} is not a readable workbook: {error}. Save it again.")


def _get_head(grid: pd.DataFrame) -> list[list[str]]:
    return grid.head(HEAD_ROWS).fillna("").astype(str).to_numpy().tolist()


def _list_worksheets(book: CalamineWorkbook) -> list[str]:
    return [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def _read_grid(worksheet: Any, row_count: int | None = None) -> pd.DataFrame:
    rows = worksheet.to_python(skip_empty_area=False, nrows=row_count)
    return pd.DataFrame([list(map(_convert_cell, row)) for row in rows], dtype=object)


def _convert_cell(cell: object) -> object:
    """calamine returns every number as a float, and a datetime at midnight as a date."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return datetime.combine(cell, time()) if type(cell) is date else cell


def _choose_sheet(
    book: CalamineWorkbook, options: ReadOptions, request: ColumnRequest, source: str
) -> str:
    """`data.sheet`; or else the first visible sheet whose header has most expected names."""
    sheets = _list_worksheets(book)
    if len(sheets) == 1:
        return sheets[0]
    if options.sheet:
        if sheet := match_names([options.sheet], sheets)[0]:
            return sheet
        hint = suggest_name(options.sheet, sheets)
        raise InputError(f"{source} has no sheet {quote_value(options.sheet)} (data.sheet). {hint}")
    metadata = book.sheets_metadata
    hidden = {sheet.name for sheet in metadata if sheet.visible != SheetVisibleEnum.Visible}

    def score_sheet(sheet: str) -> int:
        worksheet = book.get_sheet_by_name(sheet, load_merged_cells=False)
        rows = _get_head(_read_grid(worksheet, HEAD_ROWS))
        if max(map(count_filled, rows), default=0) <= 1:
            return 0
        layout = find_layout(rows, True, request, source)
        # A sheet of notes may list the columns' names, but in its rows and not in its header.
        above = rows[: layout.header_index]
        is_list_entry = any(count_filled(row) == len(layout.names) for row in above)
        return 2 * count_names(layout.names, request.keys) - is_list_entry

    return max([sheet for sheet in sheets if sheet not in hidden] or sheets, key=score_sheet)


def _fill_merged(body: pd.DataFrame, ranges: list[Any]) -> dict[str, list[int]]:
    """Gives each merged cell its range's value. One across most of the table is a heading."""
    filled_rows: dict[str, list[int]] = defaultdict(list)
    for (top, left), (bottom, right) in ranges:
        names = body.columns[left : right + 1]
        if top in body.index and 0 < len(names) <= max(len(body.columns) / 2, 1):
            value = body.at[top, names[0]]
            rows = body.loc[top:bottom].index
            for name in names:
                body.loc[rows, name] = value
                filled_rows[name] += list(rows[1:] if name == names[0] else rows)
    return dict(filled_rows)


def _search_archive(content: bytes, prefix: str, pattern: re.Pattern[bytes]) -> bool:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return False
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names = (name for name in archive.namelist() if name.startswith(prefix))
        return any(pattern.search(archive.read(name)) for name in names)


def _find_percent_cells(
    content: bytes, sheet: str, table: RawTable, request: ColumnRequest
) -> dict[str, list[int]]:
    """Returns `RawTable.percents`. Raises for a column of formulas that have no cached values.

    calamine gives neither formats nor formulas. openpyxl is slow, so it runs only if needed.
    """
    names = list(table.frame.columns)
    percents = defaultdict(list)
    empty_names = {name for name, cells in table.frame.items() if cells.isna().all()}
    if request.every_row:  # a model reads only its own columns
        empty_names = {name for name in empty_names if normalize_name(name) in request.keys}
    if empty_names and not _search_archive(content, "xl/worksheets/", _UNCACHED_FORMULA):
        empty_names = set()
    if not empty_names and not _search_archive(content, "xl/styles.xml", _PERCENT_STYLE):
        return {}
    with ignore_warnings():
        cells = openpyxl.load_workbook(_normalize_archive(content), read_only=True)[sheet]
        cells.reset_dimensions()  # some programs record a wrong size
        for label, row in enumerate(cells.iter_rows(max_col=len(names))):
            for name, cell in zip(names, row, strict=False):
                # A quoted or escaped % is only printed; it does not scale the number.
                number_format = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
                if "%" in number_format and cell.value is not None and cell.data_type in "nf":
                    percents[name].append(label)
                if cell.data_type == "f" and name in empty_names and label in table.frame.index:
                    raise InputError(
                        f"{table.source}, cell {cell.coordinate}: the formulas of column "
                        f"{quote_value(name)} have no cached values. Open the workbook in a "
                        "spreadsheet program and save it, so that they are calculated."
                    )
    return dict(percents)


def _normalize_archive(content: bytes) -> io.BytesIO:
    """openpyxl reads neither Strict OOXML's namespaces nor an empty fill."""
    normalized = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(normalized, "w") as target:
        for name in source.namelist():
            data = source.read(name).replace(b"<fill/>", b"<fill><patternFill/></fill>")
            for strict, transitional in _STRICT_NAMESPACES.items():
                data = data.replace(strict, transitional)
            target.writestr(name, data)
    return normalized
