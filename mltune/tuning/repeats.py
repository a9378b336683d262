"""Seed repeats: a config with the best mean score runs again, until it has `repeats` seeds.

A repeat is a new trial at the same point, with the full budget. Seeds are added one at a time, so
a config that ranked first by chance gets no more seeds once its mean is no longer the best.
"""

import math
from collections import defaultdict

import numpy as np

from mltune.core.jobs import Outcome, Point, Request
from mltune.tuning.history import History, Steps
from mltune.tuning.pareto import find_non_dominated

MIN_CONFIG_COUNT = 8  # an earlier incumbent is usually replaced, so it is not repeated


def add_repeats(steps: Steps, history: History) -> Steps:
    """`steps`, with repeats after each new trial and at the end."""
    for step in steps:
        is_new_trial = isinstance(step, Request) and step.trial == len(history.points)
        yield step
        if is_new_trial and history.trials_left > 0 and len(history.tried) >= MIN_CONFIG_COUNT:
            yield from _request_repeats(history)
    while True:
        yield from history.reveal(required=history.pending)
        trial_count = len(history.points)
        yield from _request_repeats(history)
        if len(history.points) == trial_count:
            return


def _request_repeats(history: History) -> Steps:
    # The journal is authoritative: an extended search finds repeats where the shorter one ended.
    is_replaying = history.next_recorded_point is not None
    while (point := history.next_recorded_point) is not None and point in history.tried:
        yield history.request(history.add_trial(point))
    for point in () if is_replaying else _find_points_to_repeat(history):
        yield history.request(history.add_trial(point))


def _find_points_to_repeat(history: History) -> list[Point]:
    """The points with undominated mean costs that need another seed and have none running."""
    outcomes: dict[Point, list[Outcome]] = defaultdict(list)
    for request in {request.trial: request for request in history.revealed}.values():
        outcome = history.outcomes[request]
        if outcome.finished or outcome.cost == math.inf:
            outcomes[history.get_point(request.trial)].append(outcome)
    points = [
        point
        for point, seeds in outcomes.items()
        if all(outcome.finished and outcome.feasible for outcome in seeds)
    ]
    means = [
        np.mean([(outcome.cost, *outcome.other_costs) for outcome in outcomes[point]], axis=0)
        for point in points
    ]
    running = {history.get_point(request.trial) for request in history.pending}
    front = (points[index] for index in find_non_dominated(np.array(means)))
    return [
        point
        for point in front
        if point not in running and history.points.count(point) < history.context.repeats
    ]
