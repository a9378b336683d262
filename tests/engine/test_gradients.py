import numpy as np
import pytest
from scipy import special

from mltune.engine.descent import TrainingLoss
from mltune.engine.layout import ACTIVATIONS, BLOCK_ROWS, LOSSES, build_layout, initialize_weights
from mltune.engine.network import Forward, compute_loss_and_gradient


def make_objective(loss, outputs, hidden=(5, 3), rows=12, **options):
    rng = np.random.default_rng(0)
    net = build_layout(3, hidden, outputs, loss=loss, **options)
    x = rng.normal(size=(rows, 3))
    if options.get("embedding_size"):
        x = np.column_stack([x, rng.uniform(0, 3, rows), rng.integers(0, 5, rows)])
    y = rng.normal(0, 2, rows) if loss in LOSSES[:3] else rng.integers(0, max(outputs, 2), rows)
    weights = initialize_weights(net, rng, np.float64) + rng.normal(0, 0.3, net.size)
    return TrainingLoss(net, x, y.astype(float), rng.uniform(0.5, 1.5, rows)), weights


def evaluate_objective(objective, weights):
    gradient = np.empty_like(weights)
    rows = np.arange(len(objective.x))
    dropout_key = 7
    loss = compute_loss_and_gradient(
        objective.net, weights, objective.work, objective.data, rows, dropout_key, gradient
    )
    return loss, gradient


def assert_matches_differences(objective, weights):
    steps = 1e-6 * np.eye(len(weights))
    changes = [
        evaluate_objective(objective, weights + s)[0]
        - evaluate_objective(objective, weights - s)[0]
        for s in steps
    ]
    np.testing.assert_allclose(
        evaluate_objective(objective, weights)[1], np.array(changes) / 2e-6, atol=2e-6
    )


CASES = [(loss, 1) for loss in LOSSES[:-1]] + [(loss, 4) for loss in LOSSES[3:]]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("loss", "outputs"), CASES)
def test_gradient_matches_finite_differences(loss, outputs, activation):
    assert_matches_differences(*make_objective(loss, outputs, activation=activation))


@pytest.mark.parametrize(
    "options",
    [
        {"hidden": ()},
        {"dropout": 0.3},
        {"dropout": 0.3, "activation": "relu"},
        {"hidden": (9, 12)},
        {"rows": BLOCK_ROWS + 30},
        {"knots": [4], "levels": [5], "embedding_size": 3},
    ],
)
def test_gradient_of_linear_models_dropout_blocks_and_embeddings(options):
    assert_matches_differences(*make_objective("squared", 1, **{"activation": "tanh"} | options))


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("squared", lambda z, y: (z - y) ** 2 / 2),
        ("absolute", lambda z, y: abs(z - y)),
        ("huber", lambda z, y: special.huber(1, z - y)),
        ("logistic", lambda z, y: -special.log_expit((2 * y - 1) * z)),
        ("hinge", lambda z, y: np.maximum(0, 1 - (2 * y - 1) * z)),
        ("squared_hinge", lambda z, y: np.maximum(0, 1 - (2 * y - 1) * z) ** 2),
    ],
)
def test_loss_values(loss, formula):
    objective, weights = make_objective(loss, 1)
    z = Forward(objective.net, weights)(objective.x)[:, 0]
    expected = np.mean(objective.row_weights * formula(z, objective.y))
    assert evaluate_objective(objective, weights)[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("activation", "formula"),
    [
        ("tanh", np.tanh),
        ("sigmoid", special.expit),
        ("silu", lambda z: z * special.expit(z)),
        ("gelu", lambda z: z / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3)))),
    ],
)
def test_activation_values(activation, formula):
    z = np.linspace(-30, 30, 2001)
    objective = TrainingLoss(
        build_layout(1, [1], 1, loss="squared", activation=activation), z[:, None].copy(), z, z
    )
    actual = Forward(objective.net, np.array([1.0, 1, 0, 0]))(objective.x)
    np.testing.assert_allclose(actual[:, 0], formula(z), atol=2e-6)


def test_dropout_preserves_mean_and_zeroes_expected_fraction():
    ones = np.ones((250, 1))
    objective = TrainingLoss(
        build_layout(1, [50], 1, loss="absolute", dropout=0.3), ones, 0 * ones[:, 0], ones[:, 0]
    )
    weights = np.concatenate([np.ones(100), np.zeros(51)])
    assert evaluate_objective(objective, weights)[0] == pytest.approx(50, rel=0.02)
    assert np.mean(objective.work.neurons[250 : 250 * 51] == 0) == pytest.approx(0.3, abs=0.01)
