"""Formatting of values, lists and key paths in messages."""

import math
from collections.abc import Iterable
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]

MAX_SUGGESTED_NAMES = 20
MAX_QUOTED_LENGTH = 60
MIN_SCIENTIFIC_MAGNITUDE = 1e9


def format_key_path(path: KeyPath) -> str:
    return ".".join(map(str, path))


def suggest_name(invalid_name: object, valid_names: Iterable[str]) -> str:
    """Returns a sentence with the closest match in `valid_names`, or else a list of them."""
    names = {name.casefold(): name for name in valid_names}
    if matches := get_close_matches(str(invalid_name).casefold(), names, n=1):
        return f"Did you mean `{names[matches[0]]}`?"
    return f"Choose from: {format_list(names.values(), MAX_SUGGESTED_NAMES)}."


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_items:,} more" if len(texts) > max_items else ""
    return ", ".join(texts[:max_items]) + suffix


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quote_value(value: object) -> str:
    text = str(value)
    return repr(
        text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - len("...")] + "..."
    )


def format_number(value: object, digits: int = 4) -> str:
    if value is None or str(value) in ("nan", "<NA>"):
        return ""
    if not isinstance(value, float):
        return str(value)
    if math.isfinite(value) and 10**digits - 0.5 <= abs(value) < MIN_SCIENTIFIC_MAGNITUDE:
        return f"{value:.0f}"
    return f"{value:.{digits}g}"
