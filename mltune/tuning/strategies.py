"""Search strategies. A new one is a sampler and a schedule, and an entry in `STRATEGIES`."""

from collections.abc import Iterator
from typing import NamedTuple

from mltune.core import limits
from mltune.core.options import get_registered
from mltune.tuning.history import History, Steps
from mltune.tuning.options import SearchOptions
from mltune.tuning.portfolio import PORTFOLIO
from mltune.tuning.repeats import add_repeats
from mltune.tuning.samplers.base import BAYES, GRID, RANDOM, Sampler
from mltune.tuning.schedulers import (
    HALVING,
    HYPERBAND,
    ONE_BY_ONE,
    SMALL_BRACKETS,
    STOPPING,
    Bracket,
    Schedule,
)
from mltune.tuning.space import Space

DEFAULT_TRIALS = 50


class Strategy(NamedTuple):
    sampler: Sampler
    schedule: Schedule

    def generate_steps(self, history: History) -> Steps:
        plan = self.iter_brackets(history.options, history.space)
        steps = self.schedule.steps(history, self.sampler, plan)
        return add_repeats(steps, history) if history.context.repeats > 1 else steps

    def iter_brackets(self, options: SearchOptions, space: Space) -> Iterator[Bracket]:
        return self.schedule.iter_brackets(options, space.count_configs())

    def count_configs(self, options: SearchOptions, space: Space) -> float:
        """The number of configs that the sampler can propose."""
        return space.count_configs(options.grid_points if self.sampler.on_grid else None)

    def resolve_options(self, options: SearchOptions, space: Space) -> SearchOptions:
        """Validates `options`, and sets `trials` if nothing else would end the search."""
        if self.sampler.on_grid:
            size = self.count_configs(options, space)
            remedy = "Lower `grid_points`, or use `bayes`."
            limits.enforce_limit(limits.GRID_POINTS, size, "grid points", _STRATEGY_KEY, remedy)
        is_bounded = (
            options.trials or options.time or self.sampler.on_grid or self.schedule.is_finite
        )
        return options if is_bounded else options.model_copy(update={"trials": DEFAULT_TRIALS})


_STRATEGY_KEY = ("search", "strategy")
STRATEGIES = {
    "grid": Strategy(GRID, ONE_BY_ONE),
    "random": Strategy(RANDOM, ONE_BY_ONE),
    "halving": Strategy(RANDOM, HALVING),
    "hyperband": Strategy(RANDOM, HYPERBAND),
    "bayes": Strategy(BAYES, ONE_BY_ONE),
    "bayes_halving": Strategy(BAYES, SMALL_BRACKETS),
    "bayes_stopping": Strategy(BAYES, STOPPING),
    "portfolio": Strategy(PORTFOLIO, ONE_BY_ONE),
}


def get_strategy(options: SearchOptions) -> Strategy:
    return get_registered(STRATEGIES, options.strategy, _STRATEGY_KEY)
