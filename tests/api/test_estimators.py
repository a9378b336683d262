"""`mltune.Classifier` and `mltune.Regressor`, among scikit-learn's tools."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.ensemble import StackingClassifier
from sklearn.inspection import partial_dependence
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import mltune
from tests.support import generate_table

LINEAR = {
    "model": {"type": "linear", "l2": {"choice": [1e-3]}},
    "split": {"folds": 2, "independent": True},
}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change the validation split",
    "check_sample_weight_equivalence_on_sparse_data": "repeated rows change the validation split",
}


@pytest.mark.parametrize("estimator_class", [mltune.Classifier, mltune.Regressor])
def test_scikit_learns_checks_pass(estimator_class):
    results = check_estimator(
        estimator_class(trials=1, spec=LINEAR, workers=1),
        expected_failed_checks=EXPECTED_FAILURES,
        on_fail=None,
        on_skip=None,
    )
    assert [
        (result["check_name"], result["exception"])
        for result in results
        if result["status"] == "failed"
    ] == []
    assert len(results) > 40 and not list(Path().iterdir())


def test_pipeline_cross_validation_and_partial_dependence_accept_a_dataframe():
    x = generate_table(200, 2)
    y = x.pop("y")
    pipeline = make_pipeline(FunctionTransformer(), mltune.Classifier(trials=2))
    assert cross_val_score(pipeline, x, y, cv=2, scoring="roc_auc").min() > 0.9
    fitted = mltune.Regressor(spec=LINEAR).fit(x, generate_table(200)["y"])
    dependence = partial_dependence(fitted, x, ["a"], grid_resolution=3)
    assert np.diff(dependence["average"][0]) / np.diff(
        dependence["grid_values"][0]
    ) == pytest.approx(2, abs=0.15)


def test_notebook_class_loads_where_it_is_redefined():
    notebook = """
import numpy as np, mltune
from sklearn.base import BaseEstimator, RegressorMixin
class Shifted(RegressorMixin, BaseEstimator):
    def __init__(self, shift=0): self.shift = shift
    def fit(self, x, y): self.mean_ = y.mean(); return self
    def predict(self, x): return np.full(len(x), self.mean_ + self.shift)
"""
    model = '{"type": "estimator", "class": Shifted, "params": {"shift": {"choice": [0, 90]}}}'
    tune = f'mltune.tune({{"data": {{"sample": "diabetes"}}, "model": {model}}}, out="run")'
    table_ = "__import__('mltune.tabular.io.samples').tabular.io.samples.load_sample('diabetes')"
    check = f'assert abs(mltune.load("run").predict({table_}).mean() - 152) < 10'
    for cell in (tune, check):
        subprocess.run([sys.executable, "-c", notebook + cell], check=True)
    with pytest.raises(mltune.InputError, match="defined in a notebook"):
        mltune.load("run").predict(generate_table())


@pytest.mark.parametrize(
    ("labels", "positive", "expected_index"),
    [
        ([0.0, 1.0], 0, 0),
        ([0, 1], 1.0, 1),
        ([False, True], "false", 0),
        (["churn", "stay"], "Churn", 0),
        (["0", "1"], 0, 0),
    ],
)
def test_positive_class_is_matched_by_value(labels, positive, expected_index):
    x = generate_table(100, 2)
    y = np.array(labels)[(x.pop("y") == "k1").astype(int)]
    classifier = mltune.Classifier(spec=LINEAR | {"data": {"positive": positive}}).fit(x, y)
    assert classifier.summary_["positive"] == str(expected_index)
    assert classifier.predict(x).dtype == y.dtype


def test_misspelt_positive_class_is_rejected():
    x = generate_table(100, 2)
    y = x.pop("y").map({"k0": "stay", "k1": "churn"})
    with pytest.raises(ValueError, match=r"'chrun' is not a class\. Did you mean `churn`"):
        mltune.Classifier(spec=LINEAR | {"data": {"positive": "chrun"}}).fit(x, y)


def test_array_column_that_counts_rows_is_a_feature():
    x = np.column_stack([np.arange(200), np.random.default_rng(0).normal(size=200)])
    y = 3 * x[:, 0] + x[:, 1]
    assert mltune.Regressor(spec=LINEAR).fit(x, y).score(x, y) > 0.99


def test_random_state_instance_is_advanced_by_each_fit():
    x = generate_table(60)
    y = x.pop("y")

    def fit_and_score(random_state):
        spec = LINEAR | {"model": {"type": "forest", "trees": 2}}
        regressor = mltune.Regressor(trials=1, spec=spec, random_state=random_state, workers=-1)
        return regressor.fit(x, y).summary_["validation"]

    generator = np.random.RandomState(0)
    first_score = fit_and_score(generator)
    assert first_score == fit_and_score(np.random.RandomState(0)) != fit_and_score(generator)


def test_sparse_input_matches_dense_input():
    x = sparse.random_array((80, 4), density=0.4, rng=0)
    y = x @ np.arange(4.0)
    expected = mltune.Regressor(spec=LINEAR).fit(x.toarray(), y).predict(x.toarray())
    np.testing.assert_array_equal(mltune.Regressor(spec=LINEAR).fit(x, y).predict(x), expected)
    with pytest.raises(ValueError, match="sparse 80 x 10,000,000 matrix"):
        mltune.Regressor(spec=LINEAR).fit(sparse.csr_array((80, 10**7)), y)


def test_hinge_loss_has_no_predict_proba_and_can_be_stacked():
    x = generate_table(80, 2)
    y = x.pop("y")
    spec = LINEAR | {"model": LINEAR["model"] | {"loss": "hinge"}}
    classifier = mltune.Classifier(spec=spec, trials=1)
    assert not hasattr(classifier, "predict_proba")
    assert hasattr(mltune.Classifier(spec=LINEAR), "predict_proba")
    stack = StackingClassifier([("hinge", classifier)], cv=2).fit(x, y)
    assert not hasattr(stack.estimators_[0], "predict_proba")
    assert stack.score(x, y) > 0.8
