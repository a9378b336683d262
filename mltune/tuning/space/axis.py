"""One range of a space, and its mapping to the unit interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mltune.core.formatting import KeyPath
from mltune.core.types import Json

STEP_TOLERANCE = 1e-9  # in steps; absorbs the rounding error of decimal fractions

type ParentOption = tuple[int, int]  # the index of a choice's axis, and of one of its options


def is_multiple(distance: float, step: float) -> bool:
    return abs(math.remainder(distance, step)) <= STEP_TOLERANCE * step


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


@dataclass(frozen=True, eq=False)
class Axis:
    """One range. A choice is the integer range of the indices of its options.

    Integer k covers the interval from k - 1/2 to k + 1/2, on the linear or the log scale, so the
    bounds are sampled as often as their neighbours.
    """

    index: int
    path: KeyPath
    kind: str
    low: float
    high: float
    parent: ParentOption | None  # the axis is active only if this option is selected
    options: list[Any]
    step: float | None = None  # the spacing of a linear range's values, starting at `low`
    default: float | None = None  # the user's prior, encoded as in a `Point`

    @property
    def is_discrete(self) -> bool:
        return self.is_integer or self.step is not None

    @property
    def value_count(self) -> float:
        if self.is_discrete or self.low == self.high:
            return round((self.high - self.low) / (self.step or 1)) + 1
        return math.inf

    @property
    def is_integer(self) -> bool:
        return self.kind not in ("uniform", "log")

    @property
    def is_ordered(self) -> bool:
        return self.kind != "choice" or all(map(is_number, self.options))

    def is_active(self, point: Sequence[float | None]) -> bool:
        """`point` needs only the values of the preceding axes."""
        return self.parent is None or point[self.parent[0]] == self.parent[1]

    @cached_property
    def _scaled_bounds(self) -> tuple[float, float]:
        margin = (self.step or 1) / 2 if self.is_discrete else 0.0
        return self._to_scale(self.low - margin), self._to_scale(self.high + margin)

    def _to_scale(self, value: Any) -> Any:
        return np.log(value) if self.kind.startswith("log") else value

    def to_value(self, coordinate: Any) -> Any:
        start, end = self._scaled_bounds
        value = start + coordinate * (end - start)
        value = np.exp(value) if self.kind.startswith("log") else value
        if self.step is not None:
            value = self._round_to_step(value)
        elif self.is_integer:
            value = np.floor(value + 0.5)
        return np.minimum(np.maximum(value, self.low), self.high)

    def _round_to_step(self, value: Any) -> Any:
        assert self.step is not None
        return self.low + self.step * np.floor((value - self.low) / self.step + 0.5)

    def to_coordinate(self, value: Any) -> Any:
        start, end = self._scaled_bounds
        return (self._to_scale(value) - start) / ((end - start) or 1.0)

    def cast_value(self, value: float) -> float:
        if self.is_integer:
            return int(value)
        if self.step is not None and abs(value) < STEP_TOLERANCE * self.step:
            value = 0.0  # -0.3 + 3 * 0.1 is 5.6e-17
        # Ten digits hide the noise of exp(log(x)), so that a grid shows 0.01 and not 0.0099...
        return min(max(float(f"{value:.10g}"), self.low), self.high)

    def list_grid_values(self, max_count: int) -> Sequence[float]:
        """Every option of a choice, else at most `max_count`, including both bounds."""
        if self.kind == "choice" or (self.is_discrete and self.value_count <= max_count):
            indices = range(int(self.value_count))
            return [self.cast_value(self.low + index * (self.step or 1)) for index in indices]
        spacing = np.geomspace if self.kind.startswith("log") else np.linspace
        values = spacing(self.low, self.high, max_count if self.low < self.high else 1)
        if self.step is not None:
            values = self._round_to_step(values)
        return list(
            dict.fromkeys(map(self.cast_value, np.round(values) if self.is_integer else values))
        )

    def contains(self, value: Any) -> bool:
        """Whether a numeric range can produce `value`."""
        if not is_number(value) or not self.low <= value <= self.high:
            return False
        return not self.is_discrete or is_multiple(value - self.low, self.step or 1)

    def to_dict(self) -> Json:
        """A numeric range as it is written in a spec."""
        modifiers = {"step": self.step, "default": self.default}
        present = {key: value for key, value in modifiers.items() if value is not None}
        return {self.kind: [self.low, self.high]} | present
