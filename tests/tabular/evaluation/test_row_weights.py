"""`data.weight` applies to explanations, prediction intervals and test diagnostics."""

import numpy as np
import pandas as pd
import pytest

import mltune
from mltune.tabular.pipeline.conformal import ErrorModel
from tests.support import invoke, prepare_spec

BOOSTING = {"type": "boosting", "trees": 40, "learning_rate": 0.3}


def make_segment_table(row_count, seed=0, heavy_noise=2):
    """Segment `a` has 30% of the rows and 96% of the weight. Its slope has the opposite sign."""
    rng = np.random.default_rng(seed)
    is_heavy = rng.random(row_count) < 0.3
    x = rng.random(row_count).round(3)
    return pd.DataFrame(
        {
            "segment": np.where(is_heavy, "a", "b"),
            "x": x,
            "w": np.where(is_heavy, 50, 1),
            "y": 10 * np.where(is_heavy, x, -x)
            + rng.normal(0, np.where(is_heavy, heavy_noise, 0.2)),
        }
    )


def train_weighted(frame, features, model, test=0):
    data = {"weight": "w", "features": features}
    split = {"test": test, "folds": 3, "independent": True}
    return mltune.train(prepare_spec(frame, model=model, data=data, split=split), out="run")


def test_partial_dependence_importance_and_base_are_weighted():
    frame = make_segment_table(1500, heavy_noise=0.2)
    run = train_weighted(frame, ["segment", "x"], BOOSTING)
    explanation = run.explain()
    effect = explanation["effects"]["x"]
    expected = [
        np.average(run.predict(frame.assign(x=value)), weights=frame["w"])
        for value in effect["values"]
    ]
    assert effect["predictions"] == pytest.approx(expected, abs=0.8)
    # Unweighted donors would move 70% of the heavy rows to segment `b`, and reverse this order.
    assert explanation["importance"]["segment"] < explanation["importance"]["x"]
    expected_base = np.average(run.predict(frame), weights=frame["w"])
    assert run.contributions(frame[:1])["base"][0] == pytest.approx(expected_base, abs=0.3)


def test_intervals_coverage_and_residuals_are_weighted():
    test = make_segment_table(3000, seed=1)
    test.to_csv("test.csv", index=False)
    run = train_weighted(make_segment_table(2000), ["x"], "linear", test="test.csv")
    output = run.predict_table(test, interval=0.9)
    is_covered = test["y"].between(output["low"], output["high"])
    coverage = np.average(is_covered, weights=test["w"])
    assert coverage == pytest.approx(0.9, abs=0.03)
    result = run.evaluate()
    assert result["coverage"]["covered"] == pytest.approx(coverage)
    residuals = np.repeat(test["y"] - output["prediction"], test["w"])
    assert result["residuals"]["mean"] == pytest.approx(residuals.mean())
    assert result["residuals"]["median"] == pytest.approx(residuals.median(), abs=0.02)
    assert "unweighted" not in invoke("evaluate", "run").stdout


def test_zero_weights_equal_dropping_the_rows():
    y_pred, y_true = np.random.default_rng(0).normal(size=(2, 400))
    weights = np.repeat([3.0, 0.0], 200)
    weighted = ErrorModel.fit(y_pred, y_true, None, weights)
    dropped = ErrorModel.fit(y_pred[:200], y_true[:200], None)
    np.testing.assert_allclose(
        weighted.predict_bounds(y_pred, None, 0.9), dropped.predict_bounds(y_pred, None, 0.9)
    )
