"""An ordinary training script: it takes options, and prints its loss after each epoch."""

import argparse

from descent import compute_loss, train_epoch

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
parser.add_argument("--decay", type=float)
options = parser.parse_args()

weights = [0.0] * 20
for epoch in range(1, 28):
    weights = train_epoch(weights, options.rate, options.decay)
    print(f"Epoch {epoch}/27 - val_loss: {compute_loss(weights):.5f}")
