"""Samplers, which choose the point of the next trial."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mltune.core.jobs import Point
from mltune.tuning.history import History
lazy from mltune.tuning.samplers.bayes import propose  # SciPy's optimisers are slow to import


class Sampler(NamedTuple):
    next_point: Callable[[History], Point | None]  # None once the space is exhausted
    model_based: bool = False  # it fits a surrogate, and so needs results
    on_grid: bool = False


def _sample_surrogate(history: History) -> Point | None:
    return propose(history)


def _find_untried(history: History, points: Sequence[Point]) -> Point | None:
    return next((point for point in points if point not in history.tried), None)


def _sample_grid(history: History) -> Point | None:
    return _find_untried(history, history.prior.user_points) or history.draw_grid_point()


def _sample_random(history: History) -> Point | None:
    return _find_untried(history, history.prior.user_points) or history.draw_random_point()


GRID = Sampler(_sample_grid, on_grid=True)
RANDOM = Sampler(_sample_random)
BAYES = Sampler(_sample_surrogate, model_based=True)
