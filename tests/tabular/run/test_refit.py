import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import mltune
from mltune.config.document import SpecDocument
from mltune.core.exceptions import InputError
from mltune.tabular.run.refit import build_refit_request
from tests.support import ROOT, generate_table, invoke, prepare_spec, write_spec
from tests.test_docs import extract_code_blocks, run_lines

LINEAR = {"type": "linear", "l2": 0}
METRIC_CODE = "def score(y_true, y_pred, weights):\n    return abs(y_true - y_pred).mean()\n"


def list_member_configs(run):
    configs = (member.config for member in run.record.saved_model.members)
    return sorted({repr(sorted(config["model"].items())) for config in configs})


def test_refit_learns_the_newest_rows_and_ignores_new_columns():
    table = generate_table(300).drop(columns="colour").assign(day=np.arange(300) // 3)
    table.loc[250:, "y"] += 5
    sections = {"split": {"time": "day"}, "data": {"features": ["a", "b", "c"]}}
    run = mltune.train(prepare_spec(table[:250], model=LINEAR, final="best", **sections))
    refitted = run.refit(table.assign(leak=table["y"]), "refitted", workers=1)
    features = table[["a", "b", "c"]]
    expected = LinearRegression().fit(features, table["y"]).predict(features)
    np.testing.assert_allclose(refitted.predict(table), expected, atol=1e-3)
    assert refitted.summary["split"] == run.summary["split"]


@pytest.mark.parametrize("fixture", ["format-1", "format-2"])
def test_refit_keeps_every_member_and_transformer_of_a_stored_run(fixture):
    shutil.copytree(ROOT / "tests/fixtures" / fixture, ".", dirs_exist_ok=True)
    invoke("refit", "runs/blend", "--data", "table.csv", "--out", "refitted", "--workers", 1)
    old = mltune.load("runs/blend").record.saved_model
    new = mltune.load("refitted").record.saved_model
    assert len(new.members) == len({repr(member.config) for member in old.members})
    assert [feature.name for feature in new.schema.features] == [
        feature.name for feature in old.schema.features
    ]
    for old_member in old.members:
        old_model = old_member.config["model"]
        [member] = [
            member for member in new.members if old_model.items() <= member.config["model"].items()
        ]
        assert member.fold is None
        assert old_member.config.get("features", {}).items() <= (
            member.config.get("features", {}).items()
        )


def test_refit_keeps_a_member_that_selection_would_drop_and_tunes_the_threshold():
    models = {"choice": [{"type": "linear", "l2": 0.01}, {"type": "linear", "l2": 1e6}]}
    table = generate_table(800, classes=2)
    spec = prepare_spec(table[:400], model=models, final="all", threshold="tune", metric="f1")
    run = mltune.tune(spec | {"search": {"strategy": "grid"}}, workers=1)
    refitted = run.refit(table, "refitted", workers=1)
    assert len(list_member_configs(run)) == 2
    assert list_member_configs(refitted) == list_member_configs(run)
    assert refitted.summary["threshold"] != run.summary["threshold"]
    assert refitted.evaluate()["value"] > 0.8


def test_refit_runs_a_custom_metric_only_from_the_user_spec():
    Path("metric.py").write_text(METRIC_CODE)
    metric = {"function": "metric.py:score", "goal": "minimize"}
    invoke("train", write_spec(prepare_spec(model=LINEAR, metric=metric)), "--out", "run")
    argv = ["refit", "run", "--data", "table.csv", "--out", "refitted"]
    assert "--spec" in invoke(*argv, code=2).stderr
    invoke(*argv, "--spec", "spec.yaml")
    assert mltune.load("refitted").summary["metric"] == "score"
    Path("metric.py").write_text(METRIC_CODE + "# edited\n")
    assert "has changed" in invoke(*argv, "--spec", "spec.yaml", code=2).stderr


def test_refit_request_takes_a_custom_estimator_only_from_the_user_spec():
    spec = prepare_spec(model=LINEAR)
    record = mltune.train(spec).record
    # Set in the record, as training such a class would import skops, which takes seconds.
    model = {"type": "estimator", "class": "tests.estimators.Moody"}
    record.results.configs[1] = {"model": model}
    for document in (None, SpecDocument.open(spec)):
        with pytest.raises(InputError, match=r"Moody.*never executes code"):
            build_refit_request(record, document, Path("table.csv"), Path("refitted"))
    document = SpecDocument.open(spec | {"model": model})
    request = build_refit_request(record, document, Path("table.csv"), Path("refitted"))
    assert request.document.values["model"] == model


def test_monthly_recipe_replaces_only_a_worse_model():
    recipe = extract_code_blocks(ROOT / "docs/retraining.md", "sh")[0].splitlines()
    table = generate_table(500).assign(day=np.arange(500) // 5)
    table.loc[200:, "y"] += 3 * table["c"]
    spec = prepare_spec(table[:200], model=LINEAR, split={"time": "day"}, data={"drop": ["day"]})
    run = mltune.train(spec, out="runs/tuned")
    run.export("model")
    table[:400].to_csv("history.csv", index=False)
    table[400:].to_csv("month.csv", index=False)
    run_lines(recipe)
    expected = mltune.load("runs/june").predict("month.csv")
    pd.testing.assert_series_equal(mltune.load("model").predict("month.csv"), expected)
    invoke(*recipe[2].split()[1:], code=4)


@pytest.mark.skipif(shutil.which("make") is None, reason="needs make")
def test_make_retrain_prints_the_documented_recipe():
    page = ROOT / "docs/retraining.md"
    argv = extract_code_blocks(page, "text")[0].split()
    argv += ["-ns", "-f", ROOT / "Makefile", "-o", ".venv/installed", "MLTUNE=mltune"]
    commands = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    assert shlex.split(commands) == extract_code_blocks(page, "sh")[0].split()


def test_missing_partitions_file_error():
    mltune.train(prepare_spec(model=LINEAR), out="run")
    Path("run/sides.npz").unlink()
    assert "sides.npz is missing" in " ".join(invoke("evaluate", "run", code=2).stderr.split())


def test_invalid_refit_arguments_change_no_file():
    run = mltune.train(prepare_spec(model=LINEAR), out="run")
    run.export("model")
    generate_table().drop(columns="b").to_csv("narrow.csv", index=False)
    generate_table().drop(columns="y").to_csv("unlabelled.csv", index=False)
    paths = sorted(Path().rglob("*"))
    for argv, message in [
        ("run --data narrow.csv --out new", "no column 'b'"),
        ("run --data unlabelled.csv --out new", "no column 'y'"),
        ("run --data absent.csv --out new", "absent.csv"),
        ("run --data table.csv --out run", "is the run to refit"),
        ("run --data table.csv --out model", "is an export"),
        ("run --data table.csv --out table.csv", "is a file"),
        ("model --data table.csv --out new", "Name its run"),
        ("run --data table.csv --out new --set model.l2=1", "only `data` and `split`"),
    ]:
        assert message in invoke("refit", *argv.split(), code=2).stderr
    assert sorted(Path().rglob("*")) == paths


def test_unlabelled_test_file_error():
    generate_table(20, seed=1).drop(columns="y").to_csv("test.csv", index=False)
    spec = write_spec(prepare_spec(model=LINEAR, split={"test": "test.csv"}))
    invoke("train", spec, "--out", "run")
    assert "is unlabelled" in invoke("evaluate", "run", code=2).stderr
    assert "is unlabelled" in invoke("tune", spec, "--evaluate", code=2).stderr
    assert pd.isna(mltune.load("run").summary["test"])
