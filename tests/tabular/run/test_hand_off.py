"""Listing, comparing, cleaning and exporting runs; intervals, drift and further metrics."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltune
from tests.support import generate_table, invoke, invoke_json, prepare_spec, write_spec


def test_runs_are_listed_compared_and_cleaned():
    frame = generate_table(500)
    mltune.train(
        prepare_spec(frame.head(400).drop(columns="b"), model="linear"), out="runs/a"
    ).evaluate()
    mltune.train(
        prepare_spec(frame, model={"type": "linear", "l2": 1e-3}, metric="mae"), out="runs/b"
    )
    listed = invoke_json("runs")
    assert [(Path(run_entry["folder"]).name, run_entry["looks"]) for run_entry in listed] == [
        ("a", 1),
        ("b", 0),
    ]
    assert listed[1]["validation"] == mltune.load("runs/b").summary["best"]["validation"]
    assert "table.csv" in invoke("runs").stdout

    paths = sorted(Path("runs").iterdir())
    assert Path("runs/ledger.db") in paths
    other = invoke_json("compare", *paths, "--require", "better")[1]
    assert other["difference"]["metric"] == "rmse" and other["difference"]["high"] < 0
    assert other["differs"] == {"metric": ["rmse", "mae"], "model.l2": [0, 1e-3]}
    invoke("compare", "runs/b", "runs/a", "--require", "better", code=4)
    invoke("compare", "runs/b", "runs/b", "--require", "better", code=4)

    before = set(Path("runs").rglob("*"))
    y_pred = mltune.load("runs/b").predict(frame)
    invoke("clean", "runs/*")
    deleted = before - set(Path("runs").rglob("*"))
    assert deleted and all("checkpoints" in path.parts for path in deleted)
    assert mltune.load("runs/b").predict(frame).equals(y_pred)
    assert "checkpoints were deleted" in invoke("explain", "runs/b").stdout


def test_export_is_self_contained_without_validation_rows():
    spec = prepare_spec(search={"trials": 4}, features={"neighbours": 1})
    run = mltune.tune(spec, out="run")
    new = generate_table(20, seed=1)
    expected = run.predict_table(new, interval=0.8)
    contributions_before = run.contributions(new)
    invoke("export", "run", "-o", "model")
    assert "no earlier export" in invoke("export", "run", "-o", "run", code=2).stderr
    shutil.rmtree("run")
    Path("table.csv").unlink()
    exported = mltune.load("model")
    pd.testing.assert_frame_equal(exported.predict_table(new, interval=0.8), expected)
    pd.testing.assert_frame_equal(exported.contributions(new), contributions_before)
    assert exported.predict(new.iloc[0].to_dict()).item() == pytest.approx(
        expected["prediction"][0]
    )
    assert exported._model.out_of_fold is None and not list(Path("model").glob("*.db"))
    card = Path("model/card.md").read_text()
    assert "the neighbours step" in card and "| colour | category |" in card
    new.to_csv("new.csv", index=False)
    assert len(invoke("predict", "model", "new.csv").stdout.splitlines()) == 21
    for argv in (["evaluate", "model"], ["explain", "model"]):
        assert "is an export" in invoke(*argv, code=2).stderr


def test_all_rows_refit_matches_least_squares_and_requires_evaluation():
    frame = generate_table().assign(
        colour=lambda f: f["colour"].mask(f.index >= 190, "new"), t=range(200)
    )
    spec = prepare_spec(frame, model="linear", data={"drop": ["t"]})
    run = mltune.train(spec | {"split": {"time": "t"}}, out="run")
    assert "evaluate" in invoke("export", "run", "-o", "model", "--all-rows", code=2).stderr
    run.evaluate()
    x = pd.get_dummies(frame.drop(columns=["y", "t"])).to_numpy(float)
    expected = x @ np.linalg.lstsq(x, frame["y"])[0]
    np.testing.assert_allclose(
        mltune.load(run.export("model", all_rows=True)).predict(frame), expected
    )


def test_intervals_cover_and_are_wider_where_errors_are_larger():
    def make_heteroscedastic_table(rows, seed):
        frame = generate_table(rows, seed=seed)
        spread = np.where(frame["c"] > 0, 3, 0)
        return frame.assign(
            y=frame["y"] + spread * np.random.default_rng(seed + 9).normal(size=rows)
        )

    run = mltune.train(
        prepare_spec(make_heteroscedastic_table(3000, 0), model="linear") | {"split": {}}
    )
    new = make_heteroscedastic_table(4000, 1)
    output = run.predict_table(new, interval=0.9)
    is_covered = new["y"].between(output["low"], output["high"])
    widths = output["high"] - output["low"]
    assert is_covered.groupby(new["c"] > 0).mean().tolist() == pytest.approx([0.9, 0.9], abs=0.04)
    assert widths[new["c"] > 0].median() > 3 * widths[new["c"] < 0].median()
    assert run.evaluate()["coverage"]["covered"] == pytest.approx(0.9, abs=0.04)
    assert np.isinf(run.predict_table(new.head(1), interval=0.99999)["high"]).all()
    invoke("predict", run.folder, "table.csv", "--interval", 90, code=2)


def test_predict_reports_only_drifted_columns():
    run = mltune.train(prepare_spec(generate_table(1000), model="linear"), out="run")
    (new := generate_table(300, seed=1)).to_csv("same.csv", index=False)
    new.assign(b=new["b"] + 1.5, colour="red").to_csv("moved.csv", index=False)
    assert "drifted" not in invoke("predict", "run", "same.csv").stderr
    assert "2 columns drifted" in invoke("predict", "run", "moved.csv").stderr
    assert list(run.drift("moved.csv").index[:2]) == ["colour", "b"]


def test_false_negative_cost_lowers_the_threshold():
    frame = generate_table(3000, 2).drop(columns="b")
    costs = {"false_negative": 9, "false_positive": 1}
    run = mltune.train(
        prepare_spec(frame, data={"positive": "k1"}, model="linear", metric="cost", costs=costs)
    )
    test = mltune.load(run.folder).evaluate()
    (_, false_positives), (false_negatives, _) = test["confusion"]["counts"]
    assert run.summary["threshold"] < 0.2
    assert (
        test["low"]
        < test["value"]
        == (9 * false_negatives + false_positives) / test["rows"]
        < test["high"]
        < test["baseline"]
    )
    assert all(
        low <= test["metrics"][name] <= high for name, (low, high) in test["intervals"].items()
    )
    assert (
        "needs a line"
        in invoke("train", write_spec(prepare_spec(frame, metric="cost")), code=2).stderr
    )


def test_portfolio_targets_the_pinball_quantile():
    run = mltune.tune(
        prepare_spec(generate_table(1500), metric="pinball", quantile=0.9, search={"trials": 2})
    )
    new = generate_table(1000, seed=1)
    assert 0.78 < np.mean(new["y"] < run.predict(new)) < 0.95


def test_custom_metric_ranks_trials_and_requires_its_spec():
    code = "def score(y, p, weights):\n    open('ran', 'w')\n    return -abs(y - p).mean()"
    Path("my.py").write_text(code)
    model = {"type": "linear", "l2": {"choice": [0, 3]}}
    metric = {"function": "my.py:score", "goal": "maximize"}
    name = write_spec(prepare_spec(model=model, metric=metric))
    summary = invoke_json("tune", name)
    assert summary["best"]["config"]["model"]["l2"] == 0 and summary["metric"] == "score"
    Path("ran").unlink()
    for argv in (["report"], ["explain"], ["export", "-o", "model"], ["compare", summary["run"]]):
        invoke(argv[0], summary["run"], *argv[1:])
    assert (
        "Name its spec" in invoke("evaluate", summary["run"], code=2).stderr
        and not Path("ran").exists()
    )
    Path("my.py").write_text(code + " * 2")
    assert "has changed" in invoke("evaluate", name, code=2).stderr
    Path("my.py").write_text(code)
    test = invoke_json("evaluate", name)["test"]
    assert (
        test["low"] < test["value"] == pytest.approx(-test["metrics"]["mae"])
        and test["value"] < test["high"]
    )


def test_time_split_reports_naive_forecasts():
    days = pd.date_range("2022", periods=300)
    frame = generate_table(300).assign(
        day=days.strftime("%F"), y=10.0 * days.day_of_week + np.arange(300) / 100
    )
    run = mltune.train(prepare_spec(frame, model="linear") | {"split": {"time": "day"}})
    test = run.evaluate()
    expected = np.sqrt(np.mean((frame["y"][240:] - frame["y"][239]) ** 2))
    assert (
        test["forecasts"]["last value"] == pytest.approx(expected)
        and test["forecasts"]["last season"] < 0.5
    )
    assert (
        json.loads((run.folder / "summary.json").read_text())["best"]["forecasts"]["last season"]
        < 0.5
    )
