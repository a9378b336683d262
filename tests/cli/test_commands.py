import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import mltune
from mltune.cli import cli
from tests.support import (
    SMALL_MLP,
    count_evaluations,
    generate_table,
    invoke,
    invoke_json,
    prepare_spec,
    run_process,
    write_spec,
)


def test_tune_writes_the_run_directory_and_fits_80_columns():
    output = invoke(
        "tune", write_spec(prepare_spec(model="mlp", optimizer={"epochs": 3}, search={"trials": 4}))
    ).stdout
    (run_directory,) = Path("runs").glob("*/")
    names = {
        "spec.yaml",
        "best.yaml",
        "trials.csv",
        "curves.csv",
        "summary.json",
        "run.db",
        "model",
    }
    assert names <= {path.name for path in run_directory.iterdir()}
    columns = list(pd.read_csv(run_directory / "trials.csv").columns)
    assert columns[:8] == [
        "rank",
        "trial",
        "status",
        "budget",
        "validation",
        "validation_sd",
        "train",
        "seconds",
    ]
    assert "model.width" in columns and columns[-1] == "note"
    assert max(len(line) for line in output.splitlines() if "complete " in line) <= 80
    assert "…" not in output and "\x1b" not in output


def test_json_prints_only_the_summary_and_quiet_empties_stderr():
    process = run_process(
        "train", write_spec(prepare_spec(model="linear")), "--json", "--quiet", "--out", "run"
    )
    assert json.loads(process.stdout) == json.loads(Path("run/summary.json").read_text())
    assert process.stderr == ""


def test_require_gates_on_validation_before_the_test_rows_and_then_on_them():
    spec_file = write_spec(prepare_spec(model="linear"))
    assert (
        "validation r2"
        in invoke("tune", spec_file, "--require", "r2>0.999", "--evaluate", code=4).stderr
    )
    assert "only rmse" in invoke("evaluate", spec_file, "--require", "f1>0.5", code=2).stderr
    assert count_evaluations() == 0
    assert invoke_json("tune", spec_file, "--require", "rmse<1", "--evaluate")["test"]["look"] == 1
    assert "test mae" in invoke("evaluate", spec_file, "--require", "mae<=0.01", code=4).stderr
    assert "write it like" in invoke("train", spec_file, "--require", "rmse=1", code=2).stderr


@pytest.mark.parametrize(
    ("sections", "advice"),
    [
        ({"model": "linear", "optimizer": {"type": "gd", "learning_rate": 1e-4}}, "still falling"),
        (
            {"model": "mlp", "optimizer": {"type": "adam", "learning_rate": 0.003, "patience": 0}},
            "overfits",
        ),
        ({"model": "linear", "optimizer": {"type": "gd", "learning_rate": 0.5}}, None),
    ],
)
def test_train_draws_the_curve_and_prints_a_diagnosis(sections, advice):
    noisy = generate_table(150).assign(
        y=lambda frame: frame["y"] + 2 * generate_table(150, seed=1)["a"]
    )
    output = invoke("train", write_spec(prepare_spec(noisy, **sections)), "--out", "run").stdout
    diagnosis = mltune.load("run").summary["best"]["diagnosis"]
    assert ("training loss" in output and "⠤" in output) or "⣀" in output
    assert [advice in message and message in output for message in diagnosis] == (
        [True] if advice else []
    )


def test_init_shows_the_columns_and_writes_a_spec_that_runs():
    generate_table(60, 2).assign(id=range(60)).to_csv("my table.csv", index=False, sep=";")
    output = invoke("init", "my table.csv", "--target", "Y", "-o", "specs/s.yaml").stdout
    assert ["id", "number", "0", "identifier"] in [line.split() for line in output.splitlines()]
    assert (
        invoke_json("tune", "specs/s.yaml", "--set", "search.trials=1")["task"] == "classification"
    )
    assert (
        "exists"
        in invoke("init", "my table.csv", "--target", "a", "-o", "specs/s.yaml", code=2).stderr
    )


def test_help_has_examples_and_loads_no_numeric_library():
    for command in cli.commands:
        assert f"  mltune {command}" in invoke(command, "--help").stdout.partition("Examples:")[2]
    code = "import sys, mltune.cli; assert not {'numpy', 'rich', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert invoke("--version").stdout == f"mltune {mltune.__version__}\n"


def test_shell_completion():
    environment = {
        "_MLTUNE_COMPLETE": "bash_complete",
        "COMP_WORDS": "mltune ev",
        "COMP_CWORD": "1",
    }
    assert "evaluate" in run_process(env=os.environ | environment).stdout


def test_no_color_is_obeyed_on_a_terminal(monkeypatch):
    spec_file = write_spec(prepare_spec(**SMALL_MLP, search={"trials": 2}))
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "32m" in invoke("tune", spec_file).stdout
    monkeypatch.setenv("NO_COLOR", "1")
    assert "32m" not in invoke("tune", spec_file).stdout
