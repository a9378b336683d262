"""Microseconds per Adam step on one core, against scikit-learn, PyTorch, JAX and sgemm."""

import os
import warnings
from itertools import pairwise

import numpy as np
from scipy.linalg import blas
from threadpoolctl import threadpool_limits

from benchmarks.harness import measure_min_seconds, print_row
from mltune.engine.descent import TrainingLoss, allocate_optimizer_state, run_epoch
from mltune.engine.layout import build_layout, initialize_weights
from mltune.engine.optimizers import Adam

# inputs, hidden, batch, outputs, dropout
SHAPES = [
    (8, [], 32, 1, 0),
    (8, [32], 32, 1, 0),
    (8, [64, 64], 64, 1, 0),
    (30, [128, 128], 128, 1, 0),
    (100, [256, 256], 256, 1, 0),
    (30, [128, 128], 128, 1, 0.2),
    (64, [128, 128], 128, 10, 0),
]
STEPS = 256


def prepare_mltune(x, y, hidden, batch, outputs, dropout):
    loss = "cross_entropy" if outputs > 1 else "squared"
    net = build_layout(x.shape[1], hidden, outputs, loss=loss, dropout=dropout)
    objective = TrainingLoss(net, x, y.astype("f"), np.ones(len(x), "f"))
    weights = initialize_weights(net, np.random.default_rng(0), x.dtype)
    optimizer = Adam(type="adam", batch_size=batch)
    state = allocate_optimizer_state(net, optimizer, weights.dtype)
    return lambda: run_epoch(objective, optimizer, weights, state, 0, 0, lambda: None)


def prepare_scikit_learn(x, y, hidden, batch, outputs, dropout):
    """It has no dropout, so on that shape it does less work than the others."""
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    estimator_type = MLPClassifier if outputs > 1 else MLPRegressor
    return lambda: estimator_type(
        hidden_layer_sizes=hidden, batch_size=batch, max_iter=1, alpha=0
    ).fit(x, y)


def prepare_torch(x, y, hidden, batch, outputs, dropout):
    import torch

    torch.set_num_threads(1)
    sizes = [x.shape[1], *hidden]
    layers = []
    for input_size, output_size in pairwise(sizes):
        layers += [torch.nn.Linear(input_size, output_size), torch.nn.ReLU()]
        layers += [torch.nn.Dropout(dropout)] if dropout else []
    net = torch.nn.Sequential(*layers, torch.nn.Linear(sizes[-1], outputs))
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    loss = torch.nn.CrossEntropyLoss() if outputs > 1 else torch.nn.MSELoss()
    x = torch.from_numpy(x)
    y = torch.from_numpy(y if outputs > 1 else y[:, None])

    def train_epoch():
        for rows in torch.randperm(len(x)).split(batch):
            optimizer.zero_grad()
            loss(net(x[rows]), y[rows]).backward()
            optimizer.step()

    return train_epoch


def prepare_jax(x, y, hidden, batch, outputs, dropout):
    """An epoch is one compiled scan."""
    import jax
    import jax.numpy as jnp

    rng = np.random.default_rng(0)
    sizes = [x.shape[1], *hidden, outputs]
    initial_layers = [
        (jnp.array(rng.normal(0, a**-0.5, (a, b)), "f"), jnp.zeros(b)) for a, b in pairwise(sizes)
    ]

    def compute_loss(layers, units, y_true, key):
        for index, (matrix, bias) in enumerate(layers[:-1]):
            units = jax.nn.relu(units @ matrix + bias)
            if dropout:
                dropout_mask = jax.random.bernoulli(
                    jax.random.fold_in(key, index), 1 - dropout, units.shape
                )
                units = units * dropout_mask / (1 - dropout)
        z = units @ layers[-1][0] + layers[-1][1]
        if outputs > 1:
            return -jax.nn.log_softmax(z)[jnp.arange(batch), y_true].mean()
        return ((z[:, 0] - y_true) ** 2).mean() / 2

    @jax.jit
    def train_epoch(layers, x, y, order):
        def apply_step(state, rows):
            layers, m, v, t = state
            g = jax.grad(compute_loss)(layers, x[rows], y[rows], jax.random.key(t))
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
            v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
            rate = 1e-3 * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
            layers = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-8), layers, m, v)
            return (layers, m, v, t + 1), None

        zeros = jax.tree.map(jnp.zeros_like, layers)
        return jax.lax.scan(apply_step, (layers, zeros, zeros, 1), order)[0][0]

    x = jnp.array(x)
    y = jnp.array(y)
    return lambda: jax.block_until_ready(
        train_epoch(initial_layers, x, y, rng.permutation(len(x)).reshape(-1, batch))
    )


def measure_sgemm_flops() -> float:
    a = np.ones((1024, 1024), "f", order="F")
    out = np.ones((1024, 1024), "f", order="F")
    return (
        2 * 1024**3 / measure_min_seconds(lambda: blas.sgemm(1, a, a, 0, out, overwrite_c=True), 15)
    )


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    tools = [prepare_mltune, prepare_scikit_learn, prepare_torch, prepare_jax]
    print_row(
        "inputs, hidden, batch, outputs, dropout",
        "mltune",
        "scikit-learn",
        "PyTorch",
        "JAX",
        "of sgemm",
    )
    for shape in SHAPES:
        inputs, hidden, batch, outputs, _ = shape
        rng = np.random.default_rng(0)
        x = rng.normal(size=(STEPS * batch, inputs)).astype("f")
        y = rng.integers(outputs, size=len(x)) if outputs > 1 else np.sin(x.sum(1))
        epochs = [tool(x, y, *shape[1:]) for tool in tools]
        seconds = [
            measure_min_seconds(epoch, 30 if epoch is epochs[0] or epoch is epochs[3] else 5)
            / STEPS
            for epoch in epochs
        ]
        sizes = [a * b for a, b in pairwise([inputs, *hidden, outputs])]
        operations = 2 * batch * (3 * sum(sizes) - sizes[0])  # the inputs need no gradient
        speed = measure_sgemm_flops()
        efficiency = f"{operations / seconds[0] / speed:.0%} of {speed / 1e9:.0f} GFLOP/s"
        print_row(str(shape)[1:-1], *(1e6 * step_seconds for step_seconds in seconds), efficiency)


if __name__ == "__main__":
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        main()
