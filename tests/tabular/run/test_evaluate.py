import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import mltune
from mltune.tabular.run import evaluate
from tests.support import COMMAND, generate_table, invoke, invoke_json, prepare_spec, write_spec


def train_linear(output_directory, l2=0.1, **sections):
    return mltune.train(
        prepare_spec(model={"type": "linear", "l2": l2}, **sections), out=output_directory
    )


def test_the_test_rows_are_scored_once():
    train_linear("first")
    train_linear("same")
    train_linear(
        "other", l2=0.2, seed=5, data={"drop": ["c"]}, frame=generate_table().iloc[::-1, ::-1]
    )
    test = invoke_json("evaluate", "first")["test"]
    assert test["low"] < test["value"] < test["high"] < test["baseline"] and test["look"] == 1
    assert (
        invoke_json("evaluate", "first")["test"] == invoke_json("evaluate", "same")["test"] == test
    )

    message = invoke("evaluate", "other", code=3).stderr
    assert "40 of these 40" in message and "first" in message
    assert json.loads(Path("other/summary.json").read_text())["test"] is None
    assert "had been scored before" in invoke("evaluate", "other", "--reuse-test").stdout
    assert invoke_json("evaluate", "other")["test"]["reused_rows"] == 40
    assert "had been scored before" in mltune.load("other").report().read_text()


def test_another_split_seed_is_rejected_if_test_rows_overlap(monkeypatch):
    train_linear("first").evaluate()
    second = train_linear("second", split={"seed": 1})
    with pytest.raises(mltune.TestRowsUsed):
        second.evaluate()
    monkeypatch.setenv("MLTUNE_LEDGER", "elsewhere/ledger.db")
    assert second.evaluate()["look"] == 1


def test_a_separate_file_is_scored_as_scikit_learn_scores_it():
    def generate_weighted_table(seed):
        return generate_table(300, 2, seed).assign(w=np.random.default_rng(seed).uniform(0, 2, 300))

    (test := generate_weighted_table(1)).iloc[:, ::-1].to_csv(
        "test.csv", index=False, sep=";", decimal=","
    )
    keys = {"data": {"weight": "w", "positive": "k0"}, "split": {"test": "test.csv"}}
    run = train_linear(
        "run", frame=generate_weighted_table(0), metric="f1", threshold="tune", **keys
    )
    result = run.evaluate()
    labels = run.predict(test)
    probabilities = run.predict_proba(test)
    assert labels.eq("k0").equals(
        (probabilities["k0"] > run.summary["threshold"]).rename("prediction")
    )
    assert result["value"] == pytest.approx(
        metrics.f1_score(test["y"], labels, pos_label="k0", sample_weight=test["w"])
    )
    assert result["metrics"]["log_loss"] == pytest.approx(
        metrics.log_loss(test["y"], probabilities, sample_weight=test["w"])
    )
    confusion = result["confusion"]
    assert (
        confusion["counts"]
        == metrics.confusion_matrix(test["y"], labels, labels=confusion["labels"]).tolist()
    )


def test_a_class_that_only_the_test_file_has_counts_as_errors():
    generate_table(90, 3, 1).to_csv("test.csv", index=False)
    result = train_linear(
        "run", frame=generate_table(200, 2), metric="accuracy", split={"test": "test.csv"}
    ).evaluate()
    assert result["value"] <= 2 / 3 and "k2" in str(result["notes"])


def test_test_file_with_training_groups_is_rejected():
    grouped = generate_table().assign(subject=np.arange(200) // 10)
    grouped.to_csv("test.csv", index=False)
    with pytest.raises(mltune.InputError, match="in a training group"):
        train_linear(
            "run", frame=grouped, split={"test": "test.csv", "group": "subject"}
        ).evaluate()


def test_concurrent_commands_record_one_evaluation():
    for name, l2 in (("a", 0.1), ("b", 0.2)):
        train_linear(name, l2)
    processes = [
        subprocess.Popen([*COMMAND, "evaluate", name, "--json"], stdout=subprocess.PIPE)
        for name in "aab"
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] in ([0, 0, 3], [3, 3, 0])
    assert {json.loads(output)["test"]["look"] for output in outputs if output} == {1}


def test_failed_evaluation_is_not_recorded(monkeypatch):
    first = train_linear("a")
    second = train_linear("b", 0.2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(evaluate, "compute_confidence_interval", lambda *_: 1 / 0)
        first.evaluate()
    assert second.evaluate()["look"] == 1


def test_a_run_from_a_dataframe_and_a_moved_project_can_be_evaluated(monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    train_linear("from_file")
    mltune.train({"data": {"target": "y"}, "model": "linear"}, generate_table(seed=3), "from_frame")
    monkeypatch.chdir("..")
    shutil.move("old", "new")
    for name in ("from_file", "from_frame"):
        assert mltune.load(f"new/{name}").evaluate()["rows"] == 40


def test_a_spec_names_its_run_only_if_it_has_exactly_one():
    name = write_spec(prepare_spec(model="linear"))
    assert "has no run" in invoke("evaluate", name, code=2).stderr
    invoke("train", name)
    invoke("evaluate", name)
    Path("other").mkdir()
    assert "has no run" in invoke("evaluate", shutil.copy(name, "other"), code=2).stderr
    invoke("train", name, "--set", "seed=1")
    assert invoke("evaluate", name, code=2).stderr.count("runs/spec-") == 2


def test_predict_matches_columns_by_name_and_keeps_every_row():
    run = train_linear("run", frame=generate_table(classes=2))
    new = generate_table(5, seed=1).drop(columns="y")
    new.iloc[2] = None
    new.iloc[:, ::-1].assign(extra=None).to_csv("new.csv", index=False)
    invoke("predict", "run", "new.csv", "-o", "out.csv")
    written = pd.read_csv("out.csv")
    assert list(written.columns) == ["prediction", "p_k0", "p_k1"]
    np.testing.assert_allclose(written.iloc[:, 1:], run.predict_proba(new))

    new.assign(a=[1, 2, 3, "many", 5]).to_csv("new.csv", index=False)
    assert (
        "line 5, column 'a': 'many'"
        in invoke("predict", "run", "new.csv", "-o", "out.csv", code=2).stderr
    )
    assert pd.read_csv("out.csv").equals(written)
    with pytest.raises(mltune.InputError, match="lacks 1 column"):
        run.predict(new.drop(columns="b"))
