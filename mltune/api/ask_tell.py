"""A Bayesian search whose loop belongs to the caller."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import numpy as np
lazy import pandas as pd

from mltune.core.exceptions import InputError, MltuneError
from mltune.core.jobs import Outcome, Request
from mltune.core.options import validate_options
from mltune.core.types import Json
from mltune.tuning.history import History, SearchContext
from mltune.tuning.matching import find_first_points
from mltune.tuning.options import SearchOptions
from mltune.tuning.samplers.base import BAYES
from mltune.tuning.space import Space
from mltune.tuning.surrogates.prior import EarlierRun
lazy from mltune.run.warm_start import RunDirectories, read_earlier_run, resolve_run_directories

SIGNS = {"minimize": 1, "maximize": -1}


@dataclass(frozen=True, eq=False)
class Trial:
    """A config to evaluate. Trials are numbered from 1."""

    number: int
    config: Json


class Study:
    """Proposes configs with `ask`, and learns their values from `tell`.

    Several trials may be outstanding, and may be told in any order. The same sequence of calls
    gives the same configs. A study lives in memory, and is not thread-safe.

    Args:
        space: A dict with ranges, such as `{"lr": {"log": [1e-5, 1]}}`.
        direction: Whether lower or higher values are better.
        seed: Seeds the proposals.
        first: Configs to propose first.
        warm_start: Directories of earlier runs to learn from.

    Raises:
        InputError: If an argument is invalid.
    """

    def __init__(
        self,
        space: Mapping[str, Any],
        direction: Literal["minimize", "maximize"] = "minimize",
        *,
        seed: int = 0,
        first: Sequence[Json] = (),
        warm_start: RunDirectories | None = None,
    ) -> None:
        if not isinstance(direction, str) or direction not in SIGNS:
            raise InputError(f'`direction` is {direction!r}; give "minimize" or "maximize".')
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"`seed` is {seed!r}; give an integer, 0 or more.")
        self._space = Space(space)
        if not isinstance(space, Mapping) or not self._space.axes:
            raise InputError('`space` has no range. Write one like {"x": {"uniform": [0, 1]}}.')
        self._sign = SIGNS[direction]
        section = {"strategy": "bayes", "rungs": 1, "parallel": 1, "first": first}
        options = validate_options(SearchOptions, section, ())
        self._history = History(
            space=self._space,
            options=options,
            seed=int(seed),
            first=find_first_points(self._space, options.first),
            context=SearchContext(earlier_runs=self._load_earlier_runs(warm_start)),
        )
        self._values: dict[int, float] = {}  # by trial number

    def _load_earlier_runs(self, warm_start: RunDirectories | None) -> Sequence[EarlierRun]:
        directories = resolve_run_directories(warm_start) if warm_start else []
        return [read_earlier_run(Path(directory), self._space) for directory in directories]

    def ask(self) -> Trial:
        """Proposes a trial that differs from the outstanding ones.

        Returns:
            The trial, with its `number` and `config`.

        Raises:
            MltuneError: If every config of a finite space has been proposed.
        """
        number = self._history.create_trial(BAYES.next_point)
        if number is None:
            raise MltuneError(f"The space is exhausted after {len(self._history.points)} trials.")
        self._history.request(number)
        return Trial(number, self._space.to_config(self._history.get_point(number)))

    def tell(self, trial: Trial | int, value: SupportsFloat | None) -> None:
        """Records the value of a trial.

        Args:
            trial: A result of `ask`, or its number.
            value: The objective value. None, NaN and inf mean that the trial failed.

        Raises:
            InputError: If the trial is not outstanding, or `value` is not a number.
        """
        number = trial.number if isinstance(trial, Trial) else trial
        if not isinstance(number, int | np.integer) or not 1 <= number <= len(self._history.points):
            raise InputError(f"`trial` is {trial!r:.80}, which this study's `ask` did not return.")
        if number in self._values:
            raise InputError(f"Trial {number} already has the value {self._values[number]}.")
        try:
            score = math.nan if value is None else float(value)
        except TypeError, ValueError:
            message = f"`value` is {value!r:.60}; give a number, or None for a failure."
            raise InputError(message) from None
        self._values[number] = score
        is_finite = math.isfinite(score)
        request = Request(int(number))
        cost = self._sign * score if is_finite else math.inf
        self._history.outcomes[request] = Outcome(cost, finished=is_finite)
        self._history.set_revealed([request])

    def _find_best_number(self) -> int:
        numbers = [number for number, value in self._values.items() if math.isfinite(value)]
        if not numbers:
            raise MltuneError("No trial has a value yet. Call `ask`, and then `tell`.")
        return min(numbers, key=lambda number: (self._sign * self._values[number], number))

    @property
    def best_config(self) -> Json:
        """The best trial's config. Raises `MltuneError` until a trial has succeeded."""
        return self._space.to_config(self._history.get_point(self._find_best_number()))

    @property
    def best_value(self) -> float:
        """The best trial's value. Raises `MltuneError` until a trial has succeeded."""
        return self._values[self._find_best_number()]

    @property
    def trials(self) -> pd.DataFrame:
        """A row per trial, best first: `trial`, `status`, `value`, and the tuned keys."""
        columns = ["trial", "status", "value"]
        rows = []
        for number, point in enumerate(self._history.points, 1):
            value = self._values.get(number, math.nan)
            status = "complete" if math.isfinite(value) else "failed"
            tuned = self._space.get_tuned_values(self._space.to_config(point))
            row = {
                "trial": number,
                "status": status if number in self._values else "running",
                "value": value if status == "complete" else math.nan,
            }
            rows.append(row | {f"config.{k}" if k in columns else k: v for k, v in tuned.items()})
        table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=columns)
        return table.sort_values(
            "value", ascending=self._sign > 0, kind="stable", ignore_index=True
        )
