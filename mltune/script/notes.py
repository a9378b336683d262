"""What a script's search tells the user, besides its scores."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mltune.core.formatting import format_count, format_key_path, format_number
from mltune.core.jobs import Point
from mltune.core.types import Array
from mltune.script.import_profile import load_preload_hint
from mltune.script.metrics.store import InferredMetric
from mltune.script.objective import WORKERS_DIRECTORY
from mltune.script.options import ObjectiveOptions
from mltune.script.template import format_value
from mltune.script.trial_directory import TrialDirectory
from mltune.tuning.results import Results, TrialResult
from mltune.tuning.space import Space

CODE_CHANGED = "The code changed during the search, so its trials may not compare."
SHOWN_LINE_LENGTH = 200
_BAR_GLYPHS = re.compile(r"([█━]{3})[█━]+")
MIN_BEST_STEP_GAIN = 0.02  # relative to the best trial's score


def describe_metric(name: str, run_directory: Path, shows_steps: bool) -> str | None:
    """The lines that the metric was inferred from."""
    if (inferred := InferredMetric.load(run_directory)) is None:
        return None
    steps = format_count(inferred.step_count, "step")
    verification = ", which agrees with the budget" if inferred.pattern.is_verified else ""
    lines = [f"Read {name} from {inferred.pattern.stream}: {steps}{verification}."]
    samples = inferred.samples if shows_steps else inferred.samples[-1:]
    for unit, value, text in samples:
        compact_text = " ".join(_BAR_GLYPHS.sub(r"\1", text).split())
        line = "".join(filter(str.isprintable, compact_text))[-SHOWN_LINE_LENGTH:]
        lines.append(f"  step {unit:g}: {value:g} from `{line}`")
    return "\n".join(lines)


def describe_trial_files(options: ObjectiveOptions, run_directory: Path) -> Iterator[str]:
    inferred = InferredMetric.load(run_directory)
    if inferred and inferred.counts_units and not inferred.pattern.is_verified:
        yield (
            f"No trial was pruned, because no curve of {options.goal.name} reached "
            f"objective.budget: it is {options.budget}, and the first trial reported "
            f"{format_count(inferred.step_count, 'step')}."
        )
    hint = load_preload_hint(TrialDirectory.for_trial(run_directory, 1).path)
    if hint and not options.preload:
        yield hint
    if any(TrialDirectory.for_trial(run_directory, WORKERS_DIRECTORY).path.glob("*/")):
        yield (
            "Each worker ran in a mirror of the working directory. The files that trials wrote "
            f"there are in the run's trials/{WORKERS_DIRECTORY}."
        )


def describe_failing_options(
    space: Space, points: Sequence[Point], results: Results
) -> Iterator[str]:
    """A note for each option of a choice with which every trial failed, while others did not."""
    for axis in space.axes:
        by_option: dict[float, list[TrialResult]] = defaultdict(list)
        for trial, result in sorted(results.latest.items()):
            if axis.options and (option := points[trial - 1][axis.index]) is not None:
                by_option[option].append(result)
        failing = [
            trials
            for trials in by_option.values()
            if all(result.status == "failed" for result in trials)
        ]
        for trials in failing if len(failing) < len(by_option) else ():
            value: Any = results.configs[trials[0].trial]
            for key in axis.path:
                value = value.get(key) if isinstance(value, dict) else value[key]
            yield (
                f"Every trial with `{format_key_path(axis.path)}` = `{format_value(value)}` failed "
                f"({format_count(len(trials), 'trial')}), so that alternative was not compared. "
                f"Trial {trials[0].trial}: {trials[0].note}"
            )


def describe_best_step(results: Results, curves: Mapping[tuple[int, int], Array]) -> Iterator[str]:
    """A hint if some trial's best step is clearly better than the best trial's last one."""
    if (best_result := results.best_trial) is None:
        return
    costs = {
        trial: float(np.nanmin(results.goal.sign * curve[:, 2]))
        for (trial, _), curve in curves.items()
        if np.isfinite(curve[:, 2]).any() and results.latest[trial].feasible
    }
    trial = min(costs, key=costs.__getitem__, default=None)
    if trial is not None and costs[trial] < best_result.cost - MIN_BEST_STEP_GAIN * abs(
        best_result.cost
    ):
        yield (
            f"Trials are scored by their last step, but trial {trial} reached "
            f"{format_number(results.goal.sign * costs[trial])} at an earlier one. "
            "If the script keeps its best step, as early stopping does, set "
            "`objective.score: best`."
        )
