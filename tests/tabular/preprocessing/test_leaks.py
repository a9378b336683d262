"""Preprocessing learns from a fold's training rows alone."""

import numpy as np
import pytest

import mltune
from tests.peers import make_survey
from tests.support import prepare_spec


@pytest.mark.parametrize(
    "model",
    [{"type": "linear", "l2": 0.5}, {"type": "forest", "trees": 5, "max_depth": 3}],
    ids=lambda model: model["type"],
)
def test_validation_rows_do_not_change_the_model_that_they_score(model):
    frame = make_survey(200)
    frame["colour"] = np.resize(["red"] * 5 + ["green"] * 3 + ["blue"] * 2, 200)
    frame["y"] += 5 * (frame["colour"] == "green")
    # Enough to change the mean and spread of a column, and which level is the most frequent.
    changed = frame.copy()
    changed.loc[150:, "a"] = 3 * frame["a"] + 2
    changed.loc[150:, "colour"] = "blue"

    def train_and_predict(rows, out):
        split = {"test": 0, "time": "step", "validation": 0.25}
        data = {"features": ["a", "b", "colour"]}
        spec = prepare_spec(rows, data=data, split=split, model=model, final="best")
        return mltune.train(spec, out=out).predict(frame[:150])

    np.testing.assert_allclose(
        train_and_predict(changed, "changed"), train_and_predict(frame, "original")
    )
