"""Input size limits. docs/spec.md lists them."""

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath

SPEC_BYTES = 262_144
SPEC_NESTING = 32
SPEC_VALUES = 50_000  # after aliases are expanded
SPACE_RANGES = 500
GRID_POINTS = 1_000_000
LINE_CHARACTERS = 8_000_000
COLUMNS = 200_000
DOCUMENT_BYTES = 500_000_000  # uncompressed, for formats that cannot be streamed
CLASSES = 1_000
ENCODED_WIDTH = 50_000
MODEL_BYTES = 8 * 2**30
GP_ROWS = 10_000

_max_printed_count = 1e18  # lower case: the upper-case names are the documented limits


def enforce_limit(limit: int, actual: float, unit: str, path: KeyPath, remedy: str) -> None:
    """Raises `SpecKeyError` at `path` if `actual` exceeds `limit`."""
    if actual > limit:
        amount = f"{actual:,.0f}" if actual < _max_printed_count else "over 10^18"
        raise SpecKeyError(path, f"{amount} {unit}; the limit is {limit:,}. {remedy}")
