"""The `search` section of a spec."""

import math
from typing import Annotated, Any

from pydantic import Field

from mltune.core.options import Count, Duration, Options, Texts

MIN_LAG = 4
LAG_PER_CORE = 2
STOPPING_LIMITS = ("trials", "time", "patience")


class SearchOptions(Options):
    strategy: str = "bayes_halving"
    trials: Count | None = None
    time: Duration | None = None
    patience: Count | None = None
    reduction: Annotated[int, Field(ge=2, le=10)] = 3
    rungs: Annotated[int, Field(ge=1, le=12)] = 4
    grid_points: Annotated[int, Field(ge=2, le=100_000)] = 5
    parallel: Count | None = None
    wait: bool | None = None
    cores: Count | None = None
    trial_timeout: Duration | None = None
    first: tuple[dict[str, Any], ...] | None = None
    warm_start: Texts | None = None

    @property
    def never_waits(self) -> bool:
        """Whether results are used on arrival. A search with only `time` is not deterministic."""
        has_only_time = bool(self.time) and not (self.trials or self.patience or self.parallel)
        return has_only_time if self.wait is None else not self.wait

    @property
    def max_rung_denominator(self) -> int:
        """The `Request.rung_denominator` of the lowest rung."""
        return self.reduction ** (self.rungs - 1)

    def get_lag(self, folds: int) -> int:
        """The number of requests that may be pending while the next one is proposed."""
        return self.parallel or max(MIN_LAG, math.ceil(LAG_PER_CORE * (self.cores or 1) / folds))

    def get_rung_depth(self, rung_denominator: int) -> float:
        """A rung's position on a log scale: 0 for the full budget, 1 for the lowest rung."""
        return math.log(rung_denominator, self.reduction) / max(self.rungs - 1, 1)
