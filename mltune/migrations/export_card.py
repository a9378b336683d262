"""An export of format 1 or 2 records its target and its test score only in card.md."""

import re

from mltune.core.types import Json

_NUMBER = r"-?[\d,.]+(?:e[-+]?\d+)?"


def parse_card(text: str) -> Json:
    """Returns `target` and `test_score`, each None if the card lacks it. Scores are rounded."""
    text = re.sub(r"\\([\\`*\[\]<>|])", r"\1", text)
    title = re.match(r"# A model of (.+)", text)
    test = re.search(rf"\*\*Test:\*\* (?:weighted )?(\S+) ({_NUMBER}) on ([\d,]+) rows?", text)
    interval = re.search(rf"\*\*95% interval:\*\* ({_NUMBER}) to ({_NUMBER}), ", text)
    test_score = test and {
        "metric": test[1],
        "value": _parse_number(test[2]),
        "rows": int(_parse_number(test[3])),
        "low": interval and _parse_number(interval[1]),
        "high": interval and _parse_number(interval[2]),
    }
    return {"target": title and title[1], "test_score": test_score}


def _parse_number(text: str) -> float:
    return float(text.replace(",", ""))
