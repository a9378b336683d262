"""A search's best trials, Pareto front and promotions, sized for the terminal."""

from collections import defaultdict
from collections.abc import Collection

import pandas as pd

from mltune.core.formatting import format_count, format_list, format_number
from mltune.core.task import ROW_FRACTION
from mltune.core.types import get_subsample_slice
from mltune.reporting import wording
from mltune.reporting.tables import TextTable
from mltune.run.record import RunRecord
lazy from mltune.script.record import ScriptRecord

MAX_TRIAL_ROWS = 10
MAX_PARETO_ROWS = 16
MAX_LISTED_PROMOTIONS = 16
# With more model families, their hyperparameters would take several lines for each trial.
MAX_FAMILIES_WITH_CONFIGS = 2
FAMILY_KEY = "model.type"
COLUMN_GAP = 2

type Columns = list[tuple[str, list[str]]]  # each column's header and cells


def build_ranking_table(
    record: RunRecord, width: int, tied_trials: Collection[int] = ()
) -> TextTable:
    trials = record.trials.head(MAX_TRIAL_ROWS)
    budget_header = "fraction" if record.budget_unit == ROW_FRACTION else record.budget_unit
    statuses = [
        result.status if result.feasible else "infeasible"
        for result in record.ranked[:MAX_TRIAL_ROWS]
    ]
    scores = [
        ("≈" if trial in tied_trials else "") + format_number(score)
        for trial, score in zip(trials["trial"], trials["validation"], strict=True)
    ]
    has_training_scores = trials["train"].notna().any()
    columns: Columns = [
        ("trial", [str(trial) for trial in trials["trial"]]),
        ("status", statuses),
        (budget_header, [format_number(budget, 3) for budget in trials["budget"].tolist()]),
        ("validation" if has_training_scores else record.metric, scores),
    ]
    if has_training_scores:
        columns.append(("training", [format_number(score) for score in trials["train"].tolist()]))
    numeric_columns = [0, *range(2, len(columns))]
    columns += _list_config_columns(record, width - _measure_width(columns) - COLUMN_GAP)

    footnotes = []
    if (omitted_count := len(record.trials) - len(trials)) > 0:
        footnotes.append(f"... and {omitted_count:,} more in trials.csv")
    if trials["trial"].isin(tied_trials).any():
        footnotes.append("≈ within noise of the best trial")
    return TextTable(
        title=f"Trials, ranked by {record.metric}",
        headers=[header for header, _ in columns],
        rows=list(zip(*(cells for _, cells in columns), strict=True)),
        numeric_columns=numeric_columns,
        footnote="\n".join(footnotes),
    )


def _select_tuned_cells(record: RunRecord) -> pd.DataFrame:
    """Among several families, a key is shown for those within which it varies."""
    tuned = record.trials[list(record.key_columns.values())]
    if FAMILY_KEY not in tuned:
        return tuned
    families = tuned[FAMILY_KEY]
    if families.nunique() > MAX_FAMILIES_WITH_CONFIGS:
        return families.to_frame("model")
    value_counts = tuned.astype(str).groupby(families).transform("nunique")
    return tuned.astype(object).mask(value_counts.reindex_like(tuned) <= 1)


def _list_config_columns(record: RunRecord, max_width: int) -> Columns:
    """Returns the first layout that fits: a column per key, folded headers, or a single column."""
    values = _select_tuned_cells(record).head(MAX_TRIAL_ROWS)
    keys = [key for key in values if values[key].notna().any()]
    cells = [[format_number(value, 3) for value in values[key].tolist()] for key in keys]
    names = [key.split(".", 1)[-1] for key in keys]
    if len(set(names)) < len(names):
        names = keys
    for headers in (names, [name.replace("_", "_\n") for name in names]):
        columns = list(zip(headers, cells, strict=True))
        if not columns or _measure_width(columns) <= max_width:
            return columns
    return [("config", [wording.format_config(row) for row in values[keys].to_dict("records")])]


def _measure_width(columns: Columns) -> int:
    widths = [max(map(len, [*header.split(), *cells]), default=0) for header, cells in columns]
    return sum(widths) + COLUMN_GAP * (len(widths) - 1)


def build_pareto_table(record: ScriptRecord) -> TextTable | None:
    if not (front := record.summary.pareto):
        return None
    names = [record.metric, *(name for name, _ in record.results.goal.secondary)]
    return TextTable(
        title=f"Pareto front, of {format_count(len(front), 'trial')}",
        headers=["trial", *names, "config"],
        rows=[
            [
                trial.trial,
                *map(trial.metrics.get, names),
                wording.format_config(record.space.get_tuned_values(trial.config)),
            ]
            for trial in front[get_subsample_slice(len(front), MAX_PARETO_ROWS)]
        ],
        numeric_columns=range(len(names) + 1),
    )


def describe_promotions(record: RunRecord) -> list[str]:
    """Returns a line for each rung, with the trials that reached it from a lower one."""
    promoted_trials = defaultdict(list)
    started_trials = set()
    for request in sorted(
        record.results.by_request, key=lambda request: (-request.rung_denominator, request.trial)
    ):
        if request.trial in started_trials:
            promoted_trials[request.rung_denominator].append(request.trial)
        started_trials.add(request.trial)
    lines = []
    for denominator, trials in promoted_trials.items():
        budget = "the full budget" if denominator == 1 else f"1/{denominator} of the budget"
        noun = "trial" if len(trials) == 1 else "trials"
        lines.append(f"Promoted to {budget}: {noun} {format_list(trials, MAX_LISTED_PROMOTIONS)}")
    return lines
