"""Projects a config onto a space that may not contain it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from mltune.tuning.space.axis import Axis, is_number

# The distance between two numbers is at most 1.
VALUE_MISMATCH_DISTANCE = 100
TYPE_KEY_WEIGHT = 1e6  # an option with the requested `type` is nearer than any other


class Projection(NamedTuple):
    distance: float
    coordinates: dict[int, float]  # by axis index, for the axes that the config determines


def project_config(node: Any, value: Any) -> Projection:
    """The nearest that `node`, a part of `Space.tree`, comes to `value`."""
    if isinstance(node, dict):
        return _project_mapping(node, value if isinstance(value, Mapping) else {})
    if isinstance(node, Axis):
        return _project_axis(node, value)
    if is_number(node) and is_number(value):
        return Projection(abs(node - value) / (abs(node) + abs(value) or 1), {})
    return Projection(0 if node == value else VALUE_MISMATCH_DISTANCE, {})


def _project_mapping(node: dict[Any, Any], value: Mapping[Any, Any]) -> Projection:
    distances = []
    coordinates: dict[int, float] = {}
    for key, child in node.items():
        if key in value:
            projection = project_config(child, value[key])
            distances.append((TYPE_KEY_WEIGHT if key == "type" else 1) * projection.distance)
            coordinates |= projection.coordinates
    return Projection(sum(distances), coordinates)


def _project_axis(axis: Axis, value: Any) -> Projection:
    if axis.options:
        projections = [project_config(option, value) for option in axis.options]
        index = min(range(len(projections)), key=lambda index: projections[index].distance)
        distance, coordinates = projections[index]
        return Projection(distance, coordinates | {axis.index: axis.to_coordinate(index)})
    if not is_number(value):
        return Projection(0, {})
    return Projection(0, {axis.index: axis.to_coordinate(min(max(value, axis.low), axis.high))})
