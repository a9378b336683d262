import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import LinearSVC

import mltune
from tests.support import generate_table

NO_TEST_SPLIT = {"test": 0, "validation": 0.2}


def train_linear(frame, optimizer, data=(), **model):
    spec = {"data": {"target": "y", **dict(data)}, "split": NO_TEST_SPLIT, "optimizer": optimizer}
    return mltune.train(spec | {"model": {"type": "linear", **model}}, frame)


def make_numeric_table(classes=0):
    frame = generate_table(300, classes).drop(columns="colour")
    frame[["a", "b", "c"]] = frame[["a", "b", "c"]] * [1, 50, 0.01] + [0, 1000, 3]
    x = frame[["a", "b", "c"]].to_numpy()
    return frame, (x - x.mean(0)) / x.std(0), x.std(0)


def get_slopes(run):
    return np.array([run.summary["best"]["coefficients"][name] for name in "abc"])


@pytest.mark.parametrize("optimizer", ["exact", "lbfgs", {"type": "gd", "learning_rate": 0.5}])
def test_weighted_ridge_matches_scikit_learn(optimizer):
    frame, scaled, std = make_numeric_table()
    weights = np.random.default_rng(0).uniform(0, 3, len(frame))
    run = train_linear(frame.assign(w=weights), optimizer, {"weight": "w"}, l2=0.2)
    reference = Ridge(0.2 * weights.sum()).fit(scaled, frame["y"], weights)
    np.testing.assert_allclose(get_slopes(run) * std, reference.coef_, atol=1e-5)
    np.testing.assert_allclose(run.predict(frame), reference.predict(scaled), atol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "tolerance"),
    [
        ("lbfgs", 1e-5),
        ({"type": "gd", "learning_rate": 0.5}, 1e-4),
        ({"type": "sgd", "momentum": 0.9, "schedule": "cosine", "batch_size": 30}, 0.02),
        ({"type": "adam", "learning_rate": 0.02, "schedule": "cosine", "batch_size": 30}, 0.02),
    ],
)
def test_lasso_matches_scikit_learn_with_exact_zeros(optimizer, tolerance):
    frame, scaled, std = make_numeric_table()
    run = train_linear(frame, optimizer, l1=0.1)
    reference = Lasso(0.1 * frame["y"].std(ddof=0), tol=1e-10).fit(scaled, frame["y"])
    np.testing.assert_allclose(get_slopes(run) * std, reference.coef_, atol=tolerance)
    assert reference.coef_[2] == get_slopes(run)[2] == 0


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_matches_scikit_learn(classes):
    frame, scaled, _ = make_numeric_table(classes)
    reference = LogisticRegression(alpha=0.01 * len(frame), tol=1e-10).fit(scaled, frame["y"])
    actual = train_linear(frame, "lbfgs", l2=0.01).predict_proba(frame)
    assert list(actual.columns) == list(reference.classes_)
    np.testing.assert_allclose(actual, reference.predict_proba(scaled), atol=1e-5)


def test_linear_svm_matches_scikit_learn():
    frame, scaled, std = make_numeric_table(2)
    reference = LinearSVC(C=1 / (0.05 * len(frame)), intercept_scaling=1000, tol=1e-10)
    run = train_linear(frame, "lbfgs", {"positive": "k1"}, loss="squared_hinge", l2=0.05)
    np.testing.assert_allclose(
        get_slopes(run) * std, reference.fit(scaled, frame["y"]).coef_[0], atol=1e-4
    )


def test_polynomial_coefficients_are_in_input_units():
    x = np.random.default_rng(0).uniform(5, 9, (60, 2))
    powers = PolynomialFeatures(2).fit_transform(x)
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": powers @ [1, 2, 3, 4, 5, 6]})
    actual = train_linear(frame, "exact", degree=2).summary["best"]["coefficients"]
    assert actual == pytest.approx(
        {"(intercept)": 1, "a": 2, "b": 3, "a^2": 4, "a * b": 5, "b^2": 6}
    )


@pytest.mark.parametrize(("name", "degree"), [("Longley", 1), ("Norris", 1), ("Pontius", 2)])
def test_exact_solver_matches_nist_to_nine_digits(shared, name, degree):
    certified = json.loads((shared / "nist/certified.json").read_text())[name]["estimate"]
    frame = pd.read_csv(shared / f"nist/{name}.csv")
    actual = train_linear(frame, "exact", degree=degree).summary["best"]["coefficients"]
    np.testing.assert_allclose(list(actual.values()), list(certified.values()), rtol=1e-9)
