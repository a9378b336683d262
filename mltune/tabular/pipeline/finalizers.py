"""Methods that build the final model from trials. A new one is an entry in `FINALIZERS`."""

from collections.abc import Callable
from typing import NamedTuple

from mltune.core.types import Array
from mltune.tabular.pipeline.ensemble import (
    Candidates,
    Combiner,
    EnsembleSelector,
    select_ensemble_weights,
)

UNIFORM_WEIGHT_FRACTION = 0.05


class Finalizer(NamedTuple):
    description: str
    # Whether members are refitted on all rows, given whether that is advisable for an ensemble.
    refits: Callable[[bool], bool]
    # Returns each candidate's weight and a combiner. If None, the best trial is used alone.
    select_ensemble: EnsembleSelector | None = None


def _select_positive_weights(candidates: Candidates) -> tuple[Array, Combiner]:
    """Shrink the selected weights towards uniform ones, so that no candidate is dropped."""
    weights, combiner = select_ensemble_weights(candidates)
    uniform_weight = UNIFORM_WEIGHT_FRACTION / len(weights)
    return (1 - UNIFORM_WEIGHT_FRACTION) * weights + uniform_weight, combiner


DEFAULT_FINALIZER = "refit"
WITHOUT_REFIT = "best"
ALL_TRIALS = "all"
FINALIZERS = {
    "refit": Finalizer("the best trial, refitted on training and validation rows", lambda _: True),
    "best": Finalizer("the best trial as it was validated", lambda _: False),
    "ensemble": Finalizer(
        "a weighted ensemble of trials", lambda advisable: advisable, select_ensemble_weights
    ),
    ALL_TRIALS: Finalizer(
        "a weighted ensemble of every trial, refitted on training and validation rows",
        lambda _: True,
        _select_positive_weights,
    ),
}
