"""`search.time`, on a clock that moves only when a tree is grown."""

import time

import lightgbm
import pytest

import mltune
from tests.support import prepare_spec


class Clock:
    def __init__(self):
        self.minutes = 0

    def __call__(self):
        return 1000.0 + 60 * self.minutes


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    update = lightgbm.Booster.update

    def update_and_advance_clock(*arguments, **keywords):
        clock.minutes += 1
        return update(*arguments, **keywords)

    monkeypatch.setattr(lightgbm.Booster, "update", update_and_advance_clock)
    monkeypatch.setattr(time, "monotonic", clock)
    monkeypatch.setattr(time, "perf_counter", clock)
    return clock


def tune_with_time_limit(minutes):
    """Each trial takes a minute. Two can be queued when time runs out, hence the tolerances."""
    model = {"type": "boosting", "trees": 1, "patience": 0, "l2": {"log": [0.1, 10]}}
    search = {"strategy": "random", "time": 60 * minutes, "trials": 100}
    return mltune.tune(prepare_spec(model=model, search=search, final="best"), out="run", workers=1)


def test_search_stops_at_its_time_limit(clock):
    run = tune_with_time_limit(20)
    assert run.summary["stop_reason"] == "time"
    assert 17 <= len(run.trials) <= clock.minutes <= 22
    assert run.summary["seconds"] / 60 == pytest.approx(20, abs=2)


def test_extended_limit_counts_only_the_time_of_earlier_sessions(clock):
    tune_with_time_limit(20)
    clock.minutes += 1000
    run = tune_with_time_limit(30)
    assert 26 <= len(run.trials) <= 33
    assert run.summary["seconds"] / 60 == pytest.approx(30, abs=3)
