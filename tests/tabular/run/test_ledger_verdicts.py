"""What `evaluate` does after earlier evaluations: a first score, the recorded one or an error."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, mean_pinball_loss, root_mean_squared_error

import mltune
from mltune.tabular.splitting import snapshot_ledger
from mltune.tabular.splitting.snapshot_ledger import read_snapshot
from tests.support import generate_table, invoke, prepare_spec, write_spec


def train_linear(output_directory, frame=None, l2=0.1, **sections):
    spec = prepare_spec(frame, model={"type": "linear", "l2": l2}, **sections)
    return mltune.train(spec, out=output_directory, workers=1)


def select_test_rows(run, frame):
    return frame[read_snapshot((run.folder / "sides.npz").read_bytes(), run.folder).is_test]


def test_changed_costs_are_a_second_evaluation_with_a_new_score():
    frame = generate_table(classes=2)
    costs = {"false_negative": 2, "false_positive": 1}
    train_linear("a", frame, metric="cost", costs=costs).evaluate()
    run = train_linear("b", frame, metric="cost", costs=costs | {"false_negative": 50})
    invoke("evaluate", "b", code=3)
    result = run.evaluate(reuse_test=True)
    rows = select_test_rows(run, frame)
    positive = run.summary["positive"]
    counts = confusion_matrix(rows["y"] == positive, run.predict(rows) == positive)
    assert result["look"] == 2
    assert result["value"] == pytest.approx((counts[0, 1] + 50 * counts[1, 0]) / len(rows))


def test_changed_quantile_is_a_second_evaluation_with_a_new_score():
    train_linear("a", metric="pinball", quantile=0.5).evaluate()
    run = train_linear("b", metric="pinball", quantile=0.51)
    invoke("evaluate", "b", code=3)
    rows = select_test_rows(run, generate_table())
    expected = mean_pinball_loss(rows["y"], run.predict(rows), alpha=0.51)
    assert run.evaluate(reuse_test=True)["value"] == pytest.approx(expected, rel=1e-4)


def test_changed_metric_code_is_a_second_evaluation():
    def train_with_metric(output_directory, factor):
        body = f"return {factor} * abs(y_true - y_pred).mean()"
        Path("metric.py").write_text(f"def score(y_true, y_pred, weights):\n    {body}\n")
        metric = {"function": "metric.py:score", "goal": "minimize"}
        return train_linear(output_directory, metric=metric)

    first = train_with_metric("a", 1).evaluate()
    run = train_with_metric("b", 100)
    with pytest.raises(mltune.TestRowsUsed):
        run.evaluate()
    assert run.evaluate(reuse_test=True)["value"] == pytest.approx(100 * first["value"])


def test_rebuilt_identical_model_keeps_its_score():
    recorded = train_linear("run").evaluate()
    shutil.rmtree("run/model")
    assert train_linear("run").summary["test"] == recorded


def test_rebuilt_different_model_loses_its_score(monkeypatch):
    train_linear("run").evaluate()
    shutil.rmtree("run/model")
    other_model = train_linear("other", l2=5).record.load_model()
    save = type(other_model).save
    monkeypatch.setattr(type(other_model), "save", lambda _, *args: save(other_model, *args))
    assert train_linear("run").summary["test"] is None
    invoke("evaluate", "run", code=3)


def test_replaced_model_does_not_get_the_recorded_score():
    train_linear("run").evaluate()
    train_linear("other", l2=0.11)
    shutil.copytree("other/model", "run/model", dirs_exist_ok=True)
    run = mltune.load("run")
    rows = select_test_rows(run, generate_table())
    expected = root_mean_squared_error(rows["y"], run.predict(rows))
    assert run.evaluate(reuse_test=True)["value"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
def test_scored_target_is_recognised_with_every_feature_replaced(classes):
    frame = generate_table(300, classes)
    train_linear("a", frame).evaluate()
    features = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 2)), columns=["p", "q"])
    train_linear("b", features.assign(y=frame["y"]))
    assert "60 of these 60" in invoke("evaluate", "b", code=3).stderr


def test_same_spec_without_the_identifier_columns_is_a_second_evaluation():
    identifiers = pd.DataFrame(np.random.default_rng(0).integers(10**12, size=(200, 3)))
    train_linear("a", generate_table().join(identifiers.add_prefix("order_id"))).evaluate()
    train_linear("b")
    assert "40 of these 40" in invoke("evaluate", "b", code=3).stderr


def test_only_an_unrelated_target_gets_a_first_evaluation():
    frame = generate_table(400)
    train_linear("first", frame).evaluate()
    targets = {
        "renamed": frame["y"],
        "exponential": np.exp(frame["y"]),
        "sign": np.where(frame["y"] > 0, "high", "low"),
        "unrelated": frame["c"] + frame["a"] + np.random.default_rng(1).normal(size=400),
    }
    for name, values in targets.items():
        edited = frame.drop(columns="y").assign(**{name: values})
        train_linear(name, edited, l2=0.2, data={"target": name})
        invoke("evaluate", name, code=0 if name == "unrelated" else 3)
    assert mltune.load("unrelated").summary["test"]["look"] == 1


def test_same_file_from_a_sibling_directory_is_rejected(tmp_path, monkeypatch):
    generate_table().to_csv("table.csv", index=False)
    for l2, expected_code in ((1, 0), (2, 3)):
        (tmp_path / f"experiment{l2}").mkdir()
        monkeypatch.chdir(tmp_path / f"experiment{l2}")
        data = {"path": "../table.csv", "target": "y"}
        mltune.train({"data": data, "model": {"type": "linear", "l2": l2}}, out="run", workers=1)
        output = invoke("evaluate", "run", code=expected_code).stderr
    assert "experiment1" in output


def test_copied_project_is_evaluated_after_its_original_changed(tmp_path, monkeypatch):
    Path("original").mkdir()
    monkeypatch.chdir("original")
    train_linear("runs/a")
    shutil.copytree(".", tmp_path / "copy")
    generate_table()[:150].to_csv("table.csv", index=False)
    monkeypatch.chdir(tmp_path / "copy")
    assert mltune.load("runs/a").evaluate()["look"] == 1


def test_runs_split_independently_count_as_the_same_test_rows(monkeypatch):
    train_linear("a", name="a.csv")
    with monkeypatch.context() as patch:
        patch.setattr(snapshot_ledger, "find_snapshots", lambda *_: ())
        train_linear("b", generate_table().assign(d=np.arange(200) ** 0.5), name="b.csv")
    invoke("evaluate", "a")
    invoke("evaluate", "b", code=3)


def test_empty_ledger_is_an_error():
    train_linear("run")
    Path("runs/ledger.db").write_bytes(b"")
    assert "ledger.db is empty" in invoke("evaluate", "run", code=2).stderr
    with pytest.raises(mltune.InputError, match="is empty"):
        train_linear("other")


def test_read_only_ledger_is_an_error_from_any_directory(monkeypatch):
    train_linear("runs/a")
    with Path("runs/ledger.db").open("r+b") as file:
        file.seek(18)  # SQLite's write version: unlike a file mode, it also binds root
        file.write(b"\x03")
    Path("runs/ledger.db").chmod(0o444)
    Path("subdirectory").mkdir()
    monkeypatch.chdir("subdirectory")
    assert "ledger.db" in invoke("evaluate", "../runs/a", code=1).stderr
    assert not Path("runs").exists()
    assert mltune.load("../runs/a").summary["test"] is None


def test_test_command_runs_once_and_outside_the_ledger_transaction():
    Path("train.py").write_text("print('loss=1')")
    Path("score.py").write_text(
        "import sqlite3\n"
        "sqlite3.connect('runs/ledger.db', timeout=0).execute('BEGIN EXCLUSIVE').close()\n"
        "open('calls', 'a').write('x')\n"
        "print('test_loss=2')\n"
    )
    python = Path(sys.executable).as_posix()
    objective = {
        "command": f"{python} train.py {{x}}",
        "minimize": "loss",
        "test": f"{python} score.py",
    }
    spec = write_spec({"objective": objective, "space": {"x": 1}})
    for output_directory in ("a", "b"):
        invoke("train", spec, "--out", output_directory, "--workers", 1)
        invoke("evaluate", spec, "--out", output_directory)
        assert mltune.load(output_directory).summary["test"]["value"] == 2
    assert Path("calls").read_text() == "x"
