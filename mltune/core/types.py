"""Common type aliases, and small utilities for dataclasses and arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

Array = np.ndarray
Json = dict[str, Any]


def get_field_values(record: Any) -> Json:
    """Returns the fields by name. `vars` would include cached properties; `asdict` would copy."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def get_subsample_slice(row_count: int, max_rows: int) -> slice:
    """Returns a slice that selects at most `max_rows` evenly spaced rows."""
    return slice(None, None, max(1, -(-row_count // max_rows)))
