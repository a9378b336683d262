"""Row weights affect the training of every model that supports them."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import mltune
from tests.peers import BY_SITE, FEATURES, make_survey, make_weighted_spec
from tests.support import invoke, write_spec

HOLDOUT = {"test": 0, "validation": 0.2}


@pytest.mark.parametrize(
    "model",
    [
        {"type": "boosting", "trees": 20, "min_leaf_rows": 60},
        {"type": "boosting", "trees": 20, "min_leaf_rows": 60, "loss": "huber"},
        {"type": "kernel", "noise": 1},
        {"type": "linear"},
        {"type": "mlp", "hidden": [4], "embedding": "none"},
        {"type": "forest", "trees": 20, "min_leaf_rows": 60},
        {"type": "estimator", "class": "sklearn.dummy.DummyRegressor"},
    ],
    ids=lambda model: model["type"],
)
def test_predictions_approach_weighted_mean(model):
    # No feature separates the two groups of rows, so the best prediction is the weighted mean.
    frame = make_survey(400)
    is_upweighted = np.arange(400) % 2 == 0
    frame["y"] = np.where(is_upweighted, 1, -1) + np.random.default_rng(1).normal(0, 0.1, 400)
    frame["w"] = np.where(is_upweighted, 9, 1)
    run = mltune.train(make_weighted_spec(frame, HOLDOUT, model=model), workers=1)
    assert run.predict(make_survey(seed=1)).mean() == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(("loss", "expected"), [("absolute", 3), ("poisson", 2.8)])
def test_boosting_starts_from_best_weighted_constant(loss, expected):
    frame = make_survey(400)
    is_upweighted = np.arange(400) % 4 == 0
    frame["y"] = np.where(is_upweighted, 3, 1) + np.random.default_rng(1).normal(0, 0.01, 400)
    frame["w"] = np.where(is_upweighted, 27, 1)
    model = {"type": "boosting", "loss": loss, "trees": 1}
    run = mltune.train(make_weighted_spec(frame, HOLDOUT, model=model), workers=1)
    assert run.predict(frame).mean() == pytest.approx(expected, abs=0.05)


def test_balanced_class_weights_preserve_row_weights_within_class():
    frame = make_survey(300)
    frame["y"] = np.where(frame["y"] > 2, "rare", "usual")
    model = {"type": "linear", "l2": 0.05, "class_weight": "balanced"}
    run = mltune.train(make_weighted_spec(frame, BY_SITE, model=model))
    weights = frame["w"] / frame.groupby("y")["w"].transform("sum")
    x = StandardScaler().fit_transform(frame[FEATURES])
    reference = LogisticRegression(alpha=0.05 * weights.sum(), tol=1e-10).fit(
        x, frame["y"], weights
    )
    np.testing.assert_allclose(run.predict_proba(frame), reference.predict_proba(x), atol=1e-4)


def test_negative_weight_error_names_line():
    frame = make_survey()
    frame.loc[7, "w"] = -0.5
    name = write_spec(make_weighted_spec(frame, BY_SITE, model="linear"))
    message = invoke("train", name, code=2).stderr
    assert "line 9" in message and "0 or more" in message
