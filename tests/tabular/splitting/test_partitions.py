"""Inferred, mixed and reused splits, through the command and the public API."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import mltune
from mltune.tabular.splitting.snapshot_ledger import read_snapshot
from tests.support import ROOT, invoke, invoke_json


def make_visits(patient_count=60, visit_count=10, prefix="p", seed=0):
    """Each patient has an effect on `y` that only the `patient_id` column explains."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(patient_count), visit_count)
    x = rng.normal(size=len(patients)).round(4)
    effects = 3 * np.random.default_rng(0).normal(size=patient_count)
    y = x + effects[patients] + 0.3 * rng.normal(size=len(patients))
    ids = [f"{prefix}{patient}" for patient in patients]
    return pd.DataFrame({"patient_id": ids, "x": x, "y": y.round(4)})


def make_series(day_count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=day_count).round(4)
    y = x + 0.5 * np.cumsum(rng.normal(size=day_count))
    dates = pd.date_range("2010-01-01", periods=day_count)
    return pd.DataFrame({"date": dates, "x": x, "y": y.round(4)})


def train_on_file(frame, *overrides, out=None):
    """Returns the summary of `mltune train` on `frame`, which is written to table.csv."""
    frame.to_csv("table.csv", index=False)
    arguments = ["train", "--data", "table.csv", "--target", "y", "--workers", "1"]
    for override in ("model=linear", "split.validation=0.2", *overrides):
        arguments += ["--set", override]
    if out:
        arguments += ["--out", out]
    return invoke_json(*arguments)


def read_test_mask(run_directory):
    path = Path(run_directory, "sides.npz")
    return read_snapshot(path.read_bytes(), path).is_test


def test_inferred_group_stays_a_feature_and_both_scores_are_reported():
    frame = make_visits()
    summary = train_on_file(frame, out="run")
    assert summary["split"] == "grouped by 'patient_id'"
    assert summary["columns"]["patient_id"]["role"] == "feature"
    output = " ".join(invoke("evaluate", "run").stdout.split())

    run = mltune.load("run")
    is_test = read_test_mask("run")
    is_seen = frame["patient_id"].isin(frame["patient_id"][~is_test])
    y_pred = run.predict(frame)
    score = json.loads(Path("run/summary.json").read_text())["test"]
    unseen, seen = score["subsets"]
    for subset, mask in ((unseen, is_test & ~is_seen), (seen, is_test & is_seen)):
        assert subset["rows"] == mask.sum()
        expected = root_mean_squared_error(frame["y"][mask], y_pred[mask])
        assert subset["value"] == pytest.approx(expected, rel=1e-4)
    assert (unseen["rows"], seen["rows"]) == (90, 30)
    assert score["value"] == unseen["value"] > 3 * seen["value"]

    card = (run.export("export", all_rows=True) / "card.md").read_text()
    report = run.report().read_text().replace("&#39;", "'")
    for text in (output, card, report):
        assert "90 rows with unseen values of 'patient_id'" in text
        assert "30 rows with seen values of 'patient_id'" in text


def test_written_specs_repeat_an_inferred_split_without_the_ledger():
    expected = train_on_file(make_visits(), out="run")
    output = invoke("init", "table.csv", "--target", "y", "-o", "init.yaml").stdout
    assert "Split: grouped by 'patient_id'" in output
    for index, spec in enumerate(["run/spec.yaml", "run/best.yaml", "init.yaml"]):
        shutil.rmtree("runs")
        actual = invoke_json("train", spec, "--set", "model=linear", "--out", f"repeat{index}")
        assert actual["columns"] == expected["columns"]
        assert np.array_equal(read_test_mask(f"repeat{index}"), read_test_mask("run"))


@pytest.mark.parametrize("label_type", [str, int])
def test_trees_with_the_group_feature_predict_unseen_groups_from_their_traits(label_type):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(400), 10)
    traits = rng.integers(5, size=400)[patients]
    labels = rng.permutation(400)[patients]
    y = 2 * traits + rng.normal(size=400)[patients] + 0.3 * rng.normal(size=len(patients))
    frame = pd.DataFrame({"code": labels, "trait": traits, "y": y})
    if label_type is str:
        frame["code"] = "p" + frame["code"].astype(str)
    spec = {
        "data": {"target": "y"},
        "split": {"group": "code", "unseen": 0.75, "validation": 0.2},
        "model": {"type": "boosting", "trees": 60, "learning_rate": 0.2},
    }
    run = mltune.train(spec, frame[:1500], workers=1)
    assert run.summary["columns"]["code"]["type"] == "category"
    unseen = frame[1500:]
    # The patient effects alone give an error of 1.04, and a constant prediction gives 3.
    assert root_mean_squared_error(unseen["y"], run.predict(unseen)) < 1.25


def test_time_from_a_dropped_column_yields_to_another_column():
    frame = make_series(300)
    frame["season"] = np.sin(np.arange(300) / 50).round(3)
    frame["closed"] = frame["date"] + pd.to_timedelta(np.arange(300) % 7, "h")
    for dropped, expected in (("closed", "date"), ("date", "closed")):
        assert train_on_file(frame, f"data.drop={dropped}")["split"] == f"by time ({expected!r})"
    summary = train_on_file(frame.drop(columns="closed"), "data.drop=date")
    assert summary["split"] == "by time ('date')"


def test_dropped_date_that_leaks_the_target_is_not_the_time():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 4)).round(3), columns=["a", "b", "c", "d"])
    arrival = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=1500), "D")
    is_cancelled = rng.random(1500) < 0.5
    delay = np.where(is_cancelled, -rng.integers(1, 200, size=1500), 2)
    frame["arrival"] = arrival
    frame["closed"] = arrival + pd.to_timedelta(delay, "D")
    frame["y"] = np.where(is_cancelled, "yes", "no")
    assert train_on_file(frame, "data.drop=closed")["split"] == "random"


def test_balanced_treatment_stays_a_feature_and_every_level_is_learned():
    frame = make_visits(patient_count=12, visit_count=100).rename(columns={"patient_id": "arm"})
    summary = train_on_file(frame, out="run")
    assert summary["columns"]["arm"]["role"] == "feature"
    assert root_mean_squared_error(frame["y"], mltune.load("run").predict(frame)) < 0.35


def test_time_in_several_columns_is_inferred_and_repeated():
    frame = make_series(900)
    dates = frame.pop("date").dt
    frame = frame.assign(year=dates.year, month=dates.month, day=dates.day)
    summary = train_on_file(frame, out="run")
    assert summary["split"] == "by time ('year' + 'month' + 'day')"
    assert np.array_equal(read_test_mask("run"), frame.index >= 720)
    assert invoke_json("train", "run/best.yaml")["data_hash"] == summary["data_hash"]


def test_interpolated_rows_are_in_no_partition():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(400, 5))
    minority = points[:60]
    distances = np.linalg.norm(minority[:, None] - minority, axis=2)
    origins = rng.integers(60, size=280)
    neighbours = distances.argsort(1)[origins, rng.integers(1, 6, size=280)]
    steps = rng.random((280, 1)) * (minority[neighbours] - minority[origins])
    frame = pd.DataFrame(np.vstack([points, minority[origins] + steps]), columns=[*"abcde"])
    frame["y"] = np.repeat(["rare", "common", "rare"], [60, 340, 280])
    summary = train_on_file(frame, out="run")
    assert summary["split"] == "random, without interpolated rows"
    assert summary["rows"]["development"] + summary["rows"]["test"] == pytest.approx(400, abs=15)
    assert invoke_json("evaluate", "run")["test"]["metrics"]["roc_auc"] < 0.75


def test_random_split_is_printed():
    make_visits().drop(columns="patient_id").to_csv("table.csv", index=False)
    result = invoke("train", "--data", "table.csv", "--target", "y", "--set", "model=linear")
    assert "Split: random" in result.stderr


def test_no_group_is_held_out_with_unseen_0():
    frame = make_visits(patient_count=12, visit_count=50)
    summary = train_on_file(frame, "split.group=patient_id", "split.unseen=0", out="run")
    assert (summary["split"], summary["scope"]) == ("random", "rows")
    score = mltune.load("run").evaluate()
    assert score["score_of"] == "new rows, with seen values of 'patient_id'"
    independent = train_on_file(frame, "split.independent=true")
    assert independent["data_hash"] == summary["data_hash"]
    assert independent["best"]["validation"] == summary["best"]["validation"]


def test_group_and_time_score_unseen_groups_at_later_times():
    frame = make_visits().assign(visit=np.tile(np.arange(10), 60))
    summary = train_on_file(frame, "split.group=patient_id", "split.time=visit", out="run")
    assert summary["split"] == "by time ('visit') and grouped by 'patient_id'"
    assert np.array_equal(read_test_mask("run"), frame["visit"] >= 8)
    assert summary["rows"]["development"] == 40 * 8
    score = mltune.load("run").evaluate()
    assert score["score_of"] == "later dates, by 'visit', with unseen values of 'patient_id'"
    assert [subset["rows"] for subset in score["subsets"]] == [40, 80]


def test_time_is_inferred_from_the_index_of_a_data_frame():
    frame = make_series(300).set_index("date").sample(frac=1, random_state=0)
    run = mltune.train({"data": {"target": "y"}, "model": "linear"}, frame, out="run")
    assert run.summary["split"] == "by time ('(index)')"
    assert np.array_equal(read_test_mask("run"), frame.index >= frame.index.sort_values()[240])
    assert run.evaluate()["rows"] == 60
    assert len(run.predict(frame.reset_index(drop=True))) == 300
    repeat = mltune.train("run/spec.yaml", out="repeat")
    assert repeat.summary["data_hash"] == run.summary["data_hash"]


def test_test_file_with_only_seen_patients_is_labelled():
    make_visits(visit_count=2, seed=1).to_csv("test.csv", index=False)
    train_on_file(make_visits(), "split.test=test.csv", out="run")
    score = invoke_json("evaluate", "run")["test"]
    assert score["score_of"] == "new rows, from the test file, with seen values of 'patient_id'"
    assert any(note.startswith("120 of 120 test rows") for note in score["notes"])


def test_run_on_the_first_rows_does_not_fix_the_cutoff():
    frame = make_series(5000)
    mltune.load(train_on_file(frame[:800])["run"]).evaluate()
    rows = train_on_file(frame)["rows"]
    assert (rows["train"], rows["validation"], rows["test"]) == (3000, 1000, 1000)


def test_appended_months_move_the_cutoff_and_get_a_first_evaluation():
    frame = make_series(660)
    train_on_file(frame[:600], out="run600")
    invoke("evaluate", "run600")
    for row_count in (630, 660):
        summary = train_on_file(frame[:row_count], out=f"run{row_count}")
        assert (summary["rows"]["development"], summary["rows"]["test"]) == (row_count - 30, 30)
        assert invoke_json("evaluate", f"run{row_count}")["test"]["look"] == 1
    assert train_on_file(frame, "model.l2=5", out="second")["rows"]["test"] == 30
    invoke("evaluate", "second", code=3)
    assert train_on_file(frame[:630], out="run630")["test"]["rows"] == 30


def test_spec_with_follows_reopens_its_run_after_the_evaluation():
    frame = make_series(630)
    train_on_file(frame[:600], "split.time=date", out="first")
    invoke("evaluate", "first")
    overrides = ("split.time=date", "split.follows=first/sides.npz")
    second = train_on_file(frame, *overrides)
    assert invoke_json("evaluate", second["run"])["test"]["rows"] == 30
    assert train_on_file(frame, *overrides)["run"] == second["run"]


def test_appended_rows_without_an_evaluation_give_a_full_test_set():
    frame = make_series(630)
    train_on_file(frame[:600])
    assert train_on_file(frame)["rows"]["test"] == 126


def test_coarser_group_gives_a_normal_split():
    frame = make_visits(patient_count=400).assign(site=np.arange(4000) // 80)
    first = train_on_file(frame, "split.group=patient_id")
    second = train_on_file(frame, "split.group=site")
    assert (second["rows"]["development"], second["rows"]["test"]) == (3200, 800)
    assert any("is not reused" in note for note in second["notes"])
    third = train_on_file(frame, "split.group=patient_id", "model.l2=5")
    assert np.array_equal(read_test_mask(third["run"]), read_test_mask(first["run"]))


def test_default_command_reopens_its_run_after_a_grouped_run():
    frame = make_visits().assign(y=lambda table: table["x"] + table["x"][::-1].to_numpy())
    first = train_on_file(frame)
    train_on_file(frame, "split.group=patient_id")
    assert first["split"] == "random"
    assert train_on_file(frame)["run"] == first["run"]
    assert train_on_file(frame, out=first["run"])["seconds"] == first["seconds"]


def test_command_reopens_a_run_that_followed_a_deleted_ledger():
    frame = make_visits()
    train_on_file(frame[:400], "split.independent=true")
    second = train_on_file(frame, "split.independent=true")
    assert second["follows"] == "table.csv"
    Path("runs/ledger.db").unlink()
    assert train_on_file(frame, "split.independent=true")["run"] == second["run"]


def test_command_reopens_a_format_2_run_whose_inferred_group_was_no_feature():
    shutil.copytree(ROOT / "tests/fixtures/format-2-grouped", ".", dirs_exist_ok=True)
    (run_directory,) = Path("runs").glob("table-*")
    stored = json.loads((run_directory / "summary.json").read_text())
    summary = invoke_json("train", "--data", "table.csv", "--target", "y", "--set", "model=linear")
    assert Path(summary["run"]) == run_directory
    assert summary["columns"]["patient_id"]["role"] == "group"
    assert invoke_json("evaluate", run_directory)["test"]["rows"] == stored["rows"]["test"]
    assert len(mltune.load(run_directory).validation_table()) == stored["rows"]["development"]
