"""Printed tables, converted to `name: value` pairs."""

import re
from collections.abc import Sequence

from mltune.script.metrics.values import NameMatcher

_PROGRESS_BAR = re.compile(r":\s+\d+%\s*[|━─╸].*")  # Ultralytics appends one to headers and rows
_DELIMITER = re.compile(r"\s*[|│┃,;\t]\s*")
_WIDE_SPACE = re.compile(r"\s{2,}")
_ALIGNED_CELL = re.compile(r"\S+(?: \S+)*")
_NUMERIC_CELL = re.compile(r"[-+]?(?:\.?\d|nan$|inf$)", re.IGNORECASE)
_SECTION = re.compile(r"\|\s*(\S+/)\s*\|\s*\|")  # stable-baselines3: "| rollout/ |  |"
_SECTION_ROW = re.compile(r"\|\s{2,}(\S+)\s*\|\s*(\S+)\s*\|")


class TableConverter:
    """Tracks the headers of one stream."""

    def __init__(self, matchers: Sequence[NameMatcher]) -> None:
        names = "|".join(matcher.name_regex for matcher in matchers)
        self._relevant_cell = re.compile(rf"(?:.*\W)?(?:{names})\W*|epoch", re.IGNORECASE)
        self._headers: dict[int, list[str]] = {}  # by cell count
        self._column_spans: dict[tuple[int, int], str] = {}  # of the latest relevant header
        self._section = ""

    @property
    def has_header(self) -> bool:
        return bool(self._headers)

    def convert_row(self, text: str) -> str | None:
        """None unless `text` is a row under a header that names a metric or `epoch`."""
        line = _PROGRESS_BAR.sub("", text)
        text = line.strip()
        if section := _SECTION.fullmatch(text):
            self._section = section[1]
            return None
        if self._section and (row := _SECTION_ROW.fullmatch(text)):
            return f"{self._section}{row[1]}: {row[2]}"
        self._section = ""
        text = text.strip("|│┃ ")
        is_delimited = bool(re.search(r"[|│┃\t]", text)) or " " not in text
        # The last split is only a guess, as prose also has single spaces.
        splits = [_DELIMITER.split(text)] if is_delimited else []
        splits += [_WIDE_SPACE.split(text), text.replace(", ", " ").split()]
        for cells in splits:
            if (header := self._headers.get(len(cells))) and _is_row(cells):
                return "  ".join(
                    f"{name}: {cell}" for name, cell in zip(header, cells, strict=True)
                )
        if converted := self._convert_by_position(line):
            return converted
        for cells in reversed(splits):
            self._update_header(line, cells, is_aligned=cells is not splits[-1])
        return None

    def _convert_by_position(self, line: str) -> str | None:
        """A row with empty cells, whose other cells each lie under their own header."""
        cells = list(re.finditer(r"\S+", line))
        if 2 * len(cells) <= len(self._column_spans) or not _is_row([cell[0] for cell in cells]):
            return None
        fields = {}
        for cell in cells:
            names = [
                name
                for (start, end), name in self._column_spans.items()
                if start < cell.end() and cell.start() < end
            ]
            if len(names) != 1 or names[0] in fields:
                return None
            fields[names[0]] = cell[0]
        # Empty cells keep their names, so that all rows have one pattern.
        return "  ".join(f"{name}: {fields.get(name, '?')}" for name in self._column_spans.values())

    def _update_header(self, line: str, cells: list[str], is_aligned: bool) -> None:
        if len(cells) == 1 or any(re.search(r"[:=]|^[-+.]?\d|^[^\w#]+$", cell) for cell in cells):
            return
        if any(self._relevant_cell.fullmatch(cell) for cell in cells):
            self._headers[len(cells)] = [cell.strip("()") for cell in cells]
            self._column_spans = {match.span(): match[0] for match in _ALIGNED_CELL.finditer(line)}
        elif is_aligned and len(cells) in self._headers:
            del self._headers[len(cells)]
            self._column_spans = {}


def _is_row(cells: list[str]) -> bool:
    """One cell in four may be a label, such as a class name."""
    numeric_count = sum(bool(_NUMERIC_CELL.match(cell)) for cell in cells if cell)
    label_count = sum(map(bool, cells)) - numeric_count
    return numeric_count > label_count and label_count <= max(len(cells) // 4, 1)
