"""Monotone constraints on a column that has a categorical part, such as the + of 5+."""

import numpy as np
import pandas as pd
import pytest

import mltune
from tests.support import prepare_spec


@pytest.mark.parametrize("family", ["boosting", "forest"])
def test_constraint_holds_on_a_top_coded_column(family):
    rng = np.random.default_rng(0)
    levels = np.array(["0", "1", "2", "3", "4", "5+"])
    level_indices = rng.integers(len(levels), size=600)
    frame = pd.DataFrame({"claims": levels[level_indices], "z": rng.random(600).round(2)})
    frame["y"] = np.array([0, 10, 20, 30, 40, 15])[level_indices] + rng.normal(size=600)
    spec = prepare_spec(frame, model={"type": family, "trees": 30}, monotone={"claims": 1})
    y_pred = mltune.train(spec).predict(pd.DataFrame({"claims": levels, "z": 0.5})).to_numpy()
    assert np.diff(y_pred).min() >= 0
    assert y_pred[-1] > y_pred[0] + 10
