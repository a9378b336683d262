"""A table as it was read, before its cells are parsed; and how column names are matched."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd

from mltune.core import limits
from mltune.core.exceptions import InputError
from mltune.core.formatting import format_count, quote_value
from mltune.core.notes import Note
from mltune.core.types import Array
from mltune.tabular.io.row_profile import RowProfile

HEAD_ROWS = 500
_PLAIN_NAME = re.compile(r"[\w.-]*", re.ASCII)
_PLAIN_NAMES = re.compile(r"[\w.\n-]*", re.ASCII)


@dataclass
class RawTable:
    """Columns hold numbers, dates or text. `describe_row` maps an index label to a location."""

    frame: pd.DataFrame
    source: str
    describe_row: Callable[[int], str] = lambda row: f"row {row + 1}"
    notes: tuple[Note, ...] = ()  # of the file up to and including this chunk
    default_decimal: str | None = None  # the decimal separator implied by the field separator
    writes_na: bool = False  # the file spells a missing number NA, as R does
    quoted: set[str] = field(default_factory=set)  # columns that contain 'quoted' cells
    # Of a workbook, by column: the index labels of cells that are shown as percentages, and of
    # those that took their value from a merged cell.
    percents: dict[str, list[int]] = field(default_factory=dict)
    merged: dict[str, list[int]] = field(default_factory=dict)
    # Of a text file or a workbook. Other formats have no lines that are not rows.
    profile: RowProfile | None = None
    header_rows: Sequence[Sequence[str]] = ()

    def with_notes(self, notes: Iterable[Note]) -> RawTable:
        return replace(self, notes=(*self.notes, *notes))

    def marked(self, labels: dict[str, list[int]], name: str) -> Array | None:
        """Returns a mask of the rows in `labels[name]`, or None if there is no such entry."""
        return self.frame.index.isin(labels[name]) if name in labels else None


@dataclass(frozen=True)
class ColumnRequest:
    """The columns that the caller expects, and how to read them."""

    names: Collection[str] = ()  # the header is the row that holds one of these
    as_text: Collection[str] = ()  # 007 and 1.10 keep their spelling here
    maybe_labels: str | None = None  # and here, unless the column is clearly continuous
    every_row: bool = False  # a line that may be data raises an error, and is never skipped
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)  # seen in training

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(map(normalize_name, self.names))


def normalize_name(name: object) -> str:
    if isinstance(name, str) and _PLAIN_NAME.fullmatch(name):
        return name.lower()
    return _strip_name(unicodedata.normalize("NFC", str(name))).casefold()


def _strip_name(name: str) -> str:
    name = " ".join(name.split())
    return name[1:-1] if len(name) > len("''") and name[0] == name[-1] == "'" else name


def match_names(requested_names: Iterable[str], names: Iterable[str]) -> list[str | None]:
    """Maps each requested name to its exact match, or its only match ignoring case and padding."""
    names_by_key = defaultdict(list)
    for name in names:
        names_by_key[normalize_name(name)].append(name)
    matches: list[str | None] = []
    for name in requested_names:
        candidates = names_by_key[normalize_name(name)]
        if name in candidates:
            matches.append(name)
        else:
            matches.append(candidates[0] if len(candidates) == 1 else None)
    return matches


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"[\s,;|]*|Unnamed: \d+", name))


def build_column_names(header: Sequence[object], source: str) -> list[str]:
    if len(header) > limits.COLUMNS:
        message = f"{len(header):,} columns; the limit is {limits.COLUMNS:,}"
        raise InputError(f"{source} has {message}. Remove some, or check `data.separator`.")
    names = [_strip_name(str(cell)) for cell in header]
    names = [f"Unnamed: {i}" if is_unnamed(name) else name for i, name in enumerate(names)]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{source}: {count} columns are named {quote_value(name)}. Rename one."
            )
    return names


def count_names(row: Iterable[str], keys: frozenset[str]) -> int:
    return len(keys.intersection(map(normalize_name, row)))


def has_any_name(row: Sequence[str], keys: frozenset[str]) -> bool:
    text = "\n".join(row)
    if _PLAIN_NAMES.fullmatch(text):  # a wide row of numbers needs no call for each cell
        return not keys.isdisjoint(text.lower().split("\n"))
    return count_names(row, keys) > 0


def build_skip_note(count: int, noun: str, location: str, row: Sequence[str]) -> Note:
    text = " ".join(" ".join(row).split())
    example = f": {quote_value(text)}" if text else ""
    prefix = "the first " if count > 1 else ""
    return Note.info(f"Skipped {format_count(count, noun)}, {prefix}at {location}{example}.")
