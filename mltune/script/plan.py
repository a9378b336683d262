"""A script's spec, checked against its code, with every default filled in."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mltune.core.cpu import count_usable_cores
from mltune.core.exceptions import SpecKeyError
from mltune.core.jobs import Point
from mltune.core.types import Json
from mltune.core.user_code import (
    find_function_file,
    find_referenced_files,
    hash_function,
    hash_source_files,
)
from mltune.script import dependencies
from mltune.script.command import CommandObjective, ExternalFunctionObjective
from mltune.script.function import FunctionObjective
from mltune.script.objective import ScriptObjective
from mltune.script.options import ScriptSpec
from mltune.script.template import split_command
from mltune.script.validation import validate_objective
from mltune.tuning.matching import find_first_points
from mltune.tuning.options import STOPPING_LIMITS, SearchOptions
from mltune.tuning.space import Space
from mltune.tuning.strategies import get_strategy

ONE_TRIAL = {"strategy": "bayes", "trials": 1, "time": None, "patience": None, "warm_start": None}
CONCURRENCY_KEYS = ("cores", "parallel", "wait")  # these follow from the workers


@dataclass(frozen=True)
class ScriptPlan:
    command: str
    spec: ScriptSpec
    space: Space
    workers: int
    function: Callable[..., Any] | None = None  # passed in Python, instead of a file

    @property
    def initial_points(self) -> list[Point]:
        return find_first_points(self.space, self.spec.search.first)

    def hash_code(self) -> dict[str, str]:
        if self.function is not None:
            return {"the function": hash_function(self.function)}
        return hash_script_code(self.spec)

    def find_dependencies(self, spec_file: str | None) -> dict[str, str]:
        """Further files that the program may read, by their digests."""
        if self.function is not None:
            return {}
        options = self.spec.objective
        argv = split_command(options.command or [str(options.function)], ("objective", "command"))
        excluded = [Path(spec_file)] if spec_file else []
        names = [*argv, *options.env.values(), options.template or ""]
        digests = dependencies.find_dependencies(names, Path(options.folder or "."), excluded)
        code = self.hash_code()
        return {name: digest for name, digest in digests.items() if name not in code}

    def find_changed_files(self, digests: dict[str, str]) -> dict[str, str]:
        return dependencies.find_changed_files(digests, Path(self.spec.objective.folder or "."))

    def find_outputs(self, digests: dict[str, str], start_time: float) -> set[str]:
        directory = Path(self.spec.objective.folder or ".")
        changed = dependencies.find_changed_files(digests, directory)
        return dependencies.find_outputs(digests, directory, start_time) | changed.keys()

    def compute_identity(self, code: dict[str, str]) -> str:
        parts = (
            self.command,
            get_identity_keys(self.spec),
            [axis.path for axis in self.space.axes],
            code,
        )
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def build_objective(self, directory: Path | None, on_cluster: bool = False) -> ScriptObjective:
        threads = max(count_usable_cores() // self.workers, 1) if self.workers > 1 else None
        if on_cluster:
            threads = 1
        directory = directory and directory.absolute()
        if self.spec.objective.command is not None:
            return CommandObjective(self.spec, directory, False, threads)
        if self.spec.objective.python or self.spec.objective.preload:
            return ExternalFunctionObjective(self.spec, directory, False, threads)
        isolated = not self.function or bool(threads or self.spec.search.trial_timeout)
        return FunctionObjective(self.spec, directory, isolated, threads, self.function)


def serialize_spec(spec: ScriptSpec) -> Json:
    """A space passed in Python may hold any object."""

    def format_object(value: object) -> object:
        return getattr(value, "__qualname__", None) or str(value)

    values = spec.model_dump(exclude_none=True)
    if spec.objective.maximize_first:
        values["objective"] = {"maximize": spec.objective.maximize} | values["objective"]
    return json.loads(json.dumps(values, default=format_object, skipkeys=True))


def get_identity_keys(spec: ScriptSpec) -> Json:
    sections = serialize_spec(spec)
    for key in (*STOPPING_LIMITS, *CONCURRENCY_KEYS):
        sections["search"].pop(key, None)
    for key in ("folder", "test", "retries", "preload", "isolate"):
        sections["objective"].pop(key, None)
    if spec.objective.maximize_first:
        sections["objective"]["order"] = ["maximize", "minimize"]
    return sections


def hash_script_code(spec: ScriptSpec) -> dict[str, str]:
    options = spec.objective
    directory = Path(spec.objective.folder or ".")
    if options.command is not None:
        paths = find_referenced_files(
            split_command(options.command, ("objective", "command")), directory
        )
        if options.template is not None and (directory / options.template).is_file():
            paths.append(directory / options.template)
        return hash_source_files(paths, directory)
    file = find_function_file(str(options.function), directory, ("objective", "function"))
    return hash_source_files([file] if file else [], directory)


def make_script_plan(
    spec: ScriptSpec, command: str, workers: int, function: Callable[..., Any] | None = None
) -> ScriptPlan:
    options = spec.objective
    search = spec.search
    try:
        space = Space(spec.space)
    except SpecKeyError as error:
        raise SpecKeyError(("space", *error.path), error.message) from None
    if command == "tune" and not space.axes:
        raise SpecKeyError(("space",), "this has no range. Write one like `x: {uniform: [0, 1]}`.")
    goal = options.goal  # raises for a malformed condition
    fields = validate_objective(options, space)
    find_first_points(space, search.first)  # raises for a config that is not in the space
    if "budget" in fields - spec.space.keys() and not options.budget:
        raise SpecKeyError(("objective",), "{budget} needs the full budget, such as `budget: 27`.")
    update: Json = {}
    if "strategy" not in search.model_fields_set:
        prunes = options.budget and not goal.secondary
        update["strategy"] = "bayes_stopping" if prunes else "bayes"
    elif not options.budget and get_strategy(search).schedule.prunes:
        logging.getLogger("mltune").warning("With no `budget`, no trial is pruned: each runs once.")
    if options.budget and "rungs" not in search.model_fields_set:
        stops = get_strategy(search.model_copy(update=update)).schedule.follows_curves
        # What can be stopped at any unit need not pause.
        update["rungs"] = (
            1 if stops and "budget" not in fields else _count_rungs(search, options.budget)
        )
    if search.parallel is None and search.wait is None:
        # Scripts take unequal times, so several workers stay busy only if no result is waited for.
        update |= {"parallel": 1} if workers == 1 else {"wait": False}
    search = search.model_copy(update=update | (ONE_TRIAL if command == "train" else {}))
    spec = spec.model_copy(update={"search": get_strategy(search).resolve_options(search, space)})
    return ScriptPlan(command, spec, space, workers, function)


def _count_rungs(search: SearchOptions, budget: int) -> int:
    reduction = search.reduction
    # One unit does not justify a process, and is too noisy for pruning.
    lowest = reduction if budget >= reduction**2 else 1
    return sum(lowest * reduction**rung <= budget for rung in range(search.rungs))
