"""Named numbers in a line of text."""

import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

_GROUPED = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?(?!\d)"  # 1,200.25
_DECIMAL_COMMA = r"\d+,\d+(?![\d.]|,\d)"
_PLAIN = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
NUMBER = rf"[-+]?(?>{_GROUPED}|{_DECIMAL_COMMA}|{_PLAIN}|nan|inf(?:inity)?)(?!\w|[.:/-]\d)"
_FRACTION = r"\d+/[1-9]\d*(?![\w/.:])"
# A number may be quoted, or wrapped as in tensor(0.5), np.float64(0.5) and [0.5].
_WRAPPER = rf"""(?:(?:[a-z][\w.]*\()?\[(?={NUMBER}\])|[a-z][\w.]*\(|["'])?"""
_PAIR = re.compile(
    rf"""(?<![\w./@-])-*([a-z_][\w./@-]{{0,80}})["']?\s*[=:]\s*{_WRAPPER}({NUMBER})""",
    re.IGNORECASE,
)
_SEPARATOR = (
    r"""(?:["'\]]|\.(?=\s*[:=]))?(?:\s*\([^()]{1,20}\))?"""
    r"(?:\s*(?:[-=]+>|[:=|│┃,;→≈~]+)\s*|\s+(?:(?:-+|is|of|was)\s+)?)"
)
_LEADING_NUMBER = re.compile(rf"\s*(?:{_FRACTION}|{NUMBER})", re.IGNORECASE)
_PERCENTAGE = re.compile(r"\s*\([\d.]+\s*%\)")
_NAME_CHARACTERS = tuple("./@-")


class Number(NamedTuple):
    value: float
    resolution: float  # the unit of the last printed digit


class Occurrence(NamedTuple):
    """A metric's value in a line."""

    number: Number
    start: int
    end: int
    is_exact: bool = True  # the line spells the name as the spec does, and not as part of another


def parse_number(text: str) -> Number | None:
    text = text.strip()
    if re.fullmatch(_FRACTION, text):
        numerator, denominator = text.split("/")
        return Number(float(numerator) / float(denominator), 0.0)
    if not re.fullmatch(NUMBER, text, re.IGNORECASE):
        return None
    text = text.replace(",", "" if re.fullmatch(f"[-+]?{_GROUPED}", text) else ".")
    if not math.isfinite(value := float(text)) or value == 0:
        return Number(value, 0.0)
    return Number(value, 10.0 ** int(Decimal(text).as_tuple().exponent))


class NameMatcher:
    """Finds a name before any separator. `val_loss` also matches `Val Loss` and `val/loss`."""

    def __init__(self, name: str) -> None:
        self._name = name.lower()
        tokens = [token for token in re.split(r"[\s_./-]+", self._name) if token] or [self._name]
        self.keyword = tokens[-1]  # every line that matches contains it
        self.name_regex = r"[\s_./-]{1,2}".join(map(re.escape, tokens))
        self._regex = re.compile(
            rf"(?<!\w)({re.escape(name)}|{self.name_regex}){_SEPARATOR}{_WRAPPER}"
            rf"({_FRACTION}|{NUMBER})",
            re.IGNORECASE,
        )

    def find(self, text: str) -> Iterator[Occurrence]:
        for match in self._regex.finditer(text):
            number = parse_number(match[2])
            assert number is not None
            if "/" in match[2] and _PERCENTAGE.match(text, match.end()):
                number = Number(100 * number.value, 0.0)
            is_qualified = text[: match.start()].endswith(_NAME_CHARACTERS)
            is_exact = match[1].lower() == self._name and not is_qualified
            yield Occurrence(number, match.start(2), match.end(2), is_exact)


def find_regex(regex: re.Pattern[str], text: str) -> Iterator[Occurrence]:
    for match in regex.finditer(text):
        value = _LEADING_NUMBER.match(match[1] or "")
        if value and (number := parse_number(value[0])):
            yield Occurrence(number, match.start(1), match.start(1) + value.end())


def find_pairs(text: str) -> dict[str, float]:
    """Every `name=value` and `name: value`."""
    numbers = ((name, parse_number(value)) for name, value in _PAIR.findall(text))
    return {name: number.value for name, number in numbers if number}


def convert_json_line(text: str) -> str | None:
    """A JSON object as `name: value` pairs with dotted names; None for any other text."""
    if not text.lstrip().startswith("{"):
        return None
    try:
        return "  ".join(_format_fields(json.loads(text)))
    except ValueError, RecursionError:
        return None


def _format_fields(record: dict[str, object], prefix: str = "") -> Iterator[str]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _format_fields(value, f"{prefix}{name}.")
        elif isinstance(value, str | int | float):
            # Digits within a string are not metrics.
            text = str(value) if parse_number(str(value)) else re.sub(r"[\W\d]+", " ", str(value))
            yield f"{prefix}{name}: {text}"
