"""A metric in a CSV, JSON or JSON Lines file that the command writes."""

import csv
import glob
import json
from collections.abc import Iterator
from pathlib import Path

from mltune.script.metrics.reports import COUNTER, LINE, Report, find_steps
from mltune.script.metrics.values import parse_number
from mltune.script.template import flatten_config

STREAM = "file"


class MetricFile:
    """Created before the command starts, so that an earlier trial's rows are never read."""

    def __init__(self, directory: Path, pattern: str, column: str) -> None:
        self.pattern = pattern
        self.column = column
        self._directory = directory
        self._initial_versions = self._get_versions()
        newest = _find_newest(self._initial_versions)
        self._initial_texts = {newest: _read_text(newest)} if newest else {}

    def _get_versions(self) -> dict[Path, tuple[int, int]]:
        matches = glob.glob(self.pattern, root_dir=self._directory, recursive=True)
        versions = {}
        for name in (self.pattern, *matches):
            try:
                status = (self._directory / name).stat()
            except OSError:
                continue
            versions[self._directory / name] = status.st_mtime_ns, status.st_size
        return versions

    def read_reports(self, is_final: bool) -> list[Report]:
        """All that the command has written so far. Until `is_final`, without a partial line."""
        path = _find_newest(dict(self._get_versions().items() - self._initial_versions.items()))
        if path is None:
            return []
        text = _read_text(path)
        reports = self._parse(text if is_final else text.rpartition("\n")[0])
        initial_text = self._initial_texts.get(path, "")
        if len(text) > len(initial_text) and text.startswith(initial_text):  # it was appended to
            return reports[len(self._parse(initial_text)) :]
        return reports

    def _parse(self, text: str) -> list[Report]:
        reports: list[Report] = []
        for record in _find_records(_parse_document(text), self.column):
            if number := parse_number(str(record[self.column])):
                line = "  ".join(f"{key}: {value}" for key, value in record.items() if value != "")
                steps = find_steps(line) | {LINE: float(len(reports))}
                steps.pop(COUNTER, None)
                reports.append(Report(number.value, number.resolution, STREAM, "", "", steps, line))
        return reports


def _find_newest(versions: dict[Path, tuple[int, int]]) -> Path | None:
    return max(versions, key=versions.__getitem__, default=None)


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig", errors="replace")
    except OSError:
        return ""


def _parse_document(text: str) -> object:
    lines = [line for line in text.splitlines() if line.strip()]
    try:
        if not text.lstrip().startswith(("{", "[")):
            delimiter = max(",;\t", key=lines[0].count) if lines else ","
            rows = [
                [cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)
            ]
            return [dict(zip(rows[0], row, strict=False)) for row in rows[1:]]
        try:
            return json.loads(text)
        except ValueError:
            return [json.loads(line) for line in lines]
    except ValueError, csv.Error, RecursionError:  # it may be partly written
        return []


def _find_records(node: object, column: str) -> Iterator[dict[str, object]]:
    """The objects that have `column`, at any depth. A list of values gives a record for each."""
    if isinstance(node, list):
        for item in node:
            yield from _find_records(item, column)
    elif isinstance(node, dict):
        fields = dict(flatten_config(node))
        if column not in fields:
            yield from _find_records(list(node.values()), column)
        elif isinstance(values := fields[column], list):
            yield from ({column: value} for value in values)
        else:
            yield {
                key: value for key, value in fields.items() if not isinstance(value, dict | list)
            }
