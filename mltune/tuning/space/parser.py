"""Parses and validates the ranges of a space."""

import math
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from mltune.config.ranges import RANGE_KINDS, RANGE_MODIFIERS, get_range_kind
from mltune.core import limits
from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, quote_value
from mltune.tuning.space.axis import Axis, ParentOption, is_multiple, is_number

STEPPED_KINDS = ("int", "uniform")
MAX_BOUND_MAGNITUDE = 1e300  # so that `high - low` cannot overflow
MIN_TYPO_SIMILARITY = 0.8


def parse_space(config: Any) -> tuple[Any, list[Axis]]:
    """Returns `config` with each range replaced by an `Axis`, and the axes, parents first."""
    parser = _Parser()
    return parser.parse_node(config, (), None), parser.axes


class _Parser:
    def __init__(self) -> None:
        self.axes: list[Axis] = []

    def parse_node(self, node: Any, path: KeyPath, parent: ParentOption | None) -> Any:
        limits.enforce_limit(limits.SPEC_NESTING, len(path), "levels", path[:3], "Nest less.")
        if isinstance(node, list | tuple):
            return [
                self.parse_node(item, (*path, index), parent) for index, item in enumerate(node)
            ]
        if not isinstance(node, Mapping):
            return node
        if (kind := get_range_kind(node)) is None:
            _raise_if_modifier_misspelled(node, path)
            return {key: self.parse_node(item, (*path, key), parent) for key, item in node.items()}
        index = len(self.axes)
        limits.enforce_limit(limits.SPACE_RANGES, index + 1, "ranges", path, "Tune fewer keys.")
        if "step" in node and kind not in STEPPED_KINDS:
            raise SpecKeyError(path, f"`step` requires an `int` or `uniform` range, not `{kind}`.")
        if kind == "choice":
            return self._parse_choice(node, path, parent)
        self.axes.append(_parse_numeric_range(node, kind, index, path, parent))
        return self.axes[index]

    def _parse_choice(
        self, node: Mapping[str, Any], path: KeyPath, parent: ParentOption | None
    ) -> Axis:
        listed_options = node["choice"]
        if not isinstance(listed_options, list | tuple) or not listed_options:
            message = f"found choice: {quote_value(listed_options)}; give a list of options."
            raise SpecKeyError(path, message)
        options = list({repr(option): option for option in listed_options}.values())
        if all(map(is_number, options)):
            options = sorted(set(options))
        default = _find_default_index(options, node["default"], path) if "default" in node else None
        axis = Axis(
            index=len(self.axes),
            path=path,
            kind="choice",
            low=0,
            high=len(options) - 1,
            parent=parent,
            options=[],
            default=default,
        )
        self.axes.append(axis)  # before the axes inside its options
        for index, option in enumerate(options):
            axis.options.append(self.parse_node(option, path, (axis.index, index)))
        return axis


def _raise_if_modifier_misspelled(node: Mapping[Any, Any], path: KeyPath) -> None:
    if not any(isinstance(node.get(kind), list | tuple) for kind in RANGE_KINDS):
        return
    keys = [key for key in node if key not in (*RANGE_KINDS, *RANGE_MODIFIERS)]
    if len(keys) != 1:
        return
    if matches := get_close_matches(str(keys[0]), RANGE_MODIFIERS, n=1, cutoff=MIN_TYPO_SIMILARITY):
        raise SpecKeyError(path, f"a range has no key `{keys[0]}`. Did you mean `{matches[0]}`?")


def _find_default_index(options: list[Any], default: object, path: KeyPath) -> int:
    """The option that equals `default`, or the only mapping that has all of its items."""
    for index, option in enumerate(options):
        if repr(option) == repr(default) or (
            is_number(option) and is_number(default) and option == default
        ):
            return index
    indices = [
        index
        for index, option in enumerate(options)
        if isinstance(option, Mapping) and isinstance(default, Mapping)
        if default.items() <= option.items()
    ]
    if len(indices) != 1:
        raise SpecKeyError(
            path, f"`default` is {quote_value(default)}; it must identify one option."
        )
    return indices[0]


def _parse_numeric_range(
    node: Mapping[str, Any], kind: str, index: int, path: KeyPath, parent: ParentOption | None
) -> Axis:
    low, high = _parse_bounds(kind, node[kind], path)
    axis = Axis(index, path, kind, low, high, parent, options=[])
    if (step := node.get("step")) is not None:
        if not is_number(step) or not 0 < step < math.inf or (axis.is_integer and step % 1):
            expected = "integer" if axis.is_integer else "number"
            raise SpecKeyError(path, f"`step` is {quote_value(step)}; give a positive {expected}.")
        if not is_multiple(high - low, step):
            last_value = high - (high - low) % step
            message = f"`step` {step:g} does not reach {high:g} from {low:g}"
            raise SpecKeyError(
                path, f"{message}. End the range at {last_value:g} or {last_value + step:g}."
            )
        axis = replace(axis, step=int(step) if axis.is_integer else float(step))
    if (default := node.get("default")) is None:
        return axis
    if not axis.contains(default):
        raise SpecKeyError(
            path, f"`default` is {quote_value(default)}, which is not in {axis.to_dict()}."
        )
    return replace(axis, default=axis.cast_value(default))


def _parse_bounds(kind: str, bounds: object, path: KeyPath) -> tuple[float, float]:
    def build_error(remedy: str) -> SpecKeyError:
        return SpecKeyError(path, f"found {kind}: {bounds!r:.60}; {remedy}.")

    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise build_error(f"give two numbers, as in {{{kind}: [low, high]}}")
    low, high = bounds
    if not all(is_number(bound) and abs(bound) < MAX_BOUND_MAGNITUDE for bound in bounds):
        raise build_error("both bounds must be finite numbers")
    if low > high:
        raise build_error(f"the lower bound comes first: write [{high}, {low}]")
    if kind.startswith("log") and low <= 0:
        raise build_error("a log range needs bounds above 0: start at a small number such as 1e-6")
    if kind.endswith("int") and (low % 1 or high % 1):
        raise build_error("both bounds must be integers; or use `uniform` or `log`")
    return (int(low), int(high)) if kind.endswith("int") else (float(low), float(high))
