"""Fits surrogates to the results, and ranks candidate coordinates by their acquisition value."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mltune.core.jobs import Outcome, Request
from mltune.core.types import Array
from mltune.tuning.history import History
from mltune.tuning.pareto import HypervolumeGain, find_non_dominated
from mltune.tuning.pruning import estimate_final_costs
from mltune.tuning.samplers.acquisition import (
    compute_log_expected_improvement,
    compute_log_probability_below,
    maximize_acquisition,
)
from mltune.tuning.surrogates.prior import Guess
from mltune.tuning.surrogates.surrogate import Surrogate

# With few results, the posterior variance is highest at the bounds, which attracts proposals.
BOUND_PENALTY = 0.5  # per axis, in log acquisition value
BOUND_PENALTY_RESULTS = 15
BOUND_OFFSET = 0.49  # from the midpoint; a coordinate beyond it counts as a bound
MIN_RESULTS_AT_TARGET_DEPTH = 3
INFEASIBLE_PENALTY = 1e3  # in warped cost; if no result is feasible, only feasibility counts
INCUMBENT_COUNT = 3  # the best results, from which the maximization starts
# Proposals stay within `TRUST_RADIUS` of the incumbent, except for every `GLOBAL_INTERVAL`th.
TRUST_RADIUS = 0.25
GLOBAL_INTERVAL = 3

type Acquisition = Callable[[Array], Array]  # from (m, axes) coordinates to (m,) log values
type Box = tuple[Array, Array]  # the lower and upper bounds of the coordinates


class _Observations(NamedTuple):
    outcomes: list[Outcome]
    costs: Array
    depths: Array
    target_depth: float  # at which candidates are predicted


class CandidateRanker:
    """The surrogates of every goal and constraint, conditioned on the pending requests."""

    def __init__(
        self,
        history: History,
        revealed: list[Request],
        pending: list[Request],
        guesses: list[Guess],
    ) -> None:
        self._space = history.space
        self._guesses = guesses
        self._result_count = len(revealed)
        self._is_global = history.snapshot.trial_count % GLOBAL_INTERVAL == 0
        self._coordinates = np.array(
            [history.get_coordinates(request.trial) for request in revealed + pending]
        )
        observed, unobserved = np.split(self._coordinates, [len(revealed)])
        outcomes, costs, depths, self._depth = _collect_observations(history, revealed)

        def fit_columns(rows: list[tuple[float, ...]]) -> list[Surrogate]:
            return [Surrogate(self._space, observed, depths, column) for column in np.array(rows).T]

        models = [guess.source.model for guess in guesses if guess.source and guess.source.model]
        self._primary = Surrogate(
            self._space,
            observed,
            depths,
            costs,
            trends=[model.predict for model in models],
            length_scales=models[0].length_scales if models else None,
        )
        self._secondary = fit_columns([outcome.other_costs for outcome in outcomes])
        self._constraints = fit_columns([outcome.violations for outcome in outcomes])
        if pending:
            for surrogate in [self._primary, *self._secondary]:
                surrogate.condition_on_pending(unobserved, self._depth)
        self._is_feasible = np.array(
            [outcome.feasible for outcome in outcomes] + [not self._constraints for _ in pending]
        )
        means = self._primary.predict(self._coordinates, self._depth)[0]
        self._means = np.where(self._is_feasible, means, means + INFEASIBLE_PENALTY)

    @property
    def noise_variance(self) -> float:
        return self._primary.noise_variance

    def rank_coordinates(self, box: Box, rng: np.random.Generator) -> Array:
        """(m, axes) coordinates in `box`, best first."""
        compute_improvement: Acquisition
        if self._secondary and self._is_feasible.any():
            compute_improvement, incumbents = self._build_hypervolume_acquisition(rng)
        else:
            compute_improvement = self._compute_log_improvement
            order = np.argsort(self._means[: self._result_count])
            incumbents = self._coordinates[order[:INCUMBENT_COUNT]]
            if not self._is_global:
                box = self._intersect_trust_region(box, incumbents[0])

        def compute_acquisition(candidates: Array) -> Array:
            values = compute_improvement(candidates) + self._compute_log_feasibility(candidates)
            if self._result_count < BOUND_PENALTY_RESULTS and not self._secondary:
                offsets = np.abs(candidates[:, self._primary.embedding.ordered_indices] - 0.5)
                values -= BOUND_PENALTY * (offsets > BOUND_OFFSET).sum(1)
            if self._guesses:
                densities = [
                    guess.compute_log_density(
                        self._space, candidates, incumbents[0], self._result_count
                    )
                    for guess in self._guesses
                ]
                values += np.max(densities, axis=0)
            return values

        categorical_indices = [axis.index for axis in self._primary.embedding.categorical_axes]
        return maximize_acquisition(compute_acquisition, incumbents, box, categorical_indices, rng)

    def _intersect_trust_region(self, box: Box, centre: Array) -> Box:
        radius = np.array([TRUST_RADIUS if axis.is_ordered else 1 for axis in self._space.axes])
        low, high = box
        return np.maximum(low, centre - radius), np.minimum(high, centre + radius)

    def _compute_log_improvement(self, candidates: Array) -> Array:
        """Augmented expected improvement (Huang et al. 2006), which discounts known regions."""
        mean, deviation = self._primary.predict(candidates, self._depth)
        information_gain = -np.expm1(-np.log1p(deviation**2 / self.noise_variance) / 2)
        log_improvement = compute_log_expected_improvement(mean, deviation, self._means.min())
        return log_improvement + np.log(information_gain)

    def _compute_log_feasibility(self, candidates: Array) -> Array:
        total = np.zeros(len(candidates))
        for surrogate in self._constraints:
            mean, deviation = surrogate.predict(candidates, self._depth)
            total += compute_log_probability_below(mean, deviation, surrogate.warp(0))
        return total

    def _build_hypervolume_acquisition(self, rng: np.random.Generator) -> tuple[Acquisition, Array]:
        """Returns the log expected hypervolume gain, and the coordinates of the Pareto front."""
        surrogates = [self._primary, *self._secondary]

        def sample_costs(coordinates: Array, normal_samples: Array) -> Array:
            columns = []
            for goal, surrogate in enumerate(surrogates):
                mean, deviation = surrogate.predict(coordinates, self._depth)
                columns.append(surrogate.unwarp(mean + normal_samples[..., goal] * deviation))
            return np.stack(columns, -1)

        feasible = self._coordinates[self._is_feasible]
        costs = sample_costs(feasible, np.zeros(len(surrogates)))
        gain = HypervolumeGain(costs, rng)

        def compute_log_gain(candidates: Array) -> Array:
            return gain.compute_log_expectation(sample_costs(candidates, gain.normal_samples))

        return compute_log_gain, feasible[rng.permutation(find_non_dominated(costs))]


def _collect_observations(history: History, requests: list[Request]) -> _Observations:
    if history.context.follows_curves:
        outcomes = [history.get_outcome_with_curve(request) for request in requests]
        costs, depths = estimate_final_costs(outcomes)
        return _Observations(outcomes, costs, depths, target_depth=0.0)
    outcomes = [history.outcomes[request] for request in requests]
    costs = np.array([outcome.cost for outcome in outcomes])
    depths = np.array(
        [history.options.get_rung_depth(request.rung_denominator) for request in requests]
    )
    # The target is the largest budget with enough results to rank configs.
    target_depth = np.sort(depths)[MIN_RESULTS_AT_TARGET_DEPTH - 1]
    return _Observations(outcomes, costs, depths, target_depth)
