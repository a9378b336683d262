"""Selection bias and "within noise" in a run's summary."""

import numpy as np
import pytest

import mltune
from tests.peers import FEATURES, make_survey
from tests.support import generate_table, prepare_spec


@pytest.mark.parametrize(("metric", "sign"), [("rmse", 1), ("r2", -1)])
def test_selection_bias_correction_worsens_the_score(metric, sign):
    frame = generate_table(200).assign(y=np.random.default_rng(1).normal(size=200))
    model = {"type": "boosting", "trees": 3, "learning_rate": 0.5, "patience": 0}
    model["row_share"] = {"uniform": [0.4, 0.6]}
    search = {"strategy": "random", "trials": 12}
    run = mltune.tune(prepare_spec(frame, model=model, metric=metric, search=search, final="best"))
    best = run.summary["best"]
    assert 0.01 < sign * (best["corrected"] - best["validation"]) < np.ptp(run.trials["validation"])


def test_lead_in_only_some_groups_is_within_noise():
    # Over 1,800 independent rows the slope would clearly win, but two sites in six reverse it.
    frame = make_survey(1800).assign(site=np.arange(1800) % 6)
    frame["y"] = frame["a"] * np.array([4, 4, 3, 3, -1, -1])[frame["site"]]
    model = {"type": "linear", "l2": {"choice": [0.001, 1000]}}
    split = {"test": 0, "group": "site", "folds": 6}
    spec = prepare_spec(frame, data={"features": FEATURES}, split=split, model=model, metric="mse")
    run = mltune.tune(spec)
    assert run.trials["model.l2"].tolist() == [0.001, 1000]
    assert run.summary["best"]["within_noise"] == [run.trials["trial"][1]]
