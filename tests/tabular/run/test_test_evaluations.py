import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.tabular.pipeline.model import FinalModel
from tests.support import ROOT, generate_table, invoke, prepare_spec, write_spec


def train_linear(output_directory, frame=None, l2=0.1, **sections):
    return mltune.train(
        prepare_spec(frame, model={"type": "linear", "l2": l2}, **sections), out=output_directory
    )


def test_run_uses_its_recorded_ledger_from_any_directory(monkeypatch, tmp_path_factory):
    train_linear("runs/a").evaluate()
    second = train_linear("runs/b", l2=0.2).folder
    for directory in (second.parent, tmp_path_factory.mktemp("elsewhere")):
        monkeypatch.chdir(directory)
        invoke("evaluate", second, code=3)
    mltune.train(second / "best.yaml", out="here")
    invoke("evaluate", "here", code=3)


@pytest.mark.parametrize(("noise", "is_equivalent"), [(1e-4, True), (2, False)])
def test_model_identity_tolerates_only_rounding_differences(monkeypatch, noise, is_equivalent):
    recorded = train_linear("a").evaluate()
    repeated_run = train_linear("b")
    predict = FinalModel.predict
    errors = noise * np.random.default_rng(0).normal(size=40)
    monkeypatch.setattr(FinalModel, "predict", lambda *args: predict(*args) + errors)
    if is_equivalent:
        assert repeated_run.evaluate() == recorded
    else:
        invoke("evaluate", "b", code=3)


def test_adding_an_id_does_not_make_a_test_file_new():
    numbered = generate_table().assign(key=np.arange(200))
    generate_table(80, seed=1).assign(key=np.arange(200, 280)).to_csv("test.csv", index=False)
    train_linear("a", numbered, split={"test": "test.csv"}).evaluate()
    train_linear("b", numbered, 0.2, split={"test": "test.csv"}, data={"id": "key"})
    invoke("evaluate", "b", code=3)


@pytest.mark.parametrize("change", [{}, {"more": 1.5}, {"key": np.arange(900, 960)}])
def test_a_test_file_of_training_rows_is_rejected_with_the_count(change):
    frame = generate_table().assign(key=np.arange(200))
    mixed = pd.concat([frame[:45], generate_table(15, seed=1).assign(key=np.arange(300, 315))])
    mixed.assign(**change).to_csv("test.csv", index=False)
    train_linear("run", frame, split={"test": "test.csv"}, data={"id": "key"})
    assert "45 of its 60 test rows repeat" in invoke("evaluate", "run", code=2).stderr
    mixed[45:].to_csv("test.csv", index=False)
    assert mltune.load("run").evaluate()["look"] == 1


def test_chance_duplicates_in_a_test_file_are_scored():
    frame = pd.DataFrame(np.random.default_rng(0).integers(3, size=(700, 5)), columns=[*"abcdy"])
    frame[500:].to_csv("test.csv", index=False)
    assert train_linear("run", frame[:500], split={"test": "test.csv"}).evaluate()["rows"] == 200


def test_changed_table_is_rejected_without_recording_an_evaluation():
    frame = generate_table().assign(key=np.arange(200))
    run = train_linear("run", frame, data={"id": "key"})
    for changed in (frame.assign(a=frame["a"] / 100), frame[1:], frame.assign(y=-frame["y"])):
        changed.to_csv("table.csv", index=False)
        assert "has changed" in invoke("evaluate", "run", code=2).stderr
    frame.assign(extra=1.5)[::-1].to_csv("table.csv", index=False)
    assert run.evaluate()["look"] == 1 and run.summary["test"]["metrics"]["r2"] > 0.9


def test_weighted_metrics_are_labelled():
    train_linear(
        "run", generate_table(classes=2).assign(w=np.arange(200) % 3), data={"weight": "w"}
    )
    output = invoke("evaluate", "run").stdout
    assert "weighted log_loss" in output and "counts of rows, unweighted" in output


@pytest.mark.parametrize(
    "name",
    [
        "table.csv",
        "test.csv",
        "spec.yaml",
        "run/trials.csv",
        "run/model/model.json",
        "runs/ledger.db",
    ],
)
def test_no_output_overwrites_a_run_input(name):
    for file in ("test.csv", "new.csv"):
        generate_table(20, seed=1).to_csv(file, index=False)
    invoke(
        "train",
        write_spec(prepare_spec(model="linear", split={"test": "test.csv"})),
        "--out",
        "run",
    )
    before = Path(name).read_bytes()
    invoke("predict", "run", "new.csv", "-o", name, code=2)
    invoke("report", "run", "-o", name, code=2)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("edit", ["none", "same file", "new file", "no run"])
def test_new_run_reuses_the_partitions_of_a_format_1_ledger(edit):
    shutil.copytree(ROOT / "tests/fixtures/format-1", ".", dirs_exist_ok=True)
    frame = pd.read_csv("table.csv")
    name = "new.csv" if edit == "new file" else "table.csv"
    row_count = mltune.load("runs/blend").summary["test"]["rows"]
    if edit != "none":
        frame = frame.assign(more=np.arange(len(frame)) ** 0.5)
        (frame.drop(columns=frame.columns[0]) if edit == "new file" else frame).to_csv(
            name, index=False
        )
    if edit == "no run":
        shutil.rmtree("runs/blend")
    mltune.train({"data": {"path": name, "target": "kind"}, "model": "linear"}, out="new")
    assert f"{row_count} of these {row_count} test rows" in invoke("evaluate", "new", code=3).stderr


def test_the_same_model_on_corrected_labels_is_a_second_evaluation():
    (test := generate_table(80, seed=1)).to_csv("test.csv", index=False)
    train_linear("run", split={"test": "test.csv"}).evaluate()
    test.assign(y=test["y"] + 1).to_csv("test.csv", index=False)
    invoke("evaluate", "run", code=3)
