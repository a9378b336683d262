"""The epoch loop of the first-order optimizers."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mltune.core.types import Array
from mltune.engine.jit import compiled
from mltune.engine.layout import Network, Workspace, allocate_aligned_zeros, allocate_workspace
from mltune.engine.native import LIBRARIES
from mltune.engine.network import fill_gradient
from mltune.engine.optimizers import Descent, Optimizer, Shampoo, UpdateRule
from mltune.engine.products import prefetch_rows
from mltune.engine.shampoo import (
    Block,
    apply_shampoo_step,
    group_stale_blocks,
    list_blocks,
    update_root,
)
from mltune.engine.shuffle import shuffle_rows
from mltune.engine.updates import update_weights

# Multiply-adds between two calls of `raise_if_cancelled`: a fraction of a second.
MAX_OPERATIONS_PER_CALL = 2e9
# The update after a batch costs about as much as this many rows.
UPDATE_COST_ROWS = 32
# 2^32 over the golden ratio: spreads the dropout keys of consecutive steps.
KEY_INCREMENT = 0x9E3779B1
STATE_ROWS = 3  # see `updates`
FLOATS_PER_CACHE_LINE = 16


@dataclass
class TrainingLoss:
    """Mean weighted loss + l2/2 sum(w^2) + l1 sum(|w|). Row weights have mean one."""

    net: Network
    x: Array
    y: Array
    row_weights: Array
    l1: float = 0.0
    l2: float = 0.0
    intercept: bool = True

    def __post_init__(self) -> None:
        self.work = allocate_workspace(self.net, self.x.dtype)
        self.gradient = allocate_aligned_zeros(self.net.size, self.x.dtype)
        self.data = np.ascontiguousarray(self.x), self.y, self.row_weights
        self.trainable_count = self.net.size if self.intercept else self.net.penalised

    def compute_penalty(self, weights: Array) -> float:
        if not (self.l1 or self.l2):
            return 0.0
        penalised = weights[: self.net.penalised].astype(float)
        return self.l2 / 2 * penalised @ penalised + self.l1 * np.abs(penalised).sum()


@compiled
def run_steps(
    net: Network,
    rule: UpdateRule,
    work: Workspace,
    data: tuple[Array, Array, Array],
    vectors: tuple[Array, Array, Array],
    order: Array,
    rates: Array,
    counts: tuple[int, int, int, int],
    blocks: Array,
) -> float:
    """Takes one step for each of `rates`, on batches of `order`. Returns the summed row loss.

    `blocks` has the fields of a `Block` in each row. The other weights follow `rule`.
    """
    weights, gradient, state = vectors
    batch_size, steps_done, trainable_count, seed = counts
    total_loss = 0.0
    for index in range(len(rates)):
        rows = order[index * batch_size : (index + 1) * batch_size]
        step = steps_done + index + 1
        key = seed + step * KEY_INCREMENT
        total_loss += len(rows) * fill_gradient(net, weights, work, data, rows, key, gradient)
        next_rows = order[(index + 1) * batch_size : (index + 2) * batch_size]
        prefetch_rows(data[0], next_rows)
        prefetch_rows(data[1], next_rows)
        prefetch_rows(data[2], next_rows)
        rate = rates[index]
        start = 0
        for fields in blocks:
            block = Block(fields[0], fields[1], fields[2], fields[3])
            bounds = start, block.start, block.start
            update_weights(rule, weights, gradient, state, bounds, rate, step)
            apply_shampoo_step(rule, block, vectors, work, rate, step)
            start = block.start + block.outputs * block.inputs
        bounds = start, net.penalised, trainable_count
        update_weights(rule, weights, gradient, state, bounds, rate, step)
    return total_loss


def _list_preconditioned_blocks(net: Network, optimizer: Optimizer) -> list[Block]:
    return list_blocks(net) if isinstance(optimizer, Shampoo) else []


def allocate_optimizer_state(net: Network, optimizer: Optimizer, dtype: np.dtype) -> Array:
    blocks = _list_preconditioned_blocks(net, optimizer)
    column_count = net.size + sum(block.inputs**2 for block in blocks)
    size = -(-column_count // FLOATS_PER_CACHE_LINE) * FLOATS_PER_CACHE_LINE  # aligns each row
    return allocate_aligned_zeros(STATE_ROWS * size, dtype).reshape(STATE_ROWS, size)


def run_epoch(
    objective: TrainingLoss,
    optimizer: Descent,
    weights: Array,
    state: Array,
    epoch: int,
    seed: int,
    raise_if_cancelled: Callable[[], None],
    is_past_deadline: Callable[[], bool] = lambda: False,
) -> tuple[float, bool]:
    """Updates `weights` and `state` in place.

    Returns the mean loss of the batches, and whether `is_past_deadline` stopped the epoch early.
    All randomness comes from (seed, epoch), so a paused fit continues exactly.
    """
    regularisation = optimizer.compute_regularisation_factor(epoch)
    net = objective.net._replace(dropout=objective.net.dropout * regularisation)
    row_count = len(objective.x)
    batch_size = optimizer.get_batch_size(row_count)
    step_count = -(-row_count // batch_size)
    order = shuffle_rows(row_count, seed, epoch) if step_count > 1 else np.arange(row_count)
    rates = optimizer.compute_learning_rates(epoch, step_count)
    rule = optimizer.build_update_rule()
    rule = rule._replace(
        weight_decay=rule.weight_decay * regularisation,
        l1=float(objective.l1),
        l2=float(objective.l2),
    )
    vectors = weights, objective.gradient, state
    steps_per_call = max(
        1, int(MAX_OPERATIONS_PER_CALL / (net.size * (batch_size + UPDATE_COST_ROWS)))
    )
    blocks = _list_preconditioned_blocks(net, optimizer)
    block_fields = np.array(blocks, np.int64).reshape(-1, len(Block._fields))
    stale_blocks = group_stale_blocks(blocks, epoch * step_count, step_count)
    call_starts = sorted({*range(0, step_count, steps_per_call), *stale_blocks})
    total_loss = 0.0
    for start, end in pairwise([*call_starts, step_count]):
        raise_if_cancelled()
        if start and is_past_deadline():
            return total_loss / (start * batch_size), True
        for block in stale_blocks.get(start, ()):
            update_root(block, state)
        counts = batch_size, epoch * step_count + start, objective.trainable_count, seed % 2**32
        remaining_rows = order[start * batch_size :]
        total_loss += LIBRARIES["float32"].call(
            run_steps,
            net,
            rule,
            objective.work,
            objective.data,
            vectors,
            remaining_rows,
            rates[start:end],
            counts,
            block_fields,
        )
    return total_loss / row_count, False
