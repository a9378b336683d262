"""A run's state as formats 1 and 2 stored it in the journal."""

from collections.abc import Callable
from typing import Any

from mltune.core.types import Json

_FORMAT_1_KEYS = ("spec", "paths", "spec_files", "limits", "test", "test_rows")
_FORMAT_1_SCORE_LABELS = {"rows": "new rows", "groups": "new subjects", "time": "later dates"}


def upgrade_state(state: Json | None, get_entry: Callable[[str], Any]) -> Json | None:
    """Returns the state in the current format, or None if the journal holds no run.

    Args:
        state: The journal's `state` entry, if it has one.
        get_entry: Returns another entry of the journal, or None.
    """
    if state:  # in format 2, only a tabular run had this entry
        return {"kind": "tabular"} | state
    if script_state := get_entry("script"):
        return {"kind": "script"} | script_state
    if table_summary := get_entry("about"):
        return {"kind": "tabular"} | _merge_format_1_entries(table_summary, get_entry)
    return None


def _merge_format_1_entries(table_summary: Json, get_entry: Callable[[str], Any]) -> Json:
    entries = {key: value for key in _FORMAT_1_KEYS if (value := get_entry(key)) is not None}
    result = get_entry("result") or {}
    if ensemble := result.get("ensemble"):  # it was scored on the rows that selected it
        result = result | {"ensemble": {"optimistic": True} | ensemble}
    split = entries["spec"]["split"]
    scope = "time" if "time" in split else "groups" if "group" in split else "rows"
    if test := entries.get("test"):
        entries["test"] = test | {
            "weighted": "weight" in entries["spec"]["data"],
            "score_of": _FORMAT_1_SCORE_LABELS[scope],
        }
    stage = "evaluated" if "test" in entries else "finished" if "limits" in entries else "searching"
    derived = {
        "stage": stage,
        "table": table_summary | {"scope": scope},
        "final": result if "best" in result else None,
    }
    return table_summary | entries | result | derived
