"""What is done with findings: confirming them, and describing them to the user."""

from collections.abc import Collection, Iterable

from mltune.core.formatting import format_list, quote_value
from mltune.core.notes import Note
from mltune.tabular.data.summary import LeakageFinding, LeakageRelation
from mltune.tabular.io.raw import normalize_name

_SUBJECTS: dict[LeakageRelation, str] = {
    "value": "{} alone",
    "missingness": "whether {} is missing",
    "present values": "where it is not missing, {} alone",
    "sum": "the sum of {} and {}",
    "difference": "the difference of {} and {}",
    "product": "the product of {} and {}",
    "ratio": "the ratio of {} and {}",
    "weighted sum": "a weighted sum of {} and {}",
    "interaction": "the combination of {} and {}",
    "date interval": "the time between {} and {}",
}


def confirm_findings(
    findings: Iterable[LeakageFinding], known_columns: Collection[str] | None
) -> tuple[LeakageFinding, ...]:
    """Marks each finding whose columns are all in `known_columns` as confirmed."""
    confirmed_keys = {normalize_name(name) for name in known_columns or ()}
    return tuple(
        finding.model_copy(update={"confirmed": True, "blocking": False})
        if confirmed_keys.issuperset(map(normalize_name, finding.columns))
        else finding
        for finding in findings
    )


def describe_evidence(finding: LeakageFinding) -> str:
    first_name, *other_names = map(quote_value, finding.columns)
    second_operand = format_list(other_names)
    if len(other_names) > 1:
        second_operand = f"the date in {second_operand}"
    subject = _SUBJECTS[finding.relation].format(first_name, second_operand)
    return (
        f"Possible target leakage: {subject} explains {finding.explained:.1%} of the target's "
        f"variance; without {first_name}, the features explain "
        f"{finding.explained_by_others:.1%}."
    )


def describe_findings(findings: Iterable[LeakageFinding]) -> list[Note]:
    """One message for each finding: the evidence, then the remedy or the confirmation."""
    return [
        Note.warning(f"{describe_evidence(finding)} {_describe_status(finding)}")
        for finding in findings
    ]


def _describe_status(finding: LeakageFinding) -> str:
    if finding.confirmed:
        return "Confirmed as known at prediction time (`data.known`)."
    remedy = "Add a column to `data.known` if it is known at prediction time, else to `data.drop`."
    return f"{remedy} Until then, the test set is not scored." if finding.blocking else remedy
