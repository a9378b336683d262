"""Pruning thresholds, from the learning curves of earlier trials.

A trial is pruned if it would not beat the incumbent even with the largest remaining improvement of
any reference trial; or, early in its budget, if it is behind both the incumbent and most trials.
"""

import math

import numpy as np

from mltune.core.jobs import Outcome
from mltune.core.types import Array

MAX_REFERENCES = 8  # the best finished trials
MIN_REFERENCES_AT_RUNG = 4
GAP_PERSISTENCE = 0.7  # the fraction of its gap to the incumbent that a pruned trial would retain
# The quantile rule. After `EARLY_FRACTION` of the budget it would prune near-optimal trials.
CUTOFF_QUANTILE = 0.6
MAX_RECENT_TRIALS = 200
EARLY_FRACTION = 1 / 9
GRACE_FACTOR = 3
GRACE_LEVELS = 3

# Small searches. Fractions are of the full budget.
TARGET_FRACTION = 0.4  # the mean that trials may spend; those that are not stopped overshoot it
AMORTIZATION_TRIALS = 12  # the first trial, which is never stopped, is paid for over these
MAX_GRACE_FRACTION = 0.5


def _find_reference_curves(outcomes: list[Outcome]) -> tuple[Array, Array] | None:
    """The references' running minima (trials, units) and final costs (trials,), best first."""
    eligible = (
        outcome for outcome in _select_scored(outcomes) if outcome.finished and outcome.feasible
    )
    if not (best := sorted(eligible, key=lambda outcome: outcome.cost)[:MAX_REFERENCES]):
        return None
    units = max(len(outcome.curve) for outcome in best)
    curves = [np.pad(outcome.curve, (0, units - len(outcome.curve)), "edge") for outcome in best]
    return np.fmin.accumulate(curves, 1), np.array([outcome.cost for outcome in best])


def _select_scored(outcomes: list[Outcome]) -> list[Outcome]:
    return [outcome for outcome in outcomes if outcome.curve and outcome.cost < math.inf]


def _compute_quantile_curve(outcomes: list[Outcome], units: int) -> Array:
    """Per unit, the `CUTOFF_QUANTILE` of the running minima of recent trials that reached it."""
    recent = _select_scored(outcomes)[-MAX_RECENT_TRIALS:]
    reached = np.full((len(recent), units), np.nan)
    for row, outcome in zip(reached, recent, strict=True):
        row[: len(outcome.curve)] = np.fmin.accumulate(outcome.curve[:units])
    ranks = np.rint(CUTOFF_QUANTILE * np.maximum((~np.isnan(reached)).sum(0) - 1, 0)).astype(int)
    return np.sort(reached, 0)[ranks, np.arange(units)]


def _compute_grace_units(trial: int, units: int) -> int:
    """The budget units before a trial can be pruned, as in Hyperband's brackets.

    They are 1/27 of the budget, tripled for every 3rd trial, again for every 9th, and for every
    27th. Those are also the trials that are proposed outside the trust region.
    """
    level = sum((trial - 1) % GRACE_FACTOR**power == 0 for power in range(1, GRACE_LEVELS + 1))
    return max(units // GRACE_FACTOR ** (GRACE_LEVELS - level), 1)


def _compute_extrapolated_cutoffs(curves: Array, final_costs: Array) -> Array:
    """At each unit, the highest cost from which a reference's improvement would still win."""
    units = curves.shape[1]
    margins = (1 - np.arange(1, units + 1) / units) * curves.std(0)
    return (curves - final_costs[:, None]).max(0) + final_costs[0] + margins


@np.errstate(over="ignore", invalid="ignore")
def compute_cutoffs(outcomes: list[Outcome], trial: int) -> tuple[float, ...]:
    """The `Job.cutoffs` of `trial`; empty until a trial has finished."""
    if (references := _find_reference_curves(outcomes)) is None:
        return ()
    curves, final_costs = references
    units = curves.shape[1]
    quantiles = _compute_quantile_curve(outcomes, units)
    quantiles[np.arange(units) >= EARLY_FRACTION * units] = math.inf
    cutoffs = np.fmax(
        np.fmin(_compute_extrapolated_cutoffs(curves, final_costs), quantiles), curves[0]
    )
    cutoffs[: _compute_grace_units(trial, units) - 1] = math.inf
    return tuple(cutoffs)


@np.errstate(over="ignore", invalid="ignore")
def compute_cautious_cutoffs(outcomes: list[Outcome], trial: int) -> tuple[float, ...]:
    """`Job.cutoffs` for a search that is too small to compensate for pruning a good trial.

    It is as lenient as `TARGET_FRACTION` allows: what earlier trials left unspent is the next
    one's grace period. While the target is exceeded, `compute_cutoffs` applies.
    """
    if (references := _find_reference_curves(outcomes)) is None:
        return ()
    curves, final_costs = references
    units = curves.shape[1]
    trial_count = len(outcomes) + 1
    unamortized = max(AMORTIZATION_TRIALS - trial_count, 0) / (AMORTIZATION_TRIALS - 1)
    allowance = TARGET_FRACTION * trial_count + (1 - TARGET_FRACTION) * unamortized
    credit = allowance - sum(len(outcome.curve) for outcome in outcomes) / units
    if credit <= 0:
        return compute_cutoffs(outcomes, trial)
    # A few references understate how much a curve can improve.
    remaining_improvement = curves[0] - curves[0, -1]
    cutoffs = (
        _compute_extrapolated_cutoffs(curves, final_costs)
        + remaining_improvement / len(curves) ** 0.5
    )
    cutoffs = np.fmax(cutoffs, curves[0])
    grace_units = math.ceil(units * min(credit, MAX_GRACE_FRACTION))
    cutoffs[: max(grace_units, _compute_grace_units(trial, units)) - 1] = math.inf
    return tuple(cutoffs)


def compute_stopping_depth(units: float, full_budget: float) -> float:
    """0 at the full budget, and 1 at the first unit."""
    return 1 - math.log(units, full_budget) if 1 <= units < full_budget else 0.0


@np.errstate(over="ignore")
def estimate_final_costs(outcomes: list[Outcome]) -> tuple[Array, Array]:
    """Returns each trial's estimated final cost, and its `compute_stopping_depth`.

    A pruned trial is assumed to retain `GAP_PERSISTENCE` of its gap to the incumbent's curve.
    """
    costs = np.array([outcome.cost for outcome in outcomes])
    depths = np.zeros(len(outcomes))
    if (references := _find_reference_curves(outcomes)) is None:
        return costs, depths
    curves, final_costs = references
    full_units = curves.shape[1]
    for index, outcome in enumerate(outcomes):
        units = len(outcome.curve)
        if 0 < units < full_units and not outcome.finished and outcome.cost < math.inf:
            gap = np.nanmin(outcome.curve) - curves[0, units - 1]
            costs[index] = final_costs[0] + GAP_PERSISTENCE * max(gap, 0)
            depths[index] = compute_stopping_depth(units, full_units)
    return costs, depths


def should_prune_at_rung(cost: float, references: list[tuple[float, float]]) -> bool:
    """`references` holds each finished trial's final cost and its cost at the rung of `cost`."""
    if len(references) < MIN_REFERENCES_AT_RUNG:
        return False
    final_costs, rung_costs = np.array(sorted(references)[:MAX_REFERENCES]).T
    max_improvement = (rung_costs - final_costs).max()
    return bool(cost > max_improvement + final_costs[0] + rung_costs.std())
