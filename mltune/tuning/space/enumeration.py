"""Counts and enumerates the points of a space."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mltune.core.jobs import Point
from mltune.tuning.space.axis import Axis, ParentOption

MAX_OPTION_COMBINATIONS = 300
CORNER_COORDINATES = (0.0, 0.37, 1.0)  # both bounds, and an arbitrary interior value


def count_points(axes: Sequence[Axis], grid_points: int | None) -> float:
    """The size of a grid with `grid_points` values per range; of the full space if it is None."""
    children: dict[ParentOption | None, list[Axis]] = defaultdict(list)
    for axis in axes:
        children[axis.parent].append(axis)

    def count_subspace(parent: ParentOption | None) -> float:
        return math.prod(float(count_values(axis)) for axis in children[parent])

    def count_values(axis: Axis) -> float:
        if axis.options:
            return sum(count_subspace((axis.index, index)) for index in range(len(axis.options)))
        return len(axis.list_grid_values(grid_points)) if grid_points else axis.value_count

    return count_subspace(None)


def iter_grid_points(axes: Sequence[Axis], grid_points: int) -> Iterator[Point]:
    grid_values = [axis.list_grid_values(grid_points) for axis in axes]

    def extend_prefix(prefix: Point) -> Iterator[Point]:
        index = len(prefix)
        if index == len(axes):
            yield prefix
            return
        for value in grid_values[index] if axes[index].is_active(prefix) else [None]:
            yield from extend_prefix((*prefix, value))

    return extend_prefix(())


def iter_corner_coordinates(axes: Sequence[Axis]) -> Iterator[list[float]]:
    """Combinations of the categorical options, then every option at least once.

    Each is repeated with all other axes at each of `CORNER_COORDINATES`.
    """
    categorical = [axis for axis in axes if not axis.is_ordered]
    combinations = itertools.product(*(range(len(axis.options)) for axis in categorical))
    selections = [
        dict(zip(categorical, combination, strict=True))
        for combination in itertools.islice(combinations, MAX_OPTION_COMBINATIONS)
    ]
    for axis in axes:
        ancestors = _select_ancestor_options(axes, axis)
        with_options = [ancestors | {axis: index} for index in range(len(axis.options))]
        selections += with_options or [ancestors]
    for selection in {tuple(selection.items()): selection for selection in selections}.values():
        for coordinate in CORNER_COORDINATES:
            yield [
                axis.to_coordinate(selection[axis]) if axis in selection else coordinate
                for axis in axes
            ]


def _select_ancestor_options(axes: Sequence[Axis], axis: Axis) -> dict[Axis, int]:
    """The option of each enclosing choice that makes `axis` active."""
    options = {}
    while axis.parent:
        parent_index, option = axis.parent
        axis = axes[parent_index]
        options[axis] = option
    return options
