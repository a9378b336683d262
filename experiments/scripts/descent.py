"""A small training loop for the examples: logistic regression on synthetic rows, by SGD."""

import math
import random


def generate_rows(count, seed):
    rng = random.Random(seed)
    for _ in range(count):
        x = [rng.gauss(0, 1) for _ in range(20)]
        yield x, rng.random() < 1 / (1 + math.exp(-2 * x[0] + x[1] - 0.5 * x[2]))


def predict_probability(weights, x):
    score = sum(w * value for w, value in zip(weights, x, strict=True))
    return 1 / (1 + math.exp(-max(min(score, 30), -30)))


def train_epoch(weights, rate, decay):
    for x, label in generate_rows(100, seed=0):
        error = predict_probability(weights, x) - label
        weights = [w - rate * (error * v + decay * w) for w, v in zip(weights, x, strict=True)]
    return weights


def compute_loss(weights, seed=1):
    rows = list(generate_rows(300, seed))
    return -sum(math.log(abs(predict_probability(weights, x) - (not y))) for x, y in rows) / len(
        rows
    )


def fit(config):
    """A generator: it yields the validation loss after each epoch."""
    weights = [0.0] * 20
    while True:
        weights = train_epoch(weights, config["rate"], config["decay"])
        yield {"val_loss": compute_loss(weights), "norm": math.hypot(*weights)}
