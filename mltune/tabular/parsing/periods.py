"""Half-years, quarters, months and weeks, as the ISO date of their first day."""

import re
from collections.abc import Callable
from datetime import date

import pandas as pd

_YEAR = r"(?P<year>[12]\d{3})"
_SEPARATOR = r"[-/ :._]?"
_MONTH_COUNTS = {"h": 6, "s": 6, "q": 3, "t": 3, "m": 1}


def _parse_lettered(match: re.Match[str]) -> date:
    year = int(match["year"])
    number = int(match["number"])
    letter = match["letter"].lower()
    if letter != "w":
        return date(year, (number - 1) * _MONTH_COUNTS[letter] + 1, 1)
    # Calendars other than ISO's have a week 0, and a week 53 in any year.
    first_monday = date.fromisocalendar(year, 1, 1)
    return date.fromordinal(first_monday.toordinal() + 7 * (number - 1))


def _parse_numbered(match: re.Match[str]) -> date:
    return date(int(match["year"]), int(match["month"]), int(match.groupdict().get("day") or 1))


_NUMBER = r"(?P<number>[0-4]?\d|5[0-3])"
_PARSERS: dict[str, Callable[[re.Match[str]], date]] = {
    rf"(?:FY ?)?{_YEAR}{_SEPARATOR}(?P<letter>[HSQTMW]){_NUMBER}": _parse_lettered,
    rf"(?P<letter>[HSQTMW]){_NUMBER}[-/ ]+(?:FY ?)?{_YEAR}": _parse_lettered,
    rf"(?P<number>[1-4])(?P<letter>[HQT]){_SEPARATOR}{_YEAR}": _parse_lettered,
    rf"{_YEAR}[-/](?P<month>\d\d?)": _parse_numbered,
    rf"(?P<month>\d\d?)[-/]{_YEAR}": _parse_numbered,
    rf"{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日일])?": _parse_numbered,
    # pandas writes a week as its first and last day.
    rf"{_YEAR}-(?P<month>\d\d)-(?P<day>\d\d)/\d{{4}}-\d\d-\d\d": _parse_numbered,
}
_PERIOD_PATTERN = "|".join(re.sub(r"\?P<\w+>", "?:", pattern) for pattern in _PARSERS)


def match_periods(texts: pd.Series) -> pd.Series:
    return texts.str.fullmatch(_PERIOD_PATTERN, case=False)


def replace_periods(texts: pd.Series) -> pd.Series:
    """Texts that are not periods are unchanged."""
    is_period = match_periods(texts)
    if not is_period.any():
        return texts
    return texts.mask(is_period, texts[is_period].map(_format_first_day))


def _format_first_day(text: str) -> str:
    for pattern, parse in _PARSERS.items():
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            try:
                return parse(match).isoformat()
            except ValueError:
                break
    return text
