"""Synthetic tables, and helpers that run mltune."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from mltune.cli import cli
from mltune.config import yaml12
from mltune.config.document import SpecDocument
from mltune.storage.ledger import Ledger
from mltune.tabular.spec.plan import make_plan
from mltune.tabular.spec.sections import parse_spec

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "mltune"]
SMALL_MLP = {
    "model": {"type": "mlp", "hidden": [8], "dropout": 0.1},
    "optimizer": {"type": "adam", "learning_rate": {"log": [1e-3, 1e-1]}, "epochs": 9},
}


def skip_on_windows(feature):
    return pytest.mark.skipif(sys.platform == "win32", reason=f"Windows has no {feature}")


def generate_table(rows=200, classes=0, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)).round(4), columns=["a", "b", "c"])
    frame["colour"] = rng.choice(["red", "green", "blue"], rows)
    signal = 2 * frame["a"] - frame["b"] + (frame["colour"] == "red") + rng.normal(0, 0.5, rows)
    labels = [f"k{index}" for index in range(classes)]
    frame["y"] = pd.qcut(signal, classes, labels).astype(str) if classes else signal.round(4)
    return frame


def prepare_spec(frame=None, name="table.csv", **sections):
    """A spec as a dict, for a table written to the working directory."""
    (generate_table() if frame is None else frame).to_csv(name, index=False)
    data = {"path": name, "target": "y"} | sections.pop("data", {})
    return {"data": data, "split": {"validation": 0.25}} | sections


def write_spec(spec, name="spec.yaml"):
    Path(name).write_text(spec if isinstance(spec, str) else yaml12.dump(spec))
    return name


def prepare_plan(spec, command="train", frame=None):
    document = SpecDocument.open(spec)
    with document.locate_errors():
        return make_plan(parse_spec(document.values), command, frame)


def invoke(*argv, code=0):
    """Runs the command in this process."""
    result = CliRunner().invoke(cli, [str(argument) for argument in argv], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def invoke_json(*argv):
    return json.loads(invoke(*argv, "--json").stdout)


def run_process(*argv, code=0, **options):
    process = subprocess.run([*COMMAND, *map(str, argv)], capture_output=True, text=True, **options)
    assert process.returncode == code, process.stderr
    return process


def read_trials(run_directory):
    """Returns trials.csv without its timings."""
    return pd.read_csv(Path(run_directory) / "trials.csv").drop(columns="seconds").to_csv()


def count_evaluations():
    return len(Ledger(Path("runs/ledger.db")).list_evaluations())
