"""An ordinary PyTorch script, for `script_wall`: a network on California Housing."""

import argparse

import torch
from housing_data import load_housing
from torch import nn

EPOCHS = 27

torch.set_num_threads(1)
training, validation = map(torch.tensor, load_housing())


def build_network(config):
    torch.manual_seed(0)
    layers = []
    input_size = 8
    for _ in range(int(config["layers"])):
        width = int(config["width"])
        layers += [nn.Linear(input_size, width), nn.ReLU(), nn.Dropout(config["dropout"])]
        input_size = width
    return nn.Sequential(*layers, nn.Linear(input_size, 1))


def compute_loss(network, rows):
    return nn.functional.mse_loss(network(rows[:, :8]), rows[:, 8:])


def parse_arguments():
    parser = argparse.ArgumentParser()
    for key in ("rate", "decay", "width", "layers", "dropout"):
        parser.add_argument(f"--{key}", type=float)
    return vars(parser.parse_args())


def train(config, report=lambda loss: None):
    network = build_network(config)
    optimizer = torch.optim.AdamW(
        network.parameters(), config["rate"], weight_decay=config["decay"]
    )
    for epoch in range(1, EPOCHS + 1):
        network.train()
        for batch in training[torch.randperm(len(training))].split(128):
            optimizer.zero_grad()
            compute_loss(network, batch).backward()
            optimizer.step()
        with torch.no_grad():
            loss = float(compute_loss(network.eval(), validation))
        print(f"epoch {epoch} val_loss={loss:.5f}")
        report(loss)


if __name__ == "__main__":
    train(parse_arguments())
