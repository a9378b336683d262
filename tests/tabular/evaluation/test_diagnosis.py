"""Advice from a learning curve, and the coefficient path."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures, scale

import mltune
from mltune.tabular.evaluation.diagnosis import diagnose
from mltune.tabular.inspection.penalty_path import compute_penalty_path
from mltune.tabular.metrics import METRICS
from tests.support import generate_table, prepare_spec


@pytest.mark.parametrize(("time_constant", "message_count"), [(4, 0), (40, 1)])
def test_more_epochs_are_advised_only_while_validation_improves(time_constant, message_count):
    epochs = np.arange(1, 51)
    losses = np.exp(-epochs / 8)
    scores = 0.123 + np.exp(-epochs / time_constant)
    curve = np.column_stack([epochs, losses, scores])
    assert len(diagnose(curve, METRICS["log_loss"], "epochs", False)) == message_count


def test_coefficient_path_matches_polynomial_ridge():
    frame = generate_table().drop(columns="colour")
    run = mltune.train(prepare_spec(frame, model={"type": "linear", "degree": 3, "l2": 0.1}))
    dataset = run.record.load_dataset()
    path = compute_penalty_path(run.record, dataset)
    train = dataset.get_fold(0).train
    inputs = scale(train.features.get_numeric().T)
    terms = scale(PolynomialFeatures(3, include_bias=False).fit_transform(inputs))
    expected = Ridge(path.penalties[5] * len(terms)).fit(terms, train.target).coef_
    actual = [values[5] for values in path.coefficients.values()]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
