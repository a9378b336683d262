"""Searching any Python function, with the same study as a table or a command."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import pandas as pd

from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError, MltuneError
from mltune.core.types import Json
from mltune.run.directory import PathLike
from mltune.run.kind import RunRequest
from mltune.run.session import Session
from mltune.run.warm_start import RunDirectories, resolve_run_directories
from mltune.script.function import UNNAMED
from mltune.script.options import parse_script_spec
from mltune.script.plan import make_script_plan
from mltune.script.record import ScriptRecord
from mltune.script.session import ScriptKind
from mltune.tuning.space import Space

Function = Callable[[dict[str, Any]], Any]
Names = str | Sequence[str]


@dataclass(frozen=True)
class SearchResult:
    """The result of `minimize` or `maximize`.

    Attributes:
        best_config: The config of the best trial.
        best_value: Its objective value.
        stop_reason: Why the search ended, such as "trials" or "time".
    """

    best_config: Json
    best_value: float
    stop_reason: str
    _record: ScriptRecord = field(repr=False)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row per trial, best first."""
        record = self._record
        unused = ["validation_sd", "train", UNNAMED]
        if not record.spec.objective.budget:
            unused.append("budget")
        table = record.trials.drop(columns=unused, errors="ignore")
        # The score as reported, even if it is not finite; under `repeats`, the mean over seeds.
        values = [
            result.get_score()
            if result.seed_count > 1
            else result.folds[0].scores.get("validation")
            for result in record.ranked
        ]
        return table.assign(validation=values).rename(columns={"validation": UNNAMED})

    @property
    def pareto(self) -> pd.DataFrame:
        """The rows of `trials` that are on the Pareto front."""
        front = [result.trial for result in self._record.results.get_pareto_front()]
        return self.trials[self.trials["trial"].isin(front)]

    @property
    def notes(self) -> list[str]:
        """Warnings about the search, such as a best value at the bound of its range."""
        return [note.message for note in self._record.summary.notes]


def minimize(
    function: Function,
    space: Mapping[str, Any],
    strategy: str | None = None,
    trials: int | None = 50,
    seed: int = 0,
    *,
    budget: int | None = None,
    workers: int = 1,
    out: PathLike | None = None,
    objective: Names = UNNAMED,
    require: Names = (),
    repeats: int | None = None,
    warm_start: RunDirectories | None = None,
    **search: Any,
) -> SearchResult:
    """Finds a config of `space`, a dict with ranges, at which `function(config)` is lowest.

    A call that raises or returns no finite number is recorded as failed, and the search continues.

    Args:
        function: Returns a number or a dict of numbers, or yields one per unit of `budget`.
        space: A dict with ranges, such as `{"lr": {"log": [1e-5, 1]}}`.
        strategy: The search strategy. By default Bayesian, with pruning if there is a `budget`.
        trials: The maximum number of trials, or None for no limit.
        seed: Seeds the proposals.
        budget: The number of values that a fully trained config yields.
        workers: The number of concurrent calls.
        out: A run directory, which makes the search resumable. By default, nothing is written.
        objective: The key of the returned dict to optimize; several give a Pareto front.
        require: Conditions on the returned values, such as `"latency<5"`.
        repeats: The number of calls for a leading config, which is scored by their mean.
        warm_start: The `out` directories of earlier searches to learn from.
        **search: Further keys of a spec's `search` section, such as `time` and `patience`.

    Returns:
        The best config, its value and all trials.

    Raises:
        InputError: If an argument is invalid, or `out` holds a different run.
        MltuneError: If no call succeeds, or none meets `require`.
    """
    section = {"minimize": objective, "budget": budget, "require": require, "repeats": repeats}
    keys = {
        "strategy": strategy,
        "trials": trials,
        "warm_start": resolve_run_directories(warm_start) if warm_start else None,
    } | search
    return _run_search(function, space, seed, section, keys, workers, out)


def maximize(
    function: Function,
    space: Mapping[str, Any],
    strategy: str | None = None,
    trials: int | None = 50,
    seed: int = 0,
    *,
    budget: int | None = None,
    workers: int = 1,
    out: PathLike | None = None,
    objective: Names = UNNAMED,
    require: Names = (),
    repeats: int | None = None,
    warm_start: RunDirectories | None = None,
    **search: Any,
) -> SearchResult:
    """Finds the highest value. The arguments, result and errors are those of `minimize`."""
    section = {"maximize": objective, "budget": budget, "require": require, "repeats": repeats}
    keys = {
        "strategy": strategy,
        "trials": trials,
        "warm_start": resolve_run_directories(warm_start) if warm_start else None,
    } | search
    return _run_search(function, space, seed, section, keys, workers, out)


def _run_search(
    function: Function,
    space: Mapping[str, Any],
    seed: int,
    objective: Json,
    search: Json,
    workers: int,
    out: PathLike | None,
) -> SearchResult:
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"`seed` is {seed!r}; give a whole number, 0 or more.")
    if not callable(function):
        raise InputError(f"The first argument must be a function of a config, not {function!r}.")
    if not isinstance(space, Mapping) or not Space(space).axes:
        raise InputError('The space has no range. Write one like {"x": {"uniform": [0, 1]}}.')
    if not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"`workers` is {workers!r}; give 1 or more.")
    name = getattr(function, "__name__", "function")
    objective = {key: value for key, value in objective.items() if value is not None}
    sections = {"objective": objective | {"function": name}}
    sections["search"] = {key: value for key, value in search.items() if value is not None}
    spec = parse_script_spec(sections).model_copy(update={"space": dict(space), "seed": int(seed)})
    output_directory = None if out is None else Path(out)
    request = RunRequest("tune", SpecDocument({}), output_directory=output_directory)
    kind = ScriptKind(request, make_script_plan(spec, "tune", workers, function))
    try:
        record = cast(ScriptRecord, Session(kind).run())
    except MltuneError as error:
        raise error from getattr(kind.objective, "first_error", None)
    best = record.ranked[0]
    return SearchResult(
        best_config=record.get_config(best.trial),
        best_value=best.get_score(),
        stop_reason=record.state.stop_reason,
        _record=record,
    )
