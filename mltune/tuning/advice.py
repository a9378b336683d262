"""Advice on ranges whose best trials lie at a bound."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from mltune.core.formatting import KeyPath, format_key_path
from mltune.core.jobs import Point
from mltune.core.notes import Note
from mltune.core.shell import format_shell_command
from mltune.tuning.space import Axis, Space
from mltune.tuning.space.axis import STEP_TOLERANCE

MIN_TRIAL_COUNT = 10
BEST_TRIAL_COUNT = 3
MAX_BOUND_DISTANCE = 0.06  # as a fraction of the range
# Of a bound of a log range.
INTEGER_WIDENING_FACTOR = 4
REAL_WIDENING_FACTOR = 10

Bound = Literal["low", "high"]


class Continuation(NamedTuple):
    """What is needed to write the command that continues a run over a wider range."""

    run_directory: str
    space_key: KeyPath = ()  # the section of the spec that holds the ranges
    is_python_call: bool = False  # of `minimize` or `maximize`, so there is no spec to run

    def format_instruction(self, axis: Axis) -> str:
        """`axis` is the widened range."""
        if self.is_python_call:
            return f"To continue from this run, pass warm_start=[{self.run_directory!r}]."
        warm_start = f"search.warm_start={self.run_directory}"
        # --set addresses neither list items, nor keys inside a choice, nor keys with a dot or =.
        is_settable = axis.parent is None and all(
            isinstance(key, str) and not {".", "="} & set(key) for key in axis.path
        )
        if not is_settable:
            arguments = format_shell_command("--set", warm_start)
            return f"To continue from this run, edit it and add: {arguments}"
        new_range = f"{format_key_path((*self.space_key, *axis.path))}={_format_range(axis)}"
        spec = f"{self.run_directory}/spec.yaml"
        command = format_shell_command(
            "mltune", "tune", spec, "--set", new_range, "--set", warm_start
        )
        return f"To continue from this run: {command}"


def find_boundary_hits(
    space: Space, ranked: Sequence[Point], continuation: Continuation | None = None
) -> list[Note]:
    """A note for each range that may be too narrow. `ranked` are the scored points, best first."""
    if len(ranked) < MIN_TRIAL_COUNT:
        return []
    notes = []
    for axis in space.axes:
        values = [point[axis.index] for point in ranked[:BEST_TRIAL_COUNT]]
        if axis.kind == "choice" or None in values or axis.low == axis.high:
            continue
        bounds: dict[Bound, float] = {"low": axis.low, "high": axis.high}
        for bound, limit in bounds.items():
            distances = np.abs(axis.to_coordinate(np.array(values)) - axis.to_coordinate(limit))
            if max(distances[0], np.median(distances)) >= MAX_BOUND_DISTANCE:
                continue
            if (widened := _widen_range(axis, bound)) is None:
                continue
            note = (
                f"The best trials are at the {bound} end of `{format_key_path(axis.path)}`. "
                f"If it can go further, try {_format_range(widened)}."
            )
            if continuation is not None:
                note += " " + continuation.format_instruction(widened)
            notes.append(Note.warning(note))
    return notes


def _format_range(axis: Axis) -> str:
    """As YAML. The default is omitted, since the run has found better values."""
    step = "" if axis.step is None else f", step: {axis.step:.10g}"
    return f"{{{axis.kind}: [{axis.low:.10g}, {axis.high:.10g}]{step}}}"


def _widen_range(axis: Axis, bound: Bound) -> Axis | None:
    """None at what is probably a hard limit: 0, a count of 1, or a fraction of 1."""
    is_log = axis.kind.startswith("log")
    factor = INTEGER_WIDENING_FACTOR if axis.is_integer else REAL_WIDENING_FACTOR
    width = axis.high - axis.low
    if bound == "high":
        extension = axis.high * (factor - 1) if is_log else width
        is_fraction = axis.low >= 0 and axis.high <= 1 and axis.kind == "uniform"
        if is_fraction:
            extension = min(extension, 1 - axis.high)
    else:
        extension = axis.low * (1 - 1 / factor) if is_log else width
        if axis.low >= 0:
            minimum = min(axis.low, 1) if axis.is_integer else 0
            extension = min(extension, axis.low - minimum)
    if axis.step is not None:
        extension = axis.step * math.floor(extension / axis.step + STEP_TOLERANCE)
    elif axis.is_integer:
        extension = math.ceil(extension)
    if extension <= 0:
        return None
    if bound == "high":
        return replace(axis, high=axis.high + extension)
    return replace(axis, low=round(axis.low - extension, 12) if axis.step else axis.low - extension)
