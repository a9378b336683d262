"""What a column's name suggests. It is used only where the values allow two readings."""

import re

_IDENTIFIER = "id|uuid|guid|no|nr|nbr|num|number|key|code|name"
_INDIVIDUAL = re.compile(
    r"(.* )?(u?subj(ect)?|participant|patient|person|individual|respondent|customer|cust|client"
    rf"|user|member|student|employee|player|speaker|household|machine) ?({_IDENTIFIER})?"
    # Without a suffix, these are more often a category or a size.
    rf"|(account|family|animal|device|engine|unit|sensor|vehicle|session) ?({_IDENTIFIER})"
    r"|[psu]?id|mrn"
)
_TIME = re.compile(r"(t|time|timestamp|date|day|week|month|period|step|frame)( (index|no|num))?")
_NOT_TIME = re.compile(r".*\b(birth\w*|born|dob|id|index|row\w*|no|unnamed)\b.*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def normalize_name(name: str) -> str:
    """`patientID` and `patient_id` both become `patient id`."""
    return " ".join(_WORD.findall(name)).lower()


def suggests_individual(name: str) -> bool:
    return bool(_INDIVIDUAL.fullmatch(normalize_name(name)))


def suggests_time(name: str) -> bool:
    return bool(_TIME.fullmatch(normalize_name(name)))


def suggests_other_order(name: str) -> bool:
    """A date of birth or a row number is ordered, but does not say when a row was recorded."""
    return not suggests_time(name) and bool(_NOT_TIME.fullmatch(normalize_name(name)))
