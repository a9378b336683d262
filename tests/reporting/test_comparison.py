"""The verdict on two runs."""

import re
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

import mltune
from mltune.storage.journal import Journal
from mltune.tabular.run.comparison import compare
from tests.support import generate_table, invoke, prepare_spec


def test_higher_score_is_better_for_a_maximized_metric():
    for name, l2 in (("weak", 5), ("strong", 0)):
        mltune.train(prepare_spec(model={"type": "linear", "l2": l2}, metric="r2"), out=name)
    invoke("report", "weak", "strong")
    assert re.search(r"\+0\.\d+ \(95% CI .*\): better", Path("report.html").read_text())


def make_near_duplicates(row_count):
    """Many rows have equal features and different labels."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.integers(7, size=(row_count, 4)), columns=[*"abcd"])
    return features.assign(y=np.where(features["a"] + rng.normal(0, 3, row_count) > 3, "y", "n"))


def compare_runs(*frames):
    split = {"independent": True, "validation": 0.3}
    with ExitStack() as stack:
        pairs = []
        for index, frame in enumerate(frames):
            run = mltune.train(prepare_spec(frame, model="linear", split=split), out=f"run{index}")
            pairs.append((run.record, stack.enter_context(Journal.open_for_reading(run.folder))))
        return compare(pairs)[1].difference


def test_near_duplicates_are_paired_after_rows_are_appended():
    frame = make_near_duplicates(1_100)
    difference = compare_runs(frame[:1_000], frame)
    assert difference.verdict == "within noise"
    assert difference.rows > 250


def test_runs_on_different_labels_are_not_comparable():
    frame = generate_table(300, classes=2)
    relabelled = frame.assign(y=frame["y"].mask(frame["c"] > 0.8, "k0"))
    assert "targets" in compare_runs(frame, relabelled).reason
