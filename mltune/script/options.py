"""A spec that has an `objective` in place of a table."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import quote_value
from mltune.core.options import Count, NonNegativeInt, Options, Text, Texts, validate_options
from mltune.core.requirements import Requirement
from mltune.core.types import Json
from mltune.tuning.objective import Goal
from mltune.tuning.options import SearchOptions
from mltune.tuning.strategies import get_strategy

Command = str | tuple[Text, ...]


class MetricSource(Options):
    """An entry of `objective.metrics`."""

    regex: str | None = None
    file: str | None = None
    column: Text | None = None


class ObjectiveOptions(Options):
    command: Command | None = None
    function: str | None = None
    minimize: Texts = ()
    maximize: Texts = ()
    budget: Count | None = None
    require: Texts = ()
    test: Command | None = None
    env: dict[str, Text] = Field(default={})
    folder: str | None = None
    # These default to None, so that a spec that omits them keeps its identity.
    metrics: dict[str, MetricSource] | None = None
    score: Literal["last", "best"] | None = None
    template: str | None = None
    repeats: Count | None = None
    retries: NonNegativeInt | None = None
    isolate: bool | None = None
    python: str | None = None
    preload: Texts | None = None
    _maximize_first: bool = False  # `maximize` is written before `minimize`

    @property
    def maximize_first(self) -> bool:
        return self._maximize_first

    @property
    def goal(self) -> Goal:
        minimized = [(name, 1) for name in self.minimize]
        maximized = [(name, -1) for name in self.maximize]
        first, *others = maximized + minimized if self.maximize_first else minimized + maximized
        constraints = (Requirement.parse(text, "objective.require") for text in self.require)
        return Goal(*first, tuple(others), tuple(constraints), repeats=self.repeats or 1)


class ScriptSpec(Options):
    seed: Annotated[int, Field(ge=0)] = 0
    objective: ObjectiveOptions
    space: dict[str, Any] = Field(default={})
    search: SearchOptions


def _validate_metric_source(name: str, section: object) -> None:
    key = ("objective", "metrics", name)
    source = validate_options(MetricSource, section, key)
    if (source.regex is None) == (source.file is None):
        raise SpecKeyError(key, "give either `regex` or `file`.")
    if source.regex is None:
        return
    if source.column is not None:
        raise SpecKeyError((*key, "column"), "`column` requires `file`. Remove it.")
    try:
        group_count = re.compile(source.regex).groups
    except re.error as error:
        raise SpecKeyError(
            (*key, "regex"), f"{quote_value(source.regex)} is invalid: {error}."
        ) from None
    if group_count != 1:
        message = f"{quote_value(source.regex)} has {group_count} capturing groups"
        raise SpecKeyError((*key, "regex"), f"{message}. Put exactly one around the number.")


def _parse_objective(section: Any) -> ObjectiveOptions:
    if isinstance(section, dict) and isinstance(section.get("metrics"), dict):
        for name, source in section["metrics"].items():
            _validate_metric_source(name, source)
    objective = validate_options(ObjectiveOptions, section, ("objective",))
    if objective.minimize and objective.maximize:
        keys = list(section)
        objective._maximize_first = keys.index("maximize") < keys.index("minimize")
    return objective


def parse_script_spec(values: Json) -> ScriptSpec:
    objective = _parse_objective(values["objective"])
    search = validate_options(SearchOptions, values.get("search", {}), ("search",))
    if (objective.command is None) == (objective.function is None):
        raise SpecKeyError(("objective",), "give a `command` or a `function`, and not both.")
    if not (names := objective.minimize + objective.maximize) or len(set(names)) < len(names):
        message = (
            "name each number to tune once, as in `minimize: val_loss` or `maximize: accuracy`."
        )
        raise SpecKeyError(("objective",), message)
    get_strategy(search)
    return validate_options(ScriptSpec, values | {"objective": objective, "search": search}, ())
