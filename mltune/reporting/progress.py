"""A search's plan and progress, on standard error."""

import itertools
import math
import time
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from mltune.core.dispatch import LazyDispatch
from mltune.core.formatting import format_count, format_number
from mltune.core.task import ROW_FRACTION
from mltune.reporting import wording
from mltune.reporting.terminal import print_line, print_notes
from mltune.run.kind import ObjectiveKind
from mltune.tuning.strategies import get_strategy
from mltune.tuning.study import Study
lazy from mltune.script.session import ScriptKind
lazy from mltune.script.trial_directory import DIRECTORY_NAME
lazy from mltune.tabular.data.leakage import describe_findings
lazy from mltune.tabular.models import parse_model_options
lazy from mltune.tabular.run.session import TabularKind
lazy from mltune.tabular.spec.plan import TablePlan
lazy from mltune.tabular.splitting.description import describe_split

LIVE_SECONDS = 0.2
LOG_SECONDS = 10
MAX_SHOWN_BRACKETS = 12
UNREACHABLE_TRIAL_COUNT = 1e6


@LazyDispatch
def show_plan(kind: ObjectiveKind[Any, Any], err: Console) -> None:
    print_line(err, str(kind.search_plan.run_directory), "bold")


@show_plan.register("mltune.script.session:ScriptKind")
def _show_script_plan(kind: ScriptKind, err: Console) -> None:
    options = kind.plan.spec.objective
    names = ", ".join((*options.minimize, *options.maximize))
    if directory := kind.directory:
        log_directory = directory / DIRECTORY_NAME
        print_line(err, f"{directory}: objective: {names}; logs: {log_directory}", "bold")


@show_plan.register("mltune.tabular.run.session:TabularKind")
def _show_table_plan(kind: TabularKind, err: Console) -> None:
    plan = kind.plan
    table = plan.dataset.summary
    print_line(err, f"{kind.directory}: {wording.format_task(table, plan.scorer.name)}", "bold")
    print_line(err, wording.format_row_counts(table.rows))
    print_line(err, f"Split: {describe_split(plan.spec.split, table.scope)}")
    print_notes(err, (*table.notes, *describe_findings(table.leakage)))
    _show_brackets(err, plan)


def _show_brackets(err: Console, plan: TablePlan) -> None:
    search = plan.spec.search
    options = [
        parse_model_options(plan.space.to_config(point)) for point in plan.space.iter_corners()
    ]
    is_uniform = len({(model.budget_unit, model.get_budget(1)) for model in options}) == 1
    brackets = list(
        itertools.islice(get_strategy(search).iter_brackets(search, plan.space), MAX_SHOWN_BRACKETS)
    )
    for index, bracket in enumerate(brackets, 1):
        if index > 2 and bracket == brackets[index - 2]:
            print_line(err, "The remaining brackets are the same.")
            break
        has_common_unit = is_uniform and options[0].budget_unit != ROW_FRACTION
        rounds = []
        for trial_count, rung_denominator in bracket.list_rounds(search.reduction):
            fraction = f"1/{rung_denominator}" if rung_denominator > 1 else "all"
            budget = options[0].get_budget(rung_denominator) if has_common_unit else fraction
            rounds.append(f"{trial_count} x {budget}")
        unit = options[0].budget_unit if has_common_unit else "fraction of the budget"
        print_line(err, f"Bracket {index} (trials x {unit}): {', '.join(rounds)}")


def _estimate_planned_work(study: Study) -> float:
    """In full trainings, counting every rung from scratch; inf where only time limits it."""
    search = study.options
    strategy = get_strategy(search)
    trials = min(search.trials or math.inf, strategy.count_configs(search, study.space))
    if search.time and trials > UNREACHABLE_TRIAL_COUNT:
        return math.inf
    brackets = strategy.iter_brackets(search, study.space)
    rounds = itertools.chain.from_iterable(
        bracket.list_rounds(search.reduction) for bracket in brackets
    )
    return sum(count / rung_denominator for count, rung_denominator in rounds) or trials


class SearchProgress:
    """A study's observer: a live bar on a terminal; in a log, a periodic line."""

    def __init__(self, err: Console) -> None:
        self._err = err
        self._is_live = err.is_terminal and not err.is_dumb_terminal
        self._bar = Progress(
            BarColumn(20),
            TextColumn("{task.description}", markup=False),
            console=err,
            transient=True,
            auto_refresh=False,
        )
        self._task = self._bar.add_task("", total=1)
        self._planned_work: float | None = None
        self._next_update = 0.0

    def __call__(self, study: Study) -> None:
        now = time.monotonic()
        if self._planned_work is None:
            self._planned_work = _estimate_planned_work(study)
            if self._is_live:
                self._bar.start()
            else:
                self._next_update = now + LOG_SECONDS
        if now < self._next_update:
            return
        self._next_update = now + (LIVE_SECONDS if self._is_live else LOG_SECONDS)
        results = study.results
        work = sum(1 / request.rung_denominator for request in results.by_request)
        time_fraction = study.get_elapsed_seconds() / (study.options.time or math.inf)
        done_fraction = min(max(work / self._planned_work, time_fraction), 1)
        parts = [format_count(len(results.latest), "trial"), f"{study.get_elapsed_seconds():.0f} s"]
        if done_fraction:
            parts.append(
                f"about {study.get_elapsed_seconds() * (1 / done_fraction - 1):.0f} s left"
            )
        if results.incumbent:
            parts.append(f"best {results.goal.name} {format_number(results.incumbent.get_score())}")
        if self._is_live:
            self._bar.update(
                self._task, completed=done_fraction, description=", ".join(parts), refresh=True
            )
        else:
            print_line(self._err, ", ".join(parts))

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
