"""Transformed targets, log-link and quantile losses, and monotone constraints."""

import numpy as np
import pandas as pd
import pytest

import mltune
from tests.support import generate_table, invoke, prepare_spec, write_spec

SPLIT = {"validation": 0.3, "test": 0, "independent": True}


def train_model(frame, model, **sections):
    return mltune.train({"data": {"target": "y"}, "split": SPLIT, "model": model} | sections, frame)


def make_lognormal_table(rows=3000):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, rows)
    return pd.DataFrame({"x": x, "y": np.exp(2 * x + rng.normal(0, 1, rows))})


@pytest.mark.parametrize("final", ["refit", "best"])
@pytest.mark.parametrize("transform", ["log", "sqrt"])
def test_inverse_transform_predicts_mean(transform, final):
    run = train_model(
        frame := make_lognormal_table(),
        {"type": "linear", "target_transform": transform},
        final=final,
    )
    assert mltune.load(run.folder).predict(frame).mean() == pytest.approx(
        frame["y"].mean(), rel=0.1
    )


@pytest.mark.parametrize("model", ["boosting tweedie", "boosting gamma", "mlp poisson"])
def test_log_link_losses_predict_mean(model):
    run = train_model(
        make_lognormal_table(), dict(zip(("type", "loss"), model.split(), strict=True))
    )
    expected = np.exp(2 * (x := np.array([0.2, 0.8])) + 0.5)
    np.testing.assert_allclose(run.predict(pd.DataFrame({"x": x})), expected, rtol=0.3)


def test_poisson_coefficients_match_scikit_learn():
    from sklearn.linear_model import PoissonRegressor

    frame = make_lognormal_table(500)
    coefficients = train_model(frame, {"type": "linear", "loss": "poisson"}).summary["best"][
        "coefficients"
    ]
    reference = PoissonRegressor(alpha=0, tol=1e-9).fit(frame[["x"]], frame["y"])
    assert [coefficients["x"], coefficients["(intercept)"]] == pytest.approx(
        [*reference.coef_, reference.intercept_], 1e-4
    )


def test_quantile_loss_has_expected_coverage():
    model = {"type": "boosting", "loss": "quantile", "quantile": 0.9, "leaves": 3}
    frame = make_lognormal_table()
    assert np.mean(frame["y"] < train_model(frame, model).predict(frame)) == pytest.approx(
        0.9, abs=0.02
    )


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize("model", [None, "forest"])
def test_monotone_constraint_holds_with_transformers_and_ensemble(model, classes):
    frame = generate_table(400, classes)
    frame["a"] = np.sin(frame["a"] * 2) + frame["a"] / 2
    data = {"positive": "k0"} if classes else {}
    direction = -1 if classes else 1
    transformers = {"arithmetic": 4, "neighbours": 1}
    sections = {"monotone": {"a": direction}, "features": transformers, "search": {"trials": 3}}
    run = mltune.tune(prepare_spec(frame, data=data, model=model, **sections), workers=1)
    grid = (
        frame.head(20).drop(columns="a").merge(pd.DataFrame({"a": np.linspace(-2, 2, 50)}), "cross")
    )
    y_pred = run.predict_table(grid)["p_k0" if classes else "prediction"].to_numpy()
    increments = direction * np.diff(y_pred.reshape(20, 50))
    assert increments.min() >= -1e-9 and increments.sum(1).mean() > 0.1


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"monotone": {"colour": 1}}, "not a numeric feature"),
        ({"model": "mlp", "monotone": {"a": 1}}, "belongs to boosting, forest"),
        ({"model": {"type": "boosting", "loss": "gamma"}}, "above zero"),
        ({"model": {"type": "linear", "target_transform": "log"}}, "never negative"),
        ({"features": ["a", "b"]}, "`data.features`"),
    ],
)
def test_invalid_constraint_loss_or_transform_is_rejected(sections, message):
    assert message in invoke("train", write_spec(prepare_spec(**sections)), code=2).stderr
