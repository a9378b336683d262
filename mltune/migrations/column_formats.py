"""Column formats and types of formats 1 and 2."""

from typing import Literal

from mltune.core.types import Json

# Format 1 stored only `kind`, `decimal`, `date_order`, `unit` and `na_is_missing`.
_FORMAT_1_DEFAULTS: Json = {
    "mixed": False,
    "codes": (),
    "thousands": True,
    "mixed_separators": False,
    "percent": None,
    "multipliers": False,
    "duration": False,
    "boolean": False,
    "local_time": False,
    "last_year": None,
}
_FORMAT_2_DEFAULTS: Json = {"letter_flags": False, "epoch": None}
_RENAMED_FIELDS = {"both_marks": "mixed_separators"}


def migrate_column_format(stored: Json) -> Json:
    """Returns all fields of a `ColumnFormat`. Current fields are returned unchanged."""
    renamed = {_RENAMED_FIELDS.get(name, name): value for name, value in stored.items()}
    return _FORMAT_1_DEFAULTS | _FORMAT_2_DEFAULTS | renamed


def select_restoration(
    *, stored_type: str, inferred_kind: str, first_pass_kind: str | None, has_saved_format: bool
) -> Literal["saved format", "first pass"] | None:
    """Selects how a column regains `stored_type`; None if it keeps the inferred type.

    Formats 1 and 2 read timestamps and serial dates as numbers, and periods as text or amounts.
    """
    stored_kind = "text" if stored_type == "category" else stored_type
    if inferred_kind == stored_kind:
        return None
    if stored_kind == "number" and has_saved_format:
        return "saved format"
    return "first pass" if first_pass_kind == stored_kind else None
