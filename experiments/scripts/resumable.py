"""Trains until epoch --epochs, resuming from the directory --state; --test scores test rows."""

import argparse
import json
from pathlib import Path

from descent import compute_loss, train_epoch

parser = argparse.ArgumentParser()
parser.add_argument("--rate", type=float)
parser.add_argument("--decay", type=float)
parser.add_argument("--epochs", type=int, default=0)
parser.add_argument("--state", type=Path)
parser.add_argument("--test", action="store_true")
options = parser.parse_args()

path = options.state / "state.json"
last_epoch, weights = json.loads(path.read_text()) if path.exists() else (0, [0.0] * 20)
for epoch in range(last_epoch + 1, options.epochs + 1):
    weights = train_epoch(weights, options.rate, options.decay)
    path.write_text(json.dumps([epoch, weights]))
    print(json.dumps({"val_loss": compute_loss(weights)}))
if options.test:
    print(f"test_loss={compute_loss(weights, seed=2)}")
