"""`evaluate --data` and `compare --data`, checked with scikit-learn on the output of `predict`."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

import mltune
from mltune.storage.ledger import Ledger
from tests.support import ROOT, generate_table, invoke, invoke_json, prepare_spec, write_spec


def train_run(name, frame, l2=0.001, **sections):
    spec = prepare_spec(frame, model={"type": "linear", "l2": l2}, **sections)
    invoke("train", write_spec(spec), "--out", name, "--workers", 1, "-q")


def predict(model, path):
    return pd.read_csv(io.StringIO(invoke("predict", model, path, "-q").stdout))


def write_table(frame, path="new.csv"):
    frame.to_csv(path, index=False)
    return frame


def count_evaluations():
    return len(Ledger.find().list_evaluations())


def test_run_and_export_match_scikit_learn_and_exclude_training_rows():
    table = generate_table()
    train_run("run", table)
    recorded = invoke_json("evaluate", "run")["test"]["value"]
    invoke("export", "run", "-o", "model")
    invoke("export", "run", "-o", "full", "--all-rows")
    new = generate_table(150, seed=1)
    new["a"] += 3
    write_table(new)
    y_pred = predict("model", "new.csv")["prediction"]
    expected = metrics.root_mean_squared_error(new["y"], y_pred)
    for model in ("run", "model"):
        result = invoke_json("evaluate", model, "--data", "new.csv")
        assert result["test"]["value"] == pytest.approx(expected)
        assert result["test"]["low"] < expected < result["test"]["high"]
        assert result["change"]["value"] == pytest.approx(expected - recorded)
        assert result["change"]["verdict"] == "worse"
        assert next(iter(result["drift"])) == "a"
    invoke("evaluate", "model", "--data", "new.csv", "--require", f"rmse<{expected / 2}", code=4)
    invoke("evaluate", "model", "--data", "new.csv", "--require", "size_mb<1")

    # The table grows in place, with corrected targets, in another row order and with a new column.
    grown = pd.concat([table.assign(y=table["y"] + 0.01), new]).sample(frac=1, random_state=0)
    write_table(grown.assign(comment="x"), "table.csv")
    for model in ("run", "model"):
        counts = invoke_json("evaluate", model, "--data", "table.csv")["rows"]
        assert (counts["trained"], counts["test"], counts["scored"]) == (160, 40, 190)
    result = mltune.evaluate(mltune.load("full"), pd.concat([table, new], ignore_index=True))
    assert result["rows"]["trained"] == 200
    y_pred = predict("full", "new.csv")["prediction"]
    assert result["test"]["metrics"]["mae"] == pytest.approx(
        metrics.mean_absolute_error(new["y"], y_pred)
    )
    assert count_evaluations() == 1


@pytest.mark.parametrize("class_count", [2, 3])
def test_weighted_group_rates_match_scikit_learn(class_count):
    def generate_weighted_table(seed):
        return generate_table(200, class_count, seed).assign(w=np.arange(200) % 3 + 1)

    train_run("run", generate_weighted_table(0), data={"weight": "w"})
    invoke("export", "run", "-o", "model")
    new = write_table(generate_weighted_table(1)).join(predict("model", "new.csv"))
    result = invoke_json("evaluate", "model", "--data", "new.csv", "--by", "colour")
    assert result["test"]["metrics"]["log_loss"] == pytest.approx(
        metrics.log_loss(new["y"], new.filter(like="p_k"), sample_weight=new["w"]), rel=1e-5
    )
    assert len(result["segments"]["colour"]) == 3
    for segment in result["segments"]["colour"]:
        group = new[new["colour"] == segment["segment"]]
        assert len(segment["rates"]) == (1 if class_count == 2 else class_count)
        for rates in segment["rates"]:
            is_actual = group["y"] == rates["label"]
            is_selected = group["prediction"] == rates["label"]
            matrix = metrics.confusion_matrix(
                is_actual, is_selected, sample_weight=group["w"], normalize="true"
            )
            assert [rates["fpr"], rates["tpr"]] == pytest.approx(matrix[:, 1])
            expected = np.average(is_selected, weights=group["w"])
            assert rates["selection_rate"] == pytest.approx(expected)
    assert "TPR" in invoke("explain", "run", "--by", "colour").stdout


def test_dates_are_segmented_by_month_and_resampled_in_blocks():
    table = generate_table(500).assign(day=pd.date_range("2023-01-01", periods=500))
    train_run("run", table[:200], split={"time": "day"})
    invoke("export", "run", "-o", "model")
    new = write_table(table[200:].reset_index(drop=True)).join(predict("model", "new.csv"))
    result = invoke_json("evaluate", "model", "--data", "new.csv", "--by", "day")
    expected = {
        month: metrics.root_mean_squared_error(rows["y"], rows["prediction"])
        for month, rows in new.groupby(new["day"].dt.strftime("%Y-%m"))
    }
    actual = {segment["segment"]: segment["value"] for segment in result["segments"]["day"]}
    assert actual == pytest.approx(expected)
    assert result["test"]["resampled"] == "time blocks"


@pytest.mark.parametrize("has_test_file", [False, True])
def test_test_rows_are_protected_by_the_ledger(has_test_file):
    write_table(generate_table(40, seed=2), "test.csv")
    path = "test.csv" if has_test_file else "table.csv"
    split = {"test": "test.csv" if has_test_file else 0.2, "validation": 0.25}
    train_run("first", generate_table(), split=split)
    train_run("second", generate_table(), l2=1.0, split=split)
    invoke("export", "second", "-o", "model")
    assert "40 test rows" in invoke("evaluate", "model", "--data", path, code=2).stderr
    invoke("compare", "first", "second", "--data", path, code=3)
    invoke("evaluate", "first", "--data", path, "--by", "absent", code=2)
    invoke("evaluate", "first", "--data", path, "--require", "auc>0.5", code=2)
    write_table(pd.concat([pd.read_csv("test.csv")[:2], generate_table(30, seed=4)]))
    counts = invoke_json("evaluate", "first", "--data", "new.csv")["rows"]
    assert counts["reserved"] == (2 if has_test_file else 0)
    assert count_evaluations() == 0

    value = invoke_json("evaluate", "first", "--data", path)["test"]["value"]
    assert count_evaluations() == 1
    assert invoke_json("evaluate", "first")["test"]["value"] == pytest.approx(value)
    invoke("evaluate", "second", "--data", path, code=3)
    invoke("compare", "first", "second", "--data", path, code=3)
    assert invoke_json("evaluate", "second", "--data", path, "--reuse-test")["test"]["look"] == 2
    assert count_evaluations() == 2


def test_rows_that_recur_by_chance_are_scored():
    def generate_table_with_duplicates(seed):
        table = generate_table(300, 2, seed)
        table.loc[:59, ["a", "b", "c", "colour"]] = [0, 0, 0, "red"]
        return table

    train_run("run", generate_table_with_duplicates(0), split={"independent": True})
    invoke("export", "run", "-o", "model")
    write_table(generate_table_with_duplicates(1))
    for model in ("run", "model"):
        assert invoke_json("evaluate", model, "--data", "new.csv")["rows"]["scored"] == 300
    assert count_evaluations() == 0


def test_compare_matches_paired_t_test_on_rows_that_neither_trained_on():
    table = generate_table(500)
    split = {"test": 0, "validation": 0.25}
    train_run("old", table[:100], l2=3.0, split=split, metric="mae")
    train_run("new", table[100:350], split=split)
    invoke("export", "old", "-o", "model")
    write_table(table, "all.csv")
    errors = [
        (predict(model, "all.csv")["prediction"] - table["y"]).abs()[350:]
        for model in ("new", "model")
    ]
    result = invoke_json("compare", "model", "new", "--data", "all.csv", "--require", "better")
    difference = result["difference"]
    assert (result["rows"]["trained"], difference["rows"]) == (350, 150)
    assert result["new"]["value"] == pytest.approx(errors[0].mean())
    expected = stats.ttest_rel(*errors).confidence_interval()
    assert (difference["low"], difference["high"]) == pytest.approx(tuple(expected), rel=1e-5)
    assert mltune.compare("new", "model", table)["difference"]["verdict"] == "worse"
    invoke("compare", "old", "model", "--data", "all.csv", "--require", "better", code=4)


def test_invalid_input_exits_with_specific_error():
    train_run("classifier", generate_table(classes=2, seed=3))
    train_run("run", generate_table())
    new = generate_table(30, seed=1)
    invalid_tables = {
        "no column 'y'": new.drop(columns="y"),
        "'a'": new.drop(columns="a"),
        "no values": new.assign(y=None),
        "'abc'": new.assign(y=[*new["y"][1:], "abc"]),
        "new.csv": new[:0],
    }
    for message, frame in invalid_tables.items():
        write_table(frame)
        assert message in invoke("evaluate", "run", "--data", "new.csv", code=2).stderr
    write_table(new)
    invalid_commands = {
        "absent.csv": ["evaluate", "run", "--data", "absent.csv"],
        "need --data": ["evaluate", "run", "--by", "a"],
        "label": ["evaluate", "classifier", "--data", "new.csv"],
        "two models": ["compare", "run", "--data", "new.csv"],
        "their tasks": ["compare", "run", "classifier", "--data", "new.csv"],
    }
    for message, argv in invalid_commands.items():
        assert message in invoke(*argv, code=2).stderr


@pytest.mark.parametrize(
    ("version", "model", "target"),
    [(1, "runs/blend", "kind"), (2, "runs/blend", "y"), (2, "export", "y")],
)
def test_earlier_formats_are_scored(version, model, target):
    shutil.copytree(ROOT / f"tests/fixtures/format-{version}", Path.cwd(), dirs_exist_ok=True)
    rng = np.random.default_rng(0)
    table = pd.read_csv("table.csv")
    new = table.apply(lambda column: rng.permutation(column.to_numpy()))
    if new[target].dtype == float:  # the ledger recognises rows by their targets too
        new[target] += rng.uniform(size=len(new))
    write_table(new)
    y_pred = predict(model, "new.csv")["prediction"]
    write_table(pd.concat([table, new]), "all.csv")
    assert invoke_json("evaluate", model, "--data", "all.csv")["rows"]["trained"] > len(table) / 2
    result = invoke_json("evaluate", model, "--data", "new.csv")
    scores = result["test"]["metrics"]
    if result["task"] == "regression":
        assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(new[target], y_pred))
    else:
        assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(new[target], y_pred))
    assert version == 1 or result["recorded"]["value"] == pytest.approx(24.27, abs=0.01)
