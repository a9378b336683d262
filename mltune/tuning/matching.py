"""Converts a config, possibly a partial one, to the point of a space that produces it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mltune.core.exceptions import SpecKeyError
from mltune.core.formatting import KeyPath, format_key_path, format_list, suggest_name
from mltune.core.jobs import Point
from mltune.core.types import Json
from mltune.tuning.space import Axis, Space

AxisValues = dict[int, float]  # by axis index, encoded as in a `Point`


class ConfigMismatch(Exception):
    """The space cannot produce the config's value at `path`."""

    def __init__(self, path: KeyPath, message: str, matched_keys: int = 0) -> None:
        super().__init__(f"`{format_key_path(path)}` {message}" if path else f"it {message}")
        self.path = path
        self.matched_keys = matched_keys


def find_first_points(space: Space, configs: Iterable[Json] | None) -> list[Point]:
    """The points of `search.first`. Omitted keys take their `default` or their midpoint."""
    return [space.build_point(values) for values in match_first_configs(space, configs)]


def match_first_configs(space: Space, configs: Iterable[Json] | None) -> list[AxisValues]:
    """Raises `SpecKeyError` for an entry of `search.first` that cannot be run as written."""
    matches = []
    for number, config in enumerate(configs or (), 1):
        try:
            matches.append(match_config(space.tree, config))
        except ConfigMismatch as mismatch:
            raise SpecKeyError(("search", "first"), f"in entry {number}, {mismatch}") from None
    return matches


def match_config(node: Any, value: Any, path: KeyPath = ()) -> AxisValues:
    """The axis values with which `node`, a part of `Space.tree`, produces `value`."""
    if isinstance(value, np.generic):  # as in a row of `result.trials`
        value = value.item()
    if isinstance(node, Axis):
        return _match_axis(node, value, path)
    if isinstance(node, dict) and isinstance(value, Mapping):
        return _match_mapping(node, value, path)
    if isinstance(node, list) and isinstance(value, list | tuple) and len(node) == len(value):
        return _match_mapping(dict(enumerate(node)), dict(enumerate(value)), path)
    if not is_same_value(node, value):
        raise ConfigMismatch(path, f"is {value!r}, but the space has {_format_node(node)}.")
    return {}


def is_same_value(left: object, right: object) -> bool:
    """Equality, except that True is not 1."""
    if left is right:
        return True
    return isinstance(left, bool) == isinstance(right, bool) and _is_true(left == right)


def _is_true(comparison: object) -> bool:
    """False for an elementwise comparison of arrays."""
    return isinstance(comparison, bool | np.bool) and bool(comparison)


def _match_mapping(node: dict[Any, Any], value: Mapping[Any, Any], path: KeyPath) -> AxisValues:
    values: AxisValues = {}
    mismatches = []
    matched_keys = 0
    for key, child in value.items():
        try:
            if key not in node:
                hint = suggest_name(key, map(str, node))
                raise ConfigMismatch((*path, key), f"is not a key of the space. {hint}")
            values |= match_config(node[key], child, (*path, key))
            matched_keys += 1
        except ConfigMismatch as mismatch:
            mismatches.append(mismatch)
            matched_keys += mismatch.matched_keys
    if mismatches:
        mismatches[0].matched_keys = matched_keys
        raise mismatches[0]
    return values


def _match_axis(axis: Axis, value: Any, path: KeyPath) -> AxisValues:
    if not axis.options:
        if not axis.contains(value):
            raise ConfigMismatch(path, f"is {value!r}, which is not in {axis.to_dict()}.")
        return {axis.index: int(value) if axis.is_integer else float(value)}
    mismatches = []
    for index in sorted(range(len(axis.options)), key=lambda index: index != axis.default):
        try:
            return match_config(axis.options[index], value, path) | {axis.index: index}
        except ConfigMismatch as mismatch:
            mismatches.append(mismatch)
    # The option that matches most keys is the one that the user meant.
    closest = max(mismatches, key=lambda mismatch: mismatch.matched_keys)
    if closest.matched_keys:
        raise closest
    raise ConfigMismatch(path, f"is {value!r}, but the space has {_format_node(axis)}.")


def _format_node(node: Any) -> str:
    if isinstance(node, Axis):
        options = format_list(map(_format_node, node.options))
        return f"the options {options}" if node.options else str(node.to_dict())
    if isinstance(node, dict):
        return f"a mapping of {format_list(node)}"
    return f"[{format_list(map(_format_node, node))}]" if isinstance(node, list) else repr(node)
