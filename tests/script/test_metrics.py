"""The inferred or declared metric, through a whole search."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mltune
from tests.script.support import read_trials, write_script
from tests.support import invoke, invoke_json, skip_on_windows

GRID = {"strategy": "grid", "grid_points": 3}


def test_summary_line_does_not_become_the_curve():
    body = """
for epoch in range(1, 10):
    print(f"epoch {epoch} loss: {(x - 0.3) ** 2 + 0.1 / epoch}", file=sys.stderr)
print(f"Final loss: {(x - 0.3) ** 2 + 0.1 / epoch}")
"""
    invoke("tune", write_script(body, trials=8, budget=9), "--out", "run")
    trials = read_trials()
    assert trials["status"][1] == "complete"
    assert set(trials["status"]) == {"complete", "pruned"}
    expected = (trials["x"] - 0.3) ** 2 + 0.1 / trials["budget"]
    assert trials["validation"].tolist() == pytest.approx(expected.tolist())


def test_train_shows_the_lines_and_an_unverified_curve_is_never_pruned():
    spec = write_script("for n in (1, 2, 3): print(f'epoch {n} loss {x + 1 / n:.2f}')", budget=9)
    assert "step 2: 1 from `epoch 2 loss 1.00`" in invoke("train", spec).stderr
    summary = invoke_json("tune", spec)
    assert summary["trials"] == {"complete": 6}
    assert "No trial was pruned" in summary["notes"][0]


def test_ambiguous_metric_stops_and_a_regex_resolves_it():
    body = "for n in (1, 2): print(f'train loss {-x / n} val loss {x / n}')"
    assert "val\\s+loss" in invoke("tune", write_script(body, budget=2), code=2).stderr
    metrics = {"loss": {"regex": r"val loss (\S+)"}}
    spec = write_script(body, trials=1, budget=2, metrics=metrics)
    assert invoke_json("tune", spec)["best"]["validation"] == 0.25


def test_best_step_is_suggested_and_provides_the_metrics():
    body = """
with open(sys.argv[2] + "/log.csv", "w") as file:
    file.write(f"epoch,val,size\\n1,{x + 2},10\\n2,{x + 1},20\\n3,{x + 3},30\\n")
"""
    metrics = {"loss": {"file": "{checkpoint}/log.csv", "column": "val"}}
    spec = write_script(body, "{x} {checkpoint}", 1, budget=3, metrics=metrics)
    summary = invoke_json("tune", spec)
    assert summary["best"]["validation"] == 3.5
    assert "objective.score: best" in summary["notes"][0]
    best = invoke_json("tune", spec, "--set", "objective.score=best")["best"]
    assert (best["validation"], best["metrics"]["size"]) == (1.5, 20)


@skip_on_windows("terminal")
def test_script_sees_a_terminal_with_a_size():
    spec = write_script("print(f'loss={os.get_terminal_size().columns}')", trials=1)
    assert invoke_json("tune", spec)["best"]["validation"] >= 200


def test_first_objective_as_written_ranks_and_nan_is_off_the_front():
    write_script("print(f'accuracy={x} size={x if x < 1 else float(\"nan\")}')")
    objective = {
        "command": [sys.executable, "train.py", "{x}"],
        "maximize": "accuracy",
        "minimize": "size",
    }
    spec = {"objective": objective, "space": {"x": {"uniform": [0, 1]}}, "search": GRID}
    mltune.tune(spec, out="run")
    summary = mltune.load("run").summary
    assert (summary["metric"], summary["best"]["config"]) == ("accuracy", {"x": 0.5})
    best_spec = Path("run/best.yaml").read_text()
    assert best_spec.index("maximize") < best_spec.index("minimize")


def test_large_budget_is_enforced_and_arrays_are_ignored():
    def train(config):
        while True:
            yield {"loss": config["x"], "weights": np.zeros(3)}

    space = {"x": {"uniform": [0, 1]}}
    result = mltune.minimize(train, space, trials=1, budget=10_050, objective="loss")
    assert result.trials[["status", "budget"]].values.tolist() == [["complete", 10_050]]


def test_model_type_is_an_ordinary_key_in_the_report():
    space = {"x": {"uniform": [0, 1]}, "model": {"type": {"choice": ["a", "b", "c"]}}}
    mltune.minimize(lambda config: config["x"], space, trials=8, out="run")
    assert "Scores by hyperparameter" in mltune.load("run").report().read_text()
