"""SQLite files, opened read-only."""

from collections.abc import Iterator
from contextlib import closing
lazy import sqlite3

import pandas as pd

from mltune.core.exceptions import InputError
from mltune.core.formatting import format_list, quote_value, suggest_name
from mltune.core.notes import Note
from mltune.tabular.io.files import TableFile
from mltune.tabular.io.frames import read_frame
from mltune.tabular.io.options import ReadOptions
from mltune.tabular.io.raw import ColumnRequest, RawTable, count_names, match_names

SQLITE_SIGNATURE = b"SQLite format 3\0"
_LIST_TABLES = (
    "SELECT name, type FROM sqlite_master "
    "WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
)


def read_sqlite(
    file: TableFile, options: ReadOptions, request: ColumnRequest
) -> Iterator[RawTable]:
    uri = f"{file.path.resolve().as_uri()}?mode=ro" if file.path else ":memory:"
    notes: tuple[Note, ...] = ()
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            if file.path is None:
                connection.deserialize(file.read_bytes())
            # ATTACH and VACUUM INTO would create files even on a read-only connection.
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
            connection.execute("PRAGMA query_only = ON")
            query = options.query
            if query is None:
                name = _choose_table(connection, options, request, file.source)
                query = f"SELECT * FROM {_quote_identifier(name)}"
                if options.table is None:
                    message = f"Read the table {quote_value(name)}. Override with `data.table`."
                    notes = (Note.info(message),)
            cursor = connection.execute(query)
            names = [column[0] for column in cursor.description or ()]
            # As objects, or integers with a NULL among them would become floats.
            frame = pd.DataFrame(cursor.fetchall(), columns=names, dtype=object)
    except sqlite3.Error as error:
        remedy = "`data.query` must be one SELECT statement" if options.query else "Export it again"
        raise InputError(f"{file.source}: SQLite reports: {error}. {remedy}.") from None
    yield read_frame(frame, file.source, request).with_notes(notes)


def _choose_table(
    connection: sqlite3.Connection, options: ReadOptions, request: ColumnRequest, source: str
) -> str:
    """`data.table`; or else the only table that has most expected names. Views rank second."""
    object_types = dict(connection.execute(_LIST_TABLES).fetchall())
    if not object_types:
        raise InputError(f"{source} has no tables.")
    if options.table:
        if name := match_names([options.table], object_types)[0]:
            return name
        hint = suggest_name(options.table, object_types)
        raise InputError(f"{source} has no table {quote_value(options.table)} (data.table). {hint}")
    scores = {}
    for name, kind in object_types.items():
        columns = connection.execute("SELECT name FROM pragma_table_info(?)", [name])
        scores[name] = count_names((row[0] for row in columns), request.keys), kind == "table"
    best_score = max(scores.values())
    best = [name for name in scores if scores[name] == best_score]
    if len(best) > 1:
        columns_text = format_list(map(quote_value, request.names), 3)
        description = f"several tables with {columns_text}" if best_score[0] else "several tables"
        if request.names and not best_score[0]:
            description += f", and none with {columns_text}"
        raise InputError(
            f"{source} has {description}: {format_list(best)}. Set `data.table` or `data.query`."
        )
    return str(best[0])


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
