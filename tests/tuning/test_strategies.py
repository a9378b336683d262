"""Requirements of every strategy, tested with a runner that completes jobs in random order."""

import math
import random
from collections import Counter

import pytest

from mltune.core.jobs import Outcome, Request
from mltune.tabular.models import parse_model_options
from mltune.tuning.history import History, SearchContext
from mltune.tuning.loop import run_search
from mltune.tuning.options import SearchOptions
from mltune.tuning.schedulers import HYPERBAND
from mltune.tuning.space import Space
from mltune.tuning.strategies import STRATEGIES

SPACE = {
    "x": {"uniform": [0, 1]},
    "part": {"choice": [{"kind": "a", "n": {"log_int": [1, 30]}}, {"kind": "b"}]},
}


def compute_cost(config, rung_denominator):
    return (config["x"] - 0.3) ** 2 + 0.01 * config["part"].get("n", 5) + 0.01 * rung_denominator


class ShufflingRunner:
    def __init__(self, space, function, workers):
        self.space = space
        self.function = function
        self.workers = workers
        self.running = []
        self.log = []
        self.dropped = set()
        self.rng = random.Random(workers)

    @property
    def has_capacity(self):
        return len(self.running) < self.workers

    @property
    def is_busy(self):
        return bool(self.running)

    def start(self, request, point):
        assert request.trial not in self.dropped
        self.log.append((request, point))
        cost = self.function(self.space.to_config(point), request.rung_denominator)
        self.running.append((request, Outcome(cost, request.rung_denominator == 1)))

    def collect(self):
        return [self.running.pop(self.rng.randrange(len(self.running)))]

    def drop(self, trials):
        self.dropped.update(trials)


def run_strategy(strategy, ranges=SPACE, function=compute_cost, workers=1, recorded=(), **settings):
    space = Space(ranges)
    options = SearchOptions(strategy=strategy, **{"trials": 20} | settings)
    context = SearchContext(follows_curves=STRATEGIES[strategy].schedule.follows_curves)
    history = History(space, options, seed=0, recorded=recorded, context=context)
    runner = ShufflingRunner(space, function, workers)
    reason = run_search(STRATEGIES[strategy].generate_steps(history), history, runner)
    return runner.log, history, reason


@pytest.mark.parametrize("strategy", STRATEGIES)
class TestEveryStrategy:
    def test_requests_are_independent_of_workers_and_resuming(self, strategy):
        log, history, reason = run_strategy(strategy, trials=30)
        assert run_strategy(strategy, workers=7, trials=30)[0] == log
        assert run_strategy(strategy, recorded=history.points[:11], trials=30)[0] == log
        assert len(set(history.points)) == 30 and reason == "trials"
        assert len(set(log)) == len(log) and any(
            request.rung_denominator == 1 for request, _ in log
        )

    def test_small_space_is_exhausted_without_duplicates(self, strategy):
        ranges = {"part": {"choice": [{"n": {"int": [1, 2]}}, {"other": 1}]}}
        _, history, reason = run_strategy(
            strategy, ranges, lambda config, rung_denominator: 1.0, trials=10
        )
        assert len(history.points) == len(history.tried) == 3 and reason == "space exhausted"

    @pytest.mark.parametrize("costs", [[math.inf], [0.0], [1e308, -1e308, 1e-320, math.inf]])
    def test_extreme_costs_do_not_end_the_search(self, strategy, costs):
        def select_cost(config, rung_denominator):
            return costs[int(config["x"] * 1000) % len(costs)]

        assert len(run_strategy(strategy, function=select_cost, trials=12)[1].points) == 12

    def test_patience_stops_at_the_same_trial_for_any_worker_count(self, strategy):
        settings = {
            "function": lambda *_: 1.0,
            "trials": None,
            "time": 999,
            "patience": 3,
            "rungs": 2,
        }
        log, _, reason = run_strategy(strategy, **settings)
        assert reason == "patience" and run_strategy(strategy, workers=5, **settings)[0] == log


def test_hyperband_matches_the_published_formula():
    options = SearchOptions(strategy="hyperband", rungs=5)
    brackets = HYPERBAND.iter_brackets(options, math.inf)
    assert [bracket.trials for bracket in brackets] == [81, 34, 15, 8, 5]
    log, history, _ = run_strategy("hyperband", trials=None, rungs=5)
    assert len(history.points) == 143
    assert Counter(request.rung_denominator for request, _ in log) == {
        81: 81,
        27: 61,
        9: 35,
        3: 19,
        1: 10,
    }


@pytest.mark.parametrize(("epochs", "rungs"), [(81, 5), (243, 6), (100, 4)])
def test_every_bracket_reaches_exactly_the_full_budget(epochs, rungs):
    model = parse_model_options({"model": {"type": "mlp"}, "optimizer": {"epochs": epochs}})
    for bracket in HYPERBAND.iter_brackets(
        SearchOptions(strategy="hyperband", rungs=rungs), math.inf
    ):
        budgets = [
            model.get_budget(rung_denominator) for _, rung_denominator in bracket.list_rounds(3)
        ]
        assert budgets[-1] == epochs and budgets == sorted(set(budgets))


def test_halving_by_two_drops_the_worse_half_per_rung():
    log, history, _ = run_strategy("halving", trials=8, reduction=2, workers=3)
    for rung_denominator in (8, 4, 2):
        rung = sorted(
            (history.outcomes[r].cost, r.trial)
            for r, _ in log
            if r.rung_denominator == rung_denominator
        )
        promoted = [
            request.trial for request, _ in log if request.rung_denominator == rung_denominator // 2
        ]
        assert len(rung) == rung_denominator and promoted == [
            trial for _, trial in rung[: rung_denominator // 2]
        ]


def test_stopping_prunes_at_low_rungs_and_promotes_one_rung_at_a_time():
    log, history, _ = run_strategy("bayes_stopping", trials=30, rungs=3, parallel=1)
    rungs_by_trial = [
        [r.rung_denominator for r, _ in log if r.trial == trial] for trial in range(1, 31)
    ]
    assert all(rungs == [9, 3, 1][: len(rungs)] for rungs in rungs_by_trial)
    assert (
        len(rungs_by_trial[0]) == len(rungs_by_trial[27]) == 3
        and 3 < rungs_by_trial.count([9]) < 25
    )
    best = min(range(1, 31), key=lambda trial: history.outcomes[Request(trial, 9)].cost)
    assert Request(best) in history.outcomes
    costs = [history.outcomes[Request(1, rung_denominator)].cost for rung_denominator in (9, 3, 1)]
    assert history.get_outcome_with_curve(Request(1)).curve == (
        *costs[:1] * 3,
        *costs[1:2] * 6,
        *costs[2:] * 18,
    )


def test_portfolio_favours_the_best_family():
    ranges = {"choice": [{"floor": floor, "x": {"uniform": [0, 1]}} for floor in (2, 1, 3)]}
    _, history, _ = run_strategy(
        "portfolio", ranges, lambda c, _: c["floor"] + c["x"] / 100, trials=30
    )
    trials = Counter(point[0] for point in history.points)
    assert len(trials) == 3 and trials[1] > 2 * max(trials[0], trials[2])


def test_portfolio_defers_configs_that_exceed_the_work_limit():
    space = Space({"choice": [{"family": name, "size": {"int": [1, 999]}} for name in "ab"]})
    first = [(0, size, None) for size in (10, 11, 60, *range(12, 20))]
    context = SearchContext(estimate_work=lambda point: point[1] or point[2])
    history = History(space, SearchOptions(trials=40, parallel=1), 0, first, context=context)
    works = []
    for step in STRATEGIES["portfolio"].generate_steps(history):
        if isinstance(step, Request):
            works.append(context.estimate_work(history.points[-1]))
            history.outcomes[step] = Outcome(1 / works[-1], True, works[-1])  # larger is better
    assert works[:10] == list(range(10, 20)) and 60 in works and max(works) > 200
    over_limit = [n for n in range(16, 40) if works[n] > sum(works[:n]) / 4 and works[n] != 60]
    assert not over_limit
