import json
from pathlib import Path

import pytest

import mltune
from mltune.run import status
from tests.support import invoke

SPACE = {"x": {"uniform": [0, 1]}}


def test_status_follows_a_run_from_running_through_stopped_to_finished():
    values = []
    live_statuses = []

    def compute_loss(config):
        if len(values) == 3 and not live_statuses:
            live_statuses.append(status.read_status("run"))
            raise KeyboardInterrupt
        values.append(config["x"])
        return config["x"]

    with pytest.raises(KeyboardInterrupt):
        mltune.minimize(compute_loss, SPACE, "random", 5, out="run", parallel=1)
    (live,) = live_statuses
    assert (live.state, live.stop_reason, live.trial_limit) == ("running", None, 5)
    assert live.trials == {"complete": 3}
    assert live.best.validation == live.best.config["x"] == min(values)
    assert [trial.trial for trial in live.pending] == [4]
    assert "run: stopped\nTrials: 3 of 5" in invoke("status", "run").stdout

    mltune.minimize(compute_loss, SPACE, "random", 5, out="run", parallel=1)
    (line,) = invoke("status", "run", "--watch", "--json").stdout.splitlines()
    final = json.loads(line)
    assert (final["state"], final["pending"]) == ("finished", [])
    assert final["best"]["validation"] == min(values)


def test_watch_yields_only_changes_and_stops_with_the_search(monkeypatch):
    mltune.minimize(lambda config: config["x"], SPACE, "random", 2, out="run")
    finished = status.read_status(Path("run"))
    running = finished.model_copy(update={"state": "running"})
    polls = iter([running, running, finished])
    monkeypatch.setattr(status, "read_status", lambda run: next(polls))
    monkeypatch.setattr(status, "POLL_SECONDS", 0)
    assert list(status.watch_status("run")) == [running, finished]
