"""The labels of a split and of its scores, as users read them."""

from collections.abc import Sequence

from mltune.core.formatting import format_count, quote_value
from mltune.core.notes import Note
from mltune.core.task import SplitScope
from mltune.core.types import Array
from mltune.tabular.data.summary import SCORE_OF
from mltune.tabular.splitting.options import SplitOptions
from mltune.tabular.splitting.split import Split


def format_columns(names: Sequence[str]) -> str:
    return " + ".join(quote_value(name) for name in names)


def describe_groups(options: SplitOptions) -> str:
    """Returns a plural noun phrase for the groups, such as "values of 'patient'"."""
    noun = "spatial clusters" if options.spatial else "values"
    return f"{noun} of {format_columns(options.group_columns)}"


def describe_split(options: SplitOptions, scope: SplitScope) -> str:
    """Returns the kind of split, such as "random" or "grouped by 'patient'".

    `scope` differs from `options.scope` only if `split.follows` supplies the groups or times.
    """
    kinds = []
    if options.time:
        kinds.append(f"by time ({format_columns(options.time_columns)})")
    if options.unseen_fraction and options.spatial:
        kinds.append(f"grouped by {describe_groups(options)}")
    elif options.unseen_fraction:
        kinds.append(f"grouped by {format_columns(options.group_columns)}")
    text = " and ".join(kinds) or {"rows": "random", "groups": "grouped", "time": "by time"}[scope]
    if options.duplicates and options.duplicates.kind == "interpolated":
        text += ", without interpolated rows"
    elif options.duplicates or (options.independent is False and scope == "rows"):
        text += ", with duplicate rows kept in one partition"
    if isinstance(options.test, str):
        text += "; the test set is a separate file"
    return text


def describe_population(options: SplitOptions, scope: SplitScope) -> str:
    """Returns the rows that the whole test set stands for, such as "later dates, by 'day'"."""
    text = SCORE_OF[scope]
    if options.time:
        text += f", by {format_columns(options.time_columns)}"
    elif scope == "groups" and options.group and options.unseen is None:
        text += f", by {format_columns(options.group_columns)}"
    elif scope == "groups" and options.group_columns:
        text = SCORE_OF["rows"]
        if not options.has_mixed_test_set:
            text += f", with unseen {describe_groups(options)}"
    if isinstance(options.test, str):
        text += ", from the test file"
    return text


def describe_excluded_rows(
    options: SplitOptions, split: Split, row_count: int, is_synthetic: Array | None
) -> list[Note]:
    """Returns notes on those of the table's `row_count` rows that are in no partition."""
    notes = []
    synthetic_count = 0 if is_synthetic is None else int(is_synthetic.sum())
    if synthetic_count:
        message = (
            f"Left out {format_count(synthetic_count, 'row')} interpolated between other rows, as "
            "by SMOTE: they would leak the test rows. Override with `split.independent`."
        )
        notes.append(Note.info(message))
    if excluded_count := row_count - len(split.development) - len(split.test) - synthetic_count:
        reasons = []
        if options.gap:
            reasons.append("in the gap before the test rows")
        if options.unseen_fraction or not reasons:
            reasons.append("in a group or duplicate set of the test rows")
        rows = format_count(excluded_count, "row")
        notes.append(Note.info(f"Left out {rows} {' or '.join(reasons)}."))
    return notes
