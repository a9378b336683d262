"""The prior knowledge of a search: the ranges' defaults, and earlier runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from mltune.core.jobs import Point
from mltune.core.types import Array, Json
from mltune.tuning.matching import AxisValues, ConfigMismatch, match_config
from mltune.tuning.space import Axis, Space, is_number
lazy from mltune.tuning.surrogates.transfer import SourceModel, compute_log_prior  # SciPy

MIN_MODELLED_TRIALS = 5
EDGE_FRACTION = 0.05  # of the interval that an earlier run sampled
MIN_UNEXPLORED_FRACTION = 0.1  # of the new range
# Of a guess's Gaussian after one result, as a fraction of a range.
DEFAULT_DEVIATION = 0.035
SOURCE_DEVIATION = 0.015


class EarlierTrial(NamedTuple):
    config: Json
    cost: float
    depth: float  # 0 if it was trained in full, and up to 1 if it was pruned


EarlierRun = Sequence[EarlierTrial]  # best first


@dataclass(frozen=True)
class Source:
    """An earlier run in the unit cube of this search's space, best trial first."""

    space: Space
    best_point: Point
    coordinates: Array  # (trials, axes); NaN for a key that is inactive or that the run lacked
    costs: Array
    depths: Array

    @classmethod
    def build(cls, space: Space, run: EarlierRun, fallback: Point | None = None) -> Self | None:
        """None if no trial of `run` has a counterpart in `space`."""
        matches = [
            (trial, values) for trial in run if (values := _project(space.tree, trial.config))
        ]
        if not matches:
            return None
        coordinates = np.full((len(matches), len(space.axes)), np.nan)
        for row, (_, values) in zip(coordinates, matches, strict=True):
            for index, value in values.items():
                row[index] = space.axes[index].to_coordinate(value)
        return cls(
            space=space,
            best_point=space.build_point(matches[0][1], fallback),
            coordinates=coordinates,
            costs=np.array([trial.cost for trial, _ in matches]),
            depths=np.array([trial.depth for trial, _ in matches]),
        )

    @cached_property
    def model(self) -> SourceModel | None:
        if len(self.costs) < MIN_MODELLED_TRIALS:
            return None
        return SourceModel(self.space, self.coordinates, self.depths, self.costs)

    def find_centre(self) -> Array:
        """The best trial's coordinates; NaN along each axis whose optimum the run did not enclose.

        That covers a key that was fixed, and a range whose best value was at a former bound.
        """
        best = self.coordinates[0]
        filled = np.where(np.isnan(self.coordinates), best, self.coordinates)
        margin = EDGE_FRACTION * np.ptp(filled, axis=0)
        is_open_below = (best - filled.min(0) <= margin) & (best > MIN_UNEXPLORED_FRACTION)
        is_open_above = (filled.max(0) - best <= margin) & (1 - best > MIN_UNEXPLORED_FRACTION)
        is_ordered = np.array([axis.is_ordered for axis in self.space.axes])
        is_open = np.where(is_ordered, is_open_below | is_open_above, margin == 0)
        centre = np.where(is_open, np.nan, best)
        return best if len(self.costs) == 1 else centre


class Guess(NamedTuple):
    """A point that is believed to be near the optimum."""

    point: Point
    centre: Array  # its coordinates; NaN along the axes about which nothing is believed
    source: Source | None = None

    def compute_log_density(
        self, space: Space, candidates: Array, incumbent: Array, result_count: int
    ) -> Array:
        """(m,) log weights of `candidates`.

        An earlier run's optimum is more precise than a default, so its Gaussian is narrower. It is
        centred on `incumbent`, like a trust region, so that it can follow an optimum that moved.
        """
        growth = math.sqrt(result_count)
        if self.source is None:
            return compute_log_prior(space, self.centre, DEFAULT_DEVIATION * growth, candidates)
        centre = np.where(np.isnan(self.centre), np.nan, incumbent)
        return compute_log_prior(space, centre, SOURCE_DEVIATION * growth, candidates)


@dataclass(frozen=True)
class Prior:
    initial_points: list[Point]  # tried first by a model-based sampler
    user_points: list[Point]  # the same without the models' built-in defaults; for any sampler
    guesses: list[Guess]

    @classmethod
    def build(
        cls, space: Space, first: Sequence[Point], is_explicit: bool, runs: Sequence[EarlierRun]
    ) -> Self:
        """`first` is `search.first` if `is_explicit`, and else the models' built-in defaults."""
        fallback = first[0] if first and not is_explicit else None
        sources = [source for run in runs if (source := Source.build(space, run, fallback))]
        guesses = [Guess(source.best_point, source.find_centre(), source) for source in sources]
        if space.has_defaults:
            centre = [
                math.nan if axis.default is None else axis.to_coordinate(axis.default)
                for axis in space.axes
            ]
            guesses.append(Guess(space.build_point({}, fallback), np.array(centre)))
        guessed_points = [guess.point for guess in guesses]
        if is_explicit:
            points = list(dict.fromkeys([*first, *guessed_points]))
            return cls(points, points, guesses)
        builtin_points = [_apply_defaults(space, point) for point in first]
        points = list(dict.fromkeys(guessed_points + builtin_points))
        return cls(points, guessed_points, guesses)


def _apply_defaults(space: Space, point: Point) -> Point:
    return space.build_point({}, point) if space.has_defaults else point


def _project(node: Any, value: Any) -> AxisValues:
    """Like `match_config`, for a config of another space. It never raises.

    Numbers are clipped to their ranges. Added and removed keys are ignored, and so are fixed
    values, unless they tell the options of a choice apart.
    """
    if isinstance(node, Axis):
        return _project_axis(node, value)
    if isinstance(node, dict) and isinstance(value, dict):
        pairs = [(child, value[key]) for key, child in node.items() if key in value]
    elif isinstance(node, list) and isinstance(value, list):
        pairs = list(zip(node, value, strict=False))
    else:
        return {}
    values: AxisValues = {}
    for child, child_value in pairs:
        values |= _project(child, child_value)
    return values


def _project_axis(axis: Axis, value: Any) -> AxisValues:
    if axis.is_ordered and is_number(value):
        if axis.options:
            distances = [abs(option - value) for option in axis.options]
            return {axis.index: distances.index(min(distances))}
        clipped = min(max(value, axis.low), axis.high)
        return {axis.index: axis.cast_value(axis.to_value(axis.to_coordinate(clipped)))}
    try:
        return match_config(axis, value)
    except ConfigMismatch:
        pass
    # A mapping whose ranges have changed is recognised by its fixed strings, such as `type`.
    for index, option in enumerate(axis.options):
        if isinstance(option, dict) and _has_same_labels(option, value):
            return _project(option, value) | {axis.index: index}
    return {}


def _has_same_labels(node: Any, value: Any) -> bool:
    if isinstance(node, dict):
        return isinstance(value, dict) and all(
            _has_same_labels(child, value[key]) for key, child in node.items() if key in value
        )
    return not isinstance(node, str) or node == value
