"""Each optimizer against a NumPy implementation of its published update rule."""

import numpy as np
import pytest
from scipy import linalg

from mltune.engine import shampoo
from mltune.engine.descent import TrainingLoss, allocate_optimizer_state, run_epoch
from mltune.engine.layout import build_layout, initialize_weights
from mltune.engine.network import compute_loss_and_gradient
from mltune.engine.optimizers import OPTIMIZERS

RATE = 0.05
L2 = 0.1


def apply_gradient_step(w, g, m, v, t):
    return w - RATE * g, m, v


def apply_momentum_step(w, g, m, v, t):
    m = 0.9 * m + g
    return w - RATE * m, m, v


def apply_nesterov_step(w, g, m, v, t):
    m = 0.9 * m + g
    return w - RATE * (g + 0.9 * m), m, v


def apply_rmsprop_step(w, g, m, v, t):
    v = 0.9 * v + 0.1 * g**2
    return w - RATE * g / (np.sqrt(v) + 0.01), m, v


def apply_adam_step(w, g, m, v, t):
    m = 0.9 * m + 0.1 * g
    v = 0.99 * v + 0.01 * g**2
    return w - RATE * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 0.01), m, v


def apply_adamw_step(w, g, m, v, t):
    return apply_adam_step(w - RATE * 0.3 * w * [1, 1, 1, 0], g, m, v, t)


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"type": "gd"}, apply_gradient_step),
        ({"type": "sgd"}, apply_gradient_step),
        ({"type": "sgd", "momentum": 0.9}, apply_momentum_step),
        ({"type": "sgd", "momentum": 0.9, "nesterov": True}, apply_nesterov_step),
        ({"type": "rmsprop", "epsilon": 0.01}, apply_rmsprop_step),
        ({"type": "adam", "beta2": 0.99, "epsilon": 0.01}, apply_adam_step),
        ({"type": "adamw", "beta2": 0.99, "epsilon": 0.01, "weight_decay": 0.3}, apply_adamw_step),
    ],
)
def test_update_rule(options, rule):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 3)).astype("f")
    y = rng.normal(size=20).astype("f")
    objective = TrainingLoss(build_layout(3, [], 1, loss="squared"), x, y, np.ones(20, "f"), l2=L2)
    optimizer = OPTIMIZERS[options["type"]](
        **options, learning_rate=RATE, schedule="constant", warmup=0
    )
    weights = rng.normal(size=4).astype("f")
    state = allocate_optimizer_state(objective.net, optimizer, weights.dtype)
    design = np.column_stack([x, np.ones(20)])
    expected = weights.astype(float)
    m = 0
    v = 0
    for epoch in range(25):
        run_epoch(objective, optimizer, weights, state, epoch, 0, lambda: None)
        gradient = design.T @ (design @ expected - y) / 20 + L2 * expected * [1, 1, 1, 0]
        expected, m, v = rule(expected, gradient, m, v, epoch + 1)
    np.testing.assert_allclose(weights, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("max_inputs", "preconditioned_layers"), [(1024, [0, 1]), (6, [1]), (2, [])]
)
def test_shampoo_matches_reference(monkeypatch, max_inputs, preconditioned_layers):
    monkeypatch.setattr(shampoo, "MAX_INPUTS", max_inputs)
    monkeypatch.setattr(shampoo, "DAMPING", 1e-3)  # limits the amplification of rounding errors
    rng = np.random.default_rng(0)
    net = build_layout(7, [5, 9], 1, loss="squared", activation="tanh")
    x = rng.normal(size=(40, 7))
    y = np.sin(x[:, 0] * x[:, 1])
    reference = TrainingLoss(net, x, y, np.ones(40))
    objective = TrainingLoss(net, x.astype("f"), y.astype("f"), np.ones(40, "f"), l2=L2)
    optimizer = OPTIMIZERS["shampoo"](
        type="shampoo",
        learning_rate=RATE,
        beta2=0.99,
        schedule="constant",
        warmup=0,
        annealing=0,
        weight_decay=0.3,
    )
    weights = initialize_weights(net, rng, np.dtype("f"))
    state = allocate_optimizer_state(net, optimizer, weights.dtype)
    matrix_indices = [np.arange(35).reshape(5, 7), np.arange(35, 80).reshape(9, 5)]
    statistics = [np.zeros((7, 7)), np.zeros((5, 5))]
    roots = [np.eye(7), np.eye(5)]
    is_penalised = np.arange(net.size) < net.penalised
    expected = weights.astype(float)
    g = np.empty(net.size)
    m = 0
    v = 0
    for step in range(1, 24):
        run_epoch(objective, optimizer, weights, state, step - 1, 0, lambda: None)
        compute_loss_and_gradient(
            net, expected, reference.work, reference.data, np.arange(40), 0, g
        )
        g += L2 * expected * is_penalised
        m = 0.9 * m + 0.1 * g
        v = 0.99 * v + 0.01 * g**2
        direction = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.99**step)) + 1e-8)
        for layer in preconditioned_layers:
            indices = matrix_indices[layer]
            product = (0.9 * m + 0.1 * g)[indices] @ roots[layer]
            direction[indices] = 0.4 * product / np.sqrt(np.mean(product**2))
            if step % 2:
                statistics[layer] = 0.95 * statistics[layer] + g[indices].T @ g[indices]
            if step in (1, 2, 4, 8, 10, 20):
                damping = 1e-3 * linalg.norm(statistics[layer], 2) * np.eye(indices.shape[1])
                roots[layer] = linalg.inv(linalg.sqrtm(statistics[layer] + damping))
        expected -= RATE * (direction + 0.3 * expected * is_penalised)
    np.testing.assert_allclose(weights, expected, atol=1e-4)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_shampoo_root_of_degenerate_statistics_is_identity(value):
    state = np.full((3, 4), value, "f")
    shampoo.update_root(shampoo.Block(start=0, outputs=1, inputs=2, state_start=0), state)
    np.testing.assert_array_equal(state[shampoo.ROOTS], [1, 0, 0, 1])


def test_annealing_removes_dropout_and_weight_decay_by_the_last_epoch():
    def train_epoch(epoch, dropout, weight_decay):
        rng = np.random.default_rng(0)
        net = build_layout(3, [8], 1, loss="squared", dropout=dropout)
        x = rng.normal(size=(20, 3)).astype("f")
        objective = TrainingLoss(net, x, x[:, 0] ** 2, np.ones(20, "f"))
        optimizer = OPTIMIZERS["shampoo"](type="shampoo", epochs=8, weight_decay=weight_decay)
        weights = initialize_weights(net, rng, x.dtype)
        state = allocate_optimizer_state(net, optimizer, x.dtype)
        shampoo.update_root(shampoo.list_blocks(net)[0], state)  # as in the skipped epochs
        run_epoch(objective, optimizer, weights, state, epoch, 0, lambda: None)
        return weights

    np.testing.assert_array_equal(train_epoch(7, 0.4, 2), train_epoch(7, 0, 0))
    assert not np.array_equal(train_epoch(6, 0.4, 0), train_epoch(6, 0, 0))
    assert not np.array_equal(train_epoch(6, 0, 2), train_epoch(6, 0, 0))
    optimizer = OPTIMIZERS["shampoo"](type="shampoo", epochs=8)
    factors = [optimizer.compute_regularisation_factor(epoch) for epoch in range(8)]
    assert factors == pytest.approx([1, 1, 1, 1, 0.853553, 0.5, 0.146447, 0], abs=1e-6)


def test_schedules_span_the_full_budget():
    def compute_rates(**options):
        optimizer = OPTIMIZERS["sgd"](type="sgd", learning_rate=1, epochs=3, **options)
        return np.concatenate([optimizer.compute_learning_rates(epoch, 2) for epoch in range(3)])

    assert compute_rates(schedule="step") == pytest.approx([1, 1, 0.1, 0.1, 0.01, 0.01])
    assert compute_rates(schedule="cosine") == pytest.approx(np.cos(np.arange(6) * np.pi / 12) ** 2)
    assert compute_rates(warmup=0.5) == pytest.approx([1 / 3, 2 / 3, 1, 1, 1, 1])
