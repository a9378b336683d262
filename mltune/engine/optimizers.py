"""The `optimizer` section: each optimizer's options, and learning rate schedules."""

import math
from typing import Literal, NamedTuple

import numpy as np

from mltune.core.options import BelowOne, Count, NonNegative, NonNegativeInt, Options, Positive
from mltune.core.types import Array

# The `step` schedule multiplies the rate by STEP_DECAY between equally long stages.
STEP_DECAY = 0.1
STEP_STAGES = 3


class UpdateRule(NamedTuple):
    """Constants of an update. RMSprop is the adaptive rule without momentum or debiasing."""

    adaptive: bool = False
    momentum: float = 0.0
    nesterov: bool = False
    square_decay: float = 0.0
    debiased: bool = False
    epsilon: float = 0.0
    weight_decay: float = 0.0
    l1: float = 0.0
    l2: float = 0.0


class Optimizer(Options):
    type: str


class Descent(Optimizer):
    """Full-batch gradient descent, and the keys that all first-order optimizers share."""

    learning_rate: Positive = 0.1
    epochs: Count = 100
    schedule: Literal["constant", "step", "cosine"] = "constant"
    warmup: BelowOne = 0.0
    patience: NonNegativeInt = 0
    averaging: BelowOne = 0.0

    def get_batch_size(self, row_count: int) -> int:
        return row_count

    def build_update_rule(self) -> UpdateRule:
        return UpdateRule()

    def compute_regularisation_factor(self, epoch: int) -> float:
        """The factor of dropout and weight decay in an epoch."""
        return 1.0

    def compute_learning_rates(self, epoch: int, step_count: int) -> Array:
        """The learning rate of each step of an epoch; the schedule spans all `epochs`."""
        total_steps = step_count * self.epochs
        completed_steps = epoch * step_count + np.arange(step_count)
        factor: Array = np.ones(step_count)
        if self.schedule == "cosine":
            factor = (1 + np.cos(np.pi * completed_steps / total_steps)) / 2
        elif self.schedule == "step":
            factor = STEP_DECAY ** (STEP_STAGES * completed_steps // total_steps)
        if self.warmup:
            factor = factor * np.minimum((completed_steps + 1) / (self.warmup * total_steps), 1)
        return self.learning_rate * factor


class Minibatch(Descent):
    batch_size: Count = 64

    def get_batch_size(self, row_count: int) -> int:
        return min(self.batch_size, row_count)


class Sgd(Minibatch):
    learning_rate: Positive = 0.01
    momentum: BelowOne = 0.0
    nesterov: bool = False

    def build_update_rule(self) -> UpdateRule:
        return UpdateRule(momentum=self.momentum, nesterov=self.nesterov)


class RmsProp(Minibatch):
    learning_rate: Positive = 0.001
    decay: BelowOne = 0.9
    epsilon: Positive = 1e-8

    def build_update_rule(self) -> UpdateRule:
        return UpdateRule(adaptive=True, square_decay=self.decay, epsilon=self.epsilon)


class Adam(Minibatch):
    learning_rate: Positive = 0.001
    beta1: BelowOne = 0.9
    beta2: BelowOne = 0.999
    epsilon: Positive = 1e-8

    def build_update_rule(self) -> UpdateRule:
        return UpdateRule(
            adaptive=True,
            momentum=self.beta1,
            square_decay=self.beta2,
            debiased=True,
            epsilon=self.epsilon,
        )


class AdamW(Adam):
    """The default for networks; its defaults come from benchmarks/defaults.py."""

    learning_rate: Positive = 0.005
    beta2: BelowOne = 0.95
    weight_decay: NonNegative = 0.5
    schedule: Literal["constant", "step", "cosine"] = "cosine"
    warmup: BelowOne = 0.05
    patience: NonNegativeInt = 20
    averaging: BelowOne = 0.7

    def build_update_rule(self) -> UpdateRule:
        return super().build_update_rule()._replace(weight_decay=self.weight_decay)


class Shampoo(AdamW):
    """Preconditioned steps for the matrices of hidden layers, and AdamW for the other weights."""

    averaging: BelowOne = 0.0
    annealing: BelowOne = 0.5

    def compute_regularisation_factor(self, epoch: int) -> float:
        """RealMLP's schedule (Holzmüller et al. 2024): constant, then a cosine to 0."""
        remaining_fraction = 1 - (epoch + 1) / self.epochs
        if remaining_fraction >= self.annealing:
            return 1.0
        return (1 - math.cos(math.pi * remaining_fraction / self.annealing)) / 2


class Lbfgs(Optimizer):
    epochs: Count = 500


class Exact(Optimizer):
    pass


OPTIMIZERS: dict[str, type[Optimizer]] = {
    "gd": Descent,
    "sgd": Sgd,
    "rmsprop": RmsProp,
    "adam": Adam,
    "adamw": AdamW,
    "shampoo": Shampoo,
    "lbfgs": Lbfgs,
    "exact": Exact,
}
