"""Draws points that a search has not tried, from a grid or at random."""

from collections.abc import Container, Iterator

import numpy as np

from mltune.core.jobs import Point
from mltune.tuning.space.space import Space

MAX_ENUMERATED_POINTS = 200_000
# Attempts of rejection sampling. A space that can be enumerated then falls back to that.
SMALL_SPACE_ATTEMPTS = 50
LARGE_SPACE_ATTEMPTS = 10_000


class UntriedPoints:
    """Both methods return None once the space is exhausted. `tried` may only grow."""

    def __init__(self, space: Space, grid_points: int) -> None:
        self._space = space
        self._grid_points = grid_points
        self._is_enumerable = space.count_configs() <= MAX_ENUMERATED_POINTS
        self._grid: Iterator[Point] | None = None
        self._remaining: list[Point] = []

    def draw_grid_point(self, tried: Container[Point]) -> Point | None:
        self._grid = self._grid or self._space.iter_grid(self._grid_points)
        return next((point for point in self._grid if point not in tried), None)

    def draw_random_point(self, tried: Container[Point], rng: np.random.Generator) -> Point | None:
        space = self._space
        for _ in range(SMALL_SPACE_ATTEMPTS if self._is_enumerable else LARGE_SPACE_ATTEMPTS):
            if (point := space.to_point(rng.random(len(space.axes)))) not in tried:
                return point
        if not self._is_enumerable:
            return None
        candidates = self._remaining or space.iter_grid(MAX_ENUMERATED_POINTS)
        self._remaining = [point for point in candidates if point not in tried]
        return self._remaining[rng.integers(len(self._remaining))] if self._remaining else None
