"""Conversions between configs, points and coordinates in the unit cube."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from mltune.core.formatting import KeyPath, format_key_path
from mltune.core.jobs import Point
from mltune.core.types import Array, Json
from mltune.tuning.space.axis import Axis
from mltune.tuning.space.enumeration import count_points, iter_corner_coordinates, iter_grid_points
from mltune.tuning.space.nearest import project_config
from mltune.tuning.space.parser import parse_space


class Space:
    """`tree` is `config` with an `Axis` for each range, and `axes` lists them, parents first."""

    def __init__(self, config: Any) -> None:
        self.tree, self.axes = parse_space(config)

    def to_config(self, point: Point) -> Any:
        return _substitute_values(self.tree, point)

    def to_point(self, coordinates: Sequence[float] | Array) -> Point:
        """`coordinates` lie in the unit cube, which has one dimension per axis."""
        point: list[float | None] = []
        for axis, coordinate in zip(self.axes, coordinates, strict=True):
            is_active = axis.is_active(point)
            point.append(axis.cast_value(axis.to_value(coordinate)) if is_active else None)
        return tuple(point)

    def build_point(self, values: Mapping[int, float], fallback: Point | None = None) -> Point:
        """The point with `values`, by axis index.

        Any other axis takes its `default`, else its value in `fallback`, else its midpoint.
        """
        point: list[float | None] = []
        for axis in self.axes:
            if not axis.is_active(point):
                point.append(None)
                continue
            candidates = (
                values.get(axis.index),
                axis.default,
                fallback[axis.index] if fallback else None,
                axis.cast_value(axis.to_value(0.5)),
            )
            point.append(next(value for value in candidates if value is not None))
        return tuple(point)

    @property
    def has_defaults(self) -> bool:
        return any(axis.default is not None for axis in self.axes)

    def to_coordinates(self, point: Point) -> Array:
        pairs = zip(self.axes, point, strict=True)
        return np.array(
            [0.5 if value is None else axis.to_coordinate(value) for axis, value in pairs]
        )

    def find_nearest_point(self, config: Json) -> Point:
        """The point closest to `config`. An omitted key takes its midpoint."""
        coordinates = project_config(self.tree, config).coordinates
        return self.to_point([coordinates.get(axis.index, 0.5) for axis in self.axes])

    def count_configs(self, grid_points: int | None = None) -> float:
        """The size of a grid with `grid_points` values per range; by default, of the space."""
        return count_points(self.axes, grid_points)

    def iter_grid(self, grid_points: int) -> Iterator[Point]:
        return iter_grid_points(self.axes, grid_points)

    def iter_corners(self) -> Iterator[Point]:
        """Points for validation, which cover every option and both bounds of every range."""
        return iter(dict.fromkeys(map(self.to_point, iter_corner_coordinates(self.axes))))

    @cached_property
    def tuned_keys(self) -> list[KeyPath]:
        """Paths whose values differ between configs."""
        values_by_path: dict[KeyPath, set[str]] = defaultdict(set)
        for path, leaf in _iter_leaves(self.tree, ()):
            values_by_path[path].add(repr(leaf))
        # A range inside a list belongs to the key that holds the list.
        range_prefixes = {
            axis.path[:length] for axis in self.axes for length in range(len(axis.path) + 1)
        }
        return [
            path
            for path, values in values_by_path.items()
            if len(values) > 1 or path in range_prefixes
        ]

    def get_tuned_values(self, config: Json) -> Json:
        """A config's tuned values by dotted path; None where a key is inactive."""
        values = {}
        for path in self.tuned_keys:
            node: Any = config
            for key in path:
                node = node.get(key) if isinstance(node, dict) else None
            values[format_key_path(path)] = None if isinstance(node, dict) else node
        return values


def _substitute_values(node: Any, point: Point) -> Any:
    if isinstance(node, Axis):
        value: Any = point[node.index]
        return _substitute_values(node.options[value], point) if node.options else value
    if isinstance(node, dict):
        return {key: _substitute_values(child, point) for key, child in node.items()}
    if isinstance(node, list):
        return [_substitute_values(child, point) for child in node]
    return node


def _iter_leaves(node: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _iter_leaves(child, (*path, key))
    elif isinstance(node, Axis) and node.options:
        for option in node.options:
            yield from _iter_leaves(option, path)
    else:
        yield path, node
