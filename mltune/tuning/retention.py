"""Retains the checkpoints of paused trials and of candidates for the final model."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

from mltune.core.types import Json
from mltune.storage.checkpoints import Checkpoints
from mltune.tuning.results import TrialResult


class Retention:
    """Keeps the best `per_group` complete trials among those with equal `get_group(config)`."""

    def __init__(
        self,
        checkpoints: Checkpoints,
        per_group: int = 1,
        get_group: Callable[[Json], Hashable] = lambda config: None,
    ) -> None:
        self.checkpoints = checkpoints
        self._per_group = per_group
        self._get_group = get_group
        self.paused: dict[int, TrialResult] = {}  # trials that the strategy may yet continue
        self._groups: dict[Hashable, list[tuple[float, int]]] = defaultdict(list)  # (cost, trial)

    @property
    def candidates(self) -> list[int]:
        """The retained complete trials, best first."""
        entries = itertools.chain.from_iterable(self._groups.values())
        return [trial for _, trial in sorted(entries)]

    def admit(self, result: TrialResult, config: Json) -> None:
        self.paused.pop(result.trial, None)
        if result.is_paused:
            self.paused[result.trial] = result
        elif result.status != "complete" or not result.feasible:
            self.checkpoints.delete(result.trial)
        else:
            group = self._groups[self._get_group(config)]
            bisect.insort(group, (result.cost, result.trial))
            if len(group) > self._per_group:
                self.checkpoints.delete(group.pop()[1])

    def drop(self, trials: Iterable[int]) -> None:
        for trial in trials:
            if self.paused.pop(trial, None):
                self.checkpoints.delete(trial)
