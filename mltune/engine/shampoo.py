"""One-sided Shampoo (Gupta, Koren and Singer 2018) for the matrices of hidden layers.

A matrix with gradient G and momentum M steps along M S^(-1/2), where S is a decaying sum of G^T G.
Muon orthogonalises M at every step, with 15 products. Here the inverse root is reused for many
steps, so a step needs one product, and another at every second step for S.

The optimizer state has extra columns after those of the weights, which hold S and its inverse root.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import MATRIX, WIDTH, Network, Workspace
from mltune.engine.optimizers import UpdateRule
from mltune.engine.products import (
    Matrix,
    broadcast_row,
    multiply_matrices,
    transpose_view,
    view_buffer,
)
from mltune.engine.updates import (
    FIRST_MOMENT,
    FLUSH_THRESHOLD,
    MIN_SECOND_MOMENT,
    SECOND_MOMENT,
    flush_to_zero,
)

STATISTICS, ROOTS = range(2)  # the rows of the state's extra columns
DIRECTION = SECOND_MOMENT  # a preconditioned matrix has no second moment, so that row is a buffer

MAX_INPUTS = 1024  # an inverse root's cost is cubic, so a layer with more inputs uses AdamW
STATISTICS_INTERVAL = 2
STATISTICS_DECAY = np.float32(0.95)
MIN_ROOT_INTERVAL = 10
INPUTS_PER_ROOT_STEP = 12  # a wider layer reuses its root for longer, which bounds the overhead
DAMPING = 1e-6  # relative to the largest eigenvalue
STEP_RMS = 0.4  # the root mean square of a matrix's step, over the learning rate


class Block(NamedTuple):
    """A preconditioned (outputs, inputs) matrix."""

    start: int  # in the weights
    outputs: int
    inputs: int
    state_start: int  # the first column of its (inputs, inputs) matrices in the state


def list_blocks(net: Network) -> list[Block]:
    blocks = []
    state_start = net.size
    for layer in range(1, len(net.layers) - 1):
        inputs = int(net.layers[layer - 1, WIDTH])
        if 0 < inputs <= MAX_INPUTS:
            outputs = int(net.layers[layer, WIDTH])
            blocks.append(Block(int(net.layers[layer, MATRIX]), outputs, inputs, state_start))
            state_start += inputs**2
    return blocks


def group_stale_blocks(
    blocks: Sequence[Block], steps_done: int, step_count: int
) -> dict[int, list[Block]]:
    """Maps the next `step_count` steps, by index, to the blocks that need a new root first."""
    stale_blocks: dict[int, list[Block]] = {}
    for block in blocks:
        interval = max(MIN_ROOT_INTERVAL, block.inputs // INPUTS_PER_ROOT_STEP)
        steps = steps_done + np.arange(step_count)
        # The statistics change fastest at first, so the interval doubles from one step.
        is_early_update = (steps < interval) & (np.bitwise_count(steps) == 1)
        for index in np.flatnonzero((steps % interval == 0) | is_early_update):
            stale_blocks.setdefault(int(index), []).append(block)
    return stale_blocks


def update_root(block: Block, state: Array) -> None:
    """Writes S^(-1/2) to `state`, up to a factor. It is the identity if S is zero or not finite."""
    columns = slice(block.state_start, block.state_start + block.inputs**2)
    statistics = state[STATISTICS, columns].reshape(block.inputs, block.inputs)
    max_entry = statistics.max()
    if 0 < max_entry < np.inf:
        eigenvalues, eigenvectors = np.linalg.eigh(statistics / max_entry)
        factors = (np.maximum(eigenvalues / eigenvalues[-1], 0) + DAMPING) ** -0.5
        root = (eigenvectors * factors) @ eigenvectors.T
    else:
        root = np.eye(block.inputs)
    # Inactive inputs give entries near zero, whose products would be denormals.
    state[ROOTS, columns] = np.where(np.abs(root) < DAMPING, 0, root).ravel()


@compiled
def _accumulate_statistics(gradient: Matrix, statistics: Matrix, work: Workspace) -> None:
    values = statistics.values
    for i in range(len(values)):
        values[i] = flush_to_zero(STATISTICS_DECAY * values[i], MIN_SECOND_MOMENT)
    multiply_matrices(transpose_view(gradient), gradient, statistics, statistics, work.scratch)


@compiled
def apply_shampoo_step(
    rule: UpdateRule,
    block: Block,
    vectors: tuple[Array, Array, Array],
    work: Workspace,
    rate: float,
    step: int,
) -> None:
    """Takes step number `step`, from 1, with Nesterov momentum. It overwrites the gradient."""
    all_weights, all_gradients, state = vectors
    start, outputs, inputs, state_start = block
    float_type = all_weights.dtype.type
    weights = view_buffer(all_weights, start, outputs, inputs).values
    momentum = view_buffer(state[FIRST_MOMENT], start, outputs, inputs).values
    gradient = view_buffer(all_gradients, start, outputs, inputs)
    direction = view_buffer(state[DIRECTION], start, outputs, inputs)

    l2 = float_type(rule.l2)
    for i in range(len(weights)):
        gradient.values[i] = flush_to_zero(gradient.values[i] + l2 * weights[i], FLUSH_THRESHOLD)
    if (step - 1) % STATISTICS_INTERVAL == 0:
        statistics = view_buffer(state[STATISTICS], state_start, inputs, inputs)
        _accumulate_statistics(gradient, statistics, work)

    beta1 = float_type(rule.momentum)
    one_minus_beta1 = float_type(1 - rule.momentum)
    for i in range(len(weights)):
        increment = one_minus_beta1 * gradient.values[i]
        momentum[i] = flush_to_zero(beta1 * momentum[i] + increment, FLUSH_THRESHOLD)
        gradient.values[i] = beta1 * momentum[i] + increment
    root = view_buffer(state[ROOTS], state_start, inputs, inputs)
    zeros = broadcast_row(work.zeros, outputs, inputs)
    multiply_matrices(gradient, root, zeros, direction, work.scratch)

    sum_of_squares = float_type(0)
    for i in range(len(weights)):
        sum_of_squares += direction.values[i] * direction.values[i]
    rms = math.sqrt(sum_of_squares / len(weights))
    step_size = float_type(rate * STEP_RMS / (rms + rule.epsilon))
    retention = float_type(1 - rate * rule.weight_decay)
    for i in range(len(weights)):
        weights[i] = flush_to_zero(
            retention * weights[i] - step_size * direction.values[i], FLUSH_THRESHOLD
        )
