"""The Bayesian sampler. Its next point is a deterministic function of the history."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mltune.core.cpu import get_blas_libraries
from mltune.core.jobs import Point, Request
from mltune.core.types import Array
from mltune.tuning.history import History, Ranking
from mltune.tuning.noise import CHECK_INTERVAL, MIN_NOISE_VARIANCE, MIN_TRAININGS_BEFORE_CHECK
from mltune.tuning.samplers.candidates import Box, CandidateRanker
from mltune.tuning.surrogates.prior import Guess
from mltune.tuning.surrogates.transfer import is_confirmed

# The cost of a fit is cubic in these.
MAX_OBSERVATIONS = 200
MAX_PENDING = 64
BATCH_RADIUS = 0.08  # the Chebyshev distance between the proposals of one batch
BATCH_PASS_COUNT = 6
MIN_INITIAL_TRIALS = 3
MAX_INITIAL_TRIALS = 10
INITIAL_DESIGN_SPAN = 0.7  # of each axis; the optimum is rarely at a bound
HYPERCUBE_SIZE = 16
HYPERCUBE_COUNT = 4
MAX_COSTED_CANDIDATES = 40  # the best candidates, which are checked against `max_work`


def propose(
    history: History, family: int | None = None, max_work: float = math.inf
) -> Point | None:
    """The next point. `family` restricts it to one option of the first axis."""
    if family is None:
        for point in history.prior.initial_points:
            if point not in history.tried:
                return point
    space = history.space
    low = np.zeros(len(space.axes))
    high = np.ones(len(space.axes))
    if family is not None:
        low[0] = high[0] = space.axes[0].to_coordinate(family)
    rankings = history.snapshot.rankings
    if family not in rankings:
        rankings[family] = _rank_candidates(history, family, (low, high))
    candidates: Iterator[Point]
    if (ranking := rankings[family]) is None:
        # Guesses do not advance the design, so that they are always compared with its centre.
        guess_count = sum(guess.point in history.tried for guess in history.prior.guesses)
        design = _build_initial_design(len(low), len(history.points) - guess_count, history.seed)
        candidates = map(space.to_point, np.clip(design, low, high))
    elif ranking.is_noisy and (repeat := _find_noise_check_point(history)) is not None:
        return repeat
    else:
        candidates = ranking.points
    untried: Iterator[Point] = (point for point in candidates if point not in history.tried)
    if max_work < math.inf:
        untried = (
            point
            for point in islice(untried, MAX_COSTED_CANDIDATES)
            if history.context.estimate_work(point) <= max_work
        )
    proposal = next(untried, None)
    return history.draw_random_point() if proposal is None and family is None else proposal


def _rank_candidates(history: History, family: int | None, box: Box) -> Ranking | None:
    """None while there are too few results to fit a surrogate."""
    space = history.space
    snapshot = history.snapshot
    revealed = _filter_family(history, history.revealed[: snapshot.revealed_count], family)
    pending = _filter_family(history, snapshot.pending, family)[-MAX_PENDING:]
    axis_count = sum(family is None or axis.parent == (0, family) for axis in space.axes)
    result_count = len({request.trial for request in revealed})
    if result_count < MIN_INITIAL_TRIALS or not axis_count:
        return None
    guesses = _find_confirmed_guesses(history, revealed)
    if family is None and not guesses and result_count < min(axis_count + 1, MAX_INITIAL_TRIALS):
        return None
    rng = history.make_rng(snapshot.trial_count)
    if history.context.follows_curves:
        revealed = list(history.get_latest_outcomes(revealed))
    with get_blas_libraries().limit(limits=1):  # faster at this size, and deterministic
        ranker = CandidateRanker(
            history, _select_observations(history, revealed, rng), pending, guesses
        )
        candidates = ranker.rank_coordinates(box, rng)
    ordered = _diversify_candidates(candidates) if snapshot.is_batch else candidates
    return Ranking(map(space.to_point, ordered), ranker.noise_variance > MIN_NOISE_VARIANCE)


def _filter_family(history: History, requests: list[Request], family: int | None) -> list[Request]:
    if family is None:
        return requests
    return [request for request in requests if history.get_point(request.trial)[0] == family]


def _find_confirmed_guesses(history: History, revealed: list[Request]) -> list[Guess]:
    """The guesses near the best result at the largest budget so far."""
    if not history.prior.guesses:
        return []

    def get_rank(request: Request) -> tuple[bool, int, float]:
        outcome = history.outcomes[request]
        return (
            not outcome.finished,
            1 if outcome.finished else request.rung_denominator,
            outcome.cost,
        )

    best = history.get_coordinates(min(revealed, key=get_rank).trial)
    guesses = history.prior.guesses
    return [guess for guess in guesses if is_confirmed(history.space, guess.centre, best)]


def _diversify_candidates(candidates: Array) -> Iterator[Array]:
    """Yields in order, deferring a candidate near a yielded one to a pass at half the radius."""
    min_distances = np.full(len(candidates), np.inf)
    columns = candidates.T.astype(np.float32, "C")
    for radius in BATCH_RADIUS / 2.0 ** np.arange(BATCH_PASS_COUNT):
        while (is_distant := min_distances > radius).any():
            index = is_distant.argmax()
            yield candidates[index]
            distances = np.abs(columns - columns[:, index, None]).max(0)
            min_distances = np.minimum(min_distances, distances)


def _build_initial_design(axis_count: int, start: int, seed: int) -> Array:
    """Rows from index `start` of the design: the centre, followed by Latin hypercubes.

    `scipy.stats.qmc` draws the same design, but importing `scipy.stats` takes half a second.
    """
    first_hypercube, offset = divmod(start, HYPERCUBE_SIZE)
    hypercubes = []
    for index in range(first_hypercube, first_hypercube + HYPERCUBE_COUNT):
        rng = np.random.default_rng([seed, 1, index])
        sort_keys, jitter = rng.random((2, HYPERCUBE_SIZE, axis_count))
        hypercubes.append((np.argsort(sort_keys, 0) + jitter) / HYPERCUBE_SIZE)
    design = np.vstack(hypercubes)
    if first_hypercube == 0:
        design[0] = 0.5
    return 0.5 + INITIAL_DESIGN_SPAN * (design[offset:] - 0.5)


def _select_observations(
    history: History, revealed: list[Request], rng: np.random.Generator
) -> list[Request]:
    """At most `MAX_OBSERVATIONS`: the best at the largest budgets, and a sample of the rest."""
    if len(revealed) <= MAX_OBSERVATIONS:
        return revealed
    ranked = sorted(
        revealed, key=lambda request: (request.rung_denominator, history.outcomes[request].cost)
    )
    best_count = MAX_OBSERVATIONS // 2
    others = ranked[best_count:]
    indices = rng.choice(len(others), best_count, replace=False)
    return ranked[:best_count] + [others[index] for index in indices]


def _find_noise_check_point(history: History) -> Point | None:
    """The incumbent's point, if it is time for the single repeat that `noise.py` describes."""
    trial_count = len(history.points)
    has_repeat = len(history.tried) < trial_count
    if not history.context.may_be_noisy or has_repeat or trial_count % CHECK_INTERVAL:
        return None
    outcomes = [(history.outcomes[request], request.trial) for request in history.revealed]
    finished = [(outcome.cost, trial) for outcome, trial in outcomes if outcome.finished]
    # If most trials are pruned, one full training is a large fraction of the work so far.
    works = [outcome.work for outcome, _ in outcomes]
    if not finished or sum(works) < MIN_TRAININGS_BEFORE_CHECK * max(works):
        return None
    _, best_trial = min(finished)
    return history.get_point(best_trial)
