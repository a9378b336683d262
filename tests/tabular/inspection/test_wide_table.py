"""The work of an explanation is linear in the columns."""

import numpy as np
import pandas as pd

import mltune
from mltune.tabular.inspection.explanation import explain
from mltune.tabular.io import raw
from tests.support import prepare_spec


def test_report_explanation_matches_each_column_name_a_few_times(monkeypatch):
    column_count = 100
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, column_count))).add_prefix("c")
    run = mltune.train(prepare_spec(frame.assign(y=frame["c0"]), model={"type": "linear", "l2": 1}))
    normalize_name = raw.normalize_name
    names = []
    monkeypatch.setattr(
        raw, "normalize_name", lambda name: names.append(name) or normalize_name(name)
    )
    explanation = explain(run.record, run.record.load_model(), max_effects=1, top_segment_count=1)
    assert list(explanation.segments) == ["c0"]
    assert len(names) < 20 * column_count
