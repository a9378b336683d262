"""The offsets of a network's parameters in its flat weight vector.

The order is: a (outputs, inputs) matrix per layer, the embedding tables, the biases. Penalties
therefore apply to a prefix of the vector.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from mltune.core.types import Array

Loss = Literal[
    "squared", "absolute", "huber", "poisson", "logistic", "hinge", "squared_hinge", "cross_entropy"
]
Activation = Literal["relu", "tanh", "sigmoid", "silu", "gelu"]
LOSSES = get_args(Loss)
ACTIVATIONS = get_args(Activation)

# Columns of `Network.layers`, which has a row for the input and for every layer's output: its
# width, and the offsets of its neurons in a row of all layers, of its matrix and of its biases.
WIDTH, NEURONS, MATRIX, BIASES = range(4)

# Larger batches pass through in blocks of this many rows, which stay in cache.
BLOCK_ROWS = 256
# The maximum size of a packed panel of a product's right operand: about an L1 cache.
PANEL_BYTES = 32_768
CACHE_LINE = 64


class Network(NamedTuple):
    """An input row is `dense` values, then one position for each embedding table."""

    layers: Array
    tables: Array  # the first row of each embedding table, and the end of the last
    dense: int
    ordered_tables: int  # these come first, and belong to numeric columns
    embedding_size: int
    embedding_start: int
    penalised: int
    size: int
    activation: int
    loss: int
    dropout: float

    @property
    def is_linear(self) -> bool:
        return len(self.layers) == 2 and not self.embedding_size


class Workspace(NamedTuple):
    """Buffers for one block of rows, allocated once per fit."""

    neurons: Array  # the output of every layer
    derivatives: Array  # of smooth activations, dropout included
    deltas: Array  # of the loss with respect to the neurons
    table: Array
    scratch: Array  # for products: a panel of the right operand, then a block of the left
    zeros: Array  # one for each neuron of the widest layer
    ones: Array  # one for each row


def build_layout(
    dense: int,
    hidden: Sequence[int],
    outputs: int,
    *,
    loss: str,
    activation: str = "relu",
    dropout: float = 0.0,
    knots: Sequence[int] = (),
    levels: Sequence[int] = (),
    embedding_size: int = 0,
) -> Network:
    tables = np.cumsum([0, *knots, *levels], dtype=np.int64)
    widths = np.array([dense + (len(tables) - 1) * embedding_size, *hidden, outputs], np.int64)
    matrix_ends = np.cumsum(widths[:-1] * widths[1:])
    penalised = int(matrix_ends[-1] + tables[-1] * embedding_size)
    neuron_offsets = np.cumsum(widths) - widths
    layers = np.column_stack(
        [widths, neuron_offsets, [0, 0, *matrix_ends[:-1]], penalised + neuron_offsets]
    )
    layers[:, BIASES] -= widths[0]
    return Network(
        layers=layers,
        tables=tables,
        dense=dense,
        ordered_tables=len(knots),
        embedding_size=embedding_size,
        embedding_start=int(matrix_ends[-1]),
        penalised=penalised,
        size=penalised + int(widths[1:].sum()),
        activation=ACTIVATIONS.index(activation),
        loss=LOSSES.index(loss),
        dropout=float(dropout),
    )


def allocate_workspace(net: Network, dtype: np.dtype) -> Workspace:
    block_size = BLOCK_ROWS * int(net.layers[:, WIDTH].sum())
    table_size = int(net.tables[net.ordered_tables]) * net.embedding_size
    max_width = int(net.layers[:, WIDTH].max())
    scratch_size = PANEL_BYTES // np.dtype(dtype).itemsize + BLOCK_ROWS * min(max_width, BLOCK_ROWS)
    return Workspace(
        neurons=allocate_aligned_zeros(block_size, dtype),
        derivatives=allocate_aligned_zeros(block_size, dtype),
        deltas=allocate_aligned_zeros(block_size, dtype),
        table=allocate_aligned_zeros(table_size, dtype),
        scratch=allocate_aligned_zeros(scratch_size, dtype),
        zeros=allocate_aligned_zeros(max_width, dtype),
        ones=np.ones(BLOCK_ROWS, dtype),
    )


def allocate_aligned_zeros(size: int, dtype: np.dtype) -> Array:
    """Zeros aligned to a cache line, so that no vector load straddles two."""
    padded = np.zeros(size + CACHE_LINE, dtype)
    return padded[-padded.ctypes.data % CACHE_LINE // padded.itemsize :][:size]


def initialize_weights(net: Network, rng: np.random.Generator, dtype: np.dtype) -> Array:
    """U(-a, a), a^2 = 6 / (inputs + outputs) (Glorot and Bengio 2010). A linear model gets 0."""
    weights = allocate_aligned_zeros(net.size, dtype)
    if net.is_linear:
        return weights
    for inputs, (outputs, _, matrix_offset, bias_offset) in zip(
        net.layers[:, WIDTH], net.layers[1:], strict=False
    ):
        limit = np.sqrt(6 / (inputs + outputs))
        weights[matrix_offset : matrix_offset + inputs * outputs] = rng.uniform(
            -limit, limit, inputs * outputs
        )
        if bias_offset + outputs < net.size:
            weights[bias_offset : bias_offset + outputs] = rng.uniform(-limit, limit, outputs)
    tables = weights[net.embedding_start : net.penalised].reshape(-1, net.embedding_size or 1)
    for index in range(len(net.tables) - 1):
        table = tables[net.tables[index] : net.tables[index + 1]]
        if index < net.ordered_tables:
            # Rows are differences between knots: start as a random line through the median.
            slope = rng.uniform(-1, 1, net.embedding_size)
            table[0] = -slope / 2
            table[1:] = slope / max(len(table) - 1, 1)
        else:
            # Row 0 is for levels unseen in training, and stays zero.
            table[1:] = rng.normal(0, 0.05, table[1:].shape)
    return weights
