"""JSON, JSON Lines and ARFF, which are read into memory at once."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
lazy from sklearn.externals import _arff as arff

from mltune.core.exceptions import InputError
from mltune.core.formatting import quote_value
from mltune.core.notes import Note
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable, count_names, normalize_name

_ATTRIBUTE = r"""(?im)^[ \t]*(@attribute\s+(?:'[^'\n]*'|"[^"\n]*"|\S+))\s+"""
_DOCUMENT_SUFFIXES = (".json", ".geojson")
MAX_VECTOR_LENGTH = 16
MAX_NESTING = 6


def read_json(file: TableFile, options: ReadOptions, request: ColumnRequest) -> Iterator[RawTable]:
    """Reads one document, or one record on each line, regardless of the suffix."""
    text = file.read_text(options.encoding).rstrip()
    documents = []
    end = 0
    decoder = json.JSONDecoder()
    try:
        while end < len(text):
            while text[end].isspace():
                end += 1
            document, end = decoder.raw_decode(text, end)
            documents.append(document)
        is_single_document = len(documents) == 1 and (
            file.suffix in _DOCUMENT_SUFFIXES or isinstance(documents[0], list)
        )
        frame, notes = _build_frame(documents[0] if is_single_document else documents, request)
        frame = _expand_vectors(frame, request)
    except json.JSONDecodeError as error:
        message = f"invalid JSON: {error.msg}, at column {error.colno}"
        raise InputError(f"{file.source}, line {error.lineno}: {message}. Correct it.") from None
    except ValueError, TypeError, RecursionError:
        raise InputError(
            f'{file.source} is JSON, but not a table. Use a list of records: [{{"age": 31}}].'
        ) from None
    table = read_frame(frame, file.source, request).with_notes(notes)
    table.describe_row = lambda row: f"record {row + 1}"
    yield table


def _build_frame(document: Any, request: ColumnRequest) -> tuple[pd.DataFrame, list[Note]]:
    """The table with most expected names, and then most rows; and a note of its path."""
    tables = dict(_find_tables(document, path=()))
    if not tables:
        raise TypeError

    def score_path(path: tuple[str, ...]) -> tuple[int, int]:
        return count_names(map(str, tables[path].columns), request.keys), len(tables[path])

    path = max(tables, key=score_path)
    notes = [Note.info(f"Read the records in {quote_value('.'.join(path))}.")] if path else []
    return tables[path], notes


def _find_tables(
    node: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], pd.DataFrame]]:
    """Lists of records, and the layouts by column or by index that pandas writes, at any depth."""
    if isinstance(node, list):
        if (node or not path) and all(isinstance(item, dict) for item in node):
            yield path, _build_records_frame(node)
            if len(node) == 1 and len(path) < MAX_NESTING:  # an API's envelope
                yield from _find_tables(node[0], (*path, "0"))
        return
    if not isinstance(node, dict):
        return
    values = list(node.values())
    if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
        yield path, pd.DataFrame(node["data"], columns=node["columns"], dtype=object)
    elif (
        values
        and all(isinstance(value, dict) for value in values)
        and all(map(str.isdecimal, node))
    ):
        yield path, _build_records_frame(values)
    elif values and all(map(_is_column, values)) and _have_one_shape(values):
        by_column = pd.DataFrame(node, dtype=object)
        yield path, by_column
        if isinstance(values[0], dict) and len(node) > len(by_column):
            yield (*path, "*"), _build_records_frame(values)  # records by their key
    else:
        for key, value in node.items() if len(path) < MAX_NESTING else ():
            yield from _find_tables(value, (*path, key))
        if not path:
            yield path, _build_records_frame([node])


def _is_column(node: Any) -> bool:
    cells = node.values() if isinstance(node, dict) else node
    return isinstance(node, list | dict) and not any(
        isinstance(cell, list | dict) for cell in cells
    )


def _have_one_shape(columns: list[Any]) -> bool:
    if all(isinstance(column, list) for column in columns):
        return len(set(map(len, columns))) == 1
    return all(isinstance(column, dict) and column.keys() & columns[0] for column in columns)


def _expand_vectors(frame: pd.DataFrame, request: ColumnRequest) -> pd.DataFrame:
    """Short lists of numbers with one length, such as coordinates, give columns `a.0`, `a.1`."""
    columns = []
    for name, cells in frame.items():
        present = cells.dropna()
        is_vector = (
            normalize_name(name) not in request.keys
            and all(isinstance(cell, list) for cell in present)
            and len(lengths := set(map(len, present))) == 1
            and 0 < max(lengths) <= MAX_VECTOR_LENGTH
            and all(isinstance(item, int | float | None) for cell in present for item in cell)
        )
        if is_vector:
            expanded = pd.DataFrame(present.tolist(), present.index).reindex(frame.index)
            columns.append(expanded.add_prefix(f"{name}."))
        else:
            columns.append(cells)
    return pd.concat(columns, axis=1) if columns else frame


def _build_records_frame(records: Any) -> pd.DataFrame:
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise TypeError
    # As objects, or integers with a null among them would become floats.
    return pd.DataFrame([dict(_flatten_record(record)) for record in records], dtype=object)


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_arff(file: TableFile, options: ReadOptions, request: ColumnRequest) -> Iterator[RawTable]:
    # scikit-learn's copy of liac-arff. SciPy's reader has no strings, and drops extra fields.
    # It does not support dates and truncates integers, so both are redeclared.
    text = re.sub(rf"{_ATTRIBUTE}date\b.*", r"\1 string", file.read_text(options.encoding))
    text = re.sub(rf"{_ATTRIBUTE}integer\b.*", r"\1 real", text)
    try:
        document = arff.loads(re.sub(r"(?im)^(@\w+)\t", r"\1 ", text))
    except (arff.ArffException, ValueError, IndexError) as error:
        raise InputError(
            f"{file.source} is not valid ARFF: {_format_arff_error(error)} Correct it."
        ) from None
    names = [name for name, _ in document["attributes"]]
    frame = pd.DataFrame(document["data"], columns=names, dtype=object)
    yield read_frame(frame, file.source, request)


def _format_arff_error(error: Exception) -> str:
    try:
        return str(error)[:300]
    except TypeError, ValueError:  # liac-arff formats its message with the cell's own % signs
        return f"see line {getattr(error, 'line', '?')}."
