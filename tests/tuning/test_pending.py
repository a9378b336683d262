"""Proposals made while earlier trials are still running."""

import numpy as np
from scipy.spatial.distance import pdist

from mltune.core.jobs import Outcome
from mltune.tuning.history import History
from mltune.tuning.options import SearchOptions
from mltune.tuning.samplers.bayes import propose
from mltune.tuning.space import Space

SPACE = Space({"x": {"uniform": [0, 1]}, "y": {"uniform": [0, 1]}})


def propose_without_results(seed):
    """Four proposals in a row, after six results and with no result in between."""
    history = History(SPACE, SearchOptions(strategy="bayes"), seed)
    for _ in range(6):
        request = history.request(history.create_trial(History.draw_random_point))
        config = SPACE.to_config(history.get_point(request.trial))
        history.outcomes[request] = Outcome(np.sin(7 * config["x"]) + np.cos(5 * config["y"]), True)
        list(history.reveal(required=[request]))
    for _ in range(4):
        history.request(history.create_trial(propose))
    return [list(SPACE.to_config(point).values()) for point in history.points[6:]]


def test_proposals_avoid_pending_points():
    min_distances = [pdist(propose_without_results(seed)).min() for seed in range(5)]
    # Without conditioning on pending points, the distances are below 0.001.
    assert np.median(min_distances) > 0.01
