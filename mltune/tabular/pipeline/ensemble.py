"""Greedy ensemble selection, with replacement (Caruana et al. 2004).

Each round adds the candidate that minimises
    negative log likelihood + ENTROPY_PENALTY x KL(weights || prior weights).
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array, get_subsample_slice
from mltune.tabular.evaluation.scoring_rows import ScoringRows
from mltune.tabular.metrics import Scorer
from mltune.tabular.models.base import softmax

ROUNDS = 25
MAX_MEMBERS = 16
ENTROPY_PENALTY = 3.0  # spreads the weights when there are few rows
INVERSE_TEMPERATURES = np.exp(np.linspace(-0.3, 0.6, 19))
LOG_TEMPERATURE_SD = 0.2  # of the Gaussian prior
MIN_LOSS_FOR_GEOMETRIC_MEAN = 20  # log loss, summed over the rows
PROBABILITY_OFFSET = 1e-6  # so that no member can make a geometric mean zero


class Candidates(NamedTuple):
    """Out-of-fold predictions of complete trials, best first, with their scorer."""

    predictions: list[Array]
    families: list[str]
    scorer: Scorer
    rows: ScoringRows

    def take(self, rows: Array | slice) -> Candidates:
        predictions = [np.ascontiguousarray(y_pred[rows]) for y_pred in self.predictions]
        return self._replace(predictions=predictions, rows=self.rows.take(rows))


class Combiner(NamedTuple):
    """An ensemble predicts `calibrate(sum(weight * transform_member(y_pred)))`."""

    inverse_temperature: float = 1.0
    smoothing: float = 0.0  # probability mass distributed uniformly over the classes
    geometric: bool = False
    bounds: tuple[float | None, float | None] | None = None  # of each member's values

    def transform_member(self, y_pred: Array) -> Array:
        if self.bounds:
            return np.clip(y_pred, *self.bounds)
        return np.log(y_pred + PROBABILITY_OFFSET) if self.geometric else y_pred

    def calibrate(self, total: Array) -> Array:
        if self.inverse_temperature == 1 and not self.smoothing and not self.geometric:
            return total
        log_probabilities = total if self.geometric else np.log(np.maximum(total, 1e-30))
        probabilities = softmax(self.inverse_temperature * log_probabilities)
        return probabilities * (1 - self.smoothing) + self.smoothing / total.shape[1]

    def combine(self, weights: Iterable[float], predictions: Iterable[Array]) -> Array:
        pairs = zip(weights, predictions, strict=True)
        total = sum(weight * self.transform_member(y_pred) for weight, y_pred in pairs if weight)
        return self.calibrate(np.asarray(total))


EnsembleSelector = Callable[[Candidates], tuple[Array, Combiner]]


def cross_validate_ensemble(
    select_weights: EnsembleSelector, candidates: Candidates, folds: Array, max_rows: int
) -> Array:
    """Return each fold's predictions, by an ensemble selected on `max_rows` of the other folds."""
    y_pred = np.empty(candidates.predictions[0].shape)
    for fold in np.unique(folds):
        is_held_out = folds == fold
        train_indices = np.flatnonzero(~is_held_out)
        if not len(train_indices):  # there is a single group or time
            train_indices = np.flatnonzero(is_held_out)
        train_indices = train_indices[get_subsample_slice(len(train_indices), max_rows)]
        weights, combiner = select_weights(candidates.take(train_indices))
        y_pred[is_held_out] = combiner.combine(weights, candidates.take(is_held_out).predictions)
    return y_pred


def select_ensemble_weights(candidates: Candidates) -> tuple[Array, Combiner]:
    """Return a weight for each candidate, and their combiner."""
    # Each family has the same prior weight, as its near-duplicate trials add no diversity.
    families = candidates.families
    prior = np.array([1 / families.count(family) for family in families])
    if candidates.scorer.name == "log_loss":
        return _select_by_log_loss(candidates, prior)
    return _select_by_metric(candidates, prior), Combiner()


def _select_by_metric(candidates: Candidates, prior: Array) -> Array:
    """The distance from a perfect score serves as the deviation of a Gaussian likelihood."""
    scorer = candidates.scorer
    y_true = np.asarray(candidates.rows.y_true)
    optimum = min(scorer.metric.sign * bound for bound in scorer.metric.bounds)
    if not np.isfinite(optimum):
        optimum = scorer.compute_cost(y_true, candidates.predictions[0]) - 1

    def compute_loss(y_pred: Array) -> float:
        distance = scorer.compute_cost(y_true, y_pred, candidates.rows.weights) - optimum
        return len(y_true) * np.log(max(distance, 1e-300))

    return _select_greedily(candidates.predictions, prior, compute_loss)


def _select_by_log_loss(candidates: Candidates, prior: Array) -> tuple[Array, Combiner]:
    y_true = np.asarray(candidates.rows.y_true)

    def compute_loss(total: Array, combiner: Combiner) -> float:
        penalty = (np.log(combiner.inverse_temperature) / LOG_TEMPERATURE_SD) ** 2 / 2
        mean_loss = candidates.scorer.compute_cost(
            y_true, combiner.calibrate(total), candidates.rows.weights
        )
        return len(y_true) * mean_loss + penalty

    # Probabilities are smoothed by 0.5/n, for n validation rows. A geometric mean is dominated by
    # its most confident member, so it is used only with enough errors to validate that member.
    arithmetic = Combiner(smoothing=0.5 / len(y_true))
    best_trial_loss = compute_loss(candidates.predictions[0], arithmetic)
    combiner = arithmetic._replace(geometric=bool(best_trial_loss > MIN_LOSS_FOR_GEOMETRIC_MEAN))
    # Column-major, as sums over a few classes are slow in row-major order.
    terms = [
        np.asfortranarray(combiner.transform_member(y_pred), np.float32)
        for y_pred in candidates.predictions
    ]
    weights = _select_greedily(terms, prior, lambda total: compute_loss(total, combiner))
    if not combiner.geometric:
        return weights, combiner
    total = np.tensordot(weights, terms, 1)
    tempered = [
        combiner._replace(inverse_temperature=float(value)) for value in INVERSE_TEMPERATURES
    ]
    return weights, min(tempered, key=lambda option: compute_loss(total, option))


def _select_greedily(
    terms: list[Array], prior: Array, compute_loss: Callable[[Array], float]
) -> Array:
    """Return the weights of the round with the lowest penalised loss."""
    one_hot = np.eye(len(terms))
    counts = np.zeros(len(terms))
    total = np.zeros_like(terms[0])
    best_cost = np.inf
    best_counts = one_hot[0]
    for size in range(1, ROUNDS + 1):
        is_full = np.count_nonzero(counts) == MAX_MEMBERS
        eligible = np.flatnonzero(counts) if is_full else np.arange(len(terms))
        weights = (counts + one_hot[eligible]) / size
        penalties = ENTROPY_PENALTY * (weights * np.log(weights / prior + 1e-300)).sum(1)
        costs = [compute_loss((total + terms[index]) / size) for index in eligible] + penalties
        selected = int(np.argmin(np.nan_to_num(costs, nan=np.inf)))
        counts[eligible[selected]] += 1
        total += terms[eligible[selected]]
        if costs[selected] < best_cost:
            best_cost = costs[selected]
            best_counts = counts.copy()
    return best_counts / best_counts.sum()
