"""The tiles at the top of a report: its scores, their baseline and the model."""

from typing import NamedTuple

from mltune.core.formatting import format_count, format_list, format_number
from mltune.reporting import wording
from mltune.run.summary import EvaluationResult, RunSummary
from mltune.tabular.summary import TableRunSummary


class Tile(NamedTuple):
    label: str
    value: str
    unit: str
    details: list[str]


_DIRECTIONS = {"minimize": "Lower is better", "maximize": "Higher is better"}
_UNSCORED_TILE = Tile("Test score", "", "not scored", ["Run mltune evaluate on the selected run."])


def build_table_tiles(summary: TableRunSummary) -> list[Tile]:
    if (best := summary.best) is None:
        return []
    direction = _DIRECTIONS[summary.direction]
    folds = summary.rows.folds
    method = f"{folds}-fold cross-validation"
    if folds == 1:
        method = f"On {format_count(summary.rows.validation, 'row')}"
    elif summary.scope == "time":
        method = f"Mean of {folds} time windows"
    score = format_number(summary.validation)
    tiles = [Tile("Validation score", score, summary.metric, [method, direction])]

    if baselines := wording.get_baselines(summary.test or best, best.series):
        select_best = min if summary.direction == "minimize" else max
        name = select_best(baselines, key=baselines.__getitem__)
        partition = "On test rows" if summary.test else "On validation rows"
        details = [name[0].upper() + name[1:], partition]
        tiles.append(Tile("Baseline", format_number(baselines[name]), summary.metric, details))

    if summary.ensemble:
        members = summary.ensemble.members
        families = format_list(dict.fromkeys(member.type for member in members))
        tiles.append(Tile("Model", "Ensemble", f"of {len(members)}", [families]))
    else:
        tiles.append(Tile("Model", best.config["model"]["type"], "", [f"Trial {best.trial}"]))

    if summary.test:
        return [_build_test_tile(summary.test, summary.metric), *tiles]
    if summary.rows.test == 0:
        return tiles
    return [*tiles, _UNSCORED_TILE]


def _build_test_tile(test: EvaluationResult, metric: str) -> Tile:
    details = [f"On {format_count(test.rows, 'row')}"]
    if interval := wording.format_confidence_interval(test):
        details.insert(0, f"95% CI: {interval}")
    if test.look > 1:
        details.append(f"Test evaluations: {wording.format_evaluation_count(test)}")
    unit = f"weighted {metric}" if test.weighted else metric
    return Tile("Test score", format_number(test.value) or "undefined", unit, details)


def build_script_tiles(summary: RunSummary) -> list[Tile]:
    if (best := summary.best) is None:
        return []
    direction = _DIRECTIONS[summary.direction]
    details = [f"Trial {best.trial}", direction]
    statuses = wording.format_status_counts(summary.trials)
    tiles = [
        Tile("Best score", format_number(best.validation), summary.metric, details),
        Tile("Trials", f"{sum(summary.trials.values()):,}", "", [statuses]),
    ]
    if (test := summary.test) and test.metrics:
        name = summary.metric if summary.metric in test.metrics else next(iter(test.metrics))
        details = [f"Test evaluations: {test.look}"]
        tiles.insert(0, Tile("Test score", format_number(test.metrics[name]), name, details))
    return tiles
