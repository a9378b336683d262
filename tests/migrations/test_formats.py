import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import mltune
from mltune.storage.ledger import PENDING_SNAPSHOT, Ledger
from tests.support import ROOT, invoke


@pytest.fixture(autouse=True)
def stored_project(isolated_working_directory):
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["blend", "gp", "kmeans", "trees"])
def test_format_1_run_keeps_its_predictions_and_trials(name):
    run = mltune.load(f"runs/{name}")
    expected = pd.read_csv(f"{name}-predictions.csv")
    pd.testing.assert_frame_equal(
        run.predict_table("table.csv"), expected, atol=1e-4, check_dtype=False
    )
    assert run.summary["best"] == json.loads(Path(f"runs/{name}/summary.json").read_text())["best"]
    assert run.trials["trial"].tolist() == pd.read_csv(f"runs/{name}/trials.csv")["trial"].tolist()


def test_format_2_project_keeps_its_predictions_and_evaluations(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-2", "later"))
    expected = pd.read_csv("blend-predictions.csv")
    for directory in ("runs/blend", "export"):
        actual = mltune.load(directory).predict_table("table.csv", interval=0.8)
        pd.testing.assert_frame_equal(actual, expected, atol=1e-3, check_dtype=False)
    for name in ("blend", "script"):
        run = mltune.load(f"runs/{name}")
        stored = json.loads((run.folder / "summary.json").read_text())
        assert (run.summary["best"], run.evaluate()) == (stored["best"], stored["test"])
        assert "Search progress" in run.report().read_text()
    mltune.train({"data": {"path": "table.csv", "target": "y"}, "model": "linear"}, out="new")
    assert "runs/blend" in invoke("evaluate", "new", code=3).stderr


def test_format_3_project_keeps_its_predictions_and_evaluations(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-3", "later"))
    expected = pd.read_csv("ensemble-predictions.csv")
    for directory in ("runs/ensemble", "export"):
        actual = mltune.load(directory).predict_table("table.csv", interval=0.8)
        pd.testing.assert_frame_equal(actual, expected, atol=1e-3, check_dtype=False)
    forecast = mltune.load("runs/forecast").forecast()["prediction"]
    expected_forecast = pd.read_csv("forecast-predictions.csv")["prediction"]
    assert forecast.tolist() == pytest.approx(expected_forecast.tolist(), abs=1e-3)
    for name in ("ensemble", "script", "forecast"):
        run = mltune.load(f"runs/{name}")
        stored = json.loads((run.folder / "summary.json").read_text())
        assert (run.summary["best"], run.evaluate()) == (stored["best"], stored["test"])
    mltune.train({"data": {"path": "table.csv", "target": "y"}, "model": "linear"}, out="new")
    assert "runs/ensemble" in invoke("evaluate", "new", code=3).stderr


def test_format_1_run_keeps_its_evaluation_and_report():
    assert mltune.load("runs/blend").evaluate()["look"] == 1
    assert "Permutation importance" in mltune.load("runs/blend").report().read_text()
    mltune.train({"data": {"path": "table.csv", "target": "kind"}, "model": "linear"}, out="new")
    assert "runs/blend" in invoke("evaluate", "new", code=3).stderr


def test_upgrade_by_a_script_run_keeps_the_table_snapshots(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-2", "later"))
    Ledger.find().upgrade()  # all that a script run does; it cannot index snapshots
    pd.read_csv("table.csv")[10:].assign(extra=1.5).to_csv("edited.csv", index=False)
    mltune.train({"data": {"path": "edited.csv", "target": "y"}, "model": "linear"}, out="new")
    assert "runs/blend" in invoke("evaluate", "new", code=3).stderr
    assert not Ledger.find().read(lambda store: store.list_entries(PENDING_SNAPSHOT))


def test_a_newer_format_is_rejected():
    def set_newer_format(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA user_version = 99")

    set_newer_format("runs/ledger.db")
    assert "format 99" in invoke("evaluate", "runs/gp", code=2).stderr
    model = Path("runs/gp/model/model.json")
    model.write_text(json.dumps(json.loads(model.read_text()) | {"format": 99}))
    assert "format 99" in invoke("predict", "runs/gp", "table.csv", code=2).stderr
    set_newer_format("runs/blend/run.db")
    assert "Upgrade mltune" in invoke("report", "runs/blend", code=2).stderr
